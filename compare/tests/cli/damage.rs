//! Stored files that were cut, altered or made up are refused or read, and never trusted blindly.

use crate::support::*;

#[test]
fn a_result_that_is_cut_altered_or_from_a_newer_version_is_refused() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.run("run -o result.json").exits(0);
    let whole = lab.read("result.json");
    for (text, complaint) in [
        (whole[..whole.len() / 2].to_owned(), "damaged"),
        (whole.replacen("\"rounds\":6", "\"rounds\":5", 1), "has changed since it was written"),
        (whole.replacen("\"schema\":3", "\"schema\":4", 1), "upgrade"),
    ] {
        lab.write("other.json", &text);
        lab.run("report other.json").exits(2).says(complaint);
    }
    lab.write("other.json", &format!("\u{feff}{}\r\n", whole.replacen("},", "},\r\n", 1)));
    lab.run("report other.json").exits(0);
}

#[test]
fn reading_a_result_runs_none_of_its_commands() {
    let lab = Lab::double(&[], "");
    lab.write_script("solver", &format!("touch '{}'", lab.path("ran").display()));
    lab.write("matrix.toml", "[[programs]]\nname = 'a'\nexecutables = { old = 'solver', new = 'solver' }");
    lab.run("run --offline --budget 1ms -o nights/a.json");
    std::fs::remove_file(lab.path("ran")).unwrap();
    for line in ["report nights/a.json", "diff nights nights", "history nights"] {
        assert_ne!(lab.run(line).status, Some(101));
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn input_past_a_limit_is_refused() {
    let lab = Lab::empty();
    lab.write(
        "deep.json",
        &format!(
            "{{\"context\":{{}},\"benchmarks\":[{{\"name\":{}0{}}}]}}",
            "[".repeat(9999),
            "]".repeat(9999)
        ),
    );
    lab.run("diff deep.json deep.json").exits(2).says("recursion limit");
    lab.run("report deep.json").exits(2).says("not a cuda-compare result");
    std::fs::File::create(lab.path("large.json")).unwrap().set_len(1_000_000_001).unwrap();
    lab.run("report large.json").exits(2).says("over the limit of 1.00 GB");
    let rows = |count| String::from_iter((0..count).map(|it| format!("b{it},1,c{it},5\n")));
    for (count, complaint) in [(1001, "over 1000 cells"), (1000, "over 200000 comparisons")] {
        lab.write("wide.csv", &format!("benchmark,round,cell,a_ns\n{}", rows(count)));
        lab.run("report wide.csv").exits(2).says(complaint);
    }
    lab.run("report wide.csv --only b1").exits(0);

    let rows = String::from_iter((0..200_001).map(|it| format!("{it},a,5,5,5,5,5\n")));
    for (header, complaint) in
        [("round,cell,e_ns", "over 1000000 rounds"), ("benchmark,cell,round", "over 200000 benchmarks")]
    {
        lab.write("long.csv", &format!("{header},a_ns,b_ns,c_ns,d_ns\n{rows}"));
        lab.run("report long.csv").exits(2).says(complaint);
    }
}

#[test]
fn an_error_cannot_drive_the_terminal() {
    let lab = Lab::empty();
    lab.write("a.csv", "round,cell,a_ns\n1,old,\u{1b}[2J\n");
    assert!(!lab.run("report a.csv").exits(2).says("[2J").err.contains('\u{1b}'));
}

mod real_nvcc {
    use serde_json::{Value, json};

    use super::*;

    /// Changes one value, at any depth, for another of its type.
    fn alter(value: &mut Value, rng: &mut fastrand::Rng) {
        let texts = ["", "é<(", "12.4", "13.0", "\u{1b}[1m", "12.4 (control)"];
        match value {
            Value::Array(items) if !items.is_empty() && rng.u8(..8) > 0 => {
                alter(rng.choice(items).unwrap(), rng)
            }
            Value::Object(items) if !items.is_empty() && rng.u8(..30) > 0 => {
                alter(rng.choice(items.values_mut()).unwrap(), rng)
            }
            Value::Array(items) => {
                *items = rng.choice([vec![], [items.clone(), items.clone()].concat()]).unwrap()
            }
            Value::Object(items) => items.retain(|_, _| rng.bool()),
            Value::Number(number) if number.is_f64() => *value = json!(rng.choice([0.0, -1.0, 3e38, 1e-44])),
            Value::Number(_) => *value = json!(rng.choice([0, 1, u32::MAX])),
            Value::String(_) => *value = json!(rng.choice(texts)),
            Value::Bool(flag) => *flag = !*flag,
            Value::Null => {}
        }
    }

    #[test]
    fn no_altered_result_makes_a_command_panic() {
        let lab = Lab::double(&["12.4", "12.9", "13.0"], "").with("DOUBLE_ENQUEUE_13_0", 1.2);
        lab.run("run --only double/first-use -o 0.json").exits(0);
        lab.run("bisect --only double/subject --metric enqueue -o 1.json").exits(0);
        let example = in_repository("examples/make");
        Lab::real()
            .run(&format!("run '{example}' --arch sm_90 -o '{}'", lab.path("2.json").display()))
            .exits(0);
        let wholes = ["0.json", "1.json", "2.json"].map(|name| lab.read_json(name));
        let formats = ["text", "json", "markdown", "html", "junit", "csv", "bmf"];
        let reports = formats.map(|format| format!("report odd/a.json --all --format {format}"));
        let others = ["explain odd/a.json --all", "diff odd odd", "history odd"].map(String::from);

        let (mut rng, mut read) = (fastrand::Rng::with_seed(2026), 0);
        for line in reports.iter().chain(&others).cycle().take(300) {
            let mut result = rng.choice(&wholes).unwrap().clone();
            for _ in 0..3 {
                alter(
                    &mut result[rng.choice(["design", "contents", "runs", "bisections"]).unwrap()],
                    &mut rng,
                );
            }
            lab.write("odd/a.json", &result.to_string());
            let ran = lab.run(line);
            assert!(matches!(ran.status, Some(0 | 2 | 4)), "{line}: {}\n{result}", ran.err);
            read += usize::from(ran.status == Some(0));
        }
        assert!(read > 100, "only {read} got past the parser");
    }
}
