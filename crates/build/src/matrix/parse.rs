//! Parses the text of a matrix, with errors that point at the line.

use std::ops::Range;

use anyhow::Result;
use model::cuda::Version;
use model::error::{bad_input, suggest};
use serde::Deserialize;
use toml::Spanned;

use super::{LATEST, Matrix};

/// The version of the format that this program reads.
const SCHEMA: u32 = 1;

/// Where in the text those keys stand that are checked against others after parsing.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    schema: Option<Spanned<u32>>,
    toolkits: Option<Spanned<Vec<Spanned<toml::Value>>>>,
    arch: Option<Spanned<toml::Value>>,
    custom: indexmap::IndexMap<String, Spanned<toml::Value>>,
    programs: Vec<Spanned<toml::Value>>,
    accept: Vec<Spanned<toml::Value>>,
}

/// Something that is wrong with a matrix.
struct Mistake {
    /// The bytes of the text that it is about, if they are known.
    span: Option<Range<usize>>,
    message: String,
}

/// Parses and checks a matrix. `file` is what error messages call the text.
pub(super) fn parse(text: &str, file: &str) -> Result<Matrix> {
    parse_and_check(text).map_err(|mistake| bad_input!("{}", mistake.show(text, file)))
}

/// Parses the text of a `matrix.toml`, and checks that its keys fit together. The text is also read
/// for where its keys stand, so that a mistake can point at its line.
fn parse_and_check(text: &str) -> Result<Matrix, Mistake> {
    // The version is checked first, since errors about a newer file's keys would only mislead.
    let places: Places = toml::from_str(text)?;
    if let Some(schema) = &places.schema
        && *schema.get_ref() != SCHEMA
    {
        let message =
            format!("this cuda-compare reads schema {SCHEMA}; upgrade it, or correct the number");
        return Err(Mistake::at(schema, message));
    }
    let matrix: Matrix = toml::from_str(text)?;
    check_lists(&matrix, &places)?;
    check_tables(&matrix, &places)?;
    Ok(matrix)
}

/// Checks that `toolkits` and `arch` are not given as empty, and that each toolkit's name is valid.
fn check_lists(matrix: &Matrix, places: &Places) -> Result<(), Mistake> {
    if let Some(place) = &places.toolkits
        && matrix.toolkits.is_empty()
    {
        let advice = r#"`toolkits` is empty; list some, as in ["12.4", "13.0"], or delete it for the default"#;
        return Err(Mistake::at(place, advice));
    }
    if let Some(place) = &places.arch
        && matrix.arch.is_empty()
    {
        let advice = r#"`arch` is empty; name one, such as "sm_90", or delete it for the default"#;
        return Err(Mistake::at(place, advice));
    }
    // Where nothing is built, the toolkits are only labels.
    if let Some(listed) = &places.toolkits
        && !matrix.builds_nothing()
    {
        for (name, place) in matrix.toolkits.iter().zip(listed.get_ref()) {
            matrix
                .check_toolkit(name)
                .map_err(|message| Mistake::at(place, message))?;
        }
    }
    Ok(())
}

/// Checks that the keys within each `[[programs]]`, `[[accept]]` and `[custom]` table fit together.
fn check_tables(matrix: &Matrix, places: &Places) -> Result<(), Mistake> {
    for (program, place) in matrix.programs.iter().zip(&places.programs) {
        program
            .check_keys()
            .map_err(|message| Mistake::at(place, message))?;
    }
    for (entry, place) in matrix.accept.iter().zip(&places.accept) {
        entry
            .check_keys()
            .map_err(|message| Mistake::at(place, message))?;
    }
    for (name, custom) in &matrix.custom {
        custom.check_keys().map_err(|message| Mistake {
            span: places.custom.get(&name.0).map(Spanned::span),
            message: message.into(),
        })?;
    }
    Ok(())
}

impl Matrix {
    /// Checks that a name under `toolkits` is a path, a version, `latest` or a name from
    /// `[custom]`.
    pub fn check_toolkit(&self, name: &str) -> Result<(), String> {
        let custom_names: Vec<&str> = self.custom.keys().map(|name| name.0.as_str()).collect();
        if name.contains('/')
            || name.parse::<Version>().is_ok()
            || name == LATEST
            || custom_names.contains(&name)
        {
            return Ok(());
        }
        let advice = if custom_names.is_empty() {
            String::new()
        } else {
            format!("; {}", suggest(name, custom_names))
        };
        Err(format!(
            "`{name}` is not a version such as 12.4, `{LATEST}`, a path with a `/`, or a name from [custom]{advice}"
        ))
    }
}

impl Mistake {
    fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self {
            span: Some(place.span()),
            message: message.into(),
        }
    }

    /// Formats the mistake as a compiler would: `FILE:LINE:COLUMN: MESSAGE`, and then the line of
    /// `text` with the span underlined.
    fn show(&self, text: &str, file: &str) -> String {
        let message = &self.message;
        let Some(span) = &self.span else {
            return format!("{file}: {message}");
        };
        let Some((before, after)) = text.split_at_checked(span.start) else {
            return format!("{file}: {message}");
        };
        let line_number = before.matches('\n').count() + 1;
        let line_start = before.rsplit('\n').next().unwrap_or_default();
        let line_end = after.lines().next().unwrap_or_default();
        let line = format!("{line_start}{line_end}").replace('\t', " ");

        let indent = " ".repeat(line_start.chars().count());
        let column = indent.len() + 1;
        let marked = line_end
            .char_indices()
            .take_while(|(offset, _)| *offset < span.len());
        let marks = "^".repeat(marked.count().max(1));
        format!("{file}:{line_number}:{column}: {message}\n    {line}\n    {indent}{marks}")
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self {
            span: error.span(),
            message: with_advice(error.message()),
        }
    }
}

/// Rewords a message of serde's for someone who writes TOML, and adds a remedy where one is known.
fn with_advice(message: &str) -> String {
    // serde puts what it found in backticks, and then each thing that it expected.
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => {
            let advice = if is_top_level_key(key) {
                "it is a key of the whole matrix, so it goes above the first [table]".into()
            } else {
                suggest(key, known.iter().copied())
            };
            format!("unknown key `{key}`; {advice}")
        }
        Some((value, known)) if message.starts_with("unknown variant") => {
            let advice = suggest(value, known.iter().copied());
            format!("unknown value `{value}`; {advice}")
        }
        Some(_) if message.starts_with("invalid type") && message.contains("string") => {
            format!("{message}; put it in quotes")
        }
        _ => message.replace("a sequence", "a list in [brackets]"),
    }
}

/// Whether the matrix itself has this key. serde is asked with a date as the value, which no key
/// takes, so a known key fails for its value and an unknown one for its name. An error can then say
/// that the key was put under a table by mistake.
fn is_top_level_key(key: &str) -> bool {
    toml::from_str::<Matrix>(&format!("{key:?} = 1979-05-27"))
        .is_err_and(|error| !error.message().starts_with("unknown field"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn error(text: &str) -> String {
        parse(text, "m.toml").unwrap_err().to_string()
    }

    /// Checks that each text gives an error that holds the words beside it.
    fn assert_errors(cases: &[(&str, &str)]) {
        for (text, expected) in cases {
            assert!(error(text).contains(expected), "{text}\n{}", error(text));
        }
    }

    #[test]
    fn a_misspelt_key_is_pointed_at_and_corrected() {
        let expected = "m.toml:2:1: unknown key `Toolkit`; did you mean `toolkits`?\n    Toolkit = []\n    ^^^^^^^";
        assert_eq!(error("# upgrade\r\nToolkit = []\r\n"), expected);
        assert!(
            error("[[kernels]]\nsource = ['a.cu']")
                .contains("m.toml:2:1: unknown key `source`; did you mean")
        );
    }

    #[test]
    fn mistakes_in_values_name_their_line_and_remedy() {
        assert_errors(&[
            (
                "\ntoolkits = [12.4]",
                ":2:13: invalid type: floating point `12.4`, expected a string; put it in",
            ),
            (
                "toolkits = ['old']\n[custom.olde]\ncompiler = '12.0'",
                "did you mean `olde`?",
            ),
            ("probes = ['lanch/empty']", "did you mean `launch/empty`?"),
            ("\ntoolkits = []", ":2:12: `toolkits` is empty; list some"),
            ("arch = []", ":1:8: `arch` is empty; name one"),
            (
                "[[programs]]\nname = 'a'\nrun = ' '",
                ":1:1: `run` is empty",
            ),
            (
                "[[programs]]\nname = 'a'\nbuild = ''",
                ":1:1: `build` is empty",
            ),
            ("arch = 'hopper'", "write it like sm_90"),
            (
                "[flags]\nrdc = '-rdc=true'\narch = 'sm_90'",
                ":3:8: `sm_90` is not an nvcc flag",
            ),
            (
                "[[kernels]]\nsources = ['a.cu']\narch = 'sm_90'",
                "goes above the first [table]",
            ),
            ("[flags]\n'../up' = ''", "cannot be a name"),
            (
                "[flags]\nrdc = '-rdc=true\u{a0}-O3'",
                "holds a special space",
            ),
            ("[custom.old]\nruntime = '10.2'", "say which nvcc"),
            ("[thresholds]\ndevice = '3'", "write it like 3%"),
            ("gate = ['flag']", "did you mean `flags`?"),
            ("schema = 2\nnovelty = 1", "upgrade it"),
        ]);
    }

    #[test]
    fn mistakes_in_programs_and_accept_name_their_line_and_remedy() {
        assert_errors(&[
            (
                "[[programs]]\nname = 'a'\ndata = ['../x']",
                ":3:9: `../x` leads out of the project",
            ),
            (
                "[[programs]]\nname = 'a'\nfigures = [{ name = 'f', pattern = '.' }]",
                "needs (parentheses)",
            ),
            (
                "[[programs]]\nname = 'a'\ncheck = 'yes'",
                "a relative tolerance",
            ),
            (
                "[[accept]]\nbenchmark = 'a'\nreason = 'b'",
                "give a `ceiling`",
            ),
            (
                "[[accept]]\nmissing = true\nreason = 'b'",
                "say in `benchmark` or `cell` what is missing",
            ),
            (
                "[[accept]]\nceiling = '9%'\nreason = 'b'",
                "say in `benchmark` what may be slower",
            ),
            (
                "[[accept]]\nbenchmark = 'a'\nceiling = '9%'\nreason = ' '",
                ":1:1: say in `reason` why",
            ),
        ]);
    }

    /// The order matters because the first flag set is the one that the others are compared with.
    #[test]
    fn flag_sets_keep_their_order_and_their_quoting() {
        let matrix = parse("[flags]\nz = \"-DNAME='a b'\"\na = ['-DX=1 2']", "m.toml").unwrap();
        let sets: Vec<_> = matrix
            .flags
            .iter()
            .map(|(name, flags)| (&name.0[..], &flags.0[0][..]))
            .collect();
        assert_eq!(sets, [("z", "-DNAME=a b"), ("a", "-DX=1 2")]);
    }

    /// Every TOML example in the pages that describe the matrix. The tests parse them, so that the
    /// manual cannot go out of date, and damage them to try the parser.
    fn in_the_manual() -> Vec<String> {
        let pages = [
            "explain", "kernels", "matrix", "nightly", "programs", "toolkits",
        ];
        let read = |page| {
            std::fs::read_to_string(format!(
                "{}/../../docs/{page}.md",
                env!("CARGO_MANIFEST_DIR")
            ))
            .unwrap()
        };
        let text = pages.map(read).concat();
        text.split("```toml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap().into())
            .collect()
    }

    #[test]
    fn the_manuals_examples_are_valid_and_deep_nesting_is_not() {
        for text in &in_the_manual() {
            parse(text, "m.toml").expect(text);
        }
        // Deep nesting is refused, and so is a no-break space between two options.
        assert!(parse(&format!("probes = {}", "[".repeat(100_000)), "m.toml").is_err());
        assert!(
            parse(
                "[[programs]]\nname = 'a'\noptions = '-DA\u{a0}-DB'",
                "m.toml"
            )
            .is_err()
        );
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn any_damage_gives_a_matrix_or_a_message_naming_the_file(
            text in prop::sample::select(in_the_manual())
                .prop_flat_map(|example| model::testing::damaged(&example))
        ) {
            if let Err(error) = parse(&text, "m.toml") {
                prop_assert!(error.to_string().starts_with("m.toml:"));
            }
        }
    }
}
