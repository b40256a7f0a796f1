//! Finds and reads the sections of an ELF file.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use goblin::container::Ctx;
use goblin::elf::header::{ET_DYN, ET_EXEC};
use goblin::elf::section_header::SHT_NOBITS;
use goblin::elf::{Elf, Header, SectionHeader};
use model::files;

/// The size of the header of a 64-bit ELF file.
const HEADER_BYTES: u64 = 64;

/// A section of a file, whose contents have not been read yet.
pub struct Section<'a> {
    path: &'a Path,
    offset: u64,
    length: u64,
}

impl<'a> Section<'a> {
    /// Notes where a section lies in the ELF file at `path`, so that it is read only if it is
    /// needed.
    fn new(path: &'a Path, header: &SectionHeader) -> Self {
        Self {
            path,
            offset: header.sh_offset,
            length: header.sh_size,
        }
    }

    /// Where the section lies in its file.
    pub(crate) fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }

    /// Reads the section's contents, or as much of them as the file holds.
    pub fn read(&self) -> Result<Vec<u8>> {
        read_part(self.path, self.offset, self.length)
    }
}

/// A section that was asked for by name.
pub(crate) struct NamedSection<'a> {
    pub name: &'a str,
    pub section: Section<'a>,
}

/// A file's ELF header, with the word size and the byte order that its tables are written in.
pub(super) struct FileHeader {
    pub header: Header,
    pub context: Ctx,
}

impl FileHeader {
    pub fn read(path: &Path) -> Result<Self> {
        let header = Elf::parse_header(&read_part(path, 0, HEADER_BYTES)?)?;
        let context = Ctx::new(header.container()?, header.endianness()?);
        Ok(Self { header, context })
    }
}

/// The headers of a file's sections, and the string table that holds their names.
struct SectionTable {
    headers: Vec<SectionHeader>,
    names: Vec<u8>,
}

impl SectionTable {
    /// Reads the headers and the names of an ELF file's sections, and none of their contents, since
    /// CUDA's libraries run to hundreds of megabytes.
    fn read(path: &Path) -> Result<Self> {
        let FileHeader { header, context } = FileHeader::read(path)?;
        let table_bytes = u64::from(header.e_shnum) * u64::from(header.e_shentsize);
        let table = read_part(path, header.e_shoff, table_bytes)?;
        let headers = SectionHeader::parse_from(&table, 0, header.e_shnum.into(), context)?;
        let names_header = headers
            .get(usize::from(header.e_shstrndx))
            .context("it has no sections")?;
        let names = Section::new(path, names_header).read()?;
        Ok(Self { headers, names })
    }

    /// The string table from a section's name on. The name ends at the first zero byte. Returns
    /// `None` if a damaged header points outside the table.
    fn name_onwards(&self, header: &SectionHeader) -> Option<&[u8]> {
        self.names.get(header.sh_name..)
    }

    /// Whether the section that has this header is called exactly `name`.
    fn has_name(&self, header: &SectionHeader, name: &str) -> bool {
        self.name_onwards(header).is_some_and(|onwards| {
            onwards.starts_with(name.as_bytes()) && onwards.get(name.len()) == Some(&0)
        })
    }
}

/// Reads `length` bytes of a file from `offset` on, or fewer if the file ends before that. CUDA's
/// libraries are too large to read whole for the sake of a header or a section.
pub(super) fn read_part(path: &Path, offset: u64, length: u64) -> Result<Vec<u8>> {
    let mut file = fs_err::File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Every section that has one of the `wanted` names, in the order of the file's section table.
/// Their contents are not read yet. This is how the device code in a binary is found.
pub(crate) fn sections_named<'a>(
    path: &'a Path,
    wanted: &[&'a str],
) -> Result<Vec<NamedSection<'a>>> {
    let table = SectionTable::read(path)?;
    let mut sections = Vec::new();
    for header in &table.headers {
        if let Some(name) = wanted.iter().find(|name| table.has_name(header, name)) {
            let section = Section::new(path, header);
            sections.push(NamedSection { name, section });
        }
    }
    Ok(sections)
}

/// The first section that has this name. Returns `None` too for a file that is not ELF.
pub fn section<'a>(path: &'a Path, name: &'a str) -> Option<Section<'a>> {
    let first = sections_named(path, &[name]).ok()?.into_iter().next()?;
    Some(first.section)
}

/// A digest of the sections of a linked file that a loader maps, apart from its build ID. It tells
/// whether two builds gave the same code.
///
/// The other sections hold line numbers and the names of nvcc's temporary files, which differ
/// between builds of the same code.
pub fn loaded_digest(path: &Path) -> Result<String> {
    let file_type = FileHeader::read(path)?.header.e_type;
    ensure!(matches!(file_type, ET_EXEC | ET_DYN), "it is not linked");

    let table = SectionTable::read(path)?;
    let mut descriptions = Vec::new();
    for header in &table.headers {
        let Some(name) = table.name_onwards(header) else {
            continue;
        };
        if !header.is_alloc() || name.starts_with(b".note.gnu.build-id") {
            continue;
        }
        let contents = if header.sh_type == SHT_NOBITS {
            Vec::new()
        } else {
            Section::new(path, header).read()?
        };
        let digest = files::digest([contents]);
        descriptions.push(format!("{} {} {digest}", header.sh_addr, header.sh_size));
    }
    Ok(files::digest(descriptions))
}

/// The name of the section that has this index in a parsed file.
pub(crate) fn section_name<'a>(elf: &Elf<'a>, index: usize) -> Option<&'a str> {
    let header = elf.section_headers.get(index)?;
    elf.shdr_strtab.get_at(header.sh_name)
}

/// The symbol of the function whose code is in the section that has this index. A cubin puts each
/// function in a section of its own, named `.text.SYMBOL`.
pub(crate) fn function_of_section<'a>(elf: &Elf<'a>, index: usize) -> Option<&'a str> {
    section_name(elf, index)?.strip_prefix(".text.")
}
