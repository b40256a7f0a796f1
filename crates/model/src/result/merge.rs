//! Shards of one bundle, put together as one result with a run for each.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Benchmark, Ending, Record, Run, Shard};
use crate::error::bad_input;

/// The runs that one file holds of one shard on one model of GPU.
struct Piece<'a> {
    path: &'a Path,
    /// Its place among the merged records.
    record: usize,
    shard: Shard,
    runs: Vec<Run>,
}

/// Each model of GPU needs all the shards. One that is absent becomes a run that measured nothing, so
/// that every report shows what it held. Results that are not shards stay as they are.
pub fn merge<'a>(inputs: impl IntoIterator<Item = (&'a Path, Record)>) -> Result<Vec<Record>> {
    let (mut records, mut shared) = (Vec::<Record>::new(), Vec::<usize>::new());
    let mut by_model: IndexMap<String, Vec<Piece>> = IndexMap::new();
    for (path, mut record) in inputs {
        let Some(shard) = record.runs.first().and_then(|run| run.shard) else {
            records.push(record);
            continue;
        };
        let runs = std::mem::take(&mut record.runs);
        record.format.crc32 = None;
        let record = shared.iter().copied().find(|at| records[*at] == record).unwrap_or_else(|| {
            shared.push(records.len());
            records.push(record);
            records.len() - 1
        });
        for (model, runs) in
            runs.into_iter().into_group_map_by(model).into_iter().sorted_by_key(|it| it.0.clone())
        {
            by_model.entry(model).or_default().push(Piece { path, record, shard, runs });
        }
    }

    for mut pieces in by_model.into_values() {
        check_alike(&pieces, &records)?;
        let (at, gpu) = (pieces[0].record, pieces[0].runs[0].gpu.clone());
        for shard in pieces[0].shard.siblings() {
            // A shard that was measured again is judged again: a second try must not undo a failure.
            let copies = pieces.extract_if(.., |piece| piece.shard == shard).flat_map(|piece| piece.runs);
            let copies =
                copies.sorted_by_key(|run| Reverse((run.has_ended(), run.started.clone(), run.rounds)));
            let mut copies = copies.dedup_by(is_earlier_save).peekable();
            if copies.peek().is_none() {
                let absent = Run { gpu: gpu.clone(), ..absent(shard, &records[at]) };
                records[at].runs.push(absent);
            }
            records[at].runs.extend(copies);
        }
    }
    Ok(records)
}

/// Whether `other` is `run` again, or that run as it was saved before it went on.
fn is_earlier_save(run: &Run, other: &Run) -> bool {
    run == other || !other.has_ended() && (&run.started, &run.gpu) == (&other.started, &other.gpu)
}

fn model(run: &Run) -> String {
    run.gpu.as_ref().map(|gpu| gpu.name.clone()).unwrap_or_default()
}

fn check_alike(pieces: &[Piece], records: &[Record]) -> Result<()> {
    let first = &pieces[0];
    for piece in pieces {
        let fault = if records[piece.record].bundle != records[first.record].bundle {
            "are shards of different bundles; build once, and measure that bundle in every shard"
        } else if piece.record != first.record {
            "were measured with different options; give every shard the same ones"
        } else if piece.shard.count != first.shard.count {
            "split the bundle into different numbers of shards; give only the shards of one split"
        } else {
            continue;
        };
        return Err(bad_input!("{} and {} {fault}", first.path.display(), piece.path.display()));
    }
    Ok(())
}

fn absent(shard: Shard, record: &Record) -> Run {
    let names = shard.benchmarks(&record.contents).into_iter();
    Run {
        shard: Some(shard),
        ending: Ending::NotMeasured(format!("{} is missing", shard.title())),
        benchmarks: names.map(|name| (name.clone(), Benchmark::named(name))).collect(),
        ..Run::default()
    }
}
