//! Feeds the trace reader the tracer's files. An input is the totals, the record of memory and the
//! intervals, with a zero byte between them.
#![no_main]
#![allow(dead_code)]

#[path = "../crates/measure/src/program/trace/mod.rs"]
mod trace;

use std::collections::BTreeMap;

use cuda_compare_fuzz::{FOLDER, file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    file("1/totals", parts.next().unwrap_or_default());
    file("1/memory", parts.next().unwrap_or_default());
    file("1/busy", parts.next().unwrap_or_default());
    let _ = trace::Trace::read(&FOLDER, &BTreeMap::new());
});
