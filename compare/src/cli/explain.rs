//! `explain`: what changed in the generated code. Needs no GPU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use machine_code::Form;
use model::bundle::Contents;
use model::cell::CellId;
use model::code;
use model::design::Design;
use model::error::bad_input;
use model::result::{self, Record};
use report::Format;
use toolkits::{Store, Toolkit};

use super::exit::Exit;
use super::options::{Building, Comparing, Reporting};
use super::output::{self, print};
use crate::build::{self, LinkedFile};
use crate::bundle::Bundle;

#[derive(Args)]
#[command(mut_arg("input", |input| input
    .index(1)
    .value_name("INPUT")
    .help("A matrix, any .cu file, a bundle, a result, or the older of two binaries [default: as for `run`]")))]
pub struct Explain {
    #[command(flatten)]
    building: Building,
    /// The newer of two binaries
    #[arg(index = 2, value_name = "NEW_BINARY", help_heading = None)]
    new_binary: Option<PathBuf>,
    /// Show how this kernel's machine code changed
    #[arg(long, value_name = "KERNEL", help_heading = None)]
    diff: Option<String>,
    /// Compare PTX, not machine code
    #[arg(long, requires = "diff", help_heading = None)]
    ptx: bool,
    /// Write the report here, and not to standard output
    #[arg(short, long, value_name = "PATH", help_heading = None)]
    output: Option<PathBuf>,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    reporting: Reporting,
}

/// A cell's binary, for as long as the command runs.
struct OnDisk {
    cell: CellId,
    library: String,
    path: PathBuf,
    toolkit: Option<Toolkit>,
}

impl Explain {
    pub(super) fn run(&self, store: &Store) -> Result<Exit> {
        self.check_options()?;
        output::check_for_report(
            self.output.as_deref().filter(|_| !self.building.dry_run),
            &self.building.input,
        )?;
        let scratch = tempfile::tempdir()?;
        let input = self.building.input.as_deref();
        let (mut record, binaries) = match (input, &self.new_binary) {
            (Some(old), Some(new)) => two_binaries([old, new], store)?,
            (Some(path), None) if Bundle::is_at(path) => of_bundle(Bundle::open(path)?, |_| None),
            (Some(path), None) if path.extension().is_some_and(|it| it == "json") || result::is_at(path) => {
                (import::read_result(path)?, Vec::new())
            }
            _ => {
                let gpus = launch_probe::driver::gpus().unwrap_or_default();
                let mut plan = self.building.plan(&self.comparing, store, &gpus)?;
                plan.code_only = true;
                if self.building.dry_run {
                    return print(&build::dry_run(&plan, store)?).map(|()| Exit::Done);
                }
                let bundle = build::build(&plan, store, &scratch.path().join("bundle"))?;
                of_bundle(bundle, |cell| Some(plan.tools_of(cell)?.toolkit.clone()))
            }
        };
        if self.building.adds_cells() && record.contents.code.trials.is_empty() {
            return Err(bad_input!(
                "--try and --stages build new cells, so they take a matrix or a .cu file"
            ));
        }
        self.comparing.overrides().apply(&mut record.design)?;
        if let Some(kernel) = &self.diff {
            return self.print_diff(kernel, &record, &binaries, store).map(|()| Exit::Done);
        }
        let failed = record.contents.code.builds.is_empty();
        let exit = self.reporting.explain(&[record], self.output.as_deref())?;
        Ok(if failed && exit == Exit::Done { Exit::Failed } else { exit })
    }

    /// Refuses those that would do nothing.
    fn check_options(&self) -> Result<()> {
        let (format, input) = (self.reporting.format, self.building.input.as_deref());
        let is_matrix = input.is_none_or(|path| {
            path.extension().is_some_and(|it| it == "toml") || path.is_dir() && !Bundle::is_at(path)
        });
        if !self.comparing.only.is_empty() && !is_matrix {
            return Err(bad_input!(
                "--only chooses what a matrix builds; to see one kernel, use --diff KERNEL"
            ));
        }
        if self.diff.is_some() && (self.reporting.gate.is_some() || format != Format::Text) {
            return Err(bad_input!("--diff prints only a diff; run `explain` again for --gate or --format"));
        }
        if format == Format::Csv {
            return Err(bad_input!("the CSV holds only times; use --format json for the code"));
        }
        if self.diff.is_some() { Ok(()) } else { self.building.check_cell() }
    }

    fn print_diff(&self, kernel: &str, record: &Record, binaries: &[OnDisk], store: &Store) -> Result<()> {
        let pairs = record.design.pairs();
        let pairs = pairs
            .iter()
            .filter(|pair| self.building.cell.as_ref().is_none_or(|cell| **pair.cell == **cell))
            .collect_vec();
        if pairs.is_empty() {
            return Err(bad_input!("there is no pair of cells to compare; check --toolkits and --cell"));
        }
        let mut text = String::new();
        for pair in pairs {
            let labels = [pair.baseline, pair.cell];
            let diff = match binaries {
                [] => self.stored_diff(kernel, record, labels)?,
                _ => {
                    let [old, new] = labels.map(|cell| self.listing(kernel, record, binaries, cell, store));
                    machine_code::diff(&old?, &new?, labels.map(|cell| &**cell))
                }
            };
            text += &if diff.is_empty() {
                format!("{kernel} reads the same in {} and {}.\n", pair.baseline, pair.cell)
            } else {
                diff
            };
        }
        output::write_report(&text, self.output.as_deref())
    }

    fn listing(
        &self,
        kernel: &str,
        record: &Record,
        binaries: &[OnDisk],
        cell: &CellId,
        store: &Store,
    ) -> Result<String> {
        let own = binaries.iter().filter(|binary| binary.cell == *cell).collect_vec();
        // If none holds it, the first one's error names the kernels that there are.
        let holder = own
            .iter()
            .find(|binary| record.contents.code.holds(cell, &binary.library, kernel))
            .or(own.first());
        let OnDisk { path, toolkit, .. } =
            holder.with_context(|| format!("{cell} did not build; `explain` without --diff says why"))?;
        let toolkit = toolkit.clone().map_or_else(|| build::toolkit_for(path, store), Ok)?;
        let form = if self.ptx { Form::Ptx } else { Form::Sass };
        machine_code::listing(
            &build::cuobjdump(&toolkit),
            path,
            kernel,
            self.building.arch.first().copied(),
            form,
        )
    }

    fn stored_diff(&self, kernel: &str, record: &Record, [baseline, cell]: [&CellId; 2]) -> Result<String> {
        let stored = record.contents.code.diffs_of(baseline, cell, kernel);
        if stored.is_empty() || self.ptx {
            return Err(bad_input!(
                "a result keeps only its largest changes in machine code; give the bundle or the matrix"
            ));
        }
        Ok(stored.iter().map(|diff| &diff.text).join(""))
    }
}

fn of_bundle(bundle: Bundle, toolkit: impl Fn(&CellId) -> Option<Toolkit>) -> (Record, Vec<OnDisk>) {
    let (design, contents) = (bundle.manifest.design, bundle.manifest.contents);
    let on_disk = |build: &code::Build| {
        let path =
            bundle.root.join(contents.workloads().find_map(|it| it.path_of(&build.cell, &build.library))?);
        Some(OnDisk {
            cell: build.cell.clone(),
            library: build.library.clone(),
            path,
            toolkit: toolkit(&build.cell),
        })
    };
    let binaries = contents.code.builds.iter().filter_map(on_disk).collect();
    (Record { contents, ..Record::new(design) }, binaries)
}

fn two_binaries(paths: [&Path; 2], store: &Store) -> Result<(Record, Vec<OnDisk>)> {
    let (cells, library) = (["old", "new"], "binary");
    let (mut linked_files, mut binaries) = (Vec::new(), Vec::new());
    for (cell, path) in cells.into_iter().zip(paths) {
        let found = machine_code::embedded(path).map_err(|error| bad_input!("{error:#}"))?;
        if found.targets.is_empty() {
            return Err(bad_input!(
                "{} holds no CUDA code; name the executable or library that does",
                path.display()
            ));
        }
        let toolkit = Some(build::toolkit_for(path, store)?);
        binaries.push(OnDisk {
            cell: cell.into(),
            library: library.into(),
            path: path.into(),
            toolkit: toolkit.clone(),
        });
        linked_files.push(LinkedFile {
            library: library.into(),
            cells: vec![cell.into()],
            path: path.into(),
            toolkit,
            cost: None,
        });
    }
    let mut design = Design::of_names(cells);
    let (code, notes) = build::inspect(&linked_files, &design, store);
    design.notes = notes;
    let contents = Contents { code, ..Contents::default() };
    Ok((Record { contents, ..Record::new(design) }, binaries))
}
