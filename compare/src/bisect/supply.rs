//! Supplies a bundle of any few candidates: built on demand, or cut from one that was carried here.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use judge::search::Pair;
use model::cell::{Cell, CellId};
use model::cuda::{Gpu, Target};
use model::design::Design;
use model::result::Record;
use tempfile::TempDir;
use toolkits::Store;

use super::candidates::{Candidates, Setup};
use super::journal::Interrupted;
use crate::bundle::Bundle;
use crate::commits::Revision;
use crate::plan::{self, HostChoice, Plan, Request};
use crate::python::Step;
use crate::snapshot::Checkout;
use crate::{build, interrupt};

pub struct Supply<'a> {
    pub candidates: Candidates,
    source: Source<'a>,
}

enum Source<'a> {
    Carried(Box<(Bundle, Cell)>),
    Built(Box<Builder<'a>>),
}

/// What building takes.
pub struct Builder<'a> {
    /// Its one flag set and its one environment are those of every candidate.
    pub request: Request<'a>,
    pub store: &'a Store,
    pub gpus: &'a [Gpu],
    pub scratch: TempDir,
    pub session: build::Session,
}

/// By candidate. One that a carried bundle lacks has none.
pub struct Cells(pub BTreeMap<usize, CellId>);

impl Cells {
    pub fn of(&self, candidate: usize) -> Result<&CellId, String> {
        self.0.get(&candidate).ok_or_else(|| "it is not in the bundle".into())
    }
}

impl<'a> Supply<'a> {
    pub fn carried(candidates: Candidates, bundle: Bundle, like: Cell) -> Self {
        Self { candidates, source: Source::Carried(Box::new((bundle, like))) }
    }

    /// What suits both ends suits all between. Fixing it keeps it out of every comparison.
    pub fn building(candidates: Candidates, mut builder: Builder<'a>) -> Result<Self> {
        let ((ends, _), request) =
            (builder.plan(&candidates, &[0, candidates.last()], &[])?, &mut builder.request);
        let tools = ends.variants.iter().filter_map(|it| it.tools.as_ref().ok()).collect_vec();
        let imposed = tools.iter().filter(|tools| tools.host_choice != HostChoice::Own);
        let hosts = imposed.map(|tools| tools.host.as_ref().map(|host| &host.path));
        if let (None, Ok(Some(host))) = (&request.host_compiler, { hosts }.all_equal_value()) {
            request.host_compiler = Some(host.display().to_string());
        }
        if request.arch.is_empty() && builder.gpus.is_empty() {
            let arch =
                |target: &Target| if let Target::MachineCode(arch) = target { Some(*arch) } else { None };
            request.arch = tools.iter().flat_map(|tools| &tools.targets).filter_map(arch).unique().collect();
        }
        Ok(Self { candidates, source: Source::Built(Box::new(builder)) })
    }

    /// Of a candidate that is a commit, and is not carried.
    pub fn checkout(&self, revision: &Revision) -> Option<Result<Checkout>> {
        let Source::Built(builder) = &self.source else { return None };
        Some(Checkout::of(revision, builder.store.cache_dir()))
    }

    pub fn is_carried(&self) -> bool {
        matches!(self.source, Source::Carried(_))
    }

    /// These candidates are its only cells, and `pairs` its only comparisons.
    pub fn bundle(&self, chosen: &[usize], pairs: &[Pair]) -> Result<(Bundle, Cells)> {
        self.bundle_in(chosen, pairs, None)
    }

    /// The same, as a result with no run in it.
    pub fn record(&self, chosen: &[usize], pairs: &[Pair]) -> Result<Record> {
        let manifest = self.bundle(chosen, pairs)?.0.manifest;
        Ok(Record { contents: manifest.contents, ..Record::new(manifest.design) })
    }

    /// A bundle that the whole search can be made from, on another machine.
    pub fn to_carry(&self, destination: &Path) -> Result<Bundle> {
        let chosen = self.candidates.to_carry();
        let pairs = match self.candidates {
            Candidates::Row(..) => chosen.iter().tuple_windows().map(|(from, to)| [*from, *to]).collect_vec(),
            Candidates::Flags(..) => chosen[1..].iter().map(|set| [chosen[0], *set]).collect(),
        };
        Ok(self.bundle_in(&chosen, &pairs, Some(destination))?.0)
    }

    /// The candidates' tools, with nothing built. A carried bundle has none.
    pub fn plan(&self, chosen: &[usize]) -> Option<Result<Plan>> {
        let Source::Built(builder) = &self.source else { return None };
        Some(builder.plan(&self.candidates, chosen, &[]).map(|(plan, _)| plan))
    }

    fn bundle_in(&self, chosen: &[usize], pairs: &[Pair], folder: Option<&Path>) -> Result<(Bundle, Cells)> {
        let (bundle, like) = match &self.source {
            Source::Carried(carried) => &**carried,
            Source::Built(builder) => {
                let (plan, cells) = builder.plan(&self.candidates, chosen, pairs)?;
                let bundle = build::build_in(
                    &builder.session,
                    &plan,
                    builder.store,
                    folder.unwrap_or(&builder.scratch.path().join("bundle")),
                );
                // Ctrl-C reaches the compilers too, and would pass for a release that does not build.
                return if interrupt::interrupted() { Err(Interrupted.into()) } else { Ok((bundle?, cells)) };
            }
        };
        let mut bundle = bundle.clone();
        let (design, code) = (&mut bundle.manifest.design, &mut bundle.manifest.contents.code);
        let cell = |candidate: &usize| {
            let setup = self.candidates.get(*candidate);
            let toolkit = if let Candidates::Flags(toolkit, _) = &self.candidates { toolkit } else { &setup };
            let flags = [&like.flags[..], &setup.flags].concat();
            let is_it = |it: &Cell| {
                if it.commit.is_some() { *it.id == setup.name } else { it.toolkit() == toolkit.name }
            };
            let fits = |it: &&Cell| is_it(it) && it.flags == flags && it.env == like.env;
            Some((*candidate, design.cells.iter().find(fits)?.id.clone()))
        };
        let cells = arrange(chosen.iter().filter_map(cell).collect(), design, pairs);
        let compared = design.pairs();
        code.diffs
            .retain(|diff| compared.iter().any(|it| (it.baseline, it.cell) == (&diff.baseline, &diff.cell)));
        code.builds.retain(|build| cells.0.values().contains(&build.cell));
        code.trials.clear();
        Ok((bundle, cells))
    }
}

impl Builder<'_> {
    fn plan(&self, candidates: &Candidates, chosen: &[usize], pairs: &[Pair]) -> Result<(Plan, Cells)> {
        let (mut request, setups) =
            (self.request.clone(), chosen.iter().map(|it| candidates.get(*it)).collect_vec());
        let layered = |(candidate, setup): (&usize, &Setup)| {
            let (mut recipe, is_tentative) =
                (setup.python.clone()?, matches!(candidates, Candidates::Flags(..)));
            let install = [vec!["--no-deps".into()], setup.flags.clone()].concat();
            recipe.steps.push(Step { install, lock: None, is_tentative });
            Some((format!("candidate{candidate}"), recipe))
        };
        request.pythons = chosen.iter().zip(&setups).map(layered).collect();
        let toolkits = if request.pythons.is_some() {
            &[]
        } else if let Candidates::Flags(toolkit, _) = candidates {
            let shared = request.flag_sets.pop().map(|(_, flags)| flags).unwrap_or_default();
            let sets = chosen.iter().zip(&setups);
            request.flag_sets =
                sets.map(|(set, it)| (format!("set{set}"), [&shared[..], &it.flags].concat())).collect();
            std::slice::from_ref(&**toolkit)
        } else {
            &setups[..]
        };
        request.revisions = setups.iter().filter_map(|it| it.revision.clone()).collect();
        if request.pythons.is_some() || !request.revisions.is_empty() {
            request.toolkits.truncate(1);
        } else {
            request.toolkits = toolkits.iter().map(|it| (it.name.clone(), it.toolkit.clone().ok())).collect();
        }
        if request.pythons.is_none() {
            request.pythons = Some(request.matrix.pythons()?.into_iter().take(1).collect());
        }

        let mut plan = plan::plan(&request, self.store, self.gpus)?;
        let ids = setups.into_iter().map(|it| CellId::from(it.name)).collect_vec();
        plan.design.cells.iter_mut().zip(&ids).for_each(|(cell, id)| cell.id = id.clone());
        let cells = arrange(chosen.iter().copied().zip(ids).collect(), &mut plan.design, pairs);
        Ok((plan, cells))
    }
}

/// Leaves only these cells, in the candidates' order, and only these comparisons.
fn arrange(cells: BTreeMap<usize, CellId>, design: &mut Design, pairs: &[Pair]) -> Cells {
    let cell = |(candidate, id): (&usize, &CellId)| {
        let against = pairs.iter().filter(|[_, to]| to == candidate).filter_map(|[from, _]| cells.get(from));
        Some(Cell { against: Some(against.cloned().collect()), ..design.cell(id)?.clone() })
    };
    design.cells = cells.iter().filter_map(cell).collect();
    design.baseline = cells.values().next().cloned().unwrap_or_default();
    Cells(cells)
}
