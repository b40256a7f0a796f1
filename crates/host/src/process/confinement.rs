//! Keeps a build from writing outside its own folders, and from reading the originals of files that
//! it has copies of. The kernel enforces this through Landlock, which needs no privileges.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr,
};
use model::files;
use serde::{Deserialize, Serialize};

/// What a process may write, and what it may not read.
#[derive(Default, Serialize, Deserialize)]
pub struct Confinement {
    /// Only below these folders may anything be written.
    pub writable: Vec<PathBuf>,
    /// These files may not be read. Their paths hold no links.
    pub hidden: HashSet<PathBuf>,
}

impl Confinement {
    /// Whether this kernel can confine a build. That takes Landlock's second version, from Linux
    /// 5.19, since the first forbids moving a file between folders, which builds do.
    pub fn is_supported() -> bool {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset
            .handle_access(AccessFs::Refer)
            .and_then(Ruleset::create)
            .is_ok()
    }

    /// Writes the rules to a file, for a supervisor to enforce.
    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(fs_err::write(path, serde_json::to_vec(self)?)?)
    }

    pub(super) fn load(path: &Path) -> Result<Self> {
        files::read_json(path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Confines this process, and all that it starts, for good. A build can then write only in its
    /// own folders, and cannot read the originals of files that it has copies of.
    pub(super) fn enforce(&self) -> Result<()> {
        let all = AccessFs::from_write(ABI::V3) | AccessFs::ReadFile;
        let mut ruleset = Ruleset::default().handle_access(all)?.create()?;
        for folder in &self.writable {
            allow(&mut ruleset, folder, all)?;
        }
        let folders_with_hidden: HashSet<&Path> = self
            .hidden
            .iter()
            .flat_map(|file| file.ancestors().skip(1))
            .collect();
        self.allow_reading(&mut ruleset, Path::new("/"), &folders_with_hidden)?;
        ruleset.restrict_self()?;
        Ok(())
    }

    /// Allows reading all at and below `path`, except the hidden files. Landlock can only allow, so
    /// a folder with a hidden file somewhere below it has its entries allowed one by one.
    fn allow_reading(
        &self,
        ruleset: &mut RulesetCreated,
        path: &Path,
        folders_with_hidden: &HashSet<&Path>,
    ) -> Result<()> {
        // A rule for a link would apply to its target.
        if self.hidden.contains(path) || path.is_symlink() {
            return Ok(());
        }
        if folders_with_hidden.contains(path)
            && let Ok(entries) = path.read_dir()
        {
            for entry in entries.flatten() {
                self.allow_reading(ruleset, &entry.path(), folders_with_hidden)?;
            }
            return Ok(());
        }
        allow(ruleset, path, AccessFs::ReadFile.into())
    }
}

/// Allows `access` at and below `path`. A path that does not exist needs no rule.
fn allow(ruleset: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
    if let Ok(place) = PathFd::new(path) {
        ruleset.add_rule(PathBeneath::new(place, access))?;
    }
    Ok(())
}
