//! Which releases lie between two ends, and what each is called. Nothing here does I/O.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use model::cuda::Version;

/// The major and minor numbers among which known releases are looked for.
const MAJORS: Range<u32> = 10..20;
const MINORS: Range<u32> = 0..10;

/// One release in a range.
pub struct Release {
    /// Its name is `12.4` for the newest patch of 12.4, and the whole version for any other.
    pub name: String,
    /// Its version, which is absent for a release that exists but cannot be had.
    pub version: Option<Version>,
}

/// Every release that NVIDIA is known to have made.
pub fn known() -> impl Iterator<Item = Version> {
    iproduct!(MAJORS, MINORS)
        .map(|(major, minor)| Version::new(major, minor))
        .filter(|release| model::cuda::known_archs(*release).is_some())
}

/// The releases that a bisection searches from `good` to `bad`, whichever of the two is older.
/// Known releases that are not `available` are among them, so that the result can name them as
/// untested. An end with no patch number means its newest patch.
pub fn between(good: Version, bad: Version, available: &[Version]) -> Vec<Release> {
    let good = newest_patch(good, available).unwrap_or(good);
    let bad = newest_patch(bad, available).unwrap_or(bad);
    let missing = known()
        .filter(|release| newest_patch(*release, available).is_none())
        .filter(|release| *release != good.release() && *release != bad.release());
    let range = good.min(bad)..=good.max(bad);
    let mut versions = available
        .iter()
        .copied()
        .chain(missing)
        .chain([good, bad])
        .filter(|version| range.contains(version))
        .sorted()
        .dedup()
        .collect_vec();
    if good > bad {
        versions.reverse();
    }
    versions
        .into_iter()
        .map(|version| Release::of(version, available))
        .collect()
}

impl Release {
    /// Names a version for a bisection's report, and notes whether it is among the `available`
    /// ones. The newest patch of 12.4 is just `12.4`, and any other has its whole version.
    fn of(version: Version, available: &[Version]) -> Self {
        let name = if newest_patch(version.release(), available) == Some(version) {
            version.release().to_string()
        } else {
            version.to_string()
        };
        Self {
            name,
            version: available.contains(&version).then_some(version),
        }
    }
}

/// The newest of the `available` versions that is `wanted`, or is a patch of it.
fn newest_patch(wanted: Version, available: &[Version]) -> Option<Version> {
    available
        .iter()
        .copied()
        .filter(|version| wanted.matches(*version))
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of the releases in a range. A question mark follows those that cannot be had.
    fn listed(good: &str, bad: &str) -> String {
        let available = [
            "12.2.140", "12.4.99", "12.4.131", "12.6.20", "12.6.85", "12.8.93", "13.0.88",
        ];
        let releases = between(
            good.parse().unwrap(),
            bad.parse().unwrap(),
            &available.map(|version| version.parse().unwrap()),
        );
        releases
            .iter()
            .map(|release| match release.version {
                Some(_) => release.name.clone(),
                None => format!("{}?", release.name),
            })
            .join(" ")
    }

    /// `listed` names the releases that a bisection searches between two ends. A newest patch has
    /// no patch number, and a question mark follows a release that cannot be fetched.
    #[test]
    fn patches_count_and_missing_releases_are_named() {
        // There never was a 12.7.
        assert_eq!(
            listed("12.4", "13.0"),
            "12.4 12.5? 12.6.20 12.6 12.8 12.9? 13.0"
        );
        assert_eq!(listed("12.4.99", "12.6.20"), "12.4.99 12.4 12.5? 12.6.20");
    }

    #[test]
    fn the_range_runs_either_way() {
        assert_eq!(
            listed("12.6", "12.2"),
            "12.6 12.6.20 12.5? 12.4 12.4.99 12.3? 12.2"
        );
    }

    /// `listed` names the releases that a bisection searches between two ends, with a question mark
    /// after each that cannot be fetched.
    #[test]
    fn an_end_that_cannot_be_had_is_still_the_end() {
        assert_eq!(
            listed("12.1.66", "12.4.100"),
            "12.1.66? 12.2 12.3? 12.4.99 12.4.100?"
        );
        // 12.4.131 is the newest patch of 12.4, so both ends are the same release.
        assert_eq!(listed("12.4", "12.4.131"), "12.4");
    }
}
