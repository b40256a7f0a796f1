//! Takes a printed line apart: its wording, and its values with what each one seems to be.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::design::Design;
use regex::Regex;

/// Stands in the wording for what is never a result.
const MASK: &str = "~";

macro_rules! pattern {
    ($name:ident = $text:expr) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).expect("the pattern is valid"));
    };
}

pattern!(
    DATE_OR_VERSION = r"(?xi)
    \d{4}-\d\d-\d\d(T|\b) | \d+:\d\d:\d\d([.,]\d+)? | \bv?\d+(\.\d+){2,} | \bv\d+(\.\d+)?\b
    | \b((mon|tue|wed|thu|fri|sat|sun)\s+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\s+\d\d?\b"
);
pattern!(
    TOKEN = r"(?xi)
    (?<value> [-+]?( ([0-9]+\.[0-9]+|\B\.[0-9]+)(e[-+]?[0-9]+)? | (nan|inf|infinity)\b )
    | \b(0x[0-9a-f]+|[0-9a-f]{8,})\b | [-+]?[0-9]+(e[-+]?[0-9]+)? )
    | [^\W0-9]\w* | \S"
);
pattern!(
    TIME_OR_RATE_UNIT = r"(?x) ^\s*[(\[]?(
    [nuµμm]?s | (?i: (nano|micro|milli|[nuµμm])?sec(ond)?s? | min(ute)?s | cycles | clocks
    | [kmgtp]?(fl)?ops | [kmgt]?(hz|bps|lups) | fps | \w+\s?(/|\sper\s)\s?([nuµμm]?s|sec|second) ) )\b[)\]]?"
);
pattern!(OTHER_UNIT = r"(?i)^\s*([kmgt]i?b|bytes|x\s+(faster|slower))\b|^[x×](\s|$)");
pattern!(
    KEYWORD = r"(?xi)
    (?<result> time\s?steps? | checksum | \b(sum|result|hash|crc|energy|loss|answer|value|count|accuracy)s?\b )
    | (?<error> \b(err|error|residual|diff|difference|deviation|delta|tolerance|eps|epsilon|rmse?|mse)s?\b )
    | (?<circumstance> time|timing|elapsed|duration|latency|throughput|bandwidth|speed|flops?|version
      | \b(took|rate|perf|performance|fps|bw|[nuµμm]s|[nuµμm]?sec(ond)?s?|cycles|clock|pid|memory|registers)\b
      | \b(efficiency|occupancy|utili[sz]ation)\b | /\s?s\b | \(s\)
      | \b(cuda|cudart|nvcc|toolkit|driver|release|compiler|gcc|ptx|cu(blas|dnn|fft|b)|nccl|thrust)\W*$ )"
);
pattern!(STATISTIC = r"(?i)^\W*(min|max|mean|median|avg|average|std\w*|total|iterations|samples|[cg]pu)\W*$");
pattern!(COLUMN_BREAK = r"\s*[|\t]\s*|\s*[,;]\s*|\s{2,}");

/// What a value seems to be, going by the words around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Result,
    /// No word says what it is.
    Bare,
    /// The distance from a reference, of which only the order of magnitude means anything.
    Error,
    /// A time, a rate, a size or a version, by its label alone.
    Circumstance,
}

#[derive(Clone, Copy, Debug)]
pub struct Value {
    /// NaN for a hash or an address too.
    pub number: f64,
    /// The worth of its last digit; 0 for a whole number.
    pub last_place: f64,
    pub spelling: u64,
    pub role: Role,
    /// Whether it is the release of some cell's toolkit.
    pub is_release: bool,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    pub values: Vec<Value>,
}

pub struct Reader<'a> {
    program: &'a BuiltProgram,
    /// Words that tell the cells apart. A program that repeats its settings has not changed its result.
    settings: HashSet<String>,
    releases: HashSet<String>,
}

impl<'a> Reader<'a> {
    pub fn new(program: &'a BuiltProgram, design: &Design) -> Self {
        let of_cell = design.cells.iter().map(|cell| {
            let defined =
                cell.flags.iter().filter_map(|flag| Some(flag.strip_prefix("-D")?.split_once('=')?.1));
            let settings = cell.env.values().map(String::as_str).chain(defined);
            settings.map(|setting| setting.trim_matches('"').to_lowercase()).collect::<HashSet<_>>()
        });
        let could_be_a_verdict = |word: &str| {
            ["true", "false", "yes", "no", "ok"].contains(&word)
                || word.contains("pass")
                || word.contains("fail")
        };
        let uses = of_cell.flatten().counts().into_iter();
        let settings = uses.filter(|(word, cells)| *cells < design.cells.len() && !could_be_a_verdict(word));
        let built = design.cells.iter().filter_map(|cell| cell.toolchain.as_ref());
        let releases = built.flat_map(|built| [built.compiler, built.runtime]);
        Self {
            program,
            settings: settings.map(|(word, _)| word).collect(),
            releases: releases.flat_map(|it| [it.release().to_string(), it.number().to_string()]).collect(),
        }
    }

    /// Each line that could hold a result, with its wording.
    pub fn read(&self, printed: &str) -> Vec<(String, Line)> {
        let (mut lines, mut header) = (Vec::new(), None);
        for text in console::strip_ansi_codes(printed).lines() {
            // As a terminal would leave it.
            let text = text.trim_end().rsplit('\r').next().unwrap_or_default();
            if text.trim().is_empty() {
                header = None;
            }
            let is_rule = text.chars().all(|letter| "-=+|_.: \t─━".contains(letter));
            if is_rule || self.program.ignore.iter().any(|pattern| pattern.0.is_match(text)) {
                continue;
            }
            let (wording, values) = self.take_apart(&self.masked(text), header.as_ref());
            if !wording.contains(['#', '~']) {
                header = Header::of(text);
            }
            lines.push((wording, Line { text: text.into(), values }));
        }
        lines
    }

    fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        let figures = self.program.figures.iter().flat_map(|figure| figure.pattern.0.captures_iter(&text));
        let places =
            figures.filter_map(|found| Some(super::figures::whole_number(&text, found.get(1)?.range())));
        let places = places.sorted_by_key(|place| place.start).coalesce(|a, b| match b.start <= a.end {
            true => Ok(a.start..a.end.max(b.end)),
            false => Err((a, b)),
        });
        places.collect_vec().into_iter().rev().for_each(|place| text.replace_range(place, MASK));
        DATE_OR_VERSION.replace_all(&text, MASK).into_owned()
    }

    fn take_apart(&self, text: &str, header: Option<&Header>) -> (String, Vec<Value>) {
        let (mut wording, mut values) = (String::new(), Vec::new());
        let columns = header.map(|header| header.roles_in(text)).unwrap_or_default();
        let (mut at, mut label_start) = (0, 0);
        while let Some(found) = TOKEN.captures_at(text, at) {
            let token = found.get_match();
            at = token.end();
            if found.name("value").is_none() && token.as_str() != MASK {
                if !self.settings.contains(&token.as_str().to_lowercase()) {
                    wording += token.as_str();
                }
                continue;
            }
            // The unit goes too, since it can change with the time.
            let unit = TIME_OR_RATE_UNIT.find(&text[at..]);
            if unit.is_some() || token.as_str() == MASK {
                wording += MASK;
                at += unit.map_or(0, |unit| unit.end());
            } else {
                let role = match columns.binary_search_by_key(&token.start(), |(start, _)| *start) {
                    Ok(column) => columns[column].1,
                    Err(_) if OTHER_UNIT.is_match(&text[at..]) => Role::Circumstance,
                    Err(_) => role_after(&text[label_start..token.start()], values.last()),
                };
                wording += "#";
                values.push(self.value(token.as_str(), role));
            }
            label_start = at;
        }
        (wording, values)
    }

    fn value(&self, text: &str, role: Role) -> Value {
        let text = text.to_lowercase().replace("-nan", "nan");
        let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let last_place = digits.split_once('.').and_then(|(_, decimals)| {
            Some(10f64.powf(exponent.parse::<f64>().ok()? - decimals.len() as f64))
        });
        let mut spelling = DefaultHasher::new();
        text.hash(&mut spelling);
        Value {
            number: text.parse().unwrap_or(f64::NAN),
            last_place: last_place.unwrap_or(0.0),
            spelling: spelling.finish(),
            role,
            is_release: self.releases.contains(text.trim_start_matches('-')),
        }
    }
}

/// `label` is what stands between a value and the one before it.
fn role_after(label: &str, previous: Option<&Value>) -> Role {
    if !label.contains(char::is_alphabetic) {
        // As in "version 12.4 / 12.4".
        return previous.filter(|it| it.role != Role::Result).map_or(Role::Bare, |it| it.role);
    }
    let clause = label.rsplit([',', ';', '|']).find(|it| it.contains(char::is_alphabetic));
    named_role(clause.unwrap_or(label)).unwrap_or(Role::Result)
}

/// The last keyword decides.
fn named_role(label: &str) -> Option<Role> {
    let label = label.replace('_', " ");
    let found = KEYWORD.captures_iter(&label).last()?;
    let roles = [("result", Role::Result), ("error", Role::Error), ("circumstance", Role::Circumstance)];
    roles.into_iter().find_map(|(group, role)| found.name(group).map(|_| role))
}

/// The heading of a table, which labels the numbers below it.
struct Header {
    text: String,
    names_a_time: bool,
}

impl Header {
    fn of(text: &str) -> Option<Self> {
        let is_time = |word: &str| named_role(word) == Some(Role::Circumstance);
        named_role(text)
            .map(|_| Self { text: text.into(), names_a_time: text.split_whitespace().any(is_time) })
    }

    /// Where each column of a row starts, and its role. Empty for a line that is no row of this table.
    fn roles_in(&self, row: &str) -> Vec<(usize, Role)> {
        let role = |heading: &str| match named_role(heading) {
            None if self.names_a_time && STATISTIC.is_match(heading) => Role::Circumstance,
            named => named.unwrap_or(Role::Bare),
        };
        let splits: [fn(&str) -> Vec<&str>; 2] = [
            |line| COLUMN_BREAK.split(line.trim()).filter(|it| !it.is_empty()).collect(),
            |line| line.split_whitespace().collect(),
        ];
        let fitting = splits.into_iter().map(|split| (split(&self.text), split(row)));
        let mut fitting =
            fitting.filter(|(headings, cells)| headings.len() == cells.len() && cells.len() > 1);
        let Some((headings, cells)) = fitting.next().filter(|_| !row.contains('=') && !row.contains(": "))
        else {
            return Vec::new();
        };
        let start = |cell: &str| cell.as_ptr().addr() - row.as_ptr().addr();
        cells.into_iter().map(start).zip(headings.into_iter().map(role)).collect()
    }
}
