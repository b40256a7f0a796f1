//! Workers that are alive together and take turns, one benchmark at a time.

use std::time::Instant;

use cuda_shim::{Fault, FaultKind, Metric, Opened, Sample, Turn};
use itertools::Itertools;
use launch_probe::protocol::{Identity, OutputDigest, Request};
use launch_probe::{Placement, sizing};
use model::bundle::Library;
use model::cell::{Cell, CellId, Participant};
use model::cuda::Version;
use model::problem::Problem;
use model::result::Benchmark;
use serde::de::DeserializeOwned;

use super::contention::{Contention, Start};
use super::lodging::{Lodging, Place, Processes};
use super::outputs::{OutputStore, Snapshot};
use crate::interrupt;
use crate::measure::pace::Pace;
use crate::measure::round::{Site, Stop};

struct Member<'a> {
    name: &'a Participant,
    cell: &'a Cell,
    /// Whether it is still taking part in the current benchmark.
    playing: bool,
    /// Whether it takes no turns in it, since its comparisons are decided.
    resting: bool,
    taken: Samples,
}

/// What one member gave for one benchmark in one round.
#[derive(Default)]
pub struct Samples {
    /// `None` for a turn whose blocker timed out.
    pub samples: Vec<Option<Sample>>,
    pub snapshot: Snapshot,
    pub runtime: Option<Version>,
}

pub struct Workers<'a> {
    site: &'a Site<'a>,
    members: Vec<Member<'a>>,
    lodging: Lodging,
    processes: Processes<'a>,
    pub contention: Contention,
}

impl<'a> Workers<'a> {
    pub fn new(site: &'a Site<'a>, library: &'a Library, places: &'a [Place<'a>], lodging: Lodging) -> Self {
        let member = |(name, cell): &'a Place| Member {
            name,
            cell,
            playing: false,
            resting: false,
            taken: Samples::default(),
        };
        let (members, processes) =
            (places.iter().map(member).collect(), Processes::new(site, library, places, lodging));
        Self { site, members, lodging, processes, contention: Contention::default() }
    }

    pub fn turn_to(&mut self, library: &'a Library) {
        self.processes.turn_to(library);
    }

    pub fn rest(&mut self, is_decided: impl Fn(&CellId) -> bool) {
        self.members.iter_mut().for_each(|member| member.resting = is_decided(&member.cell.id));
    }

    /// Tries the benchmark out, to find a size of turn that suits every cell.
    pub fn size(&mut self, name: &str, record: &mut Benchmark) -> Result<Option<Pace>, Stop> {
        let Some(opened) = self.open(name, None, record)? else { return Ok(None) };
        let mut metrics = opened.metrics.clone();
        let mut trials = self.try_out(&sizing::trial(metrics.clone()), record)?;
        if trials.is_none() {
            record.note("it waits for the GPU, so launch and execution cannot be told apart, and it is timed as round_trip");
            metrics = sizing::unblocked(&metrics);
            trials = self.try_out(&sizing::trial(metrics.clone()), record)?;
        }
        let calls: Vec<f64> = trials.iter().flatten().map(|trial| sizing::call_ns(&opened, trial)).collect();
        // Sized for the fastest cell, unless that would make the slowest's turns far too long.
        let (fastest, slowest) =
            calls.iter().fold((f64::MAX, 0.0), |(low, high), ns| (ns.min(low), ns.max(high)));
        let mut turn = sizing::turn(&opened, metrics, fastest.max(slowest / 4.0));

        turn.batch = turn.batch.min(self.site.schedule.largest_batch.unwrap_or(u32::MAX));

        let cost = loop {
            let started = Instant::now();
            match self.try_out(&turn, record)? {
                Some(samples) => break started.elapsed() / samples.len().max(1) as u32,
                // One call fits behind the blocker and the batch does not, so the queue is full.
                None if turn.batch > 1 => turn.batch = turn.batch.div_ceil(4),
                None => break started.elapsed(),
            }
        };
        // In every cell, so that all have the same past. Work that could be blocked never waits.
        if turn.metrics.contains(&Metric::Device) {
            let launches = self.ask_all::<Vec<model::result::Launch>>(|_| Request::Launches, record)?;
            record.gpu_steps =
                launches.iter().map(|(_, all)| all.len() as f64 / opened.operations).reduce(f64::max);
            record.launches = launches.into_iter().flat_map(|(_, launches)| launches).unique().collect();
        }
        self.close(record)?;
        Ok((!calls.is_empty()).then_some(Pace { turn, cost }))
    }

    pub fn time(
        &mut self,
        name: &str,
        turn: &Turn,
        turns: u32,
        record: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<Vec<(Participant, Samples)>, Stop> {
        let Some(opened) = self.open(name, None, record)? else { return Ok(Vec::new()) };
        self.check(record, store, |snapshot| &mut snapshot.first)?;
        self.finish(&opened, turn, turns, record, store)
    }

    /// Each process starts only once the one before is done, so that it has the driver to itself.
    pub fn time_first_use(
        &mut self,
        name: &str,
        record: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<Vec<(Participant, Samples)>, Stop> {
        let mut taken = Vec::new();
        for member in 0..self.members.len() {
            let Some(opened) = self.open(name, Some(member), record)? else { continue };
            taken.extend(self.finish(&opened, &sizing::trial(opened.metrics.clone()), 1, record, store)?);
        }
        Ok(taken)
    }

    /// Takes the open benchmark's turns, and closes it.
    fn finish(
        &mut self,
        opened: &Opened,
        turn: &Turn,
        turns: u32,
        record: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<Vec<(Participant, Samples)>, Stop> {
        (record.batch, record.bytes, record.items) = (Some(turn.batch), opened.bytes, opened.items);
        record.gpu_steps = opened.gpu_steps.or(record.gpu_steps);
        self.take_turns(turn, turns, record)?;
        self.check(record, store, |snapshot| &mut snapshot.last)?;
        self.close(record)?;

        let playing = self.members.iter_mut().filter(|member| member.playing && !member.resting);
        let finished = playing.map(|member| {
            // A lost turn may have stopped part-way, and so changed what the last launch leaves.
            member.taken.snapshot.turns = member.taken.samples.iter().all(Option::is_some).then_some(turns);
            (member.name.clone(), std::mem::take(&mut member.taken))
        });
        Ok(finished.collect())
    }

    fn open(
        &mut self,
        name: &str,
        only: Option<usize>,
        record: &mut Benchmark,
    ) -> Result<Option<Opened>, Stop> {
        for (index, member) in self.members.iter_mut().enumerate() {
            member.playing =
                only.is_none_or(|only| only == index) && !record.problems.contains_key(&member.cell.id);
            member.taken = Samples::default();
            if member.playing {
                self.processes.start(member.name)?;
            }
        }
        let library = self.processes.library();
        let opening = |cell: &Cell| Request::Open(library.name_in(&cell.id, name).unwrap_or(name).into());
        let opened: Vec<(usize, Opened)> = self.ask_all(opening, record)?;
        // Members are shuffled, and the answer must not depend on that.
        Ok(opened.into_iter().min_by_key(|(member, _)| self.members[*member].name).map(|(_, opened)| opened))
    }

    /// A sample from each member, or `None` if any one's blocker timed out twice running.
    fn try_out(&mut self, turn: &Turn, record: &mut Benchmark) -> Result<Option<Vec<Sample>>, Stop> {
        let mut samples = Vec::new();
        for member in self.playing() {
            let mut answer = self.ask(member, &Request::Turn(turn.clone()));
            if timed_out(&answer) {
                answer = self.ask(member, &Request::Turn(turn.clone()));
            }
            if timed_out(&answer) {
                return Ok(None);
            }
            samples.extend(self.settle(member, answer, record)?);
        }
        Ok(Some(samples))
    }

    fn take_turns(&mut self, turn: &Turn, turns: u32, record: &mut Benchmark) -> Result<(), Stop> {
        // On the workers' CPU, so that it never idles between turns. A first use has only one.
        let mut placement = Placement::new(self.site.cpu)?;
        let is_repeated = !turn.metrics.contains(&Metric::Cold);
        placement.pin(is_repeated)?;
        let request = Request::Turn(turn.clone());
        let start = Start::now(self.site.cpu, self.processes.ids()).filter(|_| is_repeated);
        for _ in 0..turns {
            let mut order = self.playing();
            order.retain(|member| !self.members[*member].resting);
            fastrand::shuffle(&mut order);
            for member in order {
                let answer = self.ask(member, &request);
                // Once can be a stall of the host; twice in a round is the work's doing.
                if timed_out(&answer) && self.members[member].taken.samples.iter().all(Option::is_some) {
                    record.note("the blocker timed out in some turns, which were left out");
                    self.members[member].taken.samples.push(None);
                } else if let Some(sample) = self.settle(member, answer, record)? {
                    self.members[member].taken.samples.push(Some(sample));
                }
            }
        }
        start.into_iter().for_each(|start| self.contention.add_since(start));
        Ok(())
    }

    fn check(
        &mut self,
        record: &mut Benchmark,
        store: &mut OutputStore,
        moment: fn(&mut Snapshot) -> &mut Vec<OutputDigest>,
    ) -> Result<(), Stop> {
        for (member, outputs) in self.ask_all::<Vec<OutputDigest>>(|_| Request::Check, record)? {
            for (index, output) in (0..).zip(&outputs) {
                if let Some(path) = store.vacancy(output) {
                    let saved = self.ask::<()>(member, &Request::SaveOutput { index, path });
                    if self.settle(member, saved, record)?.is_none() {
                        break;
                    }
                    store.holds(output);
                }
            }
            *moment(&mut self.members[member].taken.snapshot) = outputs;
        }
        Ok(())
    }

    /// Also has each worker prove what it is.
    fn close(&mut self, record: &mut Benchmark) -> Result<(), Stop> {
        for (member, identity) in self.ask_all::<Identity>(|_| Request::Close, record)? {
            let proof = prove(self.members[member].cell, &identity, self.site);
            self.members[member].taken.runtime = self.settle(member, proof, record)?;
        }
        Ok(())
    }

    fn playing(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|member| self.members[*member].playing).collect()
    }

    fn ask<T: DeserializeOwned>(&mut self, member: usize, request: &Request) -> Result<T, Fault> {
        let (worker, library) = self.processes.of(self.members[member].name).ok_or_else(gone)?;
        worker.ask(library, request)
    }

    /// For what is not timed, and so can happen in all workers at once.
    fn ask_all<T: DeserializeOwned>(
        &mut self,
        request: impl Fn(&Cell) -> Request,
        record: &mut Benchmark,
    ) -> Result<Vec<(usize, T)>, Stop> {
        let asked = self.playing();
        for Member { name, cell, .. } in asked.iter().map(|member| &self.members[*member]) {
            if let Some((worker, library)) = self.processes.of(name) {
                worker.send(library, &request(cell));
            }
        }
        let mut settled = Vec::new();
        for member in asked {
            let worker = self.processes.of(self.members[member].name).ok_or_else(gone);
            let answer = worker.and_then(|(worker, _)| worker.receive());
            settled.extend(self.settle(member, answer, record)?.map(|value| (member, value)));
        }
        Ok(settled)
    }

    /// A fault takes the member out of this benchmark for good, and leaves it in the others.
    fn settle<T>(
        &mut self,
        member: usize,
        answer: Result<T, Fault>,
        record: &mut Benchmark,
    ) -> Result<Option<T>, Stop> {
        if interrupt::interrupted() {
            return Err(Stop::Interrupted);
        }
        let fault = match answer {
            Ok(value) => return Ok(Some(value)),
            Err(fault) if fault.kind == FaultKind::NoRoom && self.members.len() > 1 => {
                return Err(Stop::Crowded);
            }
            Err(_) if self.lodging == (Lodging::Shared { has_worked: false }) => return Err(Stop::Crowded),
            Err(fault) => fault,
        };
        let (member, sound) = (&mut self.members[member], fault.kind == FaultKind::Skipped);
        let problem = match self.processes.of(member.name) {
            Some((worker, _)) => worker.problem(fault),
            None => Problem::failed(fault),
        };
        // A control is its cell run again, and so its fault is the cell's.
        record.problems.insert(member.cell.id.clone(), problem);
        member.playing = false;
        if self.lodging.is_shared() {
            return Err(Stop::Crowded);
        }
        if !sound {
            self.processes.end(member.name);
        }
        Ok(None)
    }
}

fn gone() -> Fault {
    Fault::failed("its worker is gone")
}

fn timed_out<T>(answer: &Result<T, Fault>) -> bool {
    matches!(answer, Err(fault) if fault.kind == FaultKind::BlockerTimedOut)
}

/// The runtime that the worker loaded, if it and the compiler are those that the cell stands for.
fn prove(cell: &Cell, found: &Identity, site: &Site) -> Result<Version, Fault> {
    let [major, minor, patch] = found.build.compiler;
    let compiler = Version { major, minor, patch: Some(patch) };
    let runtime = Version::from_number(found.runtime.number);
    let carried = found.runtime.path.canonicalize().is_ok_and(|path| path.starts_with(&site.bundle.root));
    let complaint = match &cell.toolchain {
        Some(asked) if !asked.compiler.matches(compiler) => {
            format!("nvcc {compiler} built it, not {}; check the toolkit's path and wrapper", asked.compiler)
        }
        Some(asked) if asked.runtime.release() != runtime.release() || !carried => format!(
            "it loaded runtime {runtime} from {}, not the bundle's {}; check LD_PRELOAD and any -cudart flag",
            found.runtime.path.display(),
            asked.runtime.release()
        ),
        _ => return Ok(runtime),
    };
    Err(Fault::failed(complaint))
}
