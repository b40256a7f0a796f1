//! What a script's runs need not do twice.

use super::*;

/// Makes a lab whose script imports the module `library` from an environment of the user's, which
/// both cells have. Each time that it is compiled, a line is added to the file `compiled`, and that
/// takes `SECONDS_TO_COMPILE`. Returns the environment's `site-packages` too.
fn lab_with_library() -> (Lab, String) {
    let lab = script_lab("['k:1:9000']").with_env_path("COMPILED", "compiled");
    let site = lab.add_venv("venv");
    lab.write(&format!("{site}/library.py"), "ANSWER = 1\n");
    lab.write("compiled", "");
    lab.replace_in("project/matrix.toml", "'python3'", "'../venv'");
    run_before_launching(
        &lab,
        "def note(event, arguments):\n    \
             if event == 'compile' and str(arguments[1]).endswith('library.py'):\n        \
                 print(arguments[1], file=open(os.environ['COMPILED'], 'a'))\n        \
                 time.sleep(int(os.environ.get('SECONDS_TO_COMPILE', 0)))\n\
         sys.addaudithook(note)\n\
         import library\n\
         assert library.ANSWER == int(os.environ.get('ANSWER', 1))",
    );
    (lab, site)
}

#[test]
fn an_environments_bytecode_is_used_unless_its_source_has_changed() {
    let (lab, site) = lab_with_library();
    lab.run_program("venv/bin/python", "-c 'import library'");
    lab.run("run project --offline --gate").exits(0);
    assert_eq!(lab.read("compiled"), "");

    lab.write(&format!("{site}/library.py"), "ANSWER = 22\n");
    let lab = lab.with_env("ANSWER", 22);
    lab.run("run project --offline --gate").exits(0);
    assert_eq!(lab.read("compiled").lines().count(), 1);
}

#[test]
fn bytecode_is_compiled_once_for_all_cells_outside_the_environment_and_is_not_in_cold() {
    let (lab, _) = lab_with_library();
    let lab = lab.with_env("SECONDS_TO_COMPILE", 6);
    let before = lab.snapshot("venv");
    let report = lab.json_report("run project --offline --gate");
    assert_eq!(lab.read("compiled").lines().count(), 1);
    assert_eq!(lab.snapshot("venv"), before);
    let cold = comparison(&report, "train", "cold", "new/here");
    for side in ["baseline_value", "cell_value"] {
        assert!(cold[side].as_f64() < Some(6e9), "{cold}");
    }
}

/// Each cell writes a module of the same path, size and time, which is all that Python checks.
#[test]
fn cells_never_share_the_bytecode_of_the_projects_own_modules() {
    let lab = script_lab("[f'k:5:{setting.TIME}']");
    run_before_launching(
        &lab,
        "pathlib.Path('setting.py').write_text('TIME = 200000' if slow else 'TIME = 100000')\n\
         os.utime('setting.py', (1, 1))\n\
         import setting",
    );
    let report = lab
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();
    assert_near(
        &comparison(&report, "train/k", "device", "new/here")["ratio"],
        2.0,
        0.001,
    );
}

#[test]
fn the_control_gets_a_first_run_only_if_there_are_caches_to_fill() {
    let fill = "os.makedirs(os.environ['TRITON_CACHE_DIR'], exist_ok=True)\n\
                pathlib.Path(os.environ['TRITON_CACHE_DIR'], 'kernel').touch()";
    for (code, first_runs) in [("", 2), (fill, 3)] {
        let lab = script_lab("['k:1:9000']");
        run_before_launching(&lab, code);
        lab.run("run project --offline --budget 1ms -o result.json")
            .exits(0);
        let result = lab.read_json("result.json");
        let cold = &result["runs"][0]["benchmarks"]["train"]["metrics"]["cold"]["blocks"][0];
        assert_eq!(cold["turns"].as_object().unwrap().len(), first_runs);
    }
}

/// A traced run fails unless it finds what a first run has cached.
#[test]
fn the_control_gets_a_copy_of_its_cells_compiled_code() {
    let lab = script_lab("['k:1:9000']");
    run_before_launching(
        &lab,
        "cached = pathlib.Path(os.environ['CUDA_CACHE_PATH'], '0', 'kernel')\n\
         assert cached.exists() or 'CUDA_COMPARE_TRACE' not in os.environ\n\
         cached.parent.mkdir(parents=True, exist_ok=True)\n\
         cached.touch()",
    );
    let report = lab.json_report("run project --offline --gate -o result.json");
    assert_eq!(report["gate"]["outcome"], "pass");
    let result = lab.read_json("result.json");
    let cold = &result["runs"][0]["benchmarks"]["train"]["metrics"]["cold"]["blocks"][0];
    assert_eq!(cold["turns"].as_object().unwrap().len(), 2);
}

/// The new cell's idle time swings by 4%. Thirteen rounds could show that to be the same, but six
/// rule out a slowdown of 10%.
#[test]
fn a_scripts_rounds_end_once_its_bounds_hold() {
    let idle = "f'at={10**7 + slow * [-400000, 400000][run % 2]}'";
    let lab = with_run_counter(script_lab(&format!("[{idle}, 'k:1:100000']")));
    let report = lab.json_report("run project --offline --gate");
    let span = comparison(&report, "train", "span", "new/here");
    assert_eq!(span["verdict"], "undecided");
    assert_eq!(span["rounds"], 6);
}

#[test]
fn a_script_gets_no_runs_that_decide_nothing() {
    // It has a first run, and is then only traced. A slower one needs two rounds, and a run in which
    // its kernel's code is read.
    for (time_if_slow, runs) in [(100_000, 1 + 6), (200_000, 1 + 2 + 1)] {
        let steps = format!("[f'k:100:{{{time_if_slow} if slow else 100000}}']");
        let lab = with_run_counter(script_lab(&steps));
        lab.append("project/matrix.toml", "\nverify = false");
        lab.run("run project --offline").exits(0);
        assert_eq!(lab.read("runsTrue").len(), runs);
    }
}
