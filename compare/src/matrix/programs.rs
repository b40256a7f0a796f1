//! `[[programs]]`: a whole project, how to build it, and how to run it.

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use indexmap::IndexMap;
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{Name, Words};
use crate::quantity::Span;
use crate::result::{GPU_TIME, SPAN};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub name: Name,
    /// The project, which is copied and never written to. Default: the matrix's folder.
    pub source: Option<PathBuf>,
    /// Where in the project to build, if not at its top.
    #[serde(default)]
    pub folder: Inside,
    /// A shell command, for a project that is neither CMake nor Make.
    pub build: Option<String>,
    /// Further arguments for CMake's configure step, or for Make.
    #[serde(default)]
    pub options: Words,
    /// CUDA libraries that the toolkit may lack, such as `cublas`.
    #[serde(default)]
    pub libraries: Vec<String>,
    /// Executables that are built already, by cell.
    #[serde(default)]
    pub executables: IndexMap<String, PathBuf>,
    /// Files and folders of the project that the program reads.
    #[serde(default)]
    pub data: Vec<Inside>,
    /// A shell command. Default: the one CUDA executable that the build makes.
    pub run: Option<String>,
    #[serde(default)]
    pub figures: Vec<Figure>,
    pub check: Option<Check>,
    /// Lines of output that are not compared.
    #[serde(default)]
    pub ignore: Vec<Pattern>,
    /// A file of nvbench, Google Benchmark or hyperfine JSON that the program writes.
    pub results: Option<Inside>,
    /// Whether to time each kernel, in runs of their own.
    pub trace: Option<bool>,
    pub timeout: Option<Span>,
}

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
    pub fn metric(&self) -> String {
        let is_taken = [GPU_TIME, SPAN].contains(&self.name.as_str());
        format!("{}{}", if is_taken { "printed_" } else { "" }, self.name)
    }
}

/// How closely output must agree: `"exact"`, the relative tolerance for numbers in it, or `false`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub enum Check {
    Off,
    Exact,
    Within(f64),
}

impl TryFrom<toml::Value> for Check {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(word) if word.eq_ignore_ascii_case("exact") => Ok(Self::Exact),
            toml::Value::Float(tolerance) if (0.0..1.0).contains(&tolerance) => Ok(Self::Within(tolerance)),
            toml::Value::Boolean(false) => Ok(Self::Off),
            toml::Value::Integer(0) => Ok(Self::Within(0.0)),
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

impl From<Check> for toml::Value {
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

impl Program {
    /// What is wrong with the keys taken together.
    pub fn check_keys(&self) -> Result<(), String> {
        if let Some(figure) = self.figures.iter().find(|figure| figure.pattern.0.captures_len() < 2) {
            return Err(format!("the pattern for `{}` needs (parentheses) around the number", figure.name));
        }
        // The others are what `bisect --metric` takes.
        let taken = ["wall", "wrong", "output", "registers", "spill_bytes", "stack_bytes", "instructions"];
        let names = self.figures.iter().map(|it| it.metric().to_lowercase()).chain(taken.map(String::from));
        if let Some(name) = itertools::Itertools::duplicates(names).next() {
            return Err(format!("two metrics are named `{name}`; rename the figure"));
        }
        for (key, command) in [("build", &self.build), ("run", &self.run)] {
            if command.as_ref().is_some_and(|command| command.trim().is_empty()) {
                return Err(format!("`{key}` is empty; give a shell command, or delete it for the default"));
            }
        }
        if self.build.is_some() && !self.options.0.is_empty() {
            return Err("`options` is for CMake and Make; put them in `build`".into());
        }
        if !self.executables.is_empty() && (self.build.is_some() || !self.options.0.is_empty()) {
            return Err("`executables` are built already; drop them, or `build` and `options`".into());
        }
        Ok(())
    }
}
