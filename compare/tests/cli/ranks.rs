//! Programs that use several GPUs, several ranks, or a toolkit's wrapper.

use crate::support::*;
use crate::tracing::{RUN, lab};

fn gpu_time(lab: &Lab) -> f64 {
    let report = lab.json(&format!("{RUN} --budget 1ms"));
    comparison(&report, "solver", "gpu_time", "new")["cell_value"].as_f64().unwrap()
}

/// Its launcher passes on none of the tool's variables, as Open MPI does to other machines.
fn launched(script: &str, run: &str) -> Lab {
    let lab = lab(script, script, &format!("run = '{run}'"));
    let rank = |rank| {
        format!("env -i PATH=\"$PATH\" LD_LIBRARY_PATH=\"$HOME/..\" PMI_RANK={rank} PMI_SIZE=2 \"$@\"")
    };
    lab.write("home/.keep", "");
    lab.write_script("mpirun", &format!("{} && {}", rank(0), rank(1)));
    lab
}

#[test]
fn a_program_sees_the_users_gpus_unless_one_is_chosen() {
    let script = "gpu k:1:9000; echo \"sees $CUDA_VISIBLE_DEVICES.\"; false";
    let lab = lab(script, script, "").with("DOUBLE_GPUS", 2);
    lab.run(RUN).says("sees 0,1.");
    lab.run(&format!("{RUN} --device 1")).says("sees 1.");
}

#[test]
fn the_busiest_gpu_decides() {
    let two = |second| format!("gpu a:10:100000 at=0 gpu=1 b:10:{second}");
    assert!((gpu_time(&lab(&two(1), &two(150_000), "")) - 1.5e6).abs() < 1.0);
    let in_turn = "gpu a:10:100000 gpu=1 b:10:50000";
    assert!((gpu_time(&lab(in_turn, in_turn, "")) - 1.009e6).abs() < 1.0);
}

#[test]
fn ranks_add_up_on_a_gpu_that_they_share_and_not_across_their_own() {
    let work = "gpu at=$((PMI_RANK * 5000000)) k:10:100000";
    assert!((gpu_time(&launched(work, "mpirun {executable}")) - 2.009e6).abs() < 1.0);
    let apart = format!("DOUBLE_FIRST_GPU=$PMI_RANK {work}");
    assert!((gpu_time(&launched(&apart, "mpirun {executable}")) - 1.009e6).abs() < 1.0);
}

#[test]
fn a_rank_that_ran_untraced_leaves_the_gate_incomplete() {
    let lab = launched("gpu k:10:100000", "./hidden {executable}");
    lab.write_script("hidden", "PMI_RANK=0 PMI_SIZE=2 \"$@\" && env -i PATH=\"$PATH\" \"$@\"");
    lab.run(&format!("{RUN} --gate --budget 1ms")).exits(3).says("only 1 of 2 ranks were traced");
}

#[test]
fn a_wrapper_applies_when_the_program_runs_and_its_start_is_not_timed() {
    let script = "gpu k:10:${WRAPPED:-100000}";
    let lab = lab(script, script, "");
    lab.write_script("wrap", "sleep 2; cd /; exec env -i PATH=\"$PATH\" LD_LIBRARY_PATH=\"$LD_LIBRARY_PATH\" WRAPPED=200000 \"$@\"");
    lab.run("build --offline -o bundle").exits(0);
    let mut manifest = lab.read_json("bundle/bundle.json");
    manifest["contents"]["programs"][0]["cells"]["new"]["wrapper"] = ["./wrap"][..].into();
    lab.write("bundle/bundle.json", &manifest.to_string());
    let report = lab.json("measure bundle --budget 1ms");
    assert_near(&comparison(&report, "solver/k", "device", "new")["ratio"], 2.0, 1e-6);
    assert!(comparison(&report, "solver", "wall", "new")["cell_value"].as_f64() < Some(2e9));

    std::fs::remove_file(lab.path("wrap")).unwrap();
    lab.run("measure bundle").says("this machine lacks the toolkit's wrapper, ./wrap");
}
