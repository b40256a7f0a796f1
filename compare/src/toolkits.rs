//! `toolkits`: lists the CUDA toolkits that there are to choose from, and fetches them.

use anyhow::Result;
use clap::Subcommand;
use host::progress::say;
use itertools::Itertools;
use model::cuda::Version;
use report::layout::wrap;
use toolkits::{Store, Toolkit};

use crate::exit::Exit;
use crate::output::{print, print_lines};

/// The commands below `toolkits`.
#[derive(Subcommand)]
pub enum Toolkits {
    /// List the toolkits on this machine, and those that can be fetched
    List,
    /// Fetch toolkits and a host compiler now, for later use with --offline
    Fetch {
        #[arg(value_name = "VERSION", required = true, value_delimiter = ',')]
        versions: Vec<Version>,
    },
}

impl Toolkits {
    /// Runs the `toolkits` command, which lists the CUDA toolkits that are here or can be fetched,
    /// or fetches some into the cache.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        match self {
            Self::List => list(store)?,
            Self::Fetch { versions } => fetch(store, versions)?,
        }
        Ok(Exit::Done)
    }
}

/// An indented line for each toolkit on this machine, or one that says that there are none.
pub fn installed_lines(store: &Store) -> Vec<String> {
    let installed = store.installed();
    if installed.is_empty() {
        return vec!["  none yet".into()];
    }
    installed.iter().map(installed_line).collect()
}

/// A toolkit's version, whether it was installed or fetched, and the path of its nvcc, in columns.
fn installed_line(toolkit: &Toolkit) -> String {
    format!(
        "  {:9} {:9} {}",
        toolkit.version.to_string(),
        toolkit.origin,
        toolkit.nvcc.display()
    )
}

/// Prints the toolkits on this machine, and then those that can be fetched. Failing to learn the
/// latter is only worth a note.
fn list(store: &Store) -> Result<()> {
    print_lines([vec!["On this machine:".into()], installed_lines(store)].concat())?;
    if store.is_offline() {
        return Ok(());
    }
    match store.fetchable() {
        Ok(found) => {
            let compilers = wrap("  compilers: ", &found.compilers.iter().join(", "));
            let runtimes = wrap("  runtimes:  ", &found.runtimes.iter().join(", "));
            print_lines([vec!["Can be fetched:".into()], compilers, runtimes].concat())?;
        }
        Err(error) => say(format_args!("note: {error}")),
    }
    Ok(())
}

/// Fetches each of `versions`, and then one host compiler that suits them all. It prints where each
/// now lies.
fn fetch(store: &Store, versions: &[Version]) -> Result<()> {
    let mut toolkits = Vec::new();
    for version in versions {
        if let Some(toolkit) = fetch_toolkit_or_runtime(store, *version)? {
            toolkits.push(toolkit);
        }
    }
    if toolkits.is_empty() {
        return Ok(());
    }
    let host_compiler = store.host_compiler(&toolkits.iter().collect_vec())?;
    print(&format!(
        "host compiler {}: {}\n",
        host_compiler.version,
        host_compiler.path.display()
    ))
}

/// Fetches one release, and prints where it now lies. For a release whose nvcc cannot be had, it
/// fetches only the runtime, and returns `None`.
fn fetch_toolkit_or_runtime(store: &Store, version: Version) -> Result<Option<Toolkit>> {
    match store.toolkit(version) {
        Ok(toolkit) => {
            print(&format!(
                "nvcc {}: {}\n",
                toolkit.version,
                toolkit.nvcc.display()
            ))?;
            Ok(Some(toolkit))
        }
        Err(no_compiler @ toolkits::Error::NoCompiler { .. }) => {
            let runtime = store.runtime(version).map_err(|_| no_compiler)?;
            print(&format!(
                "runtime {} (no nvcc can be had): {}\n",
                runtime.version,
                runtime.library.display()
            ))?;
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
