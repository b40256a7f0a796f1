//! What an environment has installed, from its `.dist-info` folders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    pub version: String,
    info: PathBuf,
}

/// By their names, as [`normal`] spells them. An earlier folder hides a later one.
pub fn in_folders(sites: &[PathBuf]) -> BTreeMap<String, Package> {
    let entries = sites.iter().rev().flat_map(|site| site.read_dir()).flatten().flatten();
    let package = |entry: std::fs::DirEntry| {
        let folder = entry.file_name().into_string().ok()?;
        let (name, version) = folder.strip_suffix(".dist-info")?.rsplit_once('-')?;
        Some((normal(name), Package { version: version.into(), info: entry.path() }))
    };
    entries.filter_map(package).collect()
}

/// The name that a requirement starts with, as an index spells it.
pub fn normal(requirement: &str) -> String {
    let name = requirement.split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it)).next();
    name.unwrap_or_default().to_lowercase().split(['-', '_', '.']).join("-")
}

impl Package {
    pub fn files(&self) -> Vec<PathBuf> {
        let record = std::fs::read_to_string(self.info.join("RECORD")).unwrap_or_default();
        let site = self.info.parent().unwrap_or(Path::new(""));
        record.lines().filter_map(|line| Some(site.join(line.rsplitn(3, ',').nth(2)?))).collect()
    }
}

#[test]
fn a_requirement_names_its_package_however_it_is_spelt() {
    for requirement in ["nvidia-cublas-cu12==12.4.*", "NVIDIA_cublas.cu12 >= 12", "nvidia-cublas-cu12[extra]"]
    {
        assert_eq!(normal(requirement), "nvidia-cublas-cu12");
    }
}
