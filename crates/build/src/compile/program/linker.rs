//! Sees which files a build links. gcc and clang look for their linker in `COMPILER_PATH`, where a
//! script notes each call.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::iproduct;

const SCRIPT: &str = include_str!("ld.sh");
/// The variable that lists the folders of the cell's CUDA libraries. The script has this name too.
pub(super) const LIBRARY_FOLDERS_VARIABLE: &str = "CUDA_COMPARE_LINK_PATH";
const LINKER_NAMES: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];
/// The folder in which the script leaves a file for each call. The script has this name too.
const RECORDS: &str = "links";
/// The file by which the script tells its own folder from a real linker's. It has this name too.
const MARK: &str = ".stand-in";

/// The files that all the links of a build have read and written, by their real paths.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Links {
    pub inputs: BTreeSet<PathBuf>,
    pub outputs: BTreeSet<PathBuf>,
}

/// The folder of the stand-in toolkit that holds the linker's scripts, for `COMPILER_PATH`.
pub(super) fn folder(stand_in: &Path) -> PathBuf {
    stand_in.join("linker")
}

/// Writes a script that records each call of the linker, under each name that a linker may have, so
/// that it is known which libraries a build linked. `stand_in` is the folder that the build takes
/// for the CUDA toolkit.
pub(super) fn install(stand_in: &Path) -> Result<()> {
    fs_err::create_dir_all(stand_in.join(RECORDS))?;
    fs_err::create_dir_all(folder(stand_in))?;
    fs_err::write(folder(stand_in).join(MARK), "")?;
    for name in LINKER_NAMES {
        let script = folder(stand_in).join(name);
        fs_err::write(&script, SCRIPT)?;
        fs_err::set_permissions(script, PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// The files that a build has linked since the last call of this function, which show whether it
/// used the cell's CUDA runtime and which code was prebuilt. It reads and deletes the records that
/// a script around the linker left in `stand_in`. A record is the folder of the link and then its
/// arguments, each ended by a NUL.
pub(super) fn take_links(stand_in: &Path) -> Links {
    let mut links = Links::default();
    let Ok(records) = stand_in.join(RECORDS).read_dir() else {
        return links;
    };
    for record in records.flatten() {
        let bytes = std::fs::read(record.path()).unwrap_or_default();
        let mut words = bytes.split(|byte| *byte == 0).map(OsStr::from_bytes);
        if let Some(folder) = words.next() {
            links.add(Path::new(folder), words);
        }
        let _ = std::fs::remove_file(record.path());
    }
    links
}

impl Links {
    /// Adds the inputs and the output of one call of the linker, which was made in `folder`. They
    /// later show whether the build linked the cell's CUDA runtime, and which code was prebuilt.
    fn add<'a>(&mut self, folder: &Path, mut words: impl Iterator<Item = &'a OsStr>) {
        let mut search_folders = Vec::new();
        // For each `-l`, this holds the names of the files that would do, the best first.
        let mut libraries: Vec<Vec<String>> = Vec::new();
        let mut is_static = false;
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            if text == "-Bstatic" || text == "-static" {
                is_static = true;
            } else if text == "-Bdynamic" {
                is_static = false;
            } else if ["-plugin", "-soname", "-dynamic-linker"].contains(&&*text) {
                // The value of these may name a file, which is no input.
                words.next();
            } else if text == "-o" {
                let output = folder.join(option_value("", &mut words));
                self.outputs.extend(output.canonicalize().ok());
            } else if let Some(attached) = text.strip_prefix("-L") {
                search_folders.push(folder.join(option_value(attached, &mut words)));
            } else if let Some(attached) = text.strip_prefix("-l") {
                libraries.push(file_names(&option_value(attached, &mut words), is_static));
            } else if !text.starts_with('-')
                && let Ok(input) = folder.join(word).canonicalize()
                && input.is_file()
            {
                self.inputs.insert(input);
            }
        }
        // Every `-L` counts for every `-l`, whichever comes first.
        for names in libraries {
            self.inputs.extend(find_library(&names, &search_folders));
        }
    }
}

/// The value of a short option: the text that is `attached` to it, or else the next word.
fn option_value<'a>(attached: &str, words: &mut impl Iterator<Item = &'a OsStr>) -> String {
    if attached.is_empty() {
        words
            .next()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    } else {
        attached.to_owned()
    }
}

/// The real path of the file that the linker takes: in the first folder that has any of the names,
/// the first of those.
fn find_library(names: &[String], folders: &[PathBuf]) -> Option<PathBuf> {
    iproduct!(folders, names).find_map(|(folder, name)| folder.join(name).canonicalize().ok())
}

/// The names of the files that the linker accepts for `-lLIBRARY`, the best first. `-l:NAME` names
/// the file itself.
fn file_names(library: &str, is_static: bool) -> Vec<String> {
    match library.strip_prefix(':') {
        Some(name) => vec![name.to_owned()],
        None if is_static => vec![format!("lib{library}.a")],
        None => vec![format!("lib{library}.so"), format!("lib{library}.a")],
    }
}

#[test]
fn libraries_are_found_as_the_linker_finds_them() {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    for name in [
        "first/libk.a",
        "second/libk.so",
        "second/libm.so",
        "second/libm.a",
        "main.o",
        "app",
    ] {
        std::fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
        std::fs::write(top.join(name), "").unwrap();
    }
    let mut links = Links::default();
    links.add(
        &top,
        "-o app main.o -lk -Bstatic -l m -Lfirst -L second -labsent"
            .split(' ')
            .map(OsStr::new),
    );
    assert_eq!(
        links.inputs,
        ["first/libk.a", "main.o", "second/libm.a"]
            .map(|name| top.join(name))
            .into()
    );
    assert_eq!(links.outputs, [top.join("app")].into());
}
