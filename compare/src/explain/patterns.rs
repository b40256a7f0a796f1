//! Works out which kernels a user means by a name that a report printed.

use itertools::Itertools;
use model::code::names;
use model::error::{bad_input, suggest};
use model::glob::selects;
use model::result::Record;

/// The patterns of the kernels that the user's `pattern` may stand for.
///
/// A report also prints a kernel below its program's name, and as a benchmark that launches it. So
/// beside the pattern itself, these are the pattern without such a name in front, and the kernels
/// that the benchmarks which it selects launch.
pub(super) fn kernel_patterns(pattern: &str, record: &Record) -> Vec<String> {
    let mut patterns = vec![pattern.to_owned()];
    for workload in record.contents.workloads() {
        if workload.has_parts()
            && let Some(kernel) = pattern.strip_prefix(&format!("{}/", workload.name()))
        {
            patterns.push(kernel.to_owned());
        }
    }
    for (name, benchmark) in record.runs.iter().flat_map(|run| &run.benchmarks) {
        if selects(pattern, name) {
            let launches = benchmark.launches.iter();
            patterns.extend(launches.map(|launch| launch.kernel.clone()));
        }
    }
    patterns
}

/// The error for a `pattern` that names none of the record's kernels, with advice on their names.
pub(super) fn no_such_kernel(pattern: &str, record: &Record) -> anyhow::Error {
    let builds = &record.contents.code.builds;
    let kernels = builds.iter().flat_map(|build| &build.binary.kernels);
    let known = names::distinct(kernels.map(|kernel| &kernel.name))
        .into_values()
        .sorted()
        .collect_vec();
    let advice = suggest(pattern, known.iter().map(String::as_str));
    bad_input!("no kernel is named `{pattern}`; {advice}")
}
