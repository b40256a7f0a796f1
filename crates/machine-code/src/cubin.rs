//! Reads one cubin: its kernels, its variables, and the release that built it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use goblin::elf::{Elf, Sym, sym};
use model::code::names;
use model::cuda::Version;
use model::files;
use regex::bytes::Regex;

use crate::elf::section_name;
use crate::fatbin::{cubin_header, read_number};

/// The bit of a symbol's `st_other` that marks a kernel.
const ENTRY_POINT: u8 = 0x10;
/// The sections that hold `__device__` and `__constant__` variables.
const VARIABLE_SECTIONS: [&str; 3] = [".nv.global", ".nv.global.init", ".nv.constant3"];

static RELEASE_NOTE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Cuda compilation tools, release ([0-9]+\.[0-9]+)").expect("a valid pattern")
});

/// An ELF file of machine code for one GPU architecture.
#[derive(Clone, Default)]
pub struct Cubin {
    pub bytes: Vec<u8>,
    /// The cubin's kernels.
    pub entries: Vec<CubinKernel>,
    /// The symbol of each of the cubin's variables, by its readable name.
    pub variables: BTreeMap<String, String>,
}

/// A kernel of a cubin.
#[derive(Clone, Debug, PartialEq)]
pub struct CubinKernel {
    pub symbol: String,
    /// The symbol as [`names::readable`] writes it.
    pub name: String,
    /// A digest of the kernel's instructions.
    pub digest: String,
    /// The most threads that a block may have, if the kernel has `__launch_bounds__`.
    pub most_threads: Option<u32>,
}

impl Cubin {
    /// Finds the kernels and the variables in the bytes of a cubin.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let elf = parse_elf(&bytes)?;
        let entries = read_kernels(&elf, &bytes);
        let variables = read_variables(&elf);
        Ok(Self {
            bytes,
            entries,
            variables,
        })
    }

    /// The kernel that has this readable name.
    pub fn entry(&self, name: &str) -> Option<&CubinKernel> {
        self.entries.iter().find(|kernel| kernel.name == name)
    }

    /// Whether a host program that was compiled with `other` finds every kernel and variable that
    /// it needs in this cubin. `remedy` checks this before it tries an older toolkit's code in its
    /// place.
    pub fn has_symbols_of(&self, other: &Self) -> bool {
        for needed in &other.entries {
            if !self.entries.iter().any(|own| own.symbol == needed.symbol) {
                return false;
            }
        }
        other.variables.iter().all(|(name, symbol)| {
            let is_compiler_made = name.starts_with(['$', '_']);
            is_compiler_made || self.variables.get(name) == Some(symbol)
        })
    }
}

/// Parses the ELF tables of a cubin.
pub(crate) fn parse_elf(cubin: &[u8]) -> Result<Elf<'_>> {
    Elf::parse(cubin).context("its machine code is damaged")
}

/// Whether a symbol of a cubin is a kernel, rather than a device function or a variable.
pub(crate) fn is_kernel(symbol: &Sym) -> bool {
    symbol.is_function() && symbol.st_other & ENTRY_POINT != 0
}

/// The kernels whose code is in a cubin, in the order of its symbol table. Each has a digest of its
/// instructions, which tells whether two builds gave it the same code.
fn read_kernels(elf: &Elf, bytes: &[u8]) -> Vec<CubinKernel> {
    let mut section_ranges = BTreeMap::new();
    for (index, header) in elf.section_headers.iter().enumerate() {
        if let Some(name) = section_name(elf, index)
            && let Some(range) = header.file_range()
        {
            section_ranges.insert(name, range);
        }
    }
    let section = |name: &str| bytes.get(section_ranges.get(name)?.clone());

    let mut kernels = Vec::new();
    for entry in elf.syms.iter().filter(is_kernel) {
        let symbol = elf.strtab.get_at(entry.st_name).unwrap_or_default();
        if let Some(code) = section(&format!(".text.{symbol}")) {
            kernels.push(CubinKernel {
                symbol: symbol.into(),
                name: names::readable(symbol),
                digest: files::digest([code]),
                most_threads: section(&format!(".nv.info.{symbol}")).and_then(max_threads),
            });
        }
    }
    kernels
}

/// The symbol of each `__device__` or `__constant__` variable of a cubin, by its readable name.
/// Replaying a captured launch with another build's cubin needs this, to fill the same variables
/// there.
fn read_variables(elf: &Elf) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for entry in &elf.syms {
        if entry.st_type() != sym::STT_SECTION
            && entry.st_size > 0
            && let Some(section) = section_name(elf, entry.st_shndx)
            && VARIABLE_SECTIONS.contains(&section)
        {
            let symbol = elf.strtab.get_at(entry.st_name).unwrap_or_default();
            variables.insert(names::readable(symbol), symbol.to_owned());
        }
    }
    variables
}

/// The CUDA releases of the ptxas and the nvlink that made a cubin, which show whether a build
/// really used the toolkit that it was meant to.
pub fn releases(cubin: &[u8]) -> Vec<Version> {
    if cubin_header::has_old_layout(cubin) {
        // The header holds a release such as 12.4 as the number 124.
        let release = read_number(cubin, cubin_header::OLD_RELEASE) as u32;
        return vec![Version::new(release / 10, release % 10)];
    }
    RELEASE_NOTE
        .captures_iter(cubin)
        .filter_map(|note| str::from_utf8(&note[1]).ok()?.parse().ok())
        .collect()
}

/// The most threads in a block that a kernel's `__launch_bounds__` allow, from the contents of its
/// `.nv.info` section.
///
/// That section is a list of attributes. Each has a byte for its format, a byte for its kind, and
/// two bytes that are either its value or the length of the value that follows.
pub(crate) fn max_threads(mut attributes: &[u8]) -> Option<u32> {
    const FORMAT_WITH_LENGTH: u8 = 4;
    const KIND_MAX_THREADS: u8 = 5;
    loop {
        let (&[format, kind, low, high], rest) = attributes.split_first_chunk()?;
        let length = if format == FORMAT_WITH_LENGTH {
            u16::from_le_bytes([low, high]).into()
        } else {
            0
        };
        let (value, later_attributes) = rest.split_at_checked(length)?;
        if format == FORMAT_WITH_LENGTH && kind == KIND_MAX_THREADS {
            // The value has a limit for each dimension of the block.
            let (dimensions, _) = value.as_chunks();
            return dimensions
                .iter()
                .map(|dimension| u32::from_le_bytes(*dimension))
                .try_fold(1, u32::checked_mul);
        }
        attributes = later_attributes;
    }
}
