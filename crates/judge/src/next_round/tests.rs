//! Tests which benchmarks go on after the first look.

use itertools::Itertools;
use model::bundle::{Library, Process};
use model::result::{Benchmark, Block, NANOSECONDS};

use super::*;

/// A benchmark in which the cell `new` takes these multiples of the time of `old`, one a round. A
/// test chooses them to leave it undecided, and sees whether it gets more rounds.
fn with_ratios(metric: Metric, baseline_ns: f64, ratios: &[f64]) -> Benchmark {
    let old = CellId::from("old").itself();
    let new = CellId::from("new").itself();
    let mut benchmark = Benchmark::default();
    for (round, ratio) in (1..).zip(ratios) {
        let turns = [(&old, vec![baseline_ns]), (&new, vec![baseline_ns * ratio])];
        benchmark
            .series(metric.clone(), NANOSECONDS)
            .add(Block::of(round, turns));
    }
    benchmark
}

/// The benchmarks that get more rounds after six, of a budget of nine, given each library's
/// benchmarks. Each is named for its metric, and is noisy and a little under its threshold, so that
/// it is still undecided.
fn still_wanted(libraries: &[&[&str]]) -> Vec<String> {
    let mut contents = Contents::default();
    for names in libraries {
        let benchmarks = names
            .iter()
            .map(|name| (name.to_string(), Process::Shared))
            .collect();
        contents.libraries.push(Library {
            benchmarks,
            ..Library::named(names[0])
        });
    }
    let mut run = Run {
        rounds: 6,
        ..Run::default()
    };
    for name in libraries.concat() {
        let benchmark = with_ratios(name.into(), 1e6, &[0.999, 1.039].repeat(3));
        run.benchmarks.insert(name.into(), benchmark);
    }
    let design = Design::of_names(["old", "new"]);
    let goal = Goal::new(&design, &contents, Rigor::default());
    let wanted = Look::new(&goal, &run, 9).decide().wanted;
    wanted.into_keys().sorted().collect()
}

/// A `device` time that the budget is unlikely to decide is given up, unless another benchmark
/// keeps its library's process running and so makes it cheap to go on.
#[test]
fn a_device_time_out_of_reach_goes_on_only_where_its_library_runs_anyway() {
    assert!(still_wanted(&[&["device"]]).is_empty());
    assert_eq!(still_wanted(&[&["device"], &["enqueue"]]), ["enqueue"]);
    assert_eq!(
        still_wanted(&[&["device", "enqueue"]]),
        ["device", "enqueue"]
    );
}

/// The contents of a bundle that has one program, `solver`.
fn contents_with_solver() -> Contents {
    let program = r#"{
        "name": "solver", "figures": [], "check": null, "ignore": [], "results": null,
        "trace": true, "timeout": null, "range": null, "cupti": [], "cells": {}, "failures": {}
    }"#;
    Contents {
        programs: vec![serde_json::from_str(program).unwrap()],
        ..Contents::default()
    }
}

/// Plain runs are a program's runs without tracing, which give its `wall` time. With little noise
/// they stop while it is undecided, and with much they go on, since the gate needs them.
#[test]
fn plain_runs_stop_only_once_a_large_slowdown_is_ruled_out_and_the_report_says_so() {
    let contents = contents_with_solver();
    let design = Design::of_names(["old", "new"]);
    let goal = Goal::new(
        &design,
        &contents,
        Rigor {
            serves_gate: true,
            thorough: false,
        },
    );
    for (noise, goes_on) in [(1.04, false), (1.4, true)] {
        let mut solver = with_ratios(Metric::Wall, 1e10, &[noise, 1.0 / noise].repeat(3));
        solver.is_program = true;
        let run = Run {
            rounds: 6,
            benchmarks: [("solver".into(), solver)].into(),
            ..Run::default()
        };
        let next = goal.after_round(Wanted::new(), &run, 1000);
        assert_eq!(next.wanted.contains_key("solver"), goes_on);
        let notes = next.notes.iter().map(|note| &note.text).join("");
        assert_eq!(
            notes.contains("more plain runs could not show a change in wall"),
            !goes_on
        );
    }
}

/// No gate waits for this `span`, and its own rounds hint at no change that is within reach.
#[test]
fn a_noisy_span_goes_on_if_the_quickest_steps_are_slower() {
    let contents = contents_with_solver();
    let design = Design::of_names(["old", "new"]);
    let goal = Goal::new(&design, &contents, Rigor::default());
    for (steps, goes_on) in [
        ([1.0, 1.001], false),
        ([1.06, 1.061], true),
        ([1.03, 1.25], true),
    ] {
        let mut solver = with_ratios(Metric::Span, 1e9, &[0.94, 1.1].repeat(3));
        solver.is_program = true;
        let steps = with_ratios(Metric::QuickestSteps, 7e8, &steps.repeat(3));
        solver.metrics.extend(steps.metrics);
        let run = Run {
            rounds: 6,
            benchmarks: [("solver".into(), solver)].into(),
            ..Run::default()
        };
        let wanted = Look::new(&goal, &run, 30).decide().wanted;
        let wants_span = wanted
            .get("solver")
            .is_some_and(|pending| pending.wants(&Metric::Span));
        assert_eq!(wants_span, goes_on);
    }
}
