//! Joins one toolkit's front end to another's ptxas, to tell which of the two changed the code.

use std::path::Path;

use crate::cache::{children, symlink};
use crate::error::cache_error;
use crate::fingerprint::fingerprint;
use crate::{Error, Store, Toolkit};

/// ptxas, and the tools that must be able to read what it writes.
const BACK_END: [&str; 5] = ["ptxas", "fatbinary", "nvlink", "cuobjdump", "nvdisasm"];

const CACHE_KIND: &str = "mixed";

/// This is part of each entry's name. Raise it when the folder would be laid out differently.
const LAYOUT_VERSION: u32 = 2;

impl Store {
    /// A toolkit that is `front`, but with the ptxas of `back` and the tools that read its output.
    /// Building with it tells whether the front end or ptxas changed a kernel's code.
    ///
    /// nvcc finds its parts beside the name that it was started by, so a folder of links will do.
    pub fn with_ptxas(&self, front: &Toolkit, back: &Toolkit) -> Result<Toolkit, Error> {
        let both = format!(
            "{LAYOUT_VERSION} {} {}",
            front.fingerprint, back.fingerprint
        );
        let name = fingerprint(&both, [&front.root, &back.root]);
        let root = self.cache.entry(CACHE_KIND, &name, |staging| {
            link_mixed_toolkit(front, back, &staging.folder)
        })?;
        Ok(Toolkit {
            nvcc: root.join("bin/nvcc"),
            root,
            fingerprint: name,
            ..front.clone()
        })
    }
}

/// Fills `root` with links that make up a toolkit with the ptxas of `back`, and the tools that read
/// its output, and everything else of `front`. Building with it tells whether the front end or
/// ptxas changed a kernel's code.
fn link_mixed_toolkit(front: &Toolkit, back: &Toolkit, root: &Path) -> Result<(), Error> {
    let bin = root.join("bin");
    std::fs::create_dir(&bin).map_err(cache_error(&bin))?;
    link_children(&front.root, root, &["bin", "targets"])?;
    // conda's nvcc looks for ptxas in targets/*/../../bin. A link would lead that path out of
    // `root`, so each target is a real folder.
    for target in children(&front.root.join("targets")) {
        let name = target.file_name().unwrap_or_default();
        let mixed_target = root.join("targets").join(name);
        std::fs::create_dir_all(&mixed_target).map_err(cache_error(&mixed_target))?;
        link_children(&target, &mixed_target, &["bin"])?;
    }
    link_children(&front.root.join("bin"), &bin, &BACK_END)?;
    for tool in BACK_END {
        symlink(back.tool(tool), &bin.join(tool))?;
    }
    Ok(())
}

/// Makes a link in the folder `to` for everything in the folder `from` but the names in `except`.
/// This mirrors a toolkit's folder without copying it, so that some of its tools can be replaced.
fn link_children(from: &Path, to: &Path, except: &[&str]) -> Result<(), Error> {
    for child in children(from) {
        if !except.iter().any(|name| child.ends_with(name)) {
            symlink(&child, &to.join(child.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}
