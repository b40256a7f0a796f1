//! A field as a time, where it can be read in only one way.

pub fn is_missing(field: &str) -> bool {
    ["", "na", "n/a", "nan", "null", "-"].iter().any(|missing| field.eq_ignore_ascii_case(missing))
}

/// However it is grouped, and with or without a unit.
pub fn is_number(field: &str) -> bool {
    let digits = field.trim_end_matches(|letter: char| letter.is_alphabetic() || "%/ ".contains(letter));
    digits.replace(|letter: char| letter.is_whitespace() || letter == ',', "").parse::<f64>().is_ok()
}

fn could_be_thousands((whole, part): (&str, &str)) -> bool {
    let is_group = part.len() == 3 && part.bytes().all(|digit| digit.is_ascii_digit());
    is_group && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
}

/// In nanoseconds; `None` where nothing was measured.
pub fn time(field: &str, nanoseconds_per_unit: f64) -> Result<Option<f32>, &'static str> {
    if is_missing(field) {
        return Ok(None);
    }
    let number = match field.split_once(',') {
        Some(parts) if could_be_thousands(parts) => {
            return Err(
                "could have a decimal comma or a thousands separator; write it with a point and no grouping",
            );
        }
        Some((whole, part)) => format!("{whole}.{part}").parse::<f64>(),
        None => field.parse(),
    };
    match (number.map_err(|_| "is not a plain number; write it like 1234.5")? * nanoseconds_per_unit) as f32 {
        time if time.is_normal() && time > 0.0 => Ok(Some(time)),
        _ => Err("is not a time above zero; leave the field empty where nothing was measured"),
    }
}

/// What one column's times show of the meaning of a point.
#[derive(Clone, Default)]
pub struct Points {
    /// The first time in which it could group thousands.
    pub doubtful: Option<String>,
    /// Whether there is a time in which it could not.
    pub decimal: bool,
    /// Whether there is a time with no point, as those below a thousand are where it groups.
    pub absent: bool,
}

impl Points {
    pub fn see(&mut self, time: &str) {
        match time.split_once('.') {
            None => self.absent = true,
            Some(parts) if could_be_thousands(parts) => _ = self.doubtful.get_or_insert_with(|| time.into()),
            Some(_) => self.decimal = true,
        }
    }
}
