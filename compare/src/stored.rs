//! The formats that users keep. Each starts with its kind, its version and a checksum.

use std::path::Path;

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::bad_input;
use crate::files::write_whole;

/// What every stored format starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stamp {
    pub kind: String,
    pub schema: u32,
    /// The version of cuda-compare that wrote it.
    pub tool: String,
    /// Of all that follows this object. A file without one is read unchecked.
    #[serde(default, skip_serializing)]
    pub crc32: Option<u32>,
}

/// A format that users keep.
pub trait Stored: Serialize + DeserializeOwned {
    const KIND: &str;
    const SCHEMA: u32;

    fn stamp(&self) -> &Stamp;

    fn new_stamp() -> Stamp {
        Stamp {
            kind: Self::KIND.into(),
            schema: Self::SCHEMA,
            tool: env!("CARGO_PKG_VERSION").into(),
            crc32: None,
        }
    }

    fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string(self)?;
        let (stamp, rest) = split_after_stamp(&text);
        write_whole(path, |file| Ok(write!(file, "{stamp},\"crc32\":{}}}{rest}", checksum(rest))?))
    }

    /// A file that was only laid out anew is whole, though its bytes differ.
    fn is_whole(&self, text: &str) -> bool {
        let fits =
            |text: &str| self.stamp().crc32.is_none_or(|sum| sum == checksum(split_after_stamp(text).1));
        fits(text) || serde_json::to_string(self).is_ok_and(|compact| fits(&compact))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stamped {
            format: Option<Stamp>,
        }
        let (name, kind) = (path.display(), Self::KIND);
        let damaged = |error| bad_input!("{name} is cut short or damaged ({error}); copy or make it again");
        let parsed = serde_json::from_str::<Self>(text);
        let stamp = match &parsed {
            Ok(parsed) => Some(parsed.stamp().clone()),
            Err(_) => serde_json::from_str::<Stamped>(text).map_err(damaged)?.format,
        };
        match stamp {
            Some(stamp) if stamp.kind == kind && stamp.schema > Self::SCHEMA => Err(bad_input!(
                "{name} was written by cuda-compare {} in schema {}, and this one reads up to {}; upgrade it",
                stamp.tool,
                stamp.schema,
                Self::SCHEMA
            )),
            Some(stamp) if stamp.kind == kind => match parsed.map_err(damaged)? {
                parsed if parsed.is_whole(text) => Ok(parsed),
                _ => Err(bad_input!(
                    "{name} has changed since it was written; copy or make it again. \
                     If you edited it yourself, remove its `crc32` key"
                )),
            },
            _ => Err(bad_input!("{name} is not a cuda-compare {kind}; `--help` says what the command reads")),
        }
    }
}

fn split_after_stamp(text: &str) -> (&str, &str) {
    text.split_once('}').unwrap_or((text, ""))
}

fn checksum(text: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum()
}
