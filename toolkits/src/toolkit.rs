//! A described toolkit, and how to run its tools.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use model::cuda::Version;
use serde::{Deserialize, Serialize};

use crate::{Runtime, layout, process, runtime};

/// Whether a compiler was on this machine already, or was fetched into the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Installed,
    Fetched,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Installed => "installed",
            Self::Fetched => "fetched",
        })
    }
}

/// A CUDA toolkit that is ready to compile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Toolkit {
    /// The version with its patch, from `nvcc --version`.
    pub version: Version,
    /// The path of nvcc. It is plain `nvcc` where a wrapper supplies that through its own `PATH`.
    pub nvcc: PathBuf,
    /// The toolkit's top folder, which is fit for `CUDA_HOME`.
    pub root: PathBuf,
    /// The command that every tool runs behind. It is empty if there is none.
    pub wrapper: Vec<String>,
    pub origin: Origin,
    /// The sm numbers that the toolkit can target, lowest first.
    pub archs: Vec<u32>,
    /// What `nvcc --version` prints.
    pub version_text: String,
    /// The toolkit's shared runtime, or `None` if it cannot be seen from here, as in a container.
    pub runtime: Option<Runtime>,
    /// A hash that changes when the compiler does.
    pub fingerprint: String,
}

impl Toolkit {
    /// The command that runs one of the toolkit's own programs, such as `nvcc`, `cuobjdump`,
    /// `nvdisasm` or `ptxas`, behind the wrapper.
    pub fn command(&self, tool: &str) -> Command {
        let mut command = process::wrapped(&self.wrapper, self.tool(tool));
        if tool == "cuobjdump" {
            self.point_to_own_nvdisasm(&mut command);
        }
        command
    }

    /// Sets the environment of a cuobjdump so that it runs this toolkit's nvdisasm. It would
    /// otherwise take any that it finds, and another release's may refuse the file.
    fn point_to_own_nvdisasm(&self, cuobjdump: &mut Command) {
        let nvdisasm = self.tool("nvdisasm");
        let Some(folder) = nvdisasm.parent().filter(|folder| folder.is_absolute()) else {
            return;
        };
        cuobjdump.env("NVDISASM_PATH", folder);
        // Behind a wrapper, such as a container, the folder does not belong on this `PATH`.
        if !self.wrapper.is_empty() {
            return;
        }
        let mut search_path = vec![folder.to_owned()];
        search_path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        if let Ok(path) = env::join_paths(search_path) {
            cuobjdump.env("PATH", path);
        }
    }

    /// The path of one of the toolkit's programs, such as `ptxas`. If the toolkit runs behind a
    /// wrapper, such as a container, it is the path in there, where files cannot always be looked
    /// for, so the program is taken to lie beside nvcc.
    pub fn tool(&self, name: &str) -> PathBuf {
        let beside_nvcc = self.nvcc.with_file_name(name);
        let in_root = self.root.join("bin").join(name);
        if name == "nvcc" {
            self.nvcc.clone()
        } else if self.is_visible() && in_root.is_file() {
            in_root
        } else {
            beside_nvcc
        }
    }

    /// The folders that hold the toolkit's libcudart, libcublas and the like. There are none if its
    /// files cannot be seen from here. They are searched for the libraries that a built binary
    /// needs.
    pub fn library_dirs(&self) -> Vec<PathBuf> {
        let Some(root) = self.visible_root() else {
            return Vec::new();
        };
        let soname = runtime::soname(self.version);
        let mut folders = Vec::new();
        if let Some(runtime_folder) = layout::library_dir(root, &[runtime::LINK_NAME, &soname]) {
            folders.push(runtime_folder);
        }
        if let Some(math_folder) = layout::library_dir(root, &["libcublas.so"])
            && !folders.contains(&math_folder)
        {
            folders.push(math_folder);
        }
        folders
    }

    /// The folder that holds the toolkit's `cuda_runtime.h`, if it can be seen from here.
    pub fn include_dir(&self) -> Option<PathBuf> {
        layout::include_dir(self.visible_root()?, "cuda_runtime.h")
    }

    /// The toolkit's root, unless the same path means something else outside the wrapper.
    pub(crate) fn visible_root(&self) -> Option<&Path> {
        self.is_visible().then_some(&self.root)
    }

    /// Whether the toolkit's files can be read without its wrapper. Behind a wrapper, a runtime is
    /// recorded only if they can.
    fn is_visible(&self) -> bool {
        self.wrapper.is_empty() || self.runtime.is_some()
    }
}
