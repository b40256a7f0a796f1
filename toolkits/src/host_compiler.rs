//! One g++ for all toolkits, so that it stays out of the comparison.

use std::cmp::Reverse;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use model::cuda::{Version, parse_digits};

use crate::channel::PLATFORM;
use crate::error::in_cache;
use crate::fingerprint::fingerprint;
use crate::{Error, Origin, Store, Toolkit, layout, process};

const SHELF: &str = "gcc";

/// Holds, for each limit, the newest gcc that the channel had, so that it is asked only once.
const CHOICES: &str = "gcc-choices";

/// Holds an empty entry for each pair of nvcc and installed g++ that compiled a file.
const PROVEN: &str = "gcc-proven";

/// The oldest gcc that every supported nvcc accepts.
const OLDEST_GCC: u32 = 6;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostCompiler {
    /// The g++ to give to `-ccbin`.
    pub path: PathBuf,
    pub version: String,
    pub origin: Origin,
    /// Changes when the compiler does.
    pub fingerprint: String,
}

impl HostCompiler {
    fn new(path: PathBuf, version: String, origin: Origin) -> Self {
        Self { fingerprint: fingerprint(&version, [&path]), path, version, origin }
    }

    fn fetched(version: Version, root: &Path) -> Self {
        let path = root.join(format!("bin/{ARCH}-conda-linux-gnu-g++"));
        Self::new(path, version.to_string(), Origin::Fetched)
    }

    fn installed(path: PathBuf) -> Result<Self, Error> {
        // Each gcc and clang answers at least one of these, and only the first that it knows.
        let version = process::stdout(Command::new(&path).args(["-dumpfullversion", "-dumpversion"]))?;
        Ok(Self::new(path, version.trim().to_owned(), Origin::Installed))
    }
}

impl Store {
    /// The newest gcc that every toolkit accepts: the channel's, or without it, one that is here.
    pub fn host_compiler(&self, toolkits: &[&Toolkit]) -> Result<HostCompiler, Error> {
        let limits = toolkits.iter().map(|toolkit| newest_gcc(toolkit.version, declared_limit(toolkit)));
        let newest = limits.min().unwrap_or_else(|| newest_gcc(Version::new(u32::MAX, 0), None));
        let choice_file = self.cache.shelf(CHOICES).join(newest.to_string());
        let choice = fs::read_to_string(&choice_file).ok().and_then(|text| text.parse().ok());
        if let Some(compiler) = self.cached_gcc(|found| found.major == newest || Some(found) == choice) {
            return Ok(compiler);
        }
        match self.fetch_gcc(&format!("{newest} or older"), |found| found.major <= newest) {
            Ok(compiler) => {
                // A choice that is lost only costs another look at the channel.
                let _ = fs::create_dir_all(self.cache.shelf(CHOICES))
                    .and_then(|()| fs::write(&choice_file, &compiler.version));
                Ok(compiler)
            }
            Err(error @ (Error::Offline(_) | Error::Channel { .. } | Error::NoGcc { .. })) => {
                let cause = error.to_string();
                self.gcc_at_hand(toolkits, newest).ok_or(Error::NoCommonHostCompiler { newest, cause })
            }
            Err(error) => Err(error),
        }
    }

    /// The g++ on `PATH`, if every toolkit accepts it.
    pub fn own_host_compiler(&self, toolkits: &[&Toolkit]) -> Option<HostCompiler> {
        let own = HostCompiler::installed(self.find_program("g++")?).ok()?;
        let major = own.version.split('.').next().and_then(parse_digits)?;
        let accepts = |toolkit: &&Toolkit| {
            major <= newest_gcc(toolkit.version, declared_limit(toolkit)) && self.prove(toolkit, &own).is_ok()
        };
        toolkits.iter().all(accepts).then_some(own)
    }

    /// A path, a program on `PATH`, or a gcc version such as `9` or `9.5` to fetch.
    pub fn host_compiler_named(&self, name: &str) -> Result<HostCompiler, Error> {
        if name.split('.').all(|part| parse_digits(part).is_some()) {
            let is_wanted = |found: Version| format!("{found}.").starts_with(&format!("{name}."));
            return self.cached_gcc(is_wanted).map_or_else(|| self.fetch_gcc(name, is_wanted), Ok);
        }
        HostCompiler::installed(
            self.find_program(name).ok_or_else(|| Error::NoHostCompiler(name.to_owned()))?,
        )
    }

    fn find_program(&self, name: &str) -> Option<PathBuf> {
        which::which_in(name, self.program_path.as_ref(), std::env::current_dir().ok()?).ok()
    }

    fn cached_gcc(&self, is_wanted: impl Fn(Version) -> bool) -> Option<HostCompiler> {
        let (version, root) = self.cache.versions(SHELF).into_iter().find(|(found, _)| is_wanted(*found))?;
        Some(HostCompiler::fetched(version, &root))
    }

    fn fetch_gcc(&self, wanted: &str, is_wanted: impl Fn(Version) -> bool) -> Result<HostCompiler, Error> {
        let (gxx, sysroot) = (format!("gxx_impl_{PLATFORM}"), format!("sysroot_{PLATFORM}"));
        let index = self.channel.index(&format!("gcc {wanted}"), &[gxx.clone(), sysroot.clone()])?;
        // Old glibc headers suit every nvcc, and what is linked to that glibc runs on all later ones.
        let solve =
            |version: Version| index.solve(&[format!("{gxx} =={version}"), format!("{sysroot} 2.17.*")]);
        let mut versions = index.versions(&gxx);
        let mut candidates = versions.iter().rev().filter(|version| is_wanted(**version));
        let Some((version, records)) = candidates.find_map(|&version| Some((version, solve(version)?)))
        else {
            versions.retain(|version| solve(*version).is_some());
            return Err(Error::NoGcc { wanted: wanted.to_owned(), available: versions });
        };
        let root = self.cache.entry(SHELF, &version.to_string(), |staging| {
            self.channel.install(&format!("gcc {version}"), &records, staging)
        })?;
        Ok(HostCompiler::fetched(version, &root))
    }

    /// The newest gcc up to major version `newest` that is cached, or installed and shown to work.
    fn gcc_at_hand(&self, toolkits: &[&Toolkit], newest: u32) -> Option<HostCompiler> {
        let names = (OLDEST_GCC..=newest).map(|major| format!("g++-{major}")).chain(["g++".to_owned()]);
        let installed = names.filter_map(|name| HostCompiler::installed(self.find_program(&name)?).ok());
        let mut candidates: Vec<(Version, HostCompiler)> = (self.cached_gcc(|found| found.major <= newest))
            .into_iter()
            .chain(installed)
            .filter_map(|compiler| Some((compiler.version.parse().ok()?, compiler)))
            .collect();
        candidates.retain(|(version, _)| version.major <= newest);
        candidates.sort_by_key(|(version, _)| Reverse(*version));
        candidates.into_iter().map(|(_, compiler)| compiler).find(|compiler| {
            compiler.origin == Origin::Fetched
                || toolkits.iter().all(|toolkit| self.prove(toolkit, compiler).is_ok())
        })
    }

    /// An accepted version is not enough: the system's glibc headers can be too new for an nvcc.
    fn prove(&self, toolkit: &Toolkit, compiler: &HostCompiler) -> Result<PathBuf, Error> {
        self.cache.entry(PROVEN, &format!("{}-{}", toolkit.fingerprint, compiler.fingerprint), |staging| {
            // nvcc hands paths to a shell, which the cache's may not survive.
            let folder = tempfile::tempdir().map_err(in_cache(&staging.scratch))?;
            let source = folder.path().join("check.cu");
            let text =
                "#include <chrono>\n#include <cmath>\n#include <functional>\n__global__ void check() {}\n";
            fs::write(&source, text).map_err(in_cache(&source))?;
            let mut nvcc = toolkit.command("nvcc");
            nvcc.arg("-ccbin").arg(&compiler.path).args(["-std=c++11", "-c"]).arg(&source);
            process::stdout(nvcc.arg("-o").arg(source.with_extension("o"))).map(drop)
        })
    }
}

fn declared_limit(toolkit: &Toolkit) -> Option<u32> {
    let header = "crt/host_config.h";
    let folder = layout::include_dir(toolkit.visible_root()?, header)?;
    parse_limit(&String::from_utf8_lossy(&fs::read(folder.join(header)).ok()?))
}

/// Finds the `N` of `#if __GNUC__ > N`. No real limit has three digits.
pub(crate) fn parse_limit(header: &str) -> Option<u32> {
    header.lines().find_map(|line| {
        let rest = line.trim().strip_prefix("#if __GNUC__ > ")?;
        parse_digits(rest.split_whitespace().next()?).filter(|limit| *limit < 100)
    })
}

/// The newest major version of gcc that works with a compiler. `declared` is its own header's limit.
pub(crate) fn newest_gcc(compiler: Version, declared: Option<u32>) -> u32 {
    let from_table = match (compiler.major, compiler.minor) {
        (..=9, _) | (10, 0) => 7,
        (10, _) => 8,
        (11, _) => 11,
        (12, ..=3) => 12,
        (12, ..=6) => 13,
        (12, _) => 14,
        _ => 15,
    };
    let limit = declared.unwrap_or(from_table);
    // These releases let through a gcc whose later standard headers they then fail to parse.
    if compiler < (Version { major: 11, minor: 4, patch: Some(100) }) {
        limit.min(9)
    } else if compiler < Version::new(11, 6) {
        limit.min(10)
    } else {
        limit
    }
}
