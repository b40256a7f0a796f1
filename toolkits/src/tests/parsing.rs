//! Versions, architectures and a toolkit's own output are parsed.

use model::cuda::{Arch, Target, Version};
use proptest::prelude::*;

use super::{arch, assert_fails_with, seeded, version};
use crate::describe::{parse_archs, parse_version};
use crate::host_compiler::parse_limit;

#[test]
fn a_release_matches_its_patches_and_a_patch_only_itself() {
    assert!(version("12.4").matches(version("12.4.131")));
    assert!(!version("12.4").matches(version("12.40.1")));
    assert!(!version("12.4.99").matches(version("12.4.131")));
    assert!(!version("12.4.99").matches(version("12.4")));
}

#[test]
fn versions_are_ordered_and_numbered_as_cuda_does() {
    assert!(version("12.4.99") < version("12.4.131") && version("9.2") < version("10.2"));
    assert_eq!(version("12.4.131").number(), 12040);
    assert_eq!(Version::from_number(10020), version("10.2"));
}

#[test]
fn malformed_versions_are_refused_with_an_example() {
    for text in [
        "",
        "12",
        "12.",
        ".4",
        "12.4.1.1",
        "v12.4",
        "12.+4",
        "12.99999999999",
    ] {
        assert_fails_with(text.parse::<Version>(), "like 12.4");
    }
}

#[test]
fn every_spelling_of_an_architecture_is_read() {
    for text in ["sm_90", "90", "9.0", "SM_90", "compute_90", "sm90"] {
        assert_eq!(
            arch(text),
            Arch {
                sm: 90,
                suffix: None
            }
        );
    }
    assert_eq!(arch("SM_90a").to_string(), "sm_90a");
    assert_eq!(arch("12.0f").to_string(), "sm_120f");
    for text in [
        "", "9", "sm_", "9.00", "sm_90x", "sm_90aa", ".9", "+90", "9000", "é",
    ] {
        assert_fails_with(text.parse::<Arch>(), "like sm_90");
    }
}

#[test]
fn values_are_stored_as_strings() {
    let values = (
        version("12.4.131"),
        Target::MachineCode(arch("90a")),
        Target::Ptx(70),
    );
    let json = serde_json::to_string(&values).unwrap();
    assert_eq!(json, r#"["12.4.131","sm_90a","compute_70"]"#);
    assert_eq!(
        serde_json::from_str::<(Version, Target, Target)>(&json).unwrap(),
        values
    );
}

#[test]
fn what_a_toolkit_says_of_itself_is_read() {
    assert_eq!(
        parse_version("nvcc\ntools, release 10.2, V10.2.89\n"),
        Some(version("10.2.89"))
    );
    assert_eq!(
        parse_version("tools, release 12.4\nBuild, V1.2.3"),
        Some(version("12.4"))
    );
    assert_eq!(parse_version("g++ 12.2.0"), None);
    assert_eq!(
        parse_archs("compute_110\ncompute_103\ncompute_90\ncompute_90a\n"),
        [90, 103, 110]
    );
    assert_eq!(
        // This is how `host_config.h` gives the newest gcc that the toolkit takes.
        parse_limit("#if defined(__GNUC__)\n#if __GNUC__ > 13\n"),
        Some(13)
    );
    assert_eq!(parse_limit("#if __GNUC__ >= 4\n"), None);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn versions_survive_printing(major: u32, minor: u32, patch: Option<u32>) {
        let original = Version { major, minor, patch };
        prop_assert_eq!(version(&original.to_string()), original);
    }

    #[test]
    fn releases_survive_numbering(major in 0..100u32, minor in 0..100u32) {
        let release = Version::new(major, minor);
        prop_assert_eq!(Version::from_number(release.number()), release);
    }

    #[test]
    fn any_text_is_refused_or_read_as_what_it_prints(
        text in "(sm_|compute_)?[0-9.af+é]{0,5}|\\PC{0,8}",
    ) {
        if let Ok(parsed) = text.parse::<Arch>() {
            prop_assert_eq!(arch(&parsed.to_string()), parsed);
        }
        // In the output of `nvcc --version`, the text must read as the same version as by itself.
        prop_assert_eq!(parse_version(&format!(", release {text}")), text.trim().parse().ok());
    }
}
