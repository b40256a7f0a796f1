//! Which releases lie between two ends, and what each is called. Nothing here does I/O.

use itertools::{Itertools, iproduct};
use model::cuda::Version;

pub struct Release {
    /// `12.4` for the newest patch of 12.4, and the whole version for any other.
    pub name: String,
    /// Absent for a release that exists but cannot be had.
    pub version: Option<Version>,
}

/// Every release that NVIDIA is known to have made.
pub fn known() -> impl Iterator<Item = Version> {
    let numbers = iproduct!(10..20, 0..10).map(|(major, minor)| Version::new(major, minor));
    numbers.filter(|release| model::cuda::known_archs(*release).is_some())
}

/// From `good` to `bad`, whichever is the older. An end with no patch means its newest.
pub fn between(good: Version, bad: Version, available: &[Version]) -> Vec<Release> {
    let newest = |wanted: Version| available.iter().copied().filter(|it| wanted.matches(*it)).max();
    let ends = [good, bad].map(|end| newest(end).unwrap_or(end));
    let (oldest, latest) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
    let missing = known().filter(|release| newest(*release).is_none());
    let missing = missing.filter(|release| ends.iter().all(|end| end.release() != *release));
    let all = available.iter().copied().chain(missing).chain(ends);
    let mut versions = all.filter(|it| (oldest..=latest).contains(it)).sorted().dedup().collect_vec();
    if ends[0] != oldest {
        versions.reverse();
    }
    let release = |version: Version| Release {
        name: if newest(version.release()) == Some(version) { version.release() } else { version }
            .to_string(),
        version: available.contains(&version).then_some(version),
    };
    versions.into_iter().map(release).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(good: &str, bad: &str) -> String {
        let available = ["12.2.140", "12.4.99", "12.4.131", "12.6.20", "12.6.85", "12.8.93", "13.0.88"];
        let releases =
            between(good.parse().unwrap(), bad.parse().unwrap(), &available.map(|it| it.parse().unwrap()));
        releases
            .iter()
            .map(|it| format!("{}{}", it.name, if it.version.is_some() { "" } else { "?" }))
            .join(" ")
    }

    #[test]
    fn patches_count_and_missing_releases_are_named() {
        // There never was a 12.7.
        assert_eq!(listed("12.4", "13.0"), "12.4 12.5? 12.6.20 12.6 12.8 12.9? 13.0");
        assert_eq!(listed("12.4.99", "12.6.20"), "12.4.99 12.4 12.5? 12.6.20");
    }

    #[test]
    fn the_range_runs_either_way() {
        assert_eq!(listed("12.6", "12.2"), "12.6 12.6.20 12.5? 12.4 12.4.99 12.3? 12.2");
    }

    #[test]
    fn an_end_that_cannot_be_had_is_still_the_end() {
        assert_eq!(listed("12.1.66", "12.4.100"), "12.1.66? 12.2 12.3? 12.4.99 12.4.100?");
        assert_eq!(listed("12.4", "12.4.131"), "12.4");
    }
}
