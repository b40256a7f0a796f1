//! `bisect`: times and outputs on mocks, and figures and commands with real nvcc.

use serde_json::Value;

use crate::support::*;

const RELEASES: [&str; 6] = ["12.0", "12.2", "12.4", "12.6", "12.9", "13.0"];
const BISECT_SUBJECT: &str = "bisect --only mock/subject";

/// Describes each change that a bisection found as "metric from→to", so that a test can compare the
/// whole answer at once. Each release in between that could not be tested follows, with a question
/// mark.
fn steps(report: &Value) -> Vec<String> {
    let mut descriptions = Vec::new();
    for step in array(report, "steps") {
        let mut description = format!(
            "{} {}→{}",
            string(step, "metric"),
            string(step, "from"),
            string(step, "to")
        );
        for release in array(step, "untested") {
            description += &format!(" {}?", release.as_str().unwrap());
        }
        descriptions.push(description);
    }
    descriptions
}

/// Sets the mocks' variable `MOCK_{setting}` to `value` under each of these releases. That plants a
/// change for a bisection to find.
fn set_in_releases(mut lab: Lab, setting: &str, value: f64, releases: &[&str]) -> Lab {
    for release in releases {
        let variable = format!("MOCK_{setting}_{}", release.replace('.', "_"));
        lab = lab.with_env(&variable, value);
    }
    lab
}

/// A step is a change between two neighbouring releases. Three are planted, and `bisect` must not
/// stop at the first.
#[test]
fn every_step_is_reported_with_its_size_and_a_chart() {
    let lab = Lab::mock(&RELEASES).with_env("MOCK_DEVICE_13_0", 0.5);
    let lab = set_in_releases(lab, "ENQUEUE", 1.2, &["12.4", "12.6"]);
    let lab = set_in_releases(lab, "ENQUEUE", 1.8, &["12.9", "13.0"]);
    let report = lab
        .run("bisect -o result.json --gate --format json")
        .exits(1)
        .json();
    assert_eq!(
        steps(&report),
        ["enqueue 12.2→12.4", "enqueue 12.6→12.9", "device 12.9→13.0"]
    );
    assert_near(&report["steps"][1]["ratio"], 1.5, 0.01);
    assert_eq!(
        comparison(&report, "mock/subject", "enqueue", "12.9")["baseline"],
        "12.6"
    );
    let text = lab
        .run("report result.json")
        .exits(0)
        .says("mock/subject enqueue gets worse at 12.6 → 12.9")
        .says("██ ← worse")
        .stdout;
    assert!(text.lines().all(|line| line.chars().count() <= 100));
}

/// The slowdown comes in 12.4 and goes in 12.9, so the oldest and newest releases are equally fast,
/// and only `--all` finds it.
#[test]
fn ends_that_agree_stop_the_search_unless_all_are_asked_for() {
    let lab = set_in_releases(Lab::mock(&RELEASES), "DEVICE", 2.0, &["12.4", "12.6"]);
    let command = format!("{BISECT_SUBJECT} --metric device");
    lab.run(&format!("{command} --gate"))
        .exits(0)
        .says("do not differ")
        .says("Not looked at: 12.2, 12.4");
    assert_eq!(
        steps(&lab.json_report(&format!("{command} --all"))),
        ["device 12.2→12.4", "device 12.6→12.9"]
    );
    // With the newer release as the good end, the search runs backwards and finds the fix.
    lab.run(&format!(
        "{command} --good 13.0 --bad 12.4 --toolkits ./12.4,./12.6,./12.9,./13.0"
    ))
    .says("gets worse at 12.9 → 12.6")
    .says("So 12.9 fixed it.");
}

#[test]
fn a_release_that_does_not_build_or_crashes_widens_the_answer() {
    let lab = set_in_releases(Lab::mock(&RELEASES), "DEVICE", 2.0, &RELEASES[3..])
        .with_env("MOCK_FAULT_12_6", "crash");
    let command =
        format!("{BISECT_SUBJECT} --metric device --flags=-DBROKEN_IN=12.4 -o result.json");
    assert_eq!(
        steps(&lab.json_report(&command)),
        ["device 12.2→12.9 12.4? 12.6?"]
    );
    lab.run("report result.json")
        .says("It may have come with 12.4, 12.6 or 12.9")
        .says("broken on purpose");
    // If the broken release is an end of the range, there is nothing to search.
    for flags in ["-DBROKEN_IN=13.0", "broken=-DBROKEN_IN=13.0"] {
        lab.run(&format!("{BISECT_SUBJECT} --flags {flags}"))
            .exits(4)
            .says("could not both be tested");
    }
}

/// The output changes in 12.4, and the time doubles in 13.0. Each must be found by its own metric.
#[test]
fn a_wrong_result_is_bisected_and_does_not_hide_a_time() {
    let lab = set_in_releases(Lab::mock(&RELEASES), "LAST_OUTPUT", 4.0, &RELEASES[2..]);
    let lab = set_in_releases(lab, "DEVICE", 2.0, &["13.0"]);
    assert_eq!(
        steps(&lab.json_report(&format!("{BISECT_SUBJECT} --metric wrong"))),
        ["output 12.2→12.4"]
    );
    lab.run(&format!("{BISECT_SUBJECT} --metric Device"))
        .says("at 12.9 → 13.0")
        .says("Its output changes too");
    // An output that changes in every process cannot be put down to any release.
    let racing = lab.with_env("MOCK_FAULT", "race");
    racing
        .run(&format!("{BISECT_SUBJECT} --metric wrong"))
        .says("No step was confirmed")
        .says("differs from itself");
}

/// A bisection that is built on one machine must run on a GPU machine that has no nvcc. The bundle
/// lacks 12.3, so the answer must say that this release was not tested.
#[test]
fn a_bundle_is_searched_with_no_toolkit_and_its_gaps_are_named() {
    let lab = Lab::mock(&["12.0", "12.2", "12.4", "12.6"]);
    let lab = set_in_releases(lab, "DEVICE", 2.0, &["12.4", "12.6"]);
    let built = lab
        .run_without_gpu(&format!("{BISECT_SUBJECT} --metric device"))
        .exits(0)
        .says("bundle/cuda-compare bisect bundle --metric=device");

    // Follow the printed advice with `cp` for `scp`, and take away all that the GPU machine lacks.
    let scp_arguments = built
        .stderr
        .lines()
        .find_map(|line| line.trim().strip_prefix("scp "))
        .unwrap();
    lab.run_program("cp", &scp_arguments.replace("GPU_MACHINE:", ""));
    lab.run_program("rm", "-r 12.0 12.2 12.4 12.6 cache");

    let search = "bisect bundle --good 12.0 --bad 12.6 --metric device --format json";
    let report = Outcome::of(&mut lab.command(lab.path("bundle/cuda-compare"), search))
        .exits(0)
        .json();
    assert_eq!(steps(&report), ["device 12.2→12.4 12.3?"]);
    lab.run("bisect bundle --good 12.0 --bad 13.0")
        .exits(4)
        .says("13.0 cannot be an end");
}

/// Each misuse of `bisect` exits with the status for bad input, and says what is wrong.
#[test]
fn mistakes_are_named() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("bisect --metric enqeue")
        .exits(2)
        .says("did you mean `enqueue`?");
    lab.run("bisect --toolkits ./12.4")
        .exits(2)
        .says("the two ends are one toolkit");
    lab.run("bisect --flags rdc")
        .exits(2)
        .says("neither flags nor the name of a flag set");
    lab.run("bisect --reduce=-G --toolkits ./12.4,./13.0")
        .exits(2)
        .says("under one toolkit");
    lab.run("bisect --good 12.4").exits(2).says("--bad");
}

/// Makes a lab with a script `check.sh` for `bisect --command`. The script adds the release of the
/// nvcc on its `PATH` to `log`, and then runs `cases`, which are arms of a shell `case` on that
/// release. It stops the search if `CUDA_HOME` is not that nvcc's.
fn lab_with_check_script(cases: &str) -> Lab {
    let lab = Lab::mock(&RELEASES);
    let script = format!(
        r#"release=$(nvcc --version | sed 's/.*release \(.*\),.*/\1/')
        test "$CUDA_HOME/bin/nvcc" = "$(command -v nvcc)" || exit 200
        echo "$release" >>log
        echo noise
        case $release in {cases} esac
        "#
    );
    lab.write("check.sh", &script);
    lab
}

/// As in `git bisect run`, 0 is good, 1 is bad, 125 is untestable, and a status above 127 stops the
/// search.
#[test]
fn a_command_is_halved_with_the_exit_codes_of_git_bisect() {
    let lab = lab_with_check_script("12.6) exit 125;; 12.9|13.0) exit 1;;");
    let report = lab.json_report("bisect --command 'sh check.sh' -o result.json");
    assert_eq!(steps(&report), ["command 12.4→12.9 12.6?"]);
    // The ends run first. The last two runs confirm the pair that was found.
    assert_eq!(
        lab.read("log").lines().collect::<Vec<_>>(),
        ["12.0", "13.0", "12.4", "12.6", "12.9", "12.4", "12.9"]
    );
    lab.run("report result.json")
        .says("starts to fail")
        .says("Not looked at: 12.2.");
    lab.run("bisect --command 'exit 1'")
        .exits(0)
        .says("The command fails at both ends.");
    lab.run("bisect --command 'exit 139'")
        .exits(4)
        .says("stops the search");
}

#[test]
fn a_search_that_is_killed_goes_on_from_where_it_was() {
    // The first time that the script meets 12.4, it kills cuda-compare.
    let lab = lab_with_check_script(
        r#"12.4) test -e killed || { touch killed; kill -9 "$(cat "$TOOL")"; sleep 9; };;
        12.6|12.9|13.0) exit 1;;"#,
    );
    let command = "bisect --command 'sh check.sh' --format json";
    assert_eq!(lab.run_with_pid_file(command, "").status, None);
    let resumed = lab
        .run(command)
        .exits(0)
        .says("going on from an interrupted search");
    assert_eq!(steps(&resumed.json()), ["command 12.4→12.6"]);
    assert_eq!(lab.read("log").matches("13.0").count(), 1);
    lab.run(command).exits(0);
    assert_eq!(
        lab.read("log").matches("13.0").count(),
        2,
        "a finished search is forgotten"
    );
}

#[test]
fn a_toolkit_that_is_listed_twice_is_named_as_in_a_matrix() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.2);
    let report = lab.json_report(&format!("{BISECT_SUBJECT} --toolkits ./12.4,./12.4,./13.0"));
    assert_eq!(steps(&report), ["device 12.4-path2→13.0"]);
}

mod real_nvcc {
    use super::*;
    use crate::real_nvcc::lab_hungry_when;

    const BISECT_REGISTERS: &str =
        "bisect kernels.cu --arch sm_90 --metric registers --threshold 50%";

    #[test]
    fn registers_that_jump_are_bisected_to_their_release_with_no_gpu() {
        let lab = lab_hungry_when("__CUDACC_VER_MAJOR__ >= 13");
        let report = lab.json_report(&format!(
            "{BISECT_REGISTERS} --good 12.9 --bad 13.0 -o result.json"
        ));
        let steps = steps(&report);
        assert_eq!(steps.len(), 1, "{report:#}");
        assert!(steps[0].starts_with("registers 12.9→13.0"), "{report:#}");
        assert_mentions(&report["steps"][0]["benchmark"], "hungry");
        lab.run("report result.json")
            .says("hungry registers gets worse at 12.9 → 13.0");
        lab.run(&format!(
            "{BISECT_REGISTERS} --toolkits 12.9,13.0 --only hungyr"
        ))
        .exits(2)
        .says("did you mean `hungry`?");
    }

    #[test]
    fn registers_that_jump_and_recover_give_both_steps() {
        let lab = lab_hungry_when("__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ > 4");
        let report = lab.json_report(&format!(
            "{BISECT_REGISTERS} --toolkits 12.4,12.9,13.0 --all --only hungry"
        ));
        assert_eq!(
            steps(&report),
            ["registers 12.4→12.9", "registers 12.9→13.0"]
        );
        assert_eq!(report["steps"][0]["worse"], true);
        assert_ne!(report["steps"][1]["worse"], true);
    }

    /// The kernel needs more registers only with both macros, so `--reduce` must keep those two
    /// flags and drop the third.
    #[test]
    fn flags_are_cut_down_to_those_that_matter() {
        let lab = lab_hungry_when("defined(ONE) && defined(TWO)");
        let report = lab.json_report(&format!(
            "{BISECT_REGISTERS} --toolkits 13.0 --reduce '-DONE -Xcompiler -O1 -D TWO'"
        ));
        assert_eq!(steps(&report), ["registers no flags→-DONE -D TWO"]);
    }

    /// These old releases of nvcc cannot be fetched, so the error suggests bisecting their runtimes
    /// under one newer compiler.
    #[test]
    fn runtimes_are_offered_where_their_compilers_cannot_be_had() {
        Lab::real()
            .run("bisect --good 10.2 --bad 11.7 --only launch/empty")
            .exits(4)
            .says("add --compiler 12.");
    }
}
