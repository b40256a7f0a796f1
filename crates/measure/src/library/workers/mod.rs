//! Workers that are alive together and take turns, one benchmark at a time.

mod requests;
mod trials;

use cuda_shim::{Metric, Opened, Sample, Turn};
use launch_probe::protocol::{Identity, OutputDigest, Request};
use launch_probe::{Placement, sizing};
use model::bundle::Library;
use model::cell::{Cell, CellId, Participant};
use model::cuda::Version;
use model::result::Benchmark;
use model::workload::Workload;

use super::contention::{Contention, Start};
use super::identity;
use super::isolation::Isolation;
use super::outputs::{OutputStore, Snapshot};
use super::processes::Processes;
use crate::lineup::Entrant;
use crate::round::Stop;
use crate::site::Site;
use requests::{Answer, blocker_timed_out};

/// Participants that take turns, and the processes that hold them.
pub struct Workers<'a> {
    site: &'a Site<'a>,
    members: Vec<Member<'a>>,
    isolation: Isolation,
    processes: Processes<'a>,
    pub contention: Contention,
}

/// A participant, and how it stands in the benchmark that is open.
struct Member<'a> {
    participant: &'a Participant,
    cell: &'a Cell,
    /// Whether it has the benchmark open, and has had no fault in it.
    is_active: bool,
    /// Whether it sets the benchmark up but takes no turns, since its comparisons are decided.
    is_resting: bool,
    /// A sample for each turn, or `None` for one whose blocker timed out.
    samples: Vec<Option<Sample>>,
    snapshot: Snapshot,
    runtime: Option<Version>,
}

/// What one participant gave for one benchmark in one round.
pub struct Measurement {
    pub participant: Participant,
    /// A sample for each turn, or `None` for one whose blocker timed out.
    pub samples: Vec<Option<Sample>>,
    pub snapshot: Snapshot,
    /// The version of the CUDA runtime that it was seen to load.
    pub runtime: Option<Version>,
}

/// When a benchmark's outputs are read.
#[derive(Clone, Copy)]
enum Moment {
    AfterFirstLaunch,
    AfterLastLaunch,
}

impl Member<'_> {
    /// Whether it takes turns in the benchmark that is open.
    fn takes_turns(&self) -> bool {
        self.is_active && !self.is_resting
    }

    /// Whether its blocker has timed out in a turn of the benchmark that is open.
    fn has_lost_a_turn(&self) -> bool {
        self.samples.iter().any(Option::is_none)
    }

    /// Hands over this participant's samples and output digests, and leaves it empty for the next
    /// benchmark. The number of `turns` (timed batches) goes with them only if none was lost, since
    /// final outputs can be compared only after equal work.
    fn take_measurement(&mut self, turns: u32) -> Measurement {
        // A lost turn may have stopped part-way, and so changed what the last launch leaves.
        self.snapshot.turns = (!self.has_lost_a_turn()).then_some(turns);
        Measurement {
            participant: self.participant.clone(),
            samples: std::mem::take(&mut self.samples),
            snapshot: std::mem::take(&mut self.snapshot),
            runtime: self.runtime.take(),
        }
    }
}

impl<'a> Workers<'a> {
    /// Prepares the worker processes that load these participants' builds of `library`, and time
    /// its benchmarks on request. The processes start with the first benchmark.
    pub fn new(
        site: &'a Site<'a>,
        library: &'a Library,
        entrants: &'a [Entrant<'a>],
        isolation: Isolation,
    ) -> Self {
        let members = entrants.iter().map(|entrant| Member {
            participant: &entrant.participant,
            cell: entrant.cell,
            is_active: false,
            is_resting: false,
            samples: Vec::new(),
            snapshot: Snapshot::default(),
            runtime: None,
        });
        Self {
            site,
            members: members.collect(),
            isolation,
            processes: Processes::new(site, library, entrants, isolation),
            contention: Contention::default(),
        }
    }

    /// Takes the next benchmarks from this library, in the same processes.
    pub fn switch_to(&mut self, library: &'a Library) {
        self.processes.switch_to(library);
    }

    /// From now on, the cells that are decided set each benchmark up, but take no turns in it.
    pub fn rest(&mut self, is_decided: impl Fn(&CellId) -> bool) {
        for member in &mut self.members {
            member.is_resting = is_decided(&member.cell.id);
        }
    }

    /// Times the benchmark `name` in this many `turns` for each participant, and saves its outputs
    /// in `store`. Faults and notes go into `benchmark`. A turn is one timed batch of calls. The
    /// outputs are kept so that the cells' answers can be compared.
    pub fn time(
        &mut self,
        name: &str,
        turn: &Turn,
        turns: u32,
        benchmark: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<Vec<Measurement>, Stop> {
        let Some(opened) = self.open(name, None, benchmark)? else {
            return Ok(Vec::new());
        };
        self.collect_outputs(Moment::AfterFirstLaunch, benchmark, store)?;
        self.time_and_close(&opened, turn, turns, benchmark, store)
    }

    /// Times a benchmark that can run only once in a process. Each process starts only when the one
    /// before is done, so that it has the driver to itself.
    pub fn time_first_use(
        &mut self,
        name: &str,
        benchmark: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<Vec<Measurement>, Stop> {
        let mut measurements = Vec::new();
        for member in 0..self.members.len() {
            if let Some(opened) = self.open(name, Some(member), benchmark)? {
                // This is a single call with no warm-up.
                let turn = sizing::trial(opened.metrics.clone());
                measurements.extend(self.time_and_close(&opened, &turn, 1, benchmark, store)?);
            }
        }
        Ok(measurements)
    }

    /// Has each participant time this many batches of the benchmark that is set up, collects the
    /// outputs that they leave, and tears it down. Returns a measurement for each participant that
    /// had no fault. The sizes of the work go into `benchmark`, for the report.
    fn time_and_close(
        &mut self,
        opened: &Opened,
        turn: &Turn,
        turns: u32,
        benchmark: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<Vec<Measurement>, Stop> {
        benchmark.batch = Some(turn.batch);
        benchmark.bytes = opened.bytes;
        benchmark.items = opened.items;
        benchmark.gpu_steps = opened.gpu_steps.or(benchmark.gpu_steps);
        self.take_turns(turn, turns, benchmark)?;
        self.collect_outputs(Moment::AfterLastLaunch, benchmark, store)?;
        self.close(benchmark)?;
        Ok(self
            .members
            .iter_mut()
            .filter(|member| member.takes_turns())
            .map(|member| member.take_measurement(turns))
            .collect())
    }

    /// Sets the benchmark `name` up for timing in the worker of each participant (`member`) whose
    /// cell has not failed at it, or `only` in the one with that index. Returns how the benchmark
    /// describes itself, such as its metrics, or `None` if it opened nowhere.
    fn open(
        &mut self,
        name: &str,
        only: Option<usize>,
        benchmark: &mut Benchmark,
    ) -> Result<Option<Opened>, Stop> {
        for (index, member) in self.members.iter_mut().enumerate() {
            let is_chosen = only.is_none_or(|only| only == index);
            member.is_active = is_chosen && !benchmark.problems.contains_key(&member.cell.id);
            member.samples.clear();
            member.snapshot = Snapshot::default();
            member.runtime = None;
            if member.is_active {
                self.processes.start(member.participant)?;
            }
        }
        let library = self.processes.library();
        // A cell of another commit may know the benchmark by another name.
        let request_for =
            |cell: &Cell| Request::Open(library.name_in(&cell.id, name).unwrap_or(name).into());
        let answers = self.ask_all::<Opened>(request_for, benchmark)?;
        // The members are shuffled, and which description is taken must not depend on that.
        let chosen = answers
            .into_iter()
            .min_by_key(|answer| self.members[answer.member].participant);
        Ok(chosen.map(|answer| answer.value))
    }

    /// Has each participant time this many batches (`turns`), one participant at a time, in an
    /// order that is shuffled anew for each turn, so that drift falls on all alike. It also tallies
    /// how much of the CPU other programs took meanwhile.
    fn take_turns(
        &mut self,
        turn: &Turn,
        turns: u32,
        benchmark: &mut Benchmark,
    ) -> Result<(), Stop> {
        // This thread runs on the workers' CPU, so that the CPU never idles between turns. A first
        // use has only one turn, and no need of that.
        let is_repeated = !turn.metrics.contains(&Metric::Cold);
        let mut placement = Placement::new(self.site.cpu)?;
        placement.pin(is_repeated)?;
        let request = Request::Turn(turn.clone());
        // The CPU's use is noted now, to see afterwards how much went to other programs.
        let start = if is_repeated {
            Start::now(self.site.cpu, self.processes.ids())
        } else {
            None
        };
        for _ in 0..turns {
            let mut order = self.active_members();
            order.retain(|member| self.members[*member].takes_turns());
            fastrand::shuffle(&mut order);
            for member in order {
                self.take_one_turn(member, &request, benchmark)?;
            }
        }
        if let Some(start) = start {
            self.contention.add_since(start);
        }
        Ok(())
    }

    /// Has the participant with this index time one batch of calls, and keeps its sample. The
    /// blocker is a kernel that holds the GPU while the batch is queued. If it times out, the turn
    /// is left out the first time, and is a fault the second.
    fn take_one_turn(
        &mut self,
        member: usize,
        request: &Request,
        benchmark: &mut Benchmark,
    ) -> Result<(), Stop> {
        let reply = self.ask(member, request);
        // One time-out can be a stall of the host. A second in a round is the work's doing.
        if blocker_timed_out(&reply) && !self.members[member].has_lost_a_turn() {
            benchmark.note("the blocker timed out in some turns, which were left out");
            self.members[member].samples.push(None);
        } else if let Some(sample) = self.accept(member, reply, benchmark)? {
            self.members[member].samples.push(Some(sample));
        }
        Ok(())
    }

    /// Has each participant check the benchmark's output buffers, keeps their digests for this
    /// `moment`, and saves new contents in `store`. The cells' answers are compared from those
    /// after the round.
    fn collect_outputs(
        &mut self,
        moment: Moment,
        benchmark: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<(), Stop> {
        let answers = self.ask_all::<Vec<OutputDigest>>(|_| Request::Check, benchmark)?;
        for Answer { member, value } in answers {
            self.save_outputs(member, &value, benchmark, store)?;
            let snapshot = &mut self.members[member].snapshot;
            match moment {
                Moment::AfterFirstLaunch => snapshot.first = value,
                Moment::AfterLastLaunch => snapshot.last = value,
            }
        }
        Ok(())
    }

    /// Has a participant's worker write to disk those of its `outputs` that `store` lacks, so that
    /// buffers whose digests differ can later be compared element by element. It stops at the first
    /// fault.
    fn save_outputs(
        &mut self,
        member: usize,
        outputs: &[OutputDigest],
        benchmark: &mut Benchmark,
        store: &mut OutputStore,
    ) -> Result<(), Stop> {
        for (index, output) in (0..).zip(outputs) {
            let Some(path) = store.path_if_missing(output) else {
                continue;
            };
            let reply = self.ask::<()>(member, &Request::SaveOutput { index, path });
            if self.accept(member, reply, benchmark)?.is_none() {
                break;
            }
            store.mark_saved(output);
        }
        Ok(())
    }

    /// Has the workers tear down the benchmark that is set up. Each answers with the compiler and
    /// runtime that it really used. If those are not its cell's, the cell gets a problem in
    /// `benchmark`, so that its times are not put down to the wrong toolkit.
    fn close(&mut self, benchmark: &mut Benchmark) -> Result<(), Stop> {
        let root = self.site.experiment.root();
        for Answer { member, value } in self.ask_all::<Identity>(|_| Request::Close, benchmark)? {
            let runtime = identity::verified_runtime(self.members[member].cell, &value, root);
            self.members[member].runtime = self.accept(member, runtime, benchmark)?;
        }
        Ok(())
    }

    /// The indices of the members that have the benchmark open.
    fn active_members(&self) -> Vec<usize> {
        (0..self.members.len())
            .filter(|member| self.members[*member].is_active)
            .collect()
    }
}
