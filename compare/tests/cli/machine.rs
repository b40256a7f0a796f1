//! What labs share: the little that they see of this machine, and the doubles, compiled once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use itertools::Itertools;

use crate::support::{PACKAGE, in_repository, succeed};

/// The tool, and then this machine's programs but for CUDA's.
pub static PATH: LazyLock<String> = LazyLock::new(|| {
    let tool = Path::new(env!("CARGO_BIN_EXE_cuda-compare")).parent().unwrap().to_owned();
    let inherited = env::var_os("PATH").unwrap();
    let folders = env::split_paths(&inherited).filter(|folder| folder.is_absolute()).map(without_cuda);
    [tool].into_iter().chain(folders).map(|folder| folder.display().to_string()).join(":")
});

/// Empty files under the names of NVIDIA's libraries. The loader gives up at them, and looks no further.
pub static NO_DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let names = ["libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1"];
    made_once("no-driver", names, |folder| {
        names.iter().for_each(|name| fs::write(folder.join(name), "").unwrap())
    })
});

pub static EMPTY_CHANNEL: LazyLock<PathBuf> = LazyLock::new(|| {
    let index = r#"{"info": {"subdir": "noarch"}, "packages": {}}"#;
    made_once("empty-channel", index, |folder| {
        fs::create_dir(folder.join("noarch")).unwrap();
        fs::write(folder.join("noarch/repodata.json"), index).unwrap();
    })
});

/// Ready to run, and named for their sources. The double of nvcc adds the cells that it links.
pub static DOUBLES: LazyLock<PathBuf> = LazyLock::new(|| {
    let (doubles, tracer) = (format!("{PACKAGE}/tests/double"), in_repository("cuda-shim/tracer"));
    let inputs = [&doubles, &tracer, &in_repository("cuda-shim/include")].map(children).concat();
    let inputs = inputs.iter().filter(|path| path.is_file()).map(|path| fs::read(path).unwrap());
    let cupti = "-shared -fPIC -Wl,-soname,libcupti.so.13";
    let outputs = [
        ("driver.c", "libcuda.so", "-shared -fPIC -Wl,-soname,libcuda.so.1"),
        ("simulator.c", "simulator.so", "-shared -fPIC -Wl,-soname,libcuda.so.1"),
        ("cupti.c", "libcupti.so.13", cupti),
        ("cupti.c", "refusing-cupti.so", &format!("{cupti} -DREFUSES")),
        ("program.c", "gpu", "-O1"),
    ];
    made_once("doubles", (outputs, inputs.collect_vec()), |folder| {
        for (source, name, flags) in outputs {
            let mut cc = Command::new("cc");
            cc.args(flags.split(' '));
            cc.args(["-O1", "-I", &tracer, &format!("{doubles}/{source}"), "-ldl", "-o"]);
            succeed(cc.arg(folder.join(name)));
        }
    })
});

/// A folder such as `/usr/bin` may hold both nvcc and programs that tests need, so links replace it.
pub fn without_cuda(folder: PathBuf) -> PathBuf {
    let hidden = ["nvcc", "cuobjdump", "nvdisasm"];
    if !hidden.iter().any(|name| folder.join(name).exists()) {
        return folder;
    }
    let mut programs = children(&folder);
    programs.retain(|program| !hidden.iter().any(|name| program.ends_with(name)));
    made_once("programs", &programs, |links| {
        programs.iter().for_each(|it| symlink(it, links.join(it.file_name().unwrap())).unwrap())
    })
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    folder.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

/// A folder that later runs of the tests find again, as long as `inputs` are the same.
fn made_once(name: &str, inputs: impl Hash, fill: impl FnOnce(&Path)) -> PathBuf {
    let shelf = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = shelf.join(format!("{name}-{:x}", hash(inputs)));
    if !folder.exists() {
        fs::create_dir_all(shelf).unwrap();
        let draft = tempfile::tempdir_in(shelf).unwrap();
        fill(draft.path());
        // Another run may have got there first.
        if let Err(error) = fs::rename(draft.path(), &folder) {
            assert!(folder.exists(), "{error}");
        }
    }
    folder
}
