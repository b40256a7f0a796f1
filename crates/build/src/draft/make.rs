//! Drafts the keys for a project that Make builds.

use std::path::Path;

use host::shell::quoted;
use itertools::Itertools;

use super::sources::text_or_empty;
use super::text::{DEFAULT_RUN, guessed_key, unknown};
use super::{kokkos, switches};
use model::text::pattern;

/// The names of a Makefile, in the order in which Make looks for them.
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

/// Drafts the `options` and `run` lines for the Makefile in `top`.
pub(super) fn keys(top: &Path) -> String {
    let makefile = MAKEFILES.iter().map(|name| top.join(name));
    let text = makefile.map(|path| text_or_empty(&path)).join("\n");
    let mut options = switch_options(&text);
    let mut remarks = String::new();
    if text.contains("Makefile.kokkos") {
        options.extend(kokkos::MAKE_OPTIONS.map(String::from));
        match kokkos::find_source(top) {
            Some(source) => options.push(quoted(&format!("KOKKOS_PATH={}", source.display()))),
            None => {
                remarks =
                    unknown("where the source of Kokkos is; add KOKKOS_PATH=FOLDER to `options`");
            }
        }
    }
    if only_prints_by_default(&text) {
        remarks +=
            &unknown("which target to make, since the first only prints; add it to `options`");
    }
    let options = if options.is_empty() {
        "# options = \"NAME=value target\"  # for Make\n".into()
    } else {
        guessed_key("options", &options.join(" "), "for Make")
    };
    format!("{options}{remarks}{DEFAULT_RUN}")
}

/// The arguments that turn on CUDA in the text of a Makefile, and turn off MPI where this machine
/// has none. A switch is a variable that is given a value such as 0, or else is only tested.
fn switch_options(makefile: &str) -> Vec<String> {
    let assignment = pattern(r"(?m)^ *(\w+)[ \t]*[:?]?=[ \t]*([^\s#]*)");
    let is_for_gpu = |name: &str| switches::turns_on_cuda(name) || switches::turns_on(name, "GPU");
    let mut options = Vec::new();
    let mut assigned = Vec::new();
    for (_, [name, value]) in assignment
        .captures_iter(makefile)
        .map(|found| found.extract())
    {
        // A later assignment is mostly a consequence of the first.
        if assigned.contains(&name) {
            continue;
        }
        assigned.push(name);
        let is_on = switches::is_true(value);
        if let Some(opposite) = opposite_of(value)
            && ((is_for_gpu(name) && !is_on) || (switches::turns_on_missing_mpi(name) && is_on))
        {
            options.push(format!("{name}={opposite}"));
        }
    }
    let test = pattern(r"(?m)^ *(?:ifdef +(\w+)|ifeq *\(\$\((\w+)\), *1\))");
    for (_, [name]) in test.captures_iter(makefile).map(|found| found.extract()) {
        if switches::turns_on_cuda(name) && !assigned.contains(&name) {
            assigned.push(name);
            options.push(format!("{name}=1"));
        }
    }
    options
}

/// Whether the first rule of a Makefile has no prerequisites and does nothing but print, as one
/// does that lists the real targets.
fn only_prints_by_default(makefile: &str) -> bool {
    let rule = pattern(r"(?m)^\w[\w-]* *:(?:([^=\n][^\n]*))?\n((?:\t[^\n]*\n?)*)");
    let Some(first) = rule.captures(makefile) else {
        return false;
    };
    let prerequisites = first.get(1).map_or("", |found| found.as_str().trim());
    let prints = |line: &str| line.trim_start_matches(['\t', '@']).starts_with("echo");
    prerequisites.is_empty()
        && !first[2].is_empty()
        && first[2].lines().all(prints)
        && !makefile.contains(".DEFAULT_GOAL")
}

/// The other value of a switch, in the same spelling. `None` if this is no value of a switch.
fn opposite_of(value: &str) -> Option<&'static str> {
    const PAIRS: [[&str; 2]; 7] = [
        ["0", "1"],
        ["no", "yes"],
        ["NO", "YES"],
        ["off", "on"],
        ["OFF", "ON"],
        ["false", "true"],
        ["FALSE", "TRUE"],
    ];
    let [off, on] = PAIRS.into_iter().find(|pair| pair.contains(&value))?;
    Some(if value == off { on } else { off })
}

#[test]
fn switches_are_turned_on_in_their_own_spelling() {
    let makefile =
        "GPU=0\nUSE_CUDA ?= no # yes\nCUDA = /opt/cuda\nCUDNN=0\nifdef GGML_CUDA\nifdef CUDA\n";
    assert_eq!(
        switch_options(makefile),
        ["GPU=1", "USE_CUDA=yes", "GGML_CUDA=1"]
    );
}

#[test]
fn a_first_rule_that_only_lists_targets_is_noticed() {
    let listing = "A := 1\n.PHONY: pick\npick:\n\t@echo make volta\nvolta:\n\tnvcc a.cu\n";
    assert!(only_prints_by_default(listing));
    assert!(!only_prints_by_default(
        &listing.replace("pick:", "pick: volta")
    ));
    assert!(!only_prints_by_default(
        "a:\n\techo building\n\tnvcc a.cu\n"
    ));
}
