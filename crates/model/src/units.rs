//! Amounts as people read them.

/// Three significant digits, or every whole digit if there are more.
pub fn digits(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.9995].iter().position(|&least| value.abs() >= least).unwrap_or(3);
    format!("{value:.decimals$}")
}

/// `value` in the largest of `units` that keeps it at 1 or more. Each is 1000 times the last.
pub fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    format!("{} {}", digits(value), units[unit]).trim_end().to_owned()
}

pub fn time(ns: f64) -> String {
    scaled(ns, &["ns", "µs", "ms", "s"])
}

pub fn bytes(count: f64) -> String {
    if count.abs() < 999.5 { format!("{count:.0} B") } else { scaled(count, &["B", "kB", "MB", "GB", "TB"]) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_keep_three_digits_across_units() {
        let shown = [0.5, 9.996, 999.4, 999.6, 45_123.0, 7.2e12].map(super::time);
        assert_eq!(shown, ["0.500 ns", "10.0 ns", "999 ns", "1.00 µs", "45.1 µs", "7200 s"]);
    }
}
