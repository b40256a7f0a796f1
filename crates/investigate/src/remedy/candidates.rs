//! Compiles each proposed change, and keeps the candidates whose machine code no other has.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use host::interrupt;
use itertools::{Itertools, izip};
use judge::explain::Cause;
use machine_code::Cubin;
use model::code::Code;
use rayon::prelude::*;

use super::change::Change;
use super::family::Family;
use super::proposals;
use super::rebuilder::{Choice, Prefer, Rebuilder};

/// The most changes to one family that are tried by building the whole project.
const MOST_BUILDS: usize = 6;

/// A family's machine code with one change made.
pub struct Candidate {
    pub change: Change,
    /// The new code, by the index of the code unit that it replaces.
    pub cubins: BTreeMap<usize, Cubin>,
}

/// The changes to try on one family, by how they are compiled.
#[derive(Default)]
struct Trials {
    /// The changes that ptxas alone can make, which is quick.
    to_assemble: Vec<Change>,
    /// The changes that each take a build of the project.
    to_build: Vec<Change>,
}

/// Compiles the changes that may speed up each family, which is a kernel with all its instances, so
/// that they can be timed. Changes that do not compile are left out, as are those that give the
/// same machine code as the original or as an earlier change. `code` must have the source lines of
/// the loops in which one of the `causes` lies.
pub fn compile(
    rebuilder: &Rebuilder,
    families: &[Family],
    code: &Code,
    causes: &[Cause],
) -> Result<Vec<Vec<Candidate>>> {
    let mut trials = Vec::new();
    for family in families {
        let changes = proposals::for_family(rebuilder, family, code, causes);
        trials.push(Trials::of(rebuilder, family, changes));
    }
    let mut candidates: Vec<Vec<Candidate>> = families
        .par_iter()
        .zip(&trials)
        .map(|(family, trials)| assemble_all(rebuilder, family, &trials.to_assemble))
        .collect();
    add_built(rebuilder, families, &trials, &mut candidates);
    ensure!(!interrupt::interrupted(), "interrupted");
    for (family, candidates) in families.iter().zip(&mut candidates) {
        drop_duplicates(family, candidates);
    }
    Ok(candidates)
}

impl Trials {
    /// Sorts the changes to try on a kernel into those that ptxas alone can make, which is quick,
    /// and those that take a build of the project, of which only a few are kept. Those that neither
    /// can make are dropped.
    fn of(rebuilder: &Rebuilder, family: &Family, changes: Vec<Change>) -> Self {
        let mut trials = Self::default();
        for change in changes {
            if rebuilder.can_assemble(family) && !change.needs_source() {
                trials.to_assemble.push(change);
            } else if trials.to_build.len() < MOST_BUILDS
                && rebuilder.can_build(Choice::new(family, &change))
            {
                trials.to_build.push(change);
            }
        }
        trials
    }
}

/// Assembles a candidate for each change, in parallel. Changes that ptxas refuses are left out.
fn assemble_all(rebuilder: &Rebuilder, family: &Family, changes: &[Change]) -> Vec<Candidate> {
    changes
        .par_iter()
        .filter_map(|change| assemble(rebuilder, Choice::new(family, change)).ok())
        .collect()
}

/// Compiles one proposed change to a kernel with ptxas alone, so that it can be timed against the
/// original. To save time, its cubins hold only the kernels that ran.
fn assemble(rebuilder: &Rebuilder, choice: Choice) -> Result<Candidate> {
    let symbols_by_code_unit = choice
        .family
        .launched()
        .map(|member| (member.code_unit, member.kernel.symbol.as_str()))
        .into_group_map();
    let mut cubins = BTreeMap::new();
    for (index, symbols) in symbols_by_code_unit {
        let code_unit = &rebuilder.code_units[index];
        let cubin = rebuilder.assemble(code_unit, index, &[choice], Some(&symbols))?;
        cubins.insert(index, cubin);
    }
    let change = choice.change.clone();
    Ok(Candidate { change, cubins })
}

/// Compiles the proposed changes that ptxas alone cannot make, by building the patched project, and
/// adds their machine code to each kernel's `candidates` for timing. Builds are slow, so one serves
/// a change of every kernel: the first build their first changes, and so on. If a build fails, all
/// its changes are left out.
fn add_built(
    rebuilder: &Rebuilder,
    families: &[Family],
    trials: &[Trials],
    candidates: &mut [Vec<Candidate>],
) {
    let builds = trials.iter().map(|trials| trials.to_build.len()).max();
    for build in 0..builds.unwrap_or(0) {
        let choices = izip!(families, trials)
            .filter_map(|(family, trials)| Some(Choice::new(family, trials.to_build.get(build)?)))
            .collect_vec();
        let built = rebuilder.make(&choices, Prefer::PatchedSource);
        let Ok(code_units) = built.and_then(|overlay| rebuilder.code_units_of(&overlay)) else {
            continue;
        };
        for (family, trials, candidates) in izip!(families, trials, &mut *candidates) {
            let Some(change) = trials.to_build.get(build).cloned() else {
                continue;
            };
            let cubins = family
                .code_units()
                .map(|index| (index, code_units[index].unit.cubin.clone()))
                .collect();
            candidates.push(Candidate { change, cubins });
        }
    }
}

/// Drops the changed versions of a kernel that are not worth timing: those that lack an instance
/// that ran, and those with the same instructions as the original or an earlier version.
fn drop_duplicates(family: &Family, candidates: &mut Vec<Candidate>) {
    let original = family
        .launched()
        .map(|member| member.kernel.digest.clone())
        .collect_vec();
    let mut seen = HashSet::from([original]);
    candidates.retain(|candidate| match candidate.digests(family) {
        Some(digests) => seen.insert(digests),
        None => false,
    });
}

impl Candidate {
    /// The digest of the changed instructions of each instance of the kernel that ran, or `None` if
    /// one is missing. Two changes with the same digests need not both be timed.
    fn digests(&self, family: &Family) -> Option<Vec<String>> {
        let mut digests = Vec::new();
        for member in family.launched() {
            let kernel = self
                .cubins
                .get(&member.code_unit)?
                .entry(&member.kernel.name)?;
            digests.push(kernel.digest.clone());
        }
        Some(digests)
    }
}
