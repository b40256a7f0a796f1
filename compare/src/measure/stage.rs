//! Benchmarks that share their worker processes, and their part of a round.

use std::collections::{BTreeMap, HashMap};

use cuda_shim::{Metric, Process, Sample};
use itertools::Itertools;

use super::outputs::{Snapshot, Vault};
use super::pace::{self, Pace};
use super::sitting::{Seat, Sitting, Taken};
use super::{Bench, Stop, Wanted, groups};
use crate::bundle::Library;
use crate::design::{Cell, control_of};
use crate::result::{BYTES, Benchmark, Block, Conditions, NANOSECONDS, Run};

pub struct Stage<'a> {
    library: &'a Library,
    process: Process,
    benchmarks: Vec<&'a str>,
    paces: HashMap<&'a str, Pace>,
    /// Set for good once the GPU has failed to hold all the workers.
    crowded: bool,
    vault: Vault,
}

/// What each seat gave, by benchmark.
type Harvest<'a> = HashMap<&'a str, Vec<(String, Taken)>>;

impl<'a> Stage<'a> {
    /// One stage for all that can share a process, and one for each that cannot.
    pub fn of_library(library: &'a Library) -> Vec<Self> {
        let key = |(name, process): &(&'a String, &'a Process)| {
            (**process, (**process != Process::Shared).then_some(*name))
        };
        let stage = |((process, _), members): (_, Vec<(&'a String, _)>)| Self {
            library,
            process,
            benchmarks: members.into_iter().map(|(name, _)| name.as_str()).collect(),
            paces: HashMap::new(),
            crowded: false,
            vault: Vault::default(),
        };
        library.benchmarks.iter().into_group_map_by(key).into_iter().map(stage).collect()
    }

    fn active(&self, wanted: &Wanted) -> Vec<&'a str> {
        self.benchmarks.iter().copied().filter(|name| wanted.contains_key(*name)).collect()
    }

    pub fn hold(
        &mut self,
        bench: &Bench,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let design = &bench.bundle.manifest.design;
        let active = self.active(wanted);
        let works = |cell: &str| active.iter().any(|name| !run.benchmarks[*name].problems.contains_key(cell));
        let mut candidates = [&design.baseline].into_iter().chain(design.cells.iter().map(|cell| &cell.name));
        let Some(anchor) = candidates.find(|cell| works(cell)) else { return Ok(()) };
        let pairs = active.iter().flat_map(|name| &wanted[*name].pairs).copied().unique();
        let groups = groups::split(anchor, pairs.filter(|pair| pair.iter().all(|cell| works(cell))));

        self.vault.open_in(bench.scratch)?;
        for group in groups {
            let cells = group.into_iter().filter_map(|name| design.cell(name)).collect_vec();
            let mut places = cells.iter().map(|cell| (cell.name.clone(), *cell)).collect_vec();
            if design.cells.len() > 1 {
                places.push((control_of(anchor), cells[0]));
            }
            let harvest = match self.sit(bench, &places, wanted, run, seen) {
                Err(Stop::Crowded) => {
                    self.crowded = true;
                    self.sit(bench, &places, wanted, run, seen)
                }
                other => other,
            };
            for (name, taken) in harvest? {
                let runtimes =
                    taken.iter().filter_map(|(seat, taken)| Some((seat.clone(), taken.runtime?.to_string())));
                run.runtimes.extend(runtimes);
                let record = &mut run.benchmarks[name];
                add_blocks(record, run.rounds + 1, &taken);
                let snapshots: BTreeMap<String, Snapshot> =
                    taken.into_iter().map(|(seat, taken)| (seat, taken.snapshot)).collect();
                self.vault.compare(name, snapshots, design, record)?;
            }
            self.vault.tidy()?;
        }
        Ok(())
    }

    /// Every seat runs every active benchmark, so that all processes have the same past.
    fn sit(
        &mut self,
        bench: &Bench,
        places: &[(String, &Cell)],
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<Harvest<'a>, Stop> {
        let (mut places, mut active) = (places.to_vec(), self.active(wanted));
        fastrand::shuffle(&mut places);
        fastrand::shuffle(&mut active);
        let first_use = self.process == Process::FirstUse;
        let alone = self.crowded || bench.gpu.exclusive;
        let weight = |name: &&str| pace::weight(self.paces.get(*name), wanted[*name].need.as_ref());
        let total: f64 = active.iter().map(weight).sum();
        let shares = active.iter().map(|name| weight(name) / total).collect_vec();

        let mut harvest = Harvest::new();
        for together in places.chunks(if alone || first_use { 1 } else { places.len() }) {
            let seats = || together.iter().map(|(name, cell)| Seat::new(name.clone(), cell)).collect();
            if first_use && run.rounds == 0 {
                // An untimed process first fills the caches of files and of compiled PTX.
                let record = &mut run.benchmarks[active[0]];
                Sitting::new(bench, self.library, seats()).time(active[0], None, record, &mut self.vault)?;
            }
            let mut sitting = Sitting::new(bench, self.library, seats());
            for (name, share) in active.iter().zip(&shares) {
                let record = &mut run.benchmarks[*name];
                if !first_use && !self.paces.contains_key(name) {
                    let Some(pace) = sitting.size(name, record)? else { continue };
                    self.paces.insert(name, pace);
                }
                if alone && !first_use && places.len() > 1 {
                    let cause =
                        if bench.gpu.exclusive { "is in exclusive mode" } else { "could not hold them all" };
                    record
                        .note(format!("cells ran one after another, so drift cancels less: the GPU {cause}"));
                }
                let pace = self.paces.get(name).map(|pace| pace.narrowed(wanted[*name].need.as_ref()));
                let pace = pace.as_ref().map(|pace| (&pace.turn, pace.turns(*share)));
                harvest.entry(name).or_default().extend(sitting.time(name, pace, record, &mut self.vault)?);
            }
            bench.monitor.observe(seen);
            if !first_use {
                seen.cpu_taken =
                    seen.cpu_taken.into_iter().chain(sitting.contention.share()).reduce(f32::max);
            }
        }
        Ok(harvest)
    }
}

fn add_blocks(record: &mut Benchmark, round: u32, taken: &[(String, Taken)]) {
    for metric in Metric::ALL {
        let value = |sample: &Option<Sample>| {
            sample.as_ref().and_then(|it| it.get(&metric).copied()).unwrap_or(f64::NAN)
        };
        let block = Block::of(
            round,
            taken.iter().map(|(seat, taken)| (seat, taken.samples.iter().map(value).collect())),
        );
        if !block.turns.is_empty() {
            record
                .series(metric.name(), if metric == Metric::Memory { BYTES } else { NANOSECONDS })
                .add(block);
        }
    }
}
