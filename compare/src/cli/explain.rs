//! `explain`: what changed in the generated code. Needs no GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use machine_code::Form;
use model::bundle::Contents;
use model::cell::CellId;
use model::code;
use model::cuda::Arch;
use model::design::Design;
use model::error::{bad_input, suggest};
use model::glob::{reaches, selects};
use model::probes::{self, Probe};
use model::result::{self, Record};
use report::Format;
use toolkits::{Store, Toolkit};

use super::exit::Exit;
use super::options::{Building, Comparing, Limiting, Reporting};
use super::output::{self, print};
use crate::build::{self, LinkedFile};
use crate::bundle::Bundle;

#[derive(Args)]
#[command(mut_arg("input", |input| input
    .index(1)
    .value_name("INPUT")
    .help("A matrix, any .cu file, a bundle, a result, or the older of two binaries [default: as for `run`]")))]
// A script has no code until it runs, and what follows `--` here is a file.
#[command(mut_arg("arguments", |it| it.last(false).long("arguments").hide(true)))]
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
    limiting: Limiting,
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
                let choosing = Comparing { only: self.choosing()?, ..self.comparing.clone() };
                let mut plan = self.building.plan(&choosing, store, &gpus)?;
                plan.code_only = true;
                if self.building.dry_run {
                    return print(&build::dry_run(&plan, store)?).map(|()| Exit::Done);
                }
                let bundle = build::build(&plan, store, &scratch.path().join("bundle"))?;
                let (mut record, binaries) =
                    of_bundle(bundle, |cell| Some(plan.tools_of(cell)?.toolkit.clone()));
                if self.diff.is_none() {
                    build::add_lines(&mut record.contents.code, plan, store, &scratch.path().join("lines"))?;
                }
                (record, binaries)
            }
        };
        if self.building.adds_cells() && record.contents.code.trials.is_empty() {
            return Err(bad_input!(
                "--try and --stages build new cells, so they take a matrix or a .cu file"
            ));
        }
        if !self.building.commits.is_empty() && record.design.cells.iter().all(|it| it.commit.is_none()) {
            return Err(bad_input!("--commits builds each commit, so it takes a matrix or a .cu file"));
        }
        self.comparing.overrides().apply(&mut record.design)?;
        self.limiting.apply(&mut record.contents.code.limits);
        record.contents.code.asked.clone_from(&self.building.arch);
        self.narrow(&mut record)?;
        if let Some(kernel) = &self.diff {
            return self.print_diff(kernel, &record, &binaries, store).map(|()| Exit::Done);
        }
        let failed = record.contents.code.builds.is_empty()
            || !record.contents.code.has_kernels() && record.contents.needs_timing(&record.design);
        let exit = self.reporting.explain(&[record], self.output.as_deref())?;
        Ok(if failed && exit == Exit::Done { Exit::Failed } else { exit })
    }

    /// Refuses those that would do nothing.
    fn check_options(&self) -> Result<()> {
        let format = self.reporting.format;
        if self.diff.is_some() && (self.reporting.gate.is_some() || format != Format::Text) {
            return Err(bad_input!("--diff prints only a diff; run `explain` again for --gate or --format"));
        }
        if format == Format::Csv {
            return Err(bad_input!("the CSV holds only times; use --format json for the code"));
        }
        if self.diff.is_some() { Ok(()) } else { self.building.check_cell() }
    }

    fn is_of_matrix(&self) -> bool {
        let is_matrix = |path: &Path| {
            path.extension().is_some_and(|it| it == "toml") || path.is_dir() && !Bundle::is_at(path)
        };
        self.building.input.as_deref().is_none_or(is_matrix)
    }

    /// `--only`, where all of it names programs or probes, and so chooses what is built.
    fn choosing(&self) -> Result<Vec<String>> {
        let (matrix, only) = (self.building.matrix()?, &self.comparing.only);
        let chooses = |glob: &String| {
            matrix.programs.iter().any(|it| reaches(glob, &it.name.0) && !glob.starts_with('*'))
                || matrix.kernels.is_empty()
                    && matrix.programs.is_empty()
                    && probes::all().flat_map(Probe::benchmarks).any(|it| selects(glob, &it))
        };
        Ok(if only.iter().all(chooses) { only.clone() } else { Vec::new() })
    }

    fn narrow(&self, record: &mut Record) -> Result<()> {
        let only = &self.comparing.only;
        let is_whole = |glob: &String| record.contents.programs.iter().any(|it| it.name == *glob);
        let patterns = only.iter().flat_map(|it| spellings(it, record)).collect_vec();
        if only.is_empty() || only.iter().any(is_whole) || record.contents.code.keep_kernels(&patterns) {
            return Ok(());
        }
        // A matrix's benchmarks are not listed here, so it may well have named one of those.
        if self.is_of_matrix() || record.contents.code.builds.is_empty() {
            record.design.notes.push("--only names no kernel, so all that were built are shown".into());
            return Ok(());
        }
        Err(no_such_kernel(&only[0], record))
    }

    fn print_diff(&self, kernel: &str, record: &Record, binaries: &[OnDisk], store: &Store) -> Result<()> {
        let named = record.contents.code.kernels_named(&spellings(kernel, record));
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
                [] => self.stored_diff(&named, record, labels)?,
                _ => {
                    let [old, new] =
                        labels.map(|cell| self.listing(kernel, &named, record, binaries, cell, store));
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
        named: &BTreeSet<String>,
        record: &Record,
        binaries: &[OnDisk],
        cell: &CellId,
        store: &Store,
    ) -> Result<String> {
        let own = binaries.iter().filter(|binary| binary.cell == *cell).collect_vec();
        let held = record.contents.code.builds_of(cell).flat_map(|build| {
            let kernels = build.binary.kernels.iter().filter(|it| named.contains(&it.label()));
            kernels.map(|it| (own.iter().find(|binary| binary.library == build.library), &it.name[..]))
        });
        let mut held = held.unique_by(|it| it.1).collect_vec();
        // It may be only PTX. If not, the error names the kernels that there are.
        if held.is_empty() {
            held.push((own.first(), kernel));
        }
        let (form, arch) =
            (if self.ptx { Form::Ptx } else { Form::Sass }, self.building.arch.first().copied());
        let listing = |(holder, name): (Option<&&OnDisk>, &str)| {
            let OnDisk { path, toolkit, .. } =
                holder.with_context(|| format!("{cell} did not build; `explain` without --diff says why"))?;
            let toolkit = toolkit.clone().map_or_else(|| build::toolkit_for(path, store), Ok)?;
            machine_code::listing(&build::cuobjdump(&toolkit), path, name, arch, form)
        };
        held.into_iter().map(listing).process_results(|mut all| all.join("\n"))
    }

    fn stored_diff(&self, named: &BTreeSet<String>, record: &Record, cells: [&CellId; 2]) -> Result<String> {
        let stored = record.contents.code.diffs.iter();
        let stored = stored.filter(|it| [&it.baseline, &it.cell] == cells && named.contains(&it.kernel));
        let ran = record.runs.iter().find_map(|run| Some(Arch { sm: run.gpu.as_ref()?.sm, suffix: None }));
        let gpu = self.building.arch.first().copied().or(ran);
        let stored = stored.max_set_by_key(|it| (gpu.is_some_and(|gpu| it.arch.sm <= gpu.sm), it.arch));
        if stored.is_empty() || self.ptx {
            return Err(bad_input!(
                "a result keeps the changes in machine code of the kernels that ran, and of those that changed most; \
                 give the bundle or the matrix"
            ));
        }
        Ok(stored.iter().map(|diff| report::diff_lines(diff, usize::MAX).join("\n") + "\n").join(""))
    }
}

/// A report also prints a kernel below its program's name, and as a benchmark that launches it.
fn spellings(pattern: &str, record: &Record) -> Vec<String> {
    let below =
        record.contents.programs.iter().filter_map(|it| pattern.strip_prefix(&it.name)?.strip_prefix('/'));
    let benchmarks = record.runs.iter().flat_map(|run| &run.benchmarks).filter(|it| selects(pattern, it.0));
    let launched = benchmarks.flat_map(|it| &it.1.launches).map(|it| &it.kernel[..]);
    [pattern].into_iter().chain(below).chain(launched).map(String::from).collect()
}

fn no_such_kernel(pattern: &str, record: &Record) -> anyhow::Error {
    let kernels = record.contents.code.builds.iter().flat_map(|it| &it.binary.kernels);
    let known = code::names::distinct(kernels.map(|it| &it.name)).into_values().sorted().collect_vec();
    bad_input!("no kernel is named `{pattern}`; {}", suggest(pattern, known.iter().map(String::as_str)))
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
    let (code, notes) = build::inspect(&linked_files, &design, false, store);
    design.notes = notes;
    let contents = Contents { code, ..Contents::default() };
    Ok((Record { contents, ..Record::new(design) }, binaries))
}
