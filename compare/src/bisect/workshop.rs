//! Supplies a bundle of any few candidates: built on demand, or cut from one that was carried here.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use launch_probe::driver::Gpu;
use tempfile::TempDir;
use toolkits::{Store, Target};

use super::field::Field;
use super::inquiry::Pair;
use super::journal::Interrupted;
use crate::build;
use crate::bundle::Bundle;
use crate::design::{Cell, DEFAULT, Design};
use crate::interrupt;
use crate::matrix::{Flags, Matrix, Name};
use crate::plan::{self, Plan};

pub struct Workshop<'a> {
    pub field: Field,
    source: Source<'a>,
}

enum Source<'a> {
    Carried(Bundle, Cell),
    Built(Site<'a>),
}

/// What building takes.
pub struct Site<'a> {
    /// Its first flag set and its first environment are those of every candidate.
    pub matrix: Matrix,
    pub only: Vec<String>,
    pub code_only: bool,
    pub store: &'a Store,
    pub gpus: &'a [Gpu],
    pub scratch: TempDir,
}

/// Some candidates, as the only cells of a bundle.
pub struct Lineup {
    pub bundle: Bundle,
    /// By candidate. One that a carried bundle lacks has none.
    pub cells: BTreeMap<usize, String>,
}

impl<'a> Workshop<'a> {
    pub fn carried(field: Field, bundle: Bundle, like: Cell) -> Self {
        Self { field, source: Source::Carried(bundle, like) }
    }

    /// What suits both ends suits all between. Fixing it keeps it out of every comparison.
    pub fn building(field: Field, mut site: Site<'a>) -> Result<Self> {
        let (ends, _) = site.plan(&field, &[0, field.last()], &[])?;
        let tools = ends.variants.iter().filter_map(|it| it.tools.as_ref().ok()).collect_vec();
        let hosts = tools.iter().map(|tools| tools.host.as_ref().map(|host| &host.path));
        if let (None, Ok(Some(host))) = (&site.matrix.host_compiler, { hosts }.all_equal_value()) {
            site.matrix.host_compiler = Some(host.display().to_string());
        }
        if site.matrix.arch.is_empty() && site.gpus.is_empty() {
            let arch =
                |target: &Target| if let Target::MachineCode(arch) = target { Some(*arch) } else { None };
            site.matrix.arch =
                tools.iter().flat_map(|tools| &tools.targets).filter_map(arch).unique().collect();
        }
        Ok(Self { field, source: Source::Built(site) })
    }

    /// Each of `pairs` is one of its comparisons, and there are no others.
    pub fn lineup(&self, candidates: &[usize], pairs: &[Pair]) -> Result<Lineup> {
        match &self.source {
            Source::Built(site) => {
                self.build_in(site, candidates, pairs, &site.scratch.path().join("bundle"))
            }
            Source::Carried(bundle, like) => {
                let mut manifest = bundle.manifest.clone();
                let cell = |candidate: &usize| {
                    let entrant = self.field.get(*candidate);
                    let toolkit = if let Field::Flags(toolkit, _) = &self.field { toolkit } else { &entrant };
                    let flags = [&like.flags[..], &entrant.flags].concat();
                    let fits = |cell: &&Cell| {
                        cell.point[0] == toolkit.name && cell.flags == flags && cell.env == like.env
                    };
                    Some((*candidate, manifest.design.cells.iter().find(fits)?.name.clone()))
                };
                let cells = candidates.iter().filter_map(cell).collect();
                arrange(&mut manifest.design, &cells, pairs);
                let compared = manifest.design.pairs();
                let code = &mut manifest.contents.code;
                code.diffs.retain(|diff| {
                    compared.iter().any(|it| it.baseline == diff.baseline && it.cell == diff.cell)
                });
                code.builds.retain(|build| cells.values().contains(&build.cell));
                code.trials.clear();
                Ok(Lineup { bundle: Bundle { root: bundle.root.clone(), manifest }, cells })
            }
        }
    }

    /// A bundle that the whole search can be made from, on another machine.
    pub fn to_carry(&self, destination: &Path) -> Result<Bundle> {
        let candidates = self.field.to_carry();
        let pairs = match self.field {
            Field::Row(..) => candidates.iter().tuple_windows().map(|(from, to)| [*from, *to]).collect_vec(),
            Field::Flags(..) => candidates[1..].iter().map(|set| [candidates[0], *set]).collect(),
        };
        Ok(match &self.source {
            Source::Built(site) => self.build_in(site, &candidates, &pairs, destination)?.bundle,
            Source::Carried(..) => self.lineup(&candidates, &pairs)?.bundle,
        })
    }

    /// The candidates' tools, with nothing built. A carried bundle has none.
    pub fn plan(&self, candidates: &[usize]) -> Option<Result<Plan>> {
        let Source::Built(site) = &self.source else { return None };
        Some(site.plan(&self.field, candidates, &[]).map(|(plan, _)| plan))
    }

    fn build_in(&self, site: &Site, candidates: &[usize], pairs: &[Pair], folder: &Path) -> Result<Lineup> {
        let (plan, cells) = site.plan(&self.field, candidates, pairs)?;
        let bundle = build::build(&plan, site.store, folder);
        // Ctrl-C reaches the compilers too, and would pass for a release that does not build.
        if interrupt::interrupted() {
            return Err(Interrupted.into());
        }
        Ok(Lineup { bundle: bundle?, cells })
    }
}

impl Site<'_> {
    fn plan(
        &self,
        field: &Field,
        candidates: &[usize],
        pairs: &[Pair],
    ) -> Result<(Plan, BTreeMap<usize, String>)> {
        let mut matrix = self.matrix.clone();
        let entrants = candidates.iter().map(|candidate| field.get(*candidate)).collect_vec();
        let shared = matrix.flags.first().map(|(_, flags)| flags.0.clone()).unwrap_or_default();
        let flag_set = |name: String, own: &[String]| (Name(name), Flags([&shared[..], own].concat()));
        let toolkits = if let Field::Flags(toolkit, _) = field {
            let sets = candidates.iter().zip(&entrants);
            matrix.flags = sets.map(|(set, it)| flag_set(format!("set{set}"), &it.flags)).collect();
            std::slice::from_ref(toolkit)
        } else {
            matrix.flags = IndexMap::from([flag_set(DEFAULT.into(), &[])]);
            &entrants[..]
        };
        matrix.env = matrix.env.into_values().take(1).map(|env| (Name(DEFAULT.into()), env)).collect();
        matrix.toolkits = toolkits.iter().map(|it| it.name.clone()).collect();
        matrix
            .custom
            .extend(toolkits.iter().filter_map(|it| Some((Name(it.name.clone()), it.toolkit.clone().ok()?))));
        matrix
            .programs
            .iter_mut()
            .for_each(|it| it.executables.retain(|cell, _| matrix.toolkits.contains(cell)));
        (matrix.leave_out_unsuitable, matrix.limits) = Default::default();

        let mut plan = plan::plan(&matrix, &self.only, self.store, self.gpus)?;
        plan.code_only = self.code_only;
        plan.design.cells.iter_mut().zip(&entrants).for_each(|(cell, it)| cell.name.clone_from(&it.name));
        let cells = candidates.iter().copied().zip(entrants.into_iter().map(|it| it.name)).collect();
        arrange(&mut plan.design, &cells, pairs);
        Ok((plan, cells))
    }
}

/// Leaves only these cells, in the candidates' order, and only these comparisons.
fn arrange(design: &mut Design, cells: &BTreeMap<usize, String>, pairs: &[Pair]) {
    let cell = |(candidate, name): (&usize, &String)| {
        let against = pairs.iter().filter(|[_, to]| to == candidate).filter_map(|[from, _]| cells.get(from));
        Some(Cell { against: Some(against.cloned().collect()), ..design.cell(name)?.clone() })
    };
    design.cells = cells.iter().filter_map(cell).collect();
    design.baseline = cells.values().next().cloned().unwrap_or_default();
}
