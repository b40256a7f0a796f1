//! Benchmarks that share their worker processes, and their part of a round.

use std::collections::{BTreeMap, HashMap};

use cuda_shim::{Metric, Sample};
use itertools::Itertools;
use model::bundle::{Library, Process};
use model::cell::{CellId, Participant};
use model::probes;
use model::result::{BYTES, Benchmark, Block, Conditions, NANOSECONDS, Run};

use super::contention::Contention;
use super::groups;
use super::lodging::{self, Lodging, Place};
use super::outputs::{OutputStore, Snapshot};
use super::workers::{Samples, Workers};
use crate::measure::pace::{Allowance, Pace};
use crate::measure::round::{self, Site, Stop};
use crate::measure::wanted::Wanted;

pub struct Suite<'a> {
    /// Timed once, as each process starts.
    first_use: Option<(&'a Library, &'a str)>,
    library: &'a Library,
    /// Timed in turns.
    repeated: Vec<&'a str>,
    paces: HashMap<&'a str, Pace>,
    /// The cheapest that has not failed.
    lodging: Lodging,
    store: OutputStore,
    contention: Contention,
}

/// What each member gave, by benchmark.
type Gathered<'a> = HashMap<&'a str, Vec<(Participant, Samples)>>;

/// Those that run together in one round, and what they are to time.
#[derive(Clone, Copy)]
struct Group<'a> {
    site: &'a Site<'a>,
    places: &'a [Place<'a>],
    wanted: &'a Wanted<'a>,
    allowance: &'a Allowance<'a>,
}

impl<'a> Suite<'a> {
    /// For each library, one for all that can share a process, and one for each that cannot.
    pub fn all(libraries: &'a [Library]) -> Vec<Self> {
        let key = |(name, process): &(&'a String, &'a Process)| {
            (**process, (**process != Process::Shared).then_some(*name))
        };
        let mut suites = Vec::new();
        for library in libraries {
            for ((process, _), members) in library.benchmarks.iter().into_group_map_by(key) {
                suites.push(Self::new(library, process, members.iter().map(|it| it.0.as_str()).collect()));
            }
        }
        Self::join_first_launch(&mut suites);
        suites
    }

    fn new(library: &'a Library, process: Process, mut benchmarks: Vec<&'a str>) -> Self {
        Self {
            first_use: benchmarks.pop_if(|_| process == Process::FirstUse).map(|name| (library, name)),
            library,
            repeated: benchmarks,
            paces: HashMap::new(),
            lodging: match process {
                Process::Shared => Lodging::Shared { has_worked: false },
                Process::Own | Process::FirstUse => Lodging::Apart,
            },
            store: OutputStore::default(),
            contention: Contention::default(),
        }
    }

    /// That probe leaves nothing but a context, which the others can use. A user's first use may leave anything.
    fn join_first_launch(suites: &mut Vec<Self>) {
        let is_guest = |it: &Self| it.first_use.is_some_and(|(_, name)| name == probes::FIRST_LAUNCH);
        let Some(guest) = suites.iter().position(is_guest) else { return };
        // With the same cells, so that one control serves both.
        let is_host = |it: &Self| {
            it.library.name == probes::MAIN_LIBRARY
                && it.lodging.is_shared()
                && it.library.paths.keys().eq(suites[guest].library.paths.keys())
        };
        if let Some(host) = suites.iter().position(is_host) {
            suites[host].first_use = suites[guest].first_use;
            suites.remove(guest);
        }
    }

    fn first_use(&self, wanted: &Wanted) -> Option<(&'a Library, &'a str)> {
        self.first_use.filter(|(_, name)| wanted.contains_key(*name))
    }

    pub fn repeated(&self, wanted: &Wanted) -> Vec<&'a str> {
        self.repeated.iter().copied().filter(|name| wanted.contains_key(*name)).collect()
    }

    pub fn hold(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        allowance: &Allowance,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let design = &site.bundle.manifest.design;
        let mut active = self.repeated(wanted);
        active.extend(self.first_use(wanted).map(|(_, name)| name));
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
            let (gathered, lodging) =
                self.gather(&Group { site, places: &places, wanted, allowance }, run, seen)?;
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

    /// Runs a group in the cheapest way that works.
    fn gather(
        &mut self,
        group: &Group,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(Gathered<'a>, Lodging), Stop> {
        loop {
            let lodging = self.choose_lodging(group, run.rounds + 1);
            match self.run_together(group, lodging, run, seen) {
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

    fn choose_lodging(&mut self, &Group { site, places, wanted, .. }: &Group, round: u32) -> Lodging {
        let has_host_times = self.paces.values().any(|pace| pace.turn.metrics != [Metric::Device]);
        match self.lodging {
            _ if site.gpu.exclusive => Lodging::OneAfterAnother,
            Lodging::Shared { .. } if self.first_use(wanted).is_some() => Lodging::Apart,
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
        &Group { site, places, wanted, allowance }: &Group,
        lodging: Lodging,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<Gathered<'a>, Stop> {
        let mut repeated = self.repeated(wanted);
        fastrand::shuffle(&mut repeated);
        let alone = lodging == Lodging::OneAfterAnother;

        let mut gathered = Gathered::new();
        for together in places.chunks(if alone || self.repeated.is_empty() { 1 } else { places.len() }) {
            let mut workers = Workers::new(site, self.library, together, lodging);
            workers.contention = self.contention;
            if let Some((library, name)) = self.first_use(wanted) {
                let record = &mut run.benchmarks[name];
                if run.rounds == 0 {
                    // An untimed process first fills the caches of files and of compiled PTX.
                    Workers::new(site, library, together, lodging).time_first_use(
                        name,
                        record,
                        &mut self.store,
                    )?;
                }
                workers.turn_to(library);
                gathered.entry(name).or_default().extend(workers.time_first_use(
                    name,
                    record,
                    &mut self.store,
                )?);
            }
            for name in &repeated {
                workers.turn_to(self.library);
                let record = &mut run.benchmarks[*name];
                if !self.paces.contains_key(name) {
                    let Some(pace) = workers.size(name, record)? else { continue };
                    self.paces.insert(name, pace);
                }
                if alone && places.len() > 1 {
                    let cause =
                        if site.gpu.exclusive { "is in exclusive mode" } else { "could not hold them all" };
                    record
                        .note(format!("cells ran one after another, so drift cancels less: the GPU {cause}"));
                }
                let pace = self.paces[name].narrowed(&wanted[*name].metrics);
                let is_anchor =
                    |cell: &CellId| places.iter().any(|(it, _)| it.is_control && it.cell == *cell);
                workers.rest(|cell| !wanted[*name].has(cell) && !is_anchor(cell));
                let taken =
                    workers.time(name, &pace.turn, allowance.turns(name, &pace), record, &mut self.store)?;
                gathered.entry(name).or_default().extend(taken);
            }
            site.monitor.observe(seen);
            self.contention = workers.contention;
            seen.cpu_taken = seen.cpu_taken.into_iter().chain(self.contention.take_share()).reduce(f32::max);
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
