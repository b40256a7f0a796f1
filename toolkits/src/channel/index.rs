//! Questions about the part of a channel's index that has been loaded.

use std::collections::BTreeSet;
use std::process::Command;

use model::cuda::Version;
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, PackageName, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use crate::process;

pub(crate) struct Index {
    records: Vec<RepoDataRecord>,
    machine: Vec<GenericVirtualPackage>,
}

impl Index {
    pub(super) fn new(mut records: Vec<RepoDataRecord>) -> Self {
        // On Arm there are builds for servers (sbsa) and for Tegra, whose toolkit comes with the board.
        records.retain(|record| {
            let package = &record.package_record;
            !(package.depends.iter().chain(&package.constrains))
                .any(|spec| spec.starts_with("arm-variant") && spec.contains("tegra"))
        });
        Self { records, machine: virtual_packages() }
    }

    /// The versions of a package, oldest first.
    pub fn versions(&self, name: &str) -> Vec<Version> {
        self.builds(name).filter_map(version_of).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The last build of the newest version that matches, whatever it depends on.
    pub fn newest(&self, name: &str, wanted: Version) -> Option<&RepoDataRecord> {
        self.builds(name)
            .filter(|record| version_of(record).is_some_and(|found| wanted.matches(found)))
            .max_by_key(|record| (version_of(record), record.package_record.build_number))
    }

    /// The packages that satisfy `specs`, or `None` if the channel lacks some of them.
    pub fn solve(&self, specs: &[String]) -> Option<Vec<RepoDataRecord>> {
        let specs: Result<_, _> =
            specs.iter().map(|spec| MatchSpec::from_str(spec, ParseStrictness::Lenient)).collect();
        let task = SolverTask {
            specs: specs.ok()?,
            virtual_packages: self.machine.clone(),
            ..SolverTask::from_iter([&self.records])
        };
        resolvo::Solver.solve(task).ok().map(|solution| solution.records)
    }

    fn builds(&self, name: &str) -> impl Iterator<Item = &RepoDataRecord> + use<'_> {
        let name = name.to_owned();
        self.records.iter().filter(move |record| record.package_record.name.as_normalized() == name)
    }
}

pub(crate) fn version_of(record: &RepoDataRecord) -> Option<Version> {
    record.package_record.version.to_string().parse().ok()
}

/// What packages may ask of this machine. No driver is declared: building needs none.
fn virtual_packages() -> Vec<GenericVirtualPackage> {
    let reported = process::stdout(Command::new("getconf").arg("GNU_LIBC_VERSION")).unwrap_or_default();
    let glibc = reported.trim().strip_prefix("glibc ").unwrap_or("2.17");
    [("__glibc", glibc), ("__linux", "3.10"), ("__unix", "0")]
        .into_iter()
        .filter_map(|(name, version)| {
            let (name, version) = (PackageName::new_unchecked(name), version.parse().ok()?);
            Some(GenericVirtualPackage { name, version, build_string: "0".parse().ok()? })
        })
        .collect()
}

pub(super) const SUBDIR: Subdir =
    if cfg!(target_arch = "aarch64") { Subdir::LinuxAarch64 } else { Subdir::Linux64 };
