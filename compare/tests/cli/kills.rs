//! Commands are killed outright at random points, and nothing may be lost, half-written or passed.
//! These tests take minutes: `cargo test kills:: -- --ignored`.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::*;

const KILLS: usize = 40;

/// Starts cuda-compare as the leader of a new process group, and discards what it prints. A test
/// can then kill it together with its children, and not itself.
fn start_in_own_group(lab: &Lab, arguments: &str) -> Child {
    lab.cuda_compare(arguments)
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Runs a command again and again, until it has been killed [`KILLS`] times at random moments.
/// Every other kill takes its children too. `prepare` is called before each run with the number of
/// kills so far, and `check` examines what each run has left. This shows that no moment of death
/// leaves a half-written file or a false pass.
fn kill_often(lab: &Lab, arguments: &str, prepare: impl Fn(usize), check: impl Fn()) {
    // An undisturbed run shows over how long to spread the kills.
    prepare(0);
    let started = Instant::now();
    start_in_own_group(lab, arguments).wait().unwrap();
    let mut duration = started.elapsed();

    let mut rng = fastrand::Rng::with_seed(1);
    let mut kills = 0;
    while kills < KILLS {
        prepare(kills);
        let mut child = start_in_own_group(lab, arguments);
        std::thread::sleep(duration.mul_f64(rng.f64()));
        // The command may have ended already, so a failure to kill it is no error.
        let pid = Pid::from_child(&child);
        if kills % 2 == 0 {
            let _ = kill_process_group(pid, Signal::KILL);
        } else {
            let _ = kill_process(pid, Signal::KILL);
        }
        let was_killed = child.wait().unwrap().code().is_none();
        if was_killed {
            kills += 1;
        } else {
            // It ended before the kill, so later kills come sooner.
            duration = duration.mul_f64(0.95);
        }
        check();
    }
}

#[test]
#[ignore = "slow"]
fn a_killed_measurement_never_passes_a_slowdown_and_can_be_resumed() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.05);
    lab.run("build -o bundle").exits(0);
    let measure = "measure bundle --gate -o result.json";
    lab.run(measure).exits(1);
    let check = || {
        let status = lab.run("report result.json --gate").status;
        assert!(matches!(status, Some(1 | 3)));
        lab.run(&format!("{measure} --resume")).exits(1);
    };
    kill_often(&lab, measure, |_| {}, check);
}

mod real_nvcc {
    use super::*;
    use crate::real_nvcc::remedies::{
        CROWDED_MATRIX, SOLVER_SOURCE, build_remedy_bundle, simulator_lab,
    };
    use crate::real_nvcc::verifying::{OF_13, two_toolkits};

    #[test]
    #[ignore = "slow"]
    fn a_killed_build_leaves_a_whole_bundle_and_an_untouched_checkout() {
        let lab = simulator_lab(CROWDED_MATRIX, SOLVER_SOURCE);
        let build = "build --arch sm_90 --commits HEAD,. -o bundle";
        lab.commit("project", "Start");
        lab.run(build).exits(0);
        // Each build gets a source that no cache has seen.
        let edit_source = |kills| {
            let source = format!("{SOLVER_SOURCE}int edit{kills}_{};", fastrand::u32(..));
            lab.write("project/my solver.cu", &source);
        };
        let check = || {
            // One cell of this matrix spills, and only a whole bundle can show that.
            lab.run("explain bundle").exits(0).says("spills");
            assert_eq!(
                lab.git("-C project status --porcelain"),
                r#"M "my solver.cu""#
            );
        };
        kill_often(&lab, build, edit_source, check);
        lab.run(build).exits(0);
    }

    #[test]
    #[ignore = "slow"]
    fn a_killed_check_never_passes_a_wrong_kernel() {
        let lab = two_toolkits("", "").with_env("MOCK_IS_WRONG", OF_13);
        lab.run("build -o bundle").exits(0);
        let verify = "verify bundle --gate -o result.json";
        lab.run(verify).exits(1);
        let check = || {
            lab.run("report result.json --gate").exits(1);
        };
        kill_often(&lab, verify, |_| {}, check);
        lab.run(verify).exits(1);
    }

    #[test]
    #[ignore = "slow"]
    fn a_killed_search_for_blockers_leaves_the_project_as_it_was_and_hides_none() {
        let lab = Lab::real();
        let example = in_repository("examples/tutorial");
        lab.run_shell(&format!("cp -r '{example}' project"));
        lab.commit("project", "Start");
        let readiness = "readiness project --arch sm_90";
        let check = || assert_eq!(lab.git("-C project status --porcelain"), "");
        kill_often(&lab, readiness, |_| {}, check);
        lab.run(readiness).exits(1).says("2 blockers");
    }

    /// Kills `remedy` with these options again and again. Each time, the patch must still apply,
    /// and no capture that is left may be open to other users.
    fn kill_remedy_often(options: &str) {
        let lab = simulator_lab(CROWDED_MATRIX, SOLVER_SOURCE);
        let bundle = build_remedy_bundle(&lab);
        let lab = lab.with_env_path("CUDA_COMPARE_CACHE", "cache");
        let remedy = format!("remedy {bundle} --offline -o remedy.patch {options}");
        lab.run(&remedy).exits(0);
        let check = || {
            lab.git("apply --check --directory=project remedy.patch");
            let open_to_others =
                lab.run_program("find", "cache/captures -mindepth 1 -maxdepth 1 -perm /077");
            assert_eq!(open_to_others, "");
        };
        kill_often(&lab, &remedy, |_| {}, check);
        lab.run(&remedy).exits(0).says("Found a remedy");
        lab.run("cache clear").exits(0);
        assert!(!lab.path("cache/captures").exists());
    }

    #[test]
    #[ignore = "slow"]
    fn a_killed_capture_leaves_a_whole_patch_and_exposes_no_data() {
        kill_remedy_often("--only hungry --cell 13.0/crowded");
    }

    #[test]
    #[ignore = "slow"]
    fn a_killed_remedy_leaves_a_whole_patch_and_exposes_no_data() {
        kill_remedy_often("");
    }
}

mod real_wheels {
    use super::*;
    use crate::scripts::real_wheels::{RUNTIME, lab_with_runtime_wheel};

    #[test]
    #[ignore = "slow"]
    fn a_killed_installation_leaves_no_half_made_python_environment() {
        let new = format!("new = {{ from = 'old', install = ['{RUNTIME}==12.8.90'] }}");
        let Some(lab) = lab_with_runtime_wheel(&new) else {
            return;
        };
        let clear_environments = |_| {
            lab.run("cache clear python");
        };
        let check = || {
            // The script is slower with the new runtime, so a failed gate shows that both work.
            lab.run("run project --gate --budget 1ms")
                .exits(1)
                .says(&format!("12.4.127 of {RUNTIME} → 12.8.90"));
        };
        kill_often(&lab, "build project -o bundle", clear_environments, check);
    }
}
