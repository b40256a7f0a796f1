//! Builds with real toolkits, which are fetched if need be.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use model::code::Binary;
use tempfile::TempDir;
use toolkits::{Store, Toolkit};

use crate::{Cuobjdump, read};

pub static STORE: LazyLock<Store> = LazyLock::new(|| Store::open(false).unwrap());

pub fn toolkit(version: &str) -> Toolkit {
    STORE.toolkit(version.parse().unwrap()).unwrap()
}

/// It comes from Debian alone, so not every machine can have it.
pub fn toolkit_11() -> Option<Toolkit> {
    let found = STORE.toolkit("11.2".parse().unwrap()).ok();
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI must have nvcc 11.2");
        eprintln!("skipped nvcc 11.2, which `ci/debian-toolkit 11.2` unpacks");
    }
    found
}

pub fn cuobjdump(toolkit: &Toolkit) -> Cuobjdump {
    let toolkit = toolkit.clone();
    Cuobjdump {
        release: toolkit.version,
        command: Box::new(move || toolkit.command("cuobjdump")),
        is_wrapped: false,
        after_exit: drop,
    }
}

/// One that suits every toolkit here.
pub fn host_compiler() -> PathBuf {
    STORE.host_compiler_named("9.5").unwrap().path
}

pub fn example(name: &str) -> (String, String) {
    let path = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/causes")).join(name);
    (path.file_name().unwrap().to_str().unwrap().into(), std::fs::read_to_string(&path).unwrap())
}

/// Returns all that it printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}\n{printed}");
    printed
}

pub struct Made {
    pub toolkit: Toolkit,
    pub cuobjdump: Cuobjdump,
    pub path: PathBuf,
    pub log: String,
    _folder: TempDir,
}

/// In a folder of its own: a shared library, unless the flags ask for a cubin. For sm_80 by default.
pub fn build(toolkit: &Toolkit, files: &[(String, String)], flags: &str) -> Made {
    let folder = TempDir::new().unwrap();
    let mut nvcc = toolkit.command("nvcc");
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        nvcc.args(name.ends_with(".cu").then_some(path));
    }
    if !flags.contains("-ccbin") {
        nvcc.arg("-ccbin").arg(host_compiler());
    }
    if !flags.contains("-cubin") {
        nvcc.args(["-shared", "-cudart=shared", "-Xcompiler=-fPIC"]);
    }
    nvcc.args((!flags.contains("arch=")).then_some("-arch=sm_80")).args(flags.split_whitespace());
    let path = folder.path().join("built");
    let log = succeed(nvcc.args(["-Xptxas=-v", "-o"]).arg(&path));
    Made { toolkit: toolkit.clone(), cuobjdump: cuobjdump(toolkit), path, log, _folder: folder }
}

impl Made {
    pub fn read(&self) -> Binary {
        read(&self.cuobjdump, &self.path, &self.log).unwrap()
    }
}
