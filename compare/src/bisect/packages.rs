//! The candidates of a search in Python: a package's releases, or the packages in which two environments differ.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use judge::search::reduce::MOST_FLAGS;
use model::error::bad_input;
use model::result::Over;

use super::candidates::{Candidates, Setup};
use crate::python::{self, Located, Recipe, Resolver, Uv};
use crate::snapshot::Snapshots;

/// Where there are too many to search, the others are swapped as one.
const LIKELY: [&str; 6] = ["nvidia-", "cuda", "torch", "triton", "cupy", "jax"];

fn located(recipe: &Recipe, uv: Uv, cache: &Path) -> Result<Located> {
    let interpreter = Resolver::new(uv, &Snapshots::new(cache, None), cache).resolve(recipe)?;
    python::in_cache(&interpreter, cache)
}

fn over(base: &Recipe, name: &str, install: Vec<String>) -> Setup {
    Setup {
        name: name.into(),
        toolkit: Ok(Default::default()),
        flags: install,
        python: Some(base.clone()),
        revision: None,
    }
}

pub fn releases(base: &Recipe, package: &str, ends: [&str; 2], uv: Uv, cache: &Path) -> Result<Candidates> {
    let all = uv
        .releases(package, ends, &located(base, uv, cache)?.python)
        .map_err(|error| bad_input!("{error:#}"))?;
    match all.len() {
        ..2 => Err(bad_input!("the two ends are one release; give a range with --good and --bad")),
        _ => Ok(Candidates::Row(
            Over::Releases,
            all.iter().map(|it| over(base, it, vec![format!("{package}=={it}")])).collect(),
        )),
    }
}

pub fn differences([good, bad]: [&Recipe; 2], uv: Uv, cache: &Path) -> Result<Candidates> {
    let (old, new) = (located(good, uv, cache)?.packages(), located(bad, uv, cache)?.packages());
    let pins = python::packages::added(&old, &new).into_iter().map(|pin| vec![pin]);
    let mut pins =
        pins.sorted_by_key(|it| !LIKELY.iter().any(|start| it[0].starts_with(start))).collect_vec();
    if pins.is_empty() {
        return Err(bad_input!(
            "the second environment has no package that the first lacks; name two that differ"
        ));
    }
    let rest = pins.split_off(pins.len().min(MOST_FLAGS - 1)).concat();
    pins.extend((!rest.is_empty()).then_some(rest));
    Ok(Candidates::Flags(over(good, "", Vec::new()).into(), pins))
}
