//! The page's account of each run's machine and each cell's compilers.

use itertools::Itertools;
use maud::{Markup, html};
use model::cell::Cell;
use model::cuda::Version;
use model::result::{Conditions, Record, Run};
use model::units;

use super::markup;
use crate::document::{Column, Table};

pub fn render(records: &[Record]) -> Markup {
    let cells = records.iter().flat_map(|record| &record.design.cells).filter_map(cell_row).unique();
    let header = ["cell", "nvcc", "runtime", "host compiler", "targets", "flags and environment"];
    let table = Table { rows: cells.collect(), ..Table::default() }.with(Column::Text, header);
    html! {
        div.cards {
            @for record in records {
                @for run in &record.runs {
                    article { dl { @for (name, value) in run_facts(record, run) { dt { (name) } dd { (value) } } } }
                }
            }
        }
        @if !table.rows.is_empty() { (markup::table(&table)) }
    }
}

fn cell_row(cell: &Cell) -> Option<Vec<String>> {
    let built = cell.toolchain.as_ref()?;
    Some(vec![
        cell.id.to_string(),
        built.compiler.to_string(),
        built.runtime.to_string(),
        built.host_compiler.clone(),
        built.targets.iter().join(", "),
        cell.settings(),
    ])
}

fn run_facts(record: &Record, run: &Run) -> impl Iterator<Item = (&'static str, String)> {
    let (gpu, machine) = (run.gpu.as_ref(), run.machine.as_ref());
    let range = |read: fn(&Conditions) -> Option<u32>, unit: &str| {
        let (least, most) = run.conditions.iter().filter_map(read).minmax().into_option()?;
        Some(format!("{} {unit}", [least, most].iter().dedup().join(" to ")))
    };
    let facts = [
        ("GPU", gpu.map(|it| format!("{}, sm_{}, {}", it.name, it.sm, units::bytes(it.memory_bytes as f64)))),
        ("Multiprocessors", gpu.map(|it| it.multiprocessors.to_string())),
        ("Driver", machine.and_then(|it| it.driver.clone())),
        ("Driver's CUDA", gpu.map(|it| Version::from_number(it.driver_cuda).to_string())),
        ("GPU clock", range(|it| it.sm_mhz, "MHz")),
        ("Memory clock", range(|it| it.memory_mhz, "MHz")),
        ("Temperature", range(|it| it.celsius, "°C")),
        ("CPU", machine.map(|it| format!("{} × {}", it.cpus, it.cpu))),
        ("System", machine.map(|it| format!("{}, kernel {}", it.os, it.kernel))),
        ("Shard", run.shard.map(|shard| shard.to_string())),
        ("Started", run.started.clone()),
        ("Rounds", Some(run.rounds.to_string())),
        ("Source revision", record.contents.revision.clone()),
        ("cuda-compare", Some(record.format.tool.clone())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?)))
}
