//! One toolkit's front end with another's ptxas, which tells which of the two changed the code.

use std::path::Path;

use crate::cache::{children, symlink};
use crate::error::in_cache;
use crate::fingerprint::fingerprint;
use crate::{Error, Store, Toolkit};

/// ptxas, and the tools that must be able to read what it writes.
const BACK_END: [&str; 5] = ["ptxas", "fatbinary", "nvlink", "cuobjdump", "nvdisasm"];

/// Changes when the folder would be laid out differently.
const METHOD: u32 = 2;

impl Store {
    /// nvcc finds its parts beside the name that it was started by, so a folder of links will do.
    pub fn with_ptxas(&self, front: &Toolkit, back: &Toolkit) -> Result<Toolkit, Error> {
        let both = format!("{METHOD} {} {}", front.fingerprint, back.fingerprint);
        let name = fingerprint(&both, [&front.root, &back.root]);
        let root = self.cache.entry("mixed", &name, |staging| {
            let bin = staging.folder.join("bin");
            std::fs::create_dir(&bin).map_err(in_cache(&bin))?;
            link_children(&front.root, &staging.folder, &["bin", "targets"])?;
            // conda's nvcc looks for ptxas in targets/*/../../bin, which a link would lead out of.
            for target in children(&front.root.join("targets")) {
                let own = staging.folder.join("targets").join(target.file_name().unwrap_or_default());
                std::fs::create_dir_all(&own).map_err(in_cache(&own))?;
                link_children(&target, &own, &["bin"])?;
            }
            link_children(&front.root.join("bin"), &bin, &BACK_END)?;
            BACK_END.iter().try_for_each(|tool| symlink(back.tool(tool), &bin.join(tool)))
        })?;
        Ok(Toolkit { nvcc: root.join("bin/nvcc"), root, fingerprint: name, ..front.clone() })
    }
}

fn link_children(from: &Path, to: &Path, except: &[&str]) -> Result<(), Error> {
    let wanted = |path: &&std::path::PathBuf| !except.iter().any(|name| path.ends_with(name));
    children(from)
        .iter()
        .filter(wanted)
        .try_for_each(|path| symlink(path, &to.join(path.file_name().unwrap_or_default())))
}
