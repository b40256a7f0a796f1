//! What an environment has installed, from its `.dist-info` and `.egg-info` folders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use model::files;
use serde_json::Value;

/// The file in which a package that came from a URL or a path says so.
const ORIGIN: &str = "direct_url.json";
/// An installer writes these, and they differ from one install to the next.
const INSTALLER_FILES: [&str; 3] = [ORIGIN, "uv_cache.json", "uv_build.json"];

/// One installed package. Its `Debug` form is a part of the names of layers in the cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    pub version: String,
    /// The path of its `.dist-info` or `.egg-info`.
    info: PathBuf,
}

/// The packages in these `site-packages` folders, by their names as [`normalized_name`] spells
/// them. A package in an earlier folder hides one in a later folder.
pub fn in_folders(sites: &[PathBuf]) -> BTreeMap<String, Package> {
    let mut packages = BTreeMap::new();
    for entries in sites.iter().rev().flat_map(|site| site.read_dir()) {
        packages.extend(entries.flatten().filter_map(|entry| read(entry.path())));
    }
    packages
}

/// The name and the package that a `.dist-info` or `.egg-info` describes. `None` for any other
/// path.
fn read(info: PathBuf) -> Option<(String, Package)> {
    let file_name = info.file_name()?.to_str()?;
    let (name, version) = if let Some(stem) = file_name.strip_suffix(".dist-info") {
        let (name, version) = stem.rsplit_once('-')?;
        (normalized_name(name), version.to_owned())
    } else {
        let name = file_name.strip_suffix(".egg-info")?.split('-').next()?;
        (normalized_name(name), egg_version(&info)?)
    };
    Some((name, Package { version, info }))
}

/// The version in an `.egg-info`, which is either the file of metadata or a folder that holds it.
fn egg_version(info: &Path) -> Option<String> {
    let path = if info.is_dir() {
        info.join("PKG-INFO")
    } else {
        info.into()
    };
    let metadata = std::fs::read_to_string(path).ok()?;
    let version = metadata
        .lines()
        .find_map(|line| line.strip_prefix("Version: "))?;
    Some(version.trim().into())
}

/// The exact requirements, such as `name==1.2`, for the packages that `new` has and `old` has not,
/// or has in another version. A bisection tries them, to find which package made the difference.
pub fn added(old: &BTreeMap<String, Package>, new: &BTreeMap<String, Package>) -> Vec<String> {
    let mut pins = Vec::new();
    for (name, package) in new {
        let pin = package.pin(name);
        if old.get(name).is_none_or(|before| before.pin(name) != pin) {
            pins.push(pin);
        }
    }
    pins
}

/// The name that a requirement starts with, as an index spells it: in lower case, with `-` for `_`
/// and `.`.
pub fn normalized_name(requirement: &str) -> String {
    let ends_name = |letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter);
    let name = requirement.split(ends_name).next().unwrap_or_default();
    name.to_lowercase().replace(['_', '.'], "-")
}

/// Whether the pin names a path of the machine that built the bundle.
pub(crate) fn is_local_pin(pin: &str) -> bool {
    pin.contains(" @ file://")
}

impl Package {
    /// The package's `direct_url.json`, if it was installed from a URL or a path. That of a conda
    /// package is ignored, since it only names the folder that the package was built in. So is that
    /// of a package with no known installer.
    fn origin(&self) -> Option<Value> {
        let installer = std::fs::read_to_string(self.info.join("INSTALLER")).ok()?;
        if installer.trim() == "conda" {
            return None;
        }
        files::read_json(&self.info.join(ORIGIN))
    }

    /// A requirement that only this very package meets. A bundle lists these, so that another
    /// machine can install the same packages.
    pub fn pin(&self, name: &str) -> String {
        let origin = self.origin().unwrap_or_default();
        let Some(url) = origin["url"].as_str() else {
            return format!("{name}=={}", self.version);
        };
        let vcs = &origin["vcs_info"];
        let mut pin = match (vcs["vcs"].as_str(), vcs["commit_id"].as_str()) {
            (Some(system), Some(commit)) => format!("{name} @ {system}+{url}@{commit}"),
            _ => format!("{name} @ {url}"),
        };
        if let Some(folder) = origin["subdirectory"].as_str() {
            pin += &format!("#subdirectory={folder}");
        }
        pin
    }

    /// Whether it was installed from a file, a folder or a URL, and not from an index.
    pub fn is_from_a_path_or_url(&self) -> bool {
        self.origin().is_some()
    }

    /// Whether it was built from a folder, as by `pip install .`.
    pub fn is_from_a_folder(&self) -> bool {
        self.origin()
            .is_some_and(|origin| origin.get("dir_info").is_some())
    }

    /// Whether it was installed in place, as by `pip install -e`.
    pub fn is_editable(&self) -> bool {
        self.origin()
            .is_some_and(|origin| origin["dir_info"]["editable"] == true)
    }

    /// Whether the package is only linked into a layer, and so belongs to the environment below.
    pub fn is_linked(&self) -> bool {
        self.info.is_symlink()
            || ["METADATA", "PKG-INFO"]
                .iter()
                .any(|name| self.info.join(name).is_symlink())
    }

    /// Takes a package of the environment below out of a layer.
    pub(crate) fn remove_links(&self) {
        for file in self.files().iter().filter(|file| file.is_symlink()) {
            let _ = std::fs::remove_file(file);
        }
        let _ = std::fs::remove_dir_all(&self.info);
    }

    /// Passes the record of where the package came from through `edit`, if there is such a record.
    /// A package that was installed from a scratch copy of the project can thus name the user's own
    /// path.
    pub fn edit_origin(&self, edit: impl Fn(&str) -> String) -> Result<()> {
        let path = self.info.join(ORIGIN);
        let Ok(text) = std::fs::read_to_string(&path) else {
            return Ok(());
        };
        files::write_whole(&path, |file| Ok(file.write_all(edit(&text).as_bytes())?))
    }

    /// The text of the package's `RECORD`, which has a line `PATH,HASH,SIZE` for each of its files.
    fn record(&self) -> String {
        std::fs::read_to_string(self.info.join("RECORD")).unwrap_or_default()
    }

    /// A digest of the package's name, its version and the files that it installed. What differs
    /// from one install to the next is left out, so that it changes only when the package does.
    pub fn contents(&self) -> String {
        let record = self.record();
        let is_installers = |line: &str| INSTALLER_FILES.iter().any(|name| line.contains(name));
        let mut parts = record
            .lines()
            .filter(|line| !is_installers(line))
            .sorted()
            .collect_vec();
        if let Some(name_and_version) = self.info.file_name().and_then(|name| name.to_str()) {
            parts.push(name_and_version);
        }
        files::digest(parts)
    }

    /// The files that the package installed. A path may lead out of `site-packages` through `..`.
    pub fn files(&self) -> Vec<PathBuf> {
        let site = self.info.parent().unwrap_or(Path::new(""));
        // A line is `PATH,HASH,SIZE`, and a path that holds a comma is quoted.
        self.record()
            .lines()
            .filter_map(|line| line.rsplitn(3, ',').nth(2))
            .map(|path| site.join(path.trim_matches('"')))
            .collect()
    }
}

#[test]
fn a_requirement_names_its_package_however_it_is_spelt() {
    for requirement in [
        "nvidia-cublas-cu12==12.4.*",
        "NVIDIA_cublas.cu12 >= 12",
        "nvidia-cublas-cu12[extra]",
    ] {
        assert_eq!(normalized_name(requirement), "nvidia-cublas-cu12");
    }
}
