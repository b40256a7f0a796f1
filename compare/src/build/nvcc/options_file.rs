//! Reads the files that `--options-file` names, so that the options in them count like any others.

use std::path::Path;

use anyhow::Result;
use cuda_shim::recipe::{LTO_OPTIONS, TARGET_OPTIONS};
use itertools::Itertools;
use model::files;

const OPTIONS: [&str; 2] = ["--options-file", "-optf"];
/// Beside the architectures, a cell looks at or changes these. Each takes a value.
const WITH_VALUE: [&str; 8] = [
    "-ccbin",
    "--compiler-bindir",
    "-cudart",
    "--cudart",
    "-rdc",
    "--relocatable-device-code",
    "-o",
    "--output-file",
];
const WITHOUT_VALUE: [&str; 10] =
    ["-c", "--compile", "-dc", "--device-c", "-dw", "--device-w", "-cubin", "--cubin", "-ptx", "--ptx"];
/// Files may name each other in a circle.
const DEEPEST: usize = 15;

/// Moves the options that matter to a cell out of the files, and among the arguments.
///
/// nvcc reads quotes in a file otherwise than in an argument. So the other options stay in a file, spelt as they
/// were, which is written to `scratch`. Relative paths start at `folder`.
pub fn lift_options(arguments: &[String], folder: &Path, scratch: &Path) -> Result<Vec<String>> {
    lift(arguments, folder, scratch, 0)
}

fn lift(arguments: &[String], folder: &Path, scratch: &Path, depth: usize) -> Result<Vec<String>> {
    let mut lifted = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        let (option, value) = split_option(word);
        if !OPTIONS.contains(&option) {
            lifted.push(word.clone());
            if passes_next_word_on(word) {
                lifted.extend(words.next().cloned());
            }
            continue;
        }
        for file in value.or_else(|| words.next().map(String::as_str)).unwrap_or_default().split(',') {
            let text = std::fs::read_to_string(folder.join(file)).ok().filter(|_| depth < DEEPEST);
            let Parts { mattering, others } = Parts::of(&text.unwrap_or_default());
            if mattering.is_empty() {
                // nvcc reads it as it is, or says why it cannot.
                lifted.push(format!("{}={file}", OPTIONS[0]));
                continue;
            }
            lifted.extend(lift(&mattering, folder, scratch, depth + 1)?);
            if !others.is_empty() {
                let text = others.join("\n");
                let rest = scratch.join(format!("options-{}", &files::digest([&text])[..16]));
                files::write_whole(&rest, |file| Ok(file.write_all(text.as_bytes())?))?;
                lifted.push(format!("{}={}", OPTIONS[0], rest.display()));
            }
        }
    }
    Ok(lifted)
}

fn split_option(word: &str) -> (&str, Option<&str>) {
    word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)))
}

/// What follows `-Xptxas` and its like is another program's.
fn passes_next_word_on(word: &str) -> bool {
    !word.contains('=') && (word.starts_with("-X") || word.ends_with("-options"))
}

#[derive(Debug, Default, PartialEq)]
struct Parts {
    /// As arguments.
    mattering: Vec<String>,
    /// As the file spells them.
    others: Vec<String>,
}

impl Parts {
    fn of(text: &str) -> Self {
        let unquoted = |word: &str| word.replace(['"', '\\'], "");
        let mut parts = Self::default();
        let mut words = split_words(text).into_iter();
        while let Some(word) = words.next() {
            let plain = unquoted(word);
            let (option, value) = split_option(&plain);
            let takes_value = TARGET_OPTIONS.iter().chain(&WITH_VALUE).chain(&OPTIONS).contains(&option);
            if takes_value || WITHOUT_VALUE.iter().chain(&LTO_OPTIONS).contains(&option) {
                let next = if takes_value && value.is_none() { words.next() } else { None };
                parts.mattering.extend([word].into_iter().chain(next).map(unquoted));
            } else {
                let next = if passes_next_word_on(&plain) { words.next() } else { None };
                parts.others.extend([word].into_iter().chain(next).map(String::from));
            }
        }
        parts
    }
}

/// Splits at white space that is neither within double quotes nor behind a backslash.
fn split_words(text: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let ends_word = |letter: char| {
        let is_literal = is_escaped;
        is_escaped = !is_literal && letter == '\\';
        is_quoted ^= !is_literal && letter == '"';
        letter.is_whitespace() && !is_quoted && !is_literal
    };
    text.split(ends_word).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_come_out_of_nested_files_and_the_rest_stays_as_it_is_spelt() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("outer", "-DA=\"x y\"\r\n-optf inner -Xptxas -c"),
            ("inner", "-gencode \"arch=compute_90a,code=sm_90a\""),
            ("includes", "-I\"my folder\""),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let arguments = ["--options-file", "outer,includes", "a.cu"].map(String::from);
        let lifted = lift_options(&arguments, folder.path(), folder.path()).unwrap();
        assert_eq!(lifted[..2], ["-gencode", "arch=compute_90a,code=sm_90a"]);
        let rest = std::fs::read_to_string(lifted[2].strip_prefix("--options-file=").unwrap()).unwrap();
        assert_eq!(rest, "-DA=\"x y\"\n-Xptxas\n-c");
        assert_eq!(lifted[3..], ["--options-file=includes", "a.cu"]);
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_word_of_a_file_is_lost(text in model::testing::damaged("-arch sm_90 -DA=\"x y\" -Xptxas -v -dlto")) {
            let Parts { mattering, others } = Parts::of(&text);
            assert_eq!(mattering.len() + others.len(), split_words(&text).len());
        }
    }
}
