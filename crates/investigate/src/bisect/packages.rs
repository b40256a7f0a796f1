//! The candidates of a search in Python: a package's releases, or the packages in which two
//! environments differ.

use std::path::Path;

use anyhow::Result;
use build::python::{EnvironmentRecipe, Resolver};
use build::snapshot::Snapshots;
use environments::{PythonEnvironment, Uv};
use itertools::Itertools;
use judge::search::reduce::MOST_FLAGS;
use model::error::bad_input;
use model::result::SearchAxis;

use super::candidates::{Candidates, Setup};

/// How the names start of the packages that are most likely to change a time on the GPU.
const LIKELY_PREFIXES: [&str; 6] = ["nvidia-", "cuda", "torch", "triton", "cupy", "jax"];

/// What `bisect --package` searches: each release of `package` between the two `ends`, installed
/// over the Python environment `base`.
pub fn releases(
    base: &EnvironmentRecipe,
    package: &str,
    ends: [&str; 2],
    uv: Uv,
    cache: &Path,
) -> Result<Candidates> {
    let python = locate(base, uv, cache)?.python;
    let versions = uv
        .releases(package, ends, &python)
        .map_err(|error| bad_input!("{error:#}"))?;
    if versions.len() < 2 {
        return Err(bad_input!(
            "the two ends are one release; give a range with --good and --bad"
        ));
    }
    let setups = versions
        .iter()
        .map(|version| installed_over(base, version, vec![format!("{package}=={version}")]));
    Ok(Candidates::Sequence {
        over: SearchAxis::Releases,
        setups: setups.collect(),
    })
}

/// What a search for the fewest Python packages that show a change chooses from: the subsets of the
/// package versions that `bad` has and `good` lacks, each installed on top of `good`.
pub fn differences(
    [good, bad]: [&EnvironmentRecipe; 2],
    uv: Uv,
    cache: &Path,
) -> Result<Candidates> {
    let old = locate(good, uv, cache)?.packages();
    let new = locate(bad, uv, cache)?.packages();
    // The packages that are likely to change a time on the GPU come first.
    let mut pins = environments::packages::added(&old, &new)
        .into_iter()
        .sorted_by_key(|pin| !is_likely(pin))
        .collect_vec();
    if pins.is_empty() {
        return Err(bad_input!(
            "no package is new in the second environment, or has another version there; name two that differ"
        ));
    }
    // Where there are too many to search, the least likely ones are swapped together, as one.
    let rest = pins.split_off(pins.len().min(MOST_FLAGS - 1));
    let mut groups = pins.into_iter().map(|pin| vec![pin]).collect_vec();
    if !rest.is_empty() {
        groups.push(rest);
    }
    // The search for the fewest nvcc flags is reused, with each group of packages as one flag.
    Ok(Candidates::Subsets {
        base: Box::new(installed_over(good, "", Vec::new())),
        flags: groups,
    })
}

/// Whether a pinned package, such as `torch==2.5.0`, is likely to change a time on the GPU.
fn is_likely(pin: &str) -> bool {
    LIKELY_PREFIXES.iter().any(|prefix| pin.starts_with(prefix))
}

/// Resolves a recipe, and finds its Python environment in the cache.
fn locate(recipe: &EnvironmentRecipe, uv: Uv, cache: &Path) -> Result<PythonEnvironment> {
    let interpreter = Resolver::new(uv, &Snapshots::new(cache, None), cache).resolve(recipe)?;
    environments::in_cache(&interpreter, cache)
}

/// One of the setups that a bisection over Python packages compares: `packages` installed over the
/// environment `base`. They take the place that nvcc flags have in other searches.
fn installed_over(base: &EnvironmentRecipe, name: &str, packages: Vec<String>) -> Setup {
    Setup {
        flags: packages,
        python: Some(base.clone()),
        ..Setup::named(name)
    }
}
