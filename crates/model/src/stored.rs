//! The formats that users keep. Each starts with its kind, its version and a checksum.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::bad_input;
use crate::files::write_whole;
use crate::secrets;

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

    fn stamp(&mut self) -> &mut Stamp;

    /// Finishes the reading of an older schema, whose `text` may hold keys that this one lacks.
    fn migrate(&mut self, text: &str) -> serde_json::Result<()>;

    fn new_stamp() -> Stamp {
        Stamp {
            kind: Self::KIND.into(),
            schema: Self::SCHEMA,
            tool: env!("CARGO_PKG_VERSION").into(),
            crc32: None,
        }
    }

    /// No password or token of a URL is written.
    fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string(self)?;
        let text = secrets::mask(&text);
        let (stamp, rest) = split_after_stamp(&text);
        write_whole(path, |file| Ok(write!(file, "{stamp},\"crc32\":{}}}{rest}", checksum(rest))?))
    }

    /// A file that was only laid out anew is whole, though its bytes differ.
    fn has_checksum(&self, text: &str, sum: u32) -> bool {
        let fits = |text: &str| sum == checksum(split_after_stamp(text).1);
        let as_written = || {
            let (model, mut compact) = (serde_json::value::to_raw_value(self)?, String::new());
            // Raw values have no limit on their depth, and an ordinary one has.
            serde_json::from_str::<serde_json::Value>(text)?;
            lay_out_like(serde_json::from_str(text)?, Some(&model), &mut compact).map(|()| compact)
        };
        fits(text) || as_written().is_ok_and(|compact| fits(&compact))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stamped {
            format: Option<Stamp>,
        }
        let (name, kind) = (path.display(), Self::KIND);
        let damaged = |error| bad_input!("{name} is cut short or damaged ({error}); copy or make it again");
        let mut parsed = serde_json::from_str::<Self>(text);
        let stamp = match &mut parsed {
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
            Some(stamp) if stamp.kind == kind => {
                let mut parsed = parsed.map_err(damaged)?;
                if stamp.crc32.is_some_and(|sum| !parsed.has_checksum(text, sum)) {
                    return Err(bad_input!(
                        "{name} has changed since it was written; copy or make it again. \
                         If you edited it yourself, remove its `crc32` key"
                    ));
                }
                if stamp.schema < Self::SCHEMA {
                    parsed.migrate(text).map_err(damaged)?;
                    parsed.stamp().schema = Self::SCHEMA;
                }
                Ok(parsed)
            }
            _ => Err(bad_input!("{name} is not a cuda-compare {kind}; `--help` says what the command reads")),
        }
    }
}

/// Writes `stored` compactly, with its own keys and whatever schema they are of. `model` lends only the
/// spelling of numbers, since other programs write 1.0 as 1.
fn lay_out_like(stored: &RawValue, model: Option<&RawValue>, out: &mut String) -> serde_json::Result<()> {
    use serde_json::{from_str, to_string};
    let comma = |index: usize| if index > 0 { "," } else { "" };
    match stored.get().as_bytes().first() {
        Some(b'{') => {
            let models: IndexMap<String, &RawValue> =
                model.and_then(|it| from_str(it.get()).ok()).unwrap_or_default();
            out.push('{');
            for (index, (key, value)) in
                from_str::<IndexMap<String, &RawValue>>(stored.get())?.iter().enumerate()
            {
                *out += &format!("{}{}:", comma(index), to_string(key)?);
                lay_out_like(value, models.get(key).copied(), out)?;
            }
            out.push('}');
        }
        Some(b'[') => {
            let models: Vec<&RawValue> = model.and_then(|it| from_str(it.get()).ok()).unwrap_or_default();
            out.push('[');
            for (index, value) in from_str::<Vec<&RawValue>>(stored.get())?.iter().enumerate() {
                *out += comma(index);
                lay_out_like(value, models.get(index).copied(), out)?;
            }
            out.push(']');
        }
        Some(b'"') => *out += &to_string(&from_str::<String>(stored.get())?)?,
        Some(b'-' | b'0'..=b'9') => *out += model.unwrap_or(stored).get(),
        _ => *out += stored.get(),
    }
    Ok(())
}

fn split_after_stamp(text: &str) -> (&str, &str) {
    text.split_once('}').unwrap_or((text, ""))
}

fn checksum(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}
