//! Gives the targets in `fuzz/` a way into every reader in this crate.

use std::path::Path;

use crate::dump::{self, SassText};
use crate::fatbin::File;
use crate::ptxas_log::Log;
use crate::symbols::Symbols;
use crate::{Cubin, Ptx, elf, embedded, normalise, ptx, units};

/// The architecture that the seeds of `ci/fuzz` are built for.
const SM: u32 = 90;

/// Runs every reader of binaries on a file. Errors are ignored, since only a crash is a fault.
pub fn binary(path: &Path) {
    let _ = elf::needed(path);
    let _ = elf::library_path(path);
    let _ = elf::loaded_digest(path);
    let _ = embedded(path);
    let _ = units(path, SM);
    if let Ok(file) = File::open(path) {
        let _ = Symbols::read(&file, SM);
    }
    if let Ok(cubin) = Cubin::parse(std::fs::read(path).unwrap_or_default()) {
        cubin.initial_values();
        for kernel in &cubin.entries {
            cubin.behaviour(&kernel.symbol);
        }
    }
}

/// Runs every reader of SASS, PTX and ptxas's log on a text. Results are ignored, since only a
/// crash is a fault.
pub fn listing(text: &str) {
    let _ = dump::parse(text.as_bytes(), &Symbols::default(), SassText::Keep);
    let _ = normalise::sass(text);
    let _ = normalise::ptx(text);
    let _ = ptx::definitions(text).count();
    let registers = 8;
    let _ = Log::parse(text).spills("k", SM, registers, &["f"].into());
    let module = Ptx {
        text: text.into(),
        ..Ptx::default()
    };
    module.unset_read("k");
    module.only("k").direct(&["k"], &[".maxntid"], "", "");
}
