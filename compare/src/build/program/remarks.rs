//! What a reader should know of a build that succeeded: what was changed in it, and what it warned of.

use std::path::Path;

use itertools::Itertools;
use model::bundle::Remarks;
use model::quantity::some_of;

use super::arguments::Changes;
use super::builder::Builder;
use super::nvcc::CallRecord;
use crate::plan::HostChoice;

const MOST_WARNINGS: usize = 200;
const LONGEST_WARNING: usize = 300;

/// `log` is all that the build printed, and `copy` is where its source was. Where `cmake_chose` the
/// architectures, it took them from the stand-in.
pub fn of(calls: &[CallRecord], builder: &Builder, cmake_chose: bool, log: &str, copy: &Path) -> Remarks {
    let all = |field: fn(&Changes) -> &[String]| {
        calls.iter().flat_map(|call| field(&call.changes)).unique().cloned().collect_vec()
    };
    let (dropped, mut added) = (all(|it| &it.dropped), all(|it| &it.added));
    if cmake_chose && added.is_empty() && dropped.is_empty() {
        added.extend(builder.tools.targets.iter().map(ToString::to_string));
    }
    let hosts = all(|it| it.replaced_host.as_slice());
    let fetched = builder.tools.host.as_ref().filter(|_| builder.tools.host_choice == HostChoice::Fetched);
    let changes = [
        (!added.is_empty()).then(|| format!("added {}, which the project does not ask for", some_of(&added))),
        (!dropped.is_empty()).then(|| format!("left out {}", some_of(&dropped))),
        (!hosts.is_empty()).then(|| format!("`host_compiler` took the place of {}", some_of(&hosts))),
        fetched.map(|it| {
            format!(
                "used gcc {} and its static C++ library, since not every toolkit accepts this machine's",
                it.version
            )
        }),
    ];
    let copy = format!("{}/", copy.display());
    let warnings = log
        .lines()
        .filter(|line| [": warning", "nvcc warning", "ptxas warning"].iter().any(|it| line.contains(it)));
    let shorten =
        |line: &str| line.replace(&copy, "").trim().chars().take(LONGEST_WARNING).collect::<String>();
    Remarks {
        rejected: all(|it| &it.rejected),
        changes: changes.into_iter().flatten().collect(),
        warnings: warnings.map(shorten).unique().take(MOST_WARNINGS).collect(),
    }
}
