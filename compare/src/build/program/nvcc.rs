//! The stand-in's `nvcc`: this executable again, which passes a call on to the cell's and keeps a record of it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use itertools::Itertools;
use model::files;
use serde::{Deserialize, Serialize};

use super::arguments::{Changes, Wishes};
use super::inputs;
use super::objects::{Shelf, Slot};

pub const SUBCOMMAND: &str = "internal-nvcc";
const SETTINGS: &str = "nvcc.json";
const CALLS: &str = "calls";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// With any wrapper before it.
    pub command: Vec<String>,
    pub wishes: Wishes,
    pub objects: Option<Shelf>,
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    pub changes: Changes,
    pub log: String,
    /// False where the build system cleared the environment, so that what it read is not known.
    pub is_watched: bool,
    pub is_reused: bool,
}

impl Settings {
    pub fn save(&self, root: &Path) -> Result<()> {
        fs_err::create_dir_all(root.join(CALLS))?;
        Ok(fs_err::write(root.join(SETTINGS), serde_json::to_vec(self)?)?)
    }
}

/// Those since it was last asked, in order. Each has a file, since builds run several at once.
pub fn take_calls(root: &Path) -> Vec<Call> {
    let files = root.join(CALLS).read_dir().into_iter().flatten().flatten();
    let paths =
        files.sorted_by_key(|file| file.metadata().and_then(|it| it.modified()).ok()).map(|it| it.path());
    let take = |path: PathBuf| files::read_json(&path).inspect(|_| drop(std::fs::remove_file(&path)));
    paths.filter_map(take).collect()
}

/// Returns nvcc's exit status.
pub fn pass_on(root: &Path, words: Vec<String>) -> Result<u8> {
    let Settings { command, wishes, objects } = serde_json::from_slice(&fs_err::read(root.join(SETTINGS))?)?;
    let (program, leading) = command.split_first().context("the cell has no nvcc")?;
    let mut nvcc = Command::new(program);
    nvcc.args(leading).stdin(Stdio::inherit()).stdout(Stdio::inherit());

    let is_question =
        |it: &String| ["-V", "--version", "-h", "--help"].contains(&&**it) || it.starts_with("--list-gpu-");
    let status = |status: ExitStatus| status.code().map_or(u8::MAX, |code| code as u8);
    if words.iter().any(is_question) {
        return nvcc.args(words).status().map(status).with_context(|| format!("cannot run {program}"));
    }
    // They are the project's flags as much as any others, and may name architectures.
    let [first, last] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| {
        nvcc.env_remove(name);
        std::env::var(name).ok().and_then(|flags| shlex::split(&flags)).unwrap_or_default()
    });
    let (words, changes) = wishes.rewrite([first, words, last].concat());
    let slot = objects.and_then(|shelf| Slot::of(&shelf, &command, &words));
    let (log, code, is_reused) = match slot.as_ref().and_then(Slot::restore) {
        Some(log) => (log, 0, true),
        None => {
            nvcc.args(words).args(slot.iter().flat_map(Slot::arguments));
            let output = nvcc.output().with_context(|| format!("cannot run {program}"))?;
            let log = String::from_utf8_lossy(&output.stderr).into_owned();
            slot.filter(|_| output.status.success()).and_then(|it| it.keep(&log));
            (log, status(output.status), false)
        }
    };
    std::io::stderr().write_all(log.as_bytes())?;
    let (file, _) = tempfile::NamedTempFile::new_in(root.join(CALLS))?.keep()?;
    let call = Call { changes, log, is_watched: inputs::is_watching(), is_reused };
    serde_json::to_writer(std::io::BufWriter::new(file), &call)?;
    Ok(code)
}
