//! Tells candidates apart by whether the user's command passes, as `git bisect run` does.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use judge::search::{Finding, Pair, Purpose, Shift};
use model::error::bad_input;
use model::metric::Metric;
use model::result::Record;

use super::{Answers, Oracle, Subject, members, seen_by_state};
use crate::bisect::journal::{Interrupted, Journal};
use crate::bisect::supply::Supply;
use crate::commits::Revision;
use crate::interrupt;
use crate::plan::{Plan, Tools};
use crate::process::{self, Ending, Finished};
use crate::progress::say;
use crate::shell::search_first;

const CANNOT_TEST: i32 = 125;
const FIRST_ABORT: i32 = 128;

pub struct Command<'a> {
    supply: &'a Supply<'a>,
    journal: &'a mut Journal,
    line: String,
    /// Whether it passed, or why that cannot be told.
    passed: BTreeMap<usize, Result<bool, String>>,
}

impl<'a> Command<'a> {
    pub fn new(supply: &'a Supply, journal: &'a mut Journal, line: &str) -> Self {
        Self { supply, journal, line: line.into(), passed: BTreeMap::new() }
    }

    fn plan(&self, candidates: &[usize]) -> Result<Plan> {
        let needs_toolkits =
            || bad_input!("--command needs the toolkits, which a bundle lacks; leave it out");
        self.supply.plan(candidates).ok_or_else(needs_toolkits)?
    }

    fn test(
        &mut self,
        name: &str,
        tools: &Tools,
        revision: Option<&Revision>,
    ) -> Result<Result<bool, String>> {
        if !tools.toolkit.wrapper.is_empty() {
            return Ok(Err("its nvcc is behind a wrapper, and cannot be put on PATH".into()));
        }
        let checkout = match revision.and_then(|it| self.supply.checkout(it)).transpose() {
            Ok(checkout) => checkout,
            Err(error) => return Ok(Err(format!("{error:#}"))),
        };
        let here = std::env::current_dir()?;
        let folder = checkout.as_ref().map_or(here.clone(), |it| it.place_of(&here));
        let question = (&self.line, name, tools.fingerprint());
        fs_err::create_dir_all(&folder)?;
        let status = self.journal.recall(&question, || run(&self.line, name, tools, &folder))?;
        say(format_args!("{name}: the command exits with {status}"));
        Ok(match status {
            CANNOT_TEST => Err(format!("the command exited with {CANNOT_TEST}")),
            status => Ok(status == 0),
        })
    }
}

fn run(line: &str, name: &str, tools: &Tools, folder: &Path) -> Result<i32> {
    let toolkit = &tools.toolkit;
    let runtime = tools.runtime.iter().map(|runtime| runtime.link_dir.clone());
    let mut command = std::process::Command::new("sh");
    command.args(["-c", line]).current_dir(folder).env("CUDA_COMPARE_CANDIDATE", name);
    command.env("PATH", search_first("PATH", [model::files::folder_of(&toolkit.nvcc).into()])?);
    command.env("LD_LIBRARY_PATH", search_first("LD_LIBRARY_PATH", runtime.chain(toolkit.library_dirs()))?);
    command.env("CUDA_HOME", &toolkit.root).env("CUDA_PATH", &toolkit.root).env("CUDACXX", &toolkit.nvcc);
    command.envs(tools.host.iter().flat_map(|host| ["NVCC_CCBIN", "CUDAHOSTCXX"].map(|it| (it, &host.path))));
    let mut command = process::supervised(&command);
    command.stdin(Stdio::null()).stdout(std::io::stderr());
    let Ending::Finished(Finished { status, .. }) =
        process::run(&mut command, None).context("cannot start sh")?
    else {
        return Err(Interrupted.into());
    };
    match status.code() {
        _ if interrupt::interrupted() || status.signal() == Some(signal_hook::consts::SIGINT) => {
            Err(Interrupted.into())
        }
        Some(code) if code < FIRST_ABORT => Ok(code),
        _ => bail!(
            "under {name} the command ended with {status}, which stops the search. \
             To count a crash as a failure, end the command with `|| exit 1`"
        ),
    }
}

impl Oracle for Command<'_> {
    fn compare(&mut self, pairs: &[Pair], purpose: Purpose, _: &[Subject]) -> Result<Answers> {
        let mut doubts = Vec::new();
        let plan = self.plan(&members(pairs))?;
        for (candidate, variant) in members(pairs).into_iter().zip(&plan.variants) {
            // A pass or a failure does not drift as a time does, so it is run again only to confirm.
            if purpose != Purpose::Confirm && self.passed.contains_key(&candidate) {
                continue;
            }
            let name = variant.revision.as_ref().map_or(&variant.toolkit, |it| &it.name);
            let passed = match &variant.tools {
                Ok(tools) => self.test(name, tools, variant.revision.as_ref())?,
                Err(reason) => Err(reason.clone()),
            };
            if self.passed.insert(candidate, passed.clone()).is_some_and(|before| before != passed) {
                doubts.push(format!("Under {name} the command did not end the same way twice."));
            }
        }
        if purpose == Purpose::Ends && self.passed.values().all(|passed| *passed == Ok(false)) {
            doubts.push("The command fails at both ends.".into());
        }
        let compare = |from, to| match (from, to) {
            (true, false) => Finding::of(Shift::Worse),
            (false, true) => Finding::of(Shift::Better),
            _ => Finding::of(Shift::Same),
        };
        let seen = seen_by_state(pairs, |candidate| self.passed[&candidate].clone(), compare);
        let subject = Subject { name: self.line.clone(), metric: Metric::Command, unit: String::new() };
        Ok(Answers::from([(subject, judge::search::Seen { doubts, ..seen })]))
    }

    fn record(&mut self, candidates: &[usize], _: &[Pair]) -> Result<Record> {
        Ok(Record::new(self.plan(candidates)?.design))
    }

    fn is_cheap(&self) -> bool {
        false
    }
}
