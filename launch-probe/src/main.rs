//! Prints launch overhead beside execution time, for the built-in cell or any other.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use cuda_shim::{BUILT_IN_CELL, Fault, FaultKind, Metric};
use launch_probe::{Prober, driver, sizing};
use model::bundle::Process;
use model::units;
use serde::Serialize;
use statrs::statistics::{Data, Median};
use wildmatch::WildMatch;

const SIDE_BY_SIDE: [Metric; 3] = [Metric::Enqueue, Metric::Device, Metric::RoundTrip];
const TIME_PER_BENCHMARK: Duration = Duration::from_millis(200);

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

/// Times are in ns per operation.
#[derive(Default, Serialize)]
struct Row {
    name: String,
    enqueue: Option<f64>,
    device: Option<f64>,
    round_trip: Option<f64>,
    reason: Option<String>,
    #[serde(skip)]
    failed: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (status, error) = match load(&options) {
        Err(error) => (2, error),
        Ok((prober, names)) => match probe(prober, &names, options.format) {
            Err(error) => (4, error),
            Ok(()) => return ExitCode::SUCCESS,
        },
    };
    eprintln!("error: {error:#}");
    ExitCode::from(status)
}

fn load(options: &Options) -> Result<(Prober, Vec<String>)> {
    // The built-in cell is bytes in this executable, and the loader wants a file.
    let mut unpacked = tempfile::NamedTempFile::new()?;
    if options.cell.is_none() {
        ensure!(
            !BUILT_IN_CELL.is_empty(),
            "this launch-probe was built without nvcc, so it has no cell of its own. \
             Name one from a bundle (`cuda-compare build -o BUNDLE`), or build again with NVCC set"
        );
        unpacked.write_all(BUILT_IN_CELL)?;
    }
    let prober = Prober::load(options.cell.as_deref().unwrap_or(unpacked.path()))?;
    let wanted = WildMatch::new(&options.only);
    let names: Vec<String> = (prober.benchmarks().into_iter())
        .filter(|benchmark| benchmark.process == Process::Shared && wanted.matches(&benchmark.name))
        .map(|benchmark| benchmark.name)
        .collect();
    ensure!(
        !names.is_empty(),
        "no benchmark matches `{}`; those that need a process of their own take cuda-compare",
        options.only
    );
    Ok((prober, names))
}

fn probe(mut prober: Prober, names: &[String], format: Format) -> Result<()> {
    let build = prober.cell.build();
    let toolkit = build.compiler.map(|part| part.to_string()).join(".");
    let gpu = driver::gpus()
        .with_context(|| format!("cannot time the cell (nvcc {toolkit}, flags `{}`)", build.flags))?;
    let benchmarks = names.iter().map(|name| row(&mut prober, name)).collect();
    let runtime = prober.cell.runtime()?.number;
    let report = Report {
        schema: 1,
        gpu: gpu[0].name.clone(),
        toolkit,
        runtime: format!("{}.{}", runtime / 1000, runtime % 1000 / 10),
        host_compiler: build.host_compiler,
        flags: build.flags,
        benchmarks,
    };
    let printed = match format {
        Format::Text => text(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    std::io::stdout().write_all(printed.as_bytes())?;
    ensure!(!report.benchmarks.iter().any(|row| row.failed), "some benchmarks failed");
    Ok(())
}

fn row(prober: &mut Prober, name: &str) -> Row {
    let timed = time(prober, name).unwrap_or_else(|fault| Row {
        failed: fault.kind != FaultKind::Skipped,
        reason: Some(fault.message),
        ..Row::default()
    });
    Row { name: name.into(), ..timed }
}

fn time(prober: &mut Prober, name: &str) -> Result<Row, Fault> {
    let opened = prober.open(name)?;
    let blocked = opened.metrics.contains(&Metric::Device);
    let mut metrics = if blocked { SIDE_BY_SIDE.to_vec() } else { opened.metrics.clone() };
    let mut reason = None;
    let trial = match prober.cell.take_turn(&sizing::trial(metrics.clone())) {
        Err(fault) if fault.kind == FaultKind::BlockerTimedOut => {
            reason = Some(fault.message);
            metrics = sizing::unblocked(&metrics);
            prober.cell.take_turn(&sizing::trial(metrics.clone()))?
        }
        other => other?,
    };
    let turn = sizing::turn(&opened, metrics, sizing::call_ns(&opened, &trial));

    let mut samples: BTreeMap<Metric, Vec<f64>> = BTreeMap::new();
    let started = Instant::now();
    while started.elapsed() < TIME_PER_BENCHMARK {
        for (metric, value) in prober.cell.take_turn(&turn)? {
            samples.entry(metric).or_default().push(value);
        }
    }
    prober.cell.verify()?;
    prober.cell.close()?;
    let [enqueue, device, round_trip] =
        SIDE_BY_SIDE.map(|metric| samples.remove(&metric).map(|values| Data::new(values).median()));
    Ok(Row { enqueue, device, round_trip, reason, ..Row::default() })
}

fn text(report: &Report) -> String {
    let Report { gpu, toolkit, runtime, host_compiler, flags, .. } = report;
    let flags = if flags.is_empty() { "none" } else { flags };
    let width = report.benchmarks.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
    let line = |name: &str, [enqueue, device, round_trip]: [String; 3], reason: &str| {
        format!("{name:width$}  {enqueue:>10}  {device:>10}  {round_trip:>10}  {reason}")
            .trim_end()
            .to_owned()
    };
    let mut lines = vec![
        format!("{gpu}; nvcc {toolkit}, runtime {runtime}, host compiler {host_compiler}; flags: {flags}\n"),
        line("", SIDE_BY_SIDE.map(|metric| metric.name().into()), ""),
    ];
    for row in &report.benchmarks {
        let times = [row.enqueue, row.device, row.round_trip].map(|ns| ns.map_or("-".into(), units::time));
        lines.push(line(&row.name, times, row.reason.as_deref().unwrap_or_default()));
    }
    lines.join("\n") + "\n"
}
