//! How much of a program's time ran code that is the same in two cells, and where that code came from.
//!
//! Cells that run the same code cannot differ in it. A high share may be good news, or mean that the comparison
//! never reached the code that was meant.

use indexmap::IndexMap;
use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::cell::CellId;
use model::code::{Kernel, best_for, names};
use model::cuda::Arch;
use model::provenance::{CodeFile, KernelIndex, Maker};
use model::quantity::some_of;
use model::result::{PartKind, Record, Run};
use schemars::JsonSchema;
use serde::Serialize;

/// Shares are of the time of all kernels in the cell.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SameCode {
    pub share: f64,
    /// They add up to `share`. The largest comes first.
    pub sources: Vec<Source>,
    /// The share of which it is not known, as for kernels that are compiled while the program runs.
    pub unknown: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    /// In words, such as `the prebuilt libk.so`.
    pub name: String,
    pub share: f64,
}

enum Finding {
    SameFrom(String),
    Differs,
    Unknown,
}

/// One program in a cell and in its baseline.
struct Sides<'a> {
    old: KernelIndex<'a>,
    new: KernelIndex<'a>,
    gpu: Option<Arch>,
    /// For a script: whether both cells loaded the same packages and libraries.
    has_same_packages: Option<bool>,
}

/// `None` if the program was not traced, or nothing is known of its code.
pub fn same_code(
    record: &Record,
    run: &Run,
    program: &str,
    baseline: &CellId,
    cell: &CellId,
) -> Option<SameCode> {
    let built = record.contents.programs.iter().find(|built| built.name == program)?;
    let sides = Sides::of(record, run, built, baseline, cell)?;
    let parts = run.benchmarks.values().filter_map(|benchmark| benchmark.part.as_ref());
    let mut by_source: IndexMap<String, f64> = IndexMap::new();
    let (mut total, mut unknown) = (0.0, 0.0);
    for part in parts.filter(|part| part.program == program && part.kind == PartKind::Kernel) {
        let time: f64 =
            part.nanoseconds.get(&cell.itself()).into_iter().flatten().map(|time| *time as f64).sum();
        total += time;
        let is_in_both = part.nanoseconds.contains_key(&baseline.itself());
        match if is_in_both { sides.compare(&part.name) } else { Finding::Differs } {
            Finding::SameFrom(source) => *by_source.entry(source).or_default() += time,
            Finding::Differs => {}
            Finding::Unknown => unknown += time,
        }
    }
    if total == 0.0 || unknown == total {
        return None;
    }
    let sources = by_source
        .into_iter()
        .filter(|(_, time)| *time > 0.0)
        .map(|(name, time)| Source { name, share: time / total });
    let sources = sources.sorted_by(|a, b| b.share.total_cmp(&a.share)).collect_vec();
    Some(SameCode {
        share: sources.iter().fold(0.0, |sum, source| sum + source.share),
        sources,
        unknown: unknown / total,
    })
}

impl<'a> Sides<'a> {
    fn of(
        record: &'a Record,
        run: &Run,
        program: &'a BuiltProgram,
        baseline: &CellId,
        cell: &CellId,
    ) -> Option<Self> {
        let index = |cell: &CellId| {
            Some(KernelIndex::new(
                &record.contents.code,
                program.cells.get(cell)?,
                cell,
                &record.design.baseline,
            ))
        };
        let loaded = &run.benchmarks.get(&program.name)?.loaded;
        Some(Self {
            old: index(baseline)?,
            new: index(cell)?,
            gpu: run.gpu.as_ref().map(|gpu| Arch { sm: gpu.sm, suffix: None }),
            has_same_packages: loaded.get(baseline).zip(loaded.get(cell)).map(|(old, new)| old == new),
        })
    }

    fn compare(&self, kernel: &str) -> Finding {
        let (old_code, new_code) =
            (self.digests(self.old.compiled(kernel)), self.digests(self.new.compiled(kernel)));
        let files = self.old.file(kernel).zip(self.new.file(kernel));
        let source = |file: &CodeFile| match file.maker {
            Maker::Prebuilt => format!("the prebuilt {}", file.name),
            Maker::Build | Maker::Toolkit => file.name.clone(),
        };
        let same_if = |is_same: bool, source: String| {
            if is_same { Finding::SameFrom(source) } else { Finding::Differs }
        };
        if !old_code.is_empty() && !new_code.is_empty() {
            let linked_in = files.map(|(_, new)| new).filter(|file| file.maker == Maker::Prebuilt);
            return same_if(
                old_code == new_code,
                linked_in.map_or("kernels that both compile alike".into(), source),
            );
        }
        if let Some((old, new)) = files {
            return same_if(old.sha256 == new.sha256, source(new));
        }
        self.compare_library_kernel(kernel)
    }

    /// For one that none of the project's files holds.
    fn compare_library_kernel(&self, kernel: &str) -> Finding {
        if let Some(has_same_packages) = self.has_same_packages {
            // Any other may have been compiled as the script ran, from text that differs.
            return match names::library(kernel) {
                Some(library) if has_same_packages => Finding::SameFrom(format!("the same {library}")),
                _ => Finding::Unknown,
            };
        }
        let [old, new] = [&self.old, &self.new].map(|side| side.toolkit_libraries().collect_vec());
        if !new.is_empty() && old == new && !new.iter().any(|library| library.compiles_kernels()) {
            Finding::SameFrom(format!("the same {}", some_of(new.iter().map(|library| &library.name))))
        } else {
            Finding::Unknown
        }
    }

    /// Of the machine code that the GPU would take.
    fn digests<'k>(&self, kernels: &[&'k Kernel]) -> Vec<&'k String> {
        let arch = self.gpu.and_then(|gpu| best_for(kernels.iter().map(|kernel| kernel.arch), gpu));
        let taken = kernels.iter().filter(|kernel| arch.is_none_or(|arch| kernel.arch == arch));
        taken.map(|kernel| &kernel.digest).sorted().dedup().collect()
    }
}
