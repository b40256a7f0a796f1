//! Python scripts: real interpreters, and the mock of a program for what they do on a GPU.

mod first_uses;
mod generation;
mod openings;
mod quickest_steps;
pub mod real_wheels;
mod reuse;

use std::collections::BTreeSet;

use crate::support::*;

/// Makes a lab with a script `project/train.py`, which runs in the cells `old/here` and `new/here`.
/// The script passes `steps`, a Python expression for a list, to the mock of a CUDA program. That
/// expression may use the variable `slow`, which is true only in the new cell.
fn script_lab(steps: &str) -> Lab {
    let lab = Lab::mock(&[]).with_mock_program();
    let script = format!(
        "import os, subprocess, sys\n\
         slow = 'SLOW' in os.environ\n\
         subprocess.run(['gpu', *{steps}])\n"
    );
    lab.write("project/train.py", &script);
    lab.write(
        "project/matrix.toml",
        "[python]\nhere = 'python3'\n\
         [env]\nold = {}\nnew = { SLOW = '1' }\n\
         [[programs]]\nname = 'train'\nrun = 'python train.py'",
    );
    lab
}

/// Adds Python code to the script of a [`script_lab`], just before it launches its kernels. The
/// code may use the modules `pathlib` and `time`.
fn run_before_launching(lab: &Lab, code: &str) {
    let launching = "subprocess.run";
    lab.replace_in(
        "project/train.py",
        launching,
        &format!("import pathlib, time\n{code}\n{launching}"),
    );
}

/// Makes the script of a [`script_lab`] count the runs of its cell in the variable `run`, from 1.
/// Each run adds a byte to the file `runsFalse` in the old cell, or `runsTrue` in the new one. So a
/// test can make a time vary from run to run, or count how many runs a verdict took.
fn with_run_counter(lab: Lab) -> Lab {
    lab.prepend(
        "project/train.py",
        "import os\n\
         log = os.environ['RUNS'] + str('SLOW' in os.environ)\n\
         open(log, 'a').write('.')\n\
         run = os.path.getsize(log)\n",
    );
    lab.with_env_path("RUNS", "runs")
}

/// Steps that open the two nested NVTX ranges with which PyTorch marks a convolution.
const CONVOLUTION: &str = "'push=aten::conv2d, seq = 1, op_id = 2, sizes = [[8, 3], [4, 3], []]', \
    'push=aten::cudnn_convolution, op_id = 3, sizes = [[8, 3], [4, 3], []], \
    input_op_ids = [(2,0)]'";

/// The row that a report has for the inner operator of [`CONVOLUTION`].
const CONVOLUTION_ROW: &str = "train/op/aten::cudnn_convolution(8x3, 4x3)";

/// A step whose kernel is 6% slower in the new cell, where it also swings by 2.5% from run to run.
/// It takes more than six rounds to decide, and needs [`with_run_counter`].
const NOISY_SLOWER_KERNEL: &str =
    "f'k:1:{int(100000 * (1.06 if slow else 1) * [0.975, 1.025][run % 2 if slow else 0])}'";

#[test]
fn a_replaced_kernel_is_blamed_on_its_operator_within_four_runs() {
    let kernel = "'implicit_convolve_sgemm:5:300000' if slow else 'xmma_fprop_tf32:5:100000'";
    let lab = with_run_counter(script_lab(&format!(
        "[{CONVOLUTION}, {kernel}, 'pop', 'pop']"
    )));
    lab.run("run project --offline --gate -o result.json")
        .exits(1)
        .says(
            "`aten::cudnn_convolution(8x3, 4x3)` is 200% slower, \
             as `implicit_convolve_sgemm` (cuDNN) replaced",
        );
    lab.run("report result.json --all")
        .says("Operators hold 99.4% of the GPU's work")
        .says("The same CUDA libraries and packages");
    let runs_of_new_cell = lab.read("runsTrue").len();
    // One is its first, two are traced, and one checks what the kernels compute.
    assert_eq!(runs_of_new_cell, 4);

    let report = lab.json_report("report result.json");
    assert_eq!(
        comparison(&report, "train", "cold", "new/here")["gated"],
        false
    );
    // Only the innermost operator gets a row.
    assert!(!report["comparisons"].to_string().contains("aten::conv2d"));
}

/// Triton compiles the module `cuda_utils` into its cache, of which each cell has its own.
#[test]
fn a_module_generated_into_a_cells_cache_is_no_difference_between_cells() {
    let lab = script_lab("['k:5:100000']");
    run_before_launching(
        &lab,
        "cache = pathlib.Path(os.environ['TRITON_CACHE_DIR'], 'KEY')\n\
         cache.mkdir(parents=True, exist_ok=True)\n\
         (cache / 'cuda_utils.py').write_text('')\n\
         sys.path.append(str(cache))\n\
         import cuda_utils",
    );
    lab.run("run project --offline --all")
        .says("The same CUDA libraries and packages");
}

/// On an H100, the time to copy a data loader's batch varied by 40% from run to run.
#[test]
fn an_operator_that_only_copies_from_the_host_gates_through_the_totals() {
    let gate = |work: &str| {
        let steps = format!("['push=aten::copy_, op_id = 1', {work}, 'pop', 'k:1:10000000']");
        let lab = with_run_counter(script_lab(&steps));
        lab.run("run project --offline --gate --budget 20s")
    };
    gate("f'send={[40000, 120000][(run + slow) % 2]}'")
        .exits(0)
        .says("6 rounds in");
    gate("'send=900000' if slow else 'send=100000'").exits(1);
    // It counts by itself once it has a kernel in either cell.
    gate("'convert:1:150000' if slow else 'send=100000'").exits(1);
}

#[test]
fn a_strict_gate_measures_a_scripts_wall_in_every_round() {
    let report = script_lab("['k:5:100000']").json_report("run project --offline --gate=strict");
    let wall = comparison(&report, "train", "wall", "new/here");
    assert!(wall["rounds"].as_u64().unwrap() >= 6, "{wall}");
}

/// An operator that reads an event's time after some launches was trying those kernels out. The
/// kernel that it then picks is named for the process, and so differs in every run.
#[test]
fn an_operators_autotuning_is_not_counted_and_its_varying_picks_are_noted() {
    let tuning = "'trial:9:900000' if slow else 'trial:1:1000', 'cudaEventElapsedTime'";
    let lab = script_lab(&format!(
        "[{CONVOLUTION}, {tuning}, f'k{{os.getpid()}}:5:100000', 'pop', 'pop']"
    ));
    let report = lab.json_report("run project --offline --gate");
    assert_near(
        &comparison(&report, "train", "gpu_time", "new/here")["cell_value"],
        509_000.0,
        1.0,
    );
    let operator = comparison(&report, CONVOLUTION_ROW, "device", "new/here");
    assert_mentions(
        &operator["notes"],
        "autotuning picks different kernels between runs of new/here",
    );
    assert_eq!(
        report["programs"][0]["autotuning_ns"],
        serde_json::json!([1000, 8_100_000])
    );
}

/// Launches that are followed by `cudaEventElapsedTime` in a library's operator are left out as
/// autotuning. In a range that the script names itself, they are real work.
#[test]
fn work_that_a_script_times_in_its_own_record_function_counts() {
    for range in ["my_step", "my_extension::fused"] {
        let work = "'fused:10:5000000' if slow else 'fused:10:1000000', 'cudaEventElapsedTime'";
        let lab = script_lab(&format!(
            "['push={range}, op_id = 1', {work}, 'pop', 'rest:1:100000']"
        ));
        lab.run("run project --offline --gate")
            .exits(1)
            .says("GPU time 10.1 ms → 50.1 ms");
    }
}

/// Launches within this NVTX range are an autotuner's trials. They take far longer in the new cell,
/// which must not fail the gate.
#[test]
fn tritons_trials_are_left_out_and_the_report_says_how_much() {
    let trials = "'push=cuda-compare: autotuning', 'k:9:900000' if slow else 'k:1:1000', 'pop'";
    script_lab(&format!("[{trials}, 'k:5:100000']"))
        .run("run project --offline --gate")
        .exits(0)
        .says(
            "Left out as a library's autotuning, per run: \
             1.00 µs in old/here, and 8.10 ms in new/here.",
        );
}

/// A script gets no more rounds once a total has failed the gate. This one's total is accepted, so
/// its noisy operator must still be decided.
#[test]
fn a_total_that_is_slower_but_accepted_does_not_end_the_rounds() {
    let bulk = "'bulk:1:60000000' if slow else 'bulk:1:50000000'";
    let steps = format!("[{CONVOLUTION}, {NOISY_SLOWER_KERNEL}, 'pop', 'pop', {bulk}]");
    let lab = with_run_counter(script_lab(&steps));
    lab.append(
        "project/matrix.toml",
        "\n[[accept]]\nbenchmark = 'train/bulk'\nceiling = '25%'\nreason = 'known'",
    );
    let report = lab
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();

    let total = comparison(&report, "train", "gpu_time", "new/here");
    assert_eq!(total["accepted"]["state"], "within");
    let operator = comparison(&report, CONVOLUTION_ROW, "device", "new/here");
    assert_eq!(operator["verdict"], "slower", "{operator}");
    assert!(operator["rounds"].as_u64() > Some(6), "{operator}");
}

#[test]
fn an_autotuners_pick_is_drawn_afresh_each_round_so_an_unlucky_first_one_is_no_slowdown() {
    let caches = [
        ("TORCHINDUCTOR_CACHE_DIR", "f'{slow}.best_config'"),
        ("TORCHINDUCTOR_CACHE_DIR", "'cache/picks'"),
        (
            "JAX_COMPILATION_CACHE_DIR",
            "'xla_gpu_per_fusion_autotune_cache_dir/fusion'",
        ),
    ];
    for (cache, file) in caches {
        // The autotuner caches its pick. Only the new cell's very first pick is 5% slower.
        let tuning = format!(
            "file = pathlib.Path(os.environ['{cache}'], {file})\n\
             file.parent.mkdir(parents=True, exist_ok=True)\n\
             file.exists() or file.write_text('105' if slow and run == 1 else '100')\n\
             pick = file.read_text()"
        );
        let lab = with_run_counter(script_lab("[f'k:5:{pick}000']"));
        run_before_launching(&lab, &tuning);
        lab.run("run project --offline --gate --all")
            .exits(0)
            .says("drawn afresh in each round");
    }
}

/// Returns Python code that leaves a cubin in Triton's cache, as if the ptxas of this release had
/// compiled it. The release is a number such as 124, which the old form of a cubin's header has in
/// byte 20.
fn triton_compilation(release: u32) -> String {
    format!(
        "folder = pathlib.Path(os.environ['TRITON_CACHE_DIR'])\n\
         folder.mkdir(exist_ok=True)\n\
         (folder / 'softmax.cubin').write_bytes(bytes(20) + bytes([{release}, 0, 0, 0]))"
    )
}

/// Runs the gate on a script that runs `compilation`, and whose new cell has the lab's file `ptxas`
/// as Triton's ptxas. The lab has one such file, named "ptxas", which is of release 12.4. Tests use
/// it to check that a cell counts only if Triton really compiled with the ptxas that it was given.
fn gate_with_swapped_ptxas(ptxas: &str, compilation: &str) -> Outcome {
    let lab = script_lab("['k:1:9000']");
    run_before_launching(&lab, compilation);
    lab.write_script(
        "ptxas",
        "echo 'Cuda compilation tools, release 12.4, V12.4.131'",
    );
    let swap = format!("TRITON_PTXAS_PATH = '{}'", lab.path(ptxas).display());
    lab.replace_in("project/matrix.toml", "SLOW = '1'", &swap);
    lab.run("run project --offline --gate")
}

#[test]
fn a_swap_of_tritons_ptxas_that_does_not_take_effect_is_unmeasured() {
    gate_with_swapped_ptxas("ptxas", &triton_compilation(124)).exits(0);
    gate_with_swapped_ptxas("ptxas", &triton_compilation(128))
        .exits(3)
        .says("Triton compiled `softmax` with 12.8, and not with 12.4");
    gate_with_swapped_ptxas("ptxas", "")
        .exits(3)
        .says("Triton compiled no kernel");
    gate_with_swapped_ptxas("missing", &triton_compilation(124))
        .exits(3)
        .says("missing does not run here");
}

/// Each cell's first run sleeps for a second, which must not pass for a noisy machine and cost the
/// verdicts. The large `bulk` kernel hides the operator's slowdown in the total, so only more
/// rounds of the operator can show it.
#[test]
fn a_slow_first_run_withholds_nothing_and_an_operator_that_may_be_slower_gets_more_rounds() {
    let steps = format!("[{CONVOLUTION}, {NOISY_SLOWER_KERNEL}, 'pop', 'pop', 'bulk:1:50000000']");
    let lab = with_run_counter(script_lab(&steps));
    run_before_launching(&lab, "time.sleep(1 if run == 1 else 0)");
    let report = lab
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();

    let operator = comparison(&report, CONVOLUTION_ROW, "device", "new/here");
    assert_eq!(operator["verdict"], "slower", "{operator}");
    assert!(operator["rounds"].as_u64() > Some(6), "{operator}");
    let total = comparison(&report, "train", "gpu_time", "new/here");
    assert_eq!(total["verdict"], "same");
}

/// Runs the gate on a script whose autotuner, left to itself, picks a grid that is 10% slower in
/// the new cell. It caches its pick under `code_hash`, a Python expression for the kernel's
/// identity. So a test can see that cells share a pick only where they tuned the same code.
fn gate_with_unlucky_tuner(code_hash: &str) -> Outcome {
    let lab = script_lab("[f'grid={pick}', f'k:5:{pick}0000']");
    let tuning = format!(
        "folder = pathlib.Path(os.environ['TORCHINDUCTOR_CACHE_DIR'])\n\
         folder.mkdir(exist_ok=True)\n\
         file = folder / ({code_hash} + '.best_config')\n\
         file.exists() or file.write_text(str(10 + slow))\n\
         pick = file.read_text()"
    );
    run_before_launching(&lab, &tuning);
    lab.run("run project --offline --gate")
}

/// Cells that tune the same kernel are all given the same pick.
#[test]
fn a_tuners_luck_is_no_slowdown_unless_it_tuned_other_code() {
    let other_pick = "new/here launches it as <<<11,";
    gate_with_unlucky_tuner("'same'")
        .exits(0)
        .stdout_lacks(other_pick);
    gate_with_unlucky_tuner("str(slow)")
        .exits(1)
        .says(other_pick);
}

#[test]
fn a_script_gets_its_arguments_its_files_and_caches_that_no_other_cell_has() {
    let lab = script_lab("['k:1:9000']").with_env_path("SEEN", "seen");
    lab.append(
        "project/train.py",
        "print(sys.argv[1:], open('settings.txt').read(), sys.prefix, \
         os.environ['TRITON_CACHE_DIR'], file=open(os.environ['SEEN'], 'a'))",
    );
    lab.write("project/settings.txt", "fast");
    lab.add_venv("project/old");
    lab.add_venv("project/.new");
    let command = "--offline run train.py --python old,.new --gate --budget 1ms -- --steps 'a b'";
    lab.run_in("project", command).says("Pass: nothing");

    // The two cells and the baseline's control each have a cache, and so a line, of their own.
    let seen = lab.read("seen");
    let distinct: BTreeSet<&str> = seen.lines().collect();
    assert_eq!(distinct.len(), 3);
    for line in &distinct {
        assert!(line.starts_with("['--steps', 'a b'] fast"), "{seen}");
    }
    let in_new_venv = distinct.iter().filter(|line| line.contains("/.new "));
    assert_eq!(in_new_venv.count(), 1);
    // A script needs no toolkit, so none was fetched.
    assert!(!lab.path("cache/x86_64/toolkits").exists());
}

/// PyTorch would warn of it, and the report would list that among the script's own output.
#[test]
fn the_profiler_that_names_operators_is_off_when_a_script_ends() {
    let lab = script_lab("['k:1:9000']").with_env_path("SWITCHES", "switches");
    let torch = read_from_repository("compare/tests/mock/mock_torch.py");
    lab.write("project/torch.py", &torch);
    lab.write(
        "project/mock_server.py",
        "import os\n\
         GELU = gpu = None\n\
         def note(_, state): print(state, file=open(os.environ['SWITCHES'], 'a'))",
    );
    lab.prepend("project/train.py", "import torch\n");
    lab.append("project/matrix.toml", "\nverify = false");
    lab.run("run project --offline --budget 1ms").exits(0);
    assert_eq!(lab.read("switches"), "on\noff\n".repeat(3));
}

#[test]
fn a_run_that_goes_to_another_python_is_unmeasured() {
    let lab = script_lab("['k:1:9000']");
    lab.add_venv("other");
    // The command names an interpreter by its path, and so bypasses the one that the cell chose.
    let run = format!("'\"{}\" train.py'", lab.path("other/bin/python").display());
    lab.replace_in("project/matrix.toml", "'python train.py'", &run);
    lab.run("run project --offline --gate")
        .exits(3)
        .says("other, and not in this cell's");
}

#[test]
fn mistakes_in_the_python_axis_are_named() {
    let lab = script_lab("['k:1:9000']");
    for (entry, expected) in [
        ("a = { instal = ['x'] }", "unknown key `instal`"),
        ("a = {}", "say what to `install`"),
        (
            "a = { from = 'b' }\nb = { from = 'a' }",
            "comes `from` itself",
        ),
    ] {
        lab.write(
            "m.toml",
            &format!("[python]\n{entry}\n[[programs]]\nname = 'p'\nrun = 'python p.py'"),
        );
        lab.run("run m.toml --offline").exits(2).says(expected);
    }
    lab.run("run missing.py --offline")
        .exits(2)
        .says("there is no missing.py");
    lab.run("run project --offline --gate --python here,./absent")
        .exits(3)
        .says("this machine has no Python at");
}

/// `init` writes a first matrix. The CUDA source inside `.venv` must not keep it from seeing a
/// Python project, with an environment, requirements and a script.
#[test]
fn init_drafts_the_python_axis_from_what_the_project_has() {
    let lab = Lab::empty();
    for name in [
        "p/requirements.txt",
        "p/.venv/pyvenv.cfg",
        "p/.venv/k.cu",
        "p/a.py",
        "p/train.py",
    ] {
        lab.write(name, "");
    }
    lab.run("init p").exits(0).says("a guess");
    let matrix = lab.read("p/matrix.toml");
    for expected in ["now = \".venv\"", "requirements.txt", "python3 train.py"] {
        assert!(matrix.contains(expected), "{matrix}");
    }
}

#[test]
fn init_says_that_it_guessed_among_several_environments() {
    let lab = Lab::empty();
    for name in [
        "requirements.txt",
        "a/pyvenv.cfg",
        "b/pyvenv.cfg",
        "train.py",
    ] {
        lab.write(&format!("p/{name}"), "");
    }
    lab.run("init p").exits(0);
    let matrix = lab.read("p/matrix.toml");
    assert!(matrix.contains("now = \"a\"  # a guess"), "{matrix}");
}

#[test]
fn init_drafts_environments_for_a_script_that_lists_no_requirements() {
    let lab = Lab::empty();
    lab.write("p/train.py", "import os\nfrom torch import nn\n");
    lab.run("init p").exits(0);
    let matrix = lab.read("p/matrix.toml");
    for expected in [
        r#"now = "python3""#,
        r#"["--upgrade", "torch"]"#,
        "python3 train.py",
    ] {
        assert!(matrix.contains(expected), "{matrix}");
    }
}

#[test]
fn an_environment_that_is_not_here_is_named_before_the_bundle_is_carried() {
    let lab = script_lab("['k:1:9000']");
    lab.replace_in("project/matrix.toml", "'python3'", "'./.venv-nw'");
    lab.run("build project --offline -o bundle")
        .exits(0)
        .says(".venv-nw here. Check its name");
}
