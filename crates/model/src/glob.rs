//! Globs over the names of benchmarks and cells.

use wildmatch::WildMatch;

/// Whether `glob` matches `benchmark`, or the start of its name up to a `/`. The name of a sweep
/// thus selects all its points.
pub fn selects(glob: &str, benchmark: &str) -> bool {
    let glob = WildMatch::new(glob.trim_end_matches('/'));
    glob.matches(benchmark)
        || benchmark
            .match_indices('/')
            .any(|(end, _)| glob.matches(&benchmark[..end]))
}

/// Whether `glob` selects `program`, or could select a benchmark that is found inside it. A
/// program's kernels, named like `PROGRAM/KERNEL`, are known only once it has run, so it must be
/// kept for such a glob.
pub fn reaches(glob: &str, program: &str) -> bool {
    selects(glob, program)
        || glob
            .split_once('/')
            .is_some_and(|(head, _)| selects(head, program))
}

/// Whether at least one of `globs` [`selects`] `benchmark`.
pub fn any_selects(globs: &[String], benchmark: &str) -> bool {
    globs.iter().any(|glob| selects(glob, benchmark))
}

/// Whether at least one of `globs` [`reaches`] `program`.
pub fn any_reaches(globs: &[String], program: &str) -> bool {
    globs.iter().any(|glob| reaches(glob, program))
}
