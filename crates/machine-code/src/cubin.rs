//! What a cubin's own tables say and cuobjdump's listing does not: who calls whom, and who built it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use goblin::elf::Elf;
use model::code::names;
use model::cuda::Version;
use regex::bytes::Regex;

use super::fatbin::{File, NOTED_ABI, number};
use super::lines::{self, Lines};

pub const ENTRY_POINT: u8 = 0x10;
/// Only `-G` writes it; `-lineinfo` writes other debug sections.
const DEBUG_SECTION: &str = ".nv_debug_info_reg_sass";

static RELEASE_NOTE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Cuda compilation tools, release ([0-9]+\.[0-9]+)").expect("a valid pattern")
});

/// The releases of the ptxas and the nvlink that made it.
pub fn releases(cubin: &[u8]) -> Vec<Version> {
    if number(cubin, 8..9) < NOTED_ABI {
        let release = number(cubin, 20..24) as u32;
        return vec![Version::new(release / 10, release % 10)];
    }
    RELEASE_NOTE.captures_iter(cubin).filter_map(|note| str::from_utf8(&note[1]).ok()?.parse().ok()).collect()
}

/// From a kernel's attributes: a format, a kind, and then two bytes of value or of length.
pub fn most_threads(mut attributes: &[u8]) -> Option<u32> {
    const SIZED: u8 = 4;
    const MOST_THREADS: u8 = 5;
    loop {
        let ([format, kind, low, high], rest) =
            attributes.split_first_chunk().map(|(it, rest)| (*it, rest))?;
        let length = if format == SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let value;
        (value, attributes) = rest.split_at_checked(length)?;
        if (format, kind) == (SIZED, MOST_THREADS) {
            return value
                .as_chunks()
                .0
                .iter()
                .try_fold(1_u32, |all, side| all.checked_mul(u32::from_le_bytes(*side)));
        }
    }
}

/// The symbols of all of a file's cubins for one architecture.
#[derive(Default)]
pub struct Symbols {
    pub kernels: BTreeSet<String>,
    pub debug: bool,
    /// By kernel, from its `__launch_bounds__`.
    pub most_threads: HashMap<String, u32>,
    calls: HashMap<String, BTreeSet<String>>,
    /// Each function's own subroutines for rare inputs, by their addresses.
    rare: HashSet<(String, u64)>,
    lines: Lines,
}

impl Symbols {
    pub fn read(file: &File, sm: u32) -> Result<Self> {
        let mut symbols = Self::default();
        for image in file.cubins().filter(|image| image.arch.sm == sm) {
            let bytes = file.unpack(image)?;
            symbols.add(&Elf::parse(&bytes).context("its machine code is damaged")?, &bytes);
        }
        Ok(symbols)
    }

    fn add(&mut self, elf: &Elf, bytes: &[u8]) {
        self.lines.extend(lines::read(elf, bytes).unwrap_or_default());
        let section = |index: usize| elf.shdr_strtab.get_at(elf.section_headers.get(index)?.sh_name);
        let owner = |index: usize| section(index)?.strip_prefix(".text.");
        self.debug |= (0..elf.section_headers.len()).any(|index| section(index) == Some(DEBUG_SECTION));
        for (index, header) in elf.section_headers.iter().enumerate() {
            let kernel = section(index).and_then(|it| it.strip_prefix(".nv.info."));
            let threads = kernel.and_then(|_| most_threads(bytes.get(header.file_range()?)?));
            self.most_threads.extend(kernel.map(String::from).zip(threads));
        }
        for symbol in elf.syms.iter().filter(|symbol| symbol.is_function()) {
            let name = elf.strtab.get_at(symbol.st_name).unwrap_or_default();
            if symbol.st_other & ENTRY_POINT != 0 {
                self.kernels.insert(name.into());
            } else if let Some((_, callee)) = name.rsplit_once('$') {
                // Without -rdc, a kernel's section holds its own copies, named `$kernel$callee`.
                self.add_call(owner(symbol.st_shndx), callee);
                let rare = owner(symbol.st_shndx).filter(|_| names::is_for_rare_inputs(callee));
                self.rare.extend(rare.map(|owner| (owner.into(), symbol.st_value)));
            }
        }
        for (index, relocations) in &elf.shdr_relocs {
            let caller = elf.section_headers.get(*index).and_then(|header| owner(header.sh_info as usize));
            let targets = relocations.iter().filter_map(|relocation| elf.syms.get(relocation.r_sym));
            // A kernel that is referred to is launched, not called.
            for target in targets.filter(|target| target.is_function() && target.st_other & ENTRY_POINT == 0)
            {
                let name = elf.strtab.get_at(target.st_name).unwrap_or_default();
                self.add_call(caller, name.rsplit('$').next().unwrap_or(name));
            }
        }
    }

    fn add_call(&mut self, caller: Option<&str>, callee: &str) {
        if let Some(caller) = caller.filter(|caller| *caller != callee) {
            self.calls.entry(caller.into()).or_default().insert(callee.into());
        }
    }

    pub fn is_rare(&self, function: &str, address: u64) -> bool {
        self.rare.contains(&(function.into(), address))
    }

    pub fn line(&self, function: &str, address: u64) -> Option<String> {
        let before = self.lines.get(function)?.iter().filter(|(start, _)| *start <= address);
        before.max_by_key(|(start, _)| *start).map(|(_, line)| line.clone())
    }

    /// The functions that it calls, directly or not.
    pub fn reached_from<'a>(&'a self, kernel: &'a str) -> BTreeSet<&'a str> {
        let (mut reached, mut unread) = (BTreeSet::new(), vec![kernel]);
        while let Some(caller) = unread.pop() {
            let callees = self.calls.get(caller).into_iter().flatten().map(String::as_str);
            unread.extend(callees.filter(|callee| reached.insert(*callee)));
        }
        reached
    }
}
