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

pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Like the real one, it compiles with some host compilers only.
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

pub fn target_file(relative: &str) -> String {
    format!("targets/{}-linux/{relative}", std::env::consts::ARCH)
}

/// A machine with nothing on it, and an empty channel.
pub struct World {
    _folder: TempDir,
    pub root: PathBuf,
    packages: Map<String, Value>,
}

impl World {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let world =
            Self { root: folder.path().canonicalize().unwrap(), _folder: folder, packages: Map::new() };
        world.write_index();
        world
    }

    /// A store that searches only `places`, which are relative to the world.
    pub fn store(&self, offline: bool, places: &[&str]) -> Store {
        let places: Vec<_> = places.iter().map(|place| self.root.join(place)).collect();
        let channel = self.root.join("channel");
        let mut store =
            Store::new(self.root.join("cache"), channel.to_str().unwrap(), offline, move || places.clone());
        store.program_path = Some(self.root.join("programs").into());
        store
    }

    /// Installs a toolkit in NVIDIA's layout.
    pub fn install(&self, place: &str, version: &str) -> PathBuf {
        let root = self.root.join(place);
        write(&root.join("bin/nvcc"), &nvcc_script(version));
        write(&root.join("bin/nvcc.profile"), "");
        let library = format!("libcudart.so.{version}");
        write(&root.join("lib64").join(&library), "");
        std::os::unix::fs::symlink(library, root.join("lib64/libcudart.so")).unwrap();
        root
    }

    /// Adds a package to the channel, and returns its archive.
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

    fn write_index(&self) {
        for (subdir, packages) in [(PLATFORM, &self.packages), ("noarch", &Map::new())] {
            let index = json!({ "info": { "subdir": subdir }, "packages": packages });
            write(&self.root.join("channel").join(subdir).join("repodata.json"), &index.to_string());
        }
    }
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let describe = |(path, text): &(&str, &str)| {
        let mut entry = json!({ "_path": path, "path_type": "hardlink" });
        if text.contains(PLACEHOLDER) {
            entry["prefix_placeholder"] = PLACEHOLDER.into();
            entry["file_mode"] = "text".into();
        }
        entry
    };
    let paths = json!({ "paths_version": 1, "paths": files.iter().map(describe).collect::<Vec<_>>() });
    let mut builder = tar::Builder::new(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()));
    for (path, text) in files.iter().chain(&[("info/paths.json", &*paths.to_string())]) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o755);
        builder.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}
