//! Prints launch overhead beside execution time, for the built-in cell or any other.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use cuda_shim::{BUILT_IN_CELL, Fault, FaultKind, Metric, Turn};
use launch_probe::{Prober, driver, sizing};
use model::bundle::Process;
use model::units;
use serde::Serialize;
use statrs::statistics::{Data, Median};
use wildmatch::WildMatch;

/// The metrics that are printed, in the order of their columns.
const COLUMNS: [Metric; 3] = [Metric::Enqueue, Metric::Device, Metric::RoundTrip];
const TIME_PER_BENCHMARK: Duration = Duration::from_millis(200);

/// The exit status if the cell cannot be loaded, or no benchmark matches.
const EXIT_BAD_INPUT: u8 = 2;
/// The exit status if there is no GPU, or a benchmark fails.
const EXIT_NOT_MEASURED: u8 = 4;

/// Prints what a kernel launch costs the host, beside what the kernel costs the GPU.
///
/// The figures are medians from one process on the first visible GPU. To compare builds, use
/// cuda-compare, which can tell a change from noise.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// A cell's library, such as BUNDLE/cells/12.4/default/probes.so [default: the built-in cell]
    cell: Option<PathBuf>,
    /// Time only the benchmarks that match
    #[arg(long, value_name = "GLOB", default_value = "*")]
    only: String,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// All that is printed.
#[derive(Serialize)]
struct Report {
    schema: u32,
    gpu: String,
    toolkit: String,
    runtime: String,
    host_compiler: String,
    flags: String,
    benchmarks: Vec<Row>,
}

/// The median times of one benchmark, in nanoseconds per operation.
#[derive(Default, Serialize)]
struct Row {
    name: String,
    enqueue: Option<f64>,
    device: Option<f64>,
    round_trip: Option<f64>,
    /// Why some or all of the times are missing.
    reason: Option<String>,
    #[serde(skip)]
    failed: bool,
}

/// Times the chosen benchmarks of one library, and prints their launch and execution times. Bad
/// input and a failure to measure have different exit statuses.
fn main() -> ExitCode {
    let options = Options::parse();
    let mut prober = match load_cell(options.cell.as_deref()) {
        Ok(prober) => prober,
        Err(error) => return fail(&error, EXIT_BAD_INPUT),
    };
    let names = match select_benchmarks(&prober, &options.only) {
        Ok(names) => names,
        Err(error) => return fail(&error, EXIT_BAD_INPUT),
    };
    match time_and_print(&mut prober, &names, options.format) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error, EXIT_NOT_MEASURED),
    }
}

/// Prints an error, and returns the status to exit with.
fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    eprintln!("error: {error:#}");
    ExitCode::from(status)
}

/// Loads the benchmarks that `launch-probe` is to time: a cell, or one toolkit's build of them as a
/// shared library. Without a `path`, it takes the cell that is built into this executable.
fn load_cell(path: Option<&Path>) -> Result<Prober> {
    // The built-in cell is bytes in this executable, and the loader wants a file.
    let mut unpacked = tempfile::NamedTempFile::new()?;
    if path.is_none() {
        ensure!(
            !BUILT_IN_CELL.is_empty(),
            "this launch-probe was built without nvcc, so it has no cell of its own. \
             Name one from a bundle (`cuda-compare build -o BUNDLE`), or build again with NVCC set"
        );
        unpacked.write_all(BUILT_IN_CELL)?;
    }
    Ok(Prober::load(path.unwrap_or(unpacked.path()))?)
}

/// The names of the benchmarks in the loaded library, `prober`, that match a glob. `launch-probe`
/// times everything in one process, so it leaves out those that need a fresh one. It is an error if
/// none is left.
fn select_benchmarks(prober: &Prober, glob: &str) -> Result<Vec<String>> {
    let wanted = WildMatch::new(glob);
    let names: Vec<String> = prober
        .benchmarks()
        .into_iter()
        .filter(|benchmark| benchmark.process == Process::Shared && wanted.matches(&benchmark.name))
        .map(|benchmark| benchmark.name)
        .collect();
    ensure!(
        !names.is_empty(),
        "no benchmark matches `{glob}`; those that need a process of their own take cuda-compare"
    );
    Ok(names)
}

/// Times the named benchmarks of the library that `prober` has loaded, and prints the report. If
/// any failed, that is an error, which comes after the report.
fn time_and_print(prober: &mut Prober, names: &[String], format: Format) -> Result<()> {
    let report = time_all(prober, names)?;
    let printed = match format {
        Format::Text => format_text(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    std::io::stdout().write_all(printed.as_bytes())?;
    ensure!(
        !report.benchmarks.iter().any(|row| row.failed),
        "some benchmarks failed"
    );
    Ok(())
}

/// Times the named benchmarks of the library that `prober` has loaded, on the first GPU. One that
/// fails or is skipped gets a row that says why.
fn time_all(prober: &mut Prober, names: &[String]) -> Result<Report> {
    let build = prober.cell.build();
    let [major, minor, patch] = build.compiler;
    let toolkit = format!("{major}.{minor}.{patch}");
    let gpus = driver::gpus().with_context(|| {
        format!(
            "cannot time the cell (nvcc {toolkit}, flags `{}`)",
            build.flags
        )
    })?;
    let benchmarks = names.iter().map(|name| row_for(prober, name)).collect();
    // The runtime gives a release such as 12.4 as the number 12040.
    let runtime = prober.cell.runtime()?.number;
    Ok(Report {
        schema: 1,
        gpu: gpus[0].name.clone(),
        toolkit,
        runtime: format!("{}.{}", runtime / 1000, runtime % 1000 / 10),
        host_compiler: build.host_compiler,
        flags: build.flags,
        benchmarks,
    })
}

/// Times one benchmark of the library that `prober` has loaded, for a row of the printed table. If
/// it fails or is skipped, the row gives the reason in place of times.
fn row_for(prober: &mut Prober, name: &str) -> Row {
    match time_benchmark(prober, name) {
        Ok(row) => row,
        Err(fault) => Row {
            name: name.into(),
            failed: fault.kind != FaultKind::Skipped,
            reason: Some(fault.message),
            ..Row::default()
        },
    }
}

/// Makes one row of the table that `launch-probe` prints when it is run by itself, for a quick look
/// at launch costs with no comparison. It times batches of the benchmark for a fixed time, runs the
/// benchmark's own checks, and gives the medians. `prober` holds the loaded library of benchmarks.
fn time_benchmark(prober: &mut Prober, name: &str) -> Result<Row, Fault> {
    let plan = open_and_plan(prober, name)?;
    let mut samples: BTreeMap<Metric, Vec<f64>> = BTreeMap::new();
    let started = Instant::now();
    while started.elapsed() < TIME_PER_BENCHMARK {
        for (metric, value) in prober.cell.take_turn(&plan.turn)? {
            samples.entry(metric).or_default().push(value);
        }
    }
    prober.cell.verify()?;
    prober.cell.close()?;

    let mut median = |metric| Some(Data::new(samples.remove(&metric)?).median());
    Ok(Row {
        name: name.into(),
        enqueue: median(Metric::Enqueue),
        device: median(Metric::Device),
        round_trip: median(Metric::RoundTrip),
        reason: plan.fallback_reason,
        failed: false,
    })
}

/// How to time an open benchmark.
struct Plan {
    turn: Turn,
    /// Why the turn measures only the round trip, if the blocker timed out.
    fallback_reason: Option<String>,
}

/// Opens a benchmark, and sizes its timed batches from one trial call. Launch and execution are
/// told apart by queueing the work behind a kernel that blocks the stream. Work that synchronises
/// cannot wait there, so its plan falls back to the round trip.
fn open_and_plan(prober: &mut Prober, name: &str) -> Result<Plan, Fault> {
    let opened = prober.open(name)?;
    let uses_blocker = opened.metrics.contains(&Metric::Device);
    let mut metrics = if uses_blocker {
        COLUMNS.to_vec()
    } else {
        opened.metrics.clone()
    };
    let mut fallback_reason = None;
    let trial = match prober.cell.take_turn(&sizing::trial(metrics.clone())) {
        Ok(sample) => sample,
        Err(fault) if fault.kind == FaultKind::BlockerTimedOut => {
            fallback_reason = Some(fault.message);
            metrics = sizing::unblocked(&metrics);
            prober.cell.take_turn(&sizing::trial(metrics.clone()))?
        }
        Err(fault) => return Err(fault),
    };
    Ok(Plan {
        turn: sizing::turn(&opened, metrics, sizing::call_ns(&opened, &trial)),
        fallback_reason,
    })
}

/// Lays out the report as a line about the build, followed by a table of the times.
fn format_text(report: &Report) -> String {
    let Report {
        gpu,
        toolkit,
        runtime,
        host_compiler,
        flags,
        ..
    } = report;
    let flags = if flags.is_empty() { "none" } else { flags };
    let mut text = format!(
        "{gpu}; nvcc {toolkit}, runtime {runtime}, host compiler {host_compiler}; flags: {flags}\n\n"
    );
    let name_lengths = report.benchmarks.iter().map(|row| row.name.chars().count());
    let name_width = name_lengths.max().unwrap_or(0);
    let headings = COLUMNS.map(|metric| metric.name().to_owned());
    text += &table_line("", name_width, headings, "");
    for row in &report.benchmarks {
        let times = [
            format_time(row.enqueue),
            format_time(row.device),
            format_time(row.round_trip),
        ];
        let reason = row.reason.as_deref().unwrap_or_default();
        text += &table_line(&row.name, name_width, times, reason);
    }
    text
}

/// Writes a time with its unit, or a dash if it was not measured.
fn format_time(ns: Option<f64>) -> String {
    ns.map_or("-".into(), units::time)
}

/// One line of the table, with its line break.
fn table_line(name: &str, name_width: usize, columns: [String; 3], reason: &str) -> String {
    let [enqueue, device, round_trip] = columns;
    let line =
        format!("{name:name_width$}  {enqueue:>10}  {device:>10}  {round_trip:>10}  {reason}");
    format!("{}\n", line.trim_end())
}
