//! The keys of one environment in `[python]`.

use std::borrow::Cow;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// One environment, given as a table of keys or as a path. A path stands for `{ from = PATH }`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Python {
    pub(super) keys: Keys,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "PythonKeys")]
pub(super) struct Keys {
    /// What to start from, which is never changed: another name in `python`, an environment or an
    /// interpreter. Default: a new environment.
    pub from: Option<String>,
    /// Arguments for `uv pip install`.
    pub install: Vec<String>,
    /// A `uv.lock` to install.
    pub lock: Option<PathBuf>,
    /// The version of Python, for a new environment.
    pub python: Option<String>,
}

impl Python {
    /// An entry of the matrix's `[python]` that is only the path of an environment or an
    /// interpreter, which is used as it is, with nothing installed.
    pub(super) fn existing(path: String) -> Self {
        let keys = Keys {
            from: Some(path),
            ..Keys::default()
        };
        Self { keys }
    }
}

impl TryFrom<toml::Value> for Python {
    type Error = String;

    /// Reads an entry of the matrix's `[python]`: a path, or a table that says what to start `from`
    /// and what to install. It refuses a table that names two Pythons, or asks for nothing.
    fn try_from(value: toml::Value) -> Result<Self, String> {
        if let toml::Value::String(path) = value {
            return Ok(Self::existing(path));
        }
        let keys: Keys = value
            .try_into()
            .map_err(|error: toml::de::Error| error.message().to_owned())?;
        if keys.from.is_some() && keys.python.is_some() {
            return Err("`from` has a Python of its own; drop `python`".into());
        }
        if keys.from.is_none() && keys.lock.is_none() && keys.install.is_empty() {
            return Err("give a path, or say what to `install`".into());
        }
        Ok(Self { keys })
    }
}

impl JsonSchema for Python {
    fn schema_name() -> Cow<'static, str> {
        "Python".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<Keys>()] })
    }
}
