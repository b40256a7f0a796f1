//! Release numbers.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::error::BadInput;

/// A release such as `12.4`, or one patch of it such as `12.4.131`.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    SerializeDisplay,
    DeserializeFromStr,
    JsonSchema,
)]
#[schemars(with = "String")]
pub struct Version {
    /// The 12 of `12.4.131`.
    pub major: u32,
    /// The 4 of `12.4.131`.
    pub minor: u32,
    /// The 131 of `12.4.131`. A version without a patch stands for the whole release.
    pub patch: Option<u32>,
}

impl Version {
    /// A release, with no patch.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self {
            major,
            minor,
            patch: None,
        }
    }

    /// This version without its patch.
    pub fn release(self) -> Version {
        Self::new(self.major, self.minor)
    }

    /// Whether `found` satisfies this request. A request without a patch takes any patch.
    pub fn matches(self, found: Version) -> bool {
        self == found || self == found.release()
    }

    /// The number that CUDA's own API uses: 12040 for 12.4.
    pub fn number(self) -> u32 {
        self.major
            .saturating_mul(1000)
            .saturating_add(self.minor.saturating_mul(10))
    }

    /// The release that a number of CUDA's own API stands for: 12.4 for 12040.
    pub fn from_number(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }
}

/// Parses digits only, where `u32::from_str` would also take a sign.
pub fn parse_digits(text: &str) -> Option<u32> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

impl FromStr for Version {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let parts: Option<Vec<u32>> = text.split('.').map(parse_digits).collect();
        match parts.as_deref() {
            Some(&[major, minor]) => Ok(Self::new(major, minor)),
            Some(&[major, minor, patch]) => Ok(Self {
                major,
                minor,
                patch: Some(patch),
            }),
            _ => Err(BadInput(format!(
                "`{text}` is not a CUDA version; write it like 12.4 or 12.4.131"
            ))),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = format!("{}.{}", self.major, self.minor);
        match self.patch {
            Some(patch) => formatter.pad(&format!("{release}.{patch}")),
            None => formatter.pad(&release),
        }
    }
}
