//! `peak_memory`: what it counts, when it fails the gate, and how the report accounts for it.

use serde_json::Value;

use crate::commits::script_repository;
use crate::support::*;

const MIB: f64 = 1024.0 * 1024.0;

/// A lab whose solver makes a context of 500 MiB, takes these steps of `tests/mock/gpu_memory.c`,
/// and launches a kernel.
fn lab(old_steps: &str, new_steps: &str) -> Lab {
    let script = |steps| format!("gpu mem.context=500 {steps} a:100:100000");
    with_memory(solver_lab(&script(old_steps), &script(new_steps)))
}

/// Gives a lab the mock of a driver and of NVML that keep count of memory.
pub fn with_memory(lab: Lab) -> Lab {
    std::fs::remove_file(lab.path("libcuda.so")).unwrap();
    lab.add_mock("gpu-memory.so");
    lab.add_mock("libcublas.so.13");
    lab.link("libcuda.so", "gpu-memory.so");
    lab.link("libnvidia-ml.so.1", "gpu-memory.so");
    lab
}

fn gate(lab: &Lab) -> Outcome {
    lab.run(&format!("{RUN_SOLVER} --gate --format json -o result.json"))
}

/// Checks the two peaks of a report, which are given in MiB.
fn assert_peaks(report: &Value, old: f64, new: f64) {
    let row = comparison(report, "solver", "peak_memory", "new");
    assert_near(&row["baseline_value"], old * MIB, 1e3);
    assert_near(&row["cell_value"], new * MIB, 1e3);
}

#[test]
fn every_way_to_take_memory_fails_the_gate_and_the_headline_names_it() {
    for (steps, grown) in [
        (
            "mem.malloc=400 mem.free",
            "the program's allocations, by 419 MB.",
        ),
        (
            "mem.managed=400 mem.free",
            "the program's allocations, by 419 MB.",
        ),
        (
            "push=assemble mem.malloc=400 pop",
            "the program's allocations, by 419 MB (for `assemble`).",
        ),
        (
            "'push=aten::to, op_id = 1, sizes = [[8]]' 'push=aten::empty, op_id = 2' mem.malloc=400 pop pop",
            "the program's allocations, by 419 MB (for `aten::to`).",
        ),
        (
            "mem.cublas=400",
            "libraries' workspace, by 419 MB (for `cuBLAS`).",
        ),
        ("mem.load=400", "loaded code and the context, by 419 MB."),
        ("mem.stack=400", "kernels' stacks, by 419 MB (for `deep`)."),
        (
            "mem.unwatched=400",
            "memory pools, graphs and the rest, by 419 MB.",
        ),
        (
            "mem.unwatched=400 mem.reset mem.context=500",
            "memory pools, graphs and the rest, by 419 MB.",
        ),
    ] {
        let report = gate(&lab("", steps)).exits(1).json();
        let expected = format!(
            "Fail. solver needs more GPU memory in new than in old: 524 MB → 944 MB (+80%). \
             What grew: {grown}"
        );
        let answer = string(&report, "answer");
        assert!(answer.starts_with(&expected), "{steps}: {answer}");
    }
}

/// The tracer takes a random amount for itself in each run, which must not show either.
#[test]
fn only_what_the_program_holds_at_one_time_counts() {
    let in_turn =
        "mem.malloc=400 mem.free mem.malloc=300 mem.free mem.reset mem.context=500 mem.load=400";
    let beside_another = format!("mem.other=1000 {in_turn}");
    let report = gate(&lab("mem.malloc=400", &beside_another))
        .exits(0)
        .json();
    assert_peaks(&report, 900.0, 900.0);
    assert_mentions(&report["answer"], "peak_memory 0.0%");
}

#[test]
fn memory_that_is_given_up_counts_for_as_long_as_it_is_held() {
    let beside_pool = |scratch: u32| format!("mem.pool=4000 mem.malloc={scratch} mem.free");
    let report = gate(&lab(&beside_pool(100), &beside_pool(3000)))
        .exits(1)
        .json();
    assert_peaks(&report, 4600.0, 7500.0);

    let chunks = |number| {
        format!(
            "push=kv {} pop mem.unmap",
            "mem.mapped=1000 ".repeat(number)
        )
    };
    let twice = format!("{0} {0}", chunks(4));
    let report = gate(&lab(&chunks(1), &twice)).exits(1).json();
    assert_peaks(&report, 1500.0, 4500.0);
    assert_mentions(
        &report["answer"],
        "the program's allocations, by 3.15 GB (for `kv`)",
    );
}

#[test]
fn it_gates_from_five_percent_and_64_mb() {
    for (old, new, status) in [(0, 40, 0), (0, 80, 1), (9500, 9800, 0), (9500, 10100, 1)] {
        let lab = lab(&format!("mem.load={old}"), &format!("mem.load={new}"));
        gate(&lab).exits(status);
    }
}

#[test]
fn the_steps_of_a_script_do_not_add_up() {
    let step = "gpu mem.context=500 a:100:100000";
    let lab = with_memory(solver_lab(
        &format!("{step}; {step}"),
        &format!("{step}; {step} mem.malloc=10"),
    ));
    assert_peaks(&gate(&lab).exits(0).json(), 500.0, 510.0);
}

#[test]
fn every_format_has_it() {
    let lab = lab("mem.malloc=100", "mem.malloc=100 mem.stack=4000");
    let report = gate(&lab).exits(1).json();
    assert_eq!(report["memory"][0]["uses"][0]["use"], "stacks");
    assert_eq!(report["memory"][0]["uses"][0]["cell_bytes"], 4000_u64 << 20);
    for format in ["text", "markdown", "html"] {
        lab.run(&format!("report result.json --format {format}"))
            .says("GPU memory of solver at its peak")
            .says("+4.19 GB");
    }
    lab.run("report result.json")
        .says("Larger")
        .stdout_lacks("lower");
    for format in ["csv", "junit", "bmf"] {
        lab.run(&format!("report result.json --format {format}"))
            .says("peak_memory");
    }
}

#[test]
fn an_accepted_kernel_does_not_excuse_memory() {
    let script = |steps: &str| format!("gpu mem.context=2000 {steps}");
    let lab = with_memory(solver_lab(
        &script("a:100:1000000000"),
        &script("mem.load=200 a:100:1500000000"),
    ))
    .with_matrix_lines("[[accept]]\nbenchmark = 'solver/a'\nceiling = '60%'\nreason = 'known'");
    let report = gate(&lab).exits(1).json();
    assert_mentions(&report["answer"], "Fail. solver needs more GPU memory");
}

#[test]
fn noise_in_times_does_not_hide_a_larger_peak() {
    let lab = lab("", "mem.malloc=400");
    gate(&lab).exits(1);
    let mut result = lab.read_json("result.json");
    let blocks = &mut result["runs"][0]["benchmarks"]["solver"]["metrics"]["span"]["blocks"];
    for block in blocks.as_array_mut().unwrap() {
        for (participant, times) in block["turns"].as_object_mut().unwrap() {
            if participant.ends_with("(control)") {
                times[0] = (times[0].as_f64().unwrap() * 3.0).into();
            }
        }
    }
    lab.write_json("result.json", &result);
    let report = lab
        .run("report result.json --gate --format json")
        .exits(1)
        .json();
    let verdict = |metric| &comparison(&report, "solver", metric, "new")["verdict"];
    assert_eq!(verdict("gpu_time"), "unmeasured");
    assert_eq!(verdict("peak_memory"), "slower");
}

#[test]
fn a_machine_that_cannot_tell_says_so() {
    let lab = lab("", "").with_env("MOCK_NO_SIZES", "1");
    lab.run(&format!("{RUN_SOLVER} --gate"))
        .exits(0)
        .says("peak_memory was not measured: NVML does not give each process's memory here");
}

#[test]
fn a_cell_whose_memory_is_unknown_does_not_pass() {
    let script = "gpu mem.context=500 a:100:100000";
    let lab = with_memory(solver_lab(script, &format!("MOCK_NO_SIZES=1 {script}")));
    gate(&lab)
        .exits(3)
        .says("solver peak_memory could not be compared");
}

#[test]
fn bisect_finds_the_commit_that_takes_more() {
    let steps = |mebibytes: u32| format!("mem.context=500 mem.malloc={mebibytes} a:100:100000");
    let lab = with_memory(script_repository(&steps(10)));
    for (mebibytes, subject) in [(12, "Pad"), (400, "Keep a copy"), (402, "Pad again")] {
        lab.write("repo/steps.txt", &steps(mebibytes));
        lab.commit("repo", subject);
    }
    let report =
        lab.json_report("bisect repo --commits HEAD~3..HEAD --metric peak_memory --offline");
    assert_mentions(&report["answer"], "Keep a copy");
    assert_mentions(&report["answer"], "537 MB to 944 MB");
}

#[test]
fn history_finds_the_night_on_which_it_grew() {
    let templates = ["", "mem.load=400"].map(|steps| {
        let lab = lab("", steps);
        gate(&lab);
        lab.read_json("result.json")
    });
    let lab = Lab::empty();
    for night in 10..26 {
        let mut result = templates[usize::from(night >= 18)].clone();
        let run = &mut result["runs"][0];
        run["started"] = format!("2026-03-{night}T03:00:00Z").into();
        // The mock's wall times are real, and could show a step of their own.
        run["benchmarks"]["solver"]["metrics"]
            .as_object_mut()
            .unwrap()
            .remove("wall");
        lab.write_json(&format!("nights/{night}.json"), &result);
    }
    lab.run("history nights")
        .says("2026-03-18")
        .says("1 series larger")
        .says("peak_memory");
}
