//! `cache`: what is kept between runs, and how to be rid of it.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use itertools::Itertools;
use model::units;
use report::layout::Table;
use toolkits::Store;
use walkdir::WalkDir;

use super::exit::Exit;
use super::output::print_lines;

#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Delete parts of the cache; not while another cuda-compare is using it
    Clear {
        #[arg(value_enum, ignore_case = true, default_values = ["builds", "captures"])]
        parts: Vec<Part>,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Compiled files, bundles and unfinished searches
    Builds,
    /// The GPU memory that a killed `remedy`, `bisect` or `repro` had saved
    Captures,
    /// Fetched compilers, runtimes and libraries
    Toolkits,
    /// Python environments that were made for a matrix
    Python,
    /// Results that were saved without -o; these cannot be made again
    Results,
}

impl Part {
    /// By name, since the cache may have been put in a folder that holds other things.
    fn folders(self) -> &'static [&'static str] {
        match self {
            Self::Builds => &["builds", "bundles", "searches"],
            Self::Captures => &[crate::measure::capture::FOLDER],
            Self::Toolkits => &[std::env::consts::ARCH, "debian", "index"],
            Self::Python => &[crate::python::FOLDER],
            Self::Results => &["results"],
        }
    }
}

impl Cache {
    pub(super) fn run(&self, store: &Store) -> Result<Exit> {
        let root = store.cache_dir();
        if let Some(Action::Clear { parts }) = &self.action {
            let folders = parts.iter().flat_map(|part| part.folders()).map(|name| root.join(name));
            folders.filter(|folder| folder.is_dir()).try_for_each(fs_err::remove_dir_all)?;
        }
        let mut table = Table::new("<>");
        for part in Part::value_variants() {
            let entries = part.folders().iter().flat_map(|name| WalkDir::new(root.join(name))).flatten();
            let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|it| it.is_file());
            let bytes: u64 =
                files.unique_by(std::os::unix::fs::MetadataExt::ino).map(|file| file.len()).sum();
            table.row([format!("  {part:?}").to_lowercase(), units::bytes(bytes as f64)]);
        }
        print_lines([vec![root.display().to_string()], table.lines()].concat()).map(|()| Exit::Done)
    }
}
