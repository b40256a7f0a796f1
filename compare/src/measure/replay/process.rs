//! One run of the replayer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::measure::capture::{REPLAYER, Shelf};
use crate::measure::program;
use crate::measure::round::{Site, Stop};
use crate::{interrupt, process};

/// What starting the driver may take.
const START: Duration = Duration::from_secs(60);

/// What one launch gave, by the ids of its codes.
#[derive(Default)]
pub struct Seen {
    pub differing_bytes: BTreeMap<usize, u64>,
    pub times: BTreeMap<usize, Vec<f64>>,
}

#[derive(Default)]
pub struct Outcome {
    /// For each launch that was begun.
    pub launches: Vec<Seen>,
    /// Why the last of them, or else the start, did not come to its end.
    pub fault: Option<String>,
    /// The code that is to blame for that.
    pub culprit: Option<usize>,
}

/// `patience` says for each launch how long any one step may take.
pub fn run(site: &Site, shelf: &Shelf, script: &str, patience: &[Duration]) -> Result<Outcome, Stop> {
    fs_err::write(shelf.path().join("script"), script)?;
    let mut command = process::timed_shell(&format!("exec ./{REPLAYER} script"));
    command.current_dir(shelf.path()).envs(site.env_for(&Default::default()));
    command.env(program::CUPTI_VARIABLE, program::cupti_choices(site.bundle));
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (output, (sender, lines)) = (child.stdout.take().map(BufReader::new), mpsc::channel());
    std::thread::spawn(move || {
        output
            .into_iter()
            .flat_map(|it| it.split(b'\n'))
            .map_while(Result::ok)
            .try_for_each(|it| sender.send(it))
    });

    let (mut outcome, mut since) = (Outcome::default(), Instant::now());
    while outcome.fault.is_none() && !interrupt::interrupted() {
        let patience =
            outcome.launches.len().checked_sub(1).and_then(|it| patience.get(it)).unwrap_or(&START);
        match lines.recv_timeout(interrupt::POLL) {
            Ok(line) if outcome.read(&String::from_utf8_lossy(&line)).is_some() => since = Instant::now(),
            Err(RecvTimeoutError::Disconnected) => break,
            _ if since.elapsed() > *patience => outcome.fault = Some("it hung".into()),
            _ => {}
        }
    }
    if outcome.fault.is_some() || interrupt::interrupted() {
        process::stop(&child);
    }
    let status = child.wait()?;
    outcome.fault = outcome.fault.or((!status.success()).then(|| format!("the replayer failed ({status})")));
    if interrupt::interrupted() { Err(Stop::Interrupted) } else { Ok(outcome) }
}

impl Outcome {
    /// `None` for what a kernel printed.
    fn read(&mut self, line: &str) -> Option<()> {
        let (kind, rest) = line.rsplit_once("@replay ")?.1.split_once(' ')?;
        let mut numbers = rest.split(' ').filter_map(|it| it.parse::<u64>().ok());
        match kind {
            "failed" => self.fault = Some(rest.into()),
            "begun" => {
                self.launches.push(Seen::default());
                self.culprit = None;
            }
            "trying" => self.culprit = numbers.next().map(|it| it as usize),
            "output" => drop(
                self.launches.last_mut()?.differing_bytes.insert(numbers.next()? as usize, numbers.next()?),
            ),
            "times" => drop(
                self.launches
                    .last_mut()?
                    .times
                    .insert(numbers.next()? as usize, numbers.map(|it| it as f64).collect()),
            ),
            _ => return None,
        }
        Some(())
    }
}
