//! Reads a field as a time, where it can be read in only one way.

/// Whether a field is empty, or one of the usual ways to write that there is no value.
pub fn is_missing(field: &str) -> bool {
    ["", "na", "n/a", "nan", "null", "-"]
        .iter()
        .any(|missing| field.eq_ignore_ascii_case(missing))
}

/// Whether a field is a number, however its digits are grouped, and with or without a unit. This
/// spots measurements in a column that would otherwise be passed over in silence.
pub fn is_number(field: &str) -> bool {
    let without_unit = field
        .trim_end_matches(|character: char| character.is_alphabetic() || "%/ ".contains(character));
    without_unit
        .replace(
            |character: char| character.is_whitespace() || character == ',',
            "",
        )
        .parse::<f64>()
        .is_ok()
}

/// Whether a point or a comma could be a thousands separator, given the text `before` and `after`
/// it.
fn could_group_thousands(before: &str, after: &str) -> bool {
    let ends_in_a_group = after.len() == 3 && after.bytes().all(|byte| byte.is_ascii_digit());
    ends_in_a_group && (1..=3).contains(&before.len()) && !before.starts_with('0')
}

/// Reads a field as a time in nanoseconds, or as `None` where nothing was measured. A decimal comma
/// is allowed. An error is the rest of a sentence that starts with the field.
pub fn parse_time(field: &str, nanoseconds_per_unit: f64) -> Result<Option<f32>, &'static str> {
    if is_missing(field) {
        return Ok(None);
    }
    let parsed = match field.split_once(',') {
        Some((before, after)) if could_group_thousands(before, after) => {
            return Err(
                "could have a decimal comma or a thousands separator; write it with a \
                        point and no grouping",
            );
        }
        Some((before, after)) => format!("{before}.{after}").parse::<f64>(),
        None => field.parse(),
    };
    let Ok(number) = parsed else {
        return Err("is not a plain number; write it like 1234.5");
    };
    let ns = (number * nanoseconds_per_unit) as f32;
    if ns.is_normal() && ns > 0.0 {
        Ok(Some(ns))
    } else {
        Err("is not a time above zero; leave the field empty where nothing was measured")
    }
}

/// What one column's times show of whether a point marks decimals or groups thousands.
#[derive(Clone, Default)]
pub struct PointEvidence {
    /// The first time in which the point could do either, such as `1.900`.
    pub first_ambiguous: Option<String>,
    /// Whether there is a time in which the point could not group thousands, such as `0.5`.
    pub has_decimal_point: bool,
    /// Whether there is a time with no point. Where points group thousands, the times below a
    /// thousand have none.
    pub has_time_without_point: bool,
}

impl PointEvidence {
    /// Notes what one more time of a CSV column shows of the meaning of a point. Once all rows are
    /// read, this decides whether a time such as `1.900` is safe to read as 1.9, or could be 1900.
    pub fn observe(&mut self, time: &str) {
        let Some((before, after)) = time.split_once('.') else {
            self.has_time_without_point = true;
            return;
        };
        if !could_group_thousands(before, after) {
            self.has_decimal_point = true;
        } else if self.first_ambiguous.is_none() {
            self.first_ambiguous = Some(time.into());
        }
    }
}
