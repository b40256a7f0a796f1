//! The manual's commands, run as they stand on its pages.
//!
//! Most run on mocks. `explain` and `remedy` need machine code, so they run in [`real_nvcc`].
//! `bisect --python` needs uv, so it runs in [`real_wheels`]. The only command that cannot do its
//! whole job here is `doctor`, which checks the timers of a real GPU.

use std::fs;

use itertools::Itertools;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::commits::SLOWER_KERNEL;
use crate::drivers::{NEWER, add_fetched_driver};
use crate::support::*;

/// Returns the fenced code blocks in this language on a page of the manual. Tests run them as they
/// stand, so that the manual cannot go out of date.
fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = read_from_repository(page);
    let events: Vec<Event> = Parser::new(&text).collect();
    let mut blocks = Vec::new();
    for pair in events.windows(2) {
        if let [
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))),
            Event::Text(code),
        ] = pair
            && **label == *language
        {
            blocks.push(code.to_string());
        }
    }
    blocks
}

/// Returns the lines of a page's shell blocks that run cuda-compare. Tests run them as they stand,
/// to keep the manual true.
fn commands_on(page: &str) -> Vec<String> {
    let script = code_blocks(page, "sh").concat();
    let commands = script
        .lines()
        .filter(|line| line.starts_with("cuda-compare "));
    commands.map(String::from).collect()
}

/// Returns the commands in the last column of the README's table. One of them is `cargo run`, which
/// becomes a call of the executable that is already built. Tests run them, to keep the README true.
fn readme_commands() -> Vec<String> {
    let mut commands = Vec::new();
    for line in read_from_repository("README.md").lines() {
        if let Some(row) = line.strip_suffix("` |")
            && let Some((_, command)) = row.split_once("| `")
        {
            commands.push(command.replace("cargo run --release --", "cuda-compare"));
        }
    }
    commands
}

/// Returns the one command that holds this text. Panics if there is none, or several. A test picks
/// its example from the manual this way, and so fails if that is removed or becomes ambiguous.
#[track_caller]
fn only_command_with(text: &str, commands: &[String]) -> String {
    let found: Vec<&String> = commands
        .iter()
        .filter(|command| command.contains(text))
        .collect();
    assert_eq!(found.len(), 1, "`{text}` in {commands:#?}");
    found[0].clone()
}

/// Runs shell code from the manual in bash, which stops at the first command that fails.
fn run_example(lab: &Lab, script: &str) -> Outcome {
    Outcome::of(lab.command("bash", "-exc").arg(script))
}

/// Runs each shell block of a page that uses cuda-compare, and expects it to succeed. The other
/// blocks run cargo or the scripts in `ci/`, which have tests of their own.
fn follow_page(lab: &Lab, page: &str) {
    let mut blocks = code_blocks(page, "sh");
    blocks.retain(|block| block.contains("cuda-compare "));
    assert!(!blocks.is_empty(), "{page}");
    for block in &blocks {
        run_example(lab, block).exits(0);
    }
}

/// Makes a lab like a reader's machine: it has a GPU, and every toolkit that the manual names is on
/// `PATH`. All are mocks, and `cuda-compare` is a wrapper that adds `--offline`.
fn readers_machine() -> Lab {
    let releases = ["12.4", "12.9", "13.0", "13.2"];
    let mut lab = Lab::mock(&releases);
    for release in releases.iter().rev() {
        lab = lab.with_first_on_path(&format!("{release}/bin"));
    }
    lab.write_script(
        "bin/cuda-compare",
        &format!("exec '{EXECUTABLE}' --offline \"$@\""),
    );
    lab.with_first_on_path("bin")
        .with_env("GITHUB_STEP_SUMMARY", "summary.md")
}

/// Makes the lab's folder a repository of `kernel.cu` and `matrix.toml`, with the tag `v1.0`.
fn release_version_1(lab: &Lab) {
    lab.write(".gitignore", "*\n!kernel.cu\n!matrix.toml\n");
    lab.commit(".", "Start");
    lab.git("tag v1.0");
}

#[test]
fn the_bisect_page_leads_to_a_bug_report() {
    // The mock kernel takes 20% longer from 13.0 on, which the page's commands must find.
    let lab = readers_machine()
        .with_env("MOCK_DEVICE_13_0", 1.2)
        .with_env("MOCK_DEVICE_13_2", 1.2);
    lab.write("scale.cu", &code_blocks("docs/kernels.md", "cpp")[0]);
    follow_page(&lab, "docs/bisect.md");
    assert!(lab.read("repro/REPORT.md").contains("13.0"));
}

#[test]
fn the_drivers_page_finds_the_slower_driver() {
    let lab = readers_machine();
    add_fetched_driver(&lab, NEWER, "-DSLOWDOWN=1.5");
    let commands = commands_on("docs/drivers.md");
    run_example(&lab, &only_command_with("bisect", &commands))
        .says("gets worse at driver installed → 595");
    follow_page(&lab, "docs/drivers.md");
}

/// Each of these pages uses files that the ones before it have made.
#[test]
fn a_bundle_is_built_measured_reported_on_and_kept() {
    let lab = readers_machine();
    for page in ["matrix", "reports", "nightly", "history", "toolkits"] {
        follow_page(&lab, &format!("docs/{page}.md"));
    }
    assert!(lab.read("summary.md").contains("Pass: nothing"));
    assert!(lab.read("history.html").contains("<html"));
}

/// The page's third example is `explain`, which [`real_nvcc`] runs.
#[test]
fn the_commits_examples_fail_a_slower_edit_and_then_find_its_commit() {
    let commands = commands_on("docs/commits.md");
    assert_eq!(commands.len(), 3, "a new example needs a test");
    let lab = readers_machine();
    release_version_1(&lab);

    lab.write("kernel.cu", SLOWER_KERNEL);
    for gate in [
        only_command_with("cuda-compare run", &commands),
        only_command_with("--commits", &readme_commands()),
    ] {
        run_example(&lab, &gate)
            .exits(1)
            .says("12.4/main → 12.4/working-tree");
    }

    let culprit = lab.commit(".", "Slow down");
    run_example(&lab, &only_command_with("cuda-compare bisect", &commands))
        .exits(0)
        .says(&format!("gets worse with {culprit} (Slow down)"));
}

/// Makes a lab with the project that the Python examples assume, in `project/`. Its `train.py` logs
/// its arguments, and launches a kernel for as long as the module `speed` says. No example needs
/// PyTorch, since the mock of a CUDA program does the launching.
fn python_project() -> Lab {
    let lab = Lab::mock(&[])
        .with_mock_program()
        .with_env_path("ARGUMENTS", "arguments");
    lab.write(
        "project/train.py",
        "import os, sys, speed\n\
         print(*sys.argv[1:], file=open(os.environ['ARGUMENTS'], 'a'))\n\
         os.system(f'gpu step:5:{speed.NANOSECONDS}')\n",
    );
    lab
}

/// The page's other two examples are `bisect`, which [`real_wheels`] runs.
#[test]
fn the_python_examples_find_the_slower_environment() {
    let commands = commands_on("docs/python.md");
    assert_eq!(commands.len(), 4, "a new example needs a test");
    let lab = python_project();
    lab.write("project/tests/gpu/test_train.py", "");
    for (venv, nanoseconds) in [(".venv-old", 100_000), (".venv-new", 300_000)] {
        let site = lab.add_venv(&format!("project/{venv}"));
        lab.write(
            &format!("{site}/speed.py"),
            &format!("NANOSECONDS = {nanoseconds}"),
        );
        // The real pytest would have to be fetched, so a copy of the script stands in for it.
        lab.write(&format!("{site}/pytest.py"), &lab.read("project/train.py"));
    }

    for (command, expected_arguments) in [
        (only_command_with("--python", &readme_commands()), ""),
        (only_command_with("run train.py", &commands), "--steps 30"),
        (only_command_with("-m pytest", &commands), "tests/gpu"),
    ] {
        lab.write("arguments", "");
        run_example(&lab, &format!("cd project; {command}"))
            .exits(0)
            .says("`step` is 200% slower");
        let logged = lab.read("arguments");
        assert!(
            logged.lines().all(|line| line == expected_arguments),
            "{logged}"
        );
    }
}

#[test]
fn the_diff_page_compares_another_tools_files() {
    let lab = readers_machine();
    let sample = format!("{PACKAGE}/tests/data/peers/nvbench-same-002.json");
    for side in ["old", "new"] {
        // Copies of a file count once, so each run's times get other last digits.
        let script = format!(r#"sed -E "s/[0-9]\.[0-9]{{8}}/&$$/g" '{sample}' >"$2""#);
        lab.write_script(&format!("{side}/bench"), &script);
    }
    lab.run_shell("old/bench --json before.json && new/bench --json after.json");
    // The page's last block makes the folders that its first block compares.
    for block in code_blocks("docs/diff.md", "sh").iter().rev() {
        run_example(&lab, block).exits(0);
    }
}

/// The rows run in order, since some use files that earlier ones have made.
#[test]
fn the_readmes_table_of_commands_works() {
    let lab = readers_machine().with_env("MOCK_DEVICE_13_2", 1.2);
    fs::remove_file(lab.path("matrix.toml")).unwrap();
    lab.write("saxpy.cu", "#include <cuda_compare.h>\n");
    add_fetched_driver(&lab, NEWER, "");
    let benchmarks = read_from_repository("compare/tests/data/peers/gbench-same-001.json");
    lab.write("old/1.json", &benchmarks);
    lab.write("new/1.json", &benchmarks);

    // Each of these rows needs another setting, and has a test of its own.
    let mut commands = readme_commands();
    for text in [
        "--commits",
        "--python",
        "explain",
        "doctor",
        "readiness",
        "verify",
        "examples/server",
    ] {
        let tested_elsewhere = only_command_with(text, &commands);
        commands.retain(|command| *command != tested_elsewhere);
    }
    assert!(commands.len() > 5);
    for command in &commands {
        run_example(&lab, command).exits(0);
    }
}

/// The example needs PyTorch and a real GPU, so here it gets only as far as its bundle.
#[test]
fn the_readmes_server_is_bundled_with_its_load() {
    let lab = readers_machine().with_env("MOCK_GPUS", 0);
    lab.link("examples", in_repository("examples"));
    let command = only_command_with("examples/server", &readme_commands());
    assert_eq!(
        commands_on("docs/servers.md"),
        [format!("{command} --gate")]
    );
    let built = run_example(&lab, &command).exits(0);
    let found = lab.run_shell(&format!("find {} -name client.py", built.bundle_to_copy()));
    assert!(!found.is_empty());
}

/// `doctor` checks the timers against a kernel of known length, which takes a real GPU. So it runs
/// here with none, which shows that its command line is accepted and that it says what is missing.
#[test]
fn the_readmes_doctor_runs_as_far_as_it_can_without_a_gpu() {
    let lab = readers_machine().with_env("MOCK_GPUS", 0);
    run_example(&lab, &only_command_with("doctor", &readme_commands()))
        .exits(0)
        .says("It cannot measure");
}

mod real_nvcc {
    use super::*;
    use crate::real_nvcc::kernels_hungry_when;
    use crate::real_nvcc::remedies::{CROWDED_MATRIX, SOLVER_SOURCE, simulator_lab};
    use crate::real_nvcc::verifying::{OF_13, two_toolkits};

    /// With no GPU, the `run` examples on these pages build everything and stop before measuring.
    #[test]
    fn the_example_kernel_and_the_probes_build_with_real_toolkits() {
        let lab = Lab::real();
        lab.write("scale.cu", &code_blocks("docs/kernels.md", "cpp")[0]);
        for page in ["kernels", "explain", "probes"] {
            follow_page(&lab, &format!("docs/{page}.md"));
        }
    }

    /// Each page starts in a project that has no matrix, or with the one that `init` has drafted.
    #[test]
    fn a_project_is_drafted_checked_and_built_as_its_pages_say() {
        let lab = Lab::real();
        let example = in_repository("examples/make");
        lab.run_shell(&format!("cp '{example}'/* . && rm matrix.toml"));
        follow_page(&lab, "docs/init.md");
        fs::remove_file(lab.path("matrix.toml")).unwrap();
        for page in ["programs", "memory"] {
            follow_page(&lab, &format!("docs/{page}.md"));
        }
        lab.write("kernel.cu", "__global__ void step() {}");
        follow_page(&lab, "docs/migration.md");
    }

    /// The commands that need a GPU build a bundle here. The stored results stand in for the rest.
    #[test]
    fn the_tutorial_prints_what_it_shows_and_ends_with_a_project_that_builds() {
        let page = "docs/tutorial.md";
        let lab = Lab::real();
        lab.link("examples", in_repository("examples"));
        fs::create_dir_all(lab.path("home")).unwrap();
        // The first `readiness` finds blockers, and so exits with 1.
        let readiness = "cuda-compare readiness";
        let script = code_blocks(page, "sh").concat();
        let script = script.replacen(readiness, &format!("{readiness} || test $? = 1"), 1);
        let mut followed = run_example(&lab, &format!("{script}cat ~/steps/remedy.patch")).exits(0);
        let shown = code_blocks(page, "text").concat();
        for line in shown.lines().filter(|line| *line != "[…]") {
            followed = followed.says(&line.split_whitespace().join(" "));
        }

        lab.run("explain home/forecast --arch sm_90")
            .exits(0)
            .stdout_lacks("spills");

        assert_eq!(
            code_blocks(page, "toml"),
            [read_from_repository("examples/tutorial/matrix.toml")]
        );
        let kernels = read_from_repository("examples/tutorial/kernels.cuh");
        assert!(kernels.contains(&code_blocks(page, "cpp")[0]));
    }

    #[test]
    fn the_readmes_explain_names_the_kernel_that_a_toolkit_changed() {
        let lab = Lab::real();
        lab.write(
            "kernel.cu",
            &kernels_hungry_when("__CUDACC_VER_MAJOR__ >= 13"),
        );
        run_example(&lab, &only_command_with("explain", &readme_commands()))
            .exits(0)
            .says("in hungry: occupancy fell");
    }

    #[test]
    fn explain_on_the_commits_page_names_the_kernel_that_broke_the_limit() {
        let lab = Lab::real();
        lab.write(
            "matrix.toml",
            "toolkits = ['13.0']\narch = 'sm_90'\n[[kernels]]\nsources = ['kernel.cu']",
        );
        lab.write("kernel.cu", &kernels_hungry_when("0"));
        release_version_1(&lab);
        // This edit gives `hungry` far more registers than the page's `--limit` allows.
        lab.write("kernel.cu", &kernels_hungry_when("1"));
        run_example(
            &lab,
            &only_command_with("explain", &commands_on("docs/commits.md")),
        )
        .exits(0)
        .says("Changed kernels: hungry")
        .says("where the limit is 10%");
    }

    #[test]
    fn the_verify_page_leads_from_a_wrong_kernel_to_its_bug_report() {
        let lab = two_toolkits("", "").with_env("MOCK_IS_WRONG", OF_13);
        run_example(&lab, &only_command_with("verify", &readme_commands()))
            .exits(0)
            .says("`step` computes something else");
        for command in commands_on("docs/verify.md") {
            // Two releases are enough here, and the ones between would have to be fetched.
            let command = command.replace("--good 12.4 --bad 13.0", "--good 12.9 --bad 13.0");
            run_example(&lab, &command).exits(0);
        }
        assert!(lab.read("repro/REPORT.md").contains("elements differ"));
    }

    #[test]
    fn the_remedy_page_ends_with_a_patched_source() {
        let lab = simulator_lab(CROWDED_MATRIX, SOLVER_SOURCE);
        // The page assumes that the matrix and the sources are both in the current folder.
        lab.replace_in("matrix.toml", "source = 'project'\n", "");
        fs::rename(lab.path("matrix.toml"), lab.path("project/matrix.toml")).unwrap();
        let script = code_blocks("docs/remedy.md", "sh").concat();
        run_example(&lab, &format!("cd project\n{script}"))
            .exits(0)
            .says("Found a remedy");
        assert_ne!(lab.read("project/my solver.cu"), SOLVER_SOURCE);
    }
}

/// These tests use real uv, on an index of tiny wheels that they make themselves.
mod real_wheels {
    use super::*;
    use crate::what_ran::environments::real_wheels::{Wheel, file_url};

    /// The package that the manual's example searches.
    const CUBLAS: &str = "nvidia-cublas-cu12";

    /// Makes a [`python_project`] whose index has stand-ins for three releases of cuBLAS, of which
    /// the last two make the script three times slower. `.venv-old` has the first release, and
    /// `.venv-new` has the last. Returns `None` if uv is not installed.
    fn project_with_cublas_releases() -> Option<Lab> {
        required_program("uv")?;
        let lab = python_project();
        let folder = format!("index/{CUBLAS}");
        for (release, nanoseconds) in [("12.4", 100_000), ("12.6", 300_000), ("12.9", 300_000)] {
            let wheel = Wheel {
                package: CUBLAS,
                version: release,
                module: "speed",
                nanoseconds,
            };
            wheel.publish(&lab, &folder);
        }
        let index = file_url(&lab, "index");
        let lab = lab.with_env("UV_DEFAULT_INDEX", index);
        for (venv, release) in [(".venv-old", "12.4"), (".venv-new", "12.9")] {
            lab.add_venv(&format!("project/{venv}"));
            lab.run_program(
                "uv",
                &format!("pip install --python project/{venv} {CUBLAS}=={release}"),
            );
        }
        Some(lab)
    }

    #[test]
    fn the_python_searches_find_the_package_and_then_its_release() {
        let Some(lab) = project_with_cublas_releases() else {
            return;
        };
        let commands = commands_on("docs/python.md");

        let find_package = only_command_with(".venv-new --metric", &commands);
        run_example(&lab, &format!("cd project; {find_package}"))
            .exits(0)
            .says(&format!("With `{CUBLAS}==12.9` alone"));

        let find_release = only_command_with("--package", &commands);
        run_example(&lab, &format!("cd project; {find_release}"))
            .exits(0)
            .says("gets worse at 12.4 → 12.6");
    }
}
