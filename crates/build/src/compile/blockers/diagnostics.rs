//! Reads the errors in what compilers, linkers and CMake print. Nothing here does I/O.

use std::path::PathBuf;
use std::sync::LazyLock;

use itertools::Itertools;
use model::text::pattern;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

/// How many characters of a message are kept. The name of a template can fill pages.
const LONGEST_MESSAGE: usize = 400;
/// How many bytes of the lines below an error are kept.
const LONGEST_CONTEXT: usize = 2000;

/// An error with a file and a line, from nvcc's front end or Go.
static LOCATED_ERRORS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        // nvcc only warns of a kernel template that is launched and not defined, but no link succeeds.
        r"^(\S.*?)\((\d+)\): warning #20280-D: (.*? translation unit)",
        r"^(\S.*?)\((\d+)\): (?:catastrophic |internal )?[Ee]rror(?: #\d+(?:-D)?)?: (.*)",
        r"^(\S+\.go):(\d+):\d+: (.*)",
    ]
    .map(pattern)
});
/// An error of gcc's or clang's with a file and a line.
static HOST_ERROR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\S.*?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)"));
/// An error that has no line of a source: the linker's, or that of nvcc or one of its parts.
static TOOL_ERRORS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r"\bld(?:\.\w+)?: (?:error: )?((?:cannot find|unable to find library) [^\s:]+)",
        r"((?:undefined reference to|multiple definition of) [`'][^']*'|undefined symbol: .*)",
        r"^(?:nvcc|ptxas|nvlink|fatbinary)\b.*?\b(?:error|fatal) +: (.*)",
        r"^(?:\S*(?:gcc|g\+\+|c\+\+|cc|cc1plus|cc1)|<command-line>): (?:fatal )?error: (.*)",
    ]
    .map(pattern)
});
/// A message that says only that there were errors.
static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    pattern("aborted due to errors|returned 1 exit status|linker command failed|^no input files")
});
/// A line by which gcc says, before an error, which file included the one that has it.
static INCLUDED_FROM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:In file included| +) from (.+?):(\d+)(?::\d+)?[,:]$"));
/// A line by which gcc says, before an error, which code needed the template that has it.
static REQUIRED_FROM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\S.*?):(\d+):\d+:   (?:recursively )?(?:required|in) "));
/// A line that says, after an error, which code led to it.
static CALLERS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r" at line (?<line>\d+) of (?<file>.+)$",
        r"^(?<file>\S.*?)\((?<line>\d+)\): here$",
        r"^(?<file>\S.*?):(?<line>\d+):\d+: note: in (?:expansion|instantiation) of",
    ]
    .map(pattern)
});
/// The line with which nvcc's front end ends its errors in a source.
static END_OF_SOURCE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"errors? detected in the compilation of "(.+)"\.$"#));
static WARNING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\S.*: (?:warning|remark)\b"));
static CMAKE_ERROR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^CMake Error(?: at (.+):(\d+) \(\w+\)| in .+):$"));
/// A line of the call stack below an error of CMake's.
static CMAKE_CALLER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^  (\S.*):(\d+) \(\w+\)$"));
static RUST_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"^error(?:\[E\d+\])?: (.*)"));
static RUST_PLACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ *--> (.+):(\d+):\d+$"));

/// One error, as a tool gave it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Diagnostic {
    pub message: String,
    /// The line that has the error, and then the lines that led to it, the nearest first.
    pub trace: Vec<Frame>,
    /// What was printed below the message, such as the statement and the function's declaration.
    pub context: String,
    /// The source that was being compiled, if that is known.
    pub source: Option<PathBuf>,
}

/// A line of a file, by the path that a tool printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub path: PathBuf,
    pub line: u32,
}

impl Frame {
    /// The frame whose path and line are the first two groups of a match.
    fn of(found: &Captures) -> Option<Self> {
        Some(Self {
            path: found.get(1)?.as_str().into(),
            line: found.get(2)?.as_str().parse().ok()?,
        })
    }
}

impl Diagnostic {
    /// An error with this message, which is put on one line and cut to length.
    pub(crate) fn new(message: &str, trace: impl IntoIterator<Item = Frame>) -> Self {
        // gcc's quotes depend on the locale.
        let plain = message
            .replace(['‘', '’'], "'")
            .split_whitespace()
            .join(" ");
        Self {
            message: plain.chars().take(LONGEST_MESSAGE).collect(),
            trace: Vec::from_iter(trace),
            ..Self::default()
        }
    }

    /// Takes in a line that was printed below the message.
    fn add_detail(&mut self, line: &str) {
        if let Some(found) = CALLERS.iter().find_map(|caller| caller.captures(line))
            && let Ok(number) = found["line"].parse()
        {
            self.trace.push(Frame {
                path: found["file"].into(),
                line: number,
            });
        } else if self.context.len() < LONGEST_CONTEXT {
            self.context.extend(line.chars().take(LONGEST_CONTEXT));
            self.context.push('\n');
        }
    }
}

/// The errors that were read so far, and what is known about the next.
#[derive(Default)]
struct Reader {
    errors: Vec<Diagnostic>,
    /// Whether the lines that follow may still belong to the last error.
    is_in_error: bool,
    /// gcc prints these two traces before an error, and only if they have changed.
    instantiations: Vec<Frame>,
    includes: Vec<Frame>,
    /// The indices of the errors of nvcc's front end whose source it has not named yet.
    awaiting_source: Vec<usize>,
}

/// The errors in a build's output, in order.
pub(crate) fn parse(printed: &str) -> Vec<Diagnostic> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*[mK]"));
    let printed = COLOUR.replace_all(printed, "");
    // Cargo passes on what the compilers of a build script print, each line behind this.
    let lines = printed
        .lines()
        .map(|line| {
            line.split_once("cargo:warning=")
                .map_or(line, |(_, rest)| rest)
        })
        .collect_vec();
    let mut reader = Reader::default();
    for (index, line) in lines.iter().enumerate() {
        let following = &lines[index + 1..];
        if let Some(error) = error_of_several_lines(line, following) {
            reader.errors.push(error);
            reader.is_in_error = false;
        } else {
            reader.read(line);
        }
    }
    reader.errors
}

impl Reader {
    /// Takes in one line of a compiler's or a linker's output.
    fn read(&mut self, line: &str) {
        if let Some(found) = LOCATED_ERRORS.iter().find_map(|form| form.captures(line)) {
            self.awaiting_source.push(self.errors.len());
            self.errors
                .push(Diagnostic::new(&found[3], Frame::of(&found)));
            self.is_in_error = true;
        } else if let Some(found) = END_OF_SOURCE.captures(line) {
            for index in self.awaiting_source.drain(..) {
                self.errors[index].source = Some(found[1].into());
            }
            self.is_in_error = false;
        } else if let Some(found) = HOST_ERROR.captures(line) {
            let before = self.instantiations.iter().chain(&self.includes).cloned();
            let trace = Frame::of(&found).into_iter().chain(before);
            self.errors.push(Diagnostic::new(&found[3], trace));
            self.is_in_error = true;
        } else if let Some(found) = TOOL_ERRORS.iter().find_map(|form| form.captures(line)) {
            if !SUMMARY.is_match(line) {
                self.errors.push(Diagnostic::new(&found[1], []));
            }
            self.is_in_error = false;
        } else if line.contains(": hidden symbol ")
            && let Some(error) = self.errors.last_mut()
            && error.message.starts_with("undefined reference")
        {
            // The linker says so after the reference, by the symbol's mangled name.
            error.message += ", a hidden symbol";
        } else if let Some(found) = INCLUDED_FROM.captures(line) {
            if line.starts_with("In file") {
                self.includes.clear();
            }
            self.includes.extend(Frame::of(&found));
        } else if let Some(found) = REQUIRED_FROM.captures(line) {
            self.instantiations.extend(Frame::of(&found));
        } else if line.contains(": In ") || line.contains(": At ") {
            self.instantiations.clear();
            self.is_in_error = false;
        } else if WARNING.is_match(line) {
            self.is_in_error = false;
        } else if self.is_in_error
            && let Some(error) = self.errors.last_mut()
        {
            error.add_detail(line);
        }
    }
}

/// The error of CMake's or rustc's that starts at `line`, if one does.
fn error_of_several_lines(line: &str, following: &[&str]) -> Option<Diagnostic> {
    if let Some(found) = CMAKE_ERROR.captures(line) {
        return Some(cmake_error(Frame::of(&found), following));
    }
    let next = following.first()?;
    // CMake lists each variable that it has not found above the targets that use it.
    if !line.starts_with(' ')
        && (next.starts_with("    linked by target") || next.starts_with("   used as include"))
    {
        let variable = line.split(' ').next()?;
        return Some(Diagnostic::new(
            &format!("{variable} is set to NOTFOUND"),
            [],
        ));
    }
    let message = RUST_ERROR.captures(line)?;
    let place = RUST_PLACE.captures(next)?;
    let mut error = Diagnostic::new(&message[1], Frame::of(&place));
    for detail in following.iter().take_while(|detail| !detail.is_empty()) {
        error.add_detail(detail);
    }
    Some(error)
}

/// An error of CMake's at `place`, from the lines that follow its heading.
fn cmake_error(place: Option<Frame>, following: &[&str]) -> Diagnostic {
    let body = following
        .iter()
        .take_while(|line| {
            line.is_empty() || line.starts_with([' ', '\t']) || line.starts_with("Call Stack")
        })
        .collect_vec();
    let text = body
        .iter()
        .take_while(|line| !line.starts_with("Call Stack"))
        .join(" ");
    let message = text
        .split("Possible reasons include")
        .next()
        .unwrap_or_default();
    let callers = body
        .iter()
        .filter_map(|line| Frame::of(&CMAKE_CALLER.captures(line)?));
    Diagnostic::new(message, place.into_iter().chain(callers))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "\
nvcc -Werror all-warnings -c a.cu
/cuda/pair.h(656): error: static assertion failed
    static_assert(_Ip < 2);
          detected during instantiation of class \"element\" at line 5 of a.cu

a.cu(6): warning #177-D: variable \"x\" was declared but never referenced
          detected during instantiation of \"f\" at line 9 of a.cu
In file included from /cuda/utility:35,
                 from b.cpp:2:
/cuda/pair.h: In instantiation of ‘struct element’:
b.cpp:3:84:   required from here
/cuda/pair.h:656:21: error: ‘x’ is private
/usr/bin/ld: cannot find -lgone: No such file or directory
collect2: error: ld returned 1 exit status
ptxas /tmp/a.ptx, line 30; error   : Unknown modifier '.x'
ptxas fatal   : Ptx assembly aborted due to errors
CMake Error at /share/Find.cmake:2 (message):
  Could NOT find
  Boost
Call Stack (most recent call first):
  CMakeLists.txt:4 (find_package)

CUDA_gone_LIBRARY (ADVANCED)
    linked by target \"app\" in directory /p
error[E0061]: this function takes 4 arguments
  --> src/lib.rs:7:5
./context.go:15:51: not enough arguments
make: *** [Makefile:2: all] Error 1
";

    #[test]
    fn each_tools_errors_are_read_with_the_lines_that_led_to_them() {
        let describe = |error: &Diagnostic| {
            let frames = error.trace.iter();
            let trace = frames.map(|frame| format!("{}:{}", frame.path.display(), frame.line));
            format!("{} @ {}", error.message, trace.format(" "))
        };
        assert_eq!(
            parse(LOG).iter().map(describe).collect_vec(),
            [
                "static assertion failed @ /cuda/pair.h:656 a.cu:5",
                "'x' is private @ /cuda/pair.h:656 b.cpp:3 /cuda/utility:35 b.cpp:2",
                "cannot find -lgone @ ",
                "Unknown modifier '.x' @ ",
                "Could NOT find Boost @ /share/Find.cmake:2 CMakeLists.txt:4",
                "CUDA_gone_LIBRARY is set to NOTFOUND @ ",
                "this function takes 4 arguments @ src/lib.rs:7",
                "not enough arguments @ ./context.go:15",
            ]
        );
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn any_output_gives_messages_of_one_short_line(printed in model::testing::damaged(LOG)) {
            for error in parse(&printed) {
                assert!(!error.message.contains('\n'));
                assert!(error.message.chars().count() < 2 * LONGEST_MESSAGE);
            }
        }
    }
}
