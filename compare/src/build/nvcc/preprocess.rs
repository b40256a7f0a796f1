//! Finds out what a call of nvcc would compile. `nvcc --dryrun` lists its steps, and those that preprocess are run.
//! That covers the host's pass and every architecture's, which `nvcc -E` does not.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::SystemTime;

use itertools::Itertools;
use model::files;
use regex::Regex;

use super::Call;
use crate::shell::quoted;
use crate::snapshot::without_dots;

/// With one of these, nvcc compiles and does not link.
const COMPILING: [&str; 12] = [
    "-c",
    "--compile",
    "-dc",
    "--device-c",
    "-dw",
    "--device-w",
    "-cubin",
    "--cubin",
    "-ptx",
    "--ptx",
    "-fatbin",
    "--fatbin",
];
/// Part of the name of every temporary file of nvcc's.
const TEMPORARY: &str = "tmpxft_";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([A-Z_]+)=(.*)$"));
static OUTPUT: LazyLock<Regex> = LazyLock::new(|| pattern(r#" (?:-o |--create=)"([^"]*)""#));
/// The process number in a temporary file's name.
static PROCESS_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"tmpxft_[0-9a-f]+_"));
static LINE_MARKER: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r#"(?m)^# \d+ "([^<"][^"]*)""#).expect("the pattern is valid"));
/// With these, the assembler reads a file that the preprocessor does not show.
static ASSEMBLER_INPUT: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r#"\.incbin|\.include\s*\\""#).expect("the pattern is valid"));

pub struct Preprocessed {
    /// The sources, and every header that they include.
    pub inputs: BTreeSet<PathBuf>,
    /// The file that the call makes, and then its list of dependencies if it asks for one.
    pub(super) outputs: Vec<PathBuf>,
    /// A digest of all that the compilers will see. `None` for a call that cannot be cached, such as a link.
    pub(super) key: Option<String>,
    started: SystemTime,
}

/// What `nvcc --dryrun` printed.
#[derive(Debug, Default, PartialEq)]
struct Steps {
    /// The two variables through which the steps find their programs, as shell commands.
    exports: Vec<String>,
    /// All else, in order.
    lines: Vec<String>,
}

impl Preprocessed {
    /// `None` if nvcc or the preprocessor objects, which the real call will then report.
    ///
    /// `scratch` is a folder whose name changes from run to run, and does not count.
    pub fn of(call: &Call, scratch: Option<&Path>) -> Option<Self> {
        let started = SystemTime::now();
        let dry_run = call.command().arg("--dryrun").stdin(Stdio::null()).output().ok()?;
        let steps = Steps::parse(std::str::from_utf8(&dry_run.stderr).ok()?);
        let script = steps.preprocessing_script().filter(|_| dry_run.status.success())?;
        let printed =
            call.behind_wrapper("sh".into()).args(["-c", &script]).stdin(Stdio::null()).output().ok()?;
        if !printed.status.success() {
            return None;
        }

        let markers = LINE_MARKER.captures_iter(&printed.stdout).filter_map(|found| found.get(1));
        let names = markers.map(|name| name.as_bytes()).unique().map(String::from_utf8_lossy);
        let inputs = names.map(|name| call.folder.join(&*name)).filter(|path| !path.is_dir()).collect();
        let made = steps.outputs();
        let is_cacheable = made.len() == 1
            && call.arguments.iter().any(|word| COMPILING.iter().any(|option| word == option))
            && steps.dependency_file() != Some("")
            && !ASSEMBLER_INPUT.is_match(&printed.stdout);
        let outputs =
            made.into_iter().chain(steps.dependency_file()).map(|name| call.folder.join(name)).collect_vec();

        let mut described =
            format!("{:?}", (&call.compiler.fingerprint, &call.folder, &call.arguments, &steps.lines));
        described += &String::from_utf8_lossy(&printed.stderr);
        let mut described = PROCESS_NUMBER.replace_all(&described, TEMPORARY).into_owned();
        if let Some(scratch) = scratch {
            described = described.replace(&*scratch.to_string_lossy(), "\0");
        }
        let described =
            described.replace(&*std::env::temp_dir().join(TEMPORARY).to_string_lossy(), TEMPORARY);
        let named = steps.named_files(&call.folder).filter(|path| !outputs.contains(path));
        let named = named.filter_map(|path| files::file_digest(&path).ok()).join(" ");
        let key = files::digest([described.as_bytes(), named.as_bytes(), &printed.stdout]);
        Some(Self { inputs, outputs, key: is_cacheable.then_some(key), started })
    }

    /// Whether a file was saved since, so that the compiler may have seen something else.
    pub(super) fn is_outdated(&self) -> bool {
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let started = (started.as_secs() as i64, i64::from(started.subsec_nanos()));
        self.inputs
            .iter()
            .any(|path| path.metadata().is_ok_and(|file| (file.ctime(), file.ctime_nsec()) > started))
    }
}

impl Steps {
    fn parse(printed: &str) -> Self {
        let mut steps = Self::default();
        for line in printed.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            match VARIABLE.captures(line) {
                Some(found) if ["PATH", "LD_LIBRARY_PATH"].contains(&&found[1]) => {
                    steps.exports.push(format!("export {}={}", &found[1], quoted(&found[2])));
                }
                _ => steps.lines.push(line.to_owned()),
            }
        }
        steps
    }

    fn commands(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| !VARIABLE.is_match(line))
    }

    /// It prints each pass's text. With `-v`, the host compiler also prints its version and what its flags mean on
    /// this machine, as for `-march=native`.
    fn preprocessing_script(&self) -> Option<String> {
        let preprocesses = |line: &&String| shlex::Shlex::new(line).any(|word| word == "-E");
        let passes =
            self.commands().filter(preprocesses).map(|line| format!("{} -v", OUTPUT.replace(line, "")));
        let passes = passes.collect_vec();
        (!passes.is_empty()).then(|| self.exports.iter().chain(&passes).join(" &&\n"))
    }

    /// The files that are left when nvcc has finished, but for a list of dependencies.
    fn outputs(&self) -> Vec<&str> {
        let all =
            self.commands().flat_map(|line| OUTPUT.captures_iter(line)).filter_map(|found| found.get(1));
        all.map(|name| name.as_str()).filter(|name| !name.contains(TEMPORARY)).unique().collect()
    }

    /// Empty if the list is printed.
    fn dependency_file(&self) -> Option<&str> {
        let rest = self.commands().find_map(|line| line.strip_prefix("-- Filter Dependencies --"))?;
        Some(rest.trim_start_matches([' ', '>']).trim_end())
    }

    /// Every file that a step has among its words, such as a profile or a host compiler's script.
    fn named_files(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let words = self.commands().flat_map(|line| shlex::Shlex::new(line));
        let pieces = words
            .flat_map(|word| word.split(['=', ',', '@']).chain([&*word]).map(String::from).collect_vec());
        pieces.unique().map(move |piece| without_dots(&folder.join(piece))).filter(|path| path.is_file())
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
        let script = "export PATH='/my cuda/bin:/bin' &&\ngcc -D__CUDA_ARCH__=900 -E -x c++ \"a b.cu\" -v";
        assert_eq!(steps.preprocessing_script().as_deref(), Some(script));
        assert_eq!((steps.outputs(), steps.dependency_file()), (vec!["a b.o"], Some("a b.d")));
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_damage_makes_a_temporary_file_an_output(printed in model::testing::damaged(DRY_RUN)) {
            assert!(Steps::parse(&printed).outputs().iter().all(|name| !name.contains(TEMPORARY)));
        }
    }
}
