//! A scratch folder to run in, with real toolkits and no GPU, or with doubles of both.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

pub fn in_repository(path: &str) -> String {
    format!("{PACKAGE}/../{path}")
}

/// A program that `ci/test` sets up. Only outside CI may a test go without it.
pub fn needed(program: &str) -> Option<PathBuf> {
    let found = which::which(program).or_else(|_| which::which(Path::new("/usr/sbin").join(program))).ok();
    if found.is_none() {
        assert!(env::var_os("CI").is_none(), "CI must have {program}");
        eprintln!("skipped: {program} is not installed");
    }
    found
}

pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let mut tries = (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(20)));
    assert!(tries.any(|_| holds()), "gave up waiting until {what}");
}

/// For scripts that call `cuda-compare` by name.
pub fn path_with_the_tool() -> String {
    let folder = Path::new(env!("CARGO_BIN_EXE_cuda-compare")).parent().unwrap();
    format!("{}:{}", folder.display(), env::var("PATH").unwrap())
}

pub struct Lab {
    folder: TempDir,
    env: Vec<(String, String)>,
}

pub struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Lab {
    /// Real toolkits, from the usual cache. Any GPU is hidden.
    pub fn real() -> Self {
        let folder = tempfile::Builder::new().prefix("a lab ").tempdir().unwrap();
        Self { folder, env: Vec::new() }.with("CUDA_VISIBLE_DEVICES", "")
    }

    /// A matrix with a double for each of `releases`, and `more` below its top-level keys.
    pub fn double(releases: &[&str], more: &str) -> Self {
        let lab = Self::real();
        let doubles = Path::new(PACKAGE).join("tests/double");
        for release in releases {
            let bin = lab.path(&format!("{release}/bin"));
            fs::create_dir_all(&bin).unwrap();
            symlink(&doubles, bin.join("sources")).unwrap();
            // Copied by another process: a file that this one had open for writing could not be run.
            succeed(Command::new("cp").arg(doubles.join("nvcc")).arg(&bin));
        }
        lab.compile_double("driver.c", "libcuda.so");
        let toolkits: Vec<String> = releases.iter().map(|release| format!("./{release}")).collect();
        let toolkits = if toolkits.is_empty() { String::new() } else { format!("toolkits = {toolkits:?}") };
        let kernels = "[[kernels]]\nsources = ['kernel.cu']";
        lab.write("matrix.toml", &format!("{toolkits}\nhost_compiler = 'cc'\n{more}\n{kernels}\n"));
        lab.write("kernel.cu", "// stands for a benchmark\n");

        // Each test has a GPU, and so a lock, of its own.
        let mut machine = DefaultHasher::new();
        std::thread::current().name().hash(&mut machine);
        let (root, cache) = (lab.path(""), lab.path("cache"));
        lab.with("DOUBLE_MACHINE", machine.finish() as u32 / 2)
            .with("CUDA_VISIBLE_DEVICES", "0,1")
            .with("LD_LIBRARY_PATH", root.display())
            .with("CUDA_COMPARE_CACHE", cache.display())
    }

    /// A shared library or an executable, as `name` suggests.
    pub fn compile_double(&self, source: &str, name: &str) {
        let mut cc = Command::new("cc");
        cc.args(name.contains(".so").then_some(["-shared", "-fPIC"]).into_iter().flatten());
        cc.args(["-I", &in_repository("cuda-shim/tracer"), &format!("{PACKAGE}/tests/double/{source}")]);
        succeed(cc.args(["-ldl", "-o"]).arg(self.path(name)));
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn write_script(&self, name: &str, body: &str) {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Without its checksum, so that a test can change it and write it back.
    pub fn read_json(&self, name: &str) -> Value {
        let mut value: Value = serde_json::from_str(&self.read(name)).unwrap();
        value.get_mut("format").and_then(Value::as_object_mut).map(|stamp| stamp.remove("crc32"));
        value
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(shlex::split(line).unwrap()).current_dir(self.folder.path()).envs(self.env.clone());
        command
    }

    pub fn tool(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_cuda-compare"), line)
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.tool(line))
    }

    /// The JSON report of a command that must succeed.
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --format json")).exits(0).json()
    }
}

pub fn succeed(command: &mut Command) -> String {
    Ran::of(command).exits(0).out
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code(), out, err }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.out, self.err);
        self
    }

    /// On either stream, however the lines are wrapped.
    #[track_caller]
    pub fn says(self, expected: &str) -> Self {
        let said = format!("{} {}", self.out, self.err).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(said.contains(expected), "`{expected}` is not in:\n{}{}", self.out, self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn rows<'a>(report: &'a Value, key: &str) -> &'a [Value] {
    report[key].as_array().unwrap()
}

#[track_caller]
pub fn comparison<'a>(report: &'a Value, benchmark: &str, metric: &str, cell: &str) -> &'a Value {
    let wanted =
        |row: &&Value| row["benchmark"] == benchmark && row["metric"] == metric && row["cell"] == cell;
    rows(report, "comparisons").iter().find(wanted).unwrap_or_else(|| panic!("no such row in {report:#}"))
}

/// Each comparison with this verdict, as "benchmark metric cell", sorted.
pub fn with_verdict(report: &Value, verdict: &str) -> Vec<String> {
    let name =
        |row: &Value| ["benchmark", "metric", "cell"].map(|key| row[key].as_str().unwrap_or("-")).join(" ");
    let mut names: Vec<String> =
        rows(report, "comparisons").iter().filter(|row| row["verdict"] == verdict).map(name).collect();
    names.sort();
    names
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, within: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() <= within, "{value} is not {expected} ± {within}");
}

#[track_caller]
pub fn assert_mentions(value: &Value, expected: &str) {
    assert!(value.to_string().contains(expected), "`{expected}` is not in {value}");
}
