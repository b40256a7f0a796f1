//! The catalogue of built-in probes, for choosing and listing them without a compiler.

/// The probe that launches an empty kernel through the driver API. The loader adds it to any cell
/// that has [`EMPTY_LAUNCH`].
pub const DRIVER_LAUNCH: &str = "launch/driver";
/// The probe that launches an empty kernel through the runtime.
pub const EMPTY_LAUNCH: &str = "launch/empty";
/// The probe that times the first launch of a process.
pub const FIRST_LAUNCH: &str = "startup/first-launch";
/// The name of the library that holds most of the probes.
pub const MAIN_LIBRARY: &str = "probes";

/// A shared library of probes. Probes that would affect the others' times have one to themselves.
#[derive(Debug)]
pub struct Library {
    /// The library's name in bundles and results.
    pub name: &'static str,
    /// The nvcc flags that it needs in every cell.
    pub flags: &'static [&'static str],
    /// Its probes, grouped by their source files.
    pub families: &'static [Family],
}

/// Probes that are compiled together.
#[derive(Debug)]
pub struct Family {
    /// The source files. The first may be compiled as one file with the first of each other family
    /// of the library, so no two of those may define the same name.
    pub sources: &'static [&'static str],
    /// The probes that those files define.
    pub probes: &'static [Probe],
}

/// A built-in benchmark of one cost of CUDA, or a sweep of such benchmarks over parameters.
#[derive(Debug)]
pub struct Probe {
    /// The name of its benchmark, or what the names of its sweep start with.
    pub name: &'static str,
    /// The parameters that it is swept over.
    pub axes: &'static [Axis],
    /// The question that it answers, for the list of probes.
    pub question: &'static str,
    /// Whether it calls the driver directly, so that no toolkit has a part in its time.
    pub is_of_driver: bool,
}

/// A parameter that a probe is swept over: its name, and its values.
pub type Axis = (&'static str, &'static [i64]);

impl Probe {
    /// The name of the benchmark at each point of the probe's sweep, such as
    /// `fusion/atomic/size=1024/fused=2`. A probe is a built-in benchmark, and this lets users list
    /// and choose them before anything is compiled.
    pub fn benchmarks(&self) -> Vec<String> {
        let mut names = vec![self.name.to_owned()];
        for (axis, values) in self.axes {
            let mut longer_names = Vec::new();
            for name in &names {
                longer_names.extend(values.iter().map(|value| format!("{name}/{axis}={value}")));
            }
            names = longer_names;
        }
        names
    }
}

/// Every built-in probe.
pub fn all() -> impl Iterator<Item = &'static Probe> {
    LIBRARIES
        .iter()
        .flat_map(|library| library.families)
        .flat_map(|family| family.probes)
}

/// Whether `benchmark` is a probe in whose time no toolkit has a part.
pub fn measures_only_the_driver(benchmark: &str) -> bool {
    all().any(|probe| probe.is_of_driver && probe.name == benchmark)
}

/// The benchmarks that run when a matrix names no probes.
pub const STANDARD: &[&str] = &[
    EMPTY_LAUNCH,
    "launch/pointer",
    DRIVER_LAUNCH,
    "launch/arguments/bytes=4096",
    "graph/instantiate/kernels=100",
    "graph/replay/kernels=100",
    "graph/stream/kernels=100",
    "dynamic/chain/kernels=100",
    "fusion/cooperative/size=1024/fused=100",
    "grid/split/blocks=1024",
    "work/length/us=100",
    "stream/full/streams=4",
    "sync/stream",
    "memory/pinned/bytes=1048576",
    "memory/malloc-async/bytes=1048576",
    "kernel/fma",
    "kernel/call",
    "kernel/math",
    "kernel/registers",
    "kernel/triad",
    "api/device-properties",
    FIRST_LAUNCH,
];

/// An entry of the catalogue of built-in benchmarks, for one that goes through the CUDA runtime.
/// `axes` are the parameters that it sweeps, and `question` is what it answers.
const fn probe(name: &'static str, axes: &'static [Axis], question: &'static str) -> Probe {
    Probe {
        name,
        axes,
        question,
        is_of_driver: false,
    }
}

const KERNELS: Axis = ("kernels", &[1, 10, 100, 1000]);
const SIZE: Axis = ("size", &[1 << 10, 1 << 16, 1 << 20, 1 << 22, 1 << 24]);
const FUSED: Axis = ("fused", &[2, 5, 20, 100]);
const BLOCKS: Axis = (
    "blocks",
    &[
        1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192,
    ],
);
const LENGTH: Axis = ("us", &[0, 1, 3, 10, 30, 100, 300, 1000]);
const GPU_ITEMS: Axis = (
    "items",
    &[1, 4, 16, 64, 256, 1024, 4096, 1 << 16, 1 << 20, 1 << 24],
);
const CPU_ITEMS: Axis = ("items", &[1, 4, 16, 64, 256, 1024, 4096]);
const STEPS: Axis = ("steps", &[100, 1000, 10_000, 100_000]);
const STREAMS: Axis = ("streams", &[1, 2, 4]);
const BYTES: Axis = ("bytes", &[4 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20]);

/// The flags that choose the first generation of dynamic parallelism, in which a kernel can wait
/// for those that it launched.
const LEGACY_DYNAMIC_PARALLELISM: &[&str] = &[
    "-DCUDA_FORCE_CDP1_IF_SUPPORTED",
    "-D__CDPRT_SUPPRESS_SYNC_DEPRECATION_WARNING",
];

/// The catalogue of all probes, by library.
#[rustfmt::skip]
pub const LIBRARIES: &[Library] = &[
    Library { name: MAIN_LIBRARY, flags: &[], families: &[
        Family { sources: &["probes/launch.cu"], probes: &[
            probe(EMPTY_LAUNCH, &[], "What does the simplest launch cost?"),
            probe("launch/pointer", &[], "What does <<<1, 1024>>> with one pointer cost?"),
            Probe {
                is_of_driver: true,
                ..probe(DRIVER_LAUNCH, &[], "How much of a launch is the driver's, not the toolkit's?")
            },
            probe("launch/arguments", &[("bytes", &[16, 256, 1024, 4096])], "Do large arguments slow a launch?"),
            probe("launch/stream/default", &[], "Is a launch dearer on the legacy default stream?"),
            probe("launch/stream/per-thread", &[], "Is a launch dearer on the per-thread stream?"),
            probe("launch/stream/non-blocking", &[], "Is a launch cheaper on a non-blocking stream?"),
            probe("launch/cooperative", &[], "What does a cooperative launch cost?"),
            probe("launch/ex", &[], "What does cudaLaunchKernelEx cost?"),
            probe("launch/loop", &[], "What does a loop of 1000 launches and one wait read?"),
        ]},
        Family { sources: &["probes/threads.cu"], probes: &[
            probe("launch/host", &[("threads", &[1, 2, 4])], "Do host threads slow each other's launches?"),
        ]},
        Family { sources: &["probes/graph.cu"], probes: &[
            probe("graph/capture", &[KERNELS], "What does capturing a chain cost?"),
            probe("graph/instantiate", &[KERNELS], "What does instantiating it cost?"),
            probe("graph/first-launch", &[KERNELS], "What does its first launch cost?"),
            probe("graph/replay", &[KERNELS], "What does each later launch cost?"),
            probe("graph/update", &[KERNELS], "Is updating a graph cheaper than instantiating it?"),
            probe("graph/stream", &[KERNELS], "What does the same chain cost in a stream?"),
            probe("graph/capture/fork-join", &[], "What does capturing four branches cost?"),
            probe("graph/instantiate/fork-join", &[], "What does instantiating them cost?"),
            probe("graph/first-launch/fork-join", &[], "What does their first launch cost?"),
            probe("graph/replay/fork-join", &[], "What does each later launch cost?"),
            probe("graph/update/fork-join", &[], "What does updating them cost?"),
            probe("graph/stream/fork-join", &[], "What do the same branches cost in streams?"),
            probe("graph/empty", &[("kernels", &[100])], "What do the nodes alone cost?"),
        ]},
        Family { sources: &["probes/fusion.cu"], probes: &[
            probe("fusion/separate", &[SIZE], "What does a chain of 100 kernels cost unfused?"),
            probe("fusion/cooperative", &[SIZE, FUSED], "Does fusing them with grid.sync() pay?"),
            probe("fusion/atomic", &[SIZE, FUSED], "Does fusing them with an atomic barrier pay?"),
        ]},
        Family { sources: &["probes/grid.cu"], probes: &[
            probe("grid/split", &[BLOCKS], "How many blocks does it take to fill the GPU?"),
        ]},
        Family { sources: &["probes/work.cu"], probes: &[
            probe("work/length", &[LENGTH], "From what kernel length does the launch stop mattering?"),
            probe("work/parallel/gpu", &[GPU_ITEMS], "How long does parallel work take on the GPU?"),
            probe("work/parallel/cpu", &[CPU_ITEMS], "How long does it take on one CPU core?"),
            probe("work/serial/gpu", &[STEPS], "How long does serial work take on the GPU?"),
            probe("work/serial/cpu", &[STEPS], "How long does it take on one CPU core?"),
        ]},
        Family { sources: &["probes/stream.cu"], probes: &[
            probe("stream/small", &[STREAMS], "Do kernels of one block overlap?"),
            probe("stream/full", &[STREAMS], "Do kernels that fill the GPU overlap?"),
            probe("stream/copy", &[("streams", &[1, 2])], "Does a copy overlap with a kernel?"),
        ]},
        Family { sources: &["probes/sync.cu"], probes: &[
            probe("sync/each", &[], "What does a launch cost if each is waited for?"),
            probe("sync/once", &[], "What does it cost with one wait for ten?"),
            probe("sync/stream", &[], "What does a launch and cudaStreamSynchronize cost?"),
            probe("sync/event", &[], "What does a launch and cudaEventSynchronize cost?"),
            probe("sync/device", &[], "What does a launch and cudaDeviceSynchronize cost?"),
            probe("sync/spin", &[], "What time and CPU does spinning on 200 µs take?"),
            probe("sync/blocking", &[], "What time and CPU does sleeping on 200 µs take?"),
        ]},
        Family { sources: &["probes/memory.cu"], probes: &[
            probe("memory/pageable", &[BYTES], "How fast is a copy from pageable memory?"),
            probe("memory/pinned", &[BYTES], "How fast is a copy from pinned memory?"),
            probe("memory/managed", &[BYTES], "How fast does managed memory fault in?"),
            probe("memory/prefetched", &[BYTES], "How fast is managed memory with a prefetch?"),
            probe("memory/malloc", &[BYTES], "What do cudaMalloc and cudaFree cost?"),
            probe("memory/malloc-async", &[BYTES], "What do they cost from a warm stream-ordered pool?"),
        ]},
        Family { sources: &["probes/kernel.cu", "probes/callee.cu"], probes: &[
            probe("kernel/fma", &[], "How fast is plain float arithmetic?"),
            probe("kernel/fma-double", &[], "How fast is the same in double?"),
            probe("kernel/call", &[], "Is a device function from another file still inlined?"),
            probe("kernel/math", &[], "How fast are sin, cos, exp, log and pow?"),
            probe("kernel/registers", &[], "How fast is a kernel with about 100 live values?"),
            probe("kernel/triad", &[], "What memory bandwidth does a simple kernel reach?"),
        ]},
        Family { sources: &["probes/api.cu"], probes: &[
            probe("api/device-properties", &[], "What does cudaGetDeviceProperties cost?"),
            probe("api/device-attribute", &[], "What does cudaDeviceGetAttribute cost?"),
            probe("api/set-device", &[], "What does cudaSetDevice cost?"),
            probe("api/last-error", &[], "What does cudaGetLastError cost?"),
            probe("api/create-event", &[], "What does creating and destroying an event cost?"),
            probe("api/create-stream", &[], "What does creating and destroying a stream cost?"),
            probe("api/record-event", &[], "What does cudaEventRecord cost?"),
            probe("api/query-stream", &[], "What does cudaStreamQuery cost?"),
            probe("api/pointer-attributes", &[], "What does cudaPointerGetAttributes cost?"),
            probe("api/function-attributes", &[], "What does cudaFuncGetAttributes cost?"),
            probe("api/occupancy", &[], "What does an occupancy query cost?"),
            probe("api/memory-info", &[], "What does cudaMemGetInfo cost?"),
        ]},
    ]},
    Library { name: "dynamic", flags: &[], families: &[
        Family { sources: &["probes/dynamic.cu"], probes: &[
            probe("dynamic/chain", &[KERNELS], "What does the chain cost when a kernel launches it?"),
            probe("dynamic/tail", &[KERNELS], "What does it cost as tail launches (CUDA 12 on)?"),
        ]},
    ]},
    Library { name: "dynamic-legacy", flags: LEGACY_DYNAMIC_PARALLELISM, families: &[
        Family { sources: &["probes/dynamic_legacy.cu"], probes: &[
            probe("dynamic/wait", &[KERNELS], "What if the parent waits for each (before sm_90)?"),
        ]},
    ]},
    Library { name: "startup", flags: &[], families: &[
        Family { sources: &["probes/startup.cu"], probes: &[
            probe("startup/context", &[], "How long does a context take to create?"),
            probe(FIRST_LAUNCH, &[], "How long does a process's first launch take?"),
            probe("startup/memory", &[], "How much GPU memory does a context take?"),
        ]},
    ]},
    Library { name: "ptx", flags: &["-DCUDA_COMPARE_PTX_ONLY"], families: &[
        Family { sources: &["probes/ptx.cu"], probes: &[
            probe("startup/ptx/cold-cache", &[], "How long if the driver must compile PTX?"),
            probe("startup/ptx/warm-cache", &[], "How long if it has compiled that PTX before?"),
        ]},
    ]},
    Library { name: "loading", flags: &[], families: &[
        Family { sources: &["probes/loading.cu"], probes: &[
            probe("startup/lazy", &[], "How soon has a program of 128 kernels run one?"),
            probe("startup/eager", &[], "How soon if it loads them all first?"),
        ]},
    ]},
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_set_names_real_benchmarks_from_every_family() {
        let benchmarks: Vec<String> = all().flat_map(Probe::benchmarks).collect();
        for name in STANDARD {
            assert!(
                benchmarks.iter().any(|benchmark| benchmark == name),
                "{name}"
            );
        }
        for benchmark in &benchmarks {
            let family = benchmark.split_inclusive('/').next().unwrap();
            assert!(
                STANDARD.iter().any(|name| name.starts_with(family)),
                "{family}"
            );
        }
    }
}
