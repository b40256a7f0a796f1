//! The settings for reading a program's output. A matrix gives them, and bundles and results keep
//! them.

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, Path, PathBuf};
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
    /// The name of its metric in reports.
    pub name: String,
    /// A regular expression that finds it in the output. The first group is the number.
    pub pattern: Pattern,
    /// The unit that the number is printed in, such as `GB/s`.
    #[serde(default)]
    pub unit: String,
    /// Whether a larger number is an improvement, as for a rate.
    #[serde(default)]
    pub higher_is_better: bool,
}

impl Figure {
    /// The metric under which the samples of this figure, a number that a program prints, are
    /// stored. It has the figure's name, with `printed_` in front if that is the name of a traced
    /// total such as `gpu_time`.
    pub fn metric(&self) -> Metric {
        let metric = Metric::from(&self.name);
        if metric.is_traced() {
            Metric::from(format!("printed_{}", self.name))
        } else {
            metric
        }
    }
}

/// How closely output must agree: `"exact"`, the relative tolerance for numbers in it, or `false`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Check {
    /// Output is not compared.
    Off,
    /// Numbers must be the same text.
    Exact,
    /// Numbers may differ by this share.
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
                "`check` is \"exact\", a relative tolerance below 1 such as 1e-6, or false; \
                 leave it out for the default",
            ),
        }
    }
}

impl JsonSchema for Check {
    fn schema_name() -> Cow<'static, str> {
        "Check".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [
                { "enum": ["exact", false] },
                { "type": "number", "minimum": 0, "exclusiveMaximum": 1 }
            ]
        })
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

/// A regular expression, which is stored as its text.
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
pub struct RelativePath(pub PathBuf);

impl FromStr for RelativePath {
    type Err = String;

    /// Reads a path that a matrix gives within a project, and refuses one that could lead out of
    /// it.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut inside = PathBuf::new();
        for component in Path::new(text).components() {
            match component {
                Component::Normal(name) => inside.push(name),
                Component::CurDir => {}
                Component::ParentDir | Component::RootDir | Component::Prefix(_) => {
                    return Err(format!(
                        "`{text}` leads out of the project; point `source` higher up, and give \
                         the path from there"
                    ));
                }
            }
        }
        Ok(Self(inside))
    }
}
