//! Chooses one g++ for all toolkits, so that the host compiler stays out of the comparison.

use std::cmp::Reverse;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use model::cuda::{Version, parse_digits};
use rattler_conda_types::RepoDataRecord;

use crate::channel::{Index, PLATFORM};
use crate::error::cache_error;
use crate::fingerprint::fingerprint;
use crate::{Error, Origin, Store, Toolkit, layout, process};

const CACHE_KIND: &str = "gcc";

/// The folder of the cache that holds a file for each limit on gcc's major version. The file names
/// the newest gcc within the limit that the channel had, so that the channel is asked only once.
const CHOICES: &str = "gcc-choices";

/// The folder of the cache that holds an empty entry for each pair of an nvcc and an installed g++
/// that compiled a file.
const PROVEN: &str = "gcc-proven";

/// The oldest gcc that every supported nvcc accepts.
const OLDEST_GCC: u32 = 6;

/// The newest gcc that the latest known nvcc accepts.
const NEWEST_GCC: u32 = 15;

/// A file that fails to compile where the host's standard headers are too new for nvcc.
const TRIAL_SOURCE: &str =
    "#include <chrono>\n#include <cmath>\n#include <functional>\n__global__ void check() {}\n";

/// A C++ compiler for nvcc to compile host code with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostCompiler {
    /// The g++ to give to `-ccbin`.
    pub path: PathBuf,
    pub version: String,
    pub origin: Origin,
    /// A hash that changes when the compiler does.
    pub fingerprint: String,
}

impl HostCompiler {
    fn new(path: PathBuf, version: String, origin: Origin) -> Self {
        Self {
            fingerprint: fingerprint(&version, [&path]),
            path,
            version,
            origin,
        }
    }

    /// The g++ of the gcc that was fetched into `root`.
    fn fetched(version: Version, root: &Path) -> Self {
        let path = root.join(format!("bin/{ARCH}-conda-linux-gnu-g++"));
        Self::new(path, version.to_string(), Origin::Fetched)
    }

    /// The compiler at this path, which is run to learn its version.
    fn installed(path: PathBuf) -> Result<Self, Error> {
        // Each gcc and clang answers at least one of these, and only the first that it knows.
        let version =
            process::stdout(Command::new(&path).args(["-dumpfullversion", "-dumpversion"]))?;
        Ok(Self::new(
            path,
            version.trim().to_owned(),
            Origin::Installed,
        ))
    }
}

impl Store {
    /// The newest gcc that every toolkit accepts. It comes from the cache or the channel, or if the
    /// channel cannot supply one, from this machine. All toolkits then share it, which keeps the
    /// host compiler out of their comparison.
    pub fn host_compiler(&self, toolkits: &[&Toolkit]) -> Result<HostCompiler, Error> {
        let limits = toolkits.iter().map(|toolkit| gcc_limit(toolkit));
        let limit = limits.min().unwrap_or(NEWEST_GCC);
        // A cached gcc will do if it is at the limit, or was the channel's best under it before.
        let earlier_choice = self.remembered_choice(limit);
        let is_best = |version: Version| version.major == limit || Some(version) == earlier_choice;
        if let Some(compiler) = self.cached_gcc(is_best) {
            return Ok(compiler);
        }
        match self.fetch_gcc(&format!("{limit} or older"), |version| {
            version.major <= limit
        }) {
            Ok(compiler) => {
                // A choice that is lost only costs another look at the channel.
                let _ = self.remember_choice(limit, &compiler);
                Ok(compiler)
            }
            Err(error @ (Error::Offline(_) | Error::Channel { .. } | Error::NoGcc { .. })) => {
                let fallback = self.gcc_without_channel(toolkits, limit);
                fallback.ok_or(Error::NoCommonHostCompiler {
                    newest: limit,
                    cause: error.to_string(),
                })
            }
            Err(error) => Err(error),
        }
    }

    /// The g++ on `PATH`, if every toolkit accepts its version and compiles a file with it. A
    /// user's project is built with it where possible, in preference to a fetched gcc.
    pub fn own_host_compiler(&self, toolkits: &[&Toolkit]) -> Option<HostCompiler> {
        let compiler = HostCompiler::installed(self.find_program("g++")?).ok()?;
        let major = parse_digits(compiler.version.split('.').next()?)?;
        for toolkit in toolkits {
            if major > gcc_limit(toolkit) || !self.work_together(toolkit, &compiler) {
                return None;
            }
        }
        Some(compiler)
    }

    /// The host compiler that a user named: by a path, as a program on `PATH`, or as a gcc version
    /// such as `9` or `9.5`, which is fetched if need be.
    pub fn host_compiler_named(&self, name: &str) -> Result<HostCompiler, Error> {
        let is_version = name.split('.').all(|part| parse_digits(part).is_some());
        if is_version {
            // The dots keep `1` from matching 13.4.0.
            let is_wanted =
                |version: Version| format!("{version}.").starts_with(&format!("{name}."));
            return match self.cached_gcc(is_wanted) {
                Some(compiler) => Ok(compiler),
                None => self.fetch_gcc(name, is_wanted),
            };
        }
        match self.find_program(name) {
            Some(path) => HostCompiler::installed(path),
            None => Err(Error::NoHostCompiler(name.to_owned())),
        }
    }

    /// The gcc that was fetched before under this limit on the major version, if any.
    fn remembered_choice(&self, limit: u32) -> Option<Version> {
        let file = self.cache.folder_for(CHOICES).join(limit.to_string());
        fs::read_to_string(file).ok()?.parse().ok()
    }

    /// Records that `compiler` is the channel's newest under this limit on the major version.
    fn remember_choice(&self, limit: u32, compiler: &HostCompiler) -> std::io::Result<()> {
        let folder = self.cache.folder_for(CHOICES);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(limit.to_string()), &compiler.version)
    }

    /// Finds a program by its path, or by its name on `PATH`.
    fn find_program(&self, name: &str) -> Option<PathBuf> {
        let working_dir = std::env::current_dir().ok()?;
        which::which_in(name, self.program_path.as_ref(), working_dir).ok()
    }

    /// The newest gcc in the cache whose version is wanted.
    fn cached_gcc(&self, is_wanted: impl Fn(Version) -> bool) -> Option<HostCompiler> {
        let entries = self.cache.versions(CACHE_KIND);
        let entry = entries.iter().find(|entry| is_wanted(entry.version))?;
        Some(HostCompiler::fetched(entry.version, &entry.folder))
    }

    /// Downloads into the cache the newest wanted gcc for which the conda channel has every
    /// package, to be nvcc's host compiler. `description` says in messages which versions are
    /// wanted.
    fn fetch_gcc(
        &self,
        description: &str,
        is_wanted: impl Fn(Version) -> bool,
    ) -> Result<HostCompiler, Error> {
        let packages = [gxx_package(), sysroot_package()];
        let index = self
            .channel
            .index(&format!("gcc {description}"), &packages)?;
        let mut versions = index.versions(&gxx_package());
        for &version in versions.iter().rev() {
            if is_wanted(version)
                && let Some(records) = solve_gcc(&index, version)
            {
                let label = format!("gcc {version}");
                let root = self
                    .cache
                    .entry(CACHE_KIND, &version.to_string(), |staging| {
                        self.channel.install(&label, &records, staging)
                    })?;
                return Ok(HostCompiler::fetched(version, &root));
            }
        }
        versions.retain(|version| solve_gcc(&index, *version).is_some());
        Err(Error::NoGcc {
            wanted: description.to_owned(),
            available: versions,
        })
    }

    /// The newest gcc up to the major version `limit` that is cached, or that is installed and
    /// compiles a file with every toolkit.
    fn gcc_without_channel(&self, toolkits: &[&Toolkit], limit: u32) -> Option<HostCompiler> {
        self.local_gccs(limit).into_iter().find(|compiler| {
            compiler.origin == Origin::Fetched || self.works_with_all(toolkits, compiler)
        })
    }

    /// Whether every toolkit compiles a file with an installed host compiler.
    fn works_with_all(&self, toolkits: &[&Toolkit], compiler: &HostCompiler) -> bool {
        toolkits
            .iter()
            .all(|toolkit| self.work_together(toolkit, compiler))
    }

    /// The newest cached gcc and each g++ on `PATH`, up to the major version `limit`, newest first.
    /// These are the host compilers to fall back on when none can be downloaded.
    fn local_gccs(&self, limit: u32) -> Vec<HostCompiler> {
        let mut compilers = Vec::new();
        if let Some(cached) = self.cached_gcc(|version| version.major <= limit) {
            compilers.push(cached);
        }
        let versioned_names = (OLDEST_GCC..=limit).map(|major| format!("g++-{major}"));
        for name in versioned_names.chain(["g++".to_owned()]) {
            if let Some(path) = self.find_program(&name)
                && let Ok(installed) = HostCompiler::installed(path)
            {
                compilers.push(installed);
            }
        }
        let version_of = |compiler: &HostCompiler| compiler.version.parse::<Version>().ok();
        compilers.retain(
            |compiler| matches!(version_of(compiler), Some(version) if version.major <= limit),
        );
        compilers.sort_by_key(|compiler| Reverse(version_of(compiler)));
        compilers
    }

    /// Whether a toolkit compiles a file with an installed host compiler. A success is remembered
    /// in the cache. An accepted version is not enough, because the system's glibc headers can be
    /// too new for an nvcc.
    fn work_together(&self, toolkit: &Toolkit, compiler: &HostCompiler) -> bool {
        let pair = format!("{}-{}", toolkit.fingerprint, compiler.fingerprint);
        let proof = self.cache.entry(PROVEN, &pair, |staging| {
            // nvcc hands paths to a shell, which the cache's path may not survive.
            let folder = tempfile::tempdir().map_err(cache_error(&staging.scratch))?;
            compile_trial(toolkit, compiler, folder.path())
        });
        proof.is_ok()
    }
}

/// Compiles a small file that includes standard headers, in `folder`. This shows whether an nvcc
/// can parse the headers of this host compiler.
fn compile_trial(toolkit: &Toolkit, compiler: &HostCompiler, folder: &Path) -> Result<(), Error> {
    let source = folder.join("check.cu");
    fs::write(&source, TRIAL_SOURCE).map_err(cache_error(&source))?;
    let mut nvcc = toolkit.command("nvcc");
    nvcc.arg("-ccbin").arg(&compiler.path);
    nvcc.args(["-std=c++11", "-c"]).arg(&source);
    nvcc.arg("-o").arg(source.with_extension("o"));
    process::stdout(&mut nvcc)?;
    Ok(())
}

/// The name of conda's package of g++ for this kind of machine.
fn gxx_package() -> String {
    format!("gxx_impl_{PLATFORM}")
}

/// The name of conda's package of glibc's headers and libraries for this kind of machine.
fn sysroot_package() -> String {
    format!("sysroot_{PLATFORM}")
}

/// The packages that make up one version of gcc, or `None` if the channel lacks some of them.
///
/// They include glibc 2.17. Its old headers suit every nvcc, and what is linked to it runs on every
/// later glibc.
fn solve_gcc(index: &Index, version: Version) -> Option<Vec<RepoDataRecord>> {
    index.solve(&[
        format!("{} =={version}", gxx_package()),
        format!("{} 2.17.*", sysroot_package()),
    ])
}

/// The newest major version of gcc that works with a toolkit.
fn gcc_limit(toolkit: &Toolkit) -> u32 {
    newest_gcc(toolkit.version, declared_limit(toolkit))
}

/// The newest major version of gcc that a toolkit's own header lets through, if it can be read.
/// nvcc refuses a newer host compiler.
fn declared_limit(toolkit: &Toolkit) -> Option<u32> {
    let header = "crt/host_config.h";
    let folder = layout::include_dir(toolkit.visible_root()?, header)?;
    let text = fs::read(folder.join(header)).ok()?;
    parse_limit(&String::from_utf8_lossy(&text))
}

/// Finds the `N` of `#if __GNUC__ > N` in a toolkit's `host_config.h`. A number of three digits is
/// passed over, since no real limit has that many.
pub(crate) fn parse_limit(header: &str) -> Option<u32> {
    for line in header.lines() {
        if let Some(rest) = line.trim().strip_prefix("#if __GNUC__ > ")
            && let Some(limit) = rest.split_whitespace().next().and_then(parse_digits)
            && limit < 100
        {
            return Some(limit);
        }
    }
    None
}

/// The newest major version of gcc that works with this version of nvcc. `declared` is the limit in
/// the toolkit's own header; without it, the limit comes from a table.
pub(crate) fn newest_gcc(compiler: Version, declared: Option<u32>) -> u32 {
    const FIRST_TO_PARSE_GCC_10: Version = Version {
        major: 11,
        minor: 4,
        patch: Some(100),
    };
    const FIRST_TO_PARSE_GCC_11: Version = Version::new(11, 6);
    let from_table = match (compiler.major, compiler.minor) {
        (..=9, _) | (10, 0) => 7,
        (10, _) => 8,
        (11, _) => 11,
        (12, ..=3) => 12,
        (12, ..=6) => 13,
        (12, _) => 14,
        _ => NEWEST_GCC,
    };
    let limit = declared.unwrap_or(from_table);
    // Earlier releases let through a gcc whose later standard headers they then fail to parse.
    if compiler < FIRST_TO_PARSE_GCC_10 {
        limit.min(9)
    } else if compiler < FIRST_TO_PARSE_GCC_11 {
        limit.min(10)
    } else {
        limit
    }
}
