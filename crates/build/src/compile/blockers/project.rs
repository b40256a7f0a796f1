//! Finds the lines of a project that errors are about.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use model::blocker::SourceLine;
use model::cuda::Version;
use model::files::without_dots;
use model::text::pattern;
use regex::Regex;

use super::diagnostics::Frame;

/// A line of a build file that speaks of GPU architectures.
static ABOUT_ARCHITECTURES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)arch|gencode|compute|capab|(?:\b|_)(?:sms?|ccs?|gpus?)(?:\b|_)")
});
/// A line that holds only numbers, as in a list of architectures that goes on over several lines.
static ONLY_NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:[\s\d.;,"'\\)\]af]|-real|-virtual|\+PTX)*$"#));
/// A line of a build file that only prints or tests something.
static NO_SETTING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^\s*(?:@?echo\b|message\s*\(|(?:else ?)?if(?:n?eq)?\s*\()"));

/// The files of the code that was built, and the toolkit that built it.
pub(crate) struct Project {
    /// The top folder, from which files are named.
    pub root: PathBuf,
    /// The folder in which the build started.
    pub start: PathBuf,
    /// The paths of the project's files from `root`. It may be empty, if all errors have paths
    /// that start at `start`.
    pub files: Vec<PathBuf>,
    /// Those of the files that say how it is built, and that the build has read.
    pub build_files: Vec<PathBuf>,
    /// A folder outside `root` in which the build has generated or downloaded sources.
    pub output: Option<PathBuf>,
    pub toolkit: Version,
}

impl Project {
    /// The line of the project that a tool means. `None` if it is in a file of the toolkit's or the
    /// system's.
    pub(super) fn own_line(&self, frame: &Frame) -> Option<SourceLine> {
        let path = self.resolve(&frame.path);
        let file = if let Ok(below) = path.strip_prefix(&self.root) {
            below.to_owned()
        } else {
            Path::new("{build}").join(path.strip_prefix(self.output.as_ref()?).ok()?)
        };
        Some(SourceLine {
            file: file.display().to_string(),
            line: frame.line,
        })
    }

    /// The whole path of a file that a tool has named. A log does not say in which folder the tool
    /// ran, so a relative path may be the end of that of any of the project's files.
    fn resolve(&self, printed: &Path) -> PathBuf {
        let path = without_dots(&self.start.join(printed));
        if printed.is_absolute() || path.exists() {
            return path;
        }
        let ending: PathBuf = printed
            .iter()
            .skip_while(|part| *part == ".." || *part == ".")
            .collect();
        match self
            .files
            .iter()
            .filter(|file| file.ends_with(&ending))
            .exactly_one()
        {
            Ok(file) => self.root.join(file),
            Err(_) => path,
        }
    }

    /// The lines of one of the project's files, or none if it cannot be read.
    pub(super) fn lines_of(&self, file: impl AsRef<Path>) -> Vec<String> {
        let bytes = std::fs::read(self.root.join(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .lines()
            .map(String::from)
            .collect()
    }

    /// The lines of the build files that `is_wanted` accepts. It is given each in turn, without its
    /// comment.
    fn search_build_files(&self, mut is_wanted: impl FnMut(&str) -> bool) -> Vec<SourceLine> {
        let mut places = Vec::new();
        for file in &self.build_files {
            for (text, line) in self.lines_of(file).iter().zip(1..) {
                let code = text.split('#').next().unwrap_or_default();
                if is_wanted(code) && !NO_SETTING.is_match(code) {
                    let file = file.display().to_string();
                    places.push(SourceLine { file, line });
                }
            }
        }
        places
    }

    /// The lines of the build files that match a pattern. An error of the linker's, or one about an
    /// option, has no line of its own.
    pub(super) fn lines_matching(&self, wanted: &Regex) -> Vec<SourceLine> {
        self.search_build_files(|code| wanted.is_match(code))
    }

    /// The names for which a CMake project searches to fill a variable, as in
    /// `find_library(VARIABLE NAMES a b)`. CMake's error gives only the variable.
    pub(super) fn names_searched_for(&self, variable: &str) -> Vec<String> {
        let variable = regex::escape(variable);
        let search = pattern(&format!(
            r"(?i:find_(?:library|path|file))\s*\(\s*{variable}\s([^)]*)"
        ));
        let mut names = Vec::new();
        for file in &self.build_files {
            for found in search.captures_iter(&self.lines_of(file).join("\n")) {
                let words = found[1].split_whitespace().filter(|word| *word != "NAMES");
                let own = words
                    .take_while(|word| word.contains(char::is_lowercase) && !word.contains('$'));
                names.extend(own.map(|word| word.trim_matches('"').to_owned()));
            }
        }
        names
    }

    /// The lines of the build files that name any of these architectures, whether as `sm_70`, or as
    /// `70` or `7.0` in a setting about architectures.
    pub(super) fn lines_naming(&self, architectures: &[String]) -> Vec<SourceLine> {
        let mut spellings = BTreeSet::new();
        for name in architectures {
            let number: String = name.chars().filter(char::is_ascii_digit).collect();
            let (major, minor) = number.split_at(number.len().saturating_sub(1));
            spellings.insert(format!(r"{major}\.?{minor}"));
        }
        let numbers = spellings.iter().join("|");
        let named = pattern(&format!(
            r"(?:^|[^\w.]|(?:sm|compute|lto)_)(?:{numbers})[af]?(?:$|[^\w.])"
        ));
        let mut is_in_setting = false;
        self.search_build_files(|code| {
            is_in_setting = ABOUT_ARCHITECTURES.is_match(code)
                || (is_in_setting && ONLY_NUMBERS.is_match(code));
            is_in_setting && named.is_match(code)
        })
    }
}

#[test]
fn an_architecture_is_found_however_a_build_file_spells_it() {
    let folder = tempfile::tempdir().unwrap();
    let lines = [
        "FLAGS = -gencode arch=compute_70,code=sm_70",
        "set(CMAKE_CUDA_ARCHITECTURES 70-real;80)",
        "TORCH_CUDA_ARCH_LIST='7.0+PTX'",
        "SMS ?= \\",
        "  70 80",
        "WIDTH = 70",
        "# -arch=sm_70",
        "ARCH = sm_700 170 sm_75",
        "ifeq ($(ARCH),70)",
    ];
    std::fs::write(folder.path().join("Makefile"), lines.join("\n")).unwrap();
    let project = Project {
        root: folder.path().into(),
        start: folder.path().into(),
        files: Vec::new(),
        build_files: vec!["Makefile".into()],
        output: None,
        toolkit: Version::new(13, 0),
    };
    let places = project.lines_naming(&["compute_70".into()]);
    assert_eq!(
        places.iter().map(|place| place.line).collect_vec(),
        [1, 2, 3, 5]
    );
}
