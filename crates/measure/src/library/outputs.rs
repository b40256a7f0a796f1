//! Compares what cells computed: each with its baseline, and each with itself.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use launch_probe::protocol::OutputDigest;
use model::cell::{CellId, Participant};
use model::design::{Design, Pair};
use model::result::{Agreement, Benchmark};
use tempfile::TempDir;

use super::elements::{self, Buffer};
use crate::round::ByParticipant;

/// The digests of a participant's marked buffers, in one benchmark and one round.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The outputs after the first launch.
    pub first: Vec<OutputDigest>,
    /// The outputs after the last launch.
    pub last: Vec<OutputDigest>,
    /// The turns between the two, if all were whole. Only after equally many must the last outputs
    /// agree.
    pub turns: Option<u32>,
}

/// Outputs on disk, by content. Cells that agree exactly share one file, which is never read.
#[derive(Default)]
pub struct OutputStore {
    folder: Option<TempDir>,
    /// The digests of the outputs that are on disk.
    saved: HashSet<u64>,
    /// The latest snapshot for each benchmark and participant.
    previous: HashMap<(String, Participant), Snapshot>,
    /// For each benchmark and cell whose own runs have disagreed, how two of them differed.
    unsteady: HashMap<(String, CellId), String>,
    /// Pairs of outputs, each with its tolerance, that have been found close enough.
    agreeing: HashSet<String>,
}

impl OutputStore {
    /// Makes the store's folder in `scratch`, unless it has one.
    pub fn open_in(&mut self, scratch: &Path) -> std::io::Result<()> {
        if self.folder.is_none() {
            self.folder = Some(tempfile::tempdir_in(scratch)?);
        }
        Ok(())
    }

    /// Where a worker is to save an output, or `None` if the same bytes are on disk already.
    pub fn path_if_missing(&self, output: &OutputDigest) -> Option<PathBuf> {
        if self.saved.contains(&output.digest) {
            return None;
        }
        Some(self.path(output.digest))
    }

    /// Records that a worker has saved an output.
    pub fn mark_saved(&mut self, output: &OutputDigest) {
        self.saved.insert(output.digest);
    }

    /// The file for the output with this digest.
    fn path(&self, digest: u64) -> PathBuf {
        let folder = self.folder.as_ref().map_or(Path::new(""), TempDir::path);
        folder.join(format!("{digest:x}"))
    }

    /// Whether each participant's outputs after the first launch of the benchmark `name` are those
    /// of its last round, and the control (a second run of one cell) ended with the same outputs as
    /// that cell. If not, cells that share a process may be disturbing each other, and must be kept
    /// apart.
    pub fn is_repeated(&self, name: &str, snapshots: &ByParticipant<Snapshot>) -> bool {
        for (participant, snapshot) in snapshots {
            if let Some(earlier) = self.previous.get(&(name.into(), participant.clone()))
                && earlier.first != snapshot.first
            {
                return false;
            }
            // `turns` is absent if a timed batch was cut short, and then the last outputs may
            // differ.
            if let Some(control) = snapshots.get(&participant.cell.control())
                && control.turns.is_some()
                && snapshot.turns.is_some()
                && control.last != snapshot.last
            {
                return false;
            }
        }
        true
    }

    /// Compares one round's outputs of the benchmark `name`, and records in `benchmark` whether
    /// each pair of cells agrees. Each cell is first compared with its own other runs, since
    /// outputs that vary by themselves prove nothing about a pair.
    pub fn compare(
        &mut self,
        name: &str,
        snapshots: &ByParticipant<Snapshot>,
        design: &Design,
        benchmark: &mut Benchmark,
    ) -> Result<()> {
        for (participant, snapshot) in snapshots {
            let key = (name.into(), participant.clone());
            if let Some(earlier) = self.previous.insert(key, snapshot.clone()) {
                self.check_steadiness(name, &participant.cell, snapshot, &earlier)?;
            }
            if !participant.is_control
                && let Some(control) = snapshots.get(&participant.cell.control())
            {
                self.check_steadiness(name, &participant.cell, snapshot, control)?;
            }
        }
        for pair in design.pairs() {
            if let Some(agreement) = self.new_agreement(name, &pair, snapshots, benchmark)? {
                benchmark.set_output(&pair, agreement);
            }
        }
        Ok(())
    }

    /// Compares two runs of one cell in the benchmark `name`, and remembers the first time that
    /// they differ. A cell that disagrees with itself is reported as such, and not as differing
    /// from its baseline.
    fn check_steadiness(
        &mut self,
        name: &str,
        cell: &CellId,
        snapshot: &Snapshot,
        again: &Snapshot,
    ) -> Result<()> {
        let key = (name.to_owned(), cell.clone());
        if !self.unsteady.contains_key(&key)
            && let Some(how) = self.difference(snapshot, again)?
        {
            let how = format!("in two runs of {cell}, {how}");
            self.unsteady.insert(key, how);
        }
        Ok(())
    }

    /// What is now to be said of a pair's outputs, or `None` if what `benchmark` says still stands.
    ///
    /// The findings outrank each other in this order: the baseline disagrees with itself, the cell
    /// disagrees with itself, the two differ, the two agree.
    fn new_agreement(
        &mut self,
        name: &str,
        pair: &Pair,
        snapshots: &ByParticipant<Snapshot>,
        benchmark: &Benchmark,
    ) -> Result<Option<Agreement>> {
        let unsteadiness = |cell: &CellId| self.unsteady.get(&(name.to_owned(), cell.clone()));
        let known = benchmark.outputs.iter().find(|check| check.is_of(pair));
        let known = known.map(|check| &check.agreement);

        if let Some(how) = unsteadiness(pair.baseline) {
            return Ok(Some(Agreement::unsteady_baseline(how)));
        }
        if matches!(known, Some(Agreement::Unchecked(_))) {
            return Ok(None);
        }
        if let Some(how) = unsteadiness(pair.cell) {
            return Ok(Some(Agreement::unsteady_cell(how)));
        }
        if matches!(known, Some(Agreement::Differs(_))) {
            return Ok(None);
        }
        let Some(cell) = snapshots.get(&pair.cell.itself()) else {
            return Ok(None);
        };
        let Some(baseline) = snapshots.get(&pair.baseline.itself()) else {
            return Ok(None);
        };
        // The benchmark marks no buffers as its outputs, so there is nothing to compare.
        if cell.last.is_empty() && baseline.last.is_empty() {
            return Ok(None);
        }
        let difference = self.difference(cell, baseline)?;
        Ok(Some(
            difference.map_or(Agreement::Agrees, Agreement::Differs),
        ))
    }

    /// Deletes the saved outputs that the next round will not be compared with. They are copies of
    /// whole GPU buffers, which would otherwise pile up on disk.
    pub fn tidy(&mut self) -> Result<()> {
        let needed: HashSet<u64> = self
            .previous
            .values()
            .flat_map(|snapshot| snapshot.first.iter().chain(&snapshot.last))
            .map(|output| output.digest)
            .collect();
        for digest in self.saved.difference(&needed) {
            fs_err::remove_file(self.path(*digest))?;
        }
        self.saved.retain(|digest| needed.contains(digest));
        Ok(())
    }

    /// Says how the output buffers of two runs of a benchmark differ, if they do. Those after the
    /// last launch count only if both ran the same number of timed batches, since each launch may
    /// build on the one before.
    fn difference(&mut self, found: &Snapshot, expected: &Snapshot) -> Result<Option<String>> {
        if let Some(how) = self.difference_after("first", &found.first, &expected.first)? {
            return Ok(Some(how));
        }
        if found.turns.is_some() && found.turns == expected.turns {
            return self.difference_after("last", &found.last, &expected.last);
        }
        Ok(None)
    }

    /// Says how the outputs after a `launch`, "first" or "last", differ by more than they may.
    /// Buffers are read from disk only if their digests differ, and they have not been found close
    /// enough before.
    fn difference_after(
        &mut self,
        launch: &str,
        found: &[OutputDigest],
        expected: &[OutputDigest],
    ) -> Result<Option<String>> {
        if found.len() != expected.len() {
            return Ok(Some(format!(
                "it marks {} outputs, against {}",
                found.len(),
                expected.len()
            )));
        }
        for (found, expected) in found.iter().zip(expected) {
            let key = format!("{found:?} {expected:?}");
            if found == expected || self.agreeing.contains(&key) {
                continue;
            }
            let found = Buffer {
                output: &found.output,
                bytes: &fs_err::read(self.path(found.digest))?,
            };
            let expected = Buffer {
                output: &expected.output,
                bytes: &fs_err::read(self.path(expected.digest))?,
            };
            if let Some(how) = elements::difference(found, expected) {
                return Ok(Some(format!("after the {launch} launch, {how}")));
            }
            self.agreeing.insert(key);
        }
        Ok(None)
    }
}
