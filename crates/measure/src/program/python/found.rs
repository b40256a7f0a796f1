//! Finds each cell's Python environment on this machine.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use environments::{PythonEnvironment, Uv};
use model::python::Interpreter;
use toolkits::{Network, Store};

/// The environments that have been found so far. Finding one starts its Python, which takes too long
/// to do for every run.
#[derive(Default)]
pub struct PythonEnvironments {
    found: Mutex<Vec<(Interpreter, PythonEnvironment)>>,
}

impl PythonEnvironments {
    /// Finds the environment of one of the `bundle`'s cells, and makes it if this machine lacks it.
    pub fn locate(&self, interpreter: &Interpreter, bundle: &Path) -> Result<PythonEnvironment> {
        let mut found = self.found.lock().expect("no thread has panicked");
        if let Some((_, environment)) = found.iter().find(|(known, _)| known == interpreter) {
            return Ok(environment.clone());
        }
        let uv = Uv {
            folder: Path::new("."),
            is_offline: false,
        };
        // The store of toolkits is only asked for the cache's folder.
        let store = Store::open(Network::Offline)?;
        let environment =
            environments::find_or_recreate(interpreter, bundle, uv, store.cache_dir())?;
        found.push((interpreter.clone(), environment.clone()));
        Ok(environment)
    }
}
