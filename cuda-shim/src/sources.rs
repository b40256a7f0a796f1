//! The CUDA sources, embedded so that one executable can build cells anywhere.

/// The folder of `cuda_compare.h` among [`FILES`].
pub const INCLUDE_FOLDER: &str = "include";
/// The source that every cell compiles.
pub const SHIM: &str = "shim/shim.cu";

/// Pairs each path, which is relative to this crate's folder, with the text of its file.
macro_rules! embedded {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../", $path)))),*]
    };
}

/// The path and the text of each CUDA source file.
pub const FILES: &[(&str, &str)] = embedded![
    "include/cuda_compare.h",
    "include/cuda_compare_abi.h",
    "shim/clock.cuh",
    "shim/coroutine.cuh",
    "shim/blocker.cuh",
    "shim/launches.cuh",
    "shim/registry.cuh",
    "shim/session.cuh",
    "shim/shim.cu",
    "shim/stop.cuh",
    "shim/timers.cuh",
    "probes/api.cu",
    "probes/callee.cu",
    "probes/chain.cuh",
    "probes/dynamic.cu",
    "probes/dynamic.cuh",
    "probes/dynamic_legacy.cu",
    "probes/fusion.cu",
    "probes/graph.cu",
    "probes/grid.cu",
    "probes/kernel.cu",
    "probes/launch.cu",
    "probes/loading.cu",
    "probes/memory.cu",
    "probes/ptx.cu",
    "probes/startup.cu",
    "probes/stream.cu",
    "probes/support.cuh",
    "probes/sync.cu",
    "probes/threads.cu",
    "probes/work.cu",
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn every_source_is_embedded() {
        let mut on_disk = BTreeSet::new();
        for folder in ["include", "shim", "probes"] {
            for entry in std::fs::read_dir(folder).unwrap() {
                on_disk.insert(entry.unwrap().path().display().to_string());
            }
        }
        let embedded = super::FILES.iter().map(|(path, _)| path.to_string());
        assert_eq!(on_disk, embedded.collect());
    }
}
