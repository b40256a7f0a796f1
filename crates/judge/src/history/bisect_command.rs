//! Writes the `bisect` command that takes a change point on to its commit.

use model::axis::DEFAULT;
use model::probes;

use super::Move;
use super::nights::Night;
use super::summary::REVISION;
use crate::rule::Verdict;

/// The `bisect` command that `history` suggests for finding the commit behind a change in nightly
/// times. It searches the commits of `nights` for the largest loss among `moves`, or else for the
/// largest gain. `moves` must have the largest first.
///
/// It is `None` if the commit did not change, or if only built-in probes moved, since the user's
/// commits cannot change those.
pub(super) fn for_moves(nights: &[Night], moves: &[Move]) -> Option<String> {
    let commits = commit_range(nights)?;
    let mut own_moves = moves.iter().filter(|moved| !is_probe(&moved.key.benchmark));
    let largest_loss = own_moves
        .clone()
        .find(|moved| moved.verdict == Verdict::Slower);
    let key = &largest_loss.or_else(|| own_moves.next())?.key;

    let mut runs = nights.iter().flat_map(|night| &night.runs);
    let point = runs.find_map(|run| run.points.get(&key.cell))?;
    let mut options = vec![
        option("commits", &commits)?,
        option("only", &key.benchmark)?,
        option("metric", key.metric.name())?,
    ];
    for axis in point.axes() {
        if let Some(name) = axis.option()
            && point.value(axis) != DEFAULT
        {
            options.push(option(name, point.value(axis))?);
        }
    }
    Some(format!("cuda-compare bisect {}", options.join(" ")))
}

/// The range `GOOD..BAD` for a suggested `bisect` command, from the commit before the first change
/// of revision in these nightly runs to the commit after the last.
///
/// It is `None` if they are the same commit.
fn commit_range(nights: &[Night]) -> Option<String> {
    let mut changes = nights
        .iter()
        .flat_map(|night| &night.changed)
        .filter(|difference| difference.what == REVISION);
    let first = changes.next()?;
    let last = changes.next_back().unwrap_or(first);
    let good = commit_of(&first.from);
    let bad = commit_of(&last.to);
    if good == bad {
        return None;
    }
    Some(format!("{good}..{bad}"))
}

/// The bare commit in a night's revision, which may end in `-dirty` or list several with commas.
fn commit_of(revision: &str) -> &str {
    revision.split(['-', ',']).next().unwrap_or_default()
}

fn is_probe(benchmark: &String) -> bool {
    probes::all().any(|probe| probe.benchmarks().contains(benchmark))
}

/// The option `--name=value`, quoted for a shell. It is `None` if the value cannot be quoted.
fn option(name: &str, value: &str) -> Option<String> {
    Some(format!("--{name}={}", shlex::try_quote(value).ok()?))
}
