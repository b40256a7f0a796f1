//! The bar chart of where a program's time goes in each of two cells.

use indexmap::IndexMap;
use judge::{Attribution, Loss};

use super::MOST_ROWS;
use super::parts::{idle_time, label};
use crate::document::{BarChart, BarPair};

/// The chart of where a program's time goes in the baseline and in the cell: its longest kernels
/// and copies, the sum of the others, and the time in which the GPU is idle.
pub fn chart(attribution: &Attribution) -> Option<BarChart> {
    let mut bars = gpu_work(attribution);
    let longer = |pair: &BarPair| pair.baseline_ns.max(pair.cell_ns);
    bars.sort_by(|left, right| longer(right).total_cmp(&longer(left)));

    if bars.len() > MOST_ROWS {
        let rest = bars.split_off(MOST_ROWS);
        bars.push(BarPair {
            name: format!("{} more", rest.len()),
            baseline_ns: rest.iter().map(|pair| pair.baseline_ns).sum(),
            cell_ns: rest.iter().map(|pair| pair.cell_ns).sum(),
        });
    }
    if let Some(idle) = idle_time(attribution) {
        bars.push(BarPair {
            name: "idle".into(),
            baseline_ns: idle.baseline_ns,
            cell_ns: idle.baseline_ns + idle.lost_ns,
        });
    }
    if bars.is_empty() {
        return None;
    }
    Some(BarChart {
        baseline: attribution.baseline.clone(),
        cell: attribution.cell.clone(),
        bars,
    })
}

/// The time of each of a program's kernels and copies in both cells, as bars for its chart. The
/// judge's account of the lost time may have two entries for a kernel, one for its speed and one
/// for its launches, and these are added up.
fn gpu_work(attribution: &Attribution) -> Vec<BarPair> {
    let mut by_name: IndexMap<&str, BarPair> = IndexMap::new();
    for entry in &attribution.account {
        let name = match &entry.loss {
            Loss::Speed { benchmark }
            | Loss::Launches { benchmark }
            | Loss::Copies { benchmark } => label(benchmark, attribution),
            Loss::Replaced { .. } => "kernels in one cell only",
            // Time that is lost because less work runs side by side belongs to no one kernel.
            Loss::Overlap => continue,
        };
        let pair = by_name.entry(name).or_insert_with(|| BarPair {
            name: name.into(),
            ..BarPair::default()
        });
        pair.baseline_ns += entry.baseline_ns;
        pair.cell_ns = pair.cell_ns + entry.baseline_ns + entry.lost_ns;
    }
    by_name.into_values().collect()
}
