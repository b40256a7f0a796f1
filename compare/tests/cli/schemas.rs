//! The JSON Schemas, against real files and a validator that shares no code with them.

use std::process::Command;

use crate::support::*;

fn schema_path(subject: &str) -> String {
    in_repository(&format!("docs/schemas/{subject}.json"))
}

fn validate(lab: &Lab, subject: &str, files: &[&str]) -> Option<Ran> {
    let mut command = lab.command(needed("check-jsonschema")?, "--schemafile");
    Some(Ran::of(command.arg(schema_path(subject)).args(files)))
}

#[test]
fn the_checked_in_schemas_are_those_of_the_types() {
    for subject in ["matrix", "result", "report"] {
        let generated = Lab::empty().run(&format!("schema {subject}")).exits(0).out;
        assert!(
            std::fs::read_to_string(schema_path(subject)).unwrap() == generated,
            "run `cargo run -- schema {subject} > docs/schemas/{subject}.json`"
        );
    }
}

#[test]
fn every_example_fits_the_matrix_schema_and_mistakes_do_not() {
    let lab = Lab::empty();
    let mut find = Command::new("find");
    let examples =
        succeed(find.args(["examples", "matrix.toml"].map(in_repository)).args(["-name", "*.toml"]));
    assert!(examples.lines().count() > 5);
    lab.write(
        "forms.toml",
        "arch = ['sm_80', 'sm_90']\ngate = ['toolkit']\n[flags]\nlist = ['-O3']\n[limits]\nsize = '5%'\n\
         [[accept]]\nbenchmark = 'a'\nceiling = '9%'\nreason = 'b'\n[[programs]]\nname = 'a'\ncheck = 1e-6",
    );
    let files: Vec<&str> = examples.lines().chain(["forms.toml"]).collect();
    let Some(ran) = validate(&lab, "matrix", &files) else { return };
    ran.exits(0);
    lab.write("bad.toml", "toolkit = []\nbudget = 5\n[[accept]]\nbenchmark = 'a'\nceiling = '9%'");
    let ran = validate(&lab, "matrix", &["bad.toml"]).unwrap().exits(1);
    ran.says("'toolkit' was unexpected").says("$.budget").says("'reason' is a required property");
}

mod real_nvcc {
    use super::*;

    #[test]
    fn results_and_reports_fit_their_schemas() {
        let accept = "[[accept]]\nbenchmark = '*'\nceiling = '50%'\nreason = 'known'";
        let lab = Lab::double(&["12.4", "12.9", "13.0"], accept).with("DOUBLE_ENQUEUE_13_0", 1.1);
        let lab = lab.with("DOUBLE_FAULT_12_9", "crash");
        lab.run("build -o bundle").exits(0);
        lab.run("measure bundle --shard 1/2 -o shard.json").exits(0);
        lab.run("report shard.json --format json -o shard-report.json").exits(0);
        let recording = format!("{PACKAGE}/tests/data/h200.csv");
        lab.run(&format!("report '{recording}' --format json -o samples-report.json")).exits(0);

        // Real toolkits give a program and generated code.
        let real = Lab::real();
        let [result, report] =
            ["built.json", "built-report.json"].map(|name| lab.path(name).display().to_string());
        let matrix = in_repository("examples/make/matrix.toml");
        real.run(&format!("run '{matrix}' --toolkits 12.4,13.0 --arch sm_90 -o '{result}'")).exits(0);
        real.run(&format!("report '{result}' --format json -o '{report}'")).exits(0);
        assert!(!rows(&lab.read_json("built-report.json"), "kernels").is_empty());

        let Some(results) = validate(&lab, "result", &["shard.json", "built.json"]) else { return };
        results.exits(0);
        let reports = ["shard-report.json", "samples-report.json", "built-report.json"];
        validate(&lab, "report", &reports).unwrap().exits(0);
        lab.write("odd.json", &lab.read("shard-report.json").replace("\"slower\"", "\"worse\""));
        validate(&lab, "report", &["odd.json"]).unwrap().exits(1).says("'worse'");
    }
}
