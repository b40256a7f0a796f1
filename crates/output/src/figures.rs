//! The numbers that a program prints, to time it by.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"-?[0-9]*\.?[0-9]+([.,'][0-9]+)*([eE][-+]?[0-9]+)?").expect("the pattern is valid")
});
static GROUPED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?$").expect("the pattern is valid"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub value: f64,
    /// Whether its one comma could be a decimal comma, as in 9,125.
    is_ambiguous: bool,
}

/// `place`, widened to the whole of any number that it cuts.
pub fn whole_number(line: &str, place: Range<usize>) -> Range<usize> {
    let is_far = |letter: char| !letter.is_ascii_digit() && !".,'eE+-".contains(letter);
    let from = line[..place.start].trim_end_matches(|letter| !is_far(letter)).len();
    let to = line[place.end..].find(is_far).map_or(line.len(), |length| place.end + length);
    let numbers = NUMBER.find_iter(&line[from..to]).map(|found| from + found.start()..from + found.end());
    let cut = numbers.filter(|number| number.start < place.end && place.start < number.end);
    // Commas may also part the fields of a row, and a hyphen two words.
    let is_own = |number: &Range<usize>| {
        let text = &line[number.clone()];
        let is_row =
            text.matches('.').count() > 1 || text.matches(',').count() > 1 && !GROUPED.is_match(text);
        let is_hyphen = text.starts_with('-') && line[..number.start].ends_with(char::is_alphanumeric);
        !(text.contains(',') && is_row || is_hyphen && *number == (place.start.saturating_sub(1)..place.end))
    };
    cut.filter(is_own).fold(place.clone(), |all, it| all.start.min(it.start)..all.end.max(it.end))
}

/// The first group of every match, or why one of them cannot be trusted.
pub fn read(pattern: &Regex, printed: &str) -> Result<Vec<Reading>, String> {
    let mut readings = Vec::new();
    for line in printed.lines() {
        for group in pattern.captures_iter(line).filter_map(|found| found.get(1)) {
            let (text, whole) = (group.as_str().trim(), line[whole_number(line, group.range())].trim());
            if text != whole {
                return Err(format!(
                    "the pattern takes `{text}`, which is only a part of `{whole}`; widen its group, as in (\\S+)"
                ));
            }
            let is_grouped = GROUPED.is_match(text);
            let plain = if is_grouped { text.replace(',', "") } else { text.into() };
            match plain.parse() {
                Ok(value) => {
                    let is_ambiguous = is_grouped && text.matches([',', '.']).count() == 1;
                    readings.push(Reading { value, is_ambiguous });
                }
                Err(_) if text.contains(|letter: char| letter.is_ascii_digit()) => {
                    return Err(unreadable(text));
                }
                Err(_) => {}
            }
        }
    }
    Ok(readings)
}

fn unreadable(text: &str) -> String {
    format!("`{text}` is not a plain number; print it with a decimal point (LC_ALL=C), and match only that")
}

/// Refuses 9,125 beside 20, where a decimal comma would bring the two closer than a grouping one.
pub fn check_commas<'a>(readings: impl Iterator<Item = &'a Reading>) -> Result<(), String> {
    let (ambiguous, plain): (Vec<&Reading>, Vec<_>) = readings.partition(|it| it.is_ambiguous);
    let [ambiguous, plain] = [ambiguous, plain].map(|all| all.into_iter().map(|it| it.value));
    match (ambiguous.reduce(f64::min), plain.reduce(f64::max)) {
        (Some(grouped), Some(plain)) if grouped > 1000f64.sqrt() * plain => Err(format!(
            "a comma could make {grouped} or {} of one number, beside {plain}; print it with no comma (LC_ALL=C)",
            grouped / 1000.0
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pattern: &str, printed: &str) -> Result<Vec<f64>, String> {
        let readings = read(&Regex::new(pattern).unwrap(), printed)?;
        check_commas(readings.iter()).map(|()| readings.iter().map(|it| it.value).collect())
    }

    #[test]
    fn figures_are_read_from_every_matching_line() {
        let printed = "rate: 1,250.5\r\nno\nrate:  2e3\nrate: n/a\nrate: 1,000";
        assert_eq!(values(r"^rate: +(\S+)", printed).unwrap(), [1250.5, 2000.0, 1000.0]);
        assert_eq!(values(r"^Copy,\d+,\d+,([\d.]+)", "Copy,100,8,2.5,0.1").unwrap(), [2.5]);
        assert_eq!(values(r"run-(\d+) ms", "run-25 ms").unwrap(), [25.0]);
        assert_eq!(values(r"took ([\d.]+)s", "It took 2.5s. Done.").unwrap(), [2.5]);
    }

    #[test]
    fn a_part_of_a_number_or_a_decimal_comma_is_refused() {
        for (pattern, printed, complaint) in [
            (r"([\d.]+) us", "2.5e+06 us", "only a part of `2.5e+06`"),
            (r"([\d.]+) us", "1,250 us", "only a part of `1,250`"),
            (r"([\d.]+) ms", "9,5 ms", "only a part of `9,5`"),
            (r"took (\d+)", "took 1.9 s", "only a part of `1.9`"),
            (r"([\d.]+) ms", "t = -3.5 ms", "only a part of `-3.5`"),
            (r"(\S+) ms", "9,5 ms", "`9,5` is not a plain number"),
            (r"(\S+) ms", "9,125 ms\n20 ms", "9125 or 9.125"),
        ] {
            let error = values(pattern, printed).unwrap_err();
            assert!(error.contains(complaint), "{printed}: {error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_number_is_read_right_or_refused_however_it_is_printed(value in 1e-9..1e12f64, form in 0..4usize) {
            let forms = [format!("{value}"), format!("{value:e}"), format!("{value:E}"), format!("{value}").replace('.', ",")];
            for pattern in [r"([\d.]+) us", r"(\d+) us", r"took (\d+)", r"(\S+) us"] {
                if let Ok(found) = values(pattern, &format!("took {} us", forms[form])) {
                    assert_eq!(found, [value]);
                }
            }
        }
    }
}
