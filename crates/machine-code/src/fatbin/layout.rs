//! Where the fields lie in the headers of fatbin containers, of their images, and of cubins.

use std::ops::Range;

/// Reads the little-endian number in `bytes[field]`. A field that runs past the end reads as zero.
pub(crate) fn read_number(bytes: &[u8], field: Range<usize>) -> u64 {
    let field_bytes = bytes.get(field).unwrap_or_default();
    field_bytes
        .iter()
        .rev()
        .fold(0, |number, byte| (number << 8) | u64::from(*byte))
}

/// Writes the low bytes of a number into `bytes[field]`, in little-endian order.
pub(super) fn write_number(bytes: &mut [u8], field: Range<usize>, number: u64) {
    let width = field.len();
    bytes[field].copy_from_slice(&number.to_le_bytes()[..width]);
}

/// The header of a container, which holds the images of one source file.
pub(super) mod container_header {
    use std::ops::Range;

    /// The least size of the header.
    pub const MIN_BYTES: u64 = 16;

    const MAGIC: Range<usize> = 0..4;
    pub const HEADER_SIZE: Range<usize> = 6..8;
    /// The size of all the images that follow the header.
    pub const CONTENTS_SIZE: Range<usize> = 8..16;

    /// Whether these bytes start with the magic number of a container.
    pub fn has_magic(bytes: &[u8]) -> bool {
        const CONTAINER_MAGIC: u64 = 0xBA55_ED50;
        super::read_number(bytes, MAGIC) == CONTAINER_MAGIC
    }
}

/// The header of one image in a container.
pub(super) mod image_header {
    use std::ops::Range;

    /// The least size of the header.
    pub const MIN_BYTES: u64 = 64;

    /// One of the `KIND_` values.
    pub const KIND: Range<usize> = 0..2;
    pub const HEADER_SIZE: Range<usize> = 4..8;
    /// The distance from the end of this header to the next image.
    pub const PADDED_SIZE: Range<usize> = 8..16;
    /// The size of the image as it is stored, if it is compressed.
    pub const COMPRESSED_SIZE: Range<usize> = 16..20;
    /// The offset in the header of two 32-bit numbers, which are the offset and the length of
    /// ptxas's options. It is zero if there are no options.
    pub const OPTIONS_POINTER: Range<usize> = 20..24;
    pub const SM: Range<usize> = 28..32;
    /// A set of the `FLAG_` bits.
    pub const FLAGS: Range<usize> = 40..48;
    pub const UNCOMPRESSED_SIZE: Range<usize> = 56..64;

    pub const KIND_PTX: u64 = 1;
    pub const KIND_CUBIN: u64 = 2;
    pub const KIND_INTERMEDIATE: u64 = 8;

    pub const FLAG_LZ4: u64 = 0x2000;
    pub const FLAG_ZSTD: u64 = 0x8000;
    pub const COMPRESSION_FLAGS: u64 = FLAG_LZ4 | FLAG_ZSTD;
    /// The code is for one chip, as with `sm_90a`.
    pub const FLAG_CHIP_SPECIFIC: u64 = 0x10_0000;
    /// The code is for one family of chips, as with `sm_100f`.
    pub const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;
}

/// The ELF header of a cubin.
pub(crate) mod cubin_header {
    use std::ops::Range;

    /// The size of the header.
    pub const BYTES: u64 = 64;

    const ABI_VERSION: Range<usize> = 8..9;
    pub const MACHINE: Range<usize> = 18..20;
    /// The toolkit's release, which only the old layout has.
    pub const OLD_RELEASE: Range<usize> = 20..24;
    /// The architecture's number in the old layout.
    pub const OLD_SM: Range<usize> = 48..49;
    /// The architecture's number in the new layout.
    pub const SM: Range<usize> = 49..50;

    /// The value of [`MACHINE`] that marks an ELF file as a cubin.
    pub const MACHINE_CUDA: u64 = 190;

    /// Whether a cubin's header has the layout from before version 8 of the ABI. From that version
    /// on, the toolkit's release is in a note, and the architecture is in another byte.
    pub fn has_old_layout(cubin: &[u8]) -> bool {
        const FIRST_NEW_ABI: u64 = 8;
        super::read_number(cubin, ABI_VERSION) < FIRST_NEW_ABI
    }
}
