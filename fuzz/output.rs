//! Fuzzes the comparison of what programs print. An input is the output of several runs, with a zero
//! byte between them. They go to the two cells in turn.
#![no_main]

use model::cell::CellId;
use output::{CellFacts, Rules, Transcripts};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let cells = [CellId::from("old"), CellId::from("new")];
    let facts = cells.clone().map(|cell| (cell, CellFacts::default()));
    let mut transcripts = Transcripts::new(Rules::default(), facts.into());
    for (printed, cell) in text.split('\0').zip(cells.iter().cycle()) {
        transcripts.add(cell, [printed, ""]);
    }
    transcripts.compare(&cells[1], &cells[0]);
});
