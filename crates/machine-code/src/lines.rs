//! The source lines of a cubin that was built with `-lineinfo`.

use std::collections::HashMap;

use gimli::{DebugLine, DebugLineOffset, LittleEndian};
use goblin::elf::Elf;
use itertools::Itertools;

/// By function: each address at which a line starts, and that line as `FILE:LINE`.
pub type Lines = HashMap<String, Vec<(u64, String)>>;

pub fn read(elf: &Elf, bytes: &[u8]) -> Option<Lines> {
    let name = |index: usize| elf.shdr_strtab.get_at(elf.section_headers.get(index)?.sh_name);
    let index = (0..elf.section_headers.len()).find(|it| name(*it) == Some(".debug_line"))?;
    let section = bytes.get(elf.section_headers[index].file_range()?)?;
    // Each function's addresses start at 0, and only a relocation says whose a sequence is.
    let own = elf.shdr_relocs.iter().filter(|(at, _)| elf.section_headers[*at].sh_info as usize == index);
    let symbols = own.flat_map(|(_, all)| all.iter()).sorted_by_key(|it| it.r_offset);
    let mut owners =
        symbols.filter_map(|it| elf.syms.get(it.r_sym)).filter(|it| it.is_function()).map(|it| {
            (name(it.st_shndx).and_then(|it| it.strip_prefix(".text.")).unwrap_or_default(), it.st_value)
        });

    let (mut lines, mut offset) = (Lines::new(), 0);
    while let Ok(program) =
        DebugLine::new(section, LittleEndian).program(DebugLineOffset(offset), 8, None, None)
    {
        offset += program.header().unit_length() + 4;
        let (mut rows, mut owner) = (program.rows(), None);
        while let Ok(Some((header, row))) = rows.next_row() {
            let (function, start) = *owner.get_or_insert_with(|| owners.next().unwrap_or_default());
            if row.end_sequence() {
                owner = None;
            } else if let Some((gimli::AttributeValue::String(path), line)) =
                row.file(header).map(|it| it.path_name()).zip(row.line())
            {
                let path = path.to_string_lossy();
                let place = format!("{}:{line}", path.rsplit('/').next().unwrap_or_default());
                lines.entry(function.into()).or_default().push((start.saturating_add(row.address()), place));
            }
        }
    }
    Some(lines)
}
