//! `report`: judges results that were stored.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use model::error::bad_input;
use model::result::{self, Record};

use crate::exit::Exit;
use crate::options::{Comparing, Limiting, Reporting};
use crate::output;

/// The options of `report`.
#[derive(Args)]
pub struct Report {
    /// Results, their shards, or CSV files with the columns round, cell, and NAME_ns for each metric
    #[arg(value_name = "RESULT", required = true)]
    inputs: Vec<PathBuf>,
    /// Write the report here, and not to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    limiting: Limiting,
    #[command(flatten)]
    reporting: Reporting,
}

impl Report {
    /// Reads the results, and writes one report on them all.
    pub fn run(&self) -> Result<Exit> {
        output::check_for_report(self.output.as_deref(), &self.inputs)?;
        let mut records = self.read_and_merge()?;
        // A search is a result of `bisect`. Its report could hide a failure in another result.
        let mut are_searches = records.iter().map(|record| !record.bisections.is_empty());
        if !are_searches.all_equal() {
            return Err(bad_input!(
                "a search cannot be judged beside other results; report on it by itself"
            ));
        }
        // Options for comparing and for limits take the place of what the results have stored.
        self.comparing.apply_to(&mut records)?;
        for record in &mut records {
            self.limiting.apply(&mut record.contents.code.limits);
        }
        self.reporting.report(&records, self.output.as_deref())
    }

    /// Reads the inputs, and merges those that are shards of one experiment.
    fn read_and_merge(&self) -> Result<Vec<Record>> {
        // Files are read as the merge asks for them, so that what shards share is held only once.
        let inputs = self.inputs.iter().map(|path| {
            let record = import::read_result(path)?;
            anyhow::Ok((path.as_path(), record))
        });
        inputs.process_results(|inputs| result::merge(inputs))?
    }
}
