//! What is known to differ between the cells: their paths, settings and versions. A program that
//! prints these has not changed its result.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::iter::zip;
use std::ops::Range;

use itertools::Itertools;
use model::cell::CellId;
use regex::Regex;

use crate::line::is_word_character;

/// How many digits of a commit's id are looked for. Fewer could be any word.
const SHORTEST_COMMIT_ID: usize = 7;

/// What sets one cell apart, and so may show in its output.
#[derive(Clone, Debug, Default)]
pub struct CellFacts {
    /// Folders that are the cell's own, such as its Python environment.
    pub paths: Vec<String>,
    /// The value of each of the cell's variables and macros, by name.
    pub settings: BTreeMap<String, String>,
    /// The versions of the cell's toolkit, libraries and packages, by name.
    pub versions: BTreeMap<String, String>,
    pub commit: Option<String>,
}

/// Recognises in a line what is known to differ between the cells.
pub(crate) struct Known {
    cells: BTreeMap<CellId, CellFacts>,
    /// Matches the cells' paths, and the longer settings, versions and commits that not all cells
    /// have.
    texts: Option<Regex>,
    /// The settings that are one word and that not all cells have, in lower case.
    setting_words: HashSet<String>,
}

/// The numbers that the settings and versions of a baseline and a cell can be printed as.
#[derive(Default)]
pub(crate) struct KnownValues {
    pairs: HashSet<ValuePair>,
}

/// How one setting or version is printed in the baseline, and in the cell.
#[derive(PartialEq, Eq, Hash)]
struct ValuePair {
    old: String,
    new: String,
}

impl KnownValues {
    /// Whether some setting or version reads as `old` in the baseline, and as `new` in the cell.
    pub fn has(&self, old: &str, new: &str) -> bool {
        self.pairs.contains(&ValuePair {
            old: old.to_owned(),
            new: new.to_owned(),
        })
    }

    fn add(&mut self, old: String, new: String) {
        self.pairs.insert(ValuePair { old, new });
    }
}

impl Known {
    /// Works out which texts name one cell's own path, setting, version or commit. A program that
    /// prints these has not changed its result, so they are left out when outputs are compared.
    pub fn new(cells: BTreeMap<CellId, CellFacts>) -> Self {
        let mut patterns = Vec::new();
        let mut setting_words = HashSet::new();
        for setting in not_in_all(&cells, |cell| cell.settings.values().collect()) {
            // A value such as `1` or `PASSED` could be the program's answer, so it is still
            // compared.
            if could_be_a_result(setting) {
                continue;
            }
            if setting.chars().all(is_word_character) {
                setting_words.insert(setting.to_lowercase());
            } else if setting.contains(char::is_alphanumeric) {
                patterns.push(regex::escape(setting));
            }
        }
        let paths = cells.values().flat_map(|cell| &cell.paths);
        patterns.extend(paths.unique().filter_map(|path| path_pattern(path)));
        for version in not_in_all(&cells, |cell| cell.versions.values().collect()) {
            patterns.extend(version_patterns(version));
        }
        let commits = not_in_all(&cells, |cell| cell.commit.iter().collect());
        patterns.extend(commits.into_iter().filter_map(|id| commit_pattern(id)));
        Self {
            cells,
            texts: match_any(patterns),
            setting_words,
        }
    }

    /// The ranges of a line that name a cell's path, setting, version or commit. A match that
    /// follows a digit or a point is left out, since it is only the end of another number. The
    /// cells are known to differ in these, so they are left out when outputs are compared.
    pub fn ranges_in(&self, line: &str) -> Vec<Range<usize>> {
        let Some(texts) = &self.texts else {
            return Vec::new();
        };
        let continues_a_number = |character: char| character.is_ascii_digit() || character == '.';
        texts
            .find_iter(line)
            .map(|found| found.range())
            .filter(|range| !line[..range.start].ends_with(continues_a_number))
            .collect()
    }

    /// Whether a word, in any case, is the value of a setting that not all cells have.
    pub fn is_setting(&self, word: &str) -> bool {
        !self.setting_words.is_empty() && self.setting_words.contains(&word.to_lowercase())
    }

    /// The pairs of numbers that one setting or version is printed as in a baseline and in a cell,
    /// such as 12040 and 13000 for their toolkits. A printed number that differs is usually a wrong
    /// result, but not if each cell prints its own value of such a pair.
    pub fn values(&self, baseline: &CellId, cell: &CellId) -> KnownValues {
        let mut values = KnownValues::default();
        let (Some(old), Some(new)) = (self.cells.get(baseline), self.cells.get(cell)) else {
            return values;
        };
        for (name, old_value) in &old.settings {
            // Single digits are not excused, because a count of errors goes from 0 to 1 as readily
            // as a switch does.
            if let Some(new_value) = new.settings.get(name)
                && (old_value.len() > 1 || new_value.len() > 1)
            {
                values.add(old_value.clone(), new_value.clone());
            }
        }
        for (old_name, old_version) in &old.versions {
            for (new_name, new_version) in &new.versions {
                if without_cuda_suffix(old_name) != without_cuda_suffix(new_name) {
                    continue;
                }
                for (old_form, new_form) in zip(as_numbers(old_version), as_numbers(new_version)) {
                    values.add(old_form, new_form);
                }
            }
        }
        values
    }
}

/// The texts that `texts_of` gives for some of the cells, but not for all. These settings, versions
/// or commits set the cells apart, so output may differ in them without being wrong.
fn not_in_all(
    cells: &BTreeMap<CellId, CellFacts>,
    texts_of: fn(&CellFacts) -> BTreeSet<&String>,
) -> Vec<&String> {
    let cells_by_text = cells.values().flat_map(texts_of).counts();
    cells_by_text
        .into_iter()
        .filter(|(_, count)| *count < cells.len())
        .map(|(text, _)| text)
        .collect()
}

/// One regular expression that matches any of the patterns, or `None` if there are none.
fn match_any(mut patterns: Vec<String>) -> Option<Regex> {
    if patterns.is_empty() {
        return None;
    }
    // The longest comes first, since one path or version may start with another.
    patterns.sort_by_key(|pattern| Reverse(pattern.len()));
    Regex::new(&patterns.join("|")).ok()
}

/// Whether the value of a cell's variable or macro is empty, or is a number or a verdict such as
/// `PASSED`. Other values are left out when outputs are compared, but a program could print these
/// as its result.
fn could_be_a_result(setting: &str) -> bool {
    let word = setting.to_lowercase();
    let is_verdict = ["true", "false", "yes", "no", "ok"].contains(&&*word)
        || word.contains("pass")
        || word.contains("fail");
    setting.is_empty() || setting.parse::<f64>().is_ok() || is_verdict
}

/// A pattern for a cell's folder, together with the interpreter or the library folder of a Python
/// inside it, whose names hold Python's version. A path with fewer than two slashes gets none. It
/// keeps the path from counting as a difference in a program's output.
fn path_pattern(path: &str) -> Option<String> {
    if path.matches('/').count() < 2 {
        return None;
    }
    let path = regex::escape(path);
    Some(format!(
        r"{path}(?:/bin/python[\d.]*|/lib(?:64)?/python[\d.]+t?)?\b"
    ))
}

/// A pattern for a commit's id, with what `git describe` puts before and after it. An id that is
/// too short to recognise gets none.
fn commit_pattern(id: &str) -> Option<String> {
    let start = regex::escape(id.get(..SHORTEST_COMMIT_ID)?);
    Some(format!(r"[\w.+-]*{start}[\w+-]*"))
}

/// A package's name without an ending such as that of `nvidia-cublas-cu12`. Packages lose or change
/// that ending between CUDA's major versions.
fn without_cuda_suffix(name: &str) -> &str {
    match name.rsplit_once("-cu") {
        Some((start, major)) if major.parse::<u32>().is_ok() => start,
        _ => name,
    }
}

/// Patterns for the forms of a version that cannot be taken for a number, such as `2.8.0+cu126`,
/// `V12.4.131`, `cuda-12.4` and `cu124`. They keep a printed version from counting as a changed
/// result.
fn version_patterns(version: &str) -> Vec<String> {
    let before_plus = version.split('+').next().unwrap_or(version);
    let parts = before_plus.split('.').collect_vec();
    let mut patterns = Vec::new();
    // With three parts or more, a version is no number.
    for length in 3..=parts.len() {
        let start = regex::escape(&parts[..length].join("."));
        patterns.push(format!(r"[vV]?{start}(?:\.\d+)?(?:\+[\w.]*\w)?\b"));
    }
    // With two parts, it needs letters before it.
    if let [major, minor, ..] = parts[..] {
        let major = regex::escape(major);
        let minor = regex::escape(minor);
        patterns.push(format!(
            r"\b(?:(?:[vVr]|[A-Za-z]+[-_]){major}\.{minor}(?:\.\d+)*|cu{major}{minor})\b"
        ));
    }
    patterns
}

/// The ways in which a version such as 12.4.5 is printed as a number: as 12.4, as CUDA's 12040, and
/// as cuDNN's and cuBLAS's 120405. There are none unless it starts with two numbers. Such a number
/// may differ between cells without being a changed result.
fn as_numbers(version: &str) -> Vec<String> {
    let mut parts = version
        .split(['.', '+'])
        .map_while(|part| part.parse::<u32>().ok())
        .map(u64::from);
    let (Some(major), Some(minor)) = (parts.next(), parts.next()) else {
        return Vec::new();
    };
    let patch = parts.next().unwrap_or(0);
    vec![
        format!("{major}.{minor}"),
        (1000 * major + 10 * minor).to_string(),
        (10_000 * major + 100 * minor + patch).to_string(),
    ]
}
