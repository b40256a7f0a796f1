//! The versions of each family that are worth timing: those whose machine code no other has.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use judge::explain::{Cause, Kind};
use model::code::{Code, names};
use rayon::prelude::*;

use super::change::{self, Change};
use super::family::Family;
use super::source::{FUNCTION, Index};
use super::workshop::{Choice, Cubins, Workshop};

const UNROLLINGS: [u32; 3] = [4, 8, 2];
/// How far above the line that ends a loop it may start.
const LONGEST_LOOP: usize = 200;
/// Each is a build of the project.
const MOST_BUILDS: usize = 6;
/// Their kernels are not the user's to change.
const LIBRARIES: [&str; 3] = ["cub::", "thrust::", "cuda::"];

pub struct Candidate {
    pub change: Change,
    pub cubins: Cubins,
}

/// For each family. `code` has the lines of loops, where a cause lies in one.
pub fn all(
    shop: &Workshop,
    families: &[Family],
    code: &Code,
    causes: &[Cause],
) -> Result<Vec<Vec<Candidate>>> {
    let split = |family: &Family| -> (Vec<Change>, Vec<Change>) {
        let pointed = causes.iter().flat_map(|cause| pointed_at(shop, family, code, cause)).collect_vec();
        let (quick, slow): (Vec<_>, Vec<_>) = (pointed.into_iter().chain(usual(shop, family)))
            .partition(|it| shop.can_assemble(family) && !it.needs_source());
        let can_build = |it: &Change| shop.plan.is_some() && shop.edits((family, it)).is_some();
        (quick, slow.into_iter().filter(can_build).take(MOST_BUILDS).collect())
    };
    let (quick, slow): (Vec<_>, Vec<_>) = families.iter().map(split).unzip();
    let assembled = |(family, changes): (&Family, Vec<Change>)| {
        changes.into_par_iter().filter_map(|change| assemble(shop, family, change).ok()).collect::<Vec<_>>()
    };
    let mut found: Vec<Vec<Candidate>> = families.par_iter().zip(quick).map(assembled).collect();
    // One build serves a change of every family.
    for turn in 0..slow.iter().map(Vec::len).max().unwrap_or(0) {
        let choices: Vec<Choice> =
            families.iter().zip(&slow).filter_map(|(it, all)| Some((it, all.get(turn)?))).collect();
        let Ok(pieces) = shop.make(&choices, true).and_then(|it| shop.pieces_of(&it)) else { continue };
        for ((family, changes), found) in families.iter().zip(&slow).zip(&mut found) {
            let cubins = || family.pieces().map(|it| (it, pieces[it].unit.cubin.clone())).collect();
            found.extend(changes.get(turn).map(|it| Candidate { change: it.clone(), cubins: cubins() }));
        }
    }
    anyhow::ensure!(!crate::interrupt::interrupted(), "interrupted");
    for (family, found) in families.iter().zip(&mut found) {
        let mut seen = HashSet::from([family.launched().map(|it| it.1.digest.clone()).collect_vec()]);
        found.retain(|it| it.digests(family).is_some_and(|digests| seen.insert(digests)));
    }
    Ok(found)
}

impl Candidate {
    fn digests(&self, family: &Family) -> Option<Vec<String>> {
        family
            .launched()
            .map(|(place, own)| Some(self.cubins.get(place)?.entry(&own.name)?.digest.clone()))
            .collect()
    }
}

fn assemble(shop: &Workshop, family: &Family, change: Change) -> Result<Candidate> {
    let of_piece = |(place, symbols): (usize, Vec<&str>)| {
        shop.assemble(&shop.pieces[place], place, &[(family, &change)], Some(&symbols)).map(|it| (place, it))
    };
    let launched = family.launched().map(|(place, it)| (*place, it.symbol.as_str())).into_group_map();
    let cubins = launched.into_iter().map(of_piece).try_collect()?;
    Ok(Candidate { change, cubins })
}

fn usual(shop: &Workshop, family: &Family) -> Vec<Change> {
    let Some((_, first)) = family.members.first() else { return Vec::new() };
    let is_users =
        family.definition.is_some() || !LIBRARIES.iter().any(|it| names::short(&first.name).starts_with(it));
    let bounds = family.members.iter().map(|it| it.1.most_threads);
    let threads = match bounds.clone().map(|it| it.is_some()).all_equal_value() {
        Ok(true) => family.launched().filter_map(|it| it.1.most_threads).min().zip(Some(true)),
        Ok(false) => family.most_threads.zip(Some(false)),
        Err(_) => None,
    };
    let compiler = shop.cell.toolchain.as_ref().map(|it| it.compiler).filter(|_| is_users);
    let own = threads
        .zip(compiler)
        .map(|((threads, is_bounded), compiler)| change::for_kernel(threads, is_bounded, compiler));
    [own.unwrap_or_default(), change::for_file(shop.older.as_ref().map(|it| it.0))].concat()
}

fn pointed_at(shop: &Workshop, family: &Family, code: &Code, cause: &Cause) -> Vec<Change> {
    let kernel_in = |cell| {
        let mut kernels = code.builds_of(cell).flat_map(|it| &it.binary.kernels);
        kernels
            .find(|it| Some(it.label()) == cause.kernel && family.launched().any(|own| own.1.name == it.name))
    };
    let kit = shop.source.bundle.manifest.kit.as_ref();
    let sources = family.workloads().find_map(|it| kit?.sources.get(it));
    let (Some(kernel), Some(sources)) =
        (kernel_in(&cause.cell).filter(|_| cause.cell == shop.cell.id), sources)
    else {
        return Vec::new();
    };
    match cause.kind {
        Kind::LostUnrolling => {
            let lines = kernel
                .regions
                .iter()
                .filter_map(|it| it.line.as_deref())
                .filter(|it| cause.evidence.contains(it));
            let loops = lines.unique().filter_map(|it| {
                let (file, line) = it.rsplit_once(':')?;
                let named = sources
                    .files
                    .iter()
                    .filter(|it| it.0.file_name() == std::path::Path::new(file).file_name());
                let (path, text) =
                    named.max_by_key(|it| family.definition.as_ref().is_some_and(|own| own.path == *it.0))?;
                Some((path, loop_start(text, line.parse().ok()?)?))
            });
            let unroll = |((path, (start, line)), times): ((&std::path::PathBuf, _), _)| Change::Unroll {
                path: path.clone(),
                start,
                line,
                times,
            };
            loops.cartesian_product(UNROLLINGS).map(unroll).collect()
        }
        Kind::LostInlining => {
            let (index, before) = (Index::new(sources, FUNCTION), kernel_in(&cause.baseline));
            let called =
                kernel.callees.iter().filter(|it| before.is_none_or(|before| !before.callees.contains(it)));
            called.filter_map(|it| index.find(&names::unqualified(it).0, &[])).map(Change::Inline).collect()
        }
        _ => Vec::new(),
    }
}

/// The offset and the number of the nearest line that starts a loop, at or above this one.
fn loop_start(text: &str, line: usize) -> Option<(usize, usize)> {
    let starts =
        [0].into_iter().chain(text.match_indices('\n').map(|it| it.0 + 1)).zip(1..=line).collect_vec();
    let is_loop = |start: &usize| {
        let word = text[*start..]
            .trim_start_matches([' ', '\t'])
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .next();
        matches!(word, Some("for" | "while" | "do"))
    };
    starts.into_iter().rev().take(LONGEST_LOOP).find(|it| is_loop(&it.0))
}
