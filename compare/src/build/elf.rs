//! What a linked file needs at run time, and where it looks for it.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use goblin::container::Ctx;
use goblin::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB};
use goblin::elf::program_header::{PT_DYNAMIC, PT_LOAD};
use goblin::elf::{Dynamic, Elf, ProgramHeader};

/// The machine that runs a bundle supplies these: its driver, and its C and C++ libraries.
const MACHINE_LIBRARIES: [&str; 11] = [
    "libcuda.",
    "libnvidia-",
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libutil.",
    "libgcc_s.",
    "libstdc++.",
    "ld-linux",
];

/// A string of the dynamic section.
struct Entry {
    tag: u64,
    offset: u64,
    text: String,
}

/// Reads only the parts that it needs: CUDA's libraries run to hundreds of megabytes.
fn dynamic_strings(path: &Path) -> Result<Vec<Entry>> {
    let mut file = fs_err::File::open(path)?;
    let mut read = |offset: u64, length: u64| -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let header = Elf::parse_header(&read(0, 64)?)?;
    let context = Ctx::new(header.container()?, header.endianness()?);
    let table = read(header.e_phoff, u64::from(header.e_phnum) * u64::from(header.e_phentsize))?;
    let segments = ProgramHeader::parse(&table, 0, header.e_phnum.into(), context)?;
    let Some(segment) = segments.iter().find(|segment| segment.p_type == PT_DYNAMIC) else {
        return Ok(Vec::new());
    };
    let alone = [ProgramHeader { p_offset: 0, ..segment.clone() }];
    let dynamic = Dynamic::parse(&read(segment.p_offset, segment.p_filesz)?, &alone, context)?;
    let entries = dynamic.map(|dynamic| dynamic.dyns).unwrap_or_default();

    let value = |tag| entries.iter().find(|entry| entry.d_tag == tag).map_or(0, |entry| entry.d_val);
    let address = value(DT_STRTAB);
    let holder =
        segments.iter().find(|load| load.p_type == PT_LOAD && load.vm_range().contains(&(address as usize)));
    let start =
        holder.map(|load| address - load.p_vaddr + load.p_offset).context("it has no string table")?;
    let strings = read(start, value(DT_STRSZ))?;
    let wanted = entries.iter().filter(|entry| [DT_NEEDED, DT_RPATH, DT_RUNPATH].contains(&entry.d_tag));
    wanted
        .map(|entry| {
            let text = std::ffi::CStr::from_bytes_until_nul(
                strings.get(entry.d_val as usize..).unwrap_or_default(),
            )?;
            Ok(Entry { tag: entry.d_tag, offset: start + entry.d_val, text: text.to_str()?.into() })
        })
        .collect()
}

/// Overwrites the library path in place, which also removes the folders that a compiler added.
pub fn set_library_path(path: &Path, wanted: &str) -> Result<()> {
    let entries = dynamic_strings(path).with_context(|| format!("cannot read {}", path.display()))?;
    let file = std::fs::OpenOptions::new().write(true).open(path)?;
    for entry in entries.into_iter().filter(|entry| entry.tag != DT_NEEDED) {
        ensure!(entry.text.len() >= wanted.len(), "{} has no room for its library path", path.display());
        let mut bytes = wanted.as_bytes().to_vec();
        bytes.resize(entry.text.len(), 0);
        file.write_all_at(&bytes, entry.offset)?;
    }
    Ok(())
}

/// The libraries from `folders` that the file loads, directly or not, by the name it loads them by.
pub fn libraries_to_carry(path: &Path, folders: &[PathBuf]) -> Result<BTreeMap<String, PathBuf>> {
    let (mut found, mut unread) = (BTreeMap::new(), vec![path.to_owned()]);
    while let Some(path) = unread.pop() {
        let entries = dynamic_strings(&path).with_context(|| format!("cannot read {}", path.display()))?;
        for Entry { text: name, .. } in entries.into_iter().filter(|entry| entry.tag == DT_NEEDED) {
            let supplied = MACHINE_LIBRARIES.iter().any(|prefix| name.starts_with(prefix));
            if supplied || name.contains('/') || found.contains_key(&name) {
                continue;
            }
            if let Some(library) = folders.iter().map(|folder| folder.join(&name)).find(|file| file.is_file())
            {
                unread.push(library.clone());
                found.insert(name, library);
            }
        }
    }
    Ok(found)
}
