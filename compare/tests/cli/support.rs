//! A scratch folder to run in, which has only the toolkits and the GPU that its test gives it.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::machine;

pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

pub fn in_repository(path: &str) -> String {
    format!("{PACKAGE}/../{path}")
}

fn test_name() -> String {
    std::thread::current().name().expect("the harness names each test's thread").into()
}

/// Keeps what is slow, or must be fetched or installed, out of `ci/test --quick`.
fn assert_in_module(module: &str) {
    let is_inside = test_name().split("::").any(|part| part == module);
    assert!(is_inside, "move this test into a module named `{module}`, or use Lab::empty or Lab::double");
}

/// A program that `ci/test` sets up. Only outside CI may a test go without it.
pub fn needed(program: &str) -> Option<PathBuf> {
    match program {
        "chromium" => assert_in_module("real_chromium"),
        "slurmctld" | "slurmd" => assert_in_module("real_slurm"),
        "uv" => assert_in_module("real_wheels"),
        _ => {}
    }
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

pub struct Lab {
    folder: TempDir,
    /// The whole environment of its commands.
    env: BTreeMap<String, String>,
}

pub struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Lab {
    /// No toolkit, no driver and nothing to fetch.
    pub fn empty() -> Self {
        let folder = tempfile::Builder::new().prefix("a lab ").tempdir().unwrap();
        let root = folder.path().display().to_string();
        Self { folder, env: BTreeMap::new() }
            .inheriting(&["TMPDIR", "LLVM_PROFILE_FILE"])
            .with("HOME", format!("{root}/home"))
            .with("PATH", &*machine::PATH)
            .with("LD_LIBRARY_PATH", format!("{root}:{}", machine::NO_DRIVER.display()))
            .with("CUDA_VISIBLE_DEVICES", "")
            .with("CUDA_COMPARE_SYSTEM_TOOLKITS", "")
            .with("CUDA_COMPARE_CACHE", format!("{root}/cache"))
            .with("CUDA_COMPARE_CHANNEL", machine::EMPTY_CHANNEL.display())
    }

    /// Real toolkits, from the usual cache and channel, and no driver.
    pub fn real() -> Self {
        assert_in_module("real_nvcc");
        let store = toolkits::Store::open(true).unwrap();
        Self::empty()
            .with("CUDA_COMPARE_CACHE", store.cache_dir().display())
            .inheriting(&["CUDA_COMPARE_CHANNEL", "SSL_CERT_FILE", "SSL_CERT_DIR"])
            .inheriting(&["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"])
            .inheriting(&["http_proxy", "https_proxy", "all_proxy", "no_proxy"])
    }

    /// A GPU, and a matrix with a double for each of `releases` and `more` below its top-level keys.
    pub fn double(releases: &[&str], more: &str) -> Self {
        let lab = Self::empty().with_gpu();
        let doubles = Path::new(PACKAGE).join("tests/double");
        for release in releases {
            let bin = lab.path(&format!("{release}/bin"));
            fs::create_dir_all(&bin).unwrap();
            symlink(&doubles, bin.join("sources")).unwrap();
            symlink(&*machine::DOUBLES, bin.join("built")).unwrap();
            // Copied by another process: a file that this one had open for writing could not be run.
            succeed(Command::new("cp").arg(doubles.join("nvcc")).arg(&bin));
        }
        let toolkits: Vec<String> = releases.iter().map(|release| format!("./{release}")).collect();
        let toolkits = if toolkits.is_empty() { String::new() } else { format!("toolkits = {toolkits:?}") };
        let kernels = "[[kernels]]\nsources = ['kernel.cu']";
        lab.write("matrix.toml", &format!("{toolkits}\nhost_compiler = 'cc'\n{more}\n{kernels}\n"));
        lab.write("kernel.cu", "// stands for a benchmark\n");
        lab
    }

    /// Each test of each checkout has a GPU, and so a lock, of its own.
    pub fn with_gpu(self) -> Self {
        self.add_double("libcuda.so");
        let identity = machine::hash((PACKAGE, test_name())) as u32 / 2;
        self.with("DOUBLE_MACHINE", identity).with("CUDA_VISIBLE_DEVICES", "0,1")
    }

    /// Whatever tells pip and uv where the packages are.
    pub fn with_package_index(self) -> Self {
        let is_setting = |name: &str| {
            ["UV_", "PIP_", "SSL_CERT_"].iter().any(|it| name.starts_with(it))
                || name.to_uppercase().ends_with("_PROXY")
        };
        env::vars().filter(|it| is_setting(&it.0)).fold(self, |lab, (name, value)| lab.with(&name, value))
    }

    pub fn add_double(&self, name: &str) {
        symlink(machine::DOUBLES.join(name), self.path(name)).unwrap();
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    pub fn with_first_on_path(self, folders: &[impl AsRef<str>]) -> Self {
        let folders = folders.iter().map(|folder| format!("{}:", self.path(folder.as_ref()).display()));
        let path = String::from_iter(folders) + &self.env["PATH"];
        self.with("PATH", path)
    }

    /// Each is as it is outside the lab, set or not.
    fn inheriting(mut self, names: &[&str]) -> Self {
        self.env.retain(|name, _| !names.contains(&name.as_str()));
        self.env.extend(names.iter().filter_map(|name| Some((name.to_string(), env::var(name).ok()?))));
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
        command.args(shlex::split(line).unwrap()).current_dir(self.folder.path());
        command.env_clear().envs(&self.env);
        command
    }

    pub fn tool(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_cuda-compare"), line)
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.tool(line))
    }

    /// The same, with the tool's process number in the file `$TOOL`, for a command that is to signal it.
    pub fn run_to_be_signalled(&self, line: &str, beside: &str) -> Ran {
        let mut job = self.command("sh", "-c");
        job.arg(format!(r#"echo $$ >"$TOOL"; {beside} exec "$@""#)).arg("job");
        job.arg(env!("CARGO_BIN_EXE_cuda-compare")).args(shlex::split(line).unwrap());
        Ran::of(job.env("TOOL", self.path("tool")))
    }

    pub fn git(&self, line: &str) -> String {
        let settings = "-c user.name=a -c user.email=a@localhost -c init.defaultBranch=main -c protocol.file.allow=always";
        succeed(&mut self.command("git", &format!("{settings} {line}"))).trim().into()
    }

    /// Of all in `folder`, which becomes a repository if it is none. Returns the commit's short id.
    pub fn commit(&self, folder: &str, subject: &str) -> String {
        ["init -q", "add -A", &format!("commit -q --allow-empty -m '{subject}'")]
            .into_iter()
            .for_each(|it| drop(self.git(&format!("-C {folder} {it}"))));
        self.git(&format!("-C {folder} rev-parse --short=12 HEAD"))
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
