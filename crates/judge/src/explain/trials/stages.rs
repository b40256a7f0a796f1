//! Reads the outcome of `--stages`, which passes the old toolkit's PTX through the new ptxas, to
//! tell whether the front end or ptxas changed each kernel.

use std::collections::HashMap;

use itertools::Itertools;
use model::cell::CellId;
use model::code::Figures;
use model::cuda::Arch;
use model::quantity::change;
use model::result::PartKind;

use crate::explain::findings::{KernelRow, Stage, StageRow};
use crate::explain::pair::Inputs;

/// Two cells, and a third between them that has the front end of the old and the ptxas of the new.
pub(super) struct StageTrial<'a> {
    pub inputs: Inputs<'a>,
    pub old: &'a CellId,
    pub mixed: &'a CellId,
    pub new: &'a CellId,
}

/// Identifies a kernel among those of one cell.
#[derive(PartialEq, Eq, Hash)]
struct KernelKey<'a> {
    library: &'a str,
    arch: Arch,
    name: &'a str,
}

impl<'a> KernelKey<'a> {
    /// The key by which a row's kernel is looked up among the rows of another pair of cells. It
    /// goes by the name that the kernel has in the row's cell.
    fn of(row: &'a KernelRow) -> Self {
        Self {
            library: &row.library,
            arch: row.arch,
            name: &row.name,
        }
    }
}

fn by_kernel(rows: &[KernelRow]) -> HashMap<KernelKey<'_>, &KernelRow> {
    rows.iter().map(|row| (KernelKey::of(row), row)).collect()
}

impl StageTrial<'_> {
    /// Says whether nvcc's front end or ptxas changed each kernel that differs from the old cell to
    /// the new, in the order of `rows`. It tells by the mixed cell, which has the old front end and
    /// the new ptxas. A kernel that the mixed cell lacks is left out.
    pub fn evaluate(&self, rows: &[KernelRow]) -> Vec<StageRow> {
        let ptxas_rows = self.inputs.compare_code_alone(self.old, self.mixed).kernels;
        let front_end_rows = self.inputs.compare_code_alone(self.mixed, self.new).kernels;
        let ptxas_rows = by_kernel(&ptxas_rows);
        let front_end_rows = by_kernel(&front_end_rows);

        let mut stages = Vec::new();
        for row in rows
            .iter()
            .filter(|row| row.is_between(self.old, self.new) && !row.same_code)
        {
            // The front end names a kernel, so in the mixed cell it has its old name.
            let in_mixed_cell = KernelKey {
                name: row.name_in_baseline(),
                ..KernelKey::of(row)
            };
            if let Some(by_ptxas) = ptxas_rows.get(&in_mixed_cell)
                && let Some(by_front_end) = front_end_rows.get(&KernelKey::of(row))
            {
                stages.push(self.stage_row(row, by_ptxas, by_front_end));
            }
        }
        stages
            .into_iter()
            // A kernel has a row for each library and architecture, but each finding is told once.
            .unique_by(|row| (row.kernel.clone(), row.stage))
            .collect()
    }

    /// Tells the user whether nvcc's front end or ptxas changed one kernel, by way of a mixed cell
    /// with the old front end and the new ptxas. `whole` is the kernel's row from the old cell to
    /// the new, `by_ptxas` that from the old to the mixed, and `by_front_end` that from the mixed
    /// to the new.
    fn stage_row(
        &self,
        whole: &KernelRow,
        by_ptxas: &KernelRow,
        by_front_end: &KernelRow,
    ) -> StageRow {
        let Self { old, new, .. } = *self;
        let (stage, culprit) = if by_ptxas.same_code {
            (Stage::FrontEnd, "the front end")
        } else if by_front_end.same_code {
            (Stage::Ptxas, "ptxas")
        } else {
            (Stage::Both, "both the front end and ptxas")
        };
        let mut sentence = format!("{} was changed by {culprit}", whole.short_name);
        let figures =
            describe_figures([&whole.baseline_figures, &by_ptxas.figures, &whole.figures]);
        if !figures.is_empty() {
            sentence += &format!(" ({old}, then with the new ptxas, then {new}: {figures})");
        }
        sentence += ".";
        // Replay splits the time between the stages, and the program only confirms that.
        if let Some(on_replay) = self.describe_times(whole, PartKind::Replay) {
            sentence += &format!(" On replay, {on_replay}.");
            if let Some(in_program) = self.describe_times(whole, PartKind::Kernel) {
                sentence += &format!(" In the program, {in_program}.");
            }
        }
        StageRow {
            kernel: whole.name.clone(),
            cell: new.clone(),
            baseline: old.clone(),
            stage,
            sentence,
        }
    }

    /// Splits the change in a kernel's time between ptxas and nvcc's front end, by way of a mixed
    /// cell with the old front end and the new ptxas. `kind` says whether it is the time of a
    /// replayed launch or that in the program. It is `None` unless the kernel was timed so in all
    /// three cells.
    fn describe_times(&self, row: &KernelRow, kind: PartKind) -> Option<String> {
        let measurements = self.inputs.measurements;
        let kernel = row.name_in_baseline();
        let by_ptxas = measurements.kernel_ratio(kernel, kind, self.old, self.mixed)?;
        let by_both = measurements.kernel_ratio(kernel, kind, self.old, self.new)?;
        Some(format!(
            "ptxas moves its time by {} and the front end by {}",
            change(by_ptxas),
            change(by_both / by_ptxas)
        ))
    }
}

/// The figures that differ between a kernel under the old toolkit, with only ptxas renewed, and
/// under the new toolkit, as in "registers 20 → 25 → 30". They show what each stage did. It is
/// empty if none differs.
fn describe_figures(versions: [&Figures; 3]) -> String {
    let mut descriptions = Vec::new();
    descriptions.extend(describe_figure(
        "registers",
        versions.map(|figures| Some(figures.registers)),
    ));
    descriptions.extend(describe_figure(
        "spill bytes",
        versions.map(|figures| figures.spill_bytes),
    ));
    descriptions.extend(describe_figure(
        "instructions",
        versions.map(|figures| Some(figures.instructions)),
    ));
    descriptions.join(", ")
}

/// One figure of a kernel under the old toolkit, with only ptxas renewed, and under the new
/// toolkit, for the report of `--stages`. It is `None` if it is the same in all or unknown in any.
fn describe_figure(name: &str, values: [Option<u32>; 3]) -> Option<String> {
    let [Some(old), Some(mixed), Some(new)] = values else {
        return None;
    };
    if old == mixed && mixed == new {
        return None;
    }
    Some(format!("{name} {old} → {mixed} → {new}"))
}
