//! Why a cell has no figures, or cannot be trusted.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lines of a build's output to keep. The first errors are the ones that matter.
const LOG_LINES: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    pub reason: String,
    pub log: String,
    /// Whether it failed only because its toolkit cannot be had, or cannot run on this GPU.
    #[serde(default)]
    pub unavailable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The toolkit, flags or GPU lack a feature, which is nobody's fault.
    Skipped,
    Failed,
    /// The benchmark's own check of its output failed.
    Wrong,
}

impl Problem {
    pub fn failed(reason: impl ToString) -> Self {
        Self { kind: ProblemKind::Failed, reason: reason.to_string(), log: String::new(), unavailable: false }
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self { unavailable: true, ..Self::failed(reason) }
    }

    pub fn skipped(reason: impl ToString) -> Self {
        Self { kind: ProblemKind::Skipped, ..Self::failed(reason) }
    }

    pub fn of_build(command: &str, printed: &str) -> Self {
        let telling = |line: &&str| {
            let line = line.to_lowercase();
            let signs =
                ["error:", "error ", "fatal", "undefined reference", "cannot find", ": not found", "***"];
            !line.contains("-werror ") && signs.iter().any(|word| line.contains(word))
        };
        let first = printed.lines().position(|line| telling(&line));
        let first = first.unwrap_or(printed.lines().count().saturating_sub(1));
        let cause = printed.lines().nth(first).unwrap_or("it printed nothing");
        // The log has the folders; the reason needs only the file.
        let short = |word: &str| {
            if word.starts_with('/') { word.rsplit('/').next().unwrap_or(word) } else { word }.to_owned()
        };
        let shown = printed.lines().skip(first.saturating_sub(LOG_LINES / 4)).take(LOG_LINES);
        Self {
            log: format!(
                "$ {command}\n{}",
                shown.map(|line| line.chars().take(1000).collect::<String>()).join("\n")
            ),
            ..Self::failed(format!(
                "did not build: {}",
                cause.split_whitespace().take(60).map(short).join(" ")
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_output_of_a_build_gives_a_reason_of_one_line(printed in crate::testing::damaged("ok\n/a/b.cu(3): error: no\nmake: *** Stop\n")) {
            assert_eq!(Problem::of_build("make", &printed).reason.lines().count(), 1);
        }
    }
}
