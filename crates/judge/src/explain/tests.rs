//! How timings, limits and trials shape the findings.

use itertools::Itertools;
use model::code::{Code, Kernel, Trial, figure};
use model::metric::Metric;

use crate::Verdict::{self, Faster, Same, Slower, Undecided};
use crate::explain::findings::{Recovery, Stage, Standing};
use crate::testing::{Scene, kernel};

const PAIR: [&str; 2] = ["old", "new"];

#[test]
fn what_moved_comes_before_what_changed_most() {
    let old =
        vec![kernel("big", 32, 0), kernel("small", 60, 0), kernel("gain", 32, 64), kernel("still", 32, 0)];
    let new =
        vec![kernel("big", 32, 900), kernel("small", 170, 0), kernel("gain", 32, 0), kernel("still", 32, 0)];
    let mut scene = Scene::of([("old", old), ("new", new)]);
    assert_eq!(scene.explain().kernels[0].name, "big");
    assert_eq!(scene.explain().causes.len(), 2);

    scene.time("a", "big", PAIR, Same, 1.0);
    scene.time("b", "small", PAIR, Slower, 1.12);
    scene.time("c", "gain", PAIR, Faster, 0.8);
    scene.time("d", "still", PAIR, Slower, 1.05);
    let findings = scene.explain();
    assert_eq!(findings.kernels.iter().map(|row| &row.name).collect_vec(), ["small", "still", "gain", "big"]);
    let expected = [
        "From old to new, b is slower (device +12.0%). Likely cause, in small: occupancy fell (registers 60 → 170, so 32 → 8 of 64 \
         warps fit, in blocks of 128). Cap the registers with __launch_bounds__ or a flag: \
         --try=-maxrregcount=64 tests that.",
        "From old to new, c is faster (device -20%). Likely cause, in gain: it spills less (spill stores 64 → 0 bytes).",
        "From old to new, in big, spills appeared (spill stores 0 → 900 bytes, at 32 registers), but a kept its time.",
    ];
    assert_eq!(findings.causes.iter().map(|cause| &cause.sentence).collect_vec(), expected);
    let [unexplained] = &findings.unexplained[..] else { panic!("{:?}", findings.unexplained) };
    assert!(unexplained.sentence.contains("the machine code of still is identical"));
}

#[test]
fn rows_have_the_keys_that_programs_rely_on_and_code_survives_storage() {
    let scene = Scene::of([("old", vec![kernel("k", 32, 0)]), ("new", vec![kernel("k", 40, 8)])]);
    let row = serde_json::to_value(&scene.explain().kernels[0]).unwrap();
    let expected = serde_json::json!({
        "name": "k", "cell": "new", "baseline": "old", "registers": 40, "stack_bytes": null, "spill_bytes": 8,
        "shared_bytes": 0, "instructions": 100, "same_code": false,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(row.get(key), Some(value), "{key}");
    }
    assert_eq!(
        serde_json::from_str::<Code>(&serde_json::to_string(&scene.code).unwrap()).unwrap(),
        scene.code
    );
    assert_eq!(figure(&scene.code, &"new".into(), &Metric::SpillBytes, "*"), [("k".into(), 8)].into());
}

#[test]
fn limits_allow_their_own_figure_and_bind_only_gated_pairs() {
    let old = vec![kernel("at", 40, 0), kernel("over", 40, 8)];
    let mut scene = Scene::of([("old", old), ("new", vec![kernel("at", 44, 0), kernel("over", 45, 12)])]);
    scene.code.builds[1].binary.bytes = 1200;
    assert!(scene.explain().breaches.is_empty());
    scene.code.limits =
        serde_json::from_str(r#"{"new_spills": false, "registers": "10%", "size": "15%"}"#).unwrap();
    let breaches = scene.explain().breaches;
    let broken = breaches.iter().map(|it| (it.kernel.as_deref(), it.limit)).collect_vec();
    assert_eq!(broken, [(None, "size"), (Some("over"), "new_spills"), (Some("over"), "registers")]);

    scene.code.builds[1].binary.targets = vec![model::cuda::Target::Ptx(70)];
    assert!(scene.explain().unchecked[0].contains("no machine code for sm_90 in new"));
    scene.design.gate.clear();
    assert!(scene.explain().breaches.is_empty() && scene.explain().unchecked.is_empty());
}

#[test]
fn a_cause_is_confirmed_only_if_it_went_and_the_time_came_back() {
    let outcome = |spills_left, verdicts: Option<[Verdict; 2]>| {
        let [old, new, tried] = [0, 64, spills_left].map(|spills| vec![kernel("k", 32, spills)]);
        let mut scene = Scene::of([("old", old), ("new", new), ("tried", tried)]);
        scene.code.trials.push(Trial::Remedy {
            cell: "tried".into(),
            of: "new".into(),
            flags: vec!["-x".into()],
        });
        if let Some([gain, rest]) = verdicts {
            scene.time("b", "k", PAIR, Slower, 2.0);
            scene.time("b", "k", ["new", "tried"], gain, 0.5);
            scene.time("b", "k", ["old", "tried"], rest, 1.0);
        }
        let findings = scene.explain();
        assert_eq!((findings.causes.len(), findings.remedies.len()), (1, 1));
        (findings.causes[0].standing, findings.remedies[0].recovery)
    };
    assert_eq!(outcome(0, Some([Faster, Same])), (Standing::Confirmed, Recovery::Whole));
    assert_eq!(outcome(0, Some([Faster, Slower])), (Standing::Confirmed, Recovery::Partial));
    assert_eq!(outcome(0, Some([Same, Slower])), (Standing::RuledOut, Recovery::None));
    assert_eq!(outcome(0, Some([Undecided, Undecided])), (Standing::Likely, Recovery::Unknown));
    assert_eq!(outcome(64, Some([Faster, Same])), (Standing::Likely, Recovery::Whole));
    assert_eq!(outcome(0, None), (Standing::Confirmed, Recovery::Whole));
    assert_eq!(outcome(64, None), (Standing::Likely, Recovery::None));
}

#[test]
fn a_mixed_toolkit_tells_the_front_end_from_ptxas() {
    let cell = |registers: [u32; 4]| {
        ["a", "b", "c", "d"].into_iter().zip(registers).map(|(name, it)| kernel(name, it, 0)).collect()
    };
    let mut scene = Scene::of([
        ("old", cell([20; 4])),
        ("new", cell([30, 30, 30, 20])),
        ("mixed", cell([20, 30, 25, 20])),
    ]);
    scene.code.trials.push(Trial::Stage { cell: "mixed".into(), old: "old".into(), new: "new".into() });
    let stages = scene.explain().stages;
    assert_eq!(
        stages.iter().map(|row| row.stage).collect_vec(),
        [Stage::FrontEnd, Stage::Ptxas, Stage::Both]
    );
    assert!(stages[2].sentence.contains("registers 20 → 25 → 30"));
}

#[test]
fn numbered_twins_are_matched_by_their_code() {
    let twin = |number, registers| Kernel { twin: Some(format!("#{number}")), ..kernel("k", registers, 0) };
    let scene = Scene::of([("old", vec![twin(1, 20), twin(2, 90)]), ("new", vec![twin(1, 92), twin(2, 20)])]);
    let steps = scene
        .explain()
        .kernels
        .iter()
        .map(|it| (it.baseline_figures.registers, it.figures.registers))
        .collect_vec();
    assert_eq!(steps, [(90, 92), (20, 20)]);
}

#[test]
fn only_the_toolkits_own_libraries_may_rename_an_instance() {
    let cell = |names: [&str; 3]| names.map(|name| kernel(name, 32, 0)).into();
    let old =
        cell(["void cub::Scan<float*, int>()", "void cub::Sort<float*, int>()", "void mine<float, int>()"]);
    let new = cell([
        "void cub::detail::Scan<float*, int, X>()",
        "void cub::Sort<char*, int>()",
        "void mine<float, long>()",
    ]);
    let findings = Scene::of([("old", old), ("new", new)]).explain();
    assert_eq!((findings.kernels.len(), findings.unmatched.len()), (1, 4));
    assert_eq!(findings.kernels[0].baseline_name.as_deref(), Some("void cub::Scan<float*, int>()"));
}
