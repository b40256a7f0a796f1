//! Builds test binaries with real toolkits, which are fetched if need be.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use model::code::Binary;
use tempfile::TempDir;
use toolkits::{Network, Store, Toolkit};

use crate::{Cuobjdump, read};

pub static STORE: LazyLock<Store> = LazyLock::new(|| Store::open(Network::Online).unwrap());

pub fn toolkit(version: &str) -> Toolkit {
    STORE.toolkit(version.parse().unwrap()).unwrap()
}

/// CUDA 11.2, if this machine has it. It comes from Debian alone, so only CI must have it.
pub fn toolkit_11() -> Option<Toolkit> {
    let found = STORE.toolkit("11.2".parse().unwrap()).ok();
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI must have nvcc 11.2");
        eprintln!("skipped nvcc 11.2, which `ci/debian-toolkit 11.2` unpacks");
    }
    found
}

/// How a test runs the cuobjdump of a toolkit, to read the binaries that it builds: with no
/// wrapper, and with nothing to do after each run.
pub fn cuobjdump(toolkit: &Toolkit) -> Cuobjdump {
    let toolkit = toolkit.clone();
    Cuobjdump {
        release: toolkit.version,
        command: Box::new(move || toolkit.command("cuobjdump")),
        is_wrapped: false,
        after_exit: drop,
    }
}

/// The path of a g++ that suits every toolkit in these tests.
pub fn host_compiler() -> PathBuf {
    STORE.host_compiler_named("9.5").unwrap().path
}

pub struct SourceFile {
    pub name: String,
    pub text: String,
}

impl SourceFile {
    pub fn new(name: &str, text: &str) -> Self {
        Self {
            name: name.into(),
            text: text.into(),
        }
    }
}

/// Reads a file from the repository's `examples/causes`.
pub fn example(relative_path: &str) -> SourceFile {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/causes");
    let path = Path::new(examples).join(relative_path);
    let name = path.file_name().unwrap().to_str().unwrap();
    SourceFile::new(name, &std::fs::read_to_string(&path).unwrap())
}

/// Runs a command that must succeed, and returns all that it printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}\n{printed}");
    printed
}

/// A binary that a test built. Its folder is removed when this is dropped.
pub struct Built {
    pub toolkit: Toolkit,
    pub cuobjdump: Cuobjdump,
    pub path: PathBuf,
    /// What nvcc printed under `-Xptxas=-v`.
    pub log: String,
    _folder: TempDir,
}

/// Builds the files in a folder of their own. The result is a shared library unless the flags ask
/// for a cubin, and is for sm_80 unless they name an architecture.
pub fn build(toolkit: &Toolkit, files: &[SourceFile], flags: &str) -> Built {
    let folder = TempDir::new().unwrap();
    let mut nvcc = toolkit.command("nvcc");
    for SourceFile { name, text } in files {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        if name.ends_with(".cu") {
            nvcc.arg(path);
        }
    }
    if !flags.contains("-ccbin") {
        nvcc.arg("-ccbin").arg(host_compiler());
    }
    if !flags.contains("-cubin") {
        nvcc.args(["-shared", "-cudart=shared", "-Xcompiler=-fPIC"]);
    }
    if !flags.contains("arch=") {
        nvcc.arg("-arch=sm_80");
    }
    nvcc.args(flags.split_whitespace());
    let path = folder.path().join("built");
    let log = succeed(nvcc.args(["-Xptxas=-v", "-o"]).arg(&path));
    Built {
        toolkit: toolkit.clone(),
        cuobjdump: cuobjdump(toolkit),
        path,
        log,
        _folder: folder,
    }
}

impl Built {
    /// Reads the figures of the binary's kernels.
    pub fn read(&self) -> Binary {
        read(&self.cuobjdump, &self.path, &self.log).unwrap()
    }
}
