//! Globs over the names of benchmarks and cells.

use wildmatch::WildMatch;

/// A glob selects the benchmarks that it matches, and the whole sweep below each.
pub fn selects(glob: &str, benchmark: &str) -> bool {
    let glob = WildMatch::new(glob.trim_end_matches('/'));
    glob.matches(benchmark) || benchmark.match_indices('/').any(|(end, _)| glob.matches(&benchmark[..end]))
}

/// Whether a glob selects a program, or could select something within it.
pub fn reaches(glob: &str, program: &str) -> bool {
    selects(glob, program) || glob.split_once('/').is_some_and(|(head, _)| selects(head, program))
}
