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

    let mut doubled = Vec::new();
    for (model, mut pieces) in by_model {
        check_alike(&pieces, &records)?;
        let (at, gpu) = (pieces[0].record, pieces[0].runs[0].gpu.clone());
        for shard in pieces[0].shard.siblings() {
            // Never chosen by its verdicts, which would spend the error rate twice.
            let copies = pieces.extract_if(.., |piece| piece.shard == shard);
            let mut copies = copies.sorted_by_key(|piece| {
                Reverse((piece.runs.iter().all(Run::has_ended), piece.runs[0].started.clone()))
            });
            let Some(kept) = copies.next() else {
                let absent = Run { gpu: gpu.clone(), ..absent(shard, &records[at]) };
                records[at].runs.push(absent);
                continue;
            };
            doubled.extend(copies.map(|copy| {
                let (kept, copy) = (kept.path.display(), copy.path.display());
                (
                    at,
                    format!(
                        "{} on {model} was given twice; {kept} is used, and {copy} is not",
                        shard.title()
                    ),
                )
            }));
            records[at].runs.extend(kept.runs);
        }
    }
    doubled.into_iter().for_each(|(at, note)| records[at].design.notes.push(note));
    Ok(records)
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
