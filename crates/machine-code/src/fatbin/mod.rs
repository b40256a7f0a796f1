//! Takes the device images out of a host file, and puts others in their place.
//!
//! nvcc embeds a *container* for each source file, which holds an *image* for each target: a cubin,
//! PTX, or the input of link-time optimisation. Images are read one at a time, because libraries
//! run to hundreds of megabytes.

mod layout;
mod scan;

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use model::cuda::Arch;
use model::error::bad_input;

use self::layout::image_header::{self, COMPRESSION_FLAGS, FLAG_LZ4, FLAG_ZSTD};
use self::layout::write_number;
pub(crate) use self::layout::{cubin_header, read_number};

/// The most bytes that an image may unpack to, so that a damaged header cannot exhaust memory.
const MAX_IMAGE_BYTES: u64 = 1 << 31;
/// A high level, since the result must fit into the room that the old images took.
const ZSTD_LEVEL: i32 = 19;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ImageKind {
    /// Machine code.
    Cubin,
    Ptx,
    /// The input of link-time optimisation.
    Intermediate,
}

/// Whether device code is ready for the driver, or still to be linked.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Linkage {
    Linked,
    /// The code went into the device linker under `-rdc`. The file keeps it beside the result.
    Relocatable,
}

/// What one image is, and where it lies in its file.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub kind: ImageKind,
    pub arch: Arch,
    /// The part of the file that holds this image and the others of the same source file. It is
    /// empty for a bare cubin and for a file of PTX.
    pub container: Range<u64>,
    linkage: Linkage,
    /// Where the image's header starts in the file.
    header_offset: u64,
    /// The part of the file that holds the image's contents, which may be compressed.
    contents: Range<u64>,
    flags: u64,
    uncompressed_bytes: u64,
}

impl Image {
    /// Whether the driver can load the image as it is, which is not so for the input of the device
    /// linker under `-rdc`.
    pub fn is_linked(&self) -> bool {
        self.linkage == Linkage::Linked
    }
}

/// An open library, executable, object, archive, fatbin, cubin or file of PTX, with the list of its
/// images.
pub(crate) struct File {
    file: fs_err::File,
    /// The size of the file in bytes.
    pub size: u64,
    pub images: Vec<Image>,
    /// The `.comment` section, in which host compilers sign.
    pub comment: String,
    /// Whether this is an object or an archive whose machine code has all yet to be linked.
    awaits_device_link: bool,
}

impl File {
    /// Opens a binary and lists the images of device code in it, such as cubins and PTX. Their
    /// contents are not read yet, since a library can run to hundreds of megabytes.
    pub fn open(path: &Path) -> Result<Self> {
        let file = model::files::open_input(path)?;
        let size = file.metadata()?.len();
        let mut opened = Self {
            file,
            size,
            images: Vec::new(),
            comment: String::new(),
            awaits_device_link: false,
        };
        opened.scan().map_err(|error| {
            bad_input!(
                "cannot read {} as a library, an executable or a cubin: {error}",
                path.display()
            )
        })?;
        Ok(opened)
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn images_of(&self, kind: ImageKind) -> impl Iterator<Item = &Image> {
        self.images.iter().filter(move |image| image.kind == kind)
    }

    /// The images of machine code that the driver can load. A static library that was compiled with
    /// `-rdc` has none, so there they are the ones that will be linked.
    pub fn cubins(&self) -> impl Iterator<Item = &Image> {
        self.images_of(ImageKind::Cubin)
            .filter(|image| image.is_linked() || self.awaits_device_link)
    }

    pub fn has_machine_code(&self) -> bool {
        self.cubins().next().is_some()
    }

    /// The file's images in groups, each of which is the code of one source file.
    pub fn modules(&self) -> impl Iterator<Item = &[Image]> {
        self.images
            .chunk_by(|one, next| one.container == next.container)
    }

    /// Reads one cubin or PTX module out of the binary that embeds it, and decompresses it if nvcc
    /// stored it compressed.
    pub fn unpack(&self, image: &Image) -> Result<Vec<u8>> {
        let Range { start, end } = image.contents;
        let stored = self.read(start, end - start)?;
        let capacity = image.uncompressed_bytes.min(MAX_IMAGE_BYTES) as usize;
        Ok(match image.flags & COMPRESSION_FLAGS {
            0 => stored,
            FLAG_LZ4 => lz4_flex::block::decompress(&stored, capacity)?,
            FLAG_ZSTD => zstd::bulk::decompress(&stored, capacity)?,
            _ => bail!("its device code is compressed in an unknown way"),
        })
    }

    /// Reads the text of an image of PTX.
    pub fn text(&self, image: &Image) -> Result<String> {
        Ok(text_without_padding(&self.unpack(image)?))
    }

    /// Reads the options that ptxas was given for an image of PTX. They are empty if it has none.
    /// Changed PTX must be assembled with them again to be comparable with the original.
    pub fn ptxas_options(&self, image: &Image) -> Result<String> {
        let header = self.read_header(image)?;
        let pointer = read_number(&header, image_header::OPTIONS_POINTER) as usize;
        if pointer == 0 {
            return Ok(String::new());
        }
        // The pointer leads to two 32-bit numbers.
        let start = read_number(&header, pointer..pointer + 4) as usize;
        let length = read_number(&header, pointer + 4..pointer + 8) as usize;
        let options = header.get(start..start + length).unwrap_or_default();
        Ok(text_without_padding(options))
    }

    /// Rewrites a binary so that `cubin` is the only code in the fatbin container that holds
    /// `image`. This lets `remedy` try changed machine code in a program without building it again.
    /// The container keeps its size and its place, because the host's code relies on them.
    pub fn replace(&self, image: &Image, cubin: &[u8]) -> Result<()> {
        const NO_ROOM: &str = "the new machine code does not fit into the binary";
        ensure!(!image.container.is_empty(), NO_ROOM);
        let container_bytes = image.container.end - image.container.start;
        let mut header = self.read_header(image)?;
        let room = container_bytes.saturating_sub(header.len() as u64);
        let packed = Packed::new(cubin, room, image.flags)?;
        ensure!(packed.bytes.len() as u64 <= room, NO_ROOM);

        let flags = (image.flags & !COMPRESSION_FLAGS) | packed.compression_flag;
        write_number(&mut header, image_header::PADDED_SIZE, room);
        write_number(&mut header, image_header::FLAGS, flags);
        if packed.compression_flag == 0 {
            write_number(&mut header, image_header::COMPRESSED_SIZE, 0);
            write_number(&mut header, image_header::UNCOMPRESSED_SIZE, 0);
        } else {
            let compressed_size = packed.bytes.len() as u64;
            let uncompressed_size = cubin.len() as u64;
            write_number(&mut header, image_header::COMPRESSED_SIZE, compressed_size);
            write_number(
                &mut header,
                image_header::UNCOMPRESSED_SIZE,
                uncompressed_size,
            );
        }

        let mut container = [header, packed.bytes].concat();
        container.resize(container_bytes as usize, 0);
        let file = fs_err::OpenOptions::new().write(true).open(self.path())?;
        Ok(file
            .file()
            .write_all_at(&container, image.container.start)?)
    }

    /// Reads the whole header of an image, with any options that it holds.
    fn read_header(&self, image: &Image) -> Result<Vec<u8>> {
        let length = image.contents.start - image.header_offset;
        self.read(image.header_offset, length)
    }

    /// Reads exactly `length` bytes of the file from `start` on.
    fn read(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        ensure!(
            start.saturating_add(length) <= self.size,
            "it ends too early"
        );
        let mut bytes = vec![0; length as usize];
        self.file.file().read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }
}

/// A cubin as a container stores it.
struct Packed {
    bytes: Vec<u8>,
    /// The flag that says how the bytes are compressed, or 0 if they are not.
    compression_flag: u64,
}

impl Packed {
    /// Prepares a cubin to overwrite an image in a binary's fatbin, which cannot grow, by
    /// compressing it if it is larger than `room`. It uses zstd if `old_flags`, the flags of the
    /// image to be replaced, say that this did too, and LZ4 otherwise.
    fn new(cubin: &[u8], room: u64, old_flags: u64) -> Result<Self> {
        Ok(if cubin.len() as u64 <= room {
            Self {
                bytes: cubin.to_vec(),
                compression_flag: 0,
            }
        } else if old_flags & FLAG_ZSTD != 0 {
            Self {
                bytes: zstd::bulk::compress(cubin, ZSTD_LEVEL)?,
                compression_flag: FLAG_ZSTD,
            }
        } else {
            Self {
                bytes: lz4_flex::block::compress(cubin),
                compression_flag: FLAG_LZ4,
            }
        })
    }
}

/// Decodes text, and drops the zero bytes that pad its end.
fn text_without_padding(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_end_matches('\0')
        .to_owned()
}
