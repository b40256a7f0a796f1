//! `diff`: judges old runs against new ones.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use import::{Imported, sides};
use model::error::bad_input;
use model::result::Record;

use crate::exit::Exit;
use crate::options::{Comparing, Reporting};
use crate::output;

/// The runs of a side lie in its folder itself, and not in folders below that.
const FOLDER_DEPTH: usize = 0;

/// The options of `diff`.
#[derive(Args)]
pub struct Diff {
    /// A JSON file from nvbench, Google Benchmark, hyperfine or cuda-compare, or a folder with a file per run
    old: PathBuf,
    /// The same, after the change
    new: PathBuf,
    /// Write the report here, and not to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    reporting: Reporting,
}

/// The runs from before the change, or those from after it.
enum Side {
    /// Results of cuda-compare's own.
    Results(Vec<Record>),
    /// The files of another benchmarking tool or profiler.
    OtherTool(Vec<Imported>),
}

impl Diff {
    /// Reads both sides, joins them into one result with a cell for each, and reports on that.
    pub fn run(&self) -> Result<Exit> {
        output::check_for_report(self.output.as_deref(), [&self.old, &self.new])?;
        let record = match (Side::read(&self.old)?, Side::read(&self.new)?) {
            (Side::Results(old), Side::Results(new)) => sides::join_results([old, new])?,
            (Side::OtherTool(old), Side::OtherTool(new)) => sides::join_imported([old, new])?,
            _ => {
                return Err(bad_input!(
                    "one side is from cuda-compare and the other is not; compare the files of one \
                     tool"
                ));
            }
        };
        let mut records = [record];
        self.comparing.apply_to(&mut records)?;
        self.reporting.report(&records, self.output.as_deref())
    }
}

impl Side {
    /// Reads a file, or a folder with a file for each run. The first file decides whether all are
    /// read as our own results or as another tool's.
    fn read(path: &Path) -> Result<Self> {
        let paths = run_files(path)?;
        let Some((first, rest)) = paths.split_first() else {
            return Err(bad_input!(
                "{} holds no .json or .csv files; put one there for each run",
                path.display()
            ));
        };
        let first_text = import::read_text(first)?;
        if import::is_own_format(&first_text) {
            let mut records = vec![Record::parse(&first_text, first)?];
            for path in rest {
                records.push(import::read_result(path)?);
            }
            Ok(Self::Results(records))
        } else {
            let mut runs = vec![import::parse(&first_text, first)?];
            for path in rest {
                runs.push(import::read(path)?);
            }
            Ok(Self::OtherTool(runs))
        }
    }
}

/// The files that hold the runs at `path`: that file itself, or those in that folder. CSV files
/// count only where there is no JSON, since one beside JSON files is taken for a report on them.
fn run_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let json_files = import::files_ending(path, FOLDER_DEPTH, &[".json", ".json.gz"])?;
    if json_files.is_empty() {
        return import::files_ending(path, FOLDER_DEPTH, &[".csv"]);
    }
    Ok(json_files)
}
