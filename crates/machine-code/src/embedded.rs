//! Who built a binary and for which GPUs, read without any toolkit.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use model::code::names;
use model::cuda::{Target, Version};
use regex::Regex;

use super::fatbin::{File, Image, Kind};
use super::unit::Cubin;
use super::{cubin, ptx};

/// Part of the name of everything private to the device runtime.
pub const DEVICE_RUNTIME: &str = "cuda_device_runtime";

static HOST_COMPILER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:(GCC): \([^)]*\)|(clang) version) ([0-9]+\.[0-9]+\.[0-9]+)").expect("a valid pattern")
});

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Embedded {
    /// Releases without their patch, oldest first: several where a static library came from another
    /// toolkit, and none where there is no device code. 12.6 reads as 12.5 if there is only PTX.
    pub compilers: Vec<Version>,
    pub targets: Vec<Target>,
}

pub fn embedded(binary: &Path) -> Result<Embedded> {
    let file = File::open(binary)?;
    let mut compilers = BTreeSet::new();
    for image in file.cubins() {
        compilers.extend(cubin::releases(&file.unpack(image)?));
    }
    if compilers.is_empty() {
        for image in ptx_images(&file)? {
            compilers.extend(ptx_release(&file.text(image)?));
        }
    }
    Ok(Embedded { compilers: compilers.into_iter().collect(), targets: targets(&file)? })
}

/// The readable names of the kernels in a binary, an archive or a file of PTX.
pub fn kernel_names(path: &Path) -> Result<BTreeSet<String>> {
    let in_ptx = |text: &str| {
        let kernels = ptx::definitions(text).filter(|definition| definition.is_kernel);
        kernels.map(|kernel| names::readable(kernel.symbol)).collect_vec()
    };
    if path.extension().is_some_and(|extension| extension == "ptx") {
        return Ok(in_ptx(&fs_err::read_to_string(path)?).into_iter().collect());
    }
    let file = File::open(path)?;
    let mut found = BTreeSet::new();
    for image in file.images_of(Kind::Machine) {
        found.extend(Cubin::parse(file.unpack(image)?)?.entries.into_iter().map(|entry| entry.name));
    }
    for image in file.images_of(Kind::Ptx) {
        found.extend(in_ptx(&file.text(image)?));
    }
    Ok(found)
}

/// The PTX that the driver may compile. Under `-rdc` with no machine code, it also does the linking.
pub fn ptx_images(file: &File) -> Result<Vec<&Image>> {
    let driver_links = file.cubins().next().is_none();
    let mut images = Vec::new();
    for image in file.images_of(Kind::Ptx) {
        if image.linked || driver_links && !file.text(image)?.contains(DEVICE_RUNTIME) {
            images.push(image);
        }
    }
    Ok(images)
}

pub fn targets(file: &File) -> Result<Vec<Target>> {
    let machine = file.cubins().map(|image| image.arch).sorted().map(Target::MachineCode);
    let ptx = ptx_images(file)?.into_iter().map(|image| image.arch.sm).sorted().map(Target::Ptx);
    Ok(machine.chain(ptx).dedup().collect())
}

/// The newest that signed the file: start-up files and static libraries bring older signatures.
pub fn host_compiler(comment: &str) -> Option<String> {
    let signatures = HOST_COMPILER.captures_iter(comment);
    let signed =
        signatures.filter_map(|found| Some((found.get(2).is_some(), found[3].parse::<Version>().ok()?)));
    signed.max().map(|(clang, version)| format!("{} {version}", if clang { "clang" } else { "gcc" }))
}

/// Embedded PTX has lost its comments, but nearly every release has its own version of the language.
fn ptx_release(ptx: &str) -> Option<Version> {
    let language: Version =
        ptx.lines().find_map(|line| line.strip_prefix(".version "))?.trim().parse().ok()?;
    match (language.major, language.minor) {
        (6, minor @ 3..=5) => Some(Version::new(10, minor - 3)),
        (8, minor @ 6..=8) => Some(Version::new(12, minor + 1)),
        (major @ 7..=9, minor) => Some(Version::new(major + 4, minor)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_signature_is_the_host_compilers() {
        let comment = "GCC: (GNU) 4.8.5 20150623 (Red Hat 4.8.5-39)\0GCC: (Debian 12.2.0-14) 12.2.0\0";
        assert_eq!(host_compiler(comment).as_deref(), Some("gcc 12.2.0"));
    }
}
