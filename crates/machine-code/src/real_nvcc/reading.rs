//! What is read from real binaries agrees with the toolkits' own tools.

use itertools::Itertools;
use judge::testing::Scene;
use model::code::{Binary, Build, names};
use model::cuda::Target;
use proptest::prelude::*;
use regex::Regex;
use toolkits::Toolkit;

use super::building::{Built, SourceFile, build, cuobjdump, example, succeed, toolkit, toolkit_11};
use crate::fatbin::File;
use crate::symbols::Symbols;
use crate::{Form, Side, changed_kernels, diff, embedded, listing, read};

const FIRST: &str = "
__device__ int counter;
__constant__ float table[16];
static __device__ __noinline__ float pick(float x) { volatile float a[8] = {x}; return a[int(x)]; }
namespace { __global__ void twin(float* p) { *p = pick(*p) + table[3] + counter; } }
namespace cuda_compare { namespace detail { __global__ void blocker() {} } }
// Under -rdc, the linker may drop kernels that nothing launches.
void launch_first() { twin<<<1, 1>>>(0); accumulate<<<1, 1>>>(0, 0, 0); cuda_compare::detail::blocker<<<1, 1>>>(); }
";
const SECOND: &str = "namespace { __global__ void twin(float* p) { *p = 2; } }
void launch_second() { twin<<<1, 1>>>(0); }";

/// Two files that each have a private kernel named `twin`. The first also has a kernel that spills,
/// and one in the shim's namespace.
fn sources() -> [SourceFile; 2] {
    [
        SourceFile::new("first.cu", &(example("spills.cu").text + FIRST)),
        SourceFile::new("second.cu", SECOND),
    ]
}

/// Checks the kernels, registers, spills and compiler that this crate reads from a build of the two
/// test sources against what the toolkit's own tools say.
fn assert_agrees_with_the_tools(built: &Built) {
    let binary = built.read();
    assert_eq!(
        binary
            .kernels
            .iter()
            .map(|kernel| kernel.short())
            .collect_vec(),
        ["twin [first]", "twin [second]", "accumulate"]
    );
    assert_usage_agrees_with_cuobjdump(built, &binary);
    assert_spills_agree_with_the_log(built, &binary);
    assert_eq!(binary.kernels[0].callees, ["pick(float)"]);
    assert!(!binary.debug && !binary.device_runtime);
    assert_eq!(
        embedded(&built.path).unwrap().compilers,
        [built.toolkit.version.release()]
    );
}

/// Checks the registers and the stack of each kernel against `cuobjdump -res-usage`.
fn assert_usage_agrees_with_cuobjdump(built: &Built, binary: &Binary) {
    let mut cuobjdump = built.toolkit.command("cuobjdump");
    let usage = succeed(cuobjdump.arg("-res-usage").arg(&built.path));
    let pattern =
        Regex::new(r"Function \S*(?:twin|accumulate)\S*:\s+REG:(\d+) STACK:(\d+)").unwrap();
    let printed = pattern
        .captures_iter(&usage)
        .map(|groups| (groups[1].parse().unwrap(), groups[2].parse().ok()));
    let ours = binary
        .kernels
        .iter()
        .map(|kernel| (kernel.figures.registers, kernel.figures.stack_bytes));
    assert_eq!(ours.sorted().collect_vec(), printed.sorted().collect_vec());
}

/// Checks that `accumulate`, the third kernel, spills, and as much as ptxas last said.
fn assert_spills_agree_with_the_log(built: &Built, binary: &Binary) {
    let pattern =
        Regex::new(r"for _Z10accumulate\S*\s+.* (\d+) bytes spill stores, (\d+) bytes spill loads")
            .unwrap();
    let logged = pattern.captures_iter(&built.log).last().unwrap();
    let figures = &binary.kernels[2].figures;
    assert_eq!(figures.spill_bytes, logged[1].parse().ok());
    assert_eq!(figures.spill_load_bytes, logged[2].parse().ok());
    assert!(figures.spill_bytes > Some(0));
}

/// Checks that asking for the SASS or PTX of `twin`, a private kernel in each of the two test
/// sources, shows its call of a device function, and neither a mangled name nor another kernel.
fn assert_lists_only_the_twins(built: &Built) {
    for (form, call) in [(Form::Sass, "CALL"), (Form::Ptx, "call")] {
        let text = listing(&built.cuobjdump, &built.path, "twin", None, form).unwrap();
        assert!(text.contains(call), "{text}");
        assert!(
            !text.contains("_GLOBAL__N_") && !text.contains("accumulate"),
            "{text}"
        );
    }
}

/// Builds the two test sources with a toolkit, with and without `-rdc`, and checks the figures and
/// listings that this crate reads from them. Each release lays out its binaries in its own way, so
/// a test calls this for each.
fn reads_with_and_without_rdc(toolkit: &Toolkit) {
    let build_with = |flags: &str| build(toolkit, &sources(), &format!("-maxrregcount=24 {flags}"));
    let whole = build_with("");
    let separate = build_with("-rdc=true");
    for built in [&whole, &separate] {
        assert_agrees_with_the_tools(built);
        assert_lists_only_the_twins(built);
    }
    let cuobjdump = cuobjdump(toolkit);
    let raw_ptx = listing(&cuobjdump, &whole.path, "accumulate", None, Form::RawPtx).unwrap();
    assert!(raw_ptx.contains(".entry _Z10accum"));

    let findings =
        Scene::of_binaries([("whole", whole.read()), ("rdc", separate.read())]).explain();
    assert_eq!((findings.kernels.len(), findings.unmatched.len()), (3, 0));
    assert_eq!(
        build_with("-rdc=true").read().kernels,
        separate.read().kernels
    );

    // Without ptxas's log, spills are known only for the kernel that never stores to local memory.
    let without_log = read(&cuobjdump, &whole.path, "").unwrap();
    let spills = without_log
        .kernels
        .iter()
        .map(|kernel| kernel.figures.spill_bytes);
    assert_eq!(spills.collect_vec(), [None, Some(0), None]);
}

/// Binaries from nvcc 11.2 are read correctly, and one that has only PTX still tells its release.
#[test]
fn cuda_11_2() {
    let Some(toolkit) = toolkit_11() else { return };
    reads_with_and_without_rdc(&toolkit);
    let ptx_only = build(
        &toolkit,
        &[example("build.cu")],
        "-arch=compute_70 -rdc=true",
    );
    let found = embedded(&ptx_only.path).unwrap();
    assert_eq!(
        (found.compilers, found.targets),
        (vec![toolkit.version.release()], vec![Target::Ptx(70)])
    );
}

#[test]
fn cuda_12_4() {
    reads_with_and_without_rdc(&toolkit("12.4"));
}

#[test]
fn cuda_12_9() {
    reads_with_and_without_rdc(&toolkit("12.9"));
}

#[test]
fn cuda_13_0() {
    reads_with_and_without_rdc(&toolkit("13.0"));
}

#[test]
fn spills_under_lto_come_from_the_link() {
    let built = build(
        &toolkit("12.4"),
        &[example("spills.cu")],
        "-dlto -maxrregcount=24",
    );
    let figures = built.read().kernels.remove(0).figures;
    assert!(
        figures.registers == 24 && figures.spill_bytes > Some(0),
        "{figures:?}"
    );
}

#[test]
fn all_architectures_are_read_and_damage_is_an_error_at_worst() {
    let flags =
        "-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a";
    let built = build(&toolkit("12.4"), &[example("build.cu")], flags);
    let archs = built
        .read()
        .kernels
        .into_iter()
        .map(|kernel| kernel.arch)
        .join(" ");
    assert_eq!(archs, "sm_80 sm_90a");

    let whole = std::fs::read(&built.path).unwrap();
    let container_magic = 0xBA55_ED50_u32.to_le_bytes();
    let container = whole
        .windows(4)
        .position(|word| word == container_magic)
        .unwrap();
    let elf_header = 0..64_usize;
    let fatbin_headers = container..container + 160;
    let device_code = container..container + 6000;
    let section_table = whole.len() - 2000..whole.len();
    let offsets = prop_oneof![elf_header, fatbin_headers, device_code, section_table];
    let damages = prop::collection::vec((offsets, any::<u8>()), 1..6);
    proptest!(model::testing::seeded(), |(damage in damages)| {
        let mut bytes = whole.clone();
        for (offset, byte) in damage {
            bytes[offset] = byte;
        }
        std::fs::write(&built.path, bytes).unwrap();
        // Either read may fail. It must not panic, nor make up much that the file never held.
        if let Ok(found) = embedded(&built.path) {
            prop_assert!(found.targets.len() <= 5);
        }
        if let Ok(symbols) = File::open(&built.path).and_then(|file| Symbols::read(&file, 80)) {
            prop_assert!(symbols.reached_from("absent").len() <= 1);
        }
    });
}

#[test]
fn other_files_are_refused_or_hold_nothing() {
    let text = embedded(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").as_ref());
    assert!(text.unwrap_err().to_string().contains("not an ELF file"));
    assert_eq!(embedded("/bin/sh".as_ref()).unwrap(), Default::default());
}

/// The record of a test binary as the build of the cell that has this name.
fn build_record(cell: &str, built: &Built) -> Build {
    Build {
        cell: cell.to_owned().into(),
        binary: built.read(),
        ..Build::default()
    }
}

/// A test binary and its record as one of the two builds whose SASS `changed_kernels` diffs.
fn side<'a>(built: &'a Built, build: &'a Build) -> Side<'a> {
    Side {
        cuobjdump: &built.cuobjdump,
        path: &built.path,
        build,
    }
}

#[test]
fn a_diff_shows_the_change_and_little_else() {
    let toolkit = toolkit("12.4");
    let files = [example("load_width.cu")];
    let wide = build(&toolkit, &files, "-cubin");
    let narrow = build(&toolkit, &files, "-cubin -DALIGNMENT=4");
    let wide_record = build_record("0", &wide);
    let narrow_record = build_record("1", &narrow);
    let old = side(&wide, &wide_record);
    let new = side(&narrow, &narrow_record);

    // Spares are diffs of further changed kernels, beyond the few that changed most.
    let with_spares = false;
    let stored = changed_kernels(old, new, with_spares)
        .unwrap()
        .remove(0)
        .text;
    assert!(
        stored.contains("\n-    LDG.E.128 R, [R.64]\n") && !stored.contains("-    FADD"),
        "{stored}"
    );
    let list = |side: Side, kernel, form| listing(side.cuobjdump, side.path, kernel, None, form);
    let before = list(old, "weigh", Form::Sass).unwrap();
    let after = list(new, "weigh", Form::Sass).unwrap();
    assert_eq!(diff(&before, &after, ["0", "1"]), stored);
    let with_spares = true;
    assert_eq!(changed_kernels(old, old, with_spares).unwrap(), []);

    assert!(list(old, "w*", Form::RawSass).unwrap().contains("/*0010*/"));
    let error = list(old, "wiegh", Form::Sass).unwrap_err();
    assert!(error.to_string().contains("did you mean `weigh`?"));
}

#[test]
fn cub_thrust_and_private_kernels_match_across_a_major_release() {
    let source = "#include <cub/device/device_reduce.cuh>
        #include <thrust/execution_policy.h>
        #include <thrust/reduce.h>
        namespace { template <class T> __global__ void fill(T* p) { *p = 1; } }
        void launch(float* p, int* q, size_t bytes) {
          fill<<<1, 1>>>(p);
          fill<<<1, 1>>>(q);
          cub::DeviceReduce::Sum(p, bytes, p, p, 100);
          thrust::reduce_by_key(thrust::device, q, q + 9, p, q, p);
        }";
    let files = [SourceFile::new("libraries.cu", source)];
    let old = build(&toolkit("12.4"), &files, "-cubin -std=c++17").read();
    let new = build(&toolkit("13.0"), &files, "-cubin -std=c++17").read();
    let findings = Scene::of_binaries([("12.4", old), ("13.0", new)]).explain();
    assert!(findings.unmatched.is_empty(), "{:#?}", findings.unmatched);

    let versioned = Regex::new(r"[0-9]{6}|__[0-9]|^_Z").unwrap();
    let has_unsigned_offset = |name: &str| name.contains("float*, float*, unsigned int");
    let mut bare_names = Vec::new();
    for row in &findings.kernels {
        assert!(!versioned.is_match(&row.name), "{}", row.name);
        if let Some(name) = &row.baseline_name {
            assert!(!versioned.is_match(name), "{name}");
        }
        // This kernel has two instances, and each must be matched with the one of its own
        // signature.
        if row.name.contains("SingleTile") {
            assert_eq!(
                row.baseline_name.as_deref().map(has_unsigned_offset),
                Some(has_unsigned_offset(&row.name)),
                "{row:#?}"
            );
        }
        let bare_name = names::unqualified(&row.name).bare;
        bare_names.push(bare_name);
    }
    let counts = bare_names.into_iter().counts();
    assert_eq!(counts["fill"], 2);
    assert_eq!(counts["_kernel_agent"], 4);
    assert_eq!(counts["DeviceReduceSingleTileKernel"], 2);
}
