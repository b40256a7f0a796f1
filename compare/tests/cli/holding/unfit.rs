//! Programs that holding would change, or could not stop. They run one by one.

use super::*;

/// The work of a script whose kernel is 10% slower in the new cell.
const SLOWER_KERNEL: &str = "gpu('k:10:110000' if NEW else 'k:10:100000')";

/// Runs the gate, and asserts that it fails, that no total came from a held run, and that the report
/// gives this `reason` for that.
#[track_caller]
fn assert_slowdown_is_found_one_by_one(lab: &Lab, reason: &str) {
    let report = gate(lab, 1);
    let total = comparison(&report, "train", "gpu_time", "new/here");
    assert_eq!(total["verdict"], "slower", "{total}");
    assert_mentions(
        &total["notes"],
        &format!("its runs start one by one, since {reason}"),
    );
    assert!(held_rounds(lab, "gpu_time").is_empty());
}

/// Side by side, every run would read what the last one wrote, and the cells would seem the same.
#[test]
fn runs_that_write_the_same_file_never_overlap() {
    let writes = [
        "open(path, 'w').write(time_of_cell)",
        "open('draft', 'w').write(time_of_cell); os.system(f'mv draft \"{path}\"')",
    ];
    for write in writes {
        let lab = slow_script_lab(&format!(
            "path = os.environ['EVENTS'] + '-settings'\n\
             time_of_cell = '110000' if NEW else '100000'\n\
             {write}\n\
             start_up()\n\
             gpu('k:10:' + open(path).read())"
        ));
        assert_slowdown_is_found_one_by_one(&lab, "more than one writes");
        assert_eq!(count_events(&lab, "held", "start"), 0);
    }
}

/// Each run of the new cell reads what its last one left, and so must start after that has ended.
#[test]
fn a_run_that_leaves_a_file_keeps_later_rounds_from_starting_early() {
    let lab = slow_script_lab(
        "start_up()\n\
         gpu('k:10:100000')\n\
         NEW and open(os.environ['EVENTS'] + '-state', 'a').write('.')",
    );
    gate(&lab, 0);
    assert_eq!(held_rounds(&lab, "gpu_time"), [2, 3, 4, 5, 6]);
    assert_eq!(most_waiting(&lab), 3);
}

/// This stands for a script that works until a deadline, which has passed by its turn.
#[test]
fn a_script_that_does_less_work_after_a_wait_is_not_held() {
    let lab = slow_script_lab(&format!(
        "start_up()\ngpu('first:1:1000')\nIS_HELD or {SLOWER_KERNEL}"
    ));
    assert_slowdown_is_found_one_by_one(&lab, "it fails, or launches other work, when it is held");
}

/// The new cell leaves the GPU idle until a timer has run out, which it has by a held run's turn.
#[test]
fn a_stall_that_only_runs_which_are_not_held_show_fails_the_gate() {
    let lab = slow_script_lab(
        "start_up()\n\
         gpu('k:5:100000 at=800000 k:5:100000' if NEW and not IS_HELD else 'k:10:100000')",
    );
    let report = gate(&lab, 1);
    let span = comparison(&report, "train", "span", "new/here");
    assert_eq!(span["verdict"], "slower");
    assert_near(&span["ratio"], 1318.0 / 1018.0, 0.001);
    assert_mentions(&span["notes"], "started side by side are left out");
    assert_eq!(held_rounds(&lab, "span"), [2]);
}

/// The name of an abstract socket is taken for as long as its process lives, as a port is.
#[test]
fn a_script_whose_runs_cannot_exist_together_is_not_held() {
    let lab = slow_script_lab(&format!(
        "import socket\n\
         listener = socket.socket(socket.AF_UNIX)\n\
         listener.bind('\\0' + os.environ['EVENTS'])\n\
         start_up()\n\
         {SLOWER_KERNEL}"
    ));
    assert_slowdown_is_found_one_by_one(&lab, "it fails, or launches other work, when it is held");
}

#[test]
fn a_script_that_waits_for_a_lock_of_a_held_run_is_not_held() {
    let lab = slow_script_lab(&format!(
        "import fcntl\n\
         fcntl.flock(os.open(os.environ['EVENTS'], os.O_RDONLY), fcntl.LOCK_EX)\n\
         start_up()\n\
         {SLOWER_KERNEL}"
    ))
    .with_env("CUDA_COMPARE_RUNS_AT_ONCE", 3);
    assert_slowdown_is_found_one_by_one(&lab, "they keep each other from starting");
}

#[test]
fn a_script_with_a_process_that_would_not_stop_with_it_is_not_held() {
    let lab = slow_script_lab(&format!(
        "import subprocess\n\
         subprocess.Popen(['sleep', '600'], start_new_session=True)\n\
         start_up()\n\
         {SLOWER_KERNEL}"
    ))
    .with_env("CUDA_COMPARE_RUNS_AT_ONCE", 3);
    assert_slowdown_is_found_one_by_one(&lab, "some of its processes have a process group");
    assert_eq!(count_events(&lab, "held", "context"), 0);
}

#[test]
fn a_script_with_several_processes_on_the_gpu_is_not_held() {
    let lab = slow_script_lab(&format!(
        "start_up()\nos.system('gpu peer=1')\n{SLOWER_KERNEL}"
    ));
    assert_slowdown_is_found_one_by_one(&lab, "several of its processes use the GPU");
}

#[test]
fn a_script_whose_context_comes_unannounced_is_not_held() {
    let lab =
        slow_script_lab(&format!("start_up()\n{SLOWER_KERNEL}")).with_env("MOCK_SUDDEN_CONTEXT", 1);
    assert_slowdown_is_found_one_by_one(&lab, "it gets its context before the tracer can hold it");
}

/// With one core to spare there is nothing to gain, so nothing is surveyed or started twice.
#[test]
fn with_two_cores_every_run_is_as_it_is_without_holding() {
    let lab = slow_script_lab(&format!(
        "assert 'CUDA_COMPARE_HOLD' not in os.environ\nstart_up()\n{SLOWER_KERNEL}"
    ))
    .with_env("CUDA_COMPARE_RUNS_AT_ONCE", "");
    let two_cores = lab.run_program(
        "python3",
        "-c 'import os; print(*sorted(os.sched_getaffinity(0))[:2], sep=\",\")'",
    );
    let arguments = format!(
        "-c {} cuda-compare run project --offline --gate",
        two_cores.trim()
    );
    Outcome::of(&mut lab.command("taskset", &arguments)).exits(1);
    // Each of two rounds has three runs, and then each cell's kernels are captured.
    assert_eq!(count_events(&lab, "traced", "start"), 2 * 3 + 2);
}
