//! `probes`: lists the built-in probes.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use model::error::bad_input;
use model::glob::selects;
use model::probes::{self, Probe};
use report::layout::{Table, wrap};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::options::TextOrJson;
use crate::output::{print, print_lines};

const LEGEND: &str = "* In the standard set; of a sweep, one point is. Ask for others with --only, \
                      or `probes` in the matrix.";

/// The options of `probes`.
#[derive(Args)]
pub struct Probes {
    /// Only the probes that match
    #[arg(long, value_name = "GLOB", default_value = "*")]
    only: String,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: TextOrJson,
}

impl Probes {
    /// Prints the probes that `--only` selects, each with the question that it answers.
    pub fn run(&self) -> Result<Exit> {
        let listed = probes::all()
            .filter(|probe| self.is_selected(probe))
            .collect_vec();
        if listed.is_empty() {
            return Err(bad_input!(
                "no probe matches `{}`; leave out --only to see them all",
                self.only
            ));
        }
        match self.format {
            TextOrJson::Text => print_lines(table_lines(&listed))?,
            TextOrJson::Json => {
                let entries = listed.into_iter().map(json_entry).collect_vec();
                let document = json!({ "schema": 1, "probes": entries });
                print(&format!("{document:#}\n"))?;
            }
        }
        Ok(Exit::Done)
    }

    /// Whether `--only` selects any benchmark of the probe's sweep.
    fn is_selected(&self, probe: &Probe) -> bool {
        let benchmarks = probe.benchmarks();
        benchmarks.iter().any(|name| selects(&self.only, name))
    }
}

/// Those of a probe's benchmarks that run when a matrix names no probes.
fn standard_benchmarks(probe: &Probe) -> Vec<String> {
    let mut benchmarks = probe.benchmarks();
    benchmarks.retain(|name| probes::STANDARD.contains(&name.as_str()));
    benchmarks
}

/// A probe as `--format json` lists it.
fn json_entry(probe: &Probe) -> Value {
    json!({
        "name": probe.name,
        "question": probe.question,
        "benchmarks": probe.benchmarks(),
        "standard": standard_benchmarks(probe),
    })
}

/// A table of probes with their questions and their sweeps, followed by its legend.
fn table_lines(probes: &[&Probe]) -> Vec<String> {
    let mut table = Table::new("<");
    for probe in probes {
        let is_standard = !standard_benchmarks(probe).is_empty();
        let mark = if is_standard { '*' } else { ' ' };
        table.row([&format!("{mark} {}", probe.name), probe.question]);
        for (axis, values) in probe.axes {
            table.caption(format!("      /{axis}={}", values.iter().join(", ")));
        }
    }
    [table.lines(), vec![String::new()], wrap("", LEGEND)].concat()
}
