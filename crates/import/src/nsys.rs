//! Nsight Systems' summary of kernels: `nsys stats --report cuda_gpu_kern_sum --format csv`.

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use model::result::TIME_UNITS;

use crate::csv::{HEADER_LINES, SEPARATORS, numbers, reader};
use crate::imported::{Imported, Profile, Tool};

/// Its summaries of calls, copies and ranges name their columns otherwise.
const COLUMNS: [&str; 3] = ["total time", "instances", "name"];
/// Those of its summaries that have these columns too.
const OF_OTHER_SUMMARIES: [&str; 4] = ["category", "operation", "nvtx range", "style"];

/// `None` if it is no such file.
pub fn parse(text: &str) -> Option<Result<Imported>> {
    SEPARATORS.iter().find_map(|separator| {
        let mut rows = reader(text, *separator).into_records();
        let header = rows.by_ref().take(HEADER_LINES).flatten().find_map(|row| {
            let names = row.iter().map(|it| it.trim().to_lowercase()).collect_vec();
            let [total, count, name] =
                COLUMNS.map(|it| names.iter().position(|own| own.split(" (").next() == Some(it)));
            let is_other = names.iter().any(|it| OF_OTHER_SUMMARIES.contains(&it.as_str()));
            Some(([total?, count?, name?], names)).filter(|_| !is_other)
        })?;
        Some(read(header.0, &header.1, rows))
    })
}

fn read(
    columns: [usize; 3],
    names: &[String],
    rows: impl Iterator<Item = csv::Result<csv::StringRecord>>,
) -> Result<Imported> {
    let unit = names[columns[0]].split(['(', ')']).nth(1).unwrap_or("ns");
    let (_, scale) =
        TIME_UNITS.iter().find(|it| it.0 == unit).with_context(|| format!("`{unit}` is no unit of time"))?;
    let (mut profile, mut sum) = (Profile::default(), 0.0);
    for row in rows.filter_ok(|row| row.iter().any(|it| !it.trim().is_empty())) {
        let row = row?;
        let line = row.position().map_or(0, csv::Position::line);
        ensure!(
            row.len() == names.len(),
            "line {line} has {} fields, and the header {}",
            row.len(),
            names.len()
        );
        let [total, count, name] = columns.map(|it| row[it].trim());
        let ns = numbers::time(total, *scale).map_err(|why| anyhow!("on line {line}, `{total}` {why}"))?;
        let count = count.parse().ok().filter(|it| *it > 0);
        let (ns, count) = ns
            .zip(count)
            .with_context(|| format!("line {line} lacks a time or a whole number of instances"))?;
        profile.add(true, name, count, ns.into());
        sum += f64::from(ns);
    }
    ensure!(profile.has_kernels(), "it lists no kernel");
    Ok(profile.with_totals(Tool::Nsys, &[("gpu_time", sum)]))
}
