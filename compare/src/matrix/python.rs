//! `[python]`: the environments in which scripts run.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use model::error::bad_input;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::keys::Matrix;
use super::programs::Program;
use super::values::Name;
use crate::python::{Recipe, Step};
use crate::shell::quoted;

/// A path stands for `{ from = PATH }`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Python(Keys);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "PythonKeys")]
struct Keys {
    /// Another name in `python`, an environment or an interpreter, which is never changed. Default: a new one.
    from: Option<String>,
    /// Arguments for `uv pip install`.
    install: Vec<String>,
    /// A `uv.lock` to install.
    lock: Option<PathBuf>,
    /// The version of Python, for a new one.
    python: Option<String>,
}

impl TryFrom<toml::Value> for Python {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let keys = match value {
            toml::Value::String(path) => Keys { from: Some(path), ..Keys::default() },
            table => table.try_into().map_err(|it: toml::de::Error| it.message().to_owned())?,
        };
        match keys {
            Keys { from: Some(_), python: Some(_), .. } => {
                Err("`from` has a Python of its own; drop `python`".into())
            }
            Keys { from: None, lock: None, .. } if keys.install.is_empty() => {
                Err("give a path, or say what to `install`".into())
            }
            _ => Ok(Self(keys)),
        }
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

impl Matrix {
    /// For `python ARGUMENTS`, run in this folder.
    pub fn of_script(arguments: &[String]) -> Result<Self> {
        let folder = std::env::current_dir()?;
        let named = arguments.iter().find(|it| !it.starts_with('-')).map_or(Path::new(""), Path::new);
        let name =
            named.file_stem().and_then(|it| it.to_str()?.parse().ok()).unwrap_or(Name("script".into()));
        let run = format!("python {}", arguments.iter().map(|it| quoted(it)).join(" "));
        let mut matrix = Self {
            programs: vec![Program { run: Some(run), ..Program::named(name) }],
            folder,
            ..Self::default()
        };
        matrix.choose_pythons(&["python3".into()])?;
        Ok(matrix)
    }

    /// Keeps the environments that have these names, and adds those at these paths.
    pub fn choose_pythons(&mut self, given: &[String]) -> Result<()> {
        let mut chosen = Vec::new();
        for given in given.iter().map(|it| it.trim()) {
            if self.python.contains_key(&Name(given.into())) && !chosen.contains(&Name(given.into())) {
                chosen.push(Name(given.into()));
                continue;
            }
            let is_path = given.contains('/') || Path::new(given).is_dir();
            let path = if is_path { std::path::absolute(given)? } else { given.into() };
            let telling = path
                .iter()
                .rev()
                .map(|it| it.to_string_lossy())
                .find(|it| !is_path || it != "bin" && !it.starts_with("python"));
            let first = telling
                .map(|it| it.trim_start_matches('.').to_owned())
                .filter(|it| it.parse::<Name>().is_ok());
            let first = first.unwrap_or("python".into());
            let mut names =
                [first.clone()].into_iter().chain((2..).map(|it| format!("{first}-{it}"))).map(Name);
            let name = names.find(|it| !self.python.contains_key(it)).unwrap_or(Name(first));
            self.python.insert(
                name.clone(),
                Python(Keys { from: Some(path.display().to_string()), ..Keys::default() }),
            );
            chosen.push(name);
        }
        self.chosen_pythons = chosen;
        Ok(())
    }

    /// The values of the axis.
    pub fn pythons(&self) -> Result<IndexMap<String, Recipe>> {
        let all = self.python.keys().filter(|_| self.chosen_pythons.is_empty()).chain(&self.chosen_pythons);
        all.map(|name| Ok((name.0.clone(), self.recipe(name, 0)?))).collect()
    }

    fn recipe(&self, name: &Name, depth: usize) -> Result<Recipe> {
        if depth > self.python.len() {
            return Err(bad_input!("`{}` in [python] comes `from` itself; start from a path", name.0));
        }
        let Python(Keys { from, install, lock, python }) = &self.python[name];
        let mut recipe = match from.as_ref().map(|it| Name(it.clone())) {
            Some(other) if other != *name && self.python.contains_key(&other) => {
                self.recipe(&other, depth + 1)?
            }
            Some(Name(given)) => {
                let path = Some(self.folder.join(&given)).filter(|it| given.contains('/') || it.is_dir());
                Recipe { existing: Some(path.unwrap_or(given.into())), ..Recipe::default() }
            }
            None => Recipe { version: python.clone(), ..Recipe::default() },
        };
        let step = Step {
            install: install.clone(),
            lock: lock.as_ref().map(|it| self.folder.join(it)),
            is_tentative: false,
        };
        recipe.steps.extend((lock.is_some() || !install.is_empty()).then_some(step));
        Ok(recipe)
    }

    /// Whether it runs in the matrix's environments as it is, with nothing to build.
    pub fn is_script(&self, program: &Program) -> bool {
        let is_built =
            program.build.is_some() || !program.options.0.is_empty() || !program.executables.is_empty();
        let run = program.run.as_ref().filter(|it| !it.contains("{build}") && !it.contains("{executable}"));
        !self.python.is_empty() && !is_built && run.is_some()
    }
}
