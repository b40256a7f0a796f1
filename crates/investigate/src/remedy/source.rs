//! Finds where functions are defined in CUDA source, without compiling it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use model::bundle::Sources;
use model::text::pattern;
use regex::{Captures, Regex};

/// The marker of a kernel.
pub const KERNEL: &str = "__global__";
/// The marker of a function that kernels can call.
pub const FUNCTION: &str = "__device__";
pub const BOUNDS: &str = "__launch_bounds__";
pub const CAP: &str = "__maxnreg__";

/// All that one file defines under one name: overloads, specialisations, and branches of an `#if`.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub path: PathBuf,
    /// The number of the line on which the first of them is named.
    pub line: usize,
    pub heads: Vec<Head>,
}

/// The part of a function's definition that comes before its body. Offsets are into its file.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub name: String,
    /// The range from its first specifier to the start of its qualified name.
    pub specifiers: Range<usize>,
    /// The offset at which its marker, such as `__global__`, ends.
    pub marker_end: usize,
    pub limits: Vec<Limit>,
    /// The offset just inside its opening brace.
    pub body: usize,
}

/// A `__launch_bounds__` or a `__maxnreg__` in a function's head.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// The range from its name to its closing parenthesis.
    pub range: Range<usize>,
    /// Whether it is a `__maxnreg__`.
    pub is_cap: bool,
    pub arguments: Vec<Range<usize>>,
}

/// The functions in a workload's sources that have a certain marker.
pub struct Index<'a> {
    /// The folder in which the workload is built.
    folder: &'a Path,
    files: Vec<IndexedFile<'a>>,
}

struct IndexedFile<'a> {
    path: &'a Path,
    text: &'a str,
    heads: Vec<Head>,
}

/// What a pair of parentheses holds.
struct ArgumentList {
    arguments: Vec<Range<usize>>,
    /// The offset just after the closing parenthesis.
    end: usize,
}

impl<'a> Index<'a> {
    /// Indexes the functions that have `marker`, such as `__global__`, or a macro that stands for
    /// it. `remedy` looks up in it where to edit a function's source.
    pub fn new(sources: &'a Sources, marker: &str) -> Self {
        let codes = sources
            .files
            .values()
            .map(|text| blanked(text))
            .collect_vec();
        let markers = marker_pattern(&codes, marker);
        let mut files = Vec::new();
        for ((path, text), code) in sources.files.iter().zip(&codes) {
            let heads = markers
                .find_iter(code)
                .filter_map(|found| parse_head(code, found.range()))
                .unique_by(|head| head.body)
                .collect();
            files.push(IndexedFile { path, text, heads });
        }
        Self {
            folder: &sources.folder,
            files,
        }
    }

    /// Finds the definition of the function `name`.
    ///
    /// `neighbours` are the names of the functions that were compiled with it. Of several files
    /// that define the name, the one that defines most of those is taken, and then one in the
    /// build's folder. If that still leaves several, the answer is `None`.
    pub fn find(&self, name: &str, neighbours: &[String]) -> Option<Definition> {
        let defining = self.files.iter().filter(|file| file.defines(name));
        let best = defining.max_set_by_key(|file| {
            let shared = file.count_defined(neighbours);
            (shared, file.path.starts_with(self.folder))
        });
        let [file] = best[..] else {
            return None;
        };
        let heads = file
            .heads
            .iter()
            .filter(|head| head.name == name)
            .cloned()
            .collect_vec();
        let before_name = &file.text[..heads[0].specifiers.end];
        Some(Definition {
            path: file.path.into(),
            line: 1 + before_name.matches('\n').count(),
            heads,
        })
    }
}

/// The names of all that the bodies of a `definition` seem to call. `text` is its file.
pub fn called_names(definition: &Definition, text: &str) -> Vec<String> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(\w+)\s*(?:<[^;()]*>\s*)?\("));
    let code = blanked(text);
    let mut names = Vec::new();
    for head in &definition.heads {
        let mut depth = 1;
        let closes_body = |letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            depth == 0
        };
        let rest = &code[head.body..];
        let body = &rest[..rest.find(closes_body).unwrap_or(rest.len())];
        names.extend(CALL.captures_iter(body).map(|call| call[1].to_owned()));
    }
    names.into_iter().unique().collect()
}

impl IndexedFile<'_> {
    fn defines(&self, name: &str) -> bool {
        self.heads.iter().any(|head| head.name == name)
    }

    /// How many of these functions the file defines.
    fn count_defined(&self, names: &[String]) -> usize {
        names.iter().filter(|name| self.defines(name)).count()
    }
}

/// A pattern that finds where functions start: it matches `marker`, such as `__global__`, and every
/// macro in `codes` that is defined to hold it. The codes come from `blanked`, in which a `#define`
/// stands between semicolons.
fn marker_pattern(codes: &[String], marker: &str) -> Regex {
    let alias = pattern(&format!(r";\s*define\s+(\w+)[^;{{]*\b{marker}\b[^;{{]*;"));
    let mut words = Vec::new();
    for code in codes {
        words.extend(alias.captures_iter(code).map(|found| found[1].to_owned()));
    }
    words.push(marker.into());
    pattern(&format!(r"\b(?:{})\b", words.iter().unique().join("|")))
}

/// The text with spaces in place of its comments, literals and directives, so that every offset
/// stays valid. A `#define` is kept, with semicolons in place of its `#` and its line's end.
/// Patterns can then look for function definitions without matching inside any of those.
fn blanked(text: &str) -> String {
    /// Comments, strings, characters, line continuations and byte-order marks.
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"//(?:\\\r?\n|[^\n])*|(?s:/\*.*?\*/)|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\\\r?\n|\u{feff}"#,
        )
    });
    static DIRECTIVE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^[ \t]*#[ \t]*(define\b)?([^\n]*)\n?"));

    let text = NOISE.replace_all(text, |noise: &Captures| " ".repeat(noise[0].len()));
    let text = DIRECTIVE.replace_all(&text, |directive: &Captures| {
        let is_define = directive.get(1).is_some();
        if is_define {
            directive[0].replacen('#', ";", 1).replace('\n', ";")
        } else {
            " ".repeat(directive[0].len())
        }
    });
    text.into_owned()
}

/// Splits what the parenthesis at the offset `open` holds at its own commas. It is `None` if a
/// semicolon or the end of the code comes before the closing parenthesis. That reads a function's
/// parameters, or the arguments of a `__launch_bounds__` that is to be edited.
fn parse_arguments(code: &str, open: usize) -> Option<ArgumentList> {
    let mut arguments = Vec::new();
    let mut argument_start = open + 1;
    let mut depth = 0;
    for (offset, byte) in code.bytes().enumerate().skip(open) {
        match byte {
            b';' => return None,
            b'(' => depth += 1,
            b')' => depth -= 1,
            _ => {}
        }
        if depth == 0 || (depth == 1 && byte == b',') {
            arguments.push(argument_start..offset);
            argument_start = offset + 1;
        }
        if depth == 0 {
            let end = offset + 1;
            return Some(ArgumentList { arguments, end });
        }
    }
    None
}

/// Parses the head of the function whose marker, such as `__global__`, lies at `marker` in code
/// from [`blanked`]. It is `None` if no body follows, as in a declaration.
///
/// A head may have several names with parentheses, such as attributes. The function's own is the
/// first one after the marker whose parentheses are followed by a brace.
fn parse_head(code: &str, marker: Range<usize>) -> Option<Head> {
    /// A name and an opening parenthesis, or else something that ends the head and has no name.
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[;{}]|(?:\w+\s*::\s*)*(\w+)\s*(?:<[^(){};]*>\s*)?\("));
    /// What may stand between the parameters and the body, and the body's opening brace.
    static BODY_OPENING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*(?:(?:const|noexcept)\s*)*(?:->[^;{}]*)?\{"));

    let previous_end = code[..marker.start].rfind([';', '{', '}']);
    let start = previous_end.map_or(0, |offset| offset + 1);
    let mut offset = start;
    let mut limits = Vec::new();
    loop {
        let found = CALL.captures_at(code, offset)?;
        let call = found.get(0)?;
        let name = found.get(1)?.as_str();
        let ArgumentList { arguments, end } = parse_arguments(code, call.end() - 1)?;
        if call.start() >= marker.end
            && let Some(opening) = BODY_OPENING.find(&code[end..])
        {
            return Some(Head {
                name: name.into(),
                specifiers: start..call.start(),
                marker_end: marker.end,
                limits,
                body: end + opening.end(),
            });
        }
        // Each `__launch_bounds__` or `__maxnreg__` is noted, since a remedy may have to edit it.
        if name == BOUNDS || name == CAP {
            limits.push(Limit {
                range: call.start()..end,
                is_cap: name == CAP,
                arguments,
            });
        }
        offset = end;
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A test's stand-in for a project that is built in the folder `here`, from the name and the
    /// text of each file.
    pub fn sources(files: &[(&str, &str)]) -> Sources {
        let files = files
            .iter()
            .map(|(name, text)| (name.into(), text.to_string()))
            .collect();
        Sources {
            root: "".into(),
            folder: "here".into(),
            files,
        }
    }

    const FILE: &str = "// __global__ void k() {}\n#define KERNEL extern \"C\" __global__ void\n\
                        __global__ void k(int); const char* s = \"__global__ void k() {\";\n\
                        template <int N> __global__ void\n#if defined(A)\n__launch_bounds__(f(N, 2), 4)\n#endif\n\
                        ns::k(int (*x)[2]) /* é */ {}\nKERNEL j() {}\n#define MAKE(n) __global__ void m_##n() \\\n {}\n";

    #[test]
    fn only_definitions_are_found() {
        // `FILE` names `k` in a comment, a declaration and a string, and defines it only on line 8.
        // It marks `j` as a kernel through a macro.
        let sources = sources(&[("a.cu", FILE)]);
        let index = Index::new(&sources, KERNEL);
        let Definition { line: 8, heads, .. } = index.find("k", &[]).unwrap() else {
            panic!("it is on line 8")
        };
        let [
            Head {
                specifiers, limits, ..
            },
        ] = &heads[..]
        else {
            panic!("{heads:?}")
        };
        assert!(FILE[specifiers.end..].starts_with("ns::k("));
        assert!(
            limits[0]
                .arguments
                .iter()
                .map(|range| &FILE[range.clone()])
                .eq(["f(N, 2)", " 4"])
        );
        assert_eq!(
            index.find("j", &[]).map(|definition| definition.line),
            Some(9)
        );
        // A kernel whose name a macro pastes together cannot be found.
        assert_eq!(index.find("m_1", &[]), None);
    }

    /// `remedy` must patch the right file where two define a kernel of one name. The neighbours are
    /// the kernels that were compiled with it, and `here` is the folder in which the project is
    /// built.
    #[test]
    fn namesakes_are_told_apart_by_their_neighbours_and_their_folder_or_not_at_all() {
        let (one, two) = (
            "__global__ void k() {}",
            "__global__ void k() {} __global__ void j() {}",
        );
        let found = |files: &[_], neighbours: &[String]| {
            Index::new(&sources(files), KERNEL)
                .find("k", neighbours)
                .map(|definition| definition.path)
        };
        assert_eq!(
            found(&[("a", one), ("b", two)], &["j".into()]),
            Some("b".into())
        );
        assert_eq!(
            found(&[("a", one), ("here/b", one)], &[]),
            Some("here/b".into())
        );
        assert_eq!(found(&[("a", one), ("b", one)], &[]), None);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        /// `remedy` edits a kernel's source at the offsets in its head, so they must be right
        /// whatever the text.
        #[test]
        fn whatever_is_found_in_damaged_source_lies_where_it_is_said_to(text in model::testing::damaged(FILE)) {
            let sources = sources(&[("a.cu", &text)]);
            for head in &Index::new(&sources, KERNEL).files[0].heads {
                prop_assert_eq!(&text[head.body - 1..head.body], "{");
                prop_assert!(text[head.specifiers.end..head.body].contains(&head.name));
            }
        }
    }
}
