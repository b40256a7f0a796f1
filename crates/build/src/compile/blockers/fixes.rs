//! What to do about the errors that come from known changes in CUDA. `fixes.toml` has the data.

use std::sync::LazyLock;

use model::cuda::Version;
use model::text::pattern;
use regex::Regex;
use serde::Deserialize;
use serde_with::{DisplayFromStr, serde_as};

use super::diagnostics::Diagnostic;

static FIXES: LazyLock<Vec<KnownFix>> = LazyLock::new(|| {
    let table: Table = toml::from_str(include_str!("fixes.toml")).expect("fixes.toml is valid");
    table.fixes
});

/// What compilers say of a call whose arguments do not fit the function.
static WRONG_ARGUMENTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "too (few|many) arguments|not enough arguments|no suitable|(not|cannot) convert|\
         incompatible|no instance of|no matching function|invalid conversion|function takes",
    )
});

#[derive(Deserialize)]
struct Table {
    fixes: Vec<KnownFix>,
}

/// One change in CUDA. The top of `fixes.toml` explains the keys.
#[serde_as]
#[derive(Deserialize)]
struct KnownFix {
    #[serde_as(as = "DisplayFromStr")]
    since: Version,
    #[serde_as(as = "Option<DisplayFromStr>")]
    #[serde(default)]
    error: Option<Regex>,
    #[serde_as(as = "Option<DisplayFromStr>")]
    #[serde(default)]
    call: Option<Regex>,
    fix: String,
    header: Option<String>,
}

/// What is known about one error.
pub(super) struct Fix {
    /// What the user should do.
    pub advice: String,
    /// The header that takes the place of a missing one.
    pub header: Option<String>,
}

/// The fix for an error that a toolkit of this version gave, if it comes from a known change.
pub(super) fn find(error: &Diagnostic, toolkit: Version) -> Option<Fix> {
    let applicable = FIXES.iter().filter(|known| known.since <= toolkit);
    // A name in the message is surer than one in the statement, which may hold several calls.
    let by_message = applicable
        .clone()
        .find_map(|known| known.apply(known.error.as_ref()?, &error.message));
    if by_message.is_some() || !WRONG_ARGUMENTS.is_match(&error.message) {
        return by_message;
    }
    let text = format!("{}\n{}", error.message, error.context);
    applicable
        .into_iter()
        .find_map(|known| known.apply(known.call.as_ref()?, &text))
}

impl KnownFix {
    /// This fix with the groups of `pattern` filled in, if that matches the text.
    fn apply(&self, pattern: &Regex, text: &str) -> Option<Fix> {
        let found = pattern.captures(text)?;
        let expand = |template: &String| {
            let mut expanded = String::new();
            found.expand(template, &mut expanded);
            expanded
        };
        Some(Fix {
            advice: expand(&self.fix),
            header: self.header.as_ref().map(expand),
        })
    }
}

#[test]
fn a_fix_is_given_only_from_the_release_that_made_the_change() {
    let error = Diagnostic::new("identifier \"cudaThreadGetLimit\" is undefined", []);
    assert!(find(&error, Version::new(12, 9)).is_none());
    let fix = find(&error, Version::new(13, 0)).unwrap();
    assert!(fix.advice.contains("cudaDeviceGetLimit"), "{}", fix.advice);
}
