//! How a program's output is read. A matrix gives these settings, and bundles and results keep them.

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::metric::Metric;

/// A number that the program prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    pub name: String,
    /// Its first group is the number.
    pub pattern: Pattern,
    #[serde(default)]
    pub unit: String,
    #[serde(default)]
    pub higher_is_better: bool,
}

impl Figure {
    /// Its name, unless the tracer's own metrics have that.
    pub fn metric(&self) -> Metric {
        let is_taken = Metric::from(&self.name).is_traced();
        format!("{}{}", if is_taken { "printed_" } else { "" }, self.name).into()
    }
}

/// How closely output must agree: `"exact"`, the relative tolerance for numbers in it, or `false`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Check {
    Off,
    Exact,
    Within(f64),
}

impl TryFrom<Value> for Check {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(word) if word.eq_ignore_ascii_case("exact") => Ok(Self::Exact),
            Value::Number(number) if let Some(tolerance @ 0.0..1.0) = number.as_f64() => {
                Ok(Self::Within(tolerance))
            }
            Value::Bool(false) => Ok(Self::Off),
            _ => Err(
                "`check` is \"exact\", a relative tolerance below 1 such as 1e-6, or false; leave it out for the default",
            ),
        }
    }
}

impl JsonSchema for Check {
    fn schema_name() -> Cow<'static, str> {
        "Check".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "enum": ["exact", false] }, { "type": "number", "minimum": 0, "exclusiveMaximum": 1 }] })
    }
}

impl From<Check> for Value {
    fn from(check: Check) -> Self {
        match check {
            Check::Off => false.into(),
            Check::Exact => "exact".into(),
            Check::Within(tolerance) => tolerance.into(),
        }
    }
}

#[derive(Clone, Debug, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Pattern(pub Regex);

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        Regex::new(text).map(Self)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// A relative path that stays inside its folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Inside(pub PathBuf);

impl FromStr for Inside {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = PathBuf::from(text);
        let parts = || path.components().filter(|part| *part != Component::CurDir);
        if parts().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(Self(parts().collect()));
        }
        Err(format!(
            "`{text}` leads out of the project; point `source` higher up, and give the path from there"
        ))
    }
}
