//! Which compiler suits which GPU and driver. Nothing here does I/O.

use std::fmt;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::arch::Arch;
use super::version::Version;

/// What a toolkit is asked to generate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub enum Target {
    MachineCode(Arch),
    /// PTX for `compute_NN`, which the driver compiles when it loads the code.
    Ptx(u32),
}

impl std::str::FromStr for Target {
    type Err = crate::error::BadInput;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let arch: Arch = text.parse()?;
        Ok(if text.starts_with("compute_") { Self::Ptx(arch.sm) } else { Self::MachineCode(arch) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MachineCode(arch) => arch.fmt(formatter),
            Self::Ptx(sm) => formatter.pad(&format!("compute_{sm}")),
        }
    }
}

/// Why a toolkit does not suit a GPU or a driver, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsuitable(String);

/// Each architecture, the first release that targets it, and the first that no longer does.
const LIFETIMES: &[(&[u32], Version, Option<Version>)] = &[
    (&[30, 32], Version::new(10, 0), Some(Version::new(11, 0))),
    (&[35, 37], Version::new(10, 0), Some(Version::new(12, 0))),
    (&[50, 52, 53, 60, 61, 62, 70, 72], Version::new(10, 0), Some(Version::new(13, 0))),
    (&[75], Version::new(10, 0), None),
    (&[80], Version::new(11, 0), None),
    (&[86], Version::new(11, 1), None),
    (&[87], Version::new(11, 4), None),
    (&[89, 90], Version::new(11, 8), None),
    (&[100, 120], Version::new(12, 8), None),
    (&[101], Version::new(12, 8), Some(Version::new(13, 0))),
    (&[103, 121], Version::new(12, 9), None),
    (&[88, 110], Version::new(13, 0), None),
    (&[107], Version::new(13, 4), None),
];

/// Tegra chips neither run another chip's machine code nor lend theirs.
const TEGRA: &[u32] = &[32, 53, 62, 72, 87, 88, 101, 110];

/// The sm numbers that a release can target, lowest first, or `None` for a release not in the table.
pub fn known_archs(release: Version) -> Option<Vec<u32>> {
    let release = release.release();
    if !matches!(
        (release.major, release.minor),
        (10, 0..=2) | (11, 0..=8) | (12, 0..=6 | 8 | 9) | (13, 0..=4)
    ) {
        return None;
    }
    let mut archs: Vec<u32> = LIFETIMES
        .iter()
        .filter(|(_, first, dropped)| *first <= release && dropped.is_none_or(|dropped| release < dropped))
        .flat_map(|(archs, ..)| archs.iter().copied())
        .collect();
    archs.sort_unstable();
    Some(archs)
}

/// How a compiler that can target `archs` gets its code onto `gpu`.
pub fn target_for(compiler: Version, archs: &[u32], gpu: Arch) -> Result<Target, Unsuitable> {
    let release = compiler.release();
    if gpu.suffix.is_some() {
        return suffixed_target(release, archs, gpu);
    }
    if archs.contains(&gpu.sm) {
        return Ok(Target::MachineCode(gpu));
    }
    let Some(nearest) = archs.iter().copied().filter(|sm| *sm < gpu.sm && !TEGRA.contains(sm)).max() else {
        let oldest = archs.iter().min().map(|sm| format!(" (its oldest is sm_{sm})")).unwrap_or_default();
        return Err(Unsuitable(format!(
            "CUDA {release} cannot target {gpu}{oldest}; use an older toolkit, or build for a newer GPU"
        )));
    };
    if runs_on(Arch { sm: nearest, suffix: None }, gpu.sm) {
        return Ok(Target::MachineCode(Arch { sm: nearest, suffix: None }));
    }
    // From a compiler that predates Hopper, compute_70 is the PTX that is known to run there.
    let predates_hopper = release < Version::new(11, 8) && gpu.sm >= 90 && archs.contains(&70);
    Ok(Target::Ptx(if predates_hopper { 70 } else { nearest }))
}

/// Whether machine code for `code` runs on a GPU.
pub fn runs_on(code: Arch, gpu_sm: u32) -> bool {
    let travels = code.suffix != Some('a') && !TEGRA.contains(&code.sm) && !TEGRA.contains(&gpu_sm);
    code.sm == gpu_sm || travels && code.sm / 10 == gpu_sm / 10 && code.sm < gpu_sm
}

/// A suffix asks for features that no other target has, so there is nothing to fall back on.
fn suffixed_target(release: Version, archs: &[u32], gpu: Arch) -> Result<Target, Unsuitable> {
    let plain = Arch { suffix: None, ..gpu };
    let (first_release, first_sm) = match gpu.suffix {
        Some('f') => (Version::new(12, 9), 100),
        _ => (Version::new(12, 0), 90),
    };
    if gpu.sm < first_sm {
        Err(Unsuitable(format!("there is no {gpu}; ask for {plain}")))
    } else if release < first_release || !archs.contains(&gpu.sm) {
        Err(Unsuitable(format!(
            "CUDA {release} cannot target {gpu}; ask for {plain}, or use another toolkit"
        )))
    } else {
        Ok(Target::MachineCode(gpu))
    }
}

/// Whether a driver runs `target` from `compiler` with `runtime`. `driver` is the CUDA version it reports.
pub fn check_driver(
    compiler: Version,
    runtime: Version,
    target: Target,
    driver: Version,
) -> Result<(), Unsuitable> {
    let (compiler, runtime, driver) = (compiler.release(), runtime.release(), driver.release());
    // From 11.0 on, any driver of the same major version will do, except to compile PTX.
    let floor = |release: Version| if release.major >= 11 { Version::new(release.major, 0) } else { release };
    let code = match target {
        Target::MachineCode(_) => (format!("machine code from CUDA {compiler}"), floor(compiler)),
        Target::Ptx(_) => (format!("PTX from CUDA {compiler}, its only way onto this GPU,"), compiler),
    };
    let needs = [code, (format!("the CUDA {runtime} runtime"), floor(runtime))];
    match needs.into_iter().max_by_key(|(_, needed)| *needed) {
        Some((what, needed)) if driver < needed => Err(Unsuitable(format!(
            "{what} needs a driver for CUDA {needed} or later, and this one is for {driver}; \
             update the driver, or use an older toolkit"
        ))),
        _ => Ok(()),
    }
}
