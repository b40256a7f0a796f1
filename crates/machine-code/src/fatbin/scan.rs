//! Finds the device images in each kind of file that can hold them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::archive::Archive;
use goblin::elf::Elf;
use model::cuda::Arch;

use super::layout::{container_header, cubin_header, image_header, read_number};
use super::{File, Image, ImageKind, Linkage};
use crate::elf::{self, NamedSection};

const COMMENT_SECTION: &str = ".comment";
const LINKED_SECTION: &str = ".nv_fatbin";
const RELOCATABLE_SECTION: &str = "__nv_relfatbin";
/// Containers start at multiples of this many bytes.
const CONTAINER_ALIGNMENT: u64 = 8;
/// An architecture's number outside this range is a sign of damage.
const PLAUSIBLE_SM: Range<u32> = 10..1000;

impl File {
    /// Tells from its first bytes whether the file is a fatbin, an archive, a cubin or a host's ELF
    /// file, and lists the images of device code in it. Of the last kind it also keeps the
    /// `.comment` section, which names the host compiler.
    pub(super) fn scan(&mut self) -> Result<()> {
        let start = self.read(0, cubin_header::BYTES)?;
        if container_header::has_magic(&start) {
            return self.scan_containers(0..self.size, Linkage::Linked);
        }
        if start.starts_with(goblin::archive::MAGIC) {
            return self.scan_archive();
        }
        Elf::parse_header(&start)
            .ok()
            .context("it is not an ELF file")?;
        if let Some(arch) = cubin_arch(&start) {
            self.images.push(bare_cubin(arch, self.size));
            return Ok(());
        }
        self.scan_host_elf()
    }

    /// Lists the images of device code in the fatbin sections of a library, an executable or an
    /// object. It also keeps the `.comment` section, which names the host compiler.
    fn scan_host_elf(&mut self) -> Result<()> {
        let path = self.path().to_owned();
        let wanted = [COMMENT_SECTION, LINKED_SECTION, RELOCATABLE_SECTION];
        for NamedSection { name, section } in elf::sections_named(&path, &wanted)? {
            match linkage_of_section(name) {
                Some(linkage) => self.scan_containers(section.range(), linkage)?,
                None => self.comment = String::from_utf8_lossy(&section.read()?).into(),
            }
        }
        Ok(())
    }

    /// Lists the images of device code, such as cubins and PTX, in the objects of a static library.
    /// Members that are not ELF are skipped.
    fn scan_archive(&mut self) -> Result<()> {
        let bytes = self.read(0, self.size)?;
        let archive = Archive::parse(&bytes)?;
        for member in (0..archive.len()).filter_map(|index| archive.get_at(index)) {
            let Some(Ok(object)) = bytes.get(member.offset as usize..).map(Elf::parse) else {
                continue;
            };
            for section in &object.section_headers {
                let name = object.shdr_strtab.get_at(section.sh_name);
                if let Some(linkage) = name.and_then(linkage_of_section) {
                    let start = member.offset.saturating_add(section.sh_offset);
                    let end = start.saturating_add(section.sh_size);
                    self.scan_containers(start..end, linkage)?;
                }
            }
        }
        Ok(())
    }

    /// Lists the images of device code, such as cubins and PTX, in a part of the file. nvcc embeds
    /// them in one fatbin container for each source file, and the containers follow each other.
    fn scan_containers(&mut self, section: Range<u64>, linkage: Linkage) -> Result<()> {
        let mut offset = section.start;
        while offset.saturating_add(container_header::MIN_BYTES) <= section.end {
            let header = self.read(offset, container_header::MIN_BYTES)?;
            if !container_header::has_magic(&header) {
                // The linker pads between containers.
                offset += CONTAINER_ALIGNMENT;
                continue;
            }
            let header_size = read_number(&header, container_header::HEADER_SIZE);
            let contents_size = read_number(&header, container_header::CONTENTS_SIZE);
            offset += header_size.max(container_header::MIN_BYTES);
            let container = offset..offset.saturating_add(contents_size);
            while offset < container.end {
                offset = self.scan_image(offset, linkage, container.clone())?;
            }
        }
        Ok(())
    }

    /// Records the kind, the architecture and the place of the fatbin image whose header is at
    /// `offset`, so that its code can be read later. One of an unknown kind is skipped. Returns the
    /// offset at which the next image starts.
    fn scan_image(&mut self, offset: u64, linkage: Linkage, container: Range<u64>) -> Result<u64> {
        let header = self.read(offset, image_header::MIN_BYTES)?;
        let field = |field| read_number(&header, field);
        let start = offset + field(image_header::HEADER_SIZE).max(image_header::MIN_BYTES);
        let next_image = start.saturating_add(field(image_header::PADDED_SIZE));
        let kind = match field(image_header::KIND) {
            image_header::KIND_PTX => ImageKind::Ptx,
            image_header::KIND_CUBIN => ImageKind::Cubin,
            image_header::KIND_INTERMEDIATE => ImageKind::Intermediate,
            _ => return Ok(next_image),
        };
        let flags = field(image_header::FLAGS);
        let arch = Arch {
            sm: field(image_header::SM) as u32,
            suffix: arch_suffix(flags),
        };
        ensure!(
            PLAUSIBLE_SM.contains(&arch.sm),
            "its device code is damaged"
        );
        let end = if flags & image_header::COMPRESSION_FLAGS == 0 {
            next_image
        } else {
            start.saturating_add(field(image_header::COMPRESSED_SIZE))
        };
        self.images.push(Image {
            kind,
            arch,
            container,
            linkage,
            header_offset: offset,
            contents: start..end,
            flags,
            uncompressed_bytes: field(image_header::UNCOMPRESSED_SIZE),
        });
        Ok(next_image)
    }
}

/// The linkage of the device code in a section of a host file, or `None` if the section has none.
fn linkage_of_section(name: &str) -> Option<Linkage> {
    match name {
        LINKED_SECTION => Some(Linkage::Linked),
        RELOCATABLE_SECTION => Some(Linkage::Relocatable),
        _ => None,
    }
}

/// The letter after the number of an image's architecture, as in `sm_90a`, from the image's flags.
fn arch_suffix(flags: u64) -> Option<char> {
    if flags & image_header::FLAG_CHIP_SPECIFIC != 0 {
        Some('a')
    } else if flags & image_header::FLAG_FAMILY_SPECIFIC != 0 {
        Some('f')
    } else {
        None
    }
}

/// The architecture that an ELF header names, or `None` if it is not the header of a cubin.
fn cubin_arch(header: &[u8]) -> Option<Arch> {
    let sm_field = if cubin_header::has_old_layout(header) {
        cubin_header::OLD_SM
    } else {
        cubin_header::SM
    };
    let sm = read_number(header, sm_field) as u32;
    let is_cubin = read_number(header, cubin_header::MACHINE) == cubin_header::MACHINE_CUDA
        && PLAUSIBLE_SM.contains(&sm);
    is_cubin.then_some(Arch { sm, suffix: None })
}

/// Describes a `.cubin` file as if it were one image of a fatbin, so that it is read like the code
/// in any other binary. It has no container and no image header.
fn bare_cubin(arch: Arch, file_size: u64) -> Image {
    Image {
        kind: ImageKind::Cubin,
        arch,
        container: 0..0,
        linkage: Linkage::Linked,
        header_offset: 0,
        contents: 0..file_size,
        flags: 0,
        uncompressed_bytes: 0,
    }
}
