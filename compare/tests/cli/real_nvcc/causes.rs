//! Changes in generated code of the kinds that upgrades bring, and the cause that `explain` must
//! name for each.

use itertools::Itertools;

use crate::support::*;

/// Runs `explain` with real toolkits. `arguments` starts with the name of a file in
/// `tests/data/code`. The architecture is sm_90, unless the arguments name another.
fn explain(arguments: &str) -> Outcome {
    let (file, options) = arguments.split_once(' ').unwrap();
    let mut command = format!("explain '{PACKAGE}/tests/data/code/{file}' {options}");
    if !options.contains("--arch") {
        command += " --arch sm_90";
    }
    Lab::real().run(&command)
}

/// Runs [`explain`], and returns the sentence of each kernel's first cause in each cell, sorted.
/// The first cause is the one that a report leads with, so tests check that it is the right one.
fn causes(arguments: &str) -> Vec<String> {
    let report = explain(&format!("{arguments} --format json"))
        .exits(0)
        .json();
    array(&report["code"][0], "causes")
        .iter()
        .unique_by(|cause| (cause["subject"].to_string(), cause["cell"].to_string()))
        .map(|cause| string(cause, "sentence").to_owned())
        .sorted()
        .collect()
}

/// Runs [`explain`], and returns the names under which it prints the kernels.
fn short_names(arguments: &str) -> Vec<String> {
    let report = explain(&format!("{arguments} --format json")).json();
    array(&report, "kernels")
        .iter()
        .map(|kernel| string(kernel, "short_name").to_owned())
        .collect()
}

/// Asserts that a sentence contains every one of these phrases.
#[track_caller]
fn assert_contains_all(sentence: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(sentence.contains(phrase), "{sentence}");
    }
}

#[test]
fn ptxas_is_quoted_on_serialised_tensor_work_whether_or_not_that_is_new() {
    let command = "wgmma.cu --toolkits 12.4 --arch sm_90a";
    let found = causes(&format!("{command} --flags default= --flags touch=-DTOUCH"));
    assert_contains_all(
        &found[0],
        &["is serialised (ptxas warns: wgmma.mma_async instructions are serialized"],
    );
    explain(&format!(
        "{command} --flags default=-DTOUCH --flags copy=-DTOUCH"
    ))
    .says("ptxas warns Of mm in 12.4 and 12.4/copy: wgmma");
}

#[test]
fn lost_fma_is_put_down_to_its_flag_and_its_line() {
    let found = causes("orbit.cu --toolkits 13.0 --flags nofma=-fmad=false");
    let parts = [
        "in the loop at orbit.cu:3 (FFMA 16 → 0, FMUL 0 → 16, FADD 0 → 16)",
        "-fmad=false, which only 13.0/nofma has",
    ];
    assert_contains_all(&found[0], &parts);
}

#[test]
fn less_code_can_be_a_loop_that_is_no_longer_unrolled() {
    assert_contains_all(
        &causes("rows.cu --toolkits 12.9,13.0")[0],
        &[
            "From 12.9 to 13.0",
            "the loop at rows.cu:8 is no longer unrolled",
        ],
    );
}

#[test]
fn an_array_in_local_memory_is_no_spill_and_nvidias_functions_are_not_the_users_to_inline() {
    let command = "det.cu --toolkits 13.0 --flags mid=-Ofc=mid --flags max=-Ofc=max";
    let found = causes(command);
    assert_eq!(found.len(), 2);
    for cause in &found {
        assert_contains_all(cause, &["moved to local memory", "-Ofc=m"]);
    }
    explain(&format!("{command} --all")).stdout_lacks("__forceinline__");
}

/// One toolkit writes this kernel's output with a single vector store, and the other with four
/// scalar ones. `explain` must name that as the cause.
#[test]
fn stores_lose_their_width() {
    assert_contains_all(
        &causes("twice.cu --toolkits 13.0,12.9 --only ramp").concat(),
        &["global stores lost their width (1 × 128 → 4 × 32 bits)"],
    );
}

/// The slow path of precise math has double arithmetic and local memory, which are not the cause.
#[test]
fn lost_fast_math_is_not_taken_for_the_doubles_of_its_slow_path() {
    let command = "act.cu --toolkits 13.0 --flags fast=-use_fast_math --baseline 13.0/fast";
    let found = causes(command);
    assert_eq!(found.len(), 2);
    for cause in &found {
        assert_contains_all(
            cause,
            &[
                "precise math took the place of fast",
                "-use_fast_math, which only",
            ],
        );
    }
    explain(&format!("{command} --all"))
        .stdout_lacks("crept")
        .stdout_lacks("local memory");
}

/// The kernel has `__launch_bounds__(128, 1)`, so its occupancy is worked out for blocks of 128.
/// Bounds overrule `-maxrregcount`, so the advice must be to change them, and not to `--try` a
/// flag.
#[test]
fn a_kernel_with_launch_bounds_is_judged_at_them_and_gets_advice_that_can_work() {
    explain("hop.cu --toolkits 12.9,13.0 --try=-maxrregcount=64")
        .says("assuming blocks of 128")
        .says("Give it __launch_bounds__(128, 8). A trial build shows")
        .says("ptxas lets __launch_bounds__ overrule that flag")
        .stdout_lacks("--try=");
}

#[test]
fn every_architecture_of_two_binaries_is_compared_or_the_one_asked_for() {
    let lab = Lab::real();
    // For sm_75, the old binary has machine code and the new one has only PTX.
    for (name, code) in [("old", "sm_75"), ("new", "compute_75")] {
        let targets =
            format!("-gencode arch=compute_75,code={code} -gencode arch=compute_86,code=sm_86");
        lab.run_program(
            super::nvcc("12.4"),
            &format!("{targets} -fatbin '{PACKAGE}/tests/data/code/walk.cu' -o {name}"),
        );
    }
    for options in ["", "--arch sm_75"] {
        assert_mentions(
            &lab.json_report(&format!("explain old new {options}"))["answer"],
            "no machine code for sm_75",
        );
    }
    assert_mentions(
        &lab.json_report("explain old new --arch sm_86")["answer"],
        "identical in all of 1",
    );
}

#[test]
fn the_first_line_says_if_nothing_is_optimised_or_a_toolkit_does_not_compile_it() {
    let debug = explain("walk.cu --toolkits 12.4,13.0 --flags default=-G").stdout;
    assert!(debug.starts_with("Nothing here is optimised"));
    let broken = explain("breaks.cu --toolkits 12.4,13.0").stdout;
    assert!(broken.starts_with("Fail. breaks does not build under 13.0"));
}

/// `explain` shortens the names of template kernels. The short names must stay distinct, and work
/// when pasted into `--only` and `--diff`.
#[test]
fn long_names_are_told_apart_and_taken_as_printed() {
    let command = "total.cu --toolkits 12.4,13.0";
    let all = short_names(command);
    assert!(all.len() > 5 && all.iter().all_unique(), "{all:?}");

    // A printed name selects its kernel and no other.
    let first = all[0].as_str();
    assert_eq!(short_names(&format!("{command} --only '{first}'")), [first]);
    let diff = explain(&format!("{command} --diff '{first}'"))
        .exits(0)
        .stdout;
    let added_headings = diff.lines().filter(|line| line.starts_with("+// "));
    assert!(diff.contains("+++ 13.0"), "{diff}");
    assert!(added_headings.count() <= 1, "{diff}");
    explain(&format!("{command} --only nothing"))
        .exits(2)
        .says("no kernel is named `nothing`");
}

#[test]
fn a_build_is_bisected_by_its_size_time_and_memory() {
    let lab = Lab::real();
    let heavy = "#if __CUDACC_VER_MAJOR__ >= 13\n\
                 #include <cub/cub.cuh>\n\
                 __device__ int table[1 << 18] = {1};\n\
                 #endif\n";
    lab.write("k.cu", &format!("{heavy}__global__ void k() {{}}"));
    for metric in ["size", "build_memory"] {
        lab.run(&format!(
            "bisect k.cu --toolkits 12.4,12.9,13.0 --arch sm_90 --metric {metric} --threshold 40%"
        ))
        .exits(0)
        .says(&format!("k {metric} gets worse at 12.9 → 13.0"));
    }
    let report =
        lab.json_report("bisect k.cu --toolkits 12.4,13.0 --arch sm_90 --metric build_time");
    assert!(
        report["bisections"][0]["candidates"][1]["value"].as_f64() > Some(0.0),
        "{report}"
    );
}
