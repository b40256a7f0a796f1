//! What the tables of a file's cubins say and cuobjdump's listing does not, such as who calls whom.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use goblin::elf::Elf;
use model::code::names;

use crate::cubin;
use crate::elf::{function_of_section, section_name};
use crate::fatbin::File;
use crate::lines::{self, LineTable};

/// A section that only `-G` writes. `-lineinfo` writes other debug sections.
const DEBUG_SECTION: &str = ".nv_debug_info_reg_sass";

/// The symbols of all of a file's cubins for one architecture.
#[derive(Default)]
pub(crate) struct Symbols {
    pub kernels: BTreeSet<String>,
    /// Whether any of the cubins was built with `-G`.
    pub is_debug_build: bool,
    /// The most threads in a block, for each kernel that has `__launch_bounds__`.
    pub max_threads: HashMap<String, u32>,
    /// The functions that each function calls directly.
    callees: HashMap<String, BTreeSet<String>>,
    /// The subroutines that only rare inputs reach, such as the slow path of a division.
    rare_subroutines: HashSet<Subroutine>,
    lines: LineTable,
}

/// A subroutine that lies within the code of the function that calls it.
#[derive(PartialEq, Eq, Hash)]
struct Subroutine {
    function: String,
    address: u64,
}

impl Symbols {
    /// Reads what cuobjdump's listing does not tell from the ELF tables of every cubin in the file
    /// whose architecture has the number `sm`: which functions are kernels, who calls whom, launch
    /// bounds and source lines.
    pub fn read(file: &File, sm: u32) -> Result<Self> {
        let mut symbols = Self::default();
        for image in file.cubins().filter(|image| image.arch.sm == sm) {
            let bytes = file.unpack(image)?;
            let elf = cubin::parse_elf(&bytes)?;
            if let Some(lines) = lines::read(&elf, &bytes) {
                symbols.lines.extend(lines);
            }
            symbols.read_sections(&elf, &bytes);
            symbols.read_symbol_table(&elf);
            symbols.read_relocations(&elf);
        }
        Ok(symbols)
    }

    /// Notes whether a cubin is a debug build, and the launch bounds of its kernels. The first
    /// explains a slowdown by itself, and the second gives the block size at which to work out
    /// occupancy.
    fn read_sections(&mut self, elf: &Elf, bytes: &[u8]) {
        for (index, header) in elf.section_headers.iter().enumerate() {
            let Some(name) = section_name(elf, index) else {
                continue;
            };
            self.is_debug_build |= name == DEBUG_SECTION;
            if let Some(kernel) = name.strip_prefix(".nv.info.")
                && let Some(attributes) = header.file_range().and_then(|range| bytes.get(range))
                && let Some(threads) = cubin::max_threads(attributes)
            {
                self.max_threads.insert(kernel.into(), threads);
            }
        }
    }

    /// Notes a cubin's kernels, and the calls that its symbol table shows. Without `-rdc`, a
    /// kernel's section holds its own copy of each function that it calls, named `$kernel$callee`.
    /// The calls are needed because a kernel's figures cover its callees.
    fn read_symbol_table(&mut self, elf: &Elf) {
        for symbol in elf.syms.iter().filter(|symbol| symbol.is_function()) {
            let name = elf.strtab.get_at(symbol.st_name).unwrap_or_default();
            if cubin::is_kernel(&symbol) {
                self.kernels.insert(name.into());
            } else if let Some((_, callee)) = name.rsplit_once('$')
                && let Some(caller) = function_of_section(elf, symbol.st_shndx)
            {
                self.add_call(caller, callee);
                // Also noted is where code starts that usual inputs never reach, such as the slow
                // path of a division.
                if names::is_for_rare_inputs(callee) {
                    self.rare_subroutines.insert(Subroutine {
                        function: caller.into(),
                        address: symbol.st_value,
                    });
                }
            }
        }
    }

    /// Notes the calls that a cubin's relocations show: a function is taken to call every device
    /// function that its code refers to. The calls are needed because a kernel's figures cover its
    /// callees.
    fn read_relocations(&mut self, elf: &Elf) {
        for (index, relocations) in &elf.shdr_relocs {
            // `sh_info` is the index of the section that the relocations apply to.
            let header = elf.section_headers.get(*index);
            let caller =
                header.and_then(|header| function_of_section(elf, header.sh_info as usize));
            let Some(caller) = caller else {
                continue;
            };
            for relocation in relocations {
                // A kernel that is referred to is launched, not called.
                if let Some(target) = elf.syms.get(relocation.r_sym)
                    && target.is_function()
                    && !cubin::is_kernel(&target)
                {
                    // A private copy of a function is named `$kernel$callee`.
                    let name = elf.strtab.get_at(target.st_name).unwrap_or_default();
                    let callee = name.rsplit('$').next().unwrap_or(name);
                    self.add_call(caller, callee);
                }
            }
        }
    }

    /// Records that `caller` calls `callee`, unless a function only calls itself.
    fn add_call(&mut self, caller: &str, callee: &str) {
        if caller != callee {
            let callees = self.callees.entry(caller.into()).or_default();
            callees.insert(callee.into());
        }
    }

    /// Whether a subroutine that only rare inputs reach starts at this address of `function`.
    pub fn is_rare_subroutine(&self, function: &str, address: u64) -> bool {
        self.rare_subroutines.contains(&Subroutine {
            function: function.into(),
            address,
        })
    }

    /// The source line, as `FILE:LINE`, of the instruction at this address of `function`.
    pub fn source_line(&self, function: &str, address: u64) -> Option<String> {
        let starts = self.lines.get(function)?;
        let latest = starts
            .iter()
            .filter(|start| start.address <= address)
            .max_by_key(|start| start.address)?;
        Some(latest.location.clone())
    }

    /// The symbols of the functions that a kernel calls, directly or not. A kernel's figures and
    /// its listing cover all of them.
    pub fn reached_from<'a>(&'a self, kernel: &'a str) -> BTreeSet<&'a str> {
        let mut reached = BTreeSet::new();
        let mut to_visit = vec![kernel];
        while let Some(caller) = to_visit.pop() {
            let Some(callees) = self.callees.get(caller) else {
                continue;
            };
            for callee in callees {
                if reached.insert(callee.as_str()) {
                    to_visit.push(callee);
                }
            }
        }
        reached
    }
}
