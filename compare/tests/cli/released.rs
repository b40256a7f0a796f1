//! What earlier releases stored opens whole. They wrote `tests/data/released-1` and `released-2`.

use serde_json::Value;

use crate::support::*;
use crate::tracing;

fn stored(name: &str) -> String {
    format!("{PACKAGE}/tests/data/released-1/{name}")
}

fn report(name: &str, options: &str) -> Ran {
    Lab::empty().run(&format!("report '{}' --gate {options}", stored(name)))
}

#[test]
fn a_programs_gpu_time_is_the_sum_over_its_kernels() {
    let ran = report("h200-solver.json", "").exits(1);
    ran.says("solver is slower in 13.0/swap (gpu_time +17.0%): `sweep<64>` replaced `sweep<128>`.");
    let json = report("h200-solver.json", "--format json").json();
    assert_eq!(with_verdict(&json, "slower").iter().filter(|it| !it.contains("/api/")).count(), 1);
    assert_eq!(comparison(&json, "solver", "gpu_time", "13.0/serial")["verdict"], "same");
}

#[test]
fn what_was_found_of_outputs_and_toolkits_is_kept() {
    report("wrong.json", "--baseline 12.9").exits(1).says("y[2] is 3.5, against 3.0");
    report("race.json", "").exits(1).says("in two runs of 13.0");
    report("program.json", "").exits(1).says("it prints `norm 400`, against `norm 4`").says("`extra`");
    report("left-out.json", "").exits(3).says("13.0 is left out");
}

#[test]
fn a_result_that_was_laid_out_anew_passes_its_checksum_and_one_that_was_changed_does_not() {
    fn without_points(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(without_points),
            Value::Object(items) => items.values_mut().for_each(without_points),
            Value::Number(number) if number.is_f64() && number.as_f64().unwrap().fract() == 0.0 => {
                *value = (number.as_f64().unwrap() as i64).into();
            }
            _ => {}
        }
    }
    let lab = Lab::empty();
    let mut result: Value =
        serde_json::from_str(&std::fs::read_to_string(stored("h200-solver.json")).unwrap()).unwrap();
    without_points(&mut result);
    lab.write("pretty.json", &format!("{result:#}"));
    lab.run("report pretty.json --gate").exits(1);
    result["runs"][0]["rounds"] = 4.into();
    lab.write("changed.json", &format!("{result:#}"));
    lab.run("report changed.json").exits(2).says("has changed since it was written");
}

#[test]
fn its_matrix_builds_and_its_bundle_is_measured() {
    let lab = Lab::double(&["12.4", "12.9", "13.0"], "");
    for name in ["matrix.toml", "old.sh", "new.sh"] {
        std::fs::copy(stored(name), lab.path(name)).unwrap();
    }
    lab.run("build --offline -o bundle").exits(0);

    // Its libraries were compiled for x86-64.
    let only = if cfg!(target_arch = "x86_64") { "" } else { "--only solver" };
    let ran =
        tracing::lab("", "", "").run(&format!("measure '{}' --gate --format json {only}", stored("bundle")));
    let json = ran.exits(1).says("it prints `norm 400`, against `norm 4`").json();
    assert_eq!(comparison(&json, "solver", "gpu_time", "12.9")["verdict"], "same");
    assert_eq!(with_verdict(&json, "unmeasured"), ["solver/extra device 12.9", "solver/extra device 13.0"]);
}

#[test]
fn what_the_second_release_stored_opens_whole() {
    let folder = format!("{PACKAGE}/tests/data/released-2");
    let slower = "train is slower in 12.4/here/working-tree (gpu_time +49%): `step` is 50% slower";
    Lab::empty().run(&format!("report '{folder}/script.json' --gate")).exits(1).says(slower);

    let lab = tracing::lab("", "", "");
    let only = if cfg!(target_arch = "x86_64") { "" } else { "--only train" };
    lab.run(&format!("measure '{folder}/bundle' --gate -o result.json {only}")).exits(1).says(slower);
    let stored: Value =
        serde_json::from_str(&std::fs::read_to_string(format!("{folder}/script.json")).unwrap()).unwrap();
    assert_eq!(
        lab.read_json("result.json")["bundle"],
        stored["bundle"],
        "or `--resume` would refuse the result"
    );
}
