//! Finds out what a call of nvcc would compile. `nvcc --dryrun` lists its steps, and those that
//! preprocess are run. That covers the host's pass and every architecture's, which `nvcc -E` does
//! not.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::SystemTime;

use host::shell::quoted;
use itertools::Itertools;
use model::files::{self, without_dots};
use model::text::pattern;
use regex::Regex;

use super::{COMPILING, Call};

/// Part of the name of every temporary file of nvcc's.
const TEMPORARY: &str = "tmpxft_";

/// A line of a dry run that sets a variable.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([A-Z_]+)=(.*)$"));
/// The option by which a step names its output.
static OUTPUT: LazyLock<Regex> = LazyLock::new(|| pattern(r#" (?:-o |--create=)"([^"]*)""#));
/// The process number in a temporary file's name.
static PROCESS_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"tmpxft_[0-9a-f]+_"));
/// A line by which the preprocessor says which file the following text is from.
static LINE_MARKER: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    regex::bytes::Regex::new(r#"(?m)^# \d+ "([^<"][^"]*)""#).expect("the pattern is valid")
});
/// With these, the assembler reads a file that the preprocessor does not show.
static ASSEMBLER_INPUT: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    regex::bytes::Regex::new(r#"\.incbin|\.include\s*\\""#).expect("the pattern is valid")
});

/// What a call of nvcc would read and write, and its key in the cache.
pub(crate) struct Preprocessed {
    /// The sources, and every header that they include.
    pub inputs: BTreeSet<PathBuf>,
    /// The file that the call makes, and then its list of dependencies if it asks for one.
    pub(super) outputs: Vec<PathBuf>,
    /// A digest of all that the compilers will see. `None` for a call that cannot be cached, such
    /// as a link.
    pub(super) key: Option<String>,
    /// When the preprocessing began.
    started: SystemTime,
}

/// What `nvcc --dryrun` printed.
#[derive(Debug, Default, PartialEq)]
struct Steps {
    /// The two variables through which the steps find their programs, as shell commands.
    exports: Vec<String>,
    /// All other lines, in order.
    lines: Vec<String>,
}

impl Preprocessed {
    /// Works out the key under which the output of a call of nvcc is cached, and which files the
    /// call reads and writes. It runs only the call's preprocessing, since the preprocessed text is
    /// all that the compilers see. Returns `None` if nvcc or the preprocessor objects, which the
    /// real call will then report.
    ///
    /// `scratch` is a folder whose name changes from run to run, and so must not count in the key.
    pub(crate) fn of(call: &Call, scratch: Option<&Path>) -> Option<Self> {
        // An input that is saved after this moment makes the key unsafe to store under.
        let started = SystemTime::now();
        let dry_run = successful_output(call.command().arg("--dryrun"))?;
        let steps = Steps::parse(std::str::from_utf8(&dry_run.stderr).ok()?);
        let script = steps.preprocessing_script()?;
        // The steps run where nvcc does, which may be behind a wrapper such as a container.
        let printed = successful_output(call.behind_wrapper("sh".into()).args(["-c", &script]))?;

        let outputs = steps
            .outputs()
            .into_iter()
            .chain(steps.dependency_file())
            .map(|name| call.folder.join(name))
            .collect_vec();
        let description = describe(call, &steps, &printed.stderr, scratch);
        let named_files = steps
            .named_files(&call.folder)
            .into_iter()
            .filter(|path| !outputs.contains(path))
            .filter_map(|path| files::file_digest(&path).ok())
            .join(" ");
        let digest = files::digest([
            description.as_bytes(),
            named_files.as_bytes(),
            &printed.stdout,
        ]);
        let key = is_cacheable(call, &steps, &printed.stdout).then_some(digest);
        let inputs = included_files(&printed.stdout, &call.folder);
        Some(Self {
            inputs,
            outputs,
            key,
            started,
        })
    }

    /// Whether an input was saved since the preprocessing began, so that the compiler may have seen
    /// something else. Its output must then not be cached.
    pub(super) fn is_outdated(&self) -> bool {
        let since_epoch = self
            .started
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let started = (
            since_epoch.as_secs() as i64,
            i64::from(since_epoch.subsec_nanos()),
        );
        self.inputs
            .iter()
            .flat_map(|path| path.metadata())
            .any(|file| (file.ctime(), file.ctime_nsec()) > started)
    }
}

/// A command that runs the steps of a call that read its source, for the host and for each
/// architecture, whether or not the earlier ones fail. `None` if nvcc refuses the call's options.
pub(crate) fn front_end_script(call: &Call) -> Option<Command> {
    let dry_run = successful_output(call.command().arg("--dryrun"))?;
    let steps = Steps::parse(std::str::from_utf8(&dry_run.stderr).ok()?);
    let mut script = steps.exports.clone();
    for line in &steps.lines {
        let is_front_end =
            |word: String| word == "-E" || word.ends_with("cicc") || word == "cudafe++";
        if let Some(found) = VARIABLE.captures(line) {
            script.push(format!("export {}={}", &found[1], quoted(&found[2])));
        } else if shlex::Shlex::new(line).any(is_front_end) {
            // One pass reads a name from a file that another writes, but only if it succeeds.
            let words = shlex::Shlex::new(line);
            if let Some(file) = words
                .skip_while(|word| word != "--module_id_file_name")
                .nth(1)
            {
                script.push(format!("printf _module >{}", quoted(&file)));
            }
            script.push(line.clone());
        }
    }
    let mut command = call.behind_wrapper("sh".into());
    command.args(["-c", &script.join("\n")]);
    Some(command)
}

/// Runs a command with no input, and returns what it printed. `None` if it does not succeed.
fn successful_output(command: &mut Command) -> Option<Output> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    output.status.success().then_some(output)
}

/// The files that the line markers in preprocessed text name. Relative paths start at `folder`.
/// These are the sources and headers that a compilation reads.
fn included_files(preprocessed: &[u8], folder: &Path) -> BTreeSet<PathBuf> {
    LINE_MARKER
        .captures_iter(preprocessed)
        .filter_map(|found| found.get(1))
        .map(|name| name.as_bytes())
        .unique()
        .map(|name| folder.join(&*String::from_utf8_lossy(name)))
        .filter(|path| !path.is_dir())
        .collect()
}

/// Whether the cache can stand in for the call: it compiles to one file without linking, prints no
/// list of dependencies, and reads nothing that the `preprocessed` text does not show.
fn is_cacheable(call: &Call, steps: &Steps, preprocessed: &[u8]) -> bool {
    let mut arguments = call.arguments.iter().filter_map(|word| word.to_str());
    steps.outputs().len() == 1
        && arguments.any(|word| COMPILING.contains(&word))
        && steps.dependency_file() != Some("")
        && !ASSEMBLER_INPUT.is_match(preprocessed)
}

/// The part of a cache key that describes the compiler and the call. `compiler_log` is what the
/// host compiler printed about itself. Names that change from run to run are taken out: the
/// `scratch` folder, and those of nvcc's temporary files.
fn describe(call: &Call, steps: &Steps, compiler_log: &[u8], scratch: Option<&Path>) -> String {
    let facts = (
        &call.compiler.fingerprint,
        &call.folder,
        &call.arguments,
        &steps.lines,
    );
    let mut text = format!("{facts:?}{}", String::from_utf8_lossy(compiler_log));
    // Machines with different CPUs may share one cache.
    if crate::compile::native_cpu::is_asked_for(&text) {
        text += &format!("{:?}", host::cpu::this_machine().ok());
    }
    let mut text = PROCESS_NUMBER.replace_all(&text, TEMPORARY).into_owned();
    if let Some(scratch) = scratch {
        text = text.replace(&*scratch.to_string_lossy(), "\0");
    }
    let in_temp_dir = std::env::temp_dir().join(TEMPORARY);
    text.replace(&*in_temp_dir.to_string_lossy(), TEMPORARY)
}

impl Steps {
    /// Reads what `nvcc --dryrun` printed, where each step is a line that starts with `#$ `.
    fn parse(printed: &str) -> Self {
        let mut steps = Self::default();
        for line in printed.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            // The search paths that nvcc sets are needed to run its preprocessing steps without it.
            match VARIABLE.captures(line) {
                Some(found) if ["PATH", "LD_LIBRARY_PATH"].contains(&&found[1]) => {
                    steps
                        .exports
                        .push(format!("export {}={}", &found[1], quoted(&found[2])));
                }
                _ => steps.lines.push(line.to_owned()),
            }
        }
        steps
    }

    /// The steps that run a program, as opposed to setting a variable.
    fn commands(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| !VARIABLE.is_match(line))
    }

    /// A shell script that prints the preprocessed text of each pass. `None` if no step
    /// preprocesses. With `-v`, the host compiler also prints its version and what its flags mean
    /// on this machine, as for `-march=native`. All of this goes into the key under which the
    /// call's output is cached.
    fn preprocessing_script(&self) -> Option<String> {
        let mut passes = Vec::new();
        for line in self.commands() {
            if shlex::Shlex::new(line).any(|word| word == "-E") {
                passes.push(format!("{} -v", OUTPUT.replace(line, "")));
            }
        }
        if passes.is_empty() {
            return None;
        }
        Some(self.exports.iter().chain(&passes).join(" &&\n"))
    }

    /// The files that are left when nvcc has finished, but for a list of dependencies. These are
    /// what the cache stores and restores.
    fn outputs(&self) -> Vec<&str> {
        let all = self
            .commands()
            .flat_map(|line| OUTPUT.captures_iter(line))
            .filter_map(|found| found.get(1));
        all.map(|name| name.as_str())
            .filter(|name| !name.contains(TEMPORARY))
            .unique()
            .collect()
    }

    /// The file that gets the list of dependencies, if the call asks for one. The name is empty if
    /// the list is printed instead. The cache must restore it along with the object.
    fn dependency_file(&self) -> Option<&str> {
        let rest = self
            .commands()
            .find_map(|line| line.strip_prefix("-- Filter Dependencies --"))?;
        Some(rest.trim_start_matches([' ', '>']).trim_end())
    }

    /// Every file that a step has among its words, such as a profile or a host compiler's script.
    /// Relative paths start at `folder`. Their contents go into the cache key, since the
    /// preprocessed text does not show them.
    fn named_files(&self, folder: &Path) -> Vec<PathBuf> {
        let mut candidates = Vec::new();
        for word in self.commands().flat_map(|line| shlex::Shlex::new(line)) {
            // A macro's effect shows in the preprocessed text. Reading a file that it only names
            // would make that file look compiled, although the program may read it as it runs.
            if word.starts_with("-D") {
                continue;
            }
            // A path may be a part of a word, as in `-specs=FILE` or `@FILE`, or the whole of it.
            candidates.extend(word.split(['=', ',', '@']).map(String::from));
            candidates.push(word);
        }
        candidates
            .into_iter()
            .unique()
            .map(|candidate| without_dots(&folder.join(candidate)))
            .filter(|path| path.is_file())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRY_RUN: &str = r#"nvcc warning : something
#$ PATH=/my cuda/bin:/bin
#$ PTXAS_FLAGS=-O1
#$ gcc -D__CUDA_ARCH__=900 -E -x c++ "a b.cu" -o "/tmp/tmpxft_00005068_00000000-7_a b.cpp1.ii"
#$ -- Filter Dependencies -- > a b.d
#$ gcc -c "/tmp/tmpxft_00005068_00000000-6_a b.cudafe1.cpp" -o "a b.o"
"#;

    #[test]
    fn a_dry_run_gives_the_passes_and_the_outputs() {
        let steps = Steps::parse(DRY_RUN);
        let script =
            "export PATH='/my cuda/bin:/bin' &&\ngcc -D__CUDA_ARCH__=900 -E -x c++ \"a b.cu\" -v";
        assert_eq!(steps.preprocessing_script().as_deref(), Some(script));
        assert_eq!(
            (steps.outputs(), steps.dependency_file()),
            (vec!["a b.o"], Some("a b.d"))
        );
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_damage_makes_a_temporary_file_an_output(printed in model::testing::damaged(DRY_RUN)) {
            assert!(Steps::parse(&printed).outputs().iter().all(|name| !name.contains(TEMPORARY)));
        }
    }

    /// The files that nvcc's steps name are read for the cache key. Reading one that only a `-D`
    /// names would make it look compiled, although the program may read it as it runs.
    #[test]
    fn a_file_that_only_a_macro_names_is_not_read() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["table.h", "specs"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let steps = Steps::parse("#$ gcc -DTABLE=table.h -specs=specs -E a.cu");
        assert_eq!(
            steps.named_files(folder.path()),
            [folder.path().join("specs")]
        );
    }
}
