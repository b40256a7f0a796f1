//! What is known to differ between the cells: their paths, settings and versions. A program that prints these has
//! not changed its result.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use itertools::Itertools;
use model::cell::CellId;
use regex::Regex;

/// A shorter start of a commit's id could be any word.
const SHORTEST_COMMIT_ID: usize = 7;

#[derive(Clone, Debug, Default)]
pub struct CellFacts {
    /// Folders that are the cell's own, such as its Python environment.
    pub paths: Vec<String>,
    /// Its variables and macros, by name.
    pub settings: BTreeMap<String, String>,
    /// Of its toolkit, libraries and packages, by name.
    pub versions: BTreeMap<String, String>,
    pub commit: Option<String>,
}

pub struct Known {
    cells: BTreeMap<CellId, CellFacts>,
    /// Matches the paths, commits and long versions that not all cells have.
    texts: Option<Regex>,
    /// The settings that are one word, in lower case.
    words: HashSet<String>,
}

/// Numbers that one setting or version reads as: in the baseline, and in the cell.
pub struct Differences(HashSet<(String, String)>);

impl Differences {
    pub fn has(&self, old: &str, new: &str) -> bool {
        self.0.contains(&(old.to_owned(), new.to_owned()))
    }
}

impl Known {
    pub fn new(cells: BTreeMap<CellId, CellFacts>) -> Self {
        let not_in_all = |of: fn(&CellFacts) -> BTreeSet<&String>| {
            let uses = cells.values().flat_map(of).counts();
            uses.into_iter()
                .filter(|(_, count)| *count < cells.len())
                .map(|(text, _)| text.clone())
                .collect_vec()
        };
        let mut patterns = Vec::new();
        let mut words = HashSet::new();
        for setting in not_in_all(|cell| cell.settings.values().collect()) {
            if setting.is_empty() || setting.parse::<f64>().is_ok() || could_be_a_verdict(&setting) {
                continue;
            }
            if setting.chars().all(crate::line::is_word_letter) {
                words.insert(setting.to_lowercase());
            } else if setting.contains(char::is_alphanumeric) {
                patterns.push(regex::escape(&setting));
            }
        }
        for path in
            cells.values().flat_map(|cell| &cell.paths).filter(|path| path.matches('/').count() > 1).unique()
        {
            patterns
                .push(format!(r"{}(?:/bin/python[\d.]*|/lib(?:64)?/python[\d.]+t?)?\b", regex::escape(path)));
        }
        for version in not_in_all(|cell| cell.versions.values().collect()) {
            patterns.extend(version_patterns(&version));
        }
        for id in not_in_all(|cell| cell.commit.iter().collect()) {
            // As `git describe` has it, with what comes before and after.
            patterns.extend(
                id.get(..SHORTEST_COMMIT_ID).map(|start| format!(r"[\w.+-]*{}[\w+-]*", regex::escape(start))),
            );
        }
        // The longest comes first, since one path or version may start with another.
        let all = patterns.iter().sorted_by_key(|pattern| std::cmp::Reverse(pattern.len())).join("|");
        let texts = Some(all).filter(|all| !all.is_empty()).and_then(|all| Regex::new(&all).ok());
        Self { cells, texts, words }
    }

    /// The parts of a line that name a cell's path, setting, version or commit.
    pub fn places_in<'a>(&'a self, line: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let found = self.texts.iter().flat_map(move |texts| texts.find_iter(line)).map(|found| found.range());
        found.filter(move |place| {
            !line[..place.start].ends_with(|letter: char| letter.is_ascii_digit() || letter == '.')
        })
    }

    pub fn is_setting(&self, word: &str) -> bool {
        !self.words.is_empty() && self.words.contains(&word.to_lowercase())
    }

    /// A plain number could be a result. So it is excused only if each cell prints its own value of the same thing.
    pub fn differences(&self, baseline: &CellId, cell: &CellId) -> Differences {
        let mut pairs = HashSet::new();
        let (Some(old), Some(new)) = (self.cells.get(baseline), self.cells.get(cell)) else {
            return Differences(pairs);
        };
        for (name, old) in &old.settings {
            // A count of errors goes from 0 to 1 as readily as a switch does.
            let new = new.settings.get(name).filter(|new| old.len() > 1 || new.len() > 1);
            pairs.extend(new.map(|new| (old.clone(), new.clone())));
        }
        for (name, old) in &old.versions {
            let counterparts = new
                .versions
                .iter()
                .filter(|(other, _)| without_cuda_suffix(other) == without_cuda_suffix(name));
            for (_, new) in counterparts {
                pairs.extend(as_numbers(old).into_iter().zip(as_numbers(new)));
            }
        }
        Differences(pairs)
    }
}

fn could_be_a_verdict(setting: &str) -> bool {
    let word = setting.to_lowercase();
    ["true", "false", "yes", "no", "ok"].contains(&&*word) || word.contains("pass") || word.contains("fail")
}

/// Packages such as `nvidia-cublas-cu12` lose or change their ending between CUDA's major versions.
fn without_cuda_suffix(name: &str) -> &str {
    name.rsplit_once("-cu").filter(|(_, major)| major.parse::<u32>().is_ok()).map_or(name, |(start, _)| start)
}

/// The forms of a version that cannot be taken for a number: `2.8.0+cu126`, `V12.4.131`, `cuda-12.4` and `cu124`.
fn version_patterns(version: &str) -> Vec<String> {
    let public = version.split('+').next().unwrap_or(version);
    let parts = public.split('.').collect_vec();
    let mut patterns = Vec::new();
    for length in 3..=parts.len() {
        patterns
            .push(format!(r"[vV]?{}(?:\.\d+)?(?:\+[\w.]*\w)?\b", regex::escape(&parts[..length].join("."))));
    }
    if let [major, minor, ..] = parts[..] {
        let [major, minor] = [major, minor].map(regex::escape);
        patterns.push(format!(r"\b(?:(?:[vVr]|[A-Za-z]+[-_]){major}\.{minor}(?:\.\d+)*|cu{major}{minor})\b"));
    }
    patterns
}

/// The ways in which a version is printed as a number: 12.4, CUDA's 12040, and cuDNN's and cuBLAS's 120405.
fn as_numbers(version: &str) -> Vec<String> {
    let mut parts =
        version.split(['.', '+']).map_while(|part| part.parse::<u64>().ok().filter(|part| *part < 1 << 32));
    let (Some(major), Some(minor)) = (parts.next(), parts.next()) else { return Vec::new() };
    let patch = parts.next().unwrap_or(0);
    let wholes = [1000 * major + 10 * minor, 10_000 * major + 100 * minor + patch];
    [format!("{major}.{minor}")].into_iter().chain(wholes.map(|whole| whole.to_string())).collect()
}
