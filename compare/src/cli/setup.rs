//! The commands that list and fetch what there is to choose from.

use anyhow::Result;
use clap::{Args, Subcommand};
use itertools::Itertools;
use model::cuda::Version;
use model::error::bad_input;
use model::glob::selects;
use model::probes;
use report::layout::{Table, wrap};
use toolkits::Store;

use super::exit::Exit;
use super::options::TextOrJson;
use super::output::{print, print_lines};
use crate::progress::say;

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
    pub(super) fn run(&self, store: &Store, offline: bool) -> Result<Exit> {
        match self {
            Self::List => list(store, offline)?,
            Self::Fetch { versions } => fetch(store, versions)?,
        }
        Ok(Exit::Done)
    }
}

pub fn installed(store: &Store) -> Vec<String> {
    let line = |it: &toolkits::Toolkit| {
        format!("  {:9} {:9} {}", it.version.to_string(), it.origin, it.nvcc.display())
    };
    let lines = store.installed().iter().map(line).collect_vec();
    if lines.is_empty() { vec!["  none yet".into()] } else { lines }
}

fn list(store: &Store, offline: bool) -> Result<()> {
    print_lines([vec!["On this machine:".into()], installed(store)].concat())?;
    if offline {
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

fn fetch(store: &Store, versions: &[Version]) -> Result<()> {
    let mut fetched = Vec::new();
    for version in versions {
        match store.toolkit(*version) {
            Ok(toolkit) => {
                print(&format!("nvcc {}: {}\n", toolkit.version, toolkit.nvcc.display()))?;
                fetched.push(toolkit);
            }
            Err(error @ toolkits::Error::NoCompiler { .. }) => {
                let runtime = store.runtime(*version).map_err(|_| error)?;
                print(&format!(
                    "runtime {} (no nvcc can be had): {}\n",
                    runtime.version,
                    runtime.library.display()
                ))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    if !fetched.is_empty() {
        let host = store.host_compiler(&fetched.iter().collect_vec())?;
        print(&format!("host compiler {}: {}\n", host.version, host.path.display()))?;
    }
    Ok(())
}

#[derive(Args)]
pub struct Probes {
    /// Only the probes that match
    #[arg(long, value_name = "GLOB", default_value = "*")]
    only: String,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: TextOrJson,
}

impl Probes {
    pub(super) fn run(&self) -> Result<Exit> {
        let wanted = |probe: &&probes::Probe| probe.benchmarks().iter().any(|name| selects(&self.only, name));
        let listed = probes::all().filter(wanted).collect_vec();
        if listed.is_empty() {
            return Err(bad_input!("no probe matches `{}`; leave out --only to see them all", self.only));
        }
        let standard = |probe: &probes::Probe| {
            probe
                .benchmarks()
                .into_iter()
                .filter(|name| probes::STANDARD.contains(&name.as_str()))
                .collect_vec()
        };
        if self.format == TextOrJson::Json {
            let entry = |probe: &&probes::Probe| {
                serde_json::json!({
                    "name": probe.name,
                    "question": probe.question,
                    "benchmarks": probe.benchmarks(),
                    "standard": standard(probe),
                })
            };
            let document =
                serde_json::json!({ "schema": 1, "probes": listed.iter().map(entry).collect_vec() });
            return print(&format!("{document:#}\n")).map(|()| Exit::Done);
        }

        let mut table = Table::new("<");
        for probe in listed {
            let mark = if standard(probe).is_empty() { ' ' } else { '*' };
            table.row([&format!("{mark} {}", probe.name), probe.question]);
            for (axis, values) in probe.axes {
                table.caption(format!("      /{axis}={}", values.iter().join(", ")));
            }
        }
        let legend = "* In the standard set; of a sweep, one point is. Ask for others with --only, or `probes` in the matrix.";
        print_lines([table.lines(), vec![String::new()], wrap("", legend)].concat())?;
        Ok(Exit::Done)
    }
}
