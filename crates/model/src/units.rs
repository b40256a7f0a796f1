//! Writes amounts as people read them.

/// The least value that rounds to 1000, and so is written in the next unit.
const ROUNDS_TO_THOUSAND: f64 = 999.5;

/// Writes `value` with three significant digits, or with every whole digit if there are more.
pub fn digits(value: f64) -> String {
    // Each bound is the least value that rounds up to the next power of ten.
    let decimals = match value.abs() {
        99.95.. => 0,
        9.995.. => 1,
        0.9995.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// Writes `value` in the largest of `units` that keeps it at 1 or more. It is given in the first
/// unit, and each unit is 1000 times the one before.
pub fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= ROUNDS_TO_THOUSAND && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    format!("{} {}", digits(value), units[unit])
        .trim_end()
        .to_owned()
}

/// Writes a time in the unit that suits it, as in "45.1 µs".
pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// Writes a number of bytes in the unit that suits it, as in "512 B" or "1.05 MB".
pub fn bytes(count: f64) -> String {
    if count.abs() < ROUNDS_TO_THOUSAND {
        format!("{count:.0} B")
    } else {
        scaled(count, &["B", "kB", "MB", "GB", "TB"])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_keep_three_digits_across_units() {
        let shown = [0.5, 9.996, 999.4, 999.6, 45_123.0, 7.2e12].map(super::time);
        assert_eq!(
            shown,
            [
                "0.500 ns", "10.0 ns", "999 ns", "1.00 µs", "45.1 µs", "7200 s"
            ]
        );
    }
}
