//! GPU architectures.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::version::parse_digits;
use crate::error::BadInput;

/// A compute capability, such as `sm_90` or `sm_90a`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema,
)]
#[schemars(with = "String")]
pub struct Arch {
    pub sm: u32,
    /// `a` for features of this chip alone, `f` for those of its family.
    pub suffix: Option<char>,
}

impl FromStr for Arch {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let lower = text.to_ascii_lowercase();
        let bare = ["sm_", "compute_", "sm"].iter().find_map(|prefix| lower.strip_prefix(prefix));
        let bare = bare.unwrap_or(&lower);
        let suffix = bare.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        let number = bare.strip_suffix(['a', 'f']).unwrap_or(bare);
        let sm = match number.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => parse_digits(&format!("{major}{minor}")),
            Some(_) => None,
            None => parse_digits(number),
        };
        sm.filter(|sm| (10..1000).contains(sm)).map(|sm| Self { sm, suffix }).ok_or_else(|| {
            BadInput(format!("`{text}` is not a GPU architecture; write it like sm_90, 90 or 9.0"))
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("sm_{}{}", self.sm, self.suffix.map(String::from).unwrap_or_default()))
    }
}
