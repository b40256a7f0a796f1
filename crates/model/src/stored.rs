//! Saves and reads the formats that users keep. Each starts with its kind, version and checksum.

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

/// The object that every stored file starts with, which says what the file is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stamp {
    /// The kind of file: `bundle` or `result`.
    pub kind: String,
    /// The version of the file's format.
    pub schema: u32,
    /// The version of cuda-compare that wrote the file.
    pub tool: String,
    /// The checksum of all that follows this object. A file without one is read unchecked.
    #[serde(default, skip_serializing)]
    pub crc32: Option<u32>,
}

/// A format that users keep. It is stored as JSON, and its first field is a [`Stamp`].
pub trait Stored: Serialize + DeserializeOwned {
    /// The word for the format, in stamps and in messages.
    const KIND: &str;
    /// The version of the format that is written, which is also the newest that can be read.
    const SCHEMA: u32;

    /// The value's stamp.
    fn stamp(&mut self) -> &mut Stamp;

    /// Finishes the reading of an older schema, whose `text` may hold keys that this one lacks.
    fn migrate(&mut self, text: &str) -> serde_json::Result<()>;

    /// The header for a file that this version of the tool writes, by which a reader tells its kind
    /// and schema. The checksum is added when it is saved.
    fn new_stamp() -> Stamp {
        Stamp {
            kind: Self::KIND.into(),
            schema: Self::SCHEMA,
            tool: env!("CARGO_PKG_VERSION").into(),
            crc32: None,
        }
    }

    /// Writes the value to `path`, with a checksum in its stamp, and with the passwords and tokens
    /// of its URLs masked.
    fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string(self)?;
        let text = secrets::mask(&text);
        let (stamp, rest) = split_at_end_of_stamp(&text);
        let crc32 = checksum(rest);
        write_whole(path, |file| {
            write!(file, "{stamp},\"crc32\":{crc32}}}{rest}")?;
            Ok(())
        })
    }

    /// Reads the `text` of a stored file, checks its stamp and its checksum, and brings it up to
    /// today's schema. `path` only names the file in errors.
    fn parse(text: &str, path: &Path) -> Result<Self> {
        let name = path.display();
        let damaged =
            |error| bad_input!("{name} is cut short or damaged ({error}); copy or make it again");
        let mut parsed = serde_json::from_str::<Self>(text);
        let stamp = match &mut parsed {
            Ok(value) => Some(value.stamp().clone()),
            // The stamp may give a better reason, such as that the schema is too new.
            Err(_) => parse_stamp_alone(text).map_err(damaged)?,
        };
        let stamp = check_stamp::<Self>(stamp, path)?;
        let mut value = parsed.map_err(damaged)?;
        if let Some(crc32) = stamp.crc32
            && !has_checksum(text, &value, crc32)
        {
            return Err(bad_input!(
                "{name} has changed since it was written; copy or make it again. \
                 If you edited it yourself, remove its `crc32` key"
            ));
        }
        if stamp.schema < Self::SCHEMA {
            value.migrate(text).map_err(damaged)?;
            value.stamp().schema = Self::SCHEMA;
        }
        Ok(value)
    }
}

/// Reads only the header that gives a stored file's kind and schema, whatever its other keys hold.
/// A file that is too new to parse can then be told from a damaged one.
fn parse_stamp_alone(text: &str) -> serde_json::Result<Option<Stamp>> {
    #[derive(Deserialize)]
    struct Stamped {
        format: Option<Stamp>,
    }
    Ok(serde_json::from_str::<Stamped>(text)?.format)
}

/// Returns the stamp, the header of the stored file at `path`, if it says that the file is of `T`'s
/// kind and has a schema that can be read. Otherwise the error tells the user what to do.
fn check_stamp<T: Stored>(stamp: Option<Stamp>, path: &Path) -> Result<Stamp> {
    let name = path.display();
    let Some(stamp) = stamp.filter(|stamp| stamp.kind == T::KIND) else {
        return Err(bad_input!(
            "{name} is not a cuda-compare {}; `--help` says what the command reads",
            T::KIND
        ));
    };
    if stamp.schema > T::SCHEMA {
        return Err(bad_input!(
            "{name} was written by cuda-compare {} in schema {}, and this one reads up to {}; \
             upgrade it",
            stamp.tool,
            stamp.schema,
            T::SCHEMA
        ));
    }
    Ok(stamp)
}

/// Whether `text`, from which `value` was read, has the `expected` checksum. A file that another
/// program has only laid out anew passes too, though its bytes differ.
fn has_checksum(text: &str, value: &impl Serialize, expected: u32) -> bool {
    let fits = |text: &str| {
        let (_, rest) = split_at_end_of_stamp(text);
        checksum(rest) == expected
    };
    fits(text) || original_layout(text, value).is_ok_and(|original| fits(&original))
}

/// Lays out the JSON `text`, from which `value` was read, as it was when it was saved. Its checksum
/// can then be verified even after another program has reformatted the file.
fn original_layout(text: &str, value: &impl Serialize) -> serde_json::Result<String> {
    let ours = serde_json::value::to_raw_value(value)?;
    // This refuses JSON that is nested too deeply for the recursion below. Raw values have no limit
    // on their depth, and an ordinary value has.
    serde_json::from_str::<serde_json::Value>(text)?;
    let mut compact = String::new();
    write_compact(serde_json::from_str(text)?, Some(&ours), &mut compact)?;
    Ok(compact)
}

/// Appends the JSON value `stored` to `out` without white space, keeping its own keys whatever
/// schema they are of. This restores the bytes over which a stored file's checksum was taken, after
/// another program has reformatted it.
///
/// `ours` is the same value as this tool writes it. It lends only the spelling of numbers, since
/// other programs write 1.0 as 1.
fn write_compact(
    stored: &RawValue,
    ours: Option<&RawValue>,
    out: &mut String,
) -> serde_json::Result<()> {
    match stored.get().as_bytes().first() {
        Some(b'{') => write_compact_object(stored, ours, out)?,
        Some(b'[') => write_compact_array(stored, ours, out)?,
        Some(b'"') => {
            // Other programs may escape other characters.
            let string: String = serde_json::from_str(stored.get())?;
            out.push_str(&serde_json::to_string(&string)?);
        }
        Some(b'-' | b'0'..=b'9') => out.push_str(ours.unwrap_or(stored).get()),
        _ => out.push_str(stored.get()),
    }
    Ok(())
}

/// Appends the JSON object `stored` to `out` without white space, to restore the bytes over which a
/// reformatted file's checksum was taken. Numbers are spelt as they are under the same key of
/// `ours`, which is the same value as this tool writes it.
fn write_compact_object(
    stored: &RawValue,
    ours: Option<&RawValue>,
    out: &mut String,
) -> serde_json::Result<()> {
    let stored: IndexMap<String, &RawValue> = serde_json::from_str(stored.get())?;
    let ours: IndexMap<String, &RawValue> = parse_or_default(ours);
    out.push('{');
    for (index, (key, value)) in stored.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        out.push_str(&serde_json::to_string(key)?);
        out.push(':');
        write_compact(value, ours.get(key).copied(), out)?;
    }
    out.push('}');
    Ok(())
}

/// Appends the JSON array `stored` to `out` without white space, to restore the bytes over which a
/// reformatted file's checksum was taken. Numbers are spelt as they are at the same index of
/// `ours`, which is the same value as this tool writes it.
fn write_compact_array(
    stored: &RawValue,
    ours: Option<&RawValue>,
    out: &mut String,
) -> serde_json::Result<()> {
    let stored: Vec<&RawValue> = serde_json::from_str(stored.get())?;
    let ours: Vec<&RawValue> = parse_or_default(ours);
    out.push('[');
    for (index, value) in stored.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_compact(value, ours.get(index).copied(), out)?;
    }
    out.push(']');
    Ok(())
}

/// Parses a JSON value as a `T`, or gives the default if there is none or it has another type.
fn parse_or_default<'a, T: Deserialize<'a> + Default>(json: Option<&'a RawValue>) -> T {
    json.and_then(|json| serde_json::from_str(json.get()).ok())
        .unwrap_or_default()
}

/// The text of a stored file before and after the brace that closes its stamp, which is the first.
fn split_at_end_of_stamp(text: &str) -> (&str, &str) {
    text.split_once('}').unwrap_or((text, ""))
}

fn checksum(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}
