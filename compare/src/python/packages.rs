//! What an environment has installed, from its `.dist-info` and `.egg-info` folders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::files;
use serde_json::Value;

/// Where a package that came from a URL or a path says so.
const ORIGIN: &str = "direct_url.json";
/// An installer writes these, and they differ from one install to the next.
const OF_THE_INSTALLER: [&str; 3] = [ORIGIN, "uv_cache.json", "uv_build.json"];

#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    pub version: String,
    info: PathBuf,
}

/// By their names, as [`normal`] spells them. An earlier folder hides a later one.
pub fn in_folders(sites: &[PathBuf]) -> BTreeMap<String, Package> {
    let entries = sites.iter().rev().flat_map(|site| site.read_dir()).flatten().flatten();
    entries.filter_map(|entry| read(entry.path())).collect()
}

fn read(info: PathBuf) -> Option<(String, Package)> {
    let folder = info.file_name()?.to_str()?;
    if let Some(stem) = folder.strip_suffix(".dist-info") {
        let (name, version) = stem.rsplit_once('-')?;
        return Some((normal(name), Package { version: version.into(), info: info.clone() }));
    }
    let name = folder.strip_suffix(".egg-info")?.split('-').next()?;
    let metadata =
        std::fs::read_to_string(if info.is_dir() { info.join("PKG-INFO") } else { info.clone() }).ok()?;
    let version = metadata.lines().find_map(|line| line.strip_prefix("Version: "))?;
    Some((normal(name), Package { version: version.trim().into(), info: info.clone() }))
}

/// The pins of what `new` has and `old` has not.
pub fn added(old: &BTreeMap<String, Package>, new: &BTreeMap<String, Package>) -> Vec<String> {
    let is_new = |(name, package): &(&String, &Package)| {
        old.get(*name).is_none_or(|old| old.pin(name) != package.pin(name))
    };
    new.iter().filter(is_new).map(|(name, package)| package.pin(name)).collect()
}

/// The name that a requirement starts with, as an index spells it.
pub fn normal(requirement: &str) -> String {
    let name =
        requirement.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter)).next();
    name.unwrap_or_default().to_lowercase().split(['-', '_', '.']).join("-")
}

/// Whether the pin names a path of the machine that built the bundle.
pub fn is_local_pin(pin: &str) -> bool {
    pin.contains(" @ file://")
}

impl Package {
    fn origin(&self) -> Option<Value> {
        // conda's packages name the folder that they were built in.
        let is_condas =
            std::fs::read_to_string(self.info.join("INSTALLER")).map_or(true, |name| name.trim() == "conda");
        files::read_json(&self.info.join(ORIGIN)).filter(|_| !is_condas)
    }

    /// A requirement that only this very package meets.
    pub fn pin(&self, name: &str) -> String {
        let origin = self.origin().unwrap_or_default();
        let Some(url) = origin["url"].as_str() else { return format!("{name}=={}", self.version) };
        let control = &origin["vcs_info"];
        let url = match (control["vcs"].as_str(), control["commit_id"].as_str()) {
            (Some(system), Some(commit)) => format!("{system}+{url}@{commit}"),
            _ => url.into(),
        };
        let within = origin["subdirectory"].as_str().map(|folder| format!("#subdirectory={folder}"));
        format!("{name} @ {url}{}", within.unwrap_or_default())
    }

    /// Whether it was built from a folder, as by `pip install .`.
    pub fn is_from_a_folder(&self) -> bool {
        self.origin().is_some_and(|origin| origin.get("dir_info").is_some())
    }

    pub fn is_editable(&self) -> bool {
        self.origin().is_some_and(|origin| origin["dir_info"]["editable"] == true)
    }

    /// In a layer: whether it belongs to the environment below.
    pub(super) fn is_linked(&self) -> bool {
        self.info.is_symlink()
            || ["METADATA", "PKG-INFO"].iter().any(|name| self.info.join(name).is_symlink())
    }

    /// Takes a package of the environment below out of a layer.
    pub(super) fn remove_links(&self) {
        for file in self.files().iter().filter(|file| file.is_symlink()) {
            let _ = std::fs::remove_file(file);
        }
        let _ = std::fs::remove_dir_all(&self.info);
    }

    /// Rewrites the record of where it came from.
    pub(super) fn edit_origin(&self, edit: impl Fn(&str) -> String) -> Result<()> {
        let path = self.info.join(ORIGIN);
        let Ok(text) = std::fs::read_to_string(&path) else { return Ok(()) };
        files::write_whole(&path, |file| Ok(file.write_all(edit(&text).as_bytes())?))
    }

    /// A line for each of its files, with that file's hash.
    fn record(&self) -> String {
        std::fs::read_to_string(self.info.join("RECORD")).unwrap_or_default()
    }

    /// A digest of its name, its version and the files that it installed.
    pub(super) fn contents(&self) -> String {
        let record = self.record();
        let own =
            record.lines().filter(|line| !OF_THE_INSTALLER.iter().any(|name| line.contains(name))).sorted();
        files::digest(own.chain(self.info.file_name().and_then(|name| name.to_str())))
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let site = self.info.parent().unwrap_or(Path::new(""));
        self.record()
            .lines()
            .filter_map(|line| Some(site.join(line.rsplitn(3, ',').nth(2)?.trim_matches('"'))))
            .collect()
    }
}

#[test]
fn a_requirement_names_its_package_however_it_is_spelt() {
    for requirement in ["nvidia-cublas-cu12==12.4.*", "NVIDIA_cublas.cu12 >= 12", "nvidia-cublas-cu12[extra]"]
    {
        assert_eq!(normal(requirement), "nvidia-cublas-cu12");
    }
}
