//! The compilers, runtime and targets with which one toolkit's cells are built.

use std::path::PathBuf;

use model::cell::Toolchain;
use model::cuda::{Target, Version};
use toolkits::{HostCompiler, Library, Origin, Runtime, Store, Toolkit};

/// Everything that builds one toolkit's cells.
#[derive(Clone, Debug)]
pub struct Tools {
    pub toolkit: Toolkit,
    /// The shared runtime. It is absent where the toolkit's own cannot be seen, and that one is
    /// then linked statically.
    pub runtime: Option<Runtime>,
    /// The host compiler. It is absent behind a wrapper, whose own compiler is then used.
    pub host: Option<HostCompiler>,
    pub host_choice: HostChoice,
    pub targets: Vec<Target>,
    /// Whether the targets are only common ones, since no GPU and no `arch` chose them.
    pub targets_are_guessed: bool,
    /// The version of ptxas, where it is another toolkit's.
    pub ptxas: Option<Version>,
    /// Libraries of other releases, by name, which are loaded in place of the toolkit's own.
    pub swaps: Vec<(String, Library)>,
}

/// How the host compiler was chosen, which decides whether it is forced on a project.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostChoice {
    /// It is this machine's own, which a project is left to find by itself.
    Own,
    /// It was chosen to suit all the toolkits, and serves a project that names none.
    Fetched,
    /// The matrix names it, so it takes the place of the project's.
    Named,
}

/// A shared library of another release that is loaded in place of the toolkit's own.
pub(crate) struct SwappedLibrary<'a> {
    /// The name that the matrix gives the swap, such as `cublas`.
    pub name: &'a String,
    pub path: PathBuf,
}

impl Tools {
    /// The same tools with the ptxas of another toolkit. Comparing the two shows what ptxas alone
    /// has changed.
    pub(crate) fn with_ptxas(
        self,
        other: &Toolkit,
        store: &Store,
    ) -> Result<Self, toolkits::Error> {
        Ok(Self {
            toolkit: store.with_ptxas(&self.toolkit, other)?,
            ptxas: Some(other.version),
            ..self
        })
    }

    /// The file that a bundle gets in place of the shared library `soname`, if the matrix has this
    /// toolkit load that library from another CUDA release.
    pub(crate) fn swap_for(&self, soname: &str) -> Option<SwappedLibrary<'_>> {
        for (name, library) in &self.swaps {
            if !soname.starts_with(&format!("lib{name}")) {
                continue;
            }
            for folder in &library.library_dirs {
                let path = folder.join(soname);
                if path.exists() {
                    return Some(SwappedLibrary { name, path });
                }
            }
        }
        None
    }

    /// What a result records of the compilers and runtime that built a cell. A wrapper is a command
    /// that the toolkit runs behind, such as one that enters a container.
    pub(crate) fn describe(&self) -> Toolchain {
        let toolkit = &self.toolkit;
        let source = if toolkit.wrapper.is_empty() {
            match toolkit.origin {
                Origin::Installed => format!("installed in {}", toolkit.root.display()),
                Origin::Fetched => "fetched".into(),
            }
        } else {
            "behind its wrapper".into()
        };
        let runtime = match &self.runtime {
            Some(runtime) => runtime.version,
            None => toolkit.version.release(),
        };
        let host_compiler = match &self.host {
            Some(host) => host.version.clone(),
            None => "the wrapper's".into(),
        };
        Toolchain {
            compiler: toolkit.version,
            source: Some(source),
            ptxas: self.ptxas,
            compiler_text: toolkit.version_text.clone(),
            runtime,
            host_compiler,
            targets: self.targets.clone(),
        }
    }

    /// A text that changes whenever the toolkit or the host compiler does.
    pub fn fingerprint(&self) -> String {
        let host = self.host.as_ref().map_or("", |host| &host.fingerprint);
        format!("{} {host}", self.toolkit.fingerprint)
    }
}
