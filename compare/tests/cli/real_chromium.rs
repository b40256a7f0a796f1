//! The pages, in Chromium.

use serde_json::{Value, json};

use crate::formats::{AWKWARD_NAMES, lab_with};
use crate::history::nightly_lab;
use crate::support::*;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --user-data-dir=profile --dump-dom --virtual-time-budget=20000";

/// Runs before the page's own scripts.
const HELPERS: &str = r#"
    const errors = [];
    addEventListener("error", (event) => errors.push(event.message));
    addEventListener("securitypolicyviolation", (event) => errors.push(event.blockedURI));
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).map((element) => element.textContent);
    const back = () => new Promise((done) => (addEventListener("popstate", () => setTimeout(done)), history.back()));
    const isShown = (element) => element.checkVisibility();
    const axes = (place) => all(`${place} .chart .title`).map((it) => it.textContent);
    const enter = (id, value) => {
        document.getElementById(id).value = value;
        for (const kind of ["input", "change"]) document.getElementById(id).dispatchEvent(new Event(kind));
    };"#;

/// What `script`, the body of an async function, returns on the page that `line` writes. What follows a `#` in that is
/// the address to open.
fn inspect(lab: &Lab, line: &str, flags: &str, script: &str) -> Option<Value> {
    let chromium = needed("chromium")?;
    let (line, address) = line.split_once('#').unwrap_or((line, ""));
    let page = lab.run(&format!("{line} --format html")).exits(0).out;
    let probe = format!(
        "<script>(async () => {{ {script} }})().catch((error) => errors.push(String(error))).then((found) => {{
         document.body.textContent = 'FOUND ' + new TextEncoder().encode(JSON.stringify({{ found, errors }})) + ' '; }})</script></body>"
    );
    lab.write(
        "page.html",
        &page.replacen("<body>", &format!("<body><script>{HELPERS}</script>"), 1).replace("</body>", &probe),
    );
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let dom = succeed(
        lab.command(chromium, &format!("{FLAGS} {sandbox} {flags}"))
            .arg(format!("file://{}#{address}", lab.path("page.html").display())),
    );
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
    assert_mentions(&found["answer"].take(), "Of 36 comparisons: 3 slower");
    let expected = json!({
        "answer": null, "squares": 36, "slower": ["▲ +10.0%", "▲ +4.8%", "▲ +4.6%"],
        "times": ["", "enqueue", "empty_device", "fma_device"], "rounds": 36, "intervals": 3,
        "sections": ["matrix", "changes", "times", "sweeps", "machine"], "outside": 0, "paper": "rgb(18, 22, 27)", "overflow": false,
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

const SOLVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/h100-causes.json");

#[test]
fn a_program_opens_with_its_time_and_a_kernels_row_leads_to_its_rounds_cause_and_diff() {
    let script = r##"
        const row = all("tr[data-lead] .lead").find((it) => it.textContent === "rows");
        row.focus();
        row.click();
        const opened = {
            first: all("section:not([hidden])")[0].querySelector("h2 + *").className,
            axes: axes("dialog"), rounds: all("dialog .chart .marker").length > 1,
            cause: /no longer unrolled/.test(texts("dialog")[0]), diff: all("dialog .diff .added").length > 0,
            backticks: document.body.innerText.includes("`"), advice: texts("#sweeps .drawing")[0].includes("--only"),
            inView: all("section:first-of-type thead th").filter((it) => /lost|verdict/.test(it.textContent))
                .every((it) => isShown(it) && it.getBoundingClientRect().right <= innerWidth),
        };
        const address = location.hash;
        await back();
        return [opened, address, all("dialog").length, document.activeElement === row];"##;
    let line = format!("report '{SOLVER}'");
    let Some(found) = inspect(&Lab::empty(), &line, "--window-size=400,800", script) else { return };
    let opened = json!({
        "first": "where", "axes": ["change", "round"], "rounds": true, "cause": true, "diff": true,
        "backticks": false, "advice": true, "inView": true,
    });
    assert_eq!([&found[0], &found[2], &found[3]], [&opened, &json!(0), &json!(true)]);

    let script = r##"
        const seen = texts("dialog[open] h3")[0];
        all("dialog .close")[0].click();
        const focus = document.activeElement.id;
        const rows = () => all("main :is(tbody tr, .bars, .change)").filter((it) => isShown(it) && !it.closest("#machine, .times"));
        const others = rows().filter((it) => !/rows/.test(it.textContent)).length;
        return [seen.includes("/rows"), focus, document.getElementById("filter").value, others, rows().length > 3];"##;
    let reloaded =
        inspect(&Lab::empty(), &format!("{line}{}&filter=rows", found[1].as_str().unwrap()), "", script);
    assert_eq!(reloaded, Some(json!([true, "filter", "rows", 0, true])));
}

#[test]
fn the_buttons_count_as_the_headline_does_and_focus_is_neither_lost_nor_hidden() {
    let lab = Lab::double(&["12.4", "13.0"], "[env]\ndefault = {}\nslow = { DOUBLE_DEVICE = '2' }");
    let Some(found) = inspect(&lab, "run", "", r#"return [texts("h1")[0], texts("button.badge.slower")];"#)
    else {
        return;
    };
    assert_mentions(&found[0], "Outside the gate, 2 comparisons got worse");
    assert_eq!(found[1], json!(["▲ 2 slower, not gated"]));

    let lab = lab_with((0..100).map(|number| (format!("b{number}"), 1.0)));
    let script = r##"
        all("#changes .more")[0].click();
        const focused = all(".change").indexOf(document.activeElement);
        all(".change")[20].scrollIntoView();
        const bar = document.getElementById("controls").getBoundingClientRect().bottom;
        return [focused, all(".change")[20].getBoundingClientRect().top >= bar];"##;
    assert_eq!(
        inspect(&lab, "report samples.csv", "--window-size=1200,700", script),
        Some(json!([15, true]))
    );
}

#[test]
fn two_gpus_wrong_and_failed_cells_and_a_bisection_have_pages() {
    let lab = Lab::double(&["12.4", "12.9", "13.0"], "").with("DOUBLE_GPUS", 2);
    let faulty = lab.with("DOUBLE_FAULT_12_9", "wrong").with("DOUBLE_FAULT_13_0", "crash");
    let script = r##"
        const count = () => all(".change").length;
        const [both, states] = [DATA.comparisons.length, texts("button.badge").join(" ")];
        enter("gpu", document.getElementById("gpu").options[1].value);
        all("button.badge.wrong")[0].click();
        const narrowed = count();
        await back();
        return [/wrong/.test(states), /unmeasured/.test(states), texts("#problems summary").length > 0,
            narrowed < count(), 2 * count() <= both];"##;
    let Some(found) = inspect(&faulty, "run --device all", "", script) else { return };
    assert_eq!(found, json!([true; 5].to_vec()));

    let lab = Lab::double(&["12.4", "12.9", "13.0"], "").with("DOUBLE_DEVICE_13_0", 2);
    let found = inspect(
        &lab,
        "bisect --metric device",
        "",
        r#"return [texts("h1")[0], texts("main tbody tr").length];"#,
    )
    .unwrap();
    assert_mentions(&found[0], "gets worse at 12.9 → 13.0");
    assert!(found[1].as_u64() >= Some(3), "{found}");
}

#[test]
fn history_needs_two_nights_for_a_trend_and_tells_its_cells_apart() {
    let script = r##"return [all("#trends .chart").length, texts("#trends .drawing")[0]];"##;
    let Some(found) = inspect(&nightly_lab(1, 12), "history nights", "", script) else { return };
    assert_eq!(found, json!([0, "A trend takes a second night."]));

    let script = r##"
        const colours = new Set(Array.from({ length: 20 }, (_, index) => pen(index).style)).size;
        enter("cell", "13.0");
        return [colours, unique(texts("#trends .legend span").map((it) => it.split(" ")[0])), axes("#trends")[1]];"##;
    assert_eq!(
        inspect(&nightly_lab(3, 12), "history nights", "", script),
        Some(json!([20, ["13.0"], "night"]))
    );
}
