//! Takes the device images out of a host file, one at a time: libraries run to hundreds of megabytes.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use goblin::elf::Elf;
use model::cuda::Arch;
use model::error::bad_input;

use crate::elf;

/// From this version of the format on, the header no longer holds the toolkit's release.
pub const NOTED_ABI: u64 = 8;
const CUDA_MACHINE: u64 = 190;
const CONTAINER_MAGIC: u64 = 0xBA55_ED50;
const CONTAINER_HEADER: u64 = 16;
const IMAGE_HEADER: u64 = 64;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const CHIP_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;
/// A damaged header must not exhaust memory.
const LARGEST_IMAGE: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Machine,
    Ptx,
    /// The input of link-time optimisation.
    Intermediate,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub kind: Kind,
    pub arch: Arch,
    /// False for what went into the device linker under `-rdc`, which the file keeps as well.
    pub linked: bool,
    /// What it shares with the other images of one source file. Empty for a bare cubin.
    pub container: Range<u64>,
    header: u64,
    place: Range<u64>,
    flags: u64,
    unpacked_bytes: u64,
}

pub struct File {
    file: fs_err::File,
    pub bytes: u64,
    pub images: Vec<Image>,
    /// The `.comment` section, in which host compilers sign.
    pub comment: String,
}

/// The little-endian number in `bytes[place]`; what lies past the end counts as zero.
pub fn number(bytes: &[u8], place: Range<usize>) -> u64 {
    bytes.get(place).unwrap_or_default().iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path).map_err(|error| bad_input!("{error}"))?;
        let bytes = file.metadata()?.len();
        let mut opened = Self { file, bytes, images: Vec::new(), comment: String::new() };
        opened.find_images().map_err(|error| {
            bad_input!("cannot read {} as a library, an executable or a cubin: {error}", path.display())
        })?;
        Ok(opened)
    }

    fn read(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        ensure!(start.saturating_add(length) <= self.bytes, "it ends too early");
        let mut bytes = vec![0; length as usize];
        self.file.file().read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }

    fn find_images(&mut self) -> Result<()> {
        let start = self.read(0, 64)?;
        if number(&start, 0..4) == CONTAINER_MAGIC {
            return self.find_containers(0..self.bytes, true);
        }
        if start.starts_with(goblin::archive::MAGIC) {
            return self.find_in_archive();
        }
        Elf::parse_header(&start).ok().context("it is not an ELF file")?;
        if let Some(arch) = cubin_arch(&start) {
            let (kind, place) = (Kind::Machine, 0..self.bytes);
            let (container, header, flags, unpacked_bytes) = Default::default();
            self.images.push(Image {
                kind,
                arch,
                linked: true,
                container,
                header,
                place,
                flags,
                unpacked_bytes,
            });
            return Ok(());
        }
        let path = self.file.path().to_owned();
        for (name, section) in elf::sections(&path, &[".comment", ".nv_fatbin", "__nv_relfatbin"])? {
            match name {
                ".comment" => self.comment = String::from_utf8_lossy(&section.read()?).into(),
                _ => self.find_containers(section.place(), name == ".nv_fatbin")?,
            }
        }
        Ok(())
    }

    fn find_in_archive(&mut self) -> Result<()> {
        let bytes = self.read(0, self.bytes)?;
        let archive = goblin::archive::Archive::parse(&bytes)?;
        for member in (0..archive.len()).filter_map(|index| archive.get_at(index)) {
            let object = bytes.get(member.offset as usize..).and_then(|it| Elf::parse(it).ok());
            let Some(Elf { section_headers, shdr_strtab, .. }) = object else { continue };
            for section in section_headers {
                let (start, name) =
                    (member.offset.saturating_add(section.sh_offset), shdr_strtab.get_at(section.sh_name));
                if let Some(name @ (".nv_fatbin" | "__nv_relfatbin")) = name {
                    self.find_containers(start..start.saturating_add(section.sh_size), name == ".nv_fatbin")?;
                }
            }
        }
        Ok(())
    }

    fn find_containers(&mut self, section: Range<u64>, linked: bool) -> Result<()> {
        let mut at = section.start;
        while at.saturating_add(CONTAINER_HEADER) <= section.end {
            let header = self.read(at, CONTAINER_HEADER)?;
            if number(&header, 0..4) != CONTAINER_MAGIC {
                // The linker pads between containers.
                at += 8;
                continue;
            }
            at += number(&header, 6..8).max(CONTAINER_HEADER);
            let container = at..at.saturating_add(number(&header, 8..16));
            while at < container.end {
                at = self.add_image(at, linked, container.clone())?;
            }
        }
        Ok(())
    }

    /// Returns where the next one starts.
    fn add_image(&mut self, at: u64, linked: bool, container: Range<u64>) -> Result<u64> {
        let header = self.read(at, IMAGE_HEADER)?;
        let field = |place| number(&header, place);
        let (start, padded, packed) = (at + field(4..8).max(IMAGE_HEADER), field(8..16), field(16..20));
        let flags = field(40..48);
        let kind = match field(0..2) {
            1 => Kind::Ptx,
            2 => Kind::Machine,
            8 => Kind::Intermediate,
            _ => return Ok(start.saturating_add(padded)),
        };
        let suffix =
            [(CHIP_SPECIFIC, 'a'), (FAMILY_SPECIFIC, 'f')].into_iter().find(|(bit, _)| flags & bit != 0);
        let arch = Arch { sm: field(28..32) as u32, suffix: suffix.map(|(_, letter)| letter) };
        ensure!((10..1000).contains(&arch.sm), "its device code is damaged");
        let place = start..start.saturating_add(if flags & (LZ4 | ZSTD) == 0 { padded } else { packed });
        let unpacked_bytes = field(56..64);
        self.images.push(Image { kind, arch, linked, container, header: at, place, flags, unpacked_bytes });
        Ok(start.saturating_add(padded))
    }

    pub fn unpack(&self, image: &Image) -> Result<Vec<u8>> {
        let stored = self.read(image.place.start, image.place.end - image.place.start)?;
        let length = image.unpacked_bytes.min(LARGEST_IMAGE) as usize;
        Ok(match image.flags & (LZ4 | ZSTD) {
            0 => stored,
            LZ4 => lz4_flex::block::decompress(&stored, length)?,
            ZSTD => zstd::bulk::decompress(&stored, length)?,
            _ => bail!("its device code is compressed in an unknown way"),
        })
    }

    pub fn text(&self, image: &Image) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.unpack(image)?).trim_end_matches('\0').to_owned())
    }

    /// What ptxas was told, for an image of PTX.
    pub fn options(&self, image: &Image) -> Result<String> {
        let header = self.read(image.header, image.place.start - image.header)?;
        let at = number(&header, 20..24) as usize;
        let [start, length] = [at, at + 4].map(|it| number(&header, it..it + 4) as usize);
        let text = header.get(start..start + length).filter(|_| at > 0).unwrap_or_default();
        Ok(String::from_utf8_lossy(text).trim_end_matches('\0').into())
    }

    /// Makes `cubin` the only image of a container, whose size and place the host's code relies on.
    pub fn replace(&self, image: &Image, cubin: &[u8]) -> Result<()> {
        const NO_ROOM: &str = "the new machine code does not fit into the binary";
        ensure!(!image.container.is_empty(), NO_ROOM);
        let mut bytes = self.read(image.header, image.place.start - image.header)?;
        let room = (image.container.end - image.container.start).saturating_sub(bytes.len() as u64);
        let (stored, flag) = match cubin.len() as u64 <= room {
            true => (cubin.to_vec(), 0),
            false if image.flags & ZSTD != 0 => (zstd::bulk::compress(cubin, 19)?, ZSTD),
            false => (lz4_flex::block::compress(cubin), LZ4),
        };
        ensure!(stored.len() as u64 <= room, NO_ROOM);
        let [packed, unpacked] = [stored.len(), cubin.len()].map(|it| if flag == 0 { 0 } else { it as u64 });
        let flags = image.flags & !(LZ4 | ZSTD) | flag;
        for (place, value) in [(8..16, room), (16..20, packed), (40..48, flags), (56..64, unpacked)] {
            bytes[place.clone()].copy_from_slice(&value.to_le_bytes()[..place.len()]);
        }
        bytes.extend(stored);
        bytes.resize((image.container.end - image.container.start) as usize, 0);
        let file = fs_err::OpenOptions::new().write(true).open(self.file.path())?;
        Ok(file.file().write_all_at(&bytes, image.container.start)?)
    }

    pub fn images_of(&self, kind: Kind) -> impl Iterator<Item = &Image> {
        self.images.iter().filter(move |image| image.kind == kind)
    }

    /// The machine code that the driver can load.
    pub fn cubins(&self) -> impl Iterator<Item = &Image> {
        self.images_of(Kind::Machine).filter(|image| image.linked)
    }
}

/// `None` unless this is the header of a cubin.
fn cubin_arch(header: &[u8]) -> Option<Arch> {
    let place = if number(header, 8..9) < NOTED_ABI { 48..49 } else { 49..50 };
    let sm = number(header, place) as u32;
    (number(header, 18..20) == CUDA_MACHINE && sm >= 10).then_some(Arch { sm, suffix: None })
}
