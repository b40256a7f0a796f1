//! Fuzzes the readers of ELF files, archives, fatbins and cubins.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = cuda_compare_fuzz::file("binary", bytes);
    machine_code::fuzzing::binary(&path);
});
