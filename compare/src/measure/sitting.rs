//! Workers that are alive together and take turns, one benchmark at a time.

use std::time::Instant;

use cuda_shim::{Fault, FaultKind, Metric, Opened, Sample, Turn};
use itertools::Itertools;
use launch_probe::protocol::{Identity, OutputDigest, Request};
use launch_probe::{Placement, sizing};
use serde::de::DeserializeOwned;
use toolkits::Version;

use super::contention::{Contention, Start};
use super::outputs::{Snapshot, Vault};
use super::pace::Pace;
use super::{Bench, Stop};
use crate::bundle::Library;
use crate::design::Cell;
use crate::interrupt;
use crate::problem::Problem;
use crate::result::Benchmark;
use crate::worker::{Launch, Worker};

/// A cell, or its control, in a sitting.
pub struct Seat<'a> {
    pub name: String,
    pub cell: &'a Cell,
    worker: Option<Worker>,
    /// Whether it is still taking part in the current benchmark.
    playing: bool,
    taken: Taken,
}

/// What one seat gave for one benchmark in one round.
#[derive(Default)]
pub struct Taken {
    /// `None` for a turn whose gate timed out.
    pub samples: Vec<Option<Sample>>,
    pub snapshot: Snapshot,
    pub runtime: Option<Version>,
}

pub struct Sitting<'a> {
    bench: &'a Bench<'a>,
    library: &'a Library,
    seats: Vec<Seat<'a>>,
    pub contention: Contention,
}

impl<'a> Seat<'a> {
    pub fn new(name: String, cell: &'a Cell) -> Self {
        Self { name, cell, worker: None, playing: false, taken: Taken::default() }
    }
}

impl<'a> Sitting<'a> {
    pub fn new(bench: &'a Bench<'a>, library: &'a Library, seats: Vec<Seat<'a>>) -> Self {
        Self { bench, library, seats, contention: Contention::default() }
    }

    /// Tries the benchmark out, to find a size of turn that suits every cell.
    pub fn size(&mut self, name: &str, record: &mut Benchmark) -> Result<Option<Pace>, Stop> {
        let Some(opened) = self.open(name, record)? else { return Ok(None) };
        let mut metrics = opened.metrics.clone();
        let mut trials = self.try_out(&sizing::trial(metrics.clone()), record)?;
        if trials.is_none() {
            record.note("it waits for the GPU, so launch and execution cannot be told apart, and it is timed as round_trip");
            metrics = sizing::ungated(&metrics);
            trials = self.try_out(&sizing::trial(metrics.clone()), record)?;
        }
        let calls: Vec<f64> = trials.iter().flatten().map(|trial| sizing::call_ns(&opened, trial)).collect();
        // Sized for the fastest cell, unless that would make the slowest's turns far too long.
        let (fastest, slowest) =
            calls.iter().fold((f64::MAX, 0.0), |(low, high), ns| (ns.min(low), ns.max(high)));
        let mut turn = sizing::turn(&opened, metrics, fastest.max(slowest / 4.0));

        turn.batch = turn.batch.min(self.bench.bundle.manifest.largest_batch.unwrap_or(u32::MAX));

        let cost = loop {
            let started = Instant::now();
            match self.try_out(&turn, record)? {
                Some(samples) => break started.elapsed() / samples.len().max(1) as u32,
                // One call fits behind the gate and the batch does not, so the queue is full.
                None if turn.batch > 1 => turn.batch = turn.batch.div_ceil(4),
                None => break started.elapsed(),
            }
        };
        // In every cell, so that all have the same past. Work that passed the gate never waits.
        if turn.metrics.contains(&Metric::Device) {
            let launches = self.ask_all::<Vec<cuda_shim::Launch>>(&Request::Launches, record)?;
            record.gpu_steps =
                launches.iter().map(|(_, all)| all.len() as f64 / opened.operations).reduce(f64::max);
            record.launches = launches.into_iter().flat_map(|(_, launches)| launches).unique().collect();
        }
        self.close(record)?;
        Ok((!calls.is_empty()).then_some(Pace { turn, cost }))
    }

    /// Times the benchmark: at `pace` for so many turns, or with none, its first use.
    pub fn time(
        &mut self,
        name: &str,
        pace: Option<(&Turn, u32)>,
        record: &mut Benchmark,
        vault: &mut Vault,
    ) -> Result<Vec<(String, Taken)>, Stop> {
        let Some(opened) = self.open(name, record)? else { return Ok(Vec::new()) };
        let once = sizing::trial(opened.metrics.clone());
        let (turn, turns) = pace.unwrap_or((&once, 1));
        (record.batch, record.bytes, record.items) = (Some(turn.batch), opened.bytes, opened.items);
        record.gpu_steps = opened.gpu_steps.or(record.gpu_steps);
        if pace.is_some() {
            self.check(record, vault, |snapshot| &mut snapshot.first)?;
        }
        self.take_turns(turn, turns, record)?;
        self.check(record, vault, |snapshot| &mut snapshot.last)?;
        self.close(record)?;

        let playing = self.seats.iter_mut().filter(|seat| seat.playing);
        let finished = playing.map(|seat| {
            // A lost turn may have stopped part-way, and so changed what the last launch leaves.
            seat.taken.snapshot.turns = seat.taken.samples.iter().all(Option::is_some).then_some(turns);
            (seat.name.clone(), std::mem::take(&mut seat.taken))
        });
        Ok(finished.collect())
    }

    fn open(&mut self, name: &str, record: &mut Benchmark) -> Result<Option<Opened>, Stop> {
        for seat in &mut self.seats {
            seat.playing = !record.problems.contains_key(&seat.cell.name);
            seat.taken = Taken::default();
            if seat.playing && seat.worker.is_none() {
                seat.worker = Some(start(self.bench, self.library, seat.cell)?);
            }
        }
        let opened: Vec<(usize, Opened)> = self.ask_all(&Request::Open(name.into()), record)?;
        // Seats are shuffled, and the answer must not depend on that.
        Ok(opened.into_iter().min_by_key(|(seat, _)| &self.seats[*seat].name).map(|(_, opened)| opened))
    }

    /// A sample from each seat, or `None` if any one's gate timed out twice running.
    fn try_out(&mut self, turn: &Turn, record: &mut Benchmark) -> Result<Option<Vec<Sample>>, Stop> {
        let mut samples = Vec::new();
        for seat in self.playing() {
            let mut answer = self.ask(seat, &Request::Turn(turn.clone()));
            if timed_out(&answer) {
                answer = self.ask(seat, &Request::Turn(turn.clone()));
            }
            if timed_out(&answer) {
                return Ok(None);
            }
            samples.extend(self.settle(seat, answer, record)?);
        }
        Ok(Some(samples))
    }

    fn take_turns(&mut self, turn: &Turn, turns: u32, record: &mut Benchmark) -> Result<(), Stop> {
        // On the workers' CPU, so that it never idles between turns. A first use has only one.
        let mut placement = Placement::new(self.bench.cpu)?;
        placement.pin(!turn.metrics.contains(&Metric::Cold))?;
        let request = Request::Turn(turn.clone());
        let workers = self.seats.iter().filter_map(|seat| Some(seat.worker.as_ref()?.id()));
        let start = Start::now(self.bench.cpu, workers.collect());
        for _ in 0..turns {
            let mut order = self.playing();
            fastrand::shuffle(&mut order);
            for seat in order {
                let answer = self.ask(seat, &request);
                // Once can be a stall of the host; twice in a round is the work's doing.
                if timed_out(&answer) && self.seats[seat].taken.samples.iter().all(Option::is_some) {
                    record.note("the gate timed out in some turns, which were left out");
                    self.seats[seat].taken.samples.push(None);
                } else if let Some(sample) = self.settle(seat, answer, record)? {
                    self.seats[seat].taken.samples.push(Some(sample));
                }
            }
        }
        start.into_iter().for_each(|start| self.contention.add_since(start));
        Ok(())
    }

    fn check(
        &mut self,
        record: &mut Benchmark,
        vault: &mut Vault,
        moment: fn(&mut Snapshot) -> &mut Vec<OutputDigest>,
    ) -> Result<(), Stop> {
        for (seat, outputs) in self.ask_all::<Vec<OutputDigest>>(&Request::Check, record)? {
            for (index, output) in (0..).zip(&outputs) {
                if let Some(path) = vault.vacancy(output) {
                    let saved = self.ask::<()>(seat, &Request::SaveOutput { index, path });
                    if self.settle(seat, saved, record)?.is_none() {
                        break;
                    }
                    vault.holds(output);
                }
            }
            *moment(&mut self.seats[seat].taken.snapshot) = outputs;
        }
        Ok(())
    }

    /// Also has each worker prove what it is.
    fn close(&mut self, record: &mut Benchmark) -> Result<(), Stop> {
        for (seat, identity) in self.ask_all::<Identity>(&Request::Close, record)? {
            let proof = prove(self.seats[seat].cell, &identity, self.bench);
            self.seats[seat].taken.runtime = self.settle(seat, proof, record)?;
        }
        Ok(())
    }

    fn playing(&self) -> Vec<usize> {
        (0..self.seats.len()).filter(|seat| self.seats[*seat].playing).collect()
    }

    fn ask<T: DeserializeOwned>(&mut self, seat: usize, request: &Request) -> Result<T, Fault> {
        self.seats[seat].worker.as_mut().ok_or(Fault::failed("its worker is gone"))?.ask(request)
    }

    /// For what is not timed, and so can happen in all workers at once.
    fn ask_all<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        record: &mut Benchmark,
    ) -> Result<Vec<(usize, T)>, Stop> {
        let mut asked: Vec<(usize, &mut Worker)> = (self.seats.iter_mut().enumerate())
            .filter(|(_, seat)| seat.playing)
            .filter_map(|(index, seat)| Some((index, seat.worker.as_mut()?)))
            .collect();
        asked.iter_mut().for_each(|(_, worker)| worker.send(request));
        let answers: Vec<_> = asked.into_iter().map(|(seat, worker)| (seat, worker.receive())).collect();
        let mut settled = Vec::new();
        for (seat, answer) in answers {
            settled.extend(self.settle(seat, answer, record)?.map(|value| (seat, value)));
        }
        Ok(settled)
    }

    /// A fault takes the seat out of this benchmark for good, and leaves it in the others.
    fn settle<T>(
        &mut self,
        seat: usize,
        answer: Result<T, Fault>,
        record: &mut Benchmark,
    ) -> Result<Option<T>, Stop> {
        if interrupt::interrupted() {
            return Err(Stop::Interrupted);
        }
        let fault = match answer {
            Ok(value) => return Ok(Some(value)),
            Err(fault) if fault.kind == FaultKind::NoRoom && self.seats.len() > 1 => {
                return Err(Stop::Crowded);
            }
            Err(fault) => fault,
        };
        let (seat, sound) = (&mut self.seats[seat], fault.kind == FaultKind::Skipped);
        let problem = match &mut seat.worker {
            Some(worker) => worker.problem(fault),
            None => Problem::failed(fault),
        };
        // A control is its cell run again, and so its fault is the cell's.
        record.problems.insert(seat.cell.name.clone(), problem);
        seat.playing = false;
        if !sound {
            seat.worker = None;
        }
        Ok(None)
    }
}

impl Drop for Sitting<'_> {
    fn drop(&mut self) {
        self.seats.iter_mut().filter_map(|seat| seat.worker.as_mut()).for_each(Worker::kill);
    }
}

fn timed_out<T>(answer: &Result<T, Fault>) -> bool {
    matches!(answer, Err(fault) if fault.kind == FaultKind::GateTimedOut)
}

fn start(bench: &Bench, library: &Library, cell: &Cell) -> std::io::Result<Worker> {
    let library = bench.bundle.root.join(library.paths.get(&cell.name).map_or("", String::as_str));
    let patience = bench.bundle.manifest.timeout.0;
    Worker::start(&Launch { library: &library, env: bench.env_for(cell), cpu: bench.cpu, patience })
}

/// The runtime that the worker loaded, if it and the compiler are those that the cell stands for.
fn prove(cell: &Cell, found: &Identity, bench: &Bench) -> Result<Version, Fault> {
    let [major, minor, patch] = found.build.compiler;
    let compiler = Version { major, minor, patch: Some(patch) };
    let runtime = Version::from_number(found.runtime.number);
    let carried = found.runtime.path.canonicalize().is_ok_and(|path| path.starts_with(&bench.bundle.root));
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
