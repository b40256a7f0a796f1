//! What is read from real binaries agrees with the toolkits' own tools.

use itertools::Itertools;
use judge::testing::Scene;
use model::code::{Build, names};
use model::cuda::Target;
use proptest::prelude::*;
use regex::Regex;
use toolkits::Toolkit;

use super::building::{Made, build, cuobjdump, example, succeed, toolkit, toolkit_11};
use crate::cubin::Symbols;
use crate::fatbin::File;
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

fn sources() -> [(String, String); 2] {
    [("first.cu".into(), example("spills.cu").1 + FIRST), ("second.cu".into(), SECOND.into())]
}

fn agrees_with_the_tools(made: &Made) {
    let binary = made.read();
    assert_eq!(
        binary.kernels.iter().map(|it| it.short()).collect_vec(),
        ["twin [first]", "twin [second]", "accumulate"]
    );
    let usage = succeed(made.toolkit.command("cuobjdump").arg("-res-usage").arg(&made.path));
    let pattern = Regex::new(r"Function \S*(?:twin|accumulate)\S*:\s+REG:(\d+) STACK:(\d+)").unwrap();
    let printed = pattern.captures_iter(&usage).map(|it| (it[1].parse().unwrap(), it[2].parse().ok()));
    let ours = binary.kernels.iter().map(|it| (it.figures.registers, it.figures.stack_bytes));
    assert_eq!(ours.sorted().collect_vec(), printed.sorted().collect_vec());

    let pattern =
        Regex::new(r"for _Z10accumulate\S*\s+.* (\d+) bytes spill stores, (\d+) bytes spill loads").unwrap();
    let (logged, spilling) = (pattern.captures_iter(&made.log).last().unwrap(), &binary.kernels[2].figures);
    assert_eq!(
        (spilling.spill_bytes, spilling.spill_load_bytes),
        (logged[1].parse().ok(), logged[2].parse().ok())
    );
    assert!(spilling.spill_bytes > Some(0));
    assert_eq!(binary.kernels[0].callees, ["pick(float)"]);
    assert!(!binary.debug && !binary.device_runtime);
    assert_eq!(embedded(&made.path).unwrap().compilers, [made.toolkit.version.release()]);
}

fn reads_with_and_without_rdc(toolkit: &Toolkit) {
    let built = |flags: &str| build(toolkit, &sources(), &format!("-maxrregcount=24 {flags}"));
    let (whole, separate) = (built(""), built("-rdc=true"));
    for made in [&whole, &separate] {
        agrees_with_the_tools(made);
        for form in [Form::Sass, Form::Ptx] {
            let text = listing(&cuobjdump(toolkit), &made.path, "twin", None, form).unwrap();
            assert!(text.contains(if form == Form::Sass { "CALL" } else { "call" }), "{text}");
            assert!(!text.contains("_GLOBAL__N_") && !text.contains("accumulate"), "{text}");
        }
    }
    assert!(
        listing(&cuobjdump(toolkit), &whole.path, "accumulate", None, Form::RawPtx)
            .unwrap()
            .contains(".entry _Z10accum")
    );
    let findings = Scene::of_binaries([("whole", whole.read()), ("rdc", separate.read())]).explain();
    assert_eq!((findings.kernels.len(), findings.unmatched.len()), (3, 0));
    assert_eq!(built("-rdc=true").read().kernels, separate.read().kernels);

    let unlogged = read(&cuobjdump(toolkit), &whole.path, "").unwrap();
    assert_eq!(unlogged.kernels.iter().map(|it| it.figures.spill_bytes).collect_vec(), [None, Some(0), None]);
}

#[test]
fn cuda_11_2() {
    let Some(toolkit) = toolkit_11() else { return };
    reads_with_and_without_rdc(&toolkit);
    let ptx_only = build(&toolkit, &[example("build.cu")], "-arch=compute_70 -rdc=true");
    let found = embedded(&ptx_only.path).unwrap();
    assert_eq!((found.compilers, found.targets), (vec![toolkit.version.release()], vec![Target::Ptx(70)]));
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
    let figures = build(&toolkit("12.4"), &[example("spills.cu")], "-dlto -maxrregcount=24")
        .read()
        .kernels
        .remove(0)
        .figures;
    assert!(figures.registers == 24 && figures.spill_bytes > Some(0), "{figures:?}");
}

#[test]
fn all_architectures_are_read_and_damage_is_an_error_at_worst() {
    let flags = "-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a";
    let made = build(&toolkit("12.4"), &[example("build.cu")], flags);
    assert_eq!(made.read().kernels.iter().map(|kernel| kernel.arch).join(" "), "sm_80 sm_90a");

    let whole = std::fs::read(&made.path).unwrap();
    let container = whole.windows(4).position(|word| word == 0xBA55_ED50_u32.to_le_bytes()).unwrap();
    let places = prop_oneof![
        0..64_usize,
        container..container + 160,
        container..container + 6000,
        whole.len() - 2000..whole.len()
    ];
    proptest!(model::testing::seeded(), |(damage in prop::collection::vec((places, any::<u8>()), 1..6))| {
        let mut bytes = whole.clone();
        damage.into_iter().for_each(|(place, byte)| bytes[place] = byte);
        std::fs::write(&made.path, bytes).unwrap();
        prop_assert!(embedded(&made.path).map_or(true, |found| found.targets.len() <= 5));
        let symbols = File::open(&made.path).and_then(|file| Symbols::read(&file, 80));
        prop_assert!(symbols.map_or(true, |symbols| symbols.reached_from("absent").len() <= 1));
    });
}

#[test]
fn other_files_are_refused_or_hold_nothing() {
    let text = embedded(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").as_ref());
    assert!(text.unwrap_err().to_string().contains("not an ELF file"));
    assert_eq!(embedded("/bin/sh".as_ref()).unwrap(), Default::default());
}

#[test]
fn a_diff_shows_the_change_and_little_else() {
    let toolkit = toolkit("12.4");
    let made =
        ["-cubin", "-cubin -DALIGNMENT=4"].map(|flags| build(&toolkit, &[example("load_width.cu")], flags));
    let builds =
        [0, 1].map(|it| Build { cell: it.to_string().into(), binary: made[it].read(), ..Build::default() });
    let [old, new] =
        [0, 1].map(|it| Side { cuobjdump: &made[it].cuobjdump, path: &made[it].path, build: &builds[it] });
    let stored = changed_kernels(old, new, false).unwrap().remove(0).text;
    assert!(stored.contains("\n-    LDG.E.128 R, [R.64]\n") && !stored.contains("-    FADD"), "{stored}");
    let listed = |side: Side, kernel, form| listing(&cuobjdump(&toolkit), side.path, kernel, None, form);
    let [before, after] = [old, new].map(|side| listed(side, "weigh", Form::Sass).unwrap());
    assert_eq!(diff(&before, &after, ["0", "1"]), stored);
    assert_eq!(changed_kernels(old, old, true).unwrap(), []);
    assert!(listed(old, "w*", Form::RawSass).unwrap().contains("/*0010*/"));
    assert!(listed(old, "wiegh", Form::Sass).unwrap_err().to_string().contains("did you mean `weigh`?"));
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
    let files = [("libraries.cu".into(), source.into())];
    let [old, new] =
        ["12.4", "13.0"].map(|version| build(&toolkit(version), &files, "-cubin -std=c++17").read());
    let findings = Scene::of_binaries([("12.4", old), ("13.0", new)]).explain();
    assert!(findings.unmatched.is_empty(), "{:#?}", findings.unmatched);
    let versioned = Regex::new(r"[0-9]{6}|__[0-9]|^_Z").unwrap();
    for name in findings.kernels.iter().flat_map(|row| row.baseline_name.iter().chain([&row.name])) {
        assert!(!versioned.is_match(name), "{name}");
    }
    let bare = findings.kernels.iter().map(|row| names::unqualified(&row.name).0).counts();
    assert_eq!([bare["fill"], bare["_kernel_agent"], bare["DeviceReduceSingleTileKernel"]], [2, 4, 2]);
    for row in findings.kernels.iter().filter(|row| row.name.contains("SingleTile")) {
        let offset = |name: &str| name.contains("float*, float*, unsigned int");
        assert_eq!(row.baseline_name.as_deref().map(offset), Some(offset(&row.name)), "{row:#?}");
    }
}
