//! `doctor`: what this machine can do, and whether the timers give known answers on it.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use judge::{Judgement, USUAL_NOISE};
use launch_probe::driver;
use model::bundle::Manifest;
use model::cuda::{Gpu, Version};
use model::error::bad_input;
use model::metric::Metric;
use model::units::{self, time};
use report::layout::wrap;
use toolkits::Store;

use super::exit::Exit;
use super::options::Measuring;
use super::output::print_lines;
use super::setup;
use crate::build;
use crate::bundle::Bundle;
use crate::experiment::Experiment;
use crate::matrix::Matrix;
use crate::plan::{self, Request};

const EMPTY: &str = model::probes::EMPTY_LAUNCH;
const LONG: &str = "work/length/us=100";
const LONG_NS: f64 = 100_000.0;

#[derive(Args)]
pub struct Doctor {
    /// A bundle of the standard probes to check the timers with [default: build what is needed]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    measuring: Measuring,
}

impl Doctor {
    pub(super) fn run(&self, store: &Store) -> Result<Exit> {
        let (gpus, cache) = (driver::gpus(), store.cache_dir().display());
        let mut lines =
            vec![format!("cuda-compare {}, with its cache in {cache}", env!("CARGO_PKG_VERSION"))];
        lines.push("Toolkits (`toolkits list` shows those that can be fetched):".into());
        lines.extend(setup::installed(store));
        lines.push("GPUs:".into());
        match &gpus {
            Ok(gpus) => lines.extend(gpus.iter().flat_map(|gpu| wrap("  ", &describe(gpu)))),
            Err(no_gpu) => lines.push(format!("  {no_gpu}")),
        }
        print_lines(lines)?;
        let Ok(gpus) = gpus else {
            let can = "This machine can build bundles and report on results. It cannot measure, so the timers were not checked.";
            return print_lines(wrap("", can)).map(|()| Exit::Done);
        };

        let (gpus, scratch) = (self.measuring.choose(gpus)?, tempfile::tempdir()?);
        let experiment = self.experiment(store, &gpus, &scratch.path().join("bundle"))?;
        let Some(record) = experiment.measure(&gpus)? else { return Ok(Exit::Interrupted) };
        let judgement = judge::judge(&[record], USUAL_NOISE);

        let mut lines = vec!["Timers:".to_owned()];
        let checks = judgement
            .timings
            .iter()
            .map(|timing| &timing.gpu)
            .unique()
            .filter_map(|gpu| check(&judgement, gpu));
        let checks = checks.flatten().collect_vec();
        lines.extend(
            checks
                .iter()
                .flat_map(|(passed, text)| wrap(if *passed { "  ok      " } else { "  FAILED  " }, text)),
        );
        lines.extend(judgement.problems.iter().flat_map(|group| wrap("  FAILED  ", group.problem.reason())));
        lines.extend(judgement.notes.iter().flat_map(|note| wrap("  note    ", note)));
        let sound =
            !checks.is_empty() && checks.iter().all(|(passed, _)| *passed) && judgement.problems.is_empty();
        lines.push(match sound {
            true => "This machine can measure.".into(),
            false => {
                "The timers cannot be trusted here. Stop other work on the GPU and the CPUs, and try again."
                    .into()
            }
        });
        print_lines(lines)?;
        Ok(if sound { Exit::Done } else { Exit::Failed })
    }

    /// One cell, with only the two probes whose answers are known.
    fn experiment(&self, store: &Store, gpus: &[Gpu], folder: &std::path::Path) -> Result<Experiment> {
        let probes = [EMPTY, LONG].map(String::from);
        let beside = std::env::current_exe().ok().and_then(|path| Some(path.parent()?.to_owned()));
        let bundle = match self.bundle.clone().or(beside.filter(|folder| Bundle::is_at(folder))) {
            Some(path) => Bundle::open(&path)?,
            None => {
                let matrix = Matrix::built_in()?;
                let mut request = Request { only: probes.to_vec(), ..Request::of(&matrix) };
                let usable = |toolkit: &toolkits::Toolkit| {
                    let driver =
                        |gpu: &Gpu| toolkit.version.major <= Version::from_number(gpu.driver_cuda).major;
                    gpus.iter().all(|gpu| toolkit.archs.contains(&gpu.sm) && driver(gpu))
                };
                let installed = store.installed().into_iter().find(usable);
                request.toolkits.splice(0..0, installed.map(|it| (it.nvcc.display().to_string(), None)));
                request.toolkits.truncate(1);
                request.flag_sets.truncate(1);
                build::build(&plan::plan(&request, store, gpus)?, store, folder)?
            }
        };
        let mut experiment = Experiment::new(bundle, &self.measuring.overrides())?;
        // A batch's first launch is its dearest, so both probes get the batch that suits the long one.
        experiment.schedule.largest_batch = Some(8);
        let Manifest { design, contents, .. } = &mut experiment.bundle.manifest;
        design.cells.retain(|cell| cell.id == design.baseline);
        contents.narrow(&[], &probes);
        if !probes.iter().all(|probe| contents.benchmarks().contains(probe))
            && contents.failures().next().is_none()
        {
            return Err(bad_input!(
                "the bundle lacks {EMPTY} or {LONG}; name one that has the standard probes"
            ));
        }
        Ok(experiment)
    }
}

fn describe(gpu: &Gpu) -> String {
    let (memory, cuda) = (units::bytes(gpu.memory_bytes as f64), Version::from_number(gpu.driver_cuda));
    let mode = if gpu.exclusive { "; in exclusive mode, so cells will run one after another" } else { "" };
    format!("{}: {}, sm_{}, {memory}, with a driver for CUDA {cuda}{mode}", gpu.index, gpu.name, gpu.sm)
}

/// Each check, and whether it passed.
fn check(judgement: &Judgement, gpu: &Option<String>) -> Option<[(bool, String); 2]> {
    let value = |benchmark: &str, metric: Metric| {
        let mut timings = judgement.timings.iter();
        timings
            .find(|it| it.gpu == *gpu && it.benchmark == benchmark && it.metric == metric)
            .map(|it| it.value)
    };
    let known = |what: &str, found: f64, expected: f64, source: &str, tolerance: f64| {
        let (within, off) = (100.0 * tolerance, model::quantity::change(found / expected));
        let text = format!(
            "{what} of a 100 µs kernel is {}: {off} from {source}, {} (limit {within}%)",
            time(found),
            time(expected)
        );
        ((found / expected - 1.0).abs() <= tolerance, text)
    };
    Some([
        known(
            "enqueue",
            value(LONG, Metric::Enqueue)?,
            value(EMPTY, Metric::Enqueue)?,
            "an empty one's",
            0.10,
        ),
        known(
            "device",
            value(LONG, Metric::Device)?,
            LONG_NS + value(EMPTY, Metric::Device)?,
            "that plus a launch",
            0.03,
        ),
    ])
}
