//! Changes in generated code of the kinds that upgrades bring, each with the cause that must be named.

use itertools::Itertools;
use serde_json::Value;

use crate::support::*;

fn explain(line: &str) -> Ran {
    let arch = if line.contains("--arch") { "" } else { "--arch sm_90" };
    let (file, options) = line.split_once(' ').unwrap();
    Lab::real().run(&format!("explain '{PACKAGE}/tests/data/code/{file}' {options} {arch}"))
}

/// Each kernel's first cause in each cell.
fn causes(line: &str) -> Vec<String> {
    let report = explain(&format!("{line} --format json")).exits(0).json();
    let first = rows(&report["code"][0], "causes")
        .iter()
        .unique_by(|it| (it["subject"].to_string(), it["cell"].to_string()));
    first.map(|it| it["sentence"].as_str().unwrap().to_owned()).sorted().collect()
}

#[track_caller]
fn assert_told(sentence: &str, parts: &[&str]) {
    assert!(parts.iter().all(|it| sentence.contains(it)), "{sentence}");
}

#[test]
fn ptxas_is_quoted_on_serialised_tensor_work_whether_or_not_that_is_new() {
    let line = "wgmma.cu --toolkits 12.4 --arch sm_90a";
    let found = causes(&format!("{line} --flags default= --flags touch=-DTOUCH"));
    assert_told(&found[0], &["is serialised (ptxas warns: wgmma.mma_async instructions are serialized"]);
    explain(&format!("{line} --flags default=-DTOUCH --flags copy=-DTOUCH"))
        .says("ptxas warns Of mm in 12.4/copy: wgmma");
}

#[test]
fn lost_fma_is_put_down_to_its_flag_and_its_line() {
    let found = causes("orbit.cu --toolkits 13.0 --flags nofma=-fmad=false");
    let parts = [
        "in the loop at orbit.cu:3 (FFMA 16 → 0, FMUL 0 → 16, FADD 0 → 16)",
        "-fmad=false, which only 13.0/nofma has",
    ];
    assert_told(&found[0], &parts);
}

#[test]
fn less_code_can_be_a_loop_that_is_no_longer_unrolled() {
    assert_told(
        &causes("rows.cu --toolkits 12.9,13.0")[0],
        &["From 12.9 to 13.0", "the loop at rows.cu:8 is no longer unrolled"],
    );
}

#[test]
fn an_array_in_local_memory_is_no_spill_and_nvidias_functions_are_not_the_users_to_inline() {
    let line = "det.cu --toolkits 13.0 --flags mid=-Ofc=mid --flags max=-Ofc=max";
    let found = causes(line);
    assert_eq!(found.len(), 2);
    found.iter().for_each(|it| assert_told(it, &["moved to local memory", "-Ofc=m"]));
    assert!(!explain(&format!("{line} --all")).out.contains("__forceinline__"));
}

#[test]
fn stores_lose_their_width() {
    assert_told(
        &causes("twice.cu --toolkits 13.0,12.9 --only ramp").concat(),
        &["global stores lost their width (1 × 128 → 4 × 32 bits)"],
    );
}

#[test]
fn lost_fast_math_is_not_taken_for_the_doubles_of_its_slow_path() {
    let line = "act.cu --toolkits 13.0 --flags fast=-use_fast_math --baseline 13.0/fast";
    let found = causes(line);
    assert_eq!(found.len(), 2);
    found.iter().for_each(|it| {
        assert_told(it, &["precise math took the place of fast", "-use_fast_math, which only"])
    });
    let said = explain(&format!("{line} --all")).out;
    assert!(!said.contains("crept") && !said.contains("local memory"), "{said}");
}

#[test]
fn a_kernel_with_launch_bounds_is_judged_at_them_and_gets_advice_that_can_work() {
    let ran = explain("hop.cu --toolkits 12.9,13.0 --try=-maxrregcount=64").says("assuming blocks of 128");
    let ran =
        ran.says("with __launch_bounds__(128, 8)").says("ptxas lets __launch_bounds__ overrule that flag");
    assert!(!ran.out.contains("--try="), "{}", ran.out);
}

#[test]
fn every_architecture_of_two_binaries_is_compared_or_the_one_asked_for() {
    let lab = Lab::real();
    for (name, code) in [("old", "sm_75"), ("new", "compute_75")] {
        let targets = format!("-gencode arch=compute_75,code={code} -gencode arch=compute_86,code=sm_86");
        succeed(&mut lab.command(
            super::nvcc("12.4"),
            &format!("{targets} -fatbin '{PACKAGE}/tests/data/code/walk.cu' -o {name}"),
        ));
    }
    for options in ["", "--arch sm_75"] {
        assert_mentions(
            &lab.json(&format!("explain old new {options}"))["answer"],
            "no machine code for sm_75",
        );
    }
    assert_mentions(&lab.json("explain old new --arch sm_86")["answer"], "identical in all of 1");
}

#[test]
fn the_first_line_says_if_nothing_is_optimised_or_a_toolkit_does_not_compile_it() {
    assert!(
        explain("walk.cu --toolkits 12.4,13.0 --flags default=-G")
            .out
            .starts_with("Nothing here is optimised")
    );
    assert!(
        explain("breaks.cu --toolkits 12.4,13.0").out.starts_with("Fail. breaks does not build under 13.0")
    );
}

#[test]
fn long_names_are_told_apart_and_taken_as_printed() {
    let line = "total.cu --toolkits 12.4,13.0";
    let names = |report: Value| {
        rows(&report, "kernels").iter().map(|it| it["short_name"].as_str().unwrap().to_owned()).collect_vec()
    };
    let all = names(explain(&format!("{line} --format json")).json());
    assert!(all.len() > 5 && all.iter().all_unique(), "{all:?}");
    let only = names(explain(&format!("{line} --only '{}' --format json", all[0])).json());
    assert_eq!(only.len(), 1);
    assert_eq!(only[0], all[0]);
    let diff = explain(&format!("{line} --diff '{}'", all[0])).exits(0).out;
    assert!(
        diff.contains("+++ 13.0") && diff.lines().filter(|it| it.starts_with("+// ")).count() <= 1,
        "{diff}"
    );
    explain(&format!("{line} --only nothing")).exits(2).says("no kernel is named `nothing`");
}

#[test]
fn a_build_is_bisected_by_its_size_time_and_memory() {
    let lab = Lab::real();
    let heavy = "#if __CUDACC_VER_MAJOR__ >= 13\n#include <cub/cub.cuh>\n__device__ int table[1 << 18] = {1};\n#endif\n";
    lab.write("k.cu", &format!("{heavy}__global__ void k() {{}}"));
    for metric in ["size", "build_memory"] {
        let ran = lab.run(&format!(
            "bisect k.cu --toolkits 12.4,12.9,13.0 --arch sm_90 --metric {metric} --threshold 40%"
        ));
        ran.exits(0).says(&format!("k {metric} gets worse at 12.9 → 13.0"));
    }
    let report = lab.json("bisect k.cu --toolkits 12.4,13.0 --arch sm_90 --metric build_time");
    assert!(report["bisections"][0]["candidates"][1]["value"].as_f64() > Some(0.0), "{report}");
}
