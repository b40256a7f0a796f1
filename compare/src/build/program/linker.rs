//! Sees which files a build links. gcc and clang look for their linker in `COMPILER_PATH`, where a script notes
//! each call.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

const SCRIPT: &str = include_str!("ld.sh");
const NAMES: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];
/// The script knows these two names too.
const RECORDS: &str = "links";
const MARK: &str = ".stand-in";

/// All the links of a build, by real paths.
#[derive(Debug, Default, PartialEq)]
pub struct Links {
    pub inputs: BTreeSet<PathBuf>,
    pub outputs: BTreeSet<PathBuf>,
}

/// The entry for `COMPILER_PATH`.
pub fn folder(stand_in: &Path) -> PathBuf {
    stand_in.join("linker")
}

pub fn install(stand_in: &Path) -> Result<()> {
    fs_err::create_dir_all(stand_in.join(RECORDS))?;
    fs_err::create_dir_all(folder(stand_in))?;
    fs_err::write(folder(stand_in).join(MARK), "")?;
    for name in NAMES {
        let script = folder(stand_in).join(name);
        fs_err::write(&script, SCRIPT)?;
        fs_err::set_permissions(script, PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// Those since it was last asked.
pub fn take_links(stand_in: &Path) -> Links {
    let mut links = Links::default();
    for record in stand_in.join(RECORDS).read_dir().into_iter().flatten().flatten() {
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
    /// Adds one call, which was made in `folder`.
    fn add<'a>(&mut self, folder: &Path, mut words: impl Iterator<Item = &'a OsStr>) {
        let mut searched = Vec::new();
        // For each `-l`, the names of the files that would do, the best first.
        let mut libraries: Vec<Vec<String>> = Vec::new();
        let mut is_static = false;
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let mut value = |option: &str| match &text[option.len()..] {
                "" => words.next().unwrap_or_default().to_string_lossy().into_owned(),
                joined => joined.to_owned(),
            };
            match &*text {
                "-Bstatic" | "-static" => is_static = true,
                "-Bdynamic" => is_static = false,
                "-plugin" | "-soname" | "-dynamic-linker" => drop(words.next()),
                "-o" => self.outputs.extend(folder.join(value("-o")).canonicalize()),
                _ if text.starts_with("-L") => searched.push(folder.join(value("-L"))),
                _ if text.starts_with("-l") => libraries.push(file_names(&value("-l"), is_static)),
                _ if text.starts_with('-') => {}
                _ => self.inputs.extend(folder.join(word).canonicalize().ok().filter(|path| path.is_file())),
            }
        }
        for names in libraries {
            let mut candidates =
                searched.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
            self.inputs.extend(candidates.find_map(|path| path.canonicalize().ok()));
        }
    }
}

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
    for name in ["first/libk.a", "second/libk.so", "second/libm.so", "second/libm.a", "main.o", "app"] {
        std::fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
        std::fs::write(top.join(name), "").unwrap();
    }
    let mut links = Links::default();
    links.add(&top, "-o app main.o -lk -Bstatic -l m -Lfirst -L second -labsent".split(' ').map(OsStr::new));
    assert_eq!(links.inputs, ["first/libk.a", "main.o", "second/libm.a"].map(|name| top.join(name)).into());
    assert_eq!(links.outputs, [top.join("app")].into());
}
