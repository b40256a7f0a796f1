//! `history`: finds trends and change points in a folder of results.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use host::progress::say;
use itertools::Itertools;
use judge::history::{self, Summary};
use model::error::bad_input;
use model::files;
use model::result::Record;
use rayon::prelude::*;

use crate::exit::Exit;
use crate::options::Comparing;
use crate::output;

/// How deep results may lie in the folder. This is enough for year/month/day/job.
const FOLDER_DEPTH: usize = 6;

/// The options of `history`.
#[derive(Args)]
pub struct History {
    /// A folder of results, which may have folders in it
    folder: PathBuf,
    /// Write the report here, and not to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Only the benchmarks that match; * also matches /. Repeat it for more
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// List every change and trend, not only the largest
    #[arg(long)]
    all: bool,
}

/// The formats in which a history can be written.
#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Html,
}

impl History {
    /// Reads the folder's results, and writes a report on how their times moved. A file that cannot
    /// be used is skipped with a message.
    pub fn run(&self) -> Result<Exit> {
        output::check_for_report(self.output.as_deref(), [])?;
        let Folder { mut runs, skipped } = Folder::read(&self.folder)?;
        for reason in &skipped {
            say(format_args!("skipped: {reason}"));
        }
        if runs.is_empty() {
            return Err(bad_input!(
                "{} holds no results with timings; save them there with `run -o` or `measure -o`",
                self.folder.display()
            ));
        }
        self.keep_only_selected(&mut runs)?;

        let history = history::History::of(runs, skipped);
        let text = match self.format {
            Format::Text => report::history::render(&history, self.all),
            Format::Json => serde_json::to_string_pretty(&history)? + "\n",
            Format::Html => report::html::history::render(&history)?,
        };
        output::write_report(&text, self.output.as_deref())?;
        Ok(Exit::Done)
    }

    /// Keeps in `runs` only the benchmarks that `--only` selects. A glob that selects none is an
    /// error.
    fn keep_only_selected(&self, runs: &mut [Summary]) -> Result<()> {
        let comparing = Comparing {
            only: self.only.clone(),
            ..Comparing::default()
        };
        let keys = runs.iter().flat_map(|run| run.levels.keys());
        comparing.check_only(keys.map(|key| &key.benchmark).unique())?;
        for run in runs {
            run.levels.retain(|key, _| comparing.wants(&key.benchmark));
        }
        Ok(())
    }
}

/// What a folder of results holds.
struct Folder {
    /// A summary of each run in any of the results.
    runs: Vec<Summary>,
    /// The reason for each file that gave no runs.
    skipped: Vec<String>,
}

impl Folder {
    /// Reads all JSON files in and below the folder at `path`. Each thread holds only one whole
    /// file in memory at a time.
    fn read(path: &Path) -> Result<Self> {
        let outcomes: Vec<Result<Vec<Summary>>> = import::json_files(path, FOLDER_DEPTH)?
            .par_iter()
            .map(|file| summarise_file(file))
            .collect();
        let mut runs = Vec::new();
        let mut skipped = Vec::new();
        for outcome in outcomes {
            match outcome {
                Ok(runs_of_file) => runs.extend(runs_of_file),
                Err(error) => skipped.push(format!("{error:#}")),
            }
        }
        Ok(Self { runs, skipped })
    }
}

/// Reads the result at `path`, and reduces each of its runs to what a history needs.
fn summarise_file(path: &Path) -> Result<Vec<Summary>> {
    let text = files::read_text(path, files::DATA_LIMIT)?;
    history::summarise(&Record::parse(&text, path)?, path)
}
