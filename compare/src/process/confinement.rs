//! Keeps a build from writing outside its own folders, and from reading the originals of files that it has copies
//! of. The kernel enforces this through Landlock, which needs no privileges.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr,
};
use model::files;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Confinement {
    /// Only below these folders may anything be written.
    pub writable: Vec<PathBuf>,
    /// These files may not be read. Their paths hold no links.
    pub hidden: HashSet<PathBuf>,
}

impl Confinement {
    /// Landlock's first version forbids moving a file between folders, which builds do. The second is in Linux 5.19.
    pub fn is_supported() -> bool {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset.handle_access(AccessFs::Refer).and_then(Ruleset::create).is_ok()
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(fs_err::write(path, serde_json::to_vec(self)?)?)
    }

    pub(super) fn load(path: &Path) -> Result<Self> {
        files::read_json(path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Binds this process, and all that it starts.
    pub(super) fn enforce(&self) -> Result<()> {
        let all = AccessFs::from_write(ABI::V3) | AccessFs::ReadFile;
        let mut ruleset = Ruleset::default().handle_access(all)?.create()?;
        for folder in &self.writable {
            allow(&mut ruleset, folder, all)?;
        }
        let holders: HashSet<&Path> = self.hidden.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        self.allow_reading(&mut ruleset, Path::new("/"), &holders)?;
        ruleset.restrict_self()?;
        Ok(())
    }

    /// Landlock can only allow. So a folder that holds a hidden file has its other entries allowed one by one.
    fn allow_reading(
        &self,
        ruleset: &mut RulesetCreated,
        path: &Path,
        holders: &HashSet<&Path>,
    ) -> Result<()> {
        // A rule for a link would apply to its target.
        if self.hidden.contains(path) || path.is_symlink() {
            return Ok(());
        }
        let entries = holders.contains(path).then(|| path.read_dir().ok()).flatten();
        let Some(entries) = entries else { return allow(ruleset, path, AccessFs::ReadFile.into()) };
        for entry in entries.flatten() {
            self.allow_reading(ruleset, &entry.path(), holders)?;
        }
        Ok(())
    }
}

/// A path that does not exist needs no rule.
fn allow(ruleset: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
    if let Ok(place) = PathFd::new(path) {
        ruleset.add_rule(PathBeneath::new(place, access))?;
    }
    Ok(())
}
