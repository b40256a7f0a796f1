//! `history` on folders of results that were made from one run of the mock.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::*;

/// When the first night's first shard starts, in Unix time: ten to midnight on 2026-01-01.
const FIRST_NIGHT: u64 = 1_767_311_400;
const SECONDS_IN_DAY: u64 = 86_400;
const SECONDS_BETWEEN_SHARDS: u64 = 1200;

/// Multiplies every time in a result's `metrics` by `factor`. Only the rounds' numbers are no
/// times. That lets one measured result stand for many nights, some of them slower.
fn scale_times(value: &mut Value, factor: f64) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                if key != "round" {
                    scale_times(field, factor);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                scale_times(item, factor);
            }
        }
        Value::Number(number) => *value = (number.as_f64().unwrap() * factor).into(),
        _ => {}
    }
}

/// Makes a lab with a result `nights/NIGHT/SHARD.json` for each of two shards a night, which start
/// on either side of midnight. Shard 0 has `mock/subject`, and shard 1 has `mock/steady`. From
/// `update_night` on, a new driver makes `mock/subject` a fifth slower in every cell.
pub fn nightly_lab(nights: u64, update_night: u64) -> Lab {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("run -o template.json").exits(0);
    let template = lab.read_json("template.json");
    let mut rng = fastrand::Rng::with_seed(1);
    for night in 0..nights {
        let is_updated = night >= update_night;
        let driver = if is_updated { "580.2" } else { "570.1" };
        for (shard, name) in [(0, "mock/subject"), (1, "mock/steady")] {
            let seconds = FIRST_NIGHT + night * SECONDS_IN_DAY + shard * SECONDS_BETWEEN_SHARDS;
            let started =
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
            let slowdown = if is_updated && shard == 0 { 1.2 } else { 1.0 };
            let noise = 1.0 + 0.01 * rng.f64();

            let mut result = template.clone();
            let run = &mut result["runs"][0];
            run["started"] = started.to_string().into();
            run["machine"]["driver"] = driver.into();
            let mut benchmark = run["benchmarks"][name].take();
            scale_times(&mut benchmark["metrics"], slowdown * noise);
            run["benchmarks"] = json!({name: benchmark});
            lab.write_json(&format!("nights/{night}/{shard}.json"), &result);
        }
    }
    lab
}

/// Makes a lab with 20 nights, of which the last 8 have a new driver and are slower. Among them are
/// files that must not disturb that: a copy, a result that was cut short, and one of another GPU.
fn untidy_nightly_lab() -> Lab {
    let lab = nightly_lab(20, 12);
    lab.write("nights/latest.json", &lab.read("nights/19/0.json"));
    lab.write("nights/killed.json", "{\"format\":");
    lab.write(
        "nights/other.json",
        &lab.read("nights/3/0.json").replace("Test Mock", "Another"),
    );
    lab
}

#[test]
fn a_driver_update_is_dated_and_named() {
    let history = untidy_nightly_lab()
        .run("history nights --format json")
        .exits(0)
        .says("killed.json is cut short")
        .json();
    let [other_gpu, usual_gpu] = array(&history, "gpus") else {
        panic!("{history:#}")
    };
    assert_eq!(array(other_gpu, "nights").len(), 1);
    assert_eq!(array(usual_gpu, "nights").len(), 20);

    let [change] = array(usual_gpu, "changes") else {
        panic!("{usual_gpu:#}")
    };
    let driver = json!([{"night": "2026-01-13", "what": "driver", "from": "570.1", "to": "580.2"}]);
    assert_eq!(change["night"], "2026-01-13");
    assert_eq!(change["also_changed"], driver);
    assert_eq!(array(change, "moves").len(), 4);
    for moved in array(change, "moves") {
        assert_eq!(moved["benchmark"], "mock/subject");
        assert_eq!(moved["verdict"], "slower");
        assert_near(&moved["ratio"], 1.2, 0.01);
    }
}

#[test]
fn the_text_opens_with_what_changed_among_the_chosen_benchmarks_and_nights() {
    let lab = untidy_nightly_lab();
    let text = lab
        .run("history nights")
        .says("2026-01-13: 4 series slower Also changed: driver 570.1 → 580.2.")
        .stdout;
    assert!(text.starts_with("Times changed on 1 night of 20."));
    assert!(text.lines().all(|line| line.chars().count() <= 100));

    lab.run("history nights --only mock/steady -o steady.txt")
        .exits(0);
    assert!(
        lab.read("steady.txt")
            .starts_with("No change point in 20 nights.\n")
    );
    lab.run("history nights --only nothing")
        .exits(2)
        .says("no benchmark matches");
    lab.run("history nights/0")
        .exits(0)
        .says("Only 1 night so far");
}

#[test]
fn last_nights_jump_is_reported_as_unconfirmed() {
    nightly_lab(20, 19)
        .run("history nights")
        .says("No change point in 20 nights.")
        .says("2026-01-20, not yet confirmed: 4 series slower Also changed: driver");
}

/// Returns a night's result for `mock/subject` from a [`nightly_lab`], changed so that every cell
/// has `settings` as its `key`, which is `flags` or `env`, and takes twice as long. `history` must
/// not mix it with results whose cells have the same names and other settings.
fn twice_as_slow_with(lab: &Lab, night: u64, key: &str, settings: &Value) -> Value {
    let mut result = lab.read_json(&format!("nights/{night}/0.json"));
    for cell in result["design"]["cells"].as_array_mut().unwrap() {
        cell[key] = settings.clone();
    }
    scale_times(
        &mut result["runs"][0]["benchmarks"]["mock/subject"]["metrics"],
        2.0,
    );
    result
}

/// Returns a history's series of the metric `device` in cells named 12.4.
fn device_series(history: &Value) -> Vec<Value> {
    array(&history["gpus"][0], "series")
        .iter()
        .filter(|series| series["metric"] == "device" && series["cell"] == "12.4")
        .cloned()
        .collect()
}

/// Two matrices may give one name to cells with different flags or environments. `history` must
/// follow each by itself, or it would mix their times.
#[test]
fn cells_that_share_only_a_name_are_series_of_their_own() {
    let lab = nightly_lab(8, 8);
    let command = "history nights --only mock/subject";
    let alone = device_series(&lab.json_report(command)).remove(0);
    for (key, settings, title, other_card) in [
        ("flags", json!(["-G"]), "-G", None),
        ("env", json!({"A": "1"}), "A=1", Some("GPU-other")),
    ] {
        // Each night gets one more result, whose cells have the same names and other settings.
        for night in 0..8 {
            let mut result = twice_as_slow_with(&lab, night, key, &settings);
            if let Some(uuid) = other_card {
                result["runs"][0]["gpu"]["uuid"] = uuid.into();
            }
            lab.write_json(&format!("nights/{night}/2.json"), &result);
        }
        let history = lab.json_report(command);
        let [plain, other] = &device_series(&history)[..] else {
            panic!("{history:#}")
        };
        assert_eq!(plain["settings"], "none");
        assert_eq!(plain["values"], alone["values"]);
        assert_eq!(other["settings"], title);
        assert_near(&other["last"], 2.0 * alone["last"].as_f64().unwrap(), 1.0);
        lab.run(command)
            .says("No change point in 8 nights")
            .says(&format!("12.4 ({title})"));
    }
}

#[test]
fn settings_that_change_for_good_are_named_and_those_that_come_back_are_kept_apart() {
    // The driver stays the same on all 20 nights, so only the flags below change the times.
    let lab = nightly_lab(20, 20);
    let change_flags = |night| {
        let result = twice_as_slow_with(&lab, night, "flags", &json!(["-G"]));
        lab.write_json(&format!("nights/{night}/0.json"), &result);
    };
    let command = "history nights --only mock/subject";
    for night in 12..20 {
        change_flags(night);
    }
    lab.run(command)
        .says("2026-01-13: 4 series slower Also changed: settings of 12.4 none → -G;");

    // With an earlier night of -G too, the two settings alternate.
    change_flags(5);
    lab.run(command)
        .says("No change point in 20 nights.")
        .says("12.4 (-G)")
        .says("12.4 (none)");
}

#[test]
fn a_folder_with_no_results_exits_with_2() {
    let lab = Lab::empty();
    lab.write("folder/other.json", "{}");
    lab.run("history folder")
        .exits(2)
        .says("other.json is not a cuda-compare result")
        .says("holds no results");
    lab.run("history missing").exits(2).says("missing");
}

#[test]
fn a_change_point_comes_with_the_command_that_bisects_its_commits() {
    // Times step on night 12 of 20. So far no night has a commit of its own to bisect.
    let lab = nightly_lab(20, 12);
    lab.run("history nights").exits(0).stdout_lacks("bisect");

    // Give each night a revision of its own.
    for night in 0..20 {
        for shard in 0..2 {
            let name = format!("nights/{night}/{shard}.json");
            let mut result = lab.read_json(&name);
            result["contents"]["revision"] = format!("c{night}-dirty").into();
            lab.write_json(&name, &result);
        }
    }
    // The step may be two nights off, so the range is from before night 10 to night 14.
    let command = "cuda-compare bisect --commits=c9..c14 --only=mock/subject --metric=";
    lab.run("history nights").exits(0).says(command);
    assert_mentions(
        &lab.json_report("history nights")["gpus"][0]["changes"][0]["bisect"],
        "--toolkits=1",
    );
}
