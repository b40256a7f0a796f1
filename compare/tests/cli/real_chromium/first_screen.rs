//! What a page shows before the reader does anything.

use itertools::Itertools;
use serde_json::Value;

use super::*;

/// JavaScript that returns what is on the first screen, and whether any link leads to nothing.
const LOOK: &str = r#"
    const opening = all("h1, .two-values, .opening > *");
    const isEmpty = (section) => !section.checkVisibility()
        || all(":is(li, tr, p:not(.quiet), article, summary, .change, pre)", section).length === 0;
    return {
        opening: texts("h1, .opening > *").join(" "),
        offScreen: opening.filter((line) => !isOnScreen(line)).map((line) => line.textContent),
        values: all(".two-values div").map((side) => texts("small, b", side)),
        wrongValue: texts(".two-values .wrong b"),
        scrollsSideways: scrollsSideways(),
        links: texts("nav a"),
        emptyLinks: all("nav a")
            .filter((link) => isEmpty(document.querySelector(link.hash)))
            .map((link) => link.textContent),
        chips: texts(".chips button"),
        text: document.body.innerText,
    };"#;

/// Asserts that a phone's first screen has the whole of the text report's opening, word for word,
/// and that no link leads to an empty section. Returns all that [`LOOK`] found.
fn look_on_phone(case: fn() -> Case) -> Option<Value> {
    let browser = Browser::with_screen(PHONE)?;
    let case = case();
    let found = browser.inspect_case(&case, LOOK);

    let words = |text: &str| text.replace('`', "").split_whitespace().join(" ");
    let text = case.report("--all").stdout;
    let opening = words(string(&found, "opening"));
    assert!(words(&text).starts_with(&opening), "{opening}\n{text}");
    assert!(opening.contains(" Results "), "{opening}");
    assert_eq!(found["offScreen"], json!([]));
    assert_eq!(found["scrollsSideways"], false);
    assert_eq!(found["emptyLinks"], json!([]));
    Some(found)
}

#[test]
fn a_wrong_kernel_opens_with_its_two_values() {
    let Some(found) = look_on_phone(results::wrong_kernel) else {
        return;
    };
    assert_eq!(found["values"], json!([["12.4", "3000"], ["13.0", "1"]]));
    assert_eq!(found["wrongValue"], json!(["1"]));
    assert_mentions(&found["opening"], "The compiler of 13.0 is at fault");
}

#[test]
fn an_upgrade_of_one_python_package_opens_with_what_differs_and_the_totals() {
    let Some(found) = look_on_phone(results::transformers) else {
        return;
    };
    assert_mentions(&found["opening"], "GPU time 64.1 ms → 64.0 ms");
    assert_mentions(&found["opening"], "old → venv");
    assert_eq!(found["values"], json!([]));
    // Five of its operators and kernels take no longer, but run more often.
    assert_eq!(found["chips"][0], "+ 5 more often");
}

#[test]
fn the_one_package_that_differs_is_named_on_the_first_screen() {
    let Some(found) = look_on_phone(results::named_packages) else {
        return;
    };
    assert_mentions(&found["opening"], "transformers 5.16.1 → 5.17.0");
}

#[test]
fn a_result_with_no_sweep_has_no_link_to_sweeps() {
    let Some(found) = look_on_phone(results::probes) else {
        return;
    };
    let links = array(&found, "links");
    assert!(links.contains(&json!("Matrix")), "{links:?}");
    assert_mentions(&found["text"], "vs 12.9, not gated");
    assert!(!links.contains(&json!("Sweeps")), "{links:?}");
}

#[test]
fn more_memory_is_called_larger_and_the_page_says_what_grew() {
    let Some(found) = look_on_phone(results::memory) else {
        return;
    };
    assert_mentions(&found["opening"], "larger; peak GPU memory");
    assert_mentions(&found["chips"], "▲ 1 larger");
    assert_mentions(&found["links"], "at its peak");
    assert_mentions(&found["text"], "held for");
}

#[test]
fn a_servers_page_has_its_time_to_get_ready_and_a_chart() {
    let Some(found) = look_on_phone(results::server) else {
        return;
    };
    assert_mentions(&found["text"], "It was ready after");
    assert_mentions(&found["text"], "Where the change went.");
}
