//! `bisect`: times and outputs on the double, figures and commands with real nvcc.

use serde_json::Value;

use crate::support::*;

const RELEASES: [&str; 6] = ["12.0", "12.2", "12.4", "12.6", "12.9", "13.0"];
const SUBJECT: &str = "bisect --only double/subject";

/// Each as "metric from→to", and then the releases that it could not tell apart.
fn steps(report: &Value) -> Vec<String> {
    let step = |step: &Value| {
        let [metric, from, to] = ["metric", "from", "to"].map(|key| step[key].as_str().unwrap());
        let untested = rows(step, "untested").iter().map(|name| format!(" {}?", name.as_str().unwrap()));
        format!("{metric} {from}→{to}{}", untested.collect::<String>())
    };
    rows(report, "steps").iter().map(step).collect()
}

fn set(mut lab: Lab, setting: &str, value: impl ToString, releases: &[&str]) -> Lab {
    for release in releases {
        lab = lab.with(&format!("DOUBLE_{setting}_{}", release.replace('.', "_")), value.to_string());
    }
    lab
}

#[test]
fn every_step_is_reported_with_its_size_and_a_chart() {
    let lab = set(Lab::double(&RELEASES, ""), "ENQUEUE", 1.2, &["12.4", "12.6"]);
    let lab = set(set(lab, "ENQUEUE", 1.8, &["12.9", "13.0"]), "DEVICE", 0.5, &["13.0"]);
    let report = lab.run("bisect -o result.json --gate --format json").exits(1).json();
    assert_eq!(steps(&report), ["enqueue 12.2→12.4", "enqueue 12.6→12.9", "device 12.9→13.0"]);
    assert_near(&report["steps"][1]["ratio"], 1.5, 0.01);
    assert_eq!(comparison(&report, "double/subject", "enqueue", "12.9")["baseline"], "12.6");
    let text =
        lab.run("report result.json").exits(0).says("double/subject enqueue gets worse at 12.6 → 12.9");
    assert!(text.says("██ ← worse").out.lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn ends_that_agree_stop_the_search_unless_all_are_asked_for() {
    let lab = set(Lab::double(&RELEASES, ""), "DEVICE", 2, &["12.4", "12.6"]);
    let line = format!("{SUBJECT} --metric device");
    lab.run(&format!("{line} --gate")).exits(0).says("do not differ").says("Not looked at: 12.2, 12.4");
    assert_eq!(steps(&lab.json(&format!("{line} --all"))), ["device 12.2→12.4", "device 12.6→12.9"]);
    lab.run(&format!("{line} --good 13.0 --bad 12.4 --toolkits ./12.4,./12.6,./12.9,./13.0"))
        .says("gets worse at 12.9 → 12.6")
        .says("So 12.9 fixed it.");
}

#[test]
fn a_release_that_does_not_build_or_crashes_widens_the_answer() {
    let lab = set(Lab::double(&RELEASES, ""), "DEVICE", 2, &RELEASES[3..]).with("DOUBLE_FAULT_12_6", "crash");
    let line = format!("{SUBJECT} --metric device --flags=-DBROKEN_IN=12.4 -o result.json");
    assert_eq!(steps(&lab.json(&line)), ["device 12.2→12.9 12.4? 12.6?"]);
    lab.run("report result.json").says("It may have come with 12.4, 12.6 or 12.9").says("broken on purpose");
    for flags in ["-DBROKEN_IN=13.0", "broken=-DBROKEN_IN=13.0"] {
        lab.run(&format!("{SUBJECT} --flags {flags}")).exits(4).says("could not both be tested");
    }
}

#[test]
fn a_wrong_result_is_bisected_and_does_not_hide_a_time() {
    let lab = set(Lab::double(&RELEASES, ""), "LAST_OUTPUT", 4, &RELEASES[2..]);
    let lab = set(lab, "DEVICE", 2, &["13.0"]);
    assert_eq!(steps(&lab.json(&format!("{SUBJECT} --metric wrong"))), ["output 12.2→12.4"]);
    lab.run(&format!("{SUBJECT} --metric Device")).says("at 12.9 → 13.0").says("Its output changes too");
    let racing = lab.with("DOUBLE_FAULT", "race");
    racing
        .run(&format!("{SUBJECT} --metric wrong"))
        .says("No step was confirmed")
        .says("differs from itself");
}

#[test]
fn a_bundle_is_searched_with_no_toolkit_and_its_gaps_are_named() {
    let lab = set(Lab::double(&["12.0", "12.2", "12.4", "12.6"], ""), "DEVICE", 2, &["12.4", "12.6"]);
    let ran = Ran::of(lab.tool(&format!("{SUBJECT} --metric device")).env("DOUBLE_GPUS", "0"));
    let said = ran.exits(0).says("bundle/cuda-compare bisect bundle --metric=device").err;
    let copy = said.lines().find_map(|line| line.trim().strip_prefix("scp ")).unwrap();
    succeed(&mut lab.command("cp", &copy.replace("GPU_MACHINE:", "")));
    succeed(&mut lab.command("rm", "-r 12.0 12.2 12.4 12.6 cache"));

    let line = "bisect bundle --good 12.0 --bad 12.6 --metric device --format json";
    let report = Ran::of(&mut lab.command(lab.path("bundle/cuda-compare"), line)).exits(0).json();
    assert_eq!(steps(&report), ["device 12.2→12.4 12.3?"]);
    lab.run("bisect bundle --good 12.0 --bad 13.0").exits(4).says("13.0 cannot be an end");
}

#[test]
fn mistakes_are_named() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("bisect --metric enqeue").exits(2).says("did you mean `enqueue`?");
    lab.run("bisect --toolkits ./12.4").exits(2).says("the two ends are one toolkit");
    lab.run("bisect --flags rdc").exits(2).says("neither flags nor the name of a flag set");
    lab.run("bisect --reduce=-G --toolkits ./12.4,./13.0").exits(2).says("under one toolkit");
    lab.run("bisect --good 12.4").exits(2).says("--bad");
}

/// Logs each run, and passes, fails or skips by the release of the nvcc that it finds.
fn scripted(cases: &str) -> Lab {
    let lab = Lab::double(&RELEASES, "");
    let release = r#"release=$(nvcc --version | sed 's/.*release \(.*\),.*/\1/')"#;
    let log = r#"test "$CUDA_HOME/bin/nvcc" = "$(command -v nvcc)" || exit 200; echo "$release" >>log"#;
    lab.write("check.sh", &format!("{release}\n{log}\necho noise\ncase $release in {cases} esac\n"));
    lab
}

#[test]
fn a_command_is_halved_with_the_exit_codes_of_git_bisect() {
    let lab = scripted("12.6) exit 125;; 12.9|13.0) exit 1;;");
    let report = lab.json("bisect --command 'sh check.sh' -o result.json");
    assert_eq!(steps(&report), ["command 12.4→12.9 12.6?"]);
    assert_eq!(
        lab.read("log").lines().collect::<Vec<_>>(),
        ["12.0", "13.0", "12.4", "12.6", "12.9", "12.4", "12.9"]
    );
    lab.run("report result.json").says("starts to fail").says("Not looked at: 12.2.");
    lab.run("bisect --command 'exit 1'").exits(0).says("The command fails at both ends.");
    lab.run("bisect --command 'exit 139'").exits(4).says("stops the search");
}

#[test]
fn a_search_that_is_killed_goes_on_from_where_it_was() {
    let lab = scripted(
        r#"12.4) test -e killed || { touch killed; kill -9 "$(cat "$TOOL")"; sleep 9; };; 12.6|12.9|13.0) exit 1;;"#,
    );
    let line = "bisect --command 'sh check.sh' --format json";
    assert_eq!(lab.run_to_be_signalled(line, "").status, None);
    let resumed = lab.run(line).exits(0).says("going on from an interrupted search");
    assert_eq!(steps(&resumed.json()), ["command 12.4→12.6"]);
    assert_eq!(lab.read("log").matches("13.0").count(), 1);
    lab.run(line).exits(0);
    assert_eq!(lab.read("log").matches("13.0").count(), 2, "a finished search is forgotten");
}

#[test]
fn a_toolkit_that_is_listed_twice_is_named_as_in_a_matrix() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_DEVICE_13_0", 1.2);
    let report = lab.json(&format!("{SUBJECT} --toolkits ./12.4,./12.4,./13.0"));
    assert_eq!(steps(&report), ["device 12.4-path2→13.0"]);
}

mod real_nvcc {
    use super::*;
    use crate::real_nvcc::hungry_when;

    const FIGURES: &str = "bisect kernels.cu --arch sm_90 --metric registers --threshold 50%";

    #[test]
    fn registers_that_jump_are_bisected_to_their_release_with_no_gpu() {
        let lab = hungry_when("__CUDACC_VER_MAJOR__ >= 13");
        let report = lab.json(&format!("{FIGURES} --good 12.9 --bad 13.0 -o result.json"));
        assert!(
            steps(&report).len() == 1 && steps(&report)[0].starts_with("registers 12.9→13.0"),
            "{report:#}"
        );
        assert_mentions(&report["steps"][0]["benchmark"], "hungry");
        lab.run("report result.json").says("hungry registers gets worse at 12.9 → 13.0");
        lab.run(&format!("{FIGURES} --toolkits 12.9,13.0 --only hungyr"))
            .exits(2)
            .says("did you mean `hungry`?");
    }

    #[test]
    fn registers_that_jump_and_recover_give_both_steps() {
        let lab = hungry_when("__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ > 4");
        let report = lab.json(&format!("{FIGURES} --toolkits 12.4,12.9,13.0 --all --only hungry"));
        assert_eq!(steps(&report), ["registers 12.4→12.9", "registers 12.9→13.0"]);
        assert_eq!([0, 1].map(|step| report["steps"][step]["worse"] == true), [true, false]);
    }

    #[test]
    fn flags_are_cut_down_to_those_that_matter() {
        let lab = hungry_when("defined(ONE) && defined(TWO)");
        let report = lab.json(&format!("{FIGURES} --toolkits 13.0 --reduce '-DONE -Xcompiler -O1 -D TWO'"));
        assert_eq!(steps(&report), ["registers no flags→-DONE -D TWO"]);
    }

    #[test]
    fn runtimes_are_offered_where_their_compilers_cannot_be_had() {
        Lab::real()
            .run("bisect --good 10.2 --bad 11.7 --only launch/empty")
            .exits(4)
            .says("add --compiler 12.");
    }
}
