//! `explain`, on each kind of input, with real toolkits.

use super::lab_hungry_when;
use crate::support::*;

/// The arguments that build the source of [`lab_hungry_when`] under two toolkits.
const BUILD: &str = "kernels.cu --toolkits 12.4,13.0 --arch sm_90";

/// Returns the names of the kernels whose machine code differs from the baseline's in a report.
fn changed_kernels(report: &serde_json::Value) -> Vec<&str> {
    let changed = array(report, "kernels")
        .iter()
        .filter(|kernel| kernel["same_code"] == false);
    changed
        .map(|kernel| kernel["short_name"].as_str().unwrap())
        .collect()
}

#[test]
fn a_plain_source_gives_its_changed_kernel_the_cause_and_both_diffs() {
    let lab = lab_hungry_when("__CUDACC_VER_MAJOR__ >= 13");
    let report = lab.json_report(&format!("explain {BUILD}"));
    assert_eq!(changed_kernels(&report)[0], "hungry");
    lab.run(&format!("explain {BUILD}"))
        .exits(0)
        .says("in hungry: occupancy fell");
    lab.run(&format!("explain {BUILD} --diff hungry"))
        .exits(0)
        .says("+++ 13.0")
        .says("LDG");
    lab.run(&format!("explain {BUILD} --diff hungry --ptx"))
        .exits(0)
        .says("ld.volatile");
    // A misspelt name gets the right one as a suggestion.
    lab.run(&format!("explain {BUILD} --diff hungyr"))
        .says("hungry");
}

/// `--stages` also assembles the old toolkit's PTX with the new ptxas, to say which half of the
/// compiler changed a kernel.
#[test]
fn stages_tell_the_front_end_from_ptxas() {
    let lab = lab_hungry_when("__CUDACC_VER_MAJOR__ >= 13");
    lab.run(&format!("explain {BUILD} --stages"))
        .exits(0)
        .says("12.4+ptxas-13.0")
        .says("hungry was changed by");
}

#[test]
fn limits_fail_the_gate_with_no_gpu() {
    let lab = lab_hungry_when("__CUDACC_VER_MAJOR__ >= 13");
    let gate = |limit: &str| {
        lab.write(
            "matrix.toml",
            &format!("[limits]\n{limit}\n[[kernels]]\nsources = ['kernels.cu']"),
        );
        lab.run("explain --toolkits 12.4,13.0 --arch sm_90 --gate")
    };
    gate("registers = '10%'").exits(1).says("hungry");
    // The kernel takes more registers under 13.0 but does not spill, so it keeps to this limit.
    gate("new_spills = false").exits(0);
}

#[test]
fn lost_inlining_is_found_in_a_bundle_a_result_and_two_binaries_and_a_remedy_is_tried() {
    let lab = Lab::real();
    let matrix = format!("'{}' --arch sm_90", in_repository("examples/rdc.toml"));
    let cause = "scale_and_shift is no longer inlined";
    lab.run(&format!("build {matrix} -o bundle")).exits(0);
    lab.run("explain bundle")
        .exits(0)
        .says(cause)
        .says("--try=-dlto");
    lab.run(&format!("run {matrix} -o result.json"))
        .exits(0)
        .says(cause);
    lab.run("explain result.json --diff call_kernel --cell 13.0/rdc")
        .exits(0)
        .says("CALL");
    lab.run("explain bundle/cells/13.0/default/probes.so bundle/cells/13.0/rdc/probes.so")
        .exits(0)
        .says(cause);
    lab.run(&format!("explain {matrix} --cell 13.0/rdc --try=-dlto"))
        .exits(0)
        .says("-dlto removes it");
    lab.run("explain bundle --try=-dlto")
        .exits(2)
        .says("take a matrix or a .cu file");
}
