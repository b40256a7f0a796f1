//! Benchmarks that share their worker processes, and their part of a round.

mod contention;
mod elements;
mod groups;
mod lodging;
mod outputs;
mod workers;

use std::collections::{BTreeMap, HashMap};

use cuda_shim::{Metric, Sample};
use itertools::Itertools;
use model::bundle::{Library, Process};
use model::cell::{CellId, Participant};
use model::result::{BYTES, Benchmark, Block, Conditions, NANOSECONDS, Run};

use super::pace::{self, Pace};
use super::round::{self, Runner};
use crate::measure::round::{Site, Stop};
use crate::measure::wanted::Wanted;
pub use elements::close;
use lodging::{Lodging, Place};
use outputs::{OutputStore, Snapshot};
use workers::{Samples, Workers};

pub struct LibraryRunner<'a> {
    library: &'a Library,
    process: Process,
    benchmarks: Vec<&'a str>,
    paces: HashMap<&'a str, Pace>,
    /// The cheapest that has not failed.
    lodging: Lodging,
    store: OutputStore,
}

/// What each member gave, by benchmark.
type Gathered<'a> = HashMap<&'a str, Vec<(Participant, Samples)>>;

impl<'a> LibraryRunner<'a> {
    /// One stage for all that can share a process, and one for each that cannot.
    pub fn all(library: &'a Library) -> Vec<Self> {
        let key = |(name, process): &(&'a String, &'a Process)| {
            (**process, (**process != Process::Shared).then_some(*name))
        };
        let stage = |((process, _), members): (_, Vec<(&'a String, _)>)| Self {
            library,
            process,
            benchmarks: members.into_iter().map(|(name, _)| name.as_str()).collect(),
            paces: HashMap::new(),
            lodging: if process == Process::Shared {
                Lodging::Shared { has_worked: false }
            } else {
                Lodging::Apart
            },
            store: OutputStore::default(),
        };
        library.benchmarks.iter().into_group_map_by(key).into_iter().map(stage).collect()
    }

    fn active(&self, wanted: &Wanted) -> Vec<&'a str> {
        self.benchmarks.iter().copied().filter(|name| wanted.contains_key(*name)).collect()
    }
}

impl Runner for LibraryRunner<'_> {
    fn hold(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let design = &site.bundle.manifest.design;
        let active = self.active(wanted);
        let works =
            |cell: &CellId| active.iter().any(|name| !run.benchmarks[*name].problems.contains_key(cell));
        let Some(anchor) = round::anchor(design, |cell| works(&cell.id)) else { return Ok(()) };
        let pairs = active.iter().flat_map(|name| &wanted[*name].pairs).copied().unique();
        let groups = groups::split(&anchor.id, pairs.filter(|pair| pair.iter().all(|cell| works(cell))));

        self.store.open_in(site.scratch)?;
        if groups.len() > 1 {
            self.stop_sharing();
        }
        for group in groups {
            let places =
                round::participants(design, anchor, group.into_iter().filter_map(|id| design.cell(id)));
            let (gathered, lodging) = self.gather(site, &places, wanted, run, seen)?;
            for (name, taken) in gathered {
                let runtimes = taken
                    .iter()
                    .filter_map(|(member, taken)| Some((member.clone(), taken.runtime?.to_string())));
                run.runtimes.extend(runtimes);
                let record = &mut run.benchmarks[name];
                add_blocks(record, run.rounds + 1, lodging, &taken);
                let snapshots: BTreeMap<Participant, Snapshot> =
                    taken.into_iter().map(|(member, taken)| (member, taken.snapshot)).collect();
                self.store.compare(name, snapshots, design, record)?;
            }
            self.store.tidy()?;
        }
        Ok(())
    }
}

impl<'a> LibraryRunner<'a> {
    /// Runs a group in the cheapest way that works.
    fn gather(
        &mut self,
        site: &Site,
        places: &[Place],
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(Gathered<'a>, Lodging), Stop> {
        loop {
            let lodging = self.choose_lodging(site, places, run.rounds + 1);
            match self.run_together(site, places, lodging, wanted, run, seen) {
                Err(Stop::Crowded) if lodging.is_shared() => self.stop_sharing(),
                Err(Stop::Crowded) => self.lodging = Lodging::OneAfterAnother,
                Err(other) => return Err(other),
                Ok(gathered) => {
                    // Cells in one process may draw their inputs from one generator, such as `rand`.
                    let repeats = gathered.iter().all(|(name, taken)| {
                        self.store.is_repeated(name, taken.iter().map(|(member, it)| (member, &it.snapshot)))
                    });
                    if !repeats {
                        self.stop_sharing();
                    } else if lodging.is_shared() {
                        self.lodging = Lodging::Shared { has_worked: true };
                    }
                    if repeats || lodging != (Lodging::Shared { has_worked: false }) {
                        return Ok((gathered, lodging));
                    }
                }
            }
        }
    }

    fn choose_lodging(&mut self, site: &Site, places: &[Place], round: u32) -> Lodging {
        let has_host_times = self.paces.values().any(|pace| pace.turn.metrics != [Metric::Device]);
        match self.lodging {
            _ if site.gpu.exclusive => Lodging::OneAfterAnother,
            Lodging::Shared { .. } if !judge::rounds_to_share(has_host_times).contains(&round) => {
                Lodging::Apart
            }
            Lodging::Shared { has_worked: false } if !lodging::can_share(site, self.library, places) => {
                self.stop_sharing();
                Lodging::Apart
            }
            cheapest => cheapest,
        }
    }

    fn stop_sharing(&mut self) {
        if self.lodging.is_shared() {
            self.lodging = Lodging::Apart;
        }
    }

    /// Every member sets every active benchmark up, so that all processes have the same past.
    fn run_together(
        &mut self,
        site: &Site,
        places: &[Place],
        lodging: Lodging,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<Gathered<'a>, Stop> {
        let mut active = self.active(wanted);
        fastrand::shuffle(&mut active);
        let first_use = self.process == Process::FirstUse;
        let alone = lodging == Lodging::OneAfterAnother;
        let design = &site.bundle.manifest.design;
        let weight = |name: &&str| pace::weight(design, name, &run.benchmarks[*name], &wanted[*name].metrics);
        let weights = active.iter().map(weight).collect_vec();

        let mut gathered = Gathered::new();
        for together in places.chunks(if alone || first_use { 1 } else { places.len() }) {
            if first_use && run.rounds == 0 {
                // An untimed process first fills the caches of files and of compiled PTX.
                let record = &mut run.benchmarks[active[0]];
                Workers::new(site, self.library, together, lodging).time(
                    active[0],
                    None,
                    record,
                    &mut self.store,
                )?;
            }
            let mut workers = Workers::new(site, self.library, together, lodging);
            for (name, weight) in active.iter().zip(&weights) {
                let record = &mut run.benchmarks[*name];
                if !first_use && !self.paces.contains_key(name) {
                    let Some(pace) = workers.size(name, record)? else { continue };
                    self.paces.insert(name, pace);
                }
                if alone && !first_use && places.len() > 1 {
                    let cause =
                        if site.gpu.exclusive { "is in exclusive mode" } else { "could not hold them all" };
                    record
                        .note(format!("cells ran one after another, so drift cancels less: the GPU {cause}"));
                }
                let pace = self.paces.get(name).map(|pace| pace.narrowed(&wanted[*name].metrics));
                let pace = pace.as_ref().map(|pace| (&pace.turn, pace.turns(*weight, weights.iter().sum())));
                let is_anchor =
                    |cell: &CellId| places.iter().any(|(it, _)| it.is_control && it.cell == *cell);
                workers.rest(|cell| !wanted[*name].has(cell) && !is_anchor(cell));
                gathered.entry(name).or_default().extend(workers.time(
                    name,
                    pace,
                    record,
                    &mut self.store,
                )?);
            }
            site.monitor.observe(seen);
            if !first_use {
                seen.cpu_taken =
                    seen.cpu_taken.into_iter().chain(workers.contention.share()).reduce(f32::max);
            }
        }
        Ok(gathered)
    }
}

fn add_blocks(record: &mut Benchmark, round: u32, lodging: Lodging, taken: &[(Participant, Samples)]) {
    for metric in Metric::ALL {
        let value = |sample: &Option<Sample>| {
            sample.as_ref().and_then(|it| it.get(&metric).copied()).unwrap_or(f64::NAN)
        };
        let block = Block::of(
            round,
            taken.iter().map(|(member, taken)| (member, taken.samples.iter().map(value).collect())),
        );
        if !block.turns.is_empty() {
            record
                .series(metric.name().into(), if metric == Metric::Memory { BYTES } else { NANOSECONDS })
                .add(Block { in_one_process: lodging.is_shared(), ..block });
        }
    }
}
