//! Python environments that real uv makes, from NVIDIA's wheels on the package index.

use super::script_lab;
use crate::support::*;

/// The package on PyPI that holds the CUDA runtime.
pub const RUNTIME: &str = "nvidia-cuda-runtime-cu12";

/// Makes a lab whose script loads the CUDA runtime from its environment, or from `$ELSEWHERE`, and
/// takes twice as long from CUDA 12.5 on. The Python environment `old` has the runtime 12.4.127,
/// and `environments` adds others to the matrix. Returns `None` if uv is not installed.
pub fn lab_with_runtime_wheel(environments: &str) -> Option<Lab> {
    required_program("uv")?;
    // The script has a mock program launch a kernel `k` 5 times, for so many nanoseconds each.
    let lab =
        script_lab("[f'k:5:{200000 if version.value >= 12050 else 100000}']").with_package_index();
    lab.prepend(
        "project/train.py",
        "import ctypes, os, nvidia.cuda_runtime as runtime\n\
         version = ctypes.c_int()\n\
         path = os.environ.get('ELSEWHERE') or list(runtime.__path__)[0] + '/lib/libcudart.so.12'\n\
         ctypes.CDLL(path).cudaRuntimeGetVersion(ctypes.byref(version))\n",
    );
    let old = format!("old = {{ install = ['{RUNTIME}==12.4.127'] }}");
    let program = "[[programs]]\nname = 'train'\nrun = 'python train.py'";
    lab.write(
        "project/matrix.toml",
        &format!("[python]\n{old}\n{environments}\n{program}"),
    );
    Some(lab)
}

/// Each Python environment must really load the CUDA runtime that it installed, and the report
/// names that. One that uv cannot install costs only its own cell.
#[test]
fn each_cell_proves_its_library_and_one_that_cannot_be_made_is_unmeasured() {
    let new = format!("new = {{ from = 'old', install = ['{RUNTIME}==12.8.90'] }}");
    let Some(lab) =
        lab_with_runtime_wheel(&format!("{new}\nnone = {{ install = ['{RUNTIME}==99'] }}"))
    else {
        return;
    };
    lab.run("run project --gate")
        .exits(1)
        .says("Resolving")
        .says("Time train in new")
        .says(&format!("12.4.127 of {RUNTIME} → 12.8.90 of {RUNTIME}"))
        .says("train in none: uv:")
        .says("no version of nvidia-cuda-runtime-cu12==99");

    // With the cache cleared, a bundle must install the same versions again.
    lab.run("build project --python old,new -o bundle")
        .exits(0)
        .says("uv with its package index");
    lab.run("cache clear python").exits(0);
    lab.run("measure bundle --gate")
        .exits(1)
        .says("Installing nvidia-cuda-runtime-cu12==12.8.90");

    // A cell that loads the library from outside its environment has not made its swap.
    copy_installed_runtime(&lab);
    lab.with_env_path("ELSEWHERE", "libcudart.so.12")
        .run("measure bundle --gate")
        .exits(3)
        .says(&format!("the swap of {RUNTIME} did not take effect"));
}

/// In both cases the script loads a copy of the runtime, and never that of the wheel.
#[test]
fn a_swap_is_checked_though_a_path_or_a_requirements_file_names_the_wheel() {
    let wheel = "nvidia_cuda_runtime_cu12-99-py3-none-any.whl";
    for install in [format!("'../{wheel}'"), "'-r', 'swap.txt'".into()] {
        let new = format!("new = {{ from = 'old', install = [{install}] }}");
        let Some(lab) = lab_with_runtime_wheel(&new) else {
            return;
        };
        lab.write("project/swap.txt", &format!("{RUNTIME}==12.8.90"));
        let info = "nvidia_cuda_runtime_cu12-99.dist-info";
        let library = "nvidia/cuda_runtime/lib/libcudart.so.12";
        let metadata = format!("Metadata-Version: 2.1\nName: {RUNTIME}\nVersion: 99");
        lab.write(&format!("{info}/METADATA"), &metadata);
        lab.write(&format!("{info}/WHEEL"), "Wheel-Version: 1.0");
        lab.write(&format!("{info}/RECORD"), &format!("{library},,"));
        lab.write(library, "");
        lab.run_program("python3", &format!("-m zipfile -c {wheel} nvidia {info}"));

        lab.run("build project --python old -o bundle").exits(0);
        copy_installed_runtime(&lab);
        lab.with_env_path("ELSEWHERE", "libcudart.so.12")
            .run("run project --gate")
            .exits(3)
            .says(&format!("the swap of {RUNTIME} did not take effect"));
    }
}

/// Copies the CUDA runtime from one of the environments in a lab's cache to `libcudart.so.12`.
fn copy_installed_runtime(lab: &Lab) {
    let library = walkdir::WalkDir::new(lab.path("cache/python"))
        .into_iter()
        .flatten()
        .find(|entry| entry.file_name() == "libcudart.so.12")
        .unwrap();
    std::fs::copy(library.path(), lab.path("libcudart.so.12")).unwrap();
}

#[test]
fn a_lock_file_gives_the_versions_and_pytest_runs_in_each_environment() {
    let Some(lab) = lab_with_runtime_wheel("") else {
        return;
    };
    let project = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.9'";
    lab.write(
        "project/pyproject.toml",
        &format!("{project}\ndependencies = ['{RUNTIME}<12.7', 'pytest']"),
    );
    lab.run_program("uv", "lock --directory project");
    // The project now allows a newer runtime, but the lock file must still decide.
    lab.write(
        "project/pyproject.toml",
        &format!("{project}\ndependencies = ['{RUNTIME}', 'pytest']"),
    );
    lab.write(
        "project/test_train.py",
        "def test_it():\n    import train\n",
    );
    let axis = format!(
        "new = {{ lock = 'uv.lock' }}\nold = {{ from = 'new', install = ['{RUNTIME}==12.4.127'] }}"
    );
    lab.write(
        "project/matrix.toml",
        &format!("[python]\n{axis}\n[[programs]]\nname = 'tests'\nrun = 'pytest -q'"),
    );
    lab.run("run project --gate --baseline old")
        .exits(1)
        .says("Time tests in new")
        .says(&format!("12.4.127 of {RUNTIME} → 12.6.77"));
}

/// A layer is an environment that installs packages on top of another, through `from`. A command
/// from the lower one must see the layer's packages. If the project's uv settings force the old
/// version, that is an error, and not two equal cells.
#[test]
fn a_packages_command_runs_in_the_layer_and_an_override_does_not_undo_it_silently() {
    let new = format!("new = {{ from = 'old', install = ['{RUNTIME}==12.8.90'] }}");
    let Some(lab) = lab_with_runtime_wheel(&new) else {
        return;
    };
    // Only `old` installs `coverage`, but in `new` that command must use the newer runtime.
    lab.replace_in("project/matrix.toml", "12.4.127'", "12.4.127', 'coverage'");
    lab.replace_in(
        "project/matrix.toml",
        "python train.py",
        "coverage run train.py",
    );
    lab.run("run project --gate")
        .exits(1)
        .says("Time train in new");

    lab.write(
        "project/pyproject.toml",
        &format!("[tool.uv]\noverride-dependencies = ['{RUNTIME}==12.4.127']"),
    );
    lab.run("run project --gate")
        .exits(3)
        .says("train in new: uv:");
}

/// A layer is an environment that installs packages on top of another, through `from`. When a
/// bundle has to make it again, it must find a wheel that was named by its path.
#[test]
fn a_layer_that_is_made_again_takes_a_wheel_from_where_it_came() {
    let Some(lab) =
        lab_with_runtime_wheel("new = { from = 'old', install = ['../slow-1-py3-none-any.whl'] }")
    else {
        return;
    };
    // The wheel is on no index, and makes the script slower.
    lab.write(
        "slow-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: slow\nVersion: 1",
    );
    lab.write("slow-1.dist-info/WHEEL", "Wheel-Version: 1.0");
    lab.write("slow-1.dist-info/RECORD", "");
    lab.write("slow.pth", "import os; os.environ['SLOW'] = '1'");
    lab.run_program(
        "python3",
        "-m zipfile -c slow-1-py3-none-any.whl slow.pth slow-1.dist-info",
    );
    // The script's speed now depends on `$SLOW`, which the wheel sets, and not on the runtime.
    lab.replace_in("project/train.py", "version.value >= 12050", "slow");
    lab.run("build project -o bundle").exits(0);
    lab.run("cache clear python").exits(0);
    lab.run("measure bundle --gate")
        .exits(1)
        .says("Time train in new");
}

#[test]
fn a_search_finds_the_package_and_then_its_release() {
    // `six` and `idna` are harmless packages, from which the search must tell the runtime apart.
    let Some(lab) = lab_with_runtime_wheel(&format!(
        "new = {{ install = ['{RUNTIME}==12.8.90', 'six', 'idna'] }}"
    )) else {
        return;
    };
    lab.run("bisect project --metric gpu_time")
        .exits(0)
        .says(&format!(
            "With `{RUNTIME}==12.8.90` alone, train gpu_time gets worse"
        ));
    lab.run(&format!(
        "bisect project --metric gpu_time --package {RUNTIME} --good 12.3 --bad 12.6.77"
    ))
    .exits(0)
    .says("gets worse at 12.4.127 → 12.5.39");
}
