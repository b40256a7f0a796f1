//! Scripts that stand in for compilers, and a channel in a folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::Store;
use crate::channel::PLATFORM;

/// A package's files use this where they mean the folder that they end up in.
pub const PLACEHOLDER: &str = "/placeholder/for/the/prefix";

/// Writes an executable file, and makes the folders above it.
pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A script that stands in for nvcc. Like the real one, it compiles with some host compilers only:
/// it refuses one whose file contains the word `unusable`. Under `--verbose` it names its own
/// folder, as the real one does.
pub fn nvcc_script(version: &str) -> String {
    let (release, _) = version.rsplit_once('.').unwrap();
    format!(
        r##"#!/bin/sh
case $1 in
    --version) echo "Cuda compilation tools, release {release}, V{version}" ;;
    --list-gpu-arch) printf 'compute_90\ncompute_80\n' ;;
    --verbose) echo "#\$ _HERE_=${{0%/*}}" >&2; exit 1 ;;
    -ccbin) ! grep -q unusable "$2" ;;
esac
"##
    )
}

/// The path of a file in this machine's folder under a toolkit's `targets/`.
pub fn target_file(relative: &str) -> String {
    format!("targets/{}-linux/{relative}", std::env::consts::ARCH)
}

/// A temporary folder that stands in for a machine and its channel. Both start empty.
pub struct TestMachine {
    _folder: TempDir,
    pub root: PathBuf,
    /// The records of the channel's packages, by the names of their archives.
    packages: Map<String, Value>,
}

impl TestMachine {
    /// Makes a temporary folder that stands for a machine with no toolkit, and an empty conda
    /// channel in it.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let machine = Self {
            root: folder.path().canonicalize().unwrap(),
            _folder: folder,
            packages: Map::new(),
        };
        machine.write_index();
        machine
    }

    /// A store that may use the channel, and that looks for toolkits only in `places`.
    pub fn online_store(&self, places: &[&str]) -> Store {
        let offline = false;
        self.store(offline, places)
    }

    /// A store that never uses the channel, and that looks for toolkits only in `places`.
    pub fn offline_store(&self, places: &[&str]) -> Store {
        let offline = true;
        self.store(offline, places)
    }

    /// A store that looks for toolkits only in `places`, which are relative to the machine's root,
    /// and for host compilers only in its folder `programs`.
    fn store(&self, offline: bool, places: &[&str]) -> Store {
        let places: Vec<_> = places.iter().map(|place| self.root.join(place)).collect();
        let channel = self.root.join("channel");
        let mut store = Store::new(
            self.root.join("cache"),
            channel.to_str().unwrap(),
            offline,
            move || places.clone(),
        );
        store.program_path = Some(self.root.join("programs").into());
        store
    }

    /// Lays out a mock toolkit as NVIDIA's installer would, for a test to find as an installed one.
    /// Returns its root.
    pub fn install(&self, place: &str, version: &str) -> PathBuf {
        let root = self.root.join(place);
        write(&root.join("bin/nvcc"), &nvcc_script(version));
        write(&root.join("bin/nvcc.profile"), "");
        let library = format!("libcudart.so.{version}");
        write(&root.join("lib64").join(&library), "");
        std::os::unix::fs::symlink(library, root.join("lib64/libcudart.so")).unwrap();
        root
    }

    /// Adds a made-up conda package to the channel in the test's folder, so that fetching can be
    /// tested with no network. Each of `files` is a path and its text. Returns the path of the
    /// archive.
    pub fn publish(
        &mut self,
        name: &str,
        version: &str,
        depends: &[&str],
        files: &[(&str, &str)],
    ) -> PathBuf {
        let bytes = archive(files);
        let file_name = format!("{name}-{version}-0.tar.bz2");
        let path = self.root.join("channel").join(PLATFORM).join(&file_name);
        fs::write(&path, &bytes).unwrap();
        let record = json!({
            "name": name, "version": version, "build": "0", "build_number": 0, "subdir": PLATFORM,
            "depends": depends, "size": bytes.len(), "sha256": hex::encode(Sha256::digest(&bytes)),
        });
        self.packages.insert(file_name, record);
        self.write_index();
        path
    }

    /// Adds a package with a mock nvcc, a runtime and a header to the test's conda channel, as a
    /// toolkit to fetch. Returns the path of its archive.
    pub fn publish_nvcc(&mut self, version: &str, depends: &[&str]) -> PathBuf {
        let files = [
            ("bin/nvcc", &*nvcc_script(version)),
            ("bin/nvcc.profile", PLACEHOLDER),
            (&target_file("lib/libcudart.so"), ""),
            (&target_file("include/cuda_runtime.h"), ""),
        ];
        self.publish("cuda-nvcc-impl", version, depends, &files)
    }

    pub fn remove_channel(&self) {
        fs::remove_dir_all(self.root.join("channel")).unwrap();
    }

    /// Writes the `repodata.json` files that make the test's folder a conda channel. They list
    /// every package that has been published.
    fn write_index(&self) {
        for (subdir, packages) in [(PLATFORM, &self.packages), ("noarch", &Map::new())] {
            let index = json!({ "info": { "subdir": subdir }, "packages": packages });
            write(
                &self.root.join("channel").join(subdir).join("repodata.json"),
                &index.to_string(),
            );
        }
    }
}

/// The text of `info/paths.json`, in which a made-up conda package lists its files for the
/// installer. Each of `files` is a path and its text.
fn paths_json(files: &[(&str, &str)]) -> String {
    let mut entries = Vec::new();
    for (path, text) in files {
        let mut entry = json!({ "_path": path, "path_type": "hardlink" });
        if text.contains(PLACEHOLDER) {
            entry["prefix_placeholder"] = PLACEHOLDER.into();
            entry["file_mode"] = "text".into();
        }
        entries.push(entry);
    }
    json!({ "paths_version": 1, "paths": entries }).to_string()
}

/// The bytes of a package in conda's `.tar.bz2` format. Each of `files` is a path and its text.
/// Tests put it on their channel to be fetched.
fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    let mut builder = tar::Builder::new(encoder);
    let paths = paths_json(files);
    for (path, text) in files.iter().chain(&[("info/paths.json", &*paths)]) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o755);
        builder
            .append_data(&mut header, path, text.as_bytes())
            .unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}
