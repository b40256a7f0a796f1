//! Traced runs that start side by side, and are each held until their turn on the GPU.

mod kills;
mod unfit;

use std::fs;

use itertools::Itertools;
use serde_json::Value;

use crate::support::*;

/// Makes a lab whose script has this `body`, and runs in the cells `old/here` and `new/here`. The
/// body may use all of `tests/mock/mock_script.py`. Up to 15 runs may start at once.
fn slow_script_lab(body: &str) -> Lab {
    let lab = Lab::mock(&[]).with_mock_program();
    lab.add_mock("libgpu.so");
    let parts = read_from_repository("compare/tests/mock/mock_script.py");
    lab.write("project/mock_script.py", &parts);
    let script = format!("from mock_script import *\n{body}\nmark('end')\n");
    lab.write("project/train.py", &script);
    lab.write(
        "project/matrix.toml",
        "[python]\nhere = 'python3'\n\
         [env]\nold = {}\nnew = { NEW = '1' }\n\
         [[programs]]\nname = 'train'\nrun = 'python train.py'\nverify = false\n",
    );
    fs::create_dir(lab.path("events")).unwrap();
    lab.with_env_path("EVENTS", "events")
        .with_env("CUDA_COMPARE_RUNS_AT_ONCE", 15)
}

/// Something that a run of the script has marked.
#[derive(Debug)]
struct Event {
    process: u32,
    /// `held`, `traced` or `plain`.
    kind: String,
    cell: String,
    name: String,
}

/// All that the runs in a lab have marked, in the order in which it happened.
fn events(lab: &Lab) -> Vec<Event> {
    let entries = lab.path("events").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut events = Vec::new();
    for file_name in names.sorted() {
        let (_, process, kind, cell, name) = file_name.split(' ').collect_tuple().unwrap();
        events.push(Event {
            process: process.parse().unwrap(),
            kind: kind.into(),
            cell: cell.into(),
            name: name.into(),
        });
    }
    events
}

/// How many runs of this kind have marked the event with this name.
fn count_events(lab: &Lab, kind: &str, name: &str) -> usize {
    let is_wanted = |event: &&Event| event.kind == kind && event.name == name;
    events(lab).iter().filter(is_wanted).count()
}

/// The most held runs that had started at any moment, and had not yet got their contexts.
fn most_waiting(lab: &Lab) -> usize {
    let mut waiting = 0;
    let mut most = 0;
    for event in events(lab).iter().filter(|event| event.kind == "held") {
        match event.name.as_str() {
            "start" => waiting += 1,
            "context" => waiting -= 1,
            _ => {}
        }
        most = most.max(waiting);
    }
    most
}

/// Asserts that from each run's context to its end, no other run marked anything.
#[track_caller]
fn assert_each_run_is_timed_alone(lab: &Lab) {
    let mut timed = None;
    for event in events(lab) {
        if let Some(process) = timed {
            assert_eq!(event.process, process, "{event:?}");
        }
        match event.name.as_str() {
            "context" => timed = Some(event.process),
            "end" => timed = None,
            _ => {}
        }
    }
}

/// Runs the gate, expects this status, and returns the report. The result is left in `result.json`.
#[track_caller]
fn gate(lab: &Lab, status: i32) -> Value {
    lab.run("run project --offline --gate --format json -o result.json")
        .exits(status)
        .json()
}

/// The rounds of a lab's result in which a metric of the script came from held runs.
fn held_rounds(lab: &Lab, metric: &str) -> Vec<u64> {
    let result = lab.read_json("result.json");
    let series = &result["runs"][0]["benchmarks"]["train"]["metrics"][metric];
    array(series, "blocks")
        .iter()
        .filter(|block| block["held"] == true)
        .map(|block| block["round"].as_u64().unwrap())
        .collect()
}

/// The steady kernel keeps the totals the same. A slower total would end the rounds after two.
#[test]
fn five_rounds_start_at_once_take_turns_and_find_a_slowdown() {
    let lab = slow_script_lab(
        "print('working in', os.getcwd())\n\
         start_up()\n\
         gpu('steady:10:5000000 k:10:' + ('110000' if NEW else '100000'))",
    );
    let report = gate(&lab, 1);
    let kernel = comparison(&report, "train/k", "device", "new/here");
    assert_eq!(kernel["verdict"], "slower");
    assert_near(&kernel["ratio"], 1.1, 0.001);
    // Each held run has a folder of its own, which must not make the printed path vary.
    assert!(
        !report["programs"][0]["unjudged"]
            .to_string()
            .contains("working in")
    );

    assert_eq!(held_rounds(&lab, "gpu_time"), [2, 3, 4, 5, 6]);
    assert!(held_rounds(&lab, "cold").is_empty());
    assert_eq!(most_waiting(&lab), 15);
    assert_each_run_is_timed_alone(&lab);
    // No run was started in vain, and each round has one run of the new cell.
    assert_eq!(count_events(&lab, "held", "start"), 15);
    let turns = events(&lab)
        .into_iter()
        .filter(|event| event.kind == "held" && event.name == "end");
    for round in &turns.chunks(3) {
        assert_eq!(round.filter(|event| event.cell == "new").count(), 1);
    }
}

/// NVRTC's cache depends on PWD, if that leads to the working folder. The driver adds to its own
/// cache in every run.
#[test]
fn held_runs_share_one_pwd_stay_in_their_folders_and_may_write_to_the_drivers_cache() {
    let lab = slow_script_lab(
        "early = os.getcwd()\n\
         start_up()\n\
         getenv = ctypes.CDLL(None).getenv\n\
         getenv.restype = ctypes.c_char_p\n\
         pwd = getenv(b'PWD').decode()\n\
         mark('in-' + os.path.basename(pwd))\n\
         assert os.path.samefile(pwd, '.') and os.getcwd() == early\n\
         os.makedirs(os.environ['CUDA_CACHE_PATH'], exist_ok=True)\n\
         open(os.environ['CUDA_CACHE_PATH'] + '/index', 'w').close()\n\
         gpu('k:10:100000')",
    );
    gate(&lab, 0);
    assert_eq!(count_events(&lab, "held", "in-run"), 15);
    assert_eq!(most_waiting(&lab), 15);
}

/// A thread and a forked worker each mark an event every 20 ms. If either went on while its run was
/// held, that would show within another run's turn.
#[test]
fn threads_and_workers_that_start_before_the_context_wait_with_their_run() {
    let lab = slow_script_lab(
        "import threading\n\
         def tick():\n    while True: time.sleep(0.02); mark('tick')\n\
         os.fork() or tick()\n\
         threading.Thread(target=tick, daemon=True).start()\n\
         start_up()\n\
         time.sleep(0.1)\n\
         gpu('k:10:100000')",
    );
    gate(&lab, 0);
    assert_eq!(held_rounds(&lab, "span"), [2, 3, 4, 5, 6]);
    assert!(count_events(&lab, "held", "tick") > 15);
    assert_each_run_is_timed_alone(&lab);
}

#[test]
fn no_more_runs_wait_than_are_allowed_and_each_has_its_own_files() {
    let lab = slow_script_lab(
        "open('input', 'w').write('110000' if NEW else '100000')\n\
         start_up()\n\
         gpu('steady:10:5000000 k:10:' + open('input').read())",
    )
    .with_env("CUDA_COMPARE_RUNS_AT_ONCE", 2);
    let report = gate(&lab, 1);
    assert_eq!(most_waiting(&lab), 2);
    assert_eq!(held_rounds(&lab, "gpu_time"), [2, 3, 4, 5, 6]);
    assert_each_run_is_timed_alone(&lab);
    let kernel = comparison(&report, "train/k", "device", "new/here");
    assert_near(&kernel["low"], 1.1, 0.001);
}

/// The script prints a time that would be far longer in a run that was held.
#[test]
fn printed_figures_come_from_plain_runs_beside_which_no_run_waits() {
    let lab = slow_script_lab(
        "start_up()\n\
         gpu('k:10:100000')\n\
         print('took', 900 if IS_HELD else 12 if NEW else 10, 'ms')",
    );
    lab.append(
        "project/matrix.toml",
        r"figures = [{ name = 'took', pattern = 'took (\d+)', unit = 'ms' }]",
    );
    let report = gate(&lab, 1);
    let figure = comparison(&report, "train", "took", "new/here");
    assert_near(&figure["ratio"], 1.2, 0.001);
    assert_eq!(figure["verdict"], "slower");
    assert_eq!(held_rounds(&lab, "span"), [2, 3, 4, 5, 6]);
    assert_eq!(most_waiting(&lab), 3);
    assert_each_run_is_timed_alone(&lab);
}

/// Runs the gate on a compiled program that starts slowly, whose versions end with these commands.
/// The first plain run of the version `stalled` takes 2 s longer, as with a cold disk cache.
fn gate_on_slow_program(old_ending: &str, new_ending: &str, stalled: &str) -> Outcome {
    let script = |version: &str, ending: &str| {
        format!(
            "sleep 0.55; gpu a:100:100000\n\
             if [ -z \"$CUDA_COMPARE_TRACE\" ] && [ {version} = {stalled} ] && mkfifo \"$STALLED\" 2>/dev/null\n\
             then sleep 2; fi\n\
             {ending}"
        )
    };
    solver_lab(&script("old", old_ending), &script("new", new_ending))
        .with_env("CUDA_COMPARE_RUNS_AT_ONCE", 15)
        .with_env_path("STALLED", "stalled")
        .run("run --offline --gate --budget 10m --threshold wall=60% --format json")
}

#[test]
fn plain_runs_are_put_off_and_one_of_them_cannot_fail_the_gate() {
    let report = gate_on_slow_program("", "", "new").exits(0).json();
    let rounds = |metric| comparison(&report, "solver", metric, "new")["rounds"].as_u64();
    assert_eq!(rounds("gpu_time"), Some(6));
    assert!(rounds("wall") >= Some(4));
}

#[test]
fn a_loss_that_only_plain_runs_show_still_fails_the_gate() {
    let report = gate_on_slow_program("", "sleep 1.2", "none")
        .exits(1)
        .json();
    assert_eq!(solver_wall_time(&report)["verdict"], "slower");
}

/// The last of the 15 held runs waits for over 6 s.
#[test]
fn the_wait_for_a_turn_does_not_count_against_the_time_out() {
    let lab = slow_script_lab("start_up()\ntime.sleep(0.45 * IS_HELD)\ngpu('k:10:100000')");
    lab.append("project/matrix.toml", "timeout = '6s'");
    gate(&lab, 0);
    assert_eq!(held_rounds(&lab, "span"), [2, 3, 4, 5, 6]);
    assert_eq!(count_events(&lab, "held", "start"), 15);
}

#[test]
fn a_wrong_result_that_only_one_held_run_prints_fails_the_gate() {
    let lab = slow_script_lab(
        "start_up()\n\
         gpu('k:10:100000')\n\
         print('sum', 7 if IS_HELD and NEW and is_first('fault') else 5)",
    );
    let report = gate(&lab, 1);
    assert_eq!(
        comparison(&report, "train", "gpu_time", "new/here")["verdict"],
        "wrong"
    );
}

/// A program that crashes now and then must not be excused because its run was held.
#[test]
fn a_crash_that_holding_does_not_bring_about_again_keeps_the_gate_from_passing() {
    let crash = "IS_HELD and NEW and is_first('crash') and os.abort()";
    for body in [
        format!("{crash}\nstart_up()"),
        format!("start_up()\n{crash}"),
    ] {
        let lab = slow_script_lab(&format!("{body}\ngpu('k:10:100000')"));
        lab.run("run project --offline --gate")
            .exits(3)
            .says("SIGABRT");
    }
}

#[test]
fn a_number_of_runs_that_is_none_is_refused() {
    slow_script_lab("start_up()")
        .with_env("CUDA_COMPARE_RUNS_AT_ONCE", "many")
        .run("run project --offline")
        .exits(2)
        .says("CUDA_COMPARE_RUNS_AT_ONCE is `many`; give a number from 1");
}

/// The tracer can see such an end only if it is preloaded, as the survey's own library is.
#[test]
fn a_surveyed_run_that_skips_its_exit_handlers_keeps_its_trace() {
    let lab = slow_script_lab("start_up()\ngpu('k:10:100000 _exit')");
    let report = lab.json_report("run project --offline --budget 1ms");
    let total = comparison(&report, "train", "gpu_time", "new/here");
    assert_near(&total["cell_value"], 1_018_000.0, 1.0);
}
