//! From text to a matrix, with errors that point at the line.

use std::ops::Range;

use anyhow::Result;
use model::cuda::Version;
use model::error::{bad_input, suggest};
use serde::Deserialize;
use toml::Spanned;

use super::{LATEST, Matrix};

const SCHEMA: u32 = 1;

/// What is checked against other keys, with where it stands.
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

pub fn parse(text: &str, file: &str) -> Result<Matrix> {
    let at =
        |span: Option<Range<usize>>, message: &str| bad_input!("{}", point_at(text, file, span, message));
    let explained = |error: toml::de::Error| at(error.span(), &with_advice(error.message()));

    // The version comes first: a newer file's keys would only mislead.
    let places: Places = toml::from_str(text).map_err(explained)?;
    if let Some(schema) = places.schema.filter(|schema| *schema.get_ref() != SCHEMA) {
        let message = format!("this cuda-compare reads schema {SCHEMA}; upgrade it, or correct the number");
        return Err(at(Some(schema.span()), &message));
    }
    let matrix: Matrix = toml::from_str(text).map_err(explained)?;
    if let Some(place) = places.toolkits.as_ref().filter(|_| matrix.toolkits.is_empty()) {
        let advice =
            r#"`toolkits` is empty; list some, as in ["12.4", "13.0"], or delete it for the default"#;
        return Err(at(Some(place.span()), advice));
    }
    if let Some(place) = places.arch.filter(|_| matrix.arch.is_empty()) {
        let advice = r#"`arch` is empty; name one, such as "sm_90", or delete it for the default"#;
        return Err(at(Some(place.span()), advice));
    }
    let listed = places.toolkits.iter().flat_map(Spanned::get_ref);
    for (name, place) in matrix.toolkits.iter().zip(listed).filter(|_| !matrix.builds_nothing()) {
        matrix.check_toolkit(name).map_err(|message| at(Some(place.span()), &message))?;
    }
    for (program, place) in matrix.programs.iter().zip(&places.programs) {
        program.check_keys().map_err(|message| at(Some(place.span()), &message))?;
    }
    for (entry, place) in matrix.accept.iter().zip(&places.accept) {
        entry.check_keys().map_err(|message| at(Some(place.span()), message))?;
    }
    for (name, custom) in &matrix.custom {
        let span = places.custom.get(&name.0).map(Spanned::span);
        if custom.compiler.is_some() && (custom.path.is_some() || !custom.wrapper.0.is_empty()) {
            return Err(at(
                span,
                "`compiler` names a release to find or fetch; drop it, or `path` and `wrapper`",
            ));
        }
        if custom.compiler.is_none() && custom.path.is_none() && custom.wrapper.0.is_empty() {
            return Err(at(span, "say which nvcc this is, with `compiler`, `path` or `wrapper`"));
        }
    }
    Ok(matrix)
}

impl Matrix {
    pub fn check_toolkit(&self, name: &str) -> Result<(), String> {
        let custom = || self.custom.keys().map(|name| name.0.as_str());
        if name.contains('/')
            || name.parse::<Version>().is_ok()
            || custom().chain([LATEST]).any(|known| known == name)
        {
            return Ok(());
        }
        let advice =
            if self.custom.is_empty() { String::new() } else { format!("; {}", suggest(name, custom())) };
        Err(format!(
            "`{name}` is not a version such as 12.4, `{LATEST}`, a path with a `/`, or a name from [custom]{advice}"
        ))
    }
}

fn with_advice(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => {
            let misplaced = toml::from_str::<Matrix>(&format!("{key:?} = 1979-05-27"))
                .is_err_and(|error| !error.message().starts_with("unknown field"));
            let advice = if misplaced {
                "it is a key of the whole matrix, so it goes above the first [table]".into()
            } else {
                suggest(key, known.iter().copied())
            };
            format!("unknown key `{key}`; {advice}")
        }
        Some((value, known)) if message.starts_with("unknown variant") => {
            format!("unknown value `{value}`; {}", suggest(value, known.iter().copied()))
        }
        Some(_) if message.starts_with("invalid type") && message.contains("string") => {
            format!("{message}; put it in quotes")
        }
        _ => message.replace("a sequence", "a list in [brackets]"),
    }
}

fn point_at(text: &str, file: &str, span: Option<Range<usize>>, message: &str) -> String {
    let Some((before, rest)) = span.as_ref().and_then(|span| text.split_at_checked(span.start)) else {
        return format!("{file}: {message}");
    };
    let number = before.matches('\n').count() + 1;
    let lead = before.rsplit('\n').next().unwrap_or_default();
    let rest = rest.lines().next().unwrap_or_default();
    let marked = rest.char_indices().take_while(|(offset, _)| *offset < span.clone().unwrap_or(0..0).len());
    let (column, marks) = (lead.chars().count(), "^".repeat(marked.count().max(1)));
    let (line, indent) = (format!("{lead}{rest}").replace('\t', " "), " ".repeat(column));
    format!("{file}:{number}:{}: {message}\n    {line}\n    {indent}{marks}", column + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn error(text: &str) -> String {
        parse(text, "m.toml").unwrap_err().to_string()
    }

    #[test]
    fn a_misspelt_key_is_pointed_at_and_corrected() {
        let expected =
            "m.toml:2:1: unknown key `Toolkit`; did you mean `toolkits`?\n    Toolkit = []\n    ^^^^^^^";
        assert_eq!(error("# upgrade\r\nToolkit = []\r\n"), expected);
        assert!(
            error("[[kernels]]\nsource = ['a.cu']")
                .contains("m.toml:2:1: unknown key `source`; did you mean")
        );
    }

    #[test]
    fn mistakes_in_values_name_their_line_and_remedy() {
        for (text, expected) in [
            (
                "\ntoolkits = [12.4]",
                ":2:13: invalid type: floating point `12.4`, expected a string; put it in",
            ),
            ("toolkits = ['old']\n[custom.olde]\ncompiler = '12.0'", "did you mean `olde`?"),
            ("probes = ['lanch/empty']", "did you mean `launch/empty`?"),
            ("\ntoolkits = []", ":2:12: `toolkits` is empty; list some"),
            ("arch = []", ":1:8: `arch` is empty; name one"),
            ("[[programs]]\nname = 'a'\nrun = ' '", ":1:1: `run` is empty"),
            ("[[programs]]\nname = 'a'\nbuild = ''", ":1:1: `build` is empty"),
            ("arch = 'hopper'", "write it like sm_90"),
            ("[flags]\nrdc = '-rdc=true'\narch = 'sm_90'", ":3:8: `sm_90` is not an nvcc flag"),
            ("[[kernels]]\nsources = ['a.cu']\narch = 'sm_90'", "goes above the first [table]"),
            ("[flags]\n'../up' = ''", "cannot be a name"),
            ("[flags]\nrdc = '-rdc=true\u{a0}-O3'", "holds a special space"),
            ("[custom.old]\nruntime = '10.2'", "say which nvcc"),
            ("[thresholds]\ndevice = '3'", "write it like 3%"),
            ("gate = ['flag']", "did you mean `flags`?"),
            ("[[programs]]\nname = 'a'\ndata = ['../x']", ":3:9: `../x` leads out of the project"),
            ("[[programs]]\nname = 'a'\nfigures = [{ name = 'f', pattern = '.' }]", "needs (parentheses)"),
            ("[[programs]]\nname = 'a'\ncheck = 'yes'", "a relative tolerance"),
            ("[[accept]]\nbenchmark = 'a'\nreason = 'b'", "give a `ceiling`"),
            ("[[accept]]\nmissing = true\nreason = 'b'", "say in `benchmark` or `cell` what is missing"),
            ("[[accept]]\nceiling = '9%'\nreason = 'b'", "say in `benchmark` what may be slower"),
            ("[[accept]]\nbenchmark = 'a'\nceiling = '9%'\nreason = ' '", ":1:1: say in `reason` why"),
            ("schema = 2\nnovelty = 1", "upgrade it"),
        ] {
            assert!(error(text).contains(expected), "{text}\n{}", error(text));
        }
    }

    #[test]
    fn flag_sets_keep_their_order_and_their_quoting() {
        let matrix = parse("[flags]\nz = \"-DNAME='a b'\"\na = ['-DX=1 2']", "m.toml").unwrap();
        let sets: Vec<_> = matrix.flags.iter().map(|(name, flags)| (&name.0[..], &flags.0[0][..])).collect();
        assert_eq!(sets, [("z", "-DNAME=a b"), ("a", "-DX=1 2")]);
    }

    fn in_the_manual() -> Vec<String> {
        let pages = ["explain", "kernels", "matrix", "nightly", "programs", "toolkits"];
        let read = |page| {
            std::fs::read_to_string(format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
        };
        let text = pages.map(read).concat();
        text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
    }

    #[test]
    fn the_manuals_examples_are_valid_and_deep_nesting_is_not() {
        in_the_manual().iter().for_each(|text| drop(parse(text, "m.toml").expect(text)));
        assert!(parse(&format!("probes = {}", "[".repeat(100_000)), "m.toml").is_err());
        assert!(parse("[[programs]]\nname = 'a'\noptions = '-DA\u{a0}-DB'", "m.toml").is_err());
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn any_damage_gives_a_matrix_or_a_message_naming_the_file(text in prop::sample::select(in_the_manual()).prop_flat_map(|it| model::testing::damaged(&it))) {
            if let Err(error) = parse(&text, "m.toml") {
                prop_assert!(error.to_string().starts_with("m.toml:"));
            }
        }
    }
}
