//! Sends requests to the workers, and turns their faults into problems of their cells.

use cuda_shim::{Fault, FaultKind};
use host::interrupt;
use launch_probe::protocol::Request;
use model::cell::Cell;
use model::problem::Problem;
use model::result::Benchmark;
use serde::de::DeserializeOwned;

use super::Workers;
use crate::library::isolation::Isolation;
use crate::library::processes::Endpoint;
use crate::round::Stop;

/// What one member answered to a request that all were sent.
pub struct Answer<T> {
    /// The member's index.
    pub member: usize,
    pub value: T,
}

impl Workers<'_> {
    /// Sends a request to the worker process of one member, which is a cell or its control in the
    /// open benchmark, and waits for its reply.
    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        member: usize,
        request: &Request,
    ) -> Result<T, Fault> {
        let Endpoint { worker, library } = self.endpoint(member)?;
        worker.ask(library, request)
    }

    /// Sends a request to the worker process of each member, or cell, that is still in the
    /// benchmark, and only then waits for the replies. This is for what is not timed, and so can
    /// happen in all workers at once. A member with a fault gives no answer.
    pub(super) fn ask_all<T: DeserializeOwned>(
        &mut self,
        request_for: impl Fn(&Cell) -> Request,
        benchmark: &mut Benchmark,
    ) -> Result<Vec<Answer<T>>, Stop> {
        let asked = self.active_members();
        for &member in &asked {
            let request = request_for(self.members[member].cell);
            if let Ok(Endpoint { worker, library }) = self.endpoint(member) {
                worker.send(library, &request);
            }
        }
        let mut answers = Vec::new();
        for member in asked {
            let reply = self
                .endpoint(member)
                .and_then(|endpoint| endpoint.worker.receive());
            if let Some(value) = self.accept(member, reply, benchmark)? {
                answers.push(Answer { member, value });
            }
        }
        Ok(answers)
    }

    /// Returns the value in a participant's reply, or `None` after a fault. A fault takes its cell
    /// out of this benchmark for good, and leaves it in the others. Where sharing a process or the
    /// GPU's memory may be to blame, or a shared process may be spoilt, it stops with
    /// `Stop::Crowded`, so that the caller tries the participants further apart.
    pub(super) fn accept<T>(
        &mut self,
        member: usize,
        reply: Result<T, Fault>,
        benchmark: &mut Benchmark,
    ) -> Result<Option<T>, Stop> {
        if interrupt::interrupted() {
            return Err(Stop::Interrupted);
        }
        let fault = match reply {
            Ok(value) => return Ok(Some(value)),
            Err(fault) => fault,
        };
        let others_took_the_room = fault.kind == FaultKind::NoRoom && self.members.len() > 1;
        if others_took_the_room || self.isolation == Isolation::SharedOnTrial {
            return Err(Stop::Crowded);
        }

        // After any fault but a benchmark's own skipping, the process is not used again.
        let is_process_sound = fault.kind == FaultKind::Skipped;
        let problem = match self.endpoint(member) {
            Ok(endpoint) => endpoint.worker.problem(fault),
            Err(_) => Problem::failed(fault),
        };
        let member = &mut self.members[member];
        // A control is its cell run again, and so its fault is the cell's.
        benchmark.problems.insert(member.cell.id.clone(), problem);
        member.is_active = false;
        if self.isolation.is_shared() {
            return Err(Stop::Crowded);
        }
        if !is_process_sound {
            self.processes.end(member.participant);
        }
        Ok(None)
    }

    /// Where the requests for the member with this index go. It fails if its process has been
    /// ended.
    fn endpoint(&mut self, member: usize) -> Result<Endpoint<'_>, Fault> {
        self.processes
            .endpoint(self.members[member].participant)
            .ok_or_else(|| Fault::failed("its worker is gone"))
    }
}

/// Whether a turn was lost because the blocker, which holds the GPU while work is queued, gave up.
pub fn blocker_timed_out<T>(reply: &Result<T, Fault>) -> bool {
    matches!(reply, Err(fault) if fault.kind == FaultKind::BlockerTimedOut)
}
