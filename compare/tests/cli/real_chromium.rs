//! The pages, in Chromium.

use serde_json::{Value, json};

use crate::formats::{AWKWARD_NAMES, lab_with};
use crate::history::nightly_lab;
use crate::support::*;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --user-data-dir=profile --dump-dom";

/// Runs before the page's own scripts.
const HELPERS: &str = r#"
    const errors = [];
    addEventListener("error", (event) => errors.push(event.message));
    addEventListener("securitypolicyviolation", (event) => errors.push(event.blockedURI));
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).map((element) => element.textContent);
    const enter = (id, value) => {
        document.getElementById(id).value = value;
        for (const kind of ["input", "change"]) document.getElementById(id).dispatchEvent(new Event(kind));
    };"#;

/// What `script`, the body of a function, returns on the page that `line` writes.
fn inspect(lab: &Lab, line: &str, flags: &str, script: &str) -> Option<Value> {
    let chromium = needed("chromium")?;
    let page = lab.run(&format!("{line} --format html")).exits(0).out;
    let probe = format!(
        "<script>{{ const found = (() => {{ {script} }})();
         document.body.textContent = 'FOUND ' + new TextEncoder().encode(JSON.stringify({{ found, errors }})) + ' '; }}</script></body>"
    );
    lab.write(
        "page.html",
        &page.replacen("<body>", &format!("<body><script>{HELPERS}</script>"), 1).replace("</body>", &probe),
    );
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let dom =
        succeed(lab.command(chromium, &format!("{FLAGS} {sandbox} {flags}")).arg(lab.path("page.html")));
    let encoded = dom.split_once("<body>FOUND ").expect("the script failed").1.split(' ').next().unwrap();
    let bytes: Vec<u8> = encoded.split(',').map(|byte| byte.parse().unwrap()).collect();
    let mut seen: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(seen["errors"], json!([]));
    Some(seen["found"].take())
}

#[test]
fn the_page_opens_with_the_answer_and_shows_the_rounds_behind_a_verdict() {
    let line = format!("report '{PACKAGE}/tests/data/h200.csv' --baseline 13.0");
    let script = r##"
        const squares = all(".heat button").length;
        all(".heat .slower")[0].click();
        return {
            answer: texts("h1")[0], squares, slower: texts(".heat .slower"), times: texts(".times thead th"),
            rounds: all("dialog[open] .chart .marker").length, intervals: all(".change.slower .span").length,
            sections: all("section:not([hidden])").map((it) => it.id),
            outside: all("[src], [href]:not([href^='#'], [href^='data:'])").length,
            paper: getComputedStyle(document.body).backgroundColor,
            overflow: document.documentElement.scrollWidth > innerWidth,
        };"##;
    let Some(mut found) = inspect(&Lab::empty(), &line, "--window-size=500,900 --force-dark-mode", script)
    else {
        return;
    };
    assert_mentions(&found["answer"].take(), "Slower in 3 of 36 comparisons.");
    let expected = json!({
        "answer": null, "squares": 36, "slower": ["▲ +10.0%", "▲ +4.8%", "▲ +4.6%"],
        "times": ["", "enqueue", "empty_device", "fma_device"], "rounds": 36, "intervals": 3,
        "sections": ["matrix", "changes", "times", "machine"], "outside": 0, "paper": "rgb(18, 22, 27)", "overflow": false,
    });
    assert_eq!(found, expected);
}

#[test]
fn names_stay_text_and_sweeps_become_curves() {
    let sweep = [0, 4, 1024].map(|size| format!("copy/bytes={size}"));
    let lab =
        lab_with(AWKWARD_NAMES.into_iter().chain(sweep.iter().map(String::as_str)).map(|name| (name, 1.5)));
    let script = r##"return [texts(".heat tbody th").slice(0, 7), all("img, .heat b").length, texts("#sweeps h3"),
        all("#sweeps .chart .marker").length, document.querySelector("#sweeps").innerHTML.includes("NaN")];"##;
    let Some(found) = inspect(&lab, "report samples.csv", "", script) else { return };
    assert_eq!(
        found,
        json!([AWKWARD_NAMES.map(|name| format!("{name} wall")), 0, ["copy/bytes=… wall"], 6, false])
    );
}

#[test]
fn ten_thousand_comparisons_are_filtered_and_sorted_without_all_being_drawn() {
    let ratio = |number| match number {
        7777 => 1.2,
        9000 => 0.25,
        _ => 1.0,
    };
    let lab = lab_with((0..10_000).map(|number| (format!("b{number}"), ratio(number))));
    let script = r#"
        const names = () => texts(".change .name > span");
        const seen = [all("*").length < 2000, names()[0]];
        for (const order of ["size", "name"]) { enter("order", order); seen.push(names()[0]); }
        enter("filter", "B777 wall");
        seen.push(names().length);
        all("button.badge.slower")[0].click();
        return [...seen, names()];"#;
    let Some(found) = inspect(&lab, "report samples.csv", "", script) else { return };
    assert_eq!(found, json!([true, "b7777 wall", "b9000 wall", "b0 wall", 11, ["b7777 wall"]]));
}

#[test]
fn history_and_diff_have_pages_too() {
    let lab = nightly_lab(20, 12);
    let script = r##"return [texts("summary b").map((it) => it.split(":")[0]), all("#trends .chart").map((it) => it.querySelectorAll(".step").length)];"##;
    let Some(found) = inspect(&lab, "history nights", "", script) else { return };
    assert_eq!(found, json!([["2026-01-13"], [1, 1, 0, 0]]));

    let script = r#"all(".change")[0].click(); return texts("dialog .legend span");"#;
    let found = inspect(&lab, "diff nights/0 nights/19 --only double/subject", "", script).unwrap();
    assert!(found == json!(["old/12.4", "new/12.4"]) || found == json!(["old/13.0", "new/13.0"]), "{found}");
}
