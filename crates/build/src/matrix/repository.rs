//! Finds the git repository whose commits a matrix compares.

use anyhow::Result;
use model::error::bad_input;
use model::files;

use super::Matrix;
use crate::commits::Repository;

impl Matrix {
    /// The git repository that holds the matrix's code, in which the commits to compare or bisect
    /// are looked up. It is an error if a program is given as executables, since no commit changes
    /// those.
    pub fn repository(&self) -> Result<Repository> {
        let mut code_folders = Vec::new();
        for program in &self.programs {
            if !program.executables.is_empty() {
                return Err(bad_input!(
                    "{} has `executables`, which no commit changes; say how to build it, or drop the commits",
                    program.name.0
                ));
            }
            let source = program.source.as_deref().unwrap_or(".".as_ref());
            code_folders.push(self.folder.join(source));
        }
        for source in self.kernels.iter().flat_map(|kernels| &kernels.sources) {
            code_folders.push(self.folder.join(files::folder_of(source)));
        }
        Repository::holding(&code_folders, &self.folder)
    }
}
