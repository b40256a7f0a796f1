//! The fresh copy of a program and its project that each run gets, so that it can write without
//! touching the bundle.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::bundle::ProgramInCell;
use walkdir::WalkDir;

/// A file with more bytes than this is only linked to.
const LARGEST_COPY: u64 = 100_000_000;

/// Where a run has its copy. The path is the same in every cell, in case the program prints it.
pub struct RunFolder {
    top: PathBuf,
}

impl RunFolder {
    /// Names the run folder within `scratch`, and does not make it yet.
    pub fn within(scratch: &Path) -> Self {
        let scratch = scratch.canonicalize().unwrap_or(scratch.into());
        Self {
            top: scratch.join("run"),
        }
    }

    /// Names the folder of one of several runs that exist at once. Its path is as long as the usual
    /// one, so that a table which has it is printed alike.
    pub fn numbered(scratch: &Path, number: usize) -> Self {
        let usual = Self::within(scratch);
        Self {
            top: usual.top.with_file_name(format!("r{number:02}")),
        }
    }

    /// Replaces this folder with a link to `other`.
    pub fn lead_to(&self, other: &Self) -> std::io::Result<()> {
        let _ = std::fs::remove_dir_all(&self.top);
        symlink(&other.top, &self.top)
    }

    /// The top folder of the project's copy.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The folder that a run of the program starts in, within its fresh copy of the project.
    /// `{build}` in the matrix's `run` command stands for it.
    pub fn start(&self, installed: &ProgramInCell) -> PathBuf {
        let mut folder = self.top.clone();
        if let Some(project) = &installed.project {
            folder.extend(&project.subfolder.0);
        }
        folder
    }

    /// Replaces what the folder holds with a fresh copy of one cell's program and its project. Each
    /// run can then write files without touching the bundle or the next run.
    pub fn lay_out(&self, bundle_root: &Path, installed: &ProgramInCell) -> Result<()> {
        let _ = std::fs::remove_dir_all(&self.top);
        let start = self.start(installed);
        // The build's folders are laid over each other, and the first to have a file wins.
        for layer in &installed.folders {
            let mut source = bundle_root.join(layer);
            // A build may have left files in each of the project's folders above its own.
            for target in start.ancestors() {
                copy_missing(&source, target)?;
                source.push(ProgramInCell::FOLDER_ABOVE);
                if target == self.top || !source.is_dir() {
                    break;
                }
            }
        }
        if let Some(project) = &installed.project {
            copy_missing(&bundle_root.join(&project.folder), &self.top)?;
        }
        Ok(())
    }
}

/// Copies into `target` the files of `source` that it does not have yet. They are copies, so that a
/// run can change its input, and the next still finds it as it was. Very large files are linked.
pub fn copy_missing(source: &Path, target: &Path) -> Result<()> {
    fs_err::create_dir_all(target)?;
    let mut entries = WalkDir::new(source)
        .min_depth(1)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ProgramInCell::FOLDER_ABOVE);
    while let Some(Ok(entry)) = entries.next() {
        let copy = target.join(entry.path().strip_prefix(source)?);
        if entry.file_type().is_dir() && copy.is_file() {
            // CMake has made an executable that has the name of its sources' folder.
            entries.skip_current_dir();
        } else if entry.file_type().is_dir() {
            fs_err::create_dir_all(copy)?;
        } else if copy.exists() {
            continue;
        } else if entry.metadata()?.len() > LARGEST_COPY {
            symlink(entry.path(), copy)?;
        } else {
            fs_err::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

#[test]
fn what_a_build_left_above_its_folder_lies_there_in_a_run() {
    let scratch = tempfile::tempdir().unwrap();
    let bundle = scratch.path().join("bundle");
    for place in ["own", "../../bin/app"] {
        let stored = ProgramInCell::stored_path(Path::new(place));
        let path = bundle.join("built").join(stored);
        fs_err::create_dir_all(model::files::folder_of(&path)).unwrap();
        fs_err::write(path, place).unwrap();
    }
    let installed = ProgramInCell {
        folders: vec!["built".into()],
        project: Some(model::bundle::CarriedProject {
            folder: "data".into(),
            subfolder: model::program::RelativePath("src/app".into()),
            origin: PathBuf::new(),
        }),
        ..ProgramInCell::default()
    };

    let folder = RunFolder::within(scratch.path());
    folder.lay_out(&bundle, &installed).unwrap();
    let start = folder.start(&installed);
    assert_eq!(start.read_dir().unwrap().count(), 1);
    for place in ["own", "../../bin/app"] {
        assert_eq!(fs_err::read_to_string(start.join(place)).unwrap(), place);
    }
}
