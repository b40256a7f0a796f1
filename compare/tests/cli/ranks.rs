//! Programs that use several GPUs, several ranks, or a toolkit's wrapper.

use crate::support::*;

/// Runs a solver's lab for one round, and asserts how many nanoseconds of GPU time its new version
/// takes.
#[track_caller]
fn assert_gpu_time(lab: &Lab, expected_ns: f64) {
    let report = lab.json_report(&format!("{RUN_SOLVER} --budget 1ms"));
    let total = comparison(&report, "solver", "gpu_time", "new");
    assert_near(&total["cell_value"], expected_ns, 1.0);
}

/// Makes a lab in which both versions of the solver are `script`, and are started by the command
/// `run`. That may use `mpirun`, which starts two ranks in turn. It passes on none of
/// cuda-compare's variables, just as Open MPI passes none to other machines.
fn lab_with_launcher(script: &str, run: &str) -> Lab {
    let lab = solver_lab(script, script).with_matrix_lines(&format!("run = '{run}'"));
    // The ranks find the mocks in `$HOME/..`, which works only if `$HOME` exists.
    lab.write("home/.keep", "");
    let start = r#"env -i PATH="$PATH" LD_LIBRARY_PATH="$HOME/.." PMI_SIZE=2"#;
    lab.write_script(
        "mpirun",
        &format!(r#"{start} PMI_RANK=0 "$@" && {start} PMI_RANK=1 "$@""#),
    );
    lab
}

/// The script fails on purpose, so that the report quotes what it printed.
#[test]
fn a_program_sees_the_users_gpus_unless_one_is_chosen() {
    let script = "gpu k:1:9000; echo \"sees $CUDA_VISIBLE_DEVICES.\"; false";
    let lab = solver_lab(script, script).with_env("MOCK_GPUS", 2);
    lab.run(RUN_SOLVER).says("sees 0,1.");
    lab.run(&format!("{RUN_SOLVER} --device 1")).says("sees 1.");
}

/// A program's GPUs work side by side, so its `gpu_time` is that of the busiest one and not their
/// sum.
#[test]
fn the_busiest_gpu_decides() {
    let idle_second = "gpu a:10:100000 at=0 gpu=1 b:10:1";
    let busy_second = "gpu a:10:100000 at=0 gpu=1 b:10:150000";
    assert_gpu_time(&solver_lab(idle_second, busy_second), 1.5e6);

    // The first GPU also has the mock's opening copy of 9 µs.
    let in_turn = "gpu a:10:100000 gpu=1 b:10:50000";
    assert_gpu_time(&solver_lab(in_turn, in_turn), 1.009e6);
}

#[test]
fn ranks_add_up_on_a_gpu_that_they_share_and_not_across_their_own() {
    // Each of two ranks works for 1 ms, and they do not overlap. The mock adds a copy of 9 µs.
    let work = "gpu at=$((PMI_RANK * 5000000)) k:10:100000";
    assert_gpu_time(&lab_with_launcher(work, "mpirun {executable}"), 2.009e6);
    let on_own_gpus = format!("MOCK_FIRST_GPU=$PMI_RANK {work}");
    assert_gpu_time(
        &lab_with_launcher(&on_own_gpus, "mpirun {executable}"),
        1.009e6,
    );
}

#[test]
fn a_rank_that_ran_untraced_leaves_the_gate_incomplete() {
    let lab = lab_with_launcher("gpu k:10:100000", "./hidden {executable}");
    // This launcher is not known as one, and its second rank loses the tracer's variables.
    lab.write_script(
        "hidden",
        "PMI_RANK=0 PMI_SIZE=2 \"$@\" && env -i PATH=\"$PATH\" \"$@\"",
    );
    lab.run(&format!("{RUN_SOLVER} --gate --budget 1ms"))
        .exits(3)
        .says("only 1 of 2 ranks were traced");
}

#[test]
fn a_wrapper_applies_when_the_program_runs_and_its_start_is_not_timed() {
    // The kernel takes twice as long behind the wrapper, which only the new cell is given.
    let script = "gpu k:10:${WRAPPED:-100000}";
    let lab = solver_lab(script, script);
    // Like a container, the wrapper is slow to start, and drops the folder and the environment.
    lab.write_script(
        "wrap",
        r#"sleep 2; cd /
        exec env -i PATH="$PATH" LD_LIBRARY_PATH="$LD_LIBRARY_PATH" WRAPPED=200000 "$@""#,
    );
    lab.run("build --offline -o bundle").exits(0);
    let mut manifest = lab.read_json("bundle/bundle.json");
    manifest["contents"]["programs"][0]["cells"]["new"]["wrapper"] = serde_json::json!(["./wrap"]);
    lab.write_json("bundle/bundle.json", &manifest);
    let report = lab.json_report("measure bundle --budget 1ms");
    assert_near(
        &comparison(&report, "solver/k", "device", "new")["ratio"],
        2.0,
        1e-6,
    );
    assert!(comparison(&report, "solver", "wall", "new")["cell_value"].as_f64() < Some(2e9));

    std::fs::remove_file(lab.path("wrap")).unwrap();
    lab.run("measure bundle")
        .says("this machine lacks the toolkit's wrapper, ./wrap");
}
