//! Finds where functions are defined in CUDA source, without compiling it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use model::bundle::Sources;
use regex::{Captures, Regex};

pub const KERNEL: &str = "__global__";
pub const FUNCTION: &str = "__device__";
pub const BOUNDS: &str = "__launch_bounds__";
pub const CAP: &str = "__maxnreg__";

/// All that one file defines under one name: overloads, specialisations, and the branches of an `#if`.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub path: PathBuf,
    pub line: usize,
    pub heads: Vec<Head>,
}

/// Places are offsets into the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub name: String,
    /// From its first specifier to where its qualified name starts.
    pub specifiers: Range<usize>,
    /// Where `__global__`, or whatever marks it, ends.
    pub mark: usize,
    pub limits: Vec<Limit>,
    /// Just inside its opening brace.
    pub body: usize,
}

/// A `__launch_bounds__` or a `__maxnreg__`.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub place: Range<usize>,
    pub is_cap: bool,
    pub arguments: Vec<Range<usize>>,
}

pub struct Index<'a> {
    folder: &'a Path,
    files: Vec<(&'a PathBuf, &'a String, Vec<Head>)>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Of the same length, without comments, strings and directives. A `#define` stays, between semicolons.
fn blanked(text: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"//(?:\\\r?\n|[^\n])*|(?s:/\*.*?\*/)|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\\\r?\n|\u{feff}"#,
        )
    });
    static DIRECTIVE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^[ \t]*#[ \t]*(define\b)?([^\n]*)\n?"));
    let text = NOISE.replace_all(text, |it: &Captures| " ".repeat(it[0].len()));
    let blank = |it: &Captures| match it.get(1) {
        Some(_) => it[0].replacen('#', ";", 1).replace('\n', ";"),
        None => " ".repeat(it[0].len()),
    };
    DIRECTIVE.replace_all(&text, blank).into_owned()
}

/// What the parenthesis at `open` holds, split at its own commas, and where it ends.
fn arguments(code: &str, open: usize) -> Option<(Vec<Range<usize>>, usize)> {
    let (mut found, mut start, mut depth) = (Vec::new(), open + 1, 0);
    for (at, byte) in code.bytes().enumerate().skip(open).take_while(|it| it.1 != b';') {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        if depth == 0 || depth == 1 && byte == b',' {
            found.push(start..at);
            start = at + 1;
        }
        if depth == 0 {
            return Some((found, start));
        }
    }
    None
}

fn head(code: &str, mark: Range<usize>) -> Option<Head> {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[;{}]|(?:\w+\s*::\s*)*(\w+)\s*(?:<[^(){};]*>\s*)?\("));
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*(?:(?:const|noexcept)\s*)*(?:->[^;{}]*)?\{"));
    let start = code[..mark.start].rfind([';', '{', '}']).map_or(0, |it| it + 1);
    let (mut at, mut limits) = (start, Vec::new());
    loop {
        let found = CALL.captures_at(code, at)?;
        let (whole, name) = (found.get(0)?, found.get(1)?.as_str());
        let (arguments, end) = arguments(code, whole.end() - 1)?;
        match OPENING.find(&code[end..]).filter(|_| whole.start() >= mark.end) {
            Some(opening) => {
                let (specifiers, body) = (start..whole.start(), end + opening.end());
                return Some(Head { name: name.into(), specifiers, mark: mark.end, limits, body });
            }
            None if [BOUNDS, CAP].contains(&name) => {
                limits.push(Limit { place: whole.start()..end, is_cap: name == CAP, arguments })
            }
            None => {}
        }
        at = end;
    }
}

impl<'a> Index<'a> {
    /// Of the functions that have this mark, or a macro that stands for it.
    pub fn new(sources: &'a Sources, mark: &str) -> Self {
        let codes = sources.files.iter().map(|(path, text)| (path, text, blanked(text))).collect_vec();
        let alias = pattern(&format!(r";\s*define\s+(\w+)[^;{{]*\b{mark}\b[^;{{]*;"));
        let aliases = codes.iter().flat_map(|it| alias.captures_iter(&it.2)).map(|it| it[1].to_owned());
        let marks = pattern(&format!(r"\b(?:{})\b", aliases.chain([mark.into()]).unique().join("|")));
        let index = |(path, text, code): (_, _, String)| {
            let heads = marks.find_iter(&code).filter_map(|it| head(&code, it.range()));
            (path, text, heads.unique_by(|it| it.body).collect())
        };
        Self { folder: &sources.folder, files: codes.into_iter().map(index).collect() }
    }

    /// `neighbours` were compiled with it, and tell apart files that define the same name. `None` if they do not.
    pub fn find(&self, name: &str, neighbours: &[String]) -> Option<Definition> {
        let defining = self.files.iter().filter(|it| it.2.iter().any(|it| it.name == name));
        let best = defining.max_set_by_key(|(path, _, heads)| {
            let shared = neighbours.iter().filter(|it| heads.iter().any(|head| head.name == **it)).count();
            (shared, path.starts_with(self.folder))
        });
        let [(path, text, heads)] = best[..] else { return None };
        let heads = heads.iter().filter(|it| it.name == name).cloned().collect_vec();
        let line = 1 + text[..heads[0].specifiers.end].matches('\n').count();
        Some(Definition { path: (*path).clone(), line, heads })
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn sources(files: &[(&str, &str)]) -> Sources {
        let files = files.iter().map(|(name, text)| (name.into(), text.to_string())).collect();
        Sources { root: "".into(), folder: "here".into(), files }
    }

    const FILE: &str = "// __global__ void k() {}\n#define KERNEL extern \"C\" __global__ void\n\
                        __global__ void k(int); const char* s = \"__global__ void k() {\";\n\
                        template <int N> __global__ void\n#if defined(A)\n__launch_bounds__(f(N, 2), 4)\n#endif\n\
                        ns::k(int (*x)[2]) /* é */ {}\nKERNEL j() {}\n#define MAKE(n) __global__ void m_##n() \\\n {}\n";

    #[test]
    fn only_definitions_are_found() {
        let sources = sources(&[("a.cu", FILE)]);
        let index = Index::new(&sources, KERNEL);
        let Definition { line: 8, heads, .. } = index.find("k", &[]).unwrap() else {
            panic!("it is on line 8")
        };
        let [Head { specifiers, limits, .. }] = &heads[..] else { panic!("{heads:?}") };
        assert!(FILE[specifiers.end..].starts_with("ns::k("));
        assert!(limits[0].arguments.iter().map(|it| &FILE[it.clone()]).eq(["f(N, 2)", " 4"]));
        assert_eq!(index.find("j", &[]).map(|it| it.line), Some(9));
        assert_eq!(index.find("m_1", &[]), None);
    }

    #[test]
    fn namesakes_are_told_apart_by_their_neighbours_and_their_folder_or_not_at_all() {
        let (one, two) = ("__global__ void k() {}", "__global__ void k() {} __global__ void j() {}");
        let found = |files: &[_], neighbours: &[String]| {
            Index::new(&sources(files), KERNEL).find("k", neighbours).map(|it| it.path)
        };
        assert_eq!(found(&[("a", one), ("b", two)], &["j".into()]), Some("b".into()));
        assert_eq!(found(&[("a", one), ("here/b", one)], &[]), Some("here/b".into()));
        assert_eq!(found(&[("a", one), ("b", one)], &[]), None);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn whatever_is_found_in_damaged_source_lies_where_it_is_said_to(text in model::testing::damaged(FILE)) {
            let sources = sources(&[("a.cu", &text)]);
            for head in &Index::new(&sources, KERNEL).files[0].2 {
                prop_assert_eq!(&text[head.body - 1..head.body], "{");
                prop_assert!(text[head.specifiers.end..head.body].contains(&head.name));
            }
        }
    }
}
