//! Python scripts: real interpreters, and the double of a program for what they do on a GPU.

use crate::support::*;

/// `steps` is a Python expression for the arguments of `gpu`.
fn lab(steps: &str) -> Lab {
    let lab = Lab::double(&[], "");
    lab.add_double("libcupti.so.13");
    lab.add_double("gpu");
    let script = format!(
        "import os, subprocess, sys\nslow = 'SLOW' in os.environ\nsubprocess.run(['gpu', *{steps}])\n"
    );
    lab.write("project/train.py", &script);
    let axes = "[python]\nhere = 'python3'\n[env]\nold = {}\nnew = { SLOW = '1' }";
    lab.write(
        "project/matrix.toml",
        &format!("{axes}\n[[programs]]\nname = 'train'\nrun = 'python train.py'"),
    );
    lab.with_first_on_path(&[""])
}

const CONVOLUTION: &str = "'push=aten::conv2d, seq = 1, op_id = 2, sizes = [[8, 3], [4, 3], []]', \
                           'push=aten::cudnn_convolution, op_id = 3, sizes = [[8, 3], [4, 3], []], input_op_ids = [(2,0)]'";

#[test]
fn a_replaced_kernel_is_blamed_on_its_operator_within_eight_runs() {
    let kernel = "'implicit_convolve_sgemm:5:300000' if slow else 'xmma_fprop_tf32:5:100000'";
    let lab = lab(&format!("[{CONVOLUTION}, {kernel}, 'pop', 'pop']"));
    let counted = "open(os.environ['RUNS'] + str(slow), 'a').write('.')\n";
    lab.write("project/train.py", &(lab.read("project/train.py") + counted));
    let runs = lab.path("runs");
    let lab = lab.with("RUNS", runs.display());
    let ran = lab.run("run project --offline --gate -o result.json").exits(1);
    let ran = ran.says(
        "`aten::cudnn_convolution(8x3, 4x3)` is 3.0× slower, as `implicit_convolve_sgemm` (cuDNN) replaced",
    );
    ran.says("Operators hold 99.4% of the GPU's work").says("The same CUDA libraries and packages");
    assert_eq!(lab.read("runsTrue").len(), 8);
    let report = lab.json("report result.json");
    assert_eq!(comparison(&report, "train", "cold", "new/here")["gated"], false);
    assert!(!report["comparisons"].to_string().contains("aten::conv2d"));
}

#[test]
fn work_that_an_operator_only_times_is_not_counted_and_other_picks_are_named() {
    let tuning = "'trial:9:900000' if slow else 'trial:1:1000', 'cudaEventElapsedTime'";
    let lab = lab(&format!("[{CONVOLUTION}, {tuning}, f'k{{os.getpid()}}:5:100000', 'pop', 'pop']"));
    let report = lab.json("run project --offline --gate");
    assert_near(&comparison(&report, "train", "gpu_time", "new/here")["cell_value"], 509_000.0, 1.0);
    let operator = comparison(&report, "train/op/aten::cudnn_convolution(8x3, 4x3)", "device", "new/here");
    assert_mentions(&operator["notes"], "autotuning picks different kernels between runs of new/here");
    assert_eq!(report["programs"][0]["autotuning_ns"], serde_json::json!([1000, 8_100_000]));
}

#[test]
fn work_that_a_script_times_in_its_own_record_function_counts() {
    for range in ["my_step", "my_extension::fused"] {
        let work = "'fused:10:5000000' if slow else 'fused:10:1000000', 'cudaEventElapsedTime'";
        let lab = lab(&format!("['push={range}, op_id = 1', {work}, 'pop', 'rest:1:100000']"));
        lab.run("run project --offline --gate").exits(1).says("(gpu_time 5.0×)");
    }
}

#[test]
fn tritons_trials_are_left_out_and_the_report_says_how_much() {
    let trials = "'push=cuda-compare: autotuning', 'k:9:900000' if slow else 'k:1:1000', 'pop'";
    let ran = lab(&format!("[{trials}, 'k:5:100000']")).run("run project --offline --gate").exits(0);
    ran.says("Left out as a library's autotuning, per run: 1.00 µs in old/here, and 8.10 ms in new/here.");
}

/// `body` comes before the script's work, and may use `run`, which counts the runs of its cell.
fn with_counter(lab: Lab, body: &str) -> Lab {
    let counting = "import os, pathlib, time\nlog = os.environ['RUNS'] + str('SLOW' in os.environ)\n\
                    open(log, 'a').write('.')\nrun = os.path.getsize(log)\n";
    let script = lab.read("project/train.py").replace("subprocess.run", &format!("{body}\nsubprocess.run"));
    lab.write("project/train.py", &format!("{counting}{script}"));
    let runs = lab.path("runs");
    lab.with("RUNS", runs.display())
}

#[test]
fn a_total_that_is_slower_but_accepted_does_not_end_the_rounds() {
    let noisy = "f'k:1:{int(100000 * (1.06 if slow else 1) * [0.975, 1.025][run % 2 if slow else 0])}'";
    let lab = lab(&format!(
        "[{CONVOLUTION}, {noisy}, 'pop', 'pop', 'bulk:1:60000000' if slow else 'bulk:1:50000000']"
    ));
    let known = "\n[[accept]]\nbenchmark = 'train/bulk'\nceiling = '25%'\nreason = 'known'";
    lab.write("project/matrix.toml", &(lab.read("project/matrix.toml") + known));
    let report = with_counter(lab, "").run("run project --offline --gate --format json").exits(1).json();
    assert_eq!(comparison(&report, "train", "gpu_time", "new/here")["accepted"]["state"], "within");
    let operator = comparison(&report, "train/op/aten::cudnn_convolution(8x3, 4x3)", "device", "new/here");
    assert!(operator["verdict"] == "slower" && operator["rounds"].as_u64() > Some(6), "{operator}");
}

#[test]
fn a_pick_that_cells_cannot_share_is_drawn_afresh_so_that_a_first_unlucky_one_is_no_slowdown() {
    let caches = [
        ("TORCHINDUCTOR_CACHE_DIR", "f'{slow}.best_config'"),
        ("TORCHINDUCTOR_CACHE_DIR", "'cache/picks'"),
        ("JAX_COMPILATION_CACHE_DIR", "'xla_gpu_per_fusion_autotune_cache_dir/fusion'"),
    ];
    for (cache, file) in caches {
        let tuning = format!(
            "file = pathlib.Path(os.environ['{cache}'], {file})\nfile.parent.mkdir(parents=True, exist_ok=True)\n\
             file.exists() or file.write_text('105' if slow and run == 1 else '100')\npick = file.read_text()"
        );
        let ran = with_counter(lab("[f'k:5:{pick}000']"), &tuning).run("run project --offline --gate --all");
        ran.exits(0).says("drawn afresh in each round");
    }
}

#[test]
fn a_swap_of_tritons_ptxas_that_does_not_take_effect_is_unmeasured() {
    // The old form of a cubin's header has the release of its ptxas in byte 20.
    let compile = |release: u32| {
        format!(
            "folder = pathlib.Path(os.environ['TRITON_CACHE_DIR'])\nfolder.mkdir(exist_ok=True)\n\
             (folder / 'softmax.cubin').write_bytes(bytes(20) + bytes([{release}, 0, 0, 0]))"
        )
    };
    for (ptxas, body, complaint) in [
        ("ptxas", compile(124), None),
        ("ptxas", compile(128), Some("Triton compiled `softmax` with 12.8, and not with 12.4")),
        ("ptxas", String::new(), Some("Triton compiled no kernel")),
        ("missing", compile(124), Some("missing does not run here")),
    ] {
        let lab = with_counter(lab("['k:1:9000']"), &body);
        lab.write_script("ptxas", "echo 'Cuda compilation tools, release 12.4, V12.4.131'");
        let swap = format!("TRITON_PTXAS_PATH = '{}'", lab.path(ptxas).display());
        lab.write("project/matrix.toml", &lab.read("project/matrix.toml").replace("SLOW = '1'", &swap));
        let ran = lab.run("run project --offline --gate");
        match complaint {
            Some(complaint) => ran.exits(3).says(complaint),
            None => ran.exits(0),
        };
    }
}

#[test]
fn a_slow_first_run_withholds_nothing_and_an_operator_that_may_be_slower_gets_more_rounds() {
    let noisy = "f'k:1:{int(100000 * (1.06 if slow else 1) * [0.975, 1.025][run % 2 if slow else 0])}'";
    let lab = lab(&format!("[{CONVOLUTION}, {noisy}, 'pop', 'pop', 'bulk:1:50000000']"));
    let report = with_counter(lab, "time.sleep(run == 1)")
        .run("run project --offline --gate --format json")
        .exits(1)
        .json();
    let operator = comparison(&report, "train/op/aten::cudnn_convolution(8x3, 4x3)", "device", "new/here");
    assert!(operator["verdict"] == "slower" && operator["rounds"].as_u64() > Some(6), "{operator}");
    assert_eq!(comparison(&report, "train", "gpu_time", "new/here")["verdict"], "same");
}

#[test]
fn a_tuners_luck_is_no_slowdown_unless_it_tuned_other_code() {
    for (code, status) in [("'same'", 0), ("str(slow)", 1)] {
        let lab = lab("[f'grid={pick}', f'k:5:{pick}0000']");
        let tuning = format!(
            "folder = pathlib.Path(os.environ['TORCHINDUCTOR_CACHE_DIR'])\nfolder.mkdir(exist_ok=True)\n\
             file = folder / ({code} + '.best_config')\nfile.exists() or file.write_text(str(10 + slow))\n\
             pick = file.read_text()\nsubprocess.run"
        );
        lab.write(
            "project/train.py",
            &format!("import pathlib\n{}", lab.read("project/train.py").replace("subprocess.run", &tuning)),
        );
        let ran = lab.run("run project --offline --gate").exits(status);
        assert_eq!(ran.out.contains("new/here launches it as <<<11,"), status == 1, "{}", ran.out);
    }
}

#[test]
fn a_script_gets_its_arguments_its_files_and_caches_that_no_other_cell_has() {
    let lab = lab("['k:1:9000']");
    let seen = "print(sys.argv[1:], open('settings.txt').read(), sys.prefix, os.environ['TRITON_CACHE_DIR'], file=open(os.environ['SEEN'], 'a'))";
    lab.write("project/train.py", &(lab.read("project/train.py") + seen));
    lab.write("project/settings.txt", "fast");
    ["old", ".new"].iter().for_each(|it| {
        drop(succeed(&mut lab.command("python3", &format!("-m venv --without-pip project/{it}"))))
    });
    let seen = lab.path("seen");
    let lab = lab.with("SEEN", seen.display());
    let mut command =
        lab.tool("--offline run train.py --python old,.new --gate --budget 1ms -- --steps 'a b'");
    Ran::of(command.current_dir(lab.path("project"))).says("Nothing");
    let seen = lab.read("seen");
    let distinct = std::collections::BTreeSet::from_iter(seen.lines());
    assert!(distinct.iter().all(|it| it.starts_with("['--steps', 'a b'] fast")), "{seen}");
    assert_eq!([distinct.len(), distinct.iter().filter(|it| it.contains("/.new ")).count()], [3, 1]);
    assert!(!lab.path("cache/x86_64/toolkits").exists());
}

#[test]
fn a_run_that_goes_to_another_python_is_unmeasured() {
    let lab = lab("['k:1:9000']");
    succeed(&mut lab.command("python3", "-m venv --without-pip other"));
    let run = format!("'\"{}\" train.py'", lab.path("other/bin/python").display());
    lab.write("project/matrix.toml", &lab.read("project/matrix.toml").replace("'python train.py'", &run));
    lab.run("run project --offline --gate").exits(3).says("other, and not in this cell's");
}

#[test]
fn mistakes_in_the_axis_are_named() {
    let lab = lab("['k:1:9000']");
    for (entry, expected) in [
        ("a = { instal = ['x'] }", "unknown key `instal`"),
        ("a = {}", "say what to `install`"),
        ("a = { from = 'b' }\nb = { from = 'a' }", "comes `from` itself"),
    ] {
        lab.write("m.toml", &format!("[python]\n{entry}\n[[programs]]\nname = 'p'\nrun = 'python p.py'"));
        lab.run("run m.toml --offline").exits(2).says(expected);
    }
    lab.run("run missing.py --offline").exits(2).says("there is no missing.py");
    lab.run("run project --offline --gate --python here,./absent")
        .exits(3)
        .says("this machine has no Python at");
}

#[test]
fn init_drafts_the_axis_from_what_the_project_has() {
    let lab = Lab::empty();
    for name in ["p/requirements.txt", "p/.venv/pyvenv.cfg", "p/.venv/k.cu", "p/a.py", "p/train.py"] {
        lab.write(name, "");
    }
    lab.run("init p").exits(0).says("a guess");
    let matrix = lab.read("p/matrix.toml");
    assert!(
        ["now = \".venv\"", "requirements.txt", "python3 train.py"].iter().all(|it| matrix.contains(it)),
        "{matrix}"
    );
}

pub mod real_wheels {
    use super::*;

    pub const RUNTIME: &str = "nvidia-cuda-runtime-cu12";

    /// The script is slower from the runtime of CUDA 12.5 on.
    pub fn with_wheels(python: &str) -> Option<Lab> {
        needed("uv")?;
        let lab = lab("[f'k:5:{200000 if version.value >= 12050 else 100000}']").with_package_index();
        let load = "import ctypes, os, nvidia.cuda_runtime as it\nversion = ctypes.c_int()\n\
                    path = os.environ.get('ELSEWHERE') or list(it.__path__)[0] + '/lib/libcudart.so.12'\n\
                    ctypes.CDLL(path).cudaRuntimeGetVersion(ctypes.byref(version))\n";
        lab.write("project/train.py", &format!("{load}{}", lab.read("project/train.py")));
        let old = format!("old = {{ install = ['{RUNTIME}==12.4.127'] }}");
        lab.write(
            "project/matrix.toml",
            &format!("[python]\n{old}\n{python}\n[[programs]]\nname = 'train'\nrun = 'python train.py'"),
        );
        Some(lab)
    }

    #[test]
    fn each_cell_proves_its_library_and_one_that_cannot_be_made_is_unmeasured() {
        let new = format!("new = {{ from = 'old', install = ['{RUNTIME}==12.8.90'] }}");
        let Some(lab) = with_wheels(&format!("{new}\nnone = {{ install = ['{RUNTIME}==99'] }}")) else {
            return;
        };
        let ran = lab.run("run project --gate").exits(1).says("Resolving").says("train is slower in new");
        let ran = ran.says(&format!("libcudart: 12.4.127 of {RUNTIME} → 12.8.90 of {RUNTIME}"));
        ran.says("train in none: uv:").says("no version of nvidia-cuda-runtime-cu12==99");

        lab.run("build project --python old,new -o bundle").exits(0).says("uv with its package index");
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --gate").exits(1).says("Installing nvidia-cuda-runtime-cu12==12.8.90");

        let found = walkdir::WalkDir::new(lab.path("cache/python")).into_iter().flatten();
        let library = found.into_iter().find(|it| it.file_name() == "libcudart.so.12").unwrap();
        std::fs::copy(library.path(), lab.path("libcudart.so.12")).unwrap();
        let elsewhere = lab.path("libcudart.so.12");
        let ran = lab.with("ELSEWHERE", elsewhere.display()).run("measure bundle --gate").exits(3);
        ran.says(&format!("the swap of {RUNTIME} did not take effect"));
    }

    #[test]
    fn a_lock_file_gives_the_versions_and_pytest_runs_in_each_environment() {
        let Some(lab) = with_wheels("") else { return };
        let project = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.9'";
        lab.write(
            "project/pyproject.toml",
            &format!("{project}\ndependencies = ['{RUNTIME}<12.7', 'pytest']"),
        );
        succeed(&mut lab.command("uv", "lock --directory project"));
        lab.write("project/pyproject.toml", &format!("{project}\ndependencies = ['{RUNTIME}', 'pytest']"));
        lab.write("project/test_train.py", "def test_it():\n    import train\n");
        let axis = format!(
            "new = {{ lock = 'uv.lock' }}\nold = {{ from = 'new', install = ['{RUNTIME}==12.4.127'] }}"
        );
        lab.write(
            "project/matrix.toml",
            &format!("[python]\n{axis}\n[[programs]]\nname = 'tests'\nrun = 'pytest -q'"),
        );
        let ran = lab.run("run project --gate --baseline old").exits(1).says("tests is slower in new");
        ran.says(&format!("12.4.127 of {RUNTIME} → 12.6.77"));
    }

    #[test]
    fn a_packages_command_runs_in_the_layer_and_an_override_does_not_undo_it_silently() {
        let new = format!("new = {{ from = 'old', install = ['{RUNTIME}==12.8.90'] }}");
        let Some(lab) = with_wheels(&new) else { return };
        let matrix = lab.read("project/matrix.toml").replace("12.4.127'", "12.4.127', 'coverage'");
        lab.write("project/matrix.toml", &matrix.replace("python train.py", "coverage run train.py"));
        lab.run("run project --gate").exits(1).says("train is slower in new");

        lab.write(
            "project/pyproject.toml",
            &format!("[tool.uv]\noverride-dependencies = ['{RUNTIME}==12.4.127']"),
        );
        lab.run("run project --gate").exits(3).says("train in new: uv:");
    }

    #[test]
    fn a_layer_that_is_made_again_takes_a_wheel_from_where_it_came() {
        let Some(lab) = with_wheels("new = { from = 'old', install = ['../slow-1-py3-none-any.whl'] }")
        else {
            return;
        };
        let info = [
            ("METADATA", "Metadata-Version: 2.1\nName: slow\nVersion: 1"),
            ("WHEEL", "Wheel-Version: 1.0"),
            ("RECORD", ""),
        ];
        info.iter().for_each(|(name, text)| lab.write(&format!("slow-1.dist-info/{name}"), text));
        lab.write("slow.pth", "import os; os.environ['SLOW'] = '1'");
        succeed(
            &mut lab.command("python3", "-m zipfile -c slow-1-py3-none-any.whl slow.pth slow-1.dist-info"),
        );
        lab.write(
            "project/train.py",
            &lab.read("project/train.py").replace("version.value >= 12050", "slow"),
        );
        lab.run("build project -o bundle").exits(0);
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --gate").exits(1).says("train is slower in new");
    }

    #[test]
    fn a_search_finds_the_package_and_then_its_release() {
        let Some(lab) = with_wheels(&format!("new = {{ install = ['{RUNTIME}==12.8.90', 'six', 'idna'] }}"))
        else {
            return;
        };
        lab.run("bisect project --metric gpu_time")
            .exits(0)
            .says(&format!("With `{RUNTIME}==12.8.90` alone, train gpu_time gets worse"));
        let ran = lab
            .run(&format!("bisect project --metric gpu_time --package {RUNTIME} --good 12.3 --bad 12.6.77"));
        ran.exits(0).says("gets worse at 12.4.127 → 12.5.39");
    }
}
