//! The pieces of a binary that the driver loads one by one, and how to put other code in the place of one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use goblin::elf::{Elf, sym};
use itertools::Itertools;
use model::code::{best_for, names};
use model::cuda::Arch;
use model::files;

use super::cubin::{self, ENTRY_POINT};
use super::fatbin::{File, Image, Kind};
use super::ptx::Ptx;

const VARIABLE_SECTIONS: [&str; 3] = [".nv.global", ".nv.global.init", ".nv.constant3"];

/// One source file's code for one GPU; under `-rdc`, the whole binary's.
#[derive(Clone)]
pub struct Unit {
    pub arch: Arch,
    pub cubin: Cubin,
    /// Where the binary has the PTX that the cubin was made from.
    pub ptx: Option<Ptx>,
    image: Image,
}

#[derive(Clone, Default)]
pub struct Cubin {
    pub bytes: Vec<u8>,
    pub entries: Vec<Entry>,
    /// The symbols of its variables, by their readable names.
    pub variables: BTreeMap<String, String>,
}

/// A kernel of a cubin.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub symbol: String,
    /// From [`names::readable`].
    pub name: String,
    /// Of its instructions.
    pub digest: String,
    /// In a block, by its `__launch_bounds__`.
    pub most_threads: Option<u32>,
}

impl Cubin {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let elf = Elf::parse(&bytes).context("its machine code is damaged")?;
        let name_of = |index: usize| elf.shdr_strtab.get_at(elf.section_headers.get(index)?.sh_name);
        let sections: BTreeMap<&str, Range<usize>> = (elf.section_headers.iter().enumerate())
            .filter_map(|(index, header)| Some((name_of(index)?, header.file_range()?)))
            .collect();
        let section = |name: String| bytes.get(sections.get(&*name)?.clone());
        let (mut entries, mut variables) = (Vec::new(), BTreeMap::new());
        for found in &elf.syms {
            let symbol = elf.strtab.get_at(found.st_name).unwrap_or_default();
            if found.is_function() && found.st_other & ENTRY_POINT != 0 {
                entries.extend(section(format!(".text.{symbol}")).map(|text| Entry {
                    symbol: symbol.into(),
                    name: names::readable(symbol),
                    digest: files::digest([text]),
                    most_threads: section(format!(".nv.info.{symbol}")).and_then(cubin::most_threads),
                }));
            }
            let is_variable = found.st_type() != sym::STT_SECTION && found.st_size > 0;
            if is_variable && name_of(found.st_shndx).is_some_and(|it| VARIABLE_SECTIONS.contains(&it)) {
                variables.insert(names::readable(symbol), symbol.to_owned());
            }
        }
        Ok(Self { bytes, entries, variables })
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|it| it.name == name)
    }

    /// Whether a host program that was compiled with one finds all that it needs in the other.
    pub fn has_symbols_of(&self, other: &Self) -> bool {
        let has = |entry: &Entry| self.entries.iter().any(|it| it.symbol == entry.symbol);
        let mut users = other.variables.iter().filter(|(name, _)| !name.starts_with(['$', '_']));
        other.entries.iter().all(has) && users.all(|(name, it)| self.variables.get(name) == Some(it))
    }
}

/// What a GPU of this architecture would load.
pub fn units(binary: &Path, sm: u32) -> Result<Vec<Unit>> {
    let (file, mut units) = (File::open(binary)?, Vec::new());
    for (_, images) in &file.images.iter().filter(|it| it.linked).chunk_by(|it| it.container.clone()) {
        let images = images.collect_vec();
        let of = |kind| images.iter().filter(move |it| it.kind == kind);
        let Some(arch) = best_for(of(Kind::Machine).map(|it| it.arch), Arch { sm, suffix: None }) else {
            continue;
        };
        let ptx = of(Kind::Ptx).find(|it| it.arch == arch).map(|it| {
            let options = file.options(it)?.split_whitespace().map(String::from).collect();
            anyhow::Ok(Ptx { text: file.text(it)?, options })
        });
        if let Some(image) = of(Kind::Machine).find(|it| it.arch == arch) {
            let cubin = Cubin::parse(file.unpack(image)?)?;
            units.push(Unit { arch, cubin, ptx: ptx.transpose()?, image: (*image).clone() });
        }
    }
    Ok(units)
}

impl Unit {
    /// Changes `copy`, a copy of the unit's binary, so that it loads `cubin`.
    pub fn replace_in(&self, copy: &Path, cubin: &[u8]) -> Result<()> {
        File::open(copy)?.replace(&self.image, cubin)
    }
}
