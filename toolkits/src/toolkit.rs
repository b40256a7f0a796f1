//! A described toolkit, and how to run its tools.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use model::cuda::Version;
use serde::{Deserialize, Serialize};

use crate::{Runtime, layout, process, runtime};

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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Toolkit {
    /// With its patch, from `nvcc --version`.
    pub version: Version,
    /// Plain `nvcc` where a wrapper supplies it through its own `PATH`.
    pub nvcc: PathBuf,
    /// Fit for `CUDA_HOME`.
    pub root: PathBuf,
    /// The command that every tool runs behind; empty for none.
    pub wrapper: Vec<String>,
    pub origin: Origin,
    /// The sm numbers it can target, lowest first.
    pub archs: Vec<u32>,
    /// What `nvcc --version` prints.
    pub version_text: String,
    /// `None` if it cannot be seen from here, as in a container.
    pub runtime: Option<Runtime>,
    /// Changes when the compiler does.
    pub fingerprint: String,
}

impl Toolkit {
    /// Runs the toolkit's own `nvcc`, `cuobjdump`, `nvdisasm` or `ptxas`, behind the wrapper.
    pub fn command(&self, tool: &str) -> Command {
        let mut command = process::behind(&self.wrapper, self.tool(tool));
        let nvdisasm = self.tool("nvdisasm");
        // cuobjdump would otherwise take any nvdisasm it finds, and another release's may refuse the file.
        if let ("cuobjdump", Some(folder)) = (tool, nvdisasm.parent().filter(|folder| folder.is_absolute())) {
            command.env("NVDISASM_PATH", folder);
            let inherited = env::var_os("PATH").unwrap_or_default();
            let path = env::join_paths([folder.to_owned()].into_iter().chain(env::split_paths(&inherited)));
            if let (true, Ok(path)) = (self.wrapper.is_empty(), path) {
                command.env("PATH", path);
            }
        }
        command
    }

    /// The path of one of the toolkit's programs, as seen behind the wrapper.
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

    /// Where its libcudart, libcublas and the like lie.
    pub fn library_dirs(&self) -> Vec<PathBuf> {
        let Some(root) = self.visible_root() else { return Vec::new() };
        let soname = runtime::soname(self.version);
        let cudart = layout::library_dir(root, &["libcudart.so", &soname]);
        let math = layout::library_dir(root, &["libcublas.so"]).filter(|math| Some(math) != cudart.as_ref());
        cudart.into_iter().chain(math).collect()
    }

    /// Where `cuda_runtime.h` lies.
    pub fn include_dir(&self) -> Option<PathBuf> {
        layout::include_dir(self.visible_root()?, "cuda_runtime.h")
    }

    /// The root, unless the same path means something else outside the wrapper.
    pub(crate) fn visible_root(&self) -> Option<&Path> {
        self.is_visible().then_some(&self.root)
    }

    fn is_visible(&self) -> bool {
        self.wrapper.is_empty() || self.runtime.is_some()
    }
}
