//! Puts CUPTI into a bundle, so that kernels can be timed on a machine that has only the driver.

use std::cmp::Reverse;

use anyhow::Result;
use host::bundle::Staging;
use host::progress::note;
use itertools::Itertools;
use model::cuda::Version;
use toolkits::{Store, Toolkit};

use super::LinkedFile;

/// The last CUPTI for CUDA 12, which knows all earlier runtimes.
const OLDEST_CUPTI: Version = Version::new(12, 9);
/// The releases for a program with no code of its own, which may load any runtime.
const DEFAULT_CUPTI: [Version; 2] = [Version::new(13, 0), OLDEST_CUPTI];

/// A release of CUPTI that would serve some of the bundle's code.
struct Candidate<'a> {
    release: Version,
    /// The toolkit that built that code, which may have its own CUPTI.
    toolkit: Option<&'a Toolkit>,
}

/// Adds NVIDIA's tracing library, CUPTI, to the bundle, so that the kernels in these files can be
/// timed on a machine that has only the driver. It returns the paths there, newest first.
///
/// One CUPTI for all cells keeps it out of the comparison. The newest knows every runtime, and the
/// newest of each earlier major version serves a driver that is too old for that one.
pub(super) fn carry(
    files: &[LinkedFile],
    store: &Store,
    staging: &mut Staging,
) -> Result<Vec<String>> {
    let mut candidates = files.iter().map(candidate_for).collect_vec();
    // A program with no built files of its own, such as a script, may load any runtime.
    if candidates.is_empty() {
        for release in DEFAULT_CUPTI {
            candidates.push(Candidate {
                release,
                toolkit: None,
            });
        }
    }
    candidates.sort_by_key(|candidate| Reverse(candidate.release));
    candidates.dedup_by_key(|candidate| candidate.release.major);

    let mut carried = Vec::new();
    for Candidate { release, toolkit } in candidates {
        match store.cupti(release, toolkit) {
            Ok(library) => {
                let name = format!("cells/@cupti/{}/libcupti.so", release.major);
                staging.add(&name, &library)?;
                carried.push(name);
            }
            Err(error) => note(&format!(
                "kernels can be timed only if the GPU machine has CUPTI: {error}"
            )),
        }
    }
    Ok(carried)
}

/// The CUPTI release that a bundle would need to trace a file's kernels: that of the toolkit that
/// built it. For a file from elsewhere, that is the newest compiler that the file names, but no
/// older than `OLDEST_CUPTI`.
fn candidate_for(file: &LinkedFile) -> Candidate<'_> {
    let release = if let Some(toolkit) = &file.toolkit {
        toolkit.version.release()
    } else {
        let compilers = machine_code::embedded(&file.path)
            .unwrap_or_default()
            .compilers;
        let built_by = compilers.last().copied().unwrap_or(OLDEST_CUPTI);
        built_by.max(OLDEST_CUPTI)
    };
    Candidate {
        release,
        toolkit: file.toolkit.as_ref(),
    }
}
