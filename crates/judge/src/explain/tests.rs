//! Tests how timings, limits and trials shape the findings.

use itertools::Itertools;
use model::code::{Binary, Code, Kernel, Trial, figure};
use model::cuda::Target;
use model::metric::Metric;

use crate::explain::findings::{Recovery, Stage, Standing};
use crate::rule::Verdict::{self, Faster, Same, Slower, Undecided};
use crate::testing::{Scene, kernel};

const PAIR: [&str; 2] = ["old", "new"];

/// A report must lead with the kernels whose time moved, and not with those whose code changed most
/// at no cost.
#[test]
fn what_moved_comes_before_what_changed_most() {
    // Each kernel is given by its name, its registers and its bytes of spills.
    let old = vec![
        kernel("big", 32, 0),
        kernel("small", 60, 0),
        kernel("gain", 32, 64),
        kernel("still", 32, 0),
    ];
    let new = vec![
        kernel("big", 32, 900),
        kernel("small", 170, 0),
        kernel("gain", 32, 0),
        kernel("still", 32, 0),
    ];
    let mut scene = Scene::of([("old", old), ("new", new)]);
    // As long as nothing is timed, the largest change in the code does come first.
    assert_eq!(scene.explain().kernels[0].name, "big");
    assert_eq!(scene.explain().causes.len(), 2);

    scene.time("a", "big", PAIR, Same, 1.0);
    scene.time("b", "small", PAIR, Slower, 1.12);
    scene.time("c", "gain", PAIR, Faster, 0.8);
    scene.time("d", "still", PAIR, Slower, 1.05);
    let findings = scene.explain();
    assert_eq!(
        findings.kernels.iter().map(|row| &row.name).collect_vec(),
        ["small", "still", "gain", "big"]
    );
    let expected = [
        "From old to new, b is slower (device +12.0%). Likely cause, in small: \
         occupancy fell (registers 60 → 170, so 32 → 8 of 64 warps fit, in blocks of 128). \
         `cuda-compare remedy` compiles and times changes that may undo it.",
        "From old to new, c is faster (device -20%). Likely cause, in gain: \
         it spills less (spill stores 64 → 0 bytes).",
        "From old to new, in big, spills appeared (spill stores 0 → 900 bytes, at 32 registers), \
         but a kept its time.",
    ];
    assert_eq!(
        findings
            .causes
            .iter()
            .map(|cause| &cause.sentence)
            .collect_vec(),
        expected
    );
    let [unexplained] = &findings.unexplained[..] else {
        panic!("{:?}", findings.unexplained)
    };
    assert!(
        unexplained
            .sentence
            .contains("the machine code of still is identical")
    );
}

#[test]
fn a_cause_names_its_architectures_unless_it_is_on_all_of_them() {
    let archs = ["sm_80", "sm_90"].map(|name| name.parse().unwrap());
    let binary = |spill_bytes: [u32; 2]| Binary {
        targets: archs.map(Target::MachineCode).into(),
        kernels: (archs.into_iter().zip(spill_bytes))
            .map(|(arch, bytes)| Kernel {
                arch,
                ..kernel("k", 32, bytes)
            })
            .collect(),
        ..Binary::default()
    };
    let evidence = |spill_bytes| {
        let scene = Scene::of_binaries([("old", binary([0, 0])), ("new", binary(spill_bytes))]);
        scene.explain().causes[0].evidence.clone()
    };
    let spills = "spills appeared (spill stores 0 → 900 bytes, at 32 registers)";
    assert_eq!(evidence([900, 0]), format!("{spills}, on sm_80"));
    assert_eq!(evidence([900, 900]), spills);
}

#[test]
fn rows_have_the_keys_that_programs_rely_on_and_code_survives_storage() {
    let scene = Scene::of([
        ("old", vec![kernel("k", 32, 0)]),
        ("new", vec![kernel("k", 40, 8)]),
    ]);
    let row = serde_json::to_value(&scene.explain().kernels[0]).unwrap();
    let expected = serde_json::json!({
        "name": "k", "cell": "new", "baseline": "old", "registers": 40, "stack_bytes": null,
        "spill_bytes": 8, "shared_bytes": 0, "instructions": 100, "same_code": false,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(row.get(key), Some(value), "{key}");
    }
    // A result stores the code as JSON, which must read back the same.
    let stored = serde_json::to_string(&scene.code).unwrap();
    assert_eq!(serde_json::from_str::<Code>(&stored).unwrap(), scene.code);
    assert_eq!(
        figure(&scene.code, &"new".into(), &Metric::SpillBytes, "*"),
        [("k".into(), 8)].into()
    );
}

#[test]
fn limits_allow_their_own_figure_and_bind_only_gated_pairs() {
    // The registers of `at` grow by just the 10% that will be allowed. Those of `over` grow by
    // more, and it spills more too.
    let old = vec![kernel("at", 40, 0), kernel("over", 40, 8)];
    let mut scene = Scene::of([
        ("old", old),
        ("new", vec![kernel("at", 44, 0), kernel("over", 45, 12)]),
    ]);
    scene.code.builds[1].binary.bytes = 1200;
    assert!(scene.explain().breaches.is_empty());
    scene.code.limits =
        serde_json::from_str(r#"{"new_spills": false, "registers": "10%", "size": "15%"}"#)
            .unwrap();
    let breaches = scene.explain().breaches;
    let broken = breaches
        .iter()
        .map(|breach| (breach.kernel.as_deref(), breach.limit))
        .collect_vec();
    assert_eq!(
        broken,
        [
            (None, "size"),
            (Some("over"), "new_spills"),
            (Some("over"), "registers")
        ]
    );

    // With only PTX the limits cannot be checked, which matters only while the pair is gated.
    scene.code.builds[1].binary.targets = vec![Target::Ptx(70)];
    assert!(scene.explain().unchecked[0].contains("no machine code for sm_90 in new"));
    scene.design.gate.clear();
    assert!(scene.explain().breaches.is_empty() && scene.explain().unchecked.is_empty());
}

/// The verdicts on a cell that was rebuilt with extra flags.
struct Retimed {
    against_original: Verdict,
    against_baseline: Verdict,
}

/// Simulates `--try`, which rebuilds a slow cell with extra flags to test an explanation, on a
/// kernel with new spills of which the flags leave so many bytes. It returns whether the spills are
/// confirmed as the cause, and how much was won back. If the rebuilt cell was `retimed`, the spills
/// had doubled a benchmark's time.
fn outcome_of_trial(spills_left: u32, retimed: Option<Retimed>) -> (Standing, Recovery) {
    let mut scene = Scene::of([
        ("old", vec![kernel("k", 32, 0)]),
        ("new", vec![kernel("k", 32, 64)]),
        ("tried", vec![kernel("k", 32, spills_left)]),
    ]);
    scene.code.trials.push(Trial::Remedy {
        cell: "tried".into(),
        of: "new".into(),
        flags: vec!["-x".into()],
    });
    if let Some(retimed) = retimed {
        scene.time("b", "k", PAIR, Slower, 2.0);
        scene.time("b", "k", ["new", "tried"], retimed.against_original, 0.5);
        scene.time("b", "k", ["old", "tried"], retimed.against_baseline, 1.0);
    }
    let findings = scene.explain();
    assert_eq!(findings.causes.len(), 1);
    assert_eq!(findings.remedies.len(), 1);
    (findings.causes[0].standing, findings.remedies[0].recovery)
}

/// `--try` rebuilds a slow cell with flags that should remove a cause, here spills. Each case gives
/// the bytes of spills that are left, and any verdicts on the rebuilt cell against the slow one and
/// against the baseline.
#[test]
fn a_cause_is_confirmed_only_if_it_went_and_the_time_came_back() {
    let timed = |spills_left, against_original, against_baseline| {
        outcome_of_trial(
            spills_left,
            Some(Retimed {
                against_original,
                against_baseline,
            }),
        )
    };
    assert_eq!(
        timed(0, Faster, Same),
        (Standing::Confirmed, Recovery::Whole)
    );
    assert_eq!(
        timed(0, Faster, Slower),
        (Standing::Confirmed, Recovery::Partial)
    );
    assert_eq!(timed(0, Same, Slower), (Standing::RuledOut, Recovery::None));
    assert_eq!(
        timed(0, Undecided, Undecided),
        (Standing::Likely, Recovery::Unknown)
    );
    // The time came back although the spills stayed, which does not prove them the cause.
    // Below that, nothing was timed at all, so the spills alone decide.
    assert_eq!(timed(64, Faster, Same), (Standing::Likely, Recovery::Whole));
    assert_eq!(
        outcome_of_trial(0, None),
        (Standing::Confirmed, Recovery::Whole)
    );
    assert_eq!(
        outcome_of_trial(64, None),
        (Standing::Likely, Recovery::None)
    );
}

/// The kernels `a` to `d` of a made-up cell, with so many registers each. Their machine code counts
/// as different only where their registers are, so a test chooses which of them changed.
fn four_kernels(registers: [u32; 4]) -> Vec<Kernel> {
    let names = ["a", "b", "c", "d"].into_iter();
    names
        .zip(registers)
        .map(|(name, registers)| kernel(name, registers, 0))
        .collect()
}

/// Kernels with these names, and all with the same machine code.
fn kernels_named(names: &[&str]) -> Vec<Kernel> {
    names.iter().map(|name| kernel(name, 32, 0)).collect()
}

/// `--stages` adds a cell with the old front end and the new ptxas. Whether a kernel there is like
/// the old one, the new one or neither shows which stage changed it.
#[test]
fn a_mixed_toolkit_tells_the_front_end_from_ptxas() {
    let mut scene = Scene::of([
        ("old", four_kernels([20; 4])),
        ("new", four_kernels([30, 30, 30, 20])),
        ("mixed", four_kernels([20, 30, 25, 20])),
    ]);
    scene.code.trials.push(Trial::Stage {
        cell: "mixed".into(),
        old: "old".into(),
        new: "new".into(),
    });
    let stages = scene.explain().stages;
    assert_eq!(
        stages.iter().map(|row| row.stage).collect_vec(),
        [Stage::FrontEnd, Stage::Ptxas, Stage::Both]
    );
    assert!(stages[2].sentence.contains("registers 20 → 25 → 30"));
}

/// Twins are kernels of one name in one binary. Their numbers may swap between builds, which must
/// not pass for a change in both.
#[test]
fn numbered_twins_are_matched_by_their_code() {
    let twin = |number, registers| Kernel {
        twin: Some(format!("#{number}")),
        ..kernel("k", registers, 0)
    };
    let scene = Scene::of([
        ("old", vec![twin(1, 20), twin(2, 90)]),
        ("new", vec![twin(1, 92), twin(2, 20)]),
    ]);
    let registers = scene
        .explain()
        .kernels
        .iter()
        .map(|row| (row.baseline_figures.registers, row.figures.registers))
        .collect_vec();
    assert_eq!(registers, [(90, 92), (20, 20)]);
}

/// CUB moves its kernels between releases, so one under a new name is still compared with the old.
/// A user's template with other arguments is another kernel.
#[test]
fn only_the_toolkits_own_libraries_may_rename_an_instance() {
    let old = kernels_named(&[
        "void cub::Scan<float*, int>()",
        "void cub::Sort<float*, int>()",
        "void mine<float, int>()",
    ]);
    let new = kernels_named(&[
        "void cub::detail::Scan<float*, int, X>()",
        "void cub::Sort<char*, int>()",
        "void mine<float, long>()",
    ]);
    let findings = Scene::of([("old", old), ("new", new)]).explain();
    // Only `Scan` is matched. `Sort` is CUB's too, but has become an instance for another type.
    assert_eq!(findings.kernels.len(), 1);
    assert_eq!(findings.unmatched.len(), 4);
    assert_eq!(
        findings.kernels[0].baseline_name.as_deref(),
        Some("void cub::Scan<float*, int>()")
    );
}
