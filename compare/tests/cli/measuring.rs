//! Whole runs on the double: what is compared, for how long, and what the gate makes of it.

use crate::support::*;

#[test]
fn a_slower_toolkit_is_named_on_the_metric_that_moved_and_fails_the_gate() {
    let lab = Lab::double(&["12.4", "12.9", "13.0"], "")
        .with("DOUBLE_ENQUEUE_13_0", 1.1)
        .with("DOUBLE_DEVICE_12_9", 0.9);
    let ran = lab.run("run -o result.json --gate --format json").exits(1);
    let report = ran.json();
    assert_eq!(with_verdict(&report, "slower"), ["double/subject enqueue 13.0"]);
    assert_eq!(with_verdict(&report, "faster"), ["double/subject device 12.9"]);
    assert_eq!(with_verdict(&report, "same").len(), 8);
    let slower = comparison(&report, "double/subject", "enqueue", "13.0");
    assert_near(&slower["ratio"], 1.1, 0.01);
    assert_near(&slower["baseline_value"], 4000.0, 20.0);
    assert_eq!(
        (&slower["baseline"], &slower["gpu"], &slower["rounds"]),
        (&"12.4".into(), &"Test Double".into(), &6.into())
    );
    assert_eq!(report["runs"][0]["runtimes"]["13.0"], "13.0");

    assert_eq!(lab.run("report result.json --format json").exits(0).out, ran.out);
    lab.run("report result.json --gate --threshold enqueue=20%").exits(0);
    lab.run("report result.json").says("Slower: double/subject enqueue, +").says("from 12.4 to 13.0.");
    let turned = lab.json("report result.json --baseline 13.0");
    assert_eq!(comparison(&turned, "double/subject", "enqueue", "12.4")["verdict"], "faster");
}

#[test]
fn environments_inform_unless_they_are_the_only_axis_or_the_matrix_asks() {
    let env = "[env]\ndefault = {}\nslow = { DOUBLE_DEVICE = '2' }";
    let report = Lab::double(&["12.4", "13.0"], env).json("run --gate");
    assert_eq!(
        with_verdict(&report, "slower"),
        ["double/subject device 12.4/slow", "double/subject device 13.0/slow"]
    );
    Lab::double(&["12.4"], env).run("run --gate").exits(1);
    Lab::double(&["12.4", "13.0"], &format!("gate = ['toolkit', 'env']\n{env}")).run("run --gate").exits(1);
}

#[test]
fn decided_benchmarks_drop_out_and_the_rest_end_undecided() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_SWINGS_13_0", "swings");
    let report = lab.json("run -o result.json --only '*/s*' --threshold subject=1%");
    assert_eq!(comparison(&report, "double/steady", "enqueue", "13.0")["rounds"], 6);
    let noisy = comparison(&report, "double/subject", "enqueue", "13.0");
    assert_eq!((&noisy["verdict"], &report["runs"][0]["rounds"]), (&"undecided".into(), &30.into()));
    assert_mentions(&report["notes"], "`subject` matches no benchmark");
    lab.run("report result.json --gate").exits(0);
    lab.run("report result.json --gate=strict").exits(3);
}

#[test]
fn the_budget_ends_a_run_between_rounds() {
    let report = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_DEVICE_13_0", 3).json("run --budget 1ms");
    assert_eq!(
        (&report["runs"][0]["rounds"], &report["runs"][0]["ending"]),
        (&1.into(), &"out_of_budget".into())
    );
    assert_eq!(with_verdict(&report, "slower"), ["double/subject device 13.0"]);
    assert_eq!(with_verdict(&report, "same"), ["double/first-use cold 13.0"], "only 30% is wide enough");
    assert_mentions(&comparison(&report, "double/subject", "device", "13.0")["notes"], "is learnt");
}

#[test]
fn cells_run_one_after_another_where_contexts_cannot_coexist() {
    for (mode, cause) in [(3, "exclusive mode"), (0, "could not hold them all")] {
        let lab = Lab::double(&["12.4", "13.0"], "")
            .with("DOUBLE_COMPUTE_MODE", mode)
            .with("DOUBLE_DEVICE_13_0", 1.1);
        let report = lab.with("DOUBLE_ONE_CONTEXT", "context").json("run");
        assert_eq!(with_verdict(&report, "slower"), ["double/subject device 13.0"]);
        assert_eq!(with_verdict(&report, "same").len(), 4);
        assert_mentions(&comparison(&report, "double/subject", "device", "13.0")["notes"], cause);
    }
}

#[test]
fn a_gpu_that_admits_no_program_is_passed_over() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_GPUS", 2).with("DOUBLE_PROHIBITED", 1);
    for choice in ["", "--device 1", "--device all"] {
        lab.run(&format!("run --only double/subject -o result.json {choice}")).exits(0);
        let result = lab.read_json("result.json");
        let used: Vec<_> = rows(&result, "runs").iter().map(|run| &run["gpu"]["index"]).collect();
        assert_eq!(used, [1], "{choice}");
    }
    lab.run("run --device 0").exits(2).says("no usable GPU `0`; choose from 1 (Test Double)");
    lab.with("DOUBLE_PROHIBITED", 2).run("run --gate").exits(3).says("the compute mode is Prohibited");
}

#[test]
fn a_large_matrix_is_split_into_groups_that_hold_the_baseline() {
    let env: String = (1..=12).map(|n| format!("e{n} = {{ DOUBLE_DEVICE = '{n}' }}\n")).collect();
    let lab = Lab::double(&["12.4"], &format!("[env]\n{env}"));
    let report = lab.json("run --only double/subject -o result.json");
    assert_near(&comparison(&report, "double/subject", "device", "12.4/e12")["ratio"], 12.0, 0.1);
    assert!(rows(&report, "comparisons").iter().all(|row| rows(row, "round_ratios").len() == 6));
    let result = lab.read_json("result.json");
    let blocks = rows(&result["runs"][0]["benchmarks"]["double/subject"]["metrics"]["device"], "blocks");
    assert_eq!(blocks.len(), 12);
    assert!(
        blocks
            .iter()
            .all(|block| block["turns"]["12.4/e1"].is_array()
                && block["turns"]["12.4/e1 (control)"].is_array())
    );
}

#[test]
fn each_gpu_is_judged_by_itself() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_GPUS", 2);
    let report = lab.json("run --device all --only double/first-use");
    let gpus: Vec<_> = rows(&report, "comparisons").iter().map(|row| row["gpu"].as_str().unwrap()).collect();
    assert_eq!(gpus, ["Test Double #0", "Test Double #1"]);
    lab.run("run --device 2").exits(2).says("there is no usable GPU `2`; choose from 0 (Test Double), 1");
}

#[test]
fn one_toolkit_gives_times_side_by_side() {
    let ran = Lab::double(&["12.4"], "").run("run").exits(0);
    ran.says("Timed 3 benchmarks").says("enqueue device cold throughput").says("50.0 µs").says("81.9 MB/s");
}

#[test]
fn a_control_that_differs_from_its_cell_withholds_the_benchmarks_verdicts() {
    let lab = Lab::double(&["12.4", "13.0"], "").with("DOUBLE_DEVICE_13_0", 1.5);
    lab.run("run -o result.json").exits(0);
    let mut result = lab.read_json("result.json");
    let blocks = &mut result["runs"][0]["benchmarks"]["double/subject"]["metrics"]["enqueue"]["blocks"];
    for block in blocks.as_array_mut().unwrap() {
        let turns = block["turns"]["12.4 (control)"].as_array_mut().unwrap();
        turns.iter_mut().for_each(|time| *time = (time.as_f64().unwrap() * 1.2).into());
    }
    lab.write("result.json", &result.to_string());
    let report = lab.run("report result.json --gate --format json").exits(3).json();
    assert_eq!(
        with_verdict(&report, "unmeasured"),
        ["double/subject device 13.0", "double/subject enqueue 13.0"]
    );
    lab.run("report result.json").says("withheld: 12.4 differs from a second run of itself by +");
}

#[test]
fn toolkits_that_do_not_suit_the_machine_are_named_before_building() {
    let old_driver = |more| Lab::double(&["12.4", "13.0"], more).with("DOUBLE_DRIVER", 12040);
    old_driver("").run("run --gate").exits(3).says("note: 13.0 cannot be measured here");
    old_driver("leave_out_unsuitable = true").run("run --gate").exits(3).says("13.0 is left out");
    Lab::double(&["13.0"], "")
        .with("DOUBLE_SM", 70)
        .run("run")
        .exits(4)
        .says("CUDA 13.0 cannot target sm_70");
    let newer_gpu = Lab::double(&["12.4"], "").with("DOUBLE_SM", 120);
    newer_gpu.run("run --dry-run").exits(0).says("-arch=compute_90").says("only through compute_90 PTX");
}

#[test]
fn the_default_matrix_fetches_nothing_that_the_driver_cannot_run() {
    let lab = Lab::double(&[], "").with("DOUBLE_DRIVER", 11040);
    std::fs::remove_file(lab.path("matrix.toml")).unwrap();
    lab.run("run --offline").exits(4).says("12.4 is left out").says("13.0 is left out").says("--toolkits");
}

#[test]
fn each_process_puts_its_buffers_elsewhere_unless_it_is_to_find_no_context() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    let log = lab.path("allocations");
    let lab = lab.with("DOUBLE_ALLOCATIONS", log.display());
    lab.run("run --only double/first-use").exits(0);
    assert!(!log.exists());
    lab.run("run --only double/subject").exits(0);
    assert!(std::collections::BTreeSet::from_iter(lab.read("allocations").lines()).len() >= 18);
}
