//! `cache`: shows what is kept between runs, and deletes it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use itertools::Itertools;
use model::units;
use report::layout::Table;
use toolkits::Store;
use walkdir::WalkDir;

use crate::cache_paths::{BUNDLES, RESULTS, SEARCHES};
use crate::exit::Exit;
use crate::output::print_lines;

/// The options of `cache`.
#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
}

/// What `cache` can do before it shows the sizes.
#[derive(Subcommand)]
enum Action {
    /// Delete parts of the cache; not while another cuda-compare is using it
    Clear {
        #[arg(value_enum, ignore_case = true, default_values = ["builds", "captures"])]
        parts: Vec<Part>,
    },
}

/// The parts of the cache, each of which can be cleared by itself.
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
    /// The names of the cache's folders that belong to this part. Only these are ever deleted,
    /// since the cache may have been put in a folder that holds other things.
    fn folders(self) -> &'static [&'static str] {
        match self {
            Self::Builds => &["builds", BUNDLES, SEARCHES],
            Self::Captures => &[measure::replay::capture::FOLDER],
            Self::Toolkits => &[std::env::consts::ARCH, "debian", "index"],
            Self::Python => &[environments::FOLDER],
            Self::Results => &[RESULTS],
        }
    }

    /// Deletes this part of the cache at `root`.
    fn clear(self, root: &Path) -> Result<()> {
        for name in self.folders() {
            let folder = root.join(name);
            if folder.is_dir() {
                fs_err::remove_dir_all(folder)?;
            }
        }
        Ok(())
    }

    /// The size of this part of the cache at `root`. A file with several hard links counts once,
    /// and one that cannot be read does not count.
    fn bytes(self, root: &Path) -> u64 {
        self.folders()
            .iter()
            .flat_map(|name| WalkDir::new(root.join(name)))
            .filter_map(|entry| entry.ok()?.metadata().ok())
            .filter(|metadata| metadata.is_file())
            .unique_by(MetadataExt::ino)
            .map(|file| file.len())
            .sum()
    }
}

impl Cache {
    /// Clears any parts that were named, and prints the cache's folder and the size of each part.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        let root = store.cache_dir();
        if let Some(Action::Clear { parts }) = &self.action {
            for part in parts {
                part.clear(root)?;
            }
        }
        let mut table = Table::new("<>");
        for part in Part::value_variants() {
            let name = format!("  {part:?}").to_lowercase();
            table.row([name, units::bytes(part.bytes(root) as f64)]);
        }
        let mut lines = vec![root.display().to_string()];
        lines.extend(table.lines());
        print_lines(lines)?;
        Ok(Exit::Done)
    }
}
