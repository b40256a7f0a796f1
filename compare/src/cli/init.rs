//! `init`: looks at a project, and writes a matrix that runs.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use model::error::bad_input;
use model::files;

use super::exit::Exit;
use crate::draft;
use crate::matrix::{FILE_NAME, Matrix};
use crate::progress::say;
use crate::shell::quoted;

#[derive(Args)]
pub struct Init {
    /// The project
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The toolkits to list [default: those of the built-in matrix]
    #[arg(long, value_name = "12.4,13.0", value_delimiter = ',')]
    toolkits: Vec<String>,
}

impl Init {
    pub(super) fn run(&self) -> Result<Exit> {
        let folder = fs_err::canonicalize(&self.folder).map_err(|error| bad_input!("{error}"))?;
        if !folder.is_dir() {
            return Err(bad_input!("{} is not a folder; name the project's", self.folder.display()));
        }
        let path = self.folder.join(FILE_NAME);
        if path.symlink_metadata().is_ok() {
            return Err(bad_input!("{} exists already; edit it, or delete it first", path.display()));
        }
        let toolkits =
            if self.toolkits.is_empty() { Matrix::built_in()?.toolkits } else { self.toolkits.clone() };
        toolkits
            .iter()
            .try_for_each(|name| Matrix::default().check_toolkit(name))
            .map_err(|error| bad_input!("{error}"))?;

        let text = draft::matrix_for(&folder, toolkits);
        files::write_whole(&path, |file| Ok(file.write_all(text.as_bytes())?))?;
        text.lines().filter(|it| it.contains("# a guess")).for_each(|it| say(format_args!("note: {it}")));
        say(format_args!(
            "Wrote {}. Look it over, then: cuda-compare run {}",
            path.display(),
            quoted(&path.to_string_lossy())
        ));
        Ok(Exit::Done)
    }
}
