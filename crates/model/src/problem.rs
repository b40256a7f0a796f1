//! Why a cell has no figures, or cannot be trusted.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::blocker::Blocker;

/// How many lines of a build's output are kept. The first errors are the ones that matter.
const LOG_LINES: usize = 60;
/// How many of those lines come before the first error.
const LINES_BEFORE_ERROR: usize = LOG_LINES / 4;
/// How many characters of each of those lines are kept.
const LONGEST_LOG_LINE: usize = 1000;
/// How many words the cause of a failed build may have.
const MOST_WORDS_IN_CAUSE: usize = 60;
/// What stands before the cause of a failed build, in a report and in a stored result.
const UNBUILT_PREFIX: &str = "did not build: ";
/// How the reason starts if a build failed for what its machine lacks.
pub const NOT_BUILT_PREFIX: &str = "was not built on this machine: ";
/// A line of a build's output reports an error if it has one of these, in any case.
const ERROR_SIGNS: [&str; 15] = [
    "error:",
    "error #",
    "error[",
    "error   :",
    "cmake error",
    "fatal:",
    "fatal   :",
    "undefined reference",
    "multiple definition of",
    "cannot find -l",
    "ld: cannot ",
    "no rule to make target",
    "make: invalid option",
    "make: unrecognized option",
    ".  stop.",
];
/// With one of these, a build system says only that a command has failed, and not why.
const SUMMARY_SIGNS: [&str; 3] = [": *** ", "ninja: build stopped", "error: subprocess-exited"];

/// Why a cell has no figures for a benchmark, or has figures that cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Flat", into = "Flat")]
pub enum Problem {
    /// The toolkit, flags or GPU lack a feature, which is nobody's fault.
    Skipped(String),
    /// The cell's toolkit cannot be had, or cannot run on this GPU.
    Unavailable(String),
    /// A compiler or a build system refused the code.
    Unbuilt {
        /// The error that the build gave.
        cause: String,
        /// The build's command, and its output around that error.
        log: String,
        /// Each distinct error. There are none in a result from before they were recorded.
        blockers: Vec<Blocker>,
    },
    /// Something else went wrong, such as a crash or a hang.
    Failed {
        /// What went wrong, in one line.
        reason: String,
        /// The output that bears on it, if there is any.
        log: String,
    },
    /// The benchmark's own check of its output failed.
    Wrong {
        /// What the check found, in one line.
        reason: String,
        /// The output that bears on it, if there is any.
        log: String,
    },
}

/// The stored form of a problem, which has the same keys for every kind.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Flat {
    /// Whether the benchmark was skipped, failed or was wrong.
    kind: ProblemKind,
    /// The problem in one line.
    reason: String,
    /// The output that bears on it, if there is any.
    log: String,
    /// Whether it failed only because its toolkit cannot be had, or cannot run on this GPU.
    #[serde(default)]
    unavailable: bool,
    /// Whether it failed because a compiler or a build system refused it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unbuilt: bool,
    /// Each distinct error of a build that was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    blockers: Vec<Blocker>,
}

/// How serious a problem is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The toolkit, flags or GPU lack a feature, which is nobody's fault.
    Skipped,
    /// The benchmark could not be built or run.
    Failed,
    /// The benchmark's own check of its output failed.
    Wrong,
}

impl From<Flat> for Problem {
    /// Reads a problem from the form in which results store it, which has the same keys for every
    /// kind.
    fn from(flat: Flat) -> Self {
        let Flat { reason, log, .. } = flat;
        match flat.kind {
            ProblemKind::Skipped => Self::Skipped(reason),
            ProblemKind::Failed if flat.unavailable => Self::Unavailable(reason),
            ProblemKind::Failed if flat.unbuilt => Self::Unbuilt {
                cause: reason.trim_start_matches(UNBUILT_PREFIX).to_owned(),
                log,
                blockers: flat.blockers,
            },
            ProblemKind::Failed => Self::Failed { reason, log },
            ProblemKind::Wrong => Self::Wrong { reason, log },
        }
    }
}

impl From<Problem> for Flat {
    /// Puts a problem in the form in which results store it, which has the same keys for every
    /// kind.
    fn from(problem: Problem) -> Self {
        Self {
            kind: problem.kind(),
            reason: problem.reason(),
            log: problem.log().into(),
            unavailable: matches!(problem, Problem::Unavailable(_)),
            unbuilt: matches!(problem, Problem::Unbuilt { .. }),
            blockers: problem.blockers().to_vec(),
        }
    }
}

impl Problem {
    /// The problem of a cell whose commit lacks a benchmark or a program.
    pub fn not_in_commit() -> Self {
        Self::Skipped("that commit does not have it".into())
    }

    /// The problem of a cell in which PyTorch refused to build an extension, since it was itself
    /// built with another major release of CUDA. That is no fault of the project's.
    pub fn unsuited_pytorch() -> Self {
        Self::Unavailable(
            "its PyTorch is for another major release of CUDA than its toolkit, and builds no \
             extension with it; add an environment to [python] whose PyTorch suits this toolkit"
                .into(),
        )
    }

    /// A failure that has only a reason, and no log.
    pub fn failed(reason: impl ToString) -> Self {
        Self::Failed {
            reason: reason.to_string(),
            log: String::new(),
        }
    }

    /// The problem of a build that failed, from its `command` and all that it `printed`. The cause
    /// is the line that says why. The caller adds the blockers.
    pub fn of_build(command: &str, printed: &str) -> Self {
        let lines = printed.lines().collect_vec();
        let first_error = position_of_cause(&lines);
        let excerpt = lines
            .iter()
            .skip(first_error.saturating_sub(LINES_BEFORE_ERROR))
            .take(LOG_LINES)
            .map(|line| line.chars().take(LONGEST_LOG_LINE).collect::<String>())
            .join("\n");
        // The log has the folders, so the cause needs only the names of the files.
        let cause = error_message(&lines[first_error..])
            .split_whitespace()
            .take(MOST_WORDS_IN_CAUSE)
            .map(without_folder)
            .join(" ");
        Self::Unbuilt {
            cause,
            log: format!("$ {command}\n{excerpt}"),
            blockers: Vec::new(),
        }
    }

    /// How serious the problem is.
    pub fn kind(&self) -> ProblemKind {
        match self {
            Self::Skipped(_) => ProblemKind::Skipped,
            Self::Unavailable(_) | Self::Unbuilt { .. } | Self::Failed { .. } => {
                ProblemKind::Failed
            }
            Self::Wrong { .. } => ProblemKind::Wrong,
        }
    }

    /// The problem in one line, for a reader.
    pub fn reason(&self) -> String {
        match self {
            Self::Unbuilt { cause, .. } => format!("{UNBUILT_PREFIX}{cause}"),
            Self::Skipped(reason)
            | Self::Unavailable(reason)
            | Self::Failed { reason, .. }
            | Self::Wrong { reason, .. } => reason.clone(),
        }
    }

    /// The distinct errors of a build that was refused. Any other problem has none.
    pub fn blockers(&self) -> &[Blocker] {
        match self {
            Self::Unbuilt { blockers, .. } => blockers,
            _ => &[],
        }
    }

    /// The output that bears on the problem, which is empty if there is none.
    pub fn log(&self) -> &str {
        match self {
            Self::Unbuilt { log, .. } | Self::Failed { log, .. } | Self::Wrong { log, .. } => log,
            Self::Skipped(_) | Self::Unavailable(_) => "",
        }
    }
}

/// The index of the line that says why a build failed. That is the first that reports an error. A
/// tool may word its errors in any way, so otherwise it is the last that was printed before the
/// build system gave up.
fn position_of_cause(lines: &[&str]) -> usize {
    if let Some(position) = lines.iter().position(|line| reports_error(line)) {
        return position;
    }
    let summary = lines.iter().position(|line| is_summary(line));
    lines[..summary.unwrap_or(lines.len())]
        .iter()
        .rposition(|line| !line.trim().is_empty() && !line.contains("ing directory '"))
        .or(summary)
        .unwrap_or(0)
}

/// Whether a line is a build system's, and says only that a command has failed.
fn is_summary(line: &str) -> bool {
    SUMMARY_SIGNS.iter().any(|sign| line.contains(sign)) && !line.ends_with("Stop.")
}

/// Whether a line of a build's output reports an error. An echoed command with `-Werror` does not.
fn reports_error(line: &str) -> bool {
    if is_summary(line) {
        return false;
    }
    let line = line.to_lowercase();
    !line.contains("-werror ") && ERROR_SIGNS.iter().any(|sign| line.contains(sign))
}

/// The message of the error that the first of these lines of a build's output reports. A report
/// gives it as the reason why the build failed.
fn error_message(lines: &[&str]) -> String {
    let Some((first, following)) = lines.split_first() else {
        return "it printed nothing".into();
    };
    // CMake's first line says only where the error is, and the indented ones below say what it is.
    if first.starts_with("CMake Error") && first.ends_with(':') {
        let mut indented = following.iter().take_while(|line| line.starts_with(' '));
        return indented.join(" ");
    }
    (*first).to_owned()
}

/// The file name of a word that is an absolute path. Any other word stays as it is.
fn without_folder(word: &str) -> &str {
    match word.rsplit_once('/') {
        Some((_, file_name)) if word.starts_with('/') => file_name,
        _ => word,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{damaged, seeded};

    #[test]
    fn cmakes_error_is_its_message() {
        let printed = "CMake Error at a.cmake:2 (message):\n  \
                       Could NOT find Boost (missing:\n  it)\nCall Stack:\n";
        assert_eq!(
            Problem::of_build("", printed).reason(),
            "did not build: Could NOT find Boost (missing: it)"
        );
    }

    #[test]
    fn the_cause_is_the_line_that_says_why_and_not_the_build_systems() {
        for (printed, cause) in [
            ("1\n2\nno luck\nmake: *** [all] Error 1\n", "no luck"),
            ("no luck\nninja: build stopped: failed.\n", "no luck"),
            (
                "sh: git: not found\na.c:1: error: no\nmake: *** Error 1",
                "a.c:1: error: no",
            ),
            (
                "cc fatal.c\nmake: *** No targets.  Stop.",
                "make: *** No targets. Stop.",
            ),
            ("make: *** [all] Error 1", "make: *** [all] Error 1"),
            (
                "make: invalid option -- 'D'\nUsage: make\nReport bugs to us",
                "make: invalid option -- 'D'",
            ),
        ] {
            let reason = Problem::of_build("make", printed).reason();
            assert_eq!(reason, format!("did not build: {cause}"));
        }
    }

    proptest::proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_output_of_a_build_gives_a_reason_of_one_line(
            printed in damaged("ok\n/a/b.cu(3): error: no\nmake: *** Stop\n"),
        ) {
            assert_eq!(Problem::of_build("make", &printed).reason().lines().count(), 1);
        }
    }
}
