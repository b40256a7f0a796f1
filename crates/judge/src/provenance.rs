//! Says how much of a program's time ran code that is the same in two cells, and where that code
//! came from.
//!
//! Cells that run the same code cannot differ in it. A high share may be good news, or it may mean
//! that the comparison never reached the code that was meant.

use indexmap::IndexMap;
use itertools::Itertools;
use model::cell::CellId;
use model::code::{Kernel, best_for, names};
use model::cuda::Arch;
use model::provenance::{CodeFile, CodeOrigin, KernelIndex};
use model::quantity::some_of;
use model::result::{PartKind, Record, Run};
use schemars::JsonSchema;
use serde::Serialize;

/// How much of a program ran code that is the same in both cells. Shares are of the time of all
/// kernels in the cell.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SameCode {
    pub share: f64,
    /// Where that code came from, with the largest share first. These shares add up to `share`.
    pub sources: Vec<Source>,
    /// The share of which it is not known whether the code is the same, as for kernels that are
    /// compiled while the program runs.
    pub unknown: f64,
}

/// One origin of code that is the same in both cells.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    /// The origin in words, such as `the prebuilt libk.so`.
    pub name: String,
    pub share: f64,
}

/// Whether two cells run the same code for one kernel.
enum Sameness {
    /// They do, and these words say where the code comes from.
    SameFrom(String),
    Differs,
    Unknown,
}

/// The device code of one program, in a cell and in its baseline.
struct ProgramCode<'a> {
    old: KernelIndex<'a>,
    new: KernelIndex<'a>,
    /// The architecture of the GPU that the program ran on.
    gpu: Option<Arch>,
    /// Whether both cells loaded the same packages and libraries. It is known only for a script.
    has_same_packages: Option<bool>,
}

/// The share of a program's kernel time in `cell` that ran the same code as in `baseline`. It is
/// `None` if the program was not traced, or if nothing is known of its code. A high share warns the
/// user that the comparison may never have reached the code that was meant.
pub(crate) fn same_code(
    record: &Record,
    run: &Run,
    program: &str,
    baseline: &CellId,
    cell: &CellId,
) -> Option<SameCode> {
    let code = ProgramCode::of(record, run, program, baseline, cell)?;
    let kernels = run
        .benchmarks
        .values()
        .filter_map(|benchmark| benchmark.part.as_ref())
        .filter(|part| part.program == program && part.kind == PartKind::Kernel);

    let mut total_ns = 0.0;
    let mut unknown_ns = 0.0;
    let mut same_ns_by_source: IndexMap<String, f64> = IndexMap::new();
    for kernel in kernels {
        let runs = kernel.nanoseconds.get(&cell.itself()).into_iter().flatten();
        let kernel_ns: f64 = runs.map(|nanoseconds| *nanoseconds as f64).sum();
        total_ns += kernel_ns;
        // A kernel that the baseline does not launch is code that differs.
        if !kernel.nanoseconds.contains_key(&baseline.itself()) {
            continue;
        }
        match code.compare(&kernel.name) {
            Sameness::SameFrom(source) => {
                *same_ns_by_source.entry(source).or_default() += kernel_ns;
            }
            Sameness::Differs => {}
            Sameness::Unknown => unknown_ns += kernel_ns,
        }
    }
    if total_ns == 0.0 || unknown_ns == total_ns {
        return None;
    }
    Some(SameCode::from_times(
        same_ns_by_source,
        unknown_ns,
        total_ns,
    ))
}

impl SameCode {
    /// Works out, for a report, what share of a program's kernel time, `total_ns`, ran code that is
    /// the same in both cells, by where it came from, and of what share that is unknown.
    fn from_times(
        same_ns_by_source: IndexMap<String, f64>,
        unknown_ns: f64,
        total_ns: f64,
    ) -> Self {
        let sources = same_ns_by_source
            .into_iter()
            .filter(|(_, nanoseconds)| *nanoseconds > 0.0)
            .map(|(name, nanoseconds)| Source {
                name,
                share: nanoseconds / total_ns,
            })
            .sorted_by(|one, other| other.share.total_cmp(&one.share))
            .collect_vec();
        Self {
            // An empty `sum` is -0.0, which a report would show with its sign.
            share: sources.iter().fold(0.0, |sum, source| sum + source.share),
            sources,
            unknown: unknown_ns / total_ns,
        }
    }
}

impl<'a> ProgramCode<'a> {
    /// Indexes a program's device code in both cells, so that each kernel that it ran can be
    /// checked for being the same code in both. It is `None` if either cell did not build the
    /// program.
    fn of(
        record: &'a Record,
        run: &Run,
        program: &str,
        baseline: &CellId,
        cell: &CellId,
    ) -> Option<Self> {
        let built = record
            .contents
            .workloads()
            .find(|workload| workload.has_parts() && workload.name() == program)?;
        // A renamed kernel is indexed by its name in the design's baseline, as it is in traces.
        let index = |cell: &CellId| {
            let installed = built.installed(cell)?;
            Some(KernelIndex::new(
                &record.contents.code,
                installed,
                cell,
                &record.design.baseline,
            ))
        };
        let loaded = &run.benchmarks.get(program)?.loaded;
        let packages = loaded.get(baseline).zip(loaded.get(cell));
        Some(Self {
            old: index(baseline)?,
            new: index(cell)?,
            gpu: run.gpu.as_ref().map(|gpu| Arch {
                sm: gpu.sm,
                suffix: None,
            }),
            has_same_packages: packages.map(|(old, new)| old == new),
        })
    }

    /// Says whether both cells run the same code for the kernel of this name. It goes by the best
    /// evidence there is: the kernel's machine code, the file that holds it, or the libraries.
    fn compare(&self, kernel: &str) -> Sameness {
        let old_digests = self.digests(self.old.compiled(kernel));
        let new_digests = self.digests(self.new.compiled(kernel));
        let files = self.old.file(kernel).zip(self.new.file(kernel));
        if !old_digests.is_empty() && !new_digests.is_empty() {
            if old_digests != new_digests {
                return Sameness::Differs;
            }
            // The machine code may have been linked in from a file that no cell compiled.
            return Sameness::SameFrom(match files {
                Some((_, new_file)) if new_file.maker == CodeOrigin::Prebuilt => describe(new_file),
                _ => "kernels that both compile alike".into(),
            });
        }
        match files {
            Some((old, new)) if old.sha256 == new.sha256 => Sameness::SameFrom(describe(new)),
            Some(_) => Sameness::Differs,
            None => self.compare_library_kernel(kernel),
        }
    }

    /// Says whether both cells run the same code for a kernel that none of the project's files
    /// holds. That is known only if both use the same libraries.
    fn compare_library_kernel(&self, kernel: &str) -> Sameness {
        // Only a Python script records its packages. A compiled program goes by its CUDA libraries.
        if let Some(has_same_packages) = self.has_same_packages {
            // A kernel of no known library may have been compiled as the script ran, from text that
            // differs.
            return match names::library(kernel) {
                Some(library) if has_same_packages => {
                    Sameness::SameFrom(format!("the same {library}"))
                }
                _ => Sameness::Unknown,
            };
        }
        let old = self.old.toolkit_libraries().collect_vec();
        let new = self.new.toolkit_libraries().collect_vec();
        if new.is_empty() || old != new || new.iter().any(|library| library.compiles_kernels()) {
            return Sameness::Unknown;
        }
        let libraries = some_of(new.iter().map(|library| &library.name));
        Sameness::SameFrom(format!("the same {libraries}"))
    }

    /// The sorted, distinct hashes of the machine code of a kernel that the GPU would run, by which
    /// to tell whether two cells run the same code. Where it is not known which architecture's
    /// version that is, they are of all versions.
    fn digests<'k>(&self, versions: &[&'k Kernel]) -> Vec<&'k String> {
        let archs = versions.iter().map(|version| version.arch);
        let chosen = self.gpu.and_then(|gpu| best_for(archs, gpu));
        versions
            .iter()
            .filter(|version| chosen.is_none() || chosen == Some(version.arch))
            .map(|version| &version.digest)
            .sorted()
            .dedup()
            .collect()
    }
}

/// The words by which a report names a file of device code.
fn describe(file: &CodeFile) -> String {
    match file.maker {
        CodeOrigin::Prebuilt => format!("the prebuilt {}", file.name),
        CodeOrigin::Build | CodeOrigin::Toolkit => file.name.clone(),
    }
}
