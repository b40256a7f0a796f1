//! Builds a user's project for one cell, in a fresh copy, and keeps what running it takes.

mod confirm;
mod products;
mod project;
mod stand_in;
mod system;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::error::{bad_input, suggest};
use model::files;
use model::problem::Problem;
use tempfile::TempDir;

use super::cost::{self, Cost};
use crate::matrix::Program;
use crate::plan::Variant;
use crate::shell::quoted;
pub use products::Products;
pub use project::Builder;
use stand_in::StandIn;
pub use stand_in::redirect;
pub use system::{CMAKE_BUILD, System};
pub use tree::Tree;

const ENTRY: &str = "build.json";
const SCRATCH: &str = "builds/scratch";
/// Changes when the same project would be built or packed differently.
const METHOD: &str = "1";

/// A program's source, read once for all cells. Executables that are built already need none.
pub fn read_source(program: &Program, folder: &Path) -> Result<Option<Tree>> {
    if !program.executables.is_empty() {
        return Ok(None);
    }
    let tree = Tree::read(&source_of(program, folder))?;
    let top = tree.root.join(&program.folder.0);
    if !top.is_dir() {
        let (source, folder) = (tree.root.display(), program.folder.0.display());
        return Err(bad_input!("{source} has no folder `{folder}`; check `source` and `folder`"));
    }
    let known = || toolkits::libraries().map(|(name, _)| name);
    if let Some(name) = program.libraries.iter().find(|name| !known().any(|known| known == *name)) {
        return Err(bad_input!("`{name}` is not a CUDA library; {}", suggest(name, known())));
    }
    System::of(program, &top)?;
    Ok(Some(tree))
}

pub fn source_of(program: &Program, folder: &Path) -> PathBuf {
    program.source.as_ref().map_or(folder.to_owned(), |source| folder.join(source))
}

/// An executable that stands for a cell.
pub fn adopt(program: &Program, variant: &Variant, folder: &Path) -> Result<Result<Products, Problem>> {
    let Some(path) = program.executables.get(&variant.name()) else {
        return Ok(Err(Problem::Skipped("`executables` has none for this cell".into())));
    };
    let path = fs_err::canonicalize(folder.join(path)).map_err(|error| bad_input!("{error}"))?;
    if !path.is_file() || !tree::is_executable(&path) {
        return Err(bad_input!(
            "`executables` names {}, which cannot be run; check the path, or use chmod +x",
            path.display()
        ));
    }
    let name = PathBuf::from(path.file_name().unwrap_or_default());
    let search = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let libraries =
        products::libraries_for(std::slice::from_ref(&path), std::env::split_paths(&search).collect())?;
    let binaries = Vec::from_iter(tree::has_device_code(&path).then(|| name.clone()));
    Ok(Ok(Products {
        files: vec![(name.clone(), path)],
        libraries,
        binaries,
        executable: Some(name),
        ..Products::default()
    }))
}

impl Builder<'_> {
    pub fn commands(&self) -> Result<Vec<String>> {
        let system = System::of(self.program, &self.tree.root.join(&self.program.folder.0))?;
        Ok(system.commands_to_show(self.program, &self.variant.recipe(self.tools)))
    }

    pub fn cached(&self) -> Option<Products> {
        let made: Products = serde_json::from_slice(&std::fs::read(self.home().join(ENTRY)).ok()?).ok()?;
        let mut needed =
            made.files.iter().map(|file| &file.1).chain(made.libraries.iter().map(|library| &library.1));
        needed.all(|path| path.exists()).then_some(made)
    }

    pub fn build(&self) -> Result<Result<Products, Problem>> {
        let scratch = self.scratch()?;
        let stand_in = match StandIn::create(&scratch.path().join("cuda"), self)? {
            Ok(stand_in) => stand_in,
            Err(problem) => return Ok(Err(problem)),
        };
        let copy = scratch.path().join("source");
        self.tree.copy_to(&copy, |_, text| redirect(text, &scratch.path().join("cuda")))?;
        let top = copy.join(&self.program.folder.0);
        let system = System::of(self.program, &top)?;
        let output = system.output_folder(&top, scratch.path());
        let before = products::FileTimes::of(&output);

        let mut costs = Vec::new();
        for mut command in system.commands(self.program, &top, &output, &stand_in)? {
            match cost::run(&mut command)? {
                Ok(cost) => costs.push(cost),
                Err(problem) => return Ok(Err(advised(problem))),
            }
        }

        let built = before.products(&output);
        let mut made = match products::keep(&built, &output, self, &stand_in)? {
            Ok(made) => made,
            Err(problem) => return Ok(Err(problem)),
        };
        made.commands = self.commands()?;
        made.cost = Some(Cost { log: stand_in.logs().concat(), ..Cost::total(&costs) });
        self.store_in_cache(made).map(Ok)
    }

    /// Its path is written into build files, and Make cannot take a space there.
    fn scratch(&self) -> Result<TempDir> {
        let usual = self.store.cache_dir().join(SCRATCH);
        let is_plain = usual.to_str().is_some_and(|path| quoted(path) == path);
        let folder = if is_plain { usual } else { std::env::temp_dir() };
        Ok(tempfile::Builder::new().prefix("cuda-compare-").tempdir_in(folder)?)
    }

    fn home(&self) -> PathBuf {
        let Program { folder, build, options, libraries, .. } = self.program;
        let inherited =
            ["CPATH", "LIBRARY_PATH", "CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS"].map(std::env::var_os);
        let recipe =
            format!("{:?}", (folder, build, options, libraries, self.variant.recipe(self.tools), inherited));
        let key = files::digest([METHOD, &self.tree.digest, &self.tools.fingerprint(), &recipe]);
        self.store.cache_dir().join("builds/programs").join(&key[..32])
    }

    fn store_in_cache(&self, mut made: Products) -> Result<Products> {
        let scratch = tempfile::tempdir_in(self.store.cache_dir().join(SCRATCH))?;
        let (home, staged) = (self.home(), scratch.path().join("kept"));
        for (place, source) in &mut made.files {
            let path = staged.join("files").join(&place);
            fs_err::create_dir_all(files::folder_of(&path))?;
            fs_err::copy(&source, &path)?;
            *source = home.join("files").join(place);
        }
        files::write_json(&staged.join(ENTRY), &made)?;
        fs_err::create_dir_all(files::folder_of(&home))?;
        // Another run may have got there first, and then its build is as good.
        if let Some(theirs) = self.cached() {
            return Ok(theirs);
        }
        let _ = std::fs::remove_dir_all(&home);
        fs_err::rename(staged, home).map(|()| made).or_else(|error| self.cached().ok_or(error.into()))
    }
}

fn advised(mut problem: Problem) -> Problem {
    if let Problem::Failed { reason, log } = &mut problem
        && ["No such file", "cannot find -l", "Could NOT find"].iter().any(|sign| log.contains(sign))
    {
        *reason += ". If what is missing is a CUDA library, list it in `libraries`; if it is installed \
                           on this machine, set host_compiler = \"g++\"; if it lies above `source`, point \
                           `source` higher and set `folder`";
    }
    problem
}
