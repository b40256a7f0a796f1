//! Splits what a program's `gpu_time` lost into contributions that add up to it.

use model::result::PartKind;

use super::usage::{self, Side, Usage};
use super::{Contribution, Loss, Total};

/// What a program's `gpu_time` stands for, which depends on how much its trace recorded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GpuTimeKind {
    /// It is how long the GPU ran any kernel or copy, with overlap counted once.
    BusyTime,
    /// It is the sum of the kernels' times, and holds neither copies nor overlap.
    SumOfKernels,
}

/// Splits what a program's `gpu_time` lost among its kernels, its copies and their overlap, so that
/// a report can say where the time went. The contributions add up to the loss, and the largest
/// comes first.
pub(super) fn of(usages: &[Usage], gpu_time: Total, kind: GpuTimeKind) -> Vec<Contribution> {
    let mut account = Vec::new();
    for usage in usages {
        let is_in_both = usage.baseline.calls != 0.0 && usage.cell.calls != 0.0;
        match usage.part.kind {
            PartKind::Copy if kind == GpuTimeKind::BusyTime => account.push(Contribution {
                loss: Loss::Copies {
                    benchmark: usage.comparison.benchmark.clone(),
                },
                baseline_ns: usage.baseline.nanoseconds,
                lost_ns: usage.lost_ns(),
            }),
            PartKind::Kernel if is_in_both => account.extend(of_kernel(usage, usages)),
            _ => {}
        }
    }
    account.extend(of_replaced_kernels(usages));
    if kind == GpuTimeKind::BusyTime {
        account.push(of_overlap(usages, gpu_time, &account));
    }
    account.sort_by(|one, other| other.lost_ns.total_cmp(&one.lost_ns));
    account
}

/// The contributions of a kernel that both cells launch.
///
/// If both launch it alike, all its loss is one of speed. Otherwise, speed accounts for what the
/// baseline's launches would have lost, and the rest is put down to the change in launches.
fn of_kernel(kernel: &Usage, all_usages: &[Usage]) -> Vec<Contribution> {
    let benchmark = &kernel.comparison.benchmark;
    let baseline_ns = kernel.baseline.nanoseconds;
    let speed = |lost_ns| Contribution {
        loss: Loss::Speed {
            benchmark: benchmark.clone(),
        },
        baseline_ns,
        lost_ns,
    };
    if is_launched_alike(kernel, all_usages) {
        return vec![speed(kernel.lost_ns())];
    }
    let lost_by_speed = kernel
        .comparison
        .ratio()
        .map_or(0.0, |ratio| baseline_ns * (ratio - 1.0));
    let launches = Contribution {
        loss: Loss::Launches {
            benchmark: benchmark.clone(),
        },
        baseline_ns: 0.0,
        lost_ns: kernel.lost_ns() - lost_by_speed,
    };
    vec![launches, speed(lost_by_speed)]
}

/// Whether both cells launch a kernel equally often, in all and at each size of grid and block.
/// Only then can all the time that it lost be put down to its speed.
fn is_launched_alike(kernel: &Usage, all_usages: &[Usage]) -> bool {
    let has_equal_calls = |usage: &Usage| usage.baseline.calls == usage.cell.calls;
    let prefix = format!("{}/", kernel.comparison.benchmark);
    let mut shapes = all_usages.iter().filter(|usage| {
        usage.part.kind == PartKind::Shape && usage.comparison.benchmark.starts_with(&prefix)
    });
    has_equal_calls(kernel) && shapes.all(has_equal_calls)
}

/// One contribution for all the kernels that only one of the cells launches, if there are any. They
/// have no counterparts to be compared with, so the time lost is that of all the new ones less that
/// of all the old.
fn of_replaced_kernels(usages: &[Usage]) -> Option<Contribution> {
    let old = usage::kernels_only_in(usages, Side::Baseline);
    let new = usage::kernels_only_in(usages, Side::Cell);
    if old.is_empty() && new.is_empty() {
        return None;
    }
    // An empty `sum` is -0.0, which a report would show with its sign.
    let baseline_ns = old
        .iter()
        .fold(0.0, |sum, usage| sum + usage.baseline.nanoseconds);
    let cell_ns = new
        .iter()
        .fold(0.0, |sum, usage| sum + usage.cell.nanoseconds);
    Some(Contribution {
        loss: Loss::Replaced {
            old: usage::names(&old),
            new: usage::names(&new),
        },
        baseline_ns,
        lost_ns: cell_ns - baseline_ns,
    })
}

/// The contribution of overlap, which is whatever the `others` leave unexplained. `gpu_time` counts
/// work that runs side by side once, so overlap is a negative time against the sum of the parts.
fn of_overlap(usages: &[Usage], gpu_time: Total, others: &[Contribution]) -> Contribution {
    let sum_of_parts: f64 = usages
        .iter()
        .filter(|usage| matches!(usage.part.kind, PartKind::Kernel | PartKind::Copy))
        .map(|usage| usage.baseline.nanoseconds)
        .sum();
    let explained: f64 = others.iter().map(|contribution| contribution.lost_ns).sum();
    Contribution {
        loss: Loss::Overlap,
        baseline_ns: gpu_time.baseline_ns - sum_of_parts,
        lost_ns: gpu_time.lost_ns - explained,
    }
}
