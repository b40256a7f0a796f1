//! The reasons and the advice that `explain` gives, on changes that real releases made.

use super::remedies::{CROWDED_MATRIX, SOLVER_SOURCE, simulator_lab};
use super::{lab_hungry_when, nvcc, toolkit_root};
use crate::support::*;

/// Runs a command with real toolkits. `arguments` starts with the name of a file in
/// `tests/data/code`.
fn run_on_sample(command: &str, arguments: &str) -> Outcome {
    let (file, options) = arguments.split_once(' ').unwrap();
    Lab::real()
        .run(&format!(
            "{command} '{PACKAGE}/tests/data/code/{file}' {options}"
        ))
        .exits(0)
}

#[test]
fn spilled_uniform_registers_are_not_taken_for_lost_occupancy() {
    run_on_sample("explain", "named.cu --arch sm_100a --toolkits 13.0,13.1")
        .says("in issue: uniform registers spill in the loop at named.cu:")
        .stdout_lacks("occupancy fell")
        .stdout_lacks("__launch_bounds__");
}

#[test]
fn a_kernel_that_replaced_another_shows_the_figures_of_both() {
    let options = "--arch sm_100a --toolkits 13.1 --flags renamed=-DNAME=cutlass_issue";
    run_on_sample("explain", &format!("named.cu {options}"))
        .says("it replaced issue, and spills more (spill stores 0 → 1864 bytes")
        .says("cutlass_issue replaced issue 78 → 168 0 → 1864 0 → 1328");
}

/// Two of the kernels go from 40 to 42 registers, and a third from 38 to 40, which costs nothing.
#[test]
fn two_more_registers_matter_only_where_fewer_warps_fit() {
    let build = "pair.cu --arch sm_80 --toolkits 12.6,12.8";
    run_on_sample("explain", build)
        .says("registers 40 → 42, so 48 → 40 of 64 warps fit, in blocks of 128 or 256")
        .says("force<double, true, false> (occupancy)")
        .stdout_lacks("force<double, false, false> (");

    let bisected = run_on_sample(
        "bisect",
        &format!("{build} --metric registers --format json"),
    );
    let answer = &bisected.json()["answer"];
    assert_mentions(answer, "40 to 42");
    assert_mentions(answer, "48 → 40 of 64 warps fit");
}

/// With blocks of 256, eight warps fit under both toolkits.
#[test]
fn occupancy_is_given_for_the_block_size_at_which_it_changes() {
    run_on_sample("explain", "amplitude.cu --arch sm_90 --toolkits 12.0,12.4")
        .says("in amp4: occupancy fell (registers 164 → 184, so 12 → 8 of 64 warps fit, in blocks of 128)");
}

#[test]
fn a_notice_of_ptxas_is_passed_on_with_or_without_a_second_cell() {
    for flags in ["default=-DPENDING=1", "pending=-DPENDING=1"] {
        run_on_sample("explain", &format!("overlap.cu --arch sm_90a --toolkits 12.6 --flags {flags}"))
            .says("warpgroup.wait is injected by compiler to allow use of registers defined by GMMA [C7517]");
    }
}

/// Under `-rdc`, one of CUB's kernels takes far more registers in the newer release.
#[test]
fn advice_on_one_of_cubs_kernels_asks_for_no_edit_to_it() {
    run_on_sample(
        "explain",
        "sort.cu --arch sm_90 --toolkits 12.9,13.0 --flags default=-rdc=true",
    )
    .says("That code is CUB's, and not yours to edit.")
    .says("Launch it from a file that is built without -rdc. A trial build shows that this removes the cause")
    .stdout_lacks("__launch_bounds__");
}

/// The kernel must hold 64 values at once, so no cap can give it back its few registers.
#[test]
fn advice_that_would_add_spills_is_dropped() {
    lab_hungry_when("__CUDACC_VER_MAJOR__ >= 13")
        .run("explain kernels.cu --toolkits 12.4,13.0 --arch sm_90")
        .says("Another limit on its registers would add")
        .stdout_lacks("maxnreg")
        .stdout_lacks("maxrregcount");
}

/// A report is a function of its result, so what was compiled has to be stored there.
#[test]
fn a_run_compiles_the_advice_on_a_slowdown_and_keeps_it_in_its_result() {
    let lab = simulator_lab(CROWDED_MATRIX, SOLVER_SOURCE);
    // Only a binary with PTX can be compiled again.
    lab.replace_in("matrix.toml", "code=sm_90", "code=[sm_90,compute_90]");
    let advice = "Give it __launch_bounds__(256, 1). A trial build shows";
    lab.run("run --floor wall=1h -o result.json").says(advice);
    lab.run("report result.json").says(advice);
}

/// Two binaries come with no source, but advice can be compiled from their PTX, if they have any.
#[test]
fn advice_on_two_binaries_is_compiled_from_their_ptx_or_not_given() {
    let lab = Lab::real();
    let source = format!("'{PACKAGE}/tests/data/code/hop.cu'");
    let build = |release: &str, code: &str, name: &str| {
        let target = format!("-gencode arch=compute_90,code={code}");
        lab.run_program(
            nvcc(release),
            &format!("{target} -fatbin {source} -o {name}"),
        );
    };
    build("12.9", "sm_90", "old");
    build("13.0", "[sm_90,compute_90]", "with-ptx");
    build("13.0", "sm_90", "without-ptx");
    lab.run("explain old with-ptx")
        .says("Give it __launch_bounds__(128, 8). A trial build shows");
    lab.run("explain old without-ptx")
        .says("No advice could be compiled, since the binary lacks the kernel's PTX.")
        .stdout_lacks("__launch_bounds__");
}

/// The second lab has an empty cache and an empty channel, so it can get no toolkit by itself.
#[test]
fn two_binaries_are_read_with_the_toolkit_at_a_given_path() {
    let builder = lab_hungry_when("defined(HUNGRY)");
    for (name, flag) in [("old", ""), ("new", "-DHUNGRY")] {
        builder.run_program(
            nvcc("13.0"),
            &format!("-arch=sm_90 -cubin {flag} kernels.cu -o {name}"),
        );
    }
    let binaries = format!(
        "'{}' '{}'",
        builder.path("old").display(),
        builder.path("new").display()
    );
    let lab = Lab::empty();
    lab.run(&format!("explain {binaries} --offline")).exits(4);
    lab.run(&format!(
        "explain {binaries} --offline --toolkits '{}'",
        toolkit_root("13.0")
    ))
    .exits(0)
    .says("in hungry: occupancy fell");
    lab.run(&format!(
        "explain {binaries} --offline --toolkits ./nowhere"
    ))
    .exits(2)
    .says("nowhere");
}
