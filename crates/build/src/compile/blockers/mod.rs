//! Turns the errors of a failed build into blockers: each once, at the project's own lines, with
//! the known fix, and without the errors that only follow from another.

pub(super) mod diagnostics;
mod fixes;
mod project;
pub(super) mod retry;

use std::sync::LazyLock;

use itertools::Itertools;
use model::blocker::{Blocker, BlockerKind, SourceLine};
use model::problem::{NOT_BUILT_PREFIX, Problem};
use model::quantity::some_of;
use model::text::pattern;
use regex::Regex;
use toolkits::Toolkit;

use diagnostics::{Diagnostic, Frame};
pub(super) use project::Project;

/// CCCL's complaint that the C++ standard is too old for it.
static OLD_STANDARD: LazyLock<Regex> = LazyLock::new(|| pattern(r"requires at least C\+\+ ?17"));
/// A setting in a build file that asks for a standard before C++17.
static STANDARD_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?i)(?:\+\+|(?:cxx|cuda)_std_|(?:CXX|CUDA)_STANDARD[\s="]+)(?:03|0x|11|1y|14)\b"#)
});
/// An error that says that this machine, and not the project, is at fault.
static LACK_OF_SETUP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "[^ ]: (?:command )?not found$|^g?make(?:\\[\\d+\\])?: [^ ]+: (?:No such file|Command not)|\
         cannot (?:run|start) |No space left on device|[Oo]ut of memory|Cannot allocate memory|\
         Killed signal|^Killed$|died due to signal 9|unsupported GNU version|\
         Could not resolve host|CMake [\\d.]+ or higher is required|\
         Compatibility with CMake < [\\d.]+ has been removed|No CMAKE_\\w+_COMPILER could be found|\
         unable to find a build program|The detected CUDA version",
    )
});
/// An error that says that a library or a package was not found.
static LACK_OF_DEPENDENCY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^cannot find |^unable to find library|(?i:could not find)|is set to NOTFOUND|\
         target was not found|No module named|required packages? (?:was|were) not found",
    )
});
/// An error with no line, whose first group is what a build file says to cause it.
static NAMES_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:find(?: library)? -l|Unknown option '|Value ')([^\s']+)|^(\w+) is set to NOTFOUND")
});
/// An error about a name that was never declared, which is the first group.
static UNDECLARED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^(?:identifier )?["'](\w+)["'] (?:is undefined|was not declared|undeclared)"#)
});
/// An error that a compiler gives once it has lost track of the syntax.
static SYNTAX_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^expected |^type name is not allowed|^this declaration has no storage class|^template argument \\d+ is invalid",
    )
});
/// What is said in place of CMake's refusal of an old project, whose advice names no key of ours.
const OLD_CMAKE_PROJECT: &str = "this CMake refuses a `cmake_minimum_required` below 3.5; add \
    -DCMAKE_POLICY_VERSION_MINIMUM=3.5 to the program's `options`, or to the cmake in its `build`";
/// How compilers print a type or a value that an earlier error has left unknown.
const UNKNOWN_AFTER_ERROR: [&str; 4] = [
    "<error-type>",
    "<error-constant>",
    "<expression error>",
    "<type error>",
];

/// The header that a compiler's message says is missing, if it says so.
fn missing_header(message: &str) -> Option<&str> {
    static MISSING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"^(\S+): No such file or directory$|^'(\S+)' file not found|^cannot open source file "(\S+)""#,
        )
    });
    let found = MISSING.captures(message)?;
    found
        .iter()
        .skip(1)
        .flatten()
        .next()
        .map(|name| name.as_str())
}

/// Gathers the blockers of one build.
pub(super) struct Collector<'a> {
    project: &'a Project,
    blockers: Vec<Blocker>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(project: &'a Project) -> Self {
        Self {
            project,
            blockers: Vec::new(),
        }
    }

    /// The blockers, in the order in which they were first seen.
    pub(super) fn finish(self) -> Vec<Blocker> {
        self.blockers
    }

    /// Adds a blocker, or adds its places to an earlier one that has the same error.
    pub(super) fn add(&mut self, blocker: Blocker) {
        merge(&mut self.blockers, blocker);
    }

    /// Adds the errors that one call of a compiler gave, or that one log holds.
    pub(super) fn add_errors(&mut self, errors: &[Diagnostic]) {
        let mut earlier: Vec<Blocker> = Vec::new();
        for error in errors {
            let blocker = self.blocker_of(error);
            if !self.follows_from(&earlier, &blocker, error) {
                earlier.push(blocker.clone());
                self.add(blocker);
            }
        }
    }

    /// Adds the line that says why a build stopped, where its log has no error in a known form.
    pub(super) fn add_cause(&mut self, cause: &str) {
        let blocker = self.blocker_of(&Diagnostic::new(cause, []));
        self.add(blocker);
    }

    /// Describes one error by the project's own line, and by its fix.
    fn blocker_of(&self, error: &Diagnostic) -> Blocker {
        let error = &self.with_searched_names(error);
        let fix = fixes::find(error, self.project.toolkit).map(|fix| fix.advice);
        let message = &error.message;
        let kind = if fix.is_some() {
            BlockerKind::Code
        } else {
            kind_of(message)
        };
        // The copy of the project lies elsewhere for each cell.
        let copy = format!("{}/", self.project.root.display());
        let mut blocker = Blocker {
            places: self.places_of(error),
            fix,
            ..Blocker::new(kind, message.replace(&copy, ""))
        };
        if message.contains("Compatibility with CMake < 3.5 has been removed") {
            blocker.error = OLD_CMAKE_PROJECT.into();
        }
        if let [place] = &blocker.places[..]
            && let Some(header) = as_included(place)
        {
            blocker.header = Some(header);
            blocker.places = Vec::from_iter(self.compiled_file(error));
        }
        blocker
    }

    /// The project's source that was being compiled when an error was given, if that is known.
    fn compiled_file(&self, error: &Diagnostic) -> Option<SourceLine> {
        self.project.own_line(&Frame {
            path: error.source.clone()?,
            line: SourceLine::WHOLE_FILE,
        })
    }

    /// The same error, but if it names only a variable of CMake's, with the names that were searched
    /// for. Those tell which library is lacking.
    fn with_searched_names(&self, error: &Diagnostic) -> Diagnostic {
        let mut error = error.clone();
        if let Some(variable) = error.message.strip_suffix(" is set to NOTFOUND") {
            let names = self.project.names_searched_for(variable);
            if !names.is_empty() {
                error.message += &format!(", using the following names: {}", names.join(", "));
            }
        }
        error
    }

    /// The lines that the user must change for an error.
    fn places_of(&self, error: &Diagnostic) -> Vec<SourceLine> {
        let project = self.project;
        if OLD_STANDARD.is_match(&error.message) {
            let settings = project.lines_matching(&STANDARD_SETTING);
            if !settings.is_empty() {
                return settings;
            }
        }
        if let Some(own) = error.trace.iter().find_map(|frame| project.own_line(frame)) {
            return self.with_repeats(own, &error.message);
        }
        if let Some(frame) = error.trace.first() {
            return vec![SourceLine {
                file: frame.path.display().to_string(),
                line: frame.line,
            }];
        }
        let setting = NAMES_SETTING.captures(&error.message);
        match setting.and_then(|found| found.get(1).or(found.get(2))) {
            Some(name) => {
                let name = regex::escape(name.as_str());
                project.lines_matching(&pattern(&format!(r"(?:^|\W|-l){name}(?:$|\W)")))
            }
            None => Vec::new(),
        }
    }

    /// The line of an error and, if that is about an undeclared name, the name's further uses in the
    /// same function. Compilers report only the first. The search ends at a conditional of the
    /// preprocessor's, whose lines may not be compiled.
    fn with_repeats(&self, first: SourceLine, message: &str) -> Vec<SourceLine> {
        let Some(found) = UNDECLARED.captures(message) else {
            return vec![first];
        };
        let used = pattern(&format!(r#"^[^/"*]*\b{}\b"#, &found[1]));
        let mut places = vec![first.clone()];
        let lines = self.project.lines_of(&first.file);
        for (text, line) in lines.iter().zip(1..).skip(first.line as usize) {
            let is_conditional = ["#if", "#el", "#endif"]
                .iter()
                .any(|start| text.trim_start().starts_with(start));
            if text.starts_with('}') || text.contains("/*") || is_conditional {
                break;
            }
            if used.is_match(text) {
                let file = first.file.clone();
                places.push(SourceLine { file, line });
            }
        }
        places
    }

    /// Whether an error only follows from one of the `earlier` ones of the same compilation, and so
    /// will go when that is mended.
    fn follows_from(&self, earlier: &[Blocker], blocker: &Blocker, error: &Diagnostic) -> bool {
        // An error that shows only in a header mostly comes from an earlier one.
        if blocker.header.is_some() {
            return blocker.fix.is_none() && !earlier.is_empty();
        }
        let Some(place) = blocker.places.first() else {
            return false;
        };
        let mut on_same_line = earlier.iter().filter(|other| other.places.contains(place));
        if blocker.fix.is_some() {
            return on_same_line.any(|other| other.fix == blocker.fix);
        }
        if earlier.is_empty() {
            return false;
        }
        let text = format!("{}{}", error.message, error.context);
        let is_only_in_toolkit = !error.trace.is_empty() && place.file.starts_with('/');
        if on_same_line.next().is_some()
            || is_only_in_toolkit
            || UNKNOWN_AFTER_ERROR.iter().any(|sign| text.contains(sign))
        {
            return true;
        }
        let mut failed_lines = earlier
            .iter()
            .filter(|other| other.error != blocker.error)
            .filter(|other| other.header.is_none())
            .flat_map(|other| &other.places);
        if SYNTAX_ERROR.is_match(&error.message) {
            return failed_lines.any(|failed| failed.file == place.file);
        }
        // A name is undeclared if the line that was to declare it has an error.
        let Some(found) = UNDECLARED.captures(&error.message) else {
            return false;
        };
        let declared = pattern(&format!(r"[\w>*&]\s+[*&]?{}\s*[;=,({{\[]", &found[1]));
        failed_lines.any(|failed| {
            let lines = self.project.lines_of(&failed.file);
            let text = lines.get((failed.line as usize).saturating_sub(1));
            text.is_some_and(|text| declared.is_match(text))
        })
    }
}

/// A line of a header outside the project, by the path that an `#include` would give. That is the
/// same for every toolkit. `None` for a line of any other file.
fn as_included(place: &SourceLine) -> Option<SourceLine> {
    let (_, name) = place.file.strip_prefix('/')?.rsplit_once("/include/")?;
    Some(SourceLine {
        file: name.strip_prefix("cccl/").unwrap_or(name).into(),
        line: place.line,
    })
}

/// Whose fault an error is, as far as its message shows.
fn kind_of(message: &str) -> BlockerKind {
    if LACK_OF_SETUP.is_match(message) {
        BlockerKind::Setup
    } else if missing_header(message).is_some() || LACK_OF_DEPENDENCY.is_match(message) {
        BlockerKind::Missing
    } else {
        BlockerKind::Code
    }
}

/// Adds a blocker to a list, or adds its places to the entry that is the same change to make.
/// Compilers word one error in several ways, so a known fix counts for more than the words.
pub(super) fn merge(blockers: &mut Vec<Blocker>, blocker: Blocker) {
    let is_same = |known: &&mut Blocker| {
        let both_lack_a_fix = known.fix.is_none() && blocker.fix.is_none();
        if both_lack_a_fix {
            let has_lines = !known.places.is_empty() && known.header.is_none();
            known.error == blocker.error || (has_lines && known.places == blocker.places)
        } else {
            known.fix == blocker.fix
        }
    };
    match blockers.iter_mut().find(is_same) {
        Some(known) => {
            known.places.extend(blocker.places);
            known.places.sort();
            known.places.dedup();
        }
        None => blockers.push(blocker),
    }
}

/// The blocker for the architectures that a project asks for and its `toolkit` does not know, or
/// `None` if none was rejected. The fix also suits those of the `others` that would reject any.
pub(super) fn of_architectures(
    rejected: &[String],
    toolkit: &Toolkit,
    others: &[&Toolkit],
    project: &Project,
) -> Option<Blocker> {
    if rejected.is_empty() {
        return None;
    }
    let numbers = rejected
        .iter()
        .flat_map(|name| {
            name.trim_matches(|letter: char| !letter.is_ascii_digit())
                .parse()
        })
        .collect::<Vec<u32>>();
    let mut rejecting = others.to_vec();
    rejecting.retain(|other| numbers.iter().any(|sm| !other.archs.contains(sm)));
    rejecting.push(toolkit);
    let mut known = toolkit.archs.clone();
    known.retain(|sm| rejecting.iter().all(|other| other.archs.contains(sm)));
    let releases = rejecting.iter().map(|other| other.version.release());
    let releases = releases.sorted().dedup().collect_vec();

    let who = if releases.len() == 1 { "it" } else { "each" };
    let mut fix = format!(
        "Ask CUDA {} only for architectures that {who} knows: {}.",
        some_of(&releases),
        known.iter().join(", ")
    );
    if numbers.contains(&101) && toolkit.archs.contains(&110) {
        fix += &format!(" CUDA {} calls sm_101 sm_110.", toolkit.version.release());
    }
    Some(Blocker {
        places: project.lines_naming(rejected),
        fix: Some(fix),
        ..Blocker::of_architectures(rejected)
    })
}

/// The problem of a build that was refused, with these blockers. Any other problem stays as it is.
pub(super) fn with_errors(mut problem: Problem, found: Vec<Blocker>) -> Problem {
    if let Problem::Unbuilt { blockers, .. } = &mut problem {
        *blockers = found;
    }
    problem
}

/// Makes a failed build's problem say that it was not built, if only this machine is at fault.
pub(super) fn blame_setup(problem: Problem) -> Problem {
    let blockers = problem.blockers();
    let is_setups = |blocker: &Blocker| blocker.kind == BlockerKind::Setup;
    match blockers.first() {
        Some(first) if blockers.iter().all(is_setups) => Problem::Failed {
            reason: format!("{NOT_BUILT_PREFIX}{}", first.summary()),
            log: problem.log().into(),
        },
        _ => problem,
    }
}

/// The parts of a toolkit that a build with this problem has lacked. Its log is only an excerpt, so
/// its blockers may name more.
pub(super) fn missing_libraries(problem: &Problem) -> Vec<&'static str> {
    let mut names = toolkits::missing_libraries(problem.log());
    names.extend(problem.blockers().iter().flat_map(libraries_lacked_in));
    names.into_iter().unique().collect()
}

/// The parts of a toolkit that one error says are missing.
pub(super) fn libraries_lacked_in(blocker: &Blocker) -> Vec<&'static str> {
    // CMake's own log has each target on a line of its own.
    toolkits::missing_libraries(&blocker.error.replace(" CUDA::", "\nCUDA::"))
}

/// Adds the errors in the `log` of a command that failed with this problem.
pub(super) fn add_failure(collector: &mut Collector, problem: &Problem, log: &str) {
    let errors = diagnostics::parse(log);
    collector.add_errors(&errors);
    if errors.is_empty()
        && let Problem::Unbuilt { cause, .. } = problem
    {
        collector.add_cause(cause);
    }
}

#[cfg(test)]
mod tests {
    use model::cuda::Version;

    use super::*;

    /// The summaries of the blockers in a log about `a.cu`, which has this text.
    fn summaries(source: &str, log: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.cu"), source).unwrap();
        let project = Project {
            root: folder.path().into(),
            start: folder.path().into(),
            files: Vec::new(),
            build_files: Vec::new(),
            output: None,
            toolkit: Version::new(13, 0),
        };
        let mut collector = Collector::new(&project);
        collector.add_errors(&diagnostics::parse(log));
        collector.finish().iter().map(Blocker::summary).collect()
    }

    #[test]
    fn errors_that_follow_from_another_are_left_out_and_repeats_are_found() {
        let source = "Gone op;\nuse(op);\nold();\nold();\n// old();\n}\n";
        let log = "\
a.cu(1): error: identifier \"Gone\" is undefined
a.cu(1): error: expected a \";\"
a.cu(2): error: identifier \"op\" is undefined
a.cu(3): error: identifier \"old\" is undefined
/cuda/cub.cuh(7): error: incomplete type is not allowed
";
        assert_eq!(
            summaries(source, log),
            [
                "a.cu:1: identifier \"Gone\" is undefined",
                "a.cu:3 and a.cu:4: identifier \"old\" is undefined"
            ]
        );
    }

    #[test]
    fn an_error_in_a_header_is_put_at_the_source_that_was_compiled() {
        let log = "\
/13.0/include/cccl/cub/a.cuh(7): error: expected an identifier
/13.0/include/cccl/cub/a.cuh(9): error: expected a type
2 errors detected in the compilation of \"a.cu\".
";
        assert_eq!(
            summaries("", log),
            ["a.cu: in <cub/a.cuh>:7: expected an identifier"]
        );
    }

    #[test]
    fn a_lack_of_this_machines_is_told_from_an_error_in_the_code() {
        for (message, kind) in [
            ("sh: 1: go: not found", BlockerKind::Setup),
            (
                "make[1]: mpicxx: No such file or directory",
                BlockerKind::Setup,
            ),
            (
                "Killed signal terminated program cc1plus",
                BlockerKind::Setup,
            ),
            ("mpi.h: No such file or directory", BlockerKind::Missing),
            ("Could NOT find Boost", BlockerKind::Missing),
            ("identifier \"x\" is undefined", BlockerKind::Code),
        ] {
            assert_eq!(kind_of(message), kind, "{message}");
        }
    }
}
