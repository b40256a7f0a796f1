//! Compares what kernels compute, with real compilers and the real tracer. The driver is
//! `tests/mock/simulator.c`, in which a cubin that holds a certain text misbehaves.

use serde_json::{Value, json};

use super::remedies::simulator_lab;
use crate::support::*;

/// A program that launches `step` ten times on the simulator, and prints nothing that shows a fault.
/// `EXTRA` is a statement of the kernel, and `DECLARE` a declaration before it.
const SOURCE: &str = "#include <dlfcn.h>
__device__ unsigned increment;
DECLARE
__global__ void step(unsigned** words) {
  for (int i = 0; i < 99; ++i) (*words)[i] += increment;
  EXTRA
}
int main() {
  void* simulate = dlsym(dlopen(\"libcuda.so.1\", RTLD_NOW), \"simulate\");
  ((void (*)(const char*))simulate)(\"step\");
}
";

/// This is in every cubin that CUDA 13.0 makes, and in no PTX that a binary holds.
pub const OF_13: &str = "release 13.0";

/// A lab in which the program is built by two toolkits, with its PTX.
pub fn two_toolkits(declaration: &str, statement: &str) -> Lab {
    let source = SOURCE
        .replace("DECLARE", declaration)
        .replace("EXTRA", statement);
    let lab = simulator_lab("toolkits = ['12.9', '13.0']", &source);
    lab.replace_in(
        "matrix.toml",
        "-gencode arch=compute_90,code=sm_90",
        "-arch=sm_90",
    );
    lab
}

/// The finding on the one kernel.
fn finding(lab: &Lab, arguments: &str) -> Value {
    lab.json_report(arguments)["verified"][0]["kernels"][0].clone()
}

#[test]
fn one_wrong_word_in_a_late_launch_fails_the_gate_and_is_blamed_on_the_compiler() {
    let lab = two_toolkits("", "");
    lab.run("build -o bundle").exits(0);
    lab.run("verify bundle --gate")
        .exits(0)
        .says("Results The one kernel gave identical results.");

    let lab = lab.with_env("MOCK_SLIPS", OF_13);
    lab.run("verify bundle --gate -o result.json")
        .exits(1)
        .says("`step` computes something else under 13.0 than under 12.9")
        .says("it gives 5 instead of 1413831491 (element 7 of an allocation of 8000 bytes, after launch 9;")
        .says("The compiler of 13.0 is at fault: without optimisation, its PTX gives the result of 12.9");
    let found = finding(&lab, "report result.json");
    assert_eq!(found["result"], "material");
    assert_eq!(found["checked"], 10);
    assert_eq!(found["difference"]["differing"], 1);

    // The compiler that is wrong may be the baseline's.
    let reversed = finding(&lab, "verify bundle --baseline 13.0");
    assert_eq!(reversed["blame"]["miscompiled"], "13.0");

    // The floor of an hour keeps the noisy wall time from deciding anything.
    lab.run("measure bundle --floor wall=1h --gate")
        .exits(1)
        .says("`step` computes something else");
    lab.append("matrix.toml", "\nverify = false");
    lab.run("run --floor wall=1h --threshold 50% --gate")
        .exits(0)
        .stdout_lacks("identical results");
}

#[test]
fn a_kernel_that_does_not_repeat_is_the_programs_fault_and_fails_nothing() {
    let lab = two_toolkits("", "").with_env("MOCK_RACES", "step");
    lab.run("verify --gate -o result.json")
        .exits(0)
        .says("1 not repeatable")
        .says("The program is at fault: it has no atomics");
    assert_eq!(
        finding(&lab, "report result.json")["result"],
        "unrepeatable"
    );
}

#[test]
fn an_unset_variable_is_blamed_on_the_program() {
    let sums =
        "unsigned sum; for (int i = 0; i < increment; ++i) sum += (*words)[i]; **words = sum;";
    let lab = two_toolkits("", sums).with_env("MOCK_SLIPS", OF_13);
    let blame = &finding(&lab, "verify")["blame"];
    assert_eq!(blame["party"], "program");
    assert_mentions(&blame["reason"], "a variable that was never set");
}

#[test]
fn what_the_sanitizer_objects_to_is_blamed_on_the_program() {
    let lab = two_toolkits("", "").with_env("MOCK_SLIPS", OF_13);
    lab.write_script(
        "tools/compute-sanitizer",
        "for word; do case $word in --log-file=*) \
         echo '========= Invalid __global__ read of size 4 bytes' >\"${word#*=}\";; esac; done",
    );
    let blame = &finding(&lab.with_first_on_path("tools"), "verify")["blame"];
    assert_eq!(blame["party"], "program");
    assert_mentions(&blame["reason"], "Invalid __global__ read");
}

#[test]
fn a_kernel_whose_code_cannot_be_swapped_is_followed_to_what_the_host_reads() {
    // The baseline's module lacks this variable, which the cell's program might have set.
    let only_in_13 = "#if __CUDACC_VER_MAJOR__ == 13\n__device__ int table[4];\n#endif";
    let lab = two_toolkits(only_in_13, "").with_env("MOCK_SLIPS", OF_13);
    let found = finding(&lab, "verify");
    assert_eq!(found["result"], "material", "{found}");
    assert_eq!(found["difference"]["buffer"], json!({ "read_back": 8000 }));
    assert_eq!(found["difference"]["launch"], 9);
    assert_eq!(found["difference"]["element"], 7);
}

#[test]
fn a_strict_gate_passes_no_kernel_that_was_not_checked() {
    let lab = two_toolkits("", "");
    lab.run("verify --gate=strict -o result.json").exits(0);
    let mut result = lab.read_json("result.json");
    result["runs"][0]["benchmarks"]["solver"]["verifications"][0]["gaps"] = json!(["a reason"]);
    lab.write_json("result.json", &result);
    lab.run("report result.json --gate")
        .exits(0)
        .says("Others may have run unseen");
    lab.run("report result.json --gate=strict").exits(3);
}

#[test]
fn a_program_that_cannot_be_checked_does_not_pass() {
    let lab = two_toolkits("", "").with_env("MOCK_CUPTI_REFUSES", "1");
    lab.run("verify --gate").exits(3).says("no launch was seen");
    lab.run_without_gpu("verify --arch sm_90 --gate")
        .exits(3)
        .says("verify bundle -o result.json");
}

#[test]
fn a_way_round_is_confirmed_in_the_program_and_the_reproducer_shows_the_fault() {
    // ptxas records its options in each cubin, and adds its level of optimisation if that is given.
    let lab = two_toolkits("", "")
        .with_env("MOCK_IS_WRONG", OF_13)
        .with_env("MOCK_IS_MENDED", "-O 0");
    let remedy = lab
        .run("remedy")
        .exits(0)
        .says("Found a way round for 1 of 1 wrong kernel")
        .says("compile its file with -Xptxas=-O0 (time of all kernels: ")
        .says("compile its file with nvcc 12.9");
    remedy.stdout_lacks("-Xptxas=-O1");

    lab.run("verify -o result.json")
        .exits(0)
        .says("`repro` writes a bug report");
    lab.run("repro result.json -o repro")
        .exits(0)
        .says("step computes a wrong result with nvcc 13.0");
    let report = lab.read("repro/REPORT.md");
    assert!(report.contains("2000 elements differ"), "{report}");
    assert!(
        report.contains("| right |") && report.contains("| wrong |"),
        "{report}"
    );
    // Of the program's memory, only the one argument is packed.
    assert_eq!(lab.count_entries("repro/data"), 1);
    assert!(!lab.read("repro/launch.txt").contains("CRET"));
    Outcome::of(&mut lab.command(lab.path("repro/run.sh"), &super::nvcc("13.0")))
        .exits(1)
        .says("2000 elements differ");
}

#[test]
fn a_function_that_is_kept_out_of_line_is_given_as_a_patch() {
    let function = "__device__ unsigned twice(unsigned value) { return 2 * value; }";
    // Only a function that is not inlined leaves its name in the cubin.
    two_toolkits(function, "**words = twice(**words);")
        .with_env("MOCK_IS_WRONG", OF_13)
        .with_env("MOCK_IS_MENDED", "twice")
        .run("remedy")
        .exits(0)
        .says("put __noinline__ on twice");
}

#[test]
fn a_search_finds_the_release_though_nothing_is_printed() {
    let lab = two_toolkits("", "").with_env("MOCK_SLIPS", OF_13);
    lab.run("bisect --toolkits 12.4,12.9,13.0 --metric wrong --gate")
        .exits(1)
        .says("12.9 → 13.0")
        .says("`step` computes something else");
}

#[test]
fn explain_names_an_unset_variable_without_a_gpu() {
    let sums =
        "unsigned sum; for (int i = 0; i < increment; ++i) sum += (*words)[i]; **words = sum;";
    two_toolkits("", sums)
        .run_without_gpu("explain --arch sm_90")
        .exits(0)
        .says("An unset variable is used in 1 kernel")
        .says("`step` uses a variable that it never sets");
}

#[test]
fn the_digest_kernels_ptx_is_what_nvcc_makes_of_its_source() {
    let lab = Lab::real();
    let source = in_repository("cuda-shim/tracer/digest.cu");
    let arguments =
        format!("-allow-unsupported-compiler -ptx -arch=compute_50 {source} -o digest.ptx");
    lab.run_program(super::nvcc("12.4"), &arguments);
    let stored = read_from_repository("cuda-shim/tracer/digest.ptx");
    assert!(
        stored == lab.read("digest.ptx"),
        "make it again with nvcc 12.4 {arguments}"
    );
}
