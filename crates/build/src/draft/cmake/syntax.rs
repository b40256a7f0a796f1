//! Splits a CMake file into its commands.

use std::sync::LazyLock;

use model::text::pattern;
use regex::Regex;

/// One command of a CMake file, such as `option(USE_CUDA "Build the kernels" OFF)`.
#[derive(Debug, PartialEq)]
pub(super) struct Call {
    /// The command's name in lower case, since CMake ignores its case.
    pub name: String,
    /// Its arguments, without their quotes. Inner parentheses are left out.
    pub arguments: Vec<String>,
}

impl Call {
    /// The argument at `index`, which is empty if there is none.
    pub(super) fn argument(&self, index: usize) -> &str {
        self.arguments.get(index).map_or("", String::as_str)
    }
}

/// The commands in the text of a CMake file, in order. One that is never closed is left out.
pub(super) fn calls(text: &str) -> Vec<Call> {
    /// Matches a comment of either kind, a quoted argument, a parenthesis or a plain word.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?s)#\[=*\[.*?\]=*\]|#[^\n]*|"(?:\\.|[^"\\])*"|[()]|(?:\\.|[^\s()#"\\])+"#)
    });
    let mut calls = Vec::new();
    let mut name = "";
    let mut arguments = Vec::new();
    let mut depth = 0_usize;
    for token in TOKEN.find_iter(text).map(|token| token.as_str()) {
        match token {
            _ if token.starts_with('#') => {}
            "(" => depth += 1,
            ")" if depth == 1 => {
                depth = 0;
                calls.push(Call {
                    name: name.trim_start_matches('\u{feff}').to_lowercase(),
                    arguments: std::mem::take(&mut arguments),
                });
            }
            ")" => depth = depth.saturating_sub(1),
            _ if depth == 0 => name = token,
            _ => arguments.push(token.trim_matches('"').to_owned()),
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTS: &str = "# option(A)\nOPTION (USE_CUDA \"With (#1) \\\"it\\\" \"\n  OFF) #[[ if(B)\n]]\n\
                         if((A OR B) AND C)\nadd_executable(a";

    #[test]
    fn comments_quotes_and_inner_parentheses_do_not_end_a_command() {
        let calls = calls(LISTS);
        let [option, condition] = &calls[..] else {
            panic!("{calls:?}")
        };
        assert_eq!((&*option.name, option.argument(2)), ("option", "OFF"));
        assert_eq!(condition.arguments, ["A", "OR", "B", "AND", "C"]);
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn every_argument_of_a_damaged_file_stands_in_it(text in model::testing::damaged(LISTS)) {
            for call in calls(&text) {
                assert!(call.arguments.iter().all(|argument| text.contains(argument)));
            }
        }
    }
}
