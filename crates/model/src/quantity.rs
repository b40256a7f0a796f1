//! Percentages, lengths of time and counts, as users type and read them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Written like `3%`, and held as a fraction.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse::<f64>().ok().filter(|n| n.is_finite());
        let fraction = match text.trim().strip_suffix('%') {
            Some(percent) => number(percent).map(|percent| percent / 100.0),
            // A bare 3 could mean 3% or 300%.
            None => number(text).filter(|fraction| *fraction < 1.0),
        };
        fraction
            .filter(|it| (1e-9..=1e6).contains(it))
            .map(Self)
            .ok_or(format!("`{text}` is not a percentage above zero; write it like 3% or 2.5%"))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}%", (self.0 * 100.0) as f32)
    }
}

/// Written like `5m` or `150ns`.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In lower case, since 5M would be five months.
        let lower = text.trim().to_lowercase();
        // humantime panics where a sum overflows.
        let is_modest =
            lower.len() < 100 && lower.split(|it: char| !it.is_ascii_digit()).all(|it| it.len() <= 9);
        (is_modest.then(|| humantime::parse_duration(&lower).ok()).flatten())
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a length of time; write it like 5m, 90s or 150ns"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

/// "1 round", "2 rounds".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b and c", or "a, b, c and 4 more".
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names = names.into_iter().map(|name| name.to_string()).collect_vec();
    match &names[..] {
        [] => String::new(),
        [only] => only.clone(),
        [most @ .., last] if most.len() <= 3 => format!("{} and {last}", most.join(", ")),
        _ => format!("{} and {} more", names[..3].join(", "), names.len() - 3),
    }
}

/// A ratio as a percentage near 1, and as a factor far from it: "+4.8%", "9.7×", "÷1200".
pub fn change(ratio: f64) -> String {
    let percent = 100.0 * (ratio - 1.0);
    let factor = |factor: f64| if factor < 9.95 { format!("{factor:.1}") } else { format!("{factor:.0}") };
    match ratio {
        ..1e-6 => "÷∞".into(),
        ..=0.5 => format!("÷{}", factor(1.0 / ratio)),
        1e6.. => "∞".into(),
        2.0.. => format!("{}×", factor(ratio)),
        _ if percent.abs() < 0.05 => "0.0%".into(),
        _ if percent.abs() < 19.95 => format!("{percent:+.1}%"),
        _ => format!("{percent:+.0}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_need_a_sign_unless_they_are_fractions() {
        for text in ["3%", " 3 % ", "0.03"] {
            assert_eq!(text.parse(), Ok(Percent(0.03)), "{text}");
        }
        for text in ["3", "0%", "-1%", "NaN%", "inf%", "3,5%", "1e40%", ""] {
            assert!(text.parse::<Percent>().is_err(), "{text}");
        }
        assert_eq!(Percent(0.07).to_string(), "7%");
    }

    #[test]
    fn changes_read_as_percentages_or_as_factors() {
        let shown = [1.0484, 0.9999, 0.7, 9.71, 1.0 / 1200.0].map(change);
        assert_eq!(shown, ["+4.8%", "0.0%", "-30%", "9.7×", "÷1200"]);
    }

    #[test]
    fn a_capital_m_is_still_minutes() {
        assert_eq!("5M".parse(), Ok(Span(Duration::from_secs(300))));
        assert_eq!("1.5s".parse(), Ok(Span(Duration::from_millis(1500))));
        assert!("5".parse::<Span>().is_err() && "18446744073709551615s 1000ms".parse::<Span>().is_err());
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn whatever_is_accepted_can_be_stored_and_read_again(percent in crate::testing::damaged("2.5%"), span in crate::testing::damaged("1h 5m 150ns")) {
            percent.parse::<Percent>().iter().for_each(|it| assert!(it.to_string().parse::<Percent>().is_ok(), "{it}"));
            span.parse::<Span>().iter().for_each(|it| assert_eq!(it.to_string().parse(), Ok(*it)));
        }
    }
}
