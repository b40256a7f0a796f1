//! The manual's commands, as they stand on its pages.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::support::*;

fn read_page(page: &str) -> String {
    std::fs::read_to_string(in_repository(page)).unwrap()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = read_page(page);
    let events: Vec<Event> = Parser::new(&text).collect();
    let block = |pair: &[Event]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(kind))), Event::Text(code)]
            if **kind == *language =>
        {
            Some(code.to_string())
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// The scripts in `ci/` and cargo's commands have tests of their own.
fn follow(lab: &Lab, page: &str) {
    let own: Vec<String> = blocks(page, "sh").into_iter().filter(|it| it.contains("cuda-compare ")).collect();
    assert!(!own.is_empty(), "{page}");
    own.iter().for_each(|block| run(lab, block));
}

fn run(lab: &Lab, script: &str) {
    succeed(lab.command("bash", "-exc").arg(script));
}

/// With a GPU, and with every toolkit that the manual names installed.
fn machine() -> Lab {
    let releases = ["12.4", "12.9", "13.0", "13.2"];
    let lab = Lab::double(&releases, "");
    lab.write_script(
        "bin/cuda-compare",
        &format!("exec '{}' --offline \"$@\"", env!("CARGO_BIN_EXE_cuda-compare")),
    );
    let folders = releases.map(|release| format!("{release}/bin"));
    lab.with_first_on_path(&folders).with_first_on_path(&["bin"]).with("GITHUB_STEP_SUMMARY", "summary.md")
}

#[test]
fn the_walk_from_a_suspicion_ends_in_a_bug_report() {
    let lab = machine().with("DOUBLE_DEVICE_13_0", 1.2).with("DOUBLE_DEVICE_13_2", 1.2);
    lab.write("scale.cu", &blocks("docs/kernels.md", "cpp")[0]);
    follow(&lab, "docs/bisect.md");
    assert!(lab.read("repro/REPORT.md").contains("13.0"));
}

#[test]
fn a_bundle_is_built_measured_reported_on_and_kept() {
    let lab = machine();
    for page in ["matrix", "reports", "nightly", "history", "toolkits"] {
        follow(&lab, &format!("docs/{page}.md"));
    }
    assert!(
        lab.read("summary.md").contains("Nothing is slower") && lab.read("history.html").contains("<html")
    );
}

#[test]
fn commits_are_compared_and_searched() {
    let lab = machine();
    lab.write(".gitignore", "*\n!kernel.cu\n!matrix.toml\n");
    lab.commit(".", "Start");
    lab.git("tag v1.0");
    lab.write("kernel.cu", crate::commits::SLOWER);
    lab.commit(".", "Slow down");
    // A double has no machine code to explain.
    run(&lab, &blocks("docs/commits.md", "sh")[0].replace("cuda-compare explain", "# "));
}

#[test]
fn other_tools_files_are_compared() {
    let lab = machine();
    let sample = format!("{PACKAGE}/tests/data/peers/nvbench-same-002.json");
    for side in ["old", "new"] {
        // Copies of a file count once, so each run's times get other last digits.
        let script = format!(r#"sed -E "s/[0-9]\.[0-9]{{8}}/&$$/g" '{sample}' >"$2""#);
        lab.write_script(&format!("{side}/bench"), &script);
    }
    run(&lab, "old/bench --json before.json; new/bench --json after.json");
    blocks("docs/diff.md", "sh").iter().rev().for_each(|block| run(&lab, block));
}

#[test]
fn the_readmes_table_of_commands_works() {
    let lab = machine().with("DOUBLE_DEVICE_13_2", 1.2);
    lab.write("saxpy.cu", "#include <cuda_compare.h>\n");
    run(
        &lab,
        &format!(
            "rm matrix.toml; mkdir old new; cp '{PACKAGE}'/tests/data/peers/gbench-same-001.json old; cp old/* new"
        ),
    );
    let readme = read_page("README.md");
    let commands = readme.lines().filter_map(|line| Some(line.strip_suffix("` |")?.split_once("| `")?.1));
    let commands = commands.filter(|it| it.starts_with("cuda-compare "));
    // A double has no machine code to explain, no timers for the doctor to check, and no PyTorch.
    let commands: Vec<&str> = commands
        .filter(|it| !["explain", "doctor", "--python", "--commits"].iter().any(|word| it.contains(word)))
        .collect();
    assert!(commands.len() > 5);
    commands.iter().for_each(|command| run(&lab, command));
}

mod real_nvcc {
    use super::*;

    #[test]
    fn the_example_kernel_and_the_probes_build_with_real_toolkits() {
        let lab = Lab::real();
        lab.write("scale.cu", &blocks("docs/kernels.md", "cpp")[0]);
        for page in ["kernels", "explain", "probes"] {
            follow(&lab, &format!("docs/{page}.md"));
        }
    }
}
