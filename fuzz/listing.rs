//! Fuzzes the readers of SASS, PTX, ptxas's log, and kernels' names.
#![no_main]

use model::code::names;

libfuzzer_sys::fuzz_target!(|text: &str| {
    machine_code::fuzzing::listing(text);
    let symbol = text.lines().next().unwrap_or_default();
    names::short(&names::readable(symbol));
});
