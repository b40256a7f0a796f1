//! What a cubin's own tables say and cuobjdump's listing does not: who calls whom, and who built it.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use goblin::elf::Elf;
use model::cuda::Version;
use regex::bytes::Regex;

use super::fatbin::{File, NOTED_ABI, number};

const ENTRY_POINT: u8 = 0x10;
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

/// The symbols of all of a file's cubins for one architecture.
#[derive(Default)]
pub struct Symbols {
    pub kernels: BTreeSet<String>,
    pub debug: bool,
    calls: HashMap<String, BTreeSet<String>>,
}

impl Symbols {
    pub fn read(file: &File, sm: u32) -> Result<Self> {
        let mut symbols = Self::default();
        for image in file.cubins().filter(|image| image.arch.sm == sm) {
            symbols.add(&Elf::parse(&file.unpack(image)?).context("its machine code is damaged")?);
        }
        Ok(symbols)
    }

    fn add(&mut self, elf: &Elf) {
        let section = |index: usize| elf.shdr_strtab.get_at(elf.section_headers.get(index)?.sh_name);
        let owner = |index: usize| section(index)?.strip_prefix(".text.");
        self.debug |= (0..elf.section_headers.len()).any(|index| section(index) == Some(DEBUG_SECTION));
        for symbol in elf.syms.iter().filter(|symbol| symbol.is_function()) {
            let name = elf.strtab.get_at(symbol.st_name).unwrap_or_default();
            if symbol.st_other & ENTRY_POINT != 0 {
                self.kernels.insert(name.into());
            } else if let Some((_, callee)) = name.rsplit_once('$') {
                // Without -rdc, a kernel's section holds its own copies, named `$kernel$callee`.
                self.add_call(owner(symbol.st_shndx), callee);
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
