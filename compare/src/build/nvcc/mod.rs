//! One call of nvcc: what it reads, and the cache of what it makes. Projects and `.cu` files share both.

mod cache;
pub mod options_file;
mod preprocess;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use crate::plan::Tools;
pub use cache::Cache;
pub use preprocess::Preprocessed;

/// These add flags to every call. Whoever wants them has put them among the arguments already.
pub const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Compiler {
    /// The command that it runs behind, if any.
    pub wrapper: Vec<String>,
    pub nvcc: PathBuf,
    /// Changes when nvcc, one of its parts or the host compiler does.
    pub fingerprint: String,
    /// Variables that it is not given.
    pub unset: Vec<String>,
}

pub struct Call<'a> {
    pub compiler: &'a Compiler,
    pub arguments: Vec<OsString>,
    pub folder: PathBuf,
}

impl Compiler {
    pub fn of(tools: &Tools) -> Self {
        Self {
            wrapper: tools.toolkit.wrapper.clone(),
            nvcc: tools.toolkit.nvcc.clone(),
            fingerprint: tools.fingerprint(),
            unset: FLAG_VARIABLES.map(String::from).into(),
        }
    }
}

impl Call<'_> {
    pub fn command(&self) -> Command {
        let mut command = self.behind_wrapper(self.compiler.nvcc.clone().into());
        command.args(&self.arguments);
        command
    }

    /// Runs `program` where nvcc runs, which in a container means among other files than ours.
    fn behind_wrapper(&self, program: OsString) -> Command {
        let mut words = self.compiler.wrapper.iter().map(OsString::from).chain([program]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(&self.folder);
        for variable in &self.compiler.unset {
            command.env_remove(variable);
        }
        command
    }
}
