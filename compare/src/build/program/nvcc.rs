//! The stand-in's `nvcc`: this executable again, which passes a call on to the cell's and keeps a record of it.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use itertools::Itertools;
use model::files;
use serde::{Deserialize, Serialize};

use super::arguments::{self, Changes, Wishes};
use crate::build::cost::Cost;
use crate::build::nvcc::{Cache, Call, Compiler, FLAG_VARIABLES, Preprocessed, options_file};

pub const SUBCOMMAND: &str = "internal-nvcc";
const SETTINGS: &str = "nvcc.json";
const RECORDS: &str = "calls";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub compiler: Compiler,
    pub wishes: Wishes,
    /// Absent where the build's own time is what is compared.
    pub cache: Option<Cache>,
    /// The folder in which the build may write.
    pub scratch: PathBuf,
}

/// What is remembered of one call.
#[derive(Default, Serialize, Deserialize)]
pub struct CallRecord {
    pub changes: Changes,
    pub log: String,
    pub is_from_cache: bool,
    /// Whether it only compiled, and failed.
    pub failed_to_compile: bool,
    /// The sources and headers that it read.
    pub inputs: BTreeSet<PathBuf>,
    /// What `-o` named.
    pub output: Option<PathBuf>,
}

impl Settings {
    pub fn save(&self, root: &Path) -> Result<()> {
        fs_err::create_dir_all(root.join(RECORDS))?;
        Ok(fs_err::write(root.join(SETTINGS), serde_json::to_vec(self)?)?)
    }
}

/// Those since it was last asked, in order. Each has a file, since builds run several at once.
pub fn take_records(root: &Path) -> Vec<CallRecord> {
    let files = root.join(RECORDS).read_dir().into_iter().flatten().flatten();
    let mut records = Vec::new();
    for file in files.sorted_by_key(|file| file.metadata().and_then(|file| file.modified()).ok()) {
        records.extend(files::read_json(&file.path()));
        let _ = std::fs::remove_file(file.path());
    }
    records
}

/// Returns nvcc's exit status.
pub fn pass_on(root: &Path, words: Vec<String>) -> Result<u8> {
    let settings: Settings = serde_json::from_slice(&fs_err::read(root.join(SETTINGS))?)?;
    let folder = std::env::current_dir()?;
    let call = |words: &[String]| Call {
        compiler: &settings.compiler,
        arguments: words.iter().map(Into::into).collect(),
        folder: folder.clone(),
    };
    let cannot_run = || format!("cannot run {}", settings.compiler.nvcc.display());
    if words.iter().any(|word| is_question(word)) {
        return call(&words).command().status().map(exit_code).with_context(cannot_run);
    }

    // They are the project's flags as much as any others, and may name architectures.
    let [first, last] = FLAG_VARIABLES
        .map(|name| std::env::var(name).ok().and_then(|flags| shlex::split(&flags)).unwrap_or_default());
    let words = options_file::lift_options(&[first, words, last].concat(), &folder, root)?;
    let flags = options_file::lift_options(&settings.wishes.flags, &folder, root)?;
    let (words, changes) = Wishes { flags, ..settings.wishes.clone() }.rewrite(words);
    let output = arguments::output(&words).map(|name| folder.join(name));
    if let Some(outside) = output.as_deref().and_then(|output| outside(output, &settings.scratch)) {
        anyhow::bail!("{}: Permission denied", outside.display());
    }

    let call = call(&words);
    let preprocessed = Preprocessed::of(&call, None);
    let cache = settings.cache.as_ref().zip(preprocessed.as_ref());
    let mut record = CallRecord { changes, output, ..CallRecord::default() };
    let mut code = 0;
    if let Some(cost) = cache.and_then(|(cache, preprocessed)| cache.restore(preprocessed)) {
        record.log = cost.log;
        record.is_from_cache = true;
    } else {
        let mut nvcc = call.command();
        let printed =
            nvcc.stdin(Stdio::inherit()).stdout(Stdio::inherit()).output().with_context(cannot_run)?;
        code = exit_code(printed.status);
        record.log = String::from_utf8_lossy(&printed.stderr).into_owned();
        record.failed_to_compile = code != 0 && arguments::only_compiles(&words);
        if let Some((cache, preprocessed)) = cache.filter(|_| code == 0) {
            cache.keep(preprocessed, &Cost { log: record.log.clone(), ..Cost::default() });
        }
    }
    record.inputs = preprocessed.map(|preprocessed| preprocessed.inputs).unwrap_or_default();
    std::io::stderr().write_all(record.log.as_bytes())?;
    let (file, _) = tempfile::NamedTempFile::new_in(root.join(RECORDS))?.keep()?;
    serde_json::to_writer(std::io::BufWriter::new(file), &record)?;
    Ok(code)
}

fn is_question(word: &str) -> bool {
    ["-V", "--version", "-h", "--help"].contains(&word) || word.starts_with("--list-gpu-")
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().map_or(u8::MAX, |code| code as u8)
}

/// Where `output` really lies, if that is outside the build's folder. This also holds where the kernel cannot
/// confine a build, and gives a plainer message than nvcc's parts do.
fn outside(output: &Path, scratch: &Path) -> Option<PathBuf> {
    let real = match output.canonicalize() {
        Ok(real) => real,
        Err(_) => files::folder_of(output).canonicalize().ok()?.join(output.file_name()?),
    };
    let is_allowed = real.starts_with(scratch) || output.starts_with("/dev") || output.ends_with("-");
    (!is_allowed).then_some(real)
}
