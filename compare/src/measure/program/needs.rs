//! Asks the loader whether this machine has what a program needs, before any time is spent on it.

use std::path::Path;
use std::process::Command;

use itertools::Itertools;
use machine_code::elf;
use model::bundle::Installed;
use model::cell::Cell;
use model::quantity::some_of;

use crate::shell::search_first;

/// Why it cannot run here. A wrapper, or a command that starts with something else, may set up its own libraries.
pub fn lack(root: &Path, installed: &Installed, cell: &Cell) -> Option<String> {
    if let Some(program) = installed.wrapper.first() {
        return which::which(program)
            .is_err()
            .then(|| format!("this machine lacks the toolkit's wrapper, {program}"));
    }
    let name = shlex::Shlex::new(&installed.run).next()?;
    let executable = root.join(installed.folders.first()?).join(name.strip_prefix("{build}/")?);
    elf::section(&executable, ".interp")?;
    let folders = installed.library_folders.iter().map(|folder| root.join(folder));
    let mut ldd = Command::new("ldd");
    ldd.env("LD_LIBRARY_PATH", search_first("LD_LIBRARY_PATH", folders).ok()?).envs(&cell.env);
    let output = ldd.env("LC_ALL", "C").arg(executable).output().ok()?;
    let missing = missing_in(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    (!missing.is_empty()).then(|| {
        format!(
            "this machine lacks {}; install that, add its folder to LD_LIBRARY_PATH, or build on a machine like this one",
            some_of(missing)
        )
    })
}

fn missing_in(listing: &str) -> Vec<String> {
    let name = |line: &str| {
        let version = || Some(line.split_once("version `")?.1.split_once("' not found")?.0);
        line.trim().strip_suffix(" => not found").or_else(version).map(String::from)
    };
    listing.lines().filter_map(name).unique().collect()
}

#[test]
fn both_libraries_and_versions_are_found_missing() {
    let listing = "./a: /lib/libc.so.6: version `GLIBC_2.34' not found (required by ./a)\n\
                   \tlibmpi.so.40 => not found\n\tlibc.so.6 => /lib/libc.so.6 (0x1)\n";
    assert_eq!(missing_in(listing), ["GLIBC_2.34", "libmpi.so.40"]);
}
