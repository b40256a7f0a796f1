//! Projects as people write them, each taken from `init` to a bundle or an explanation.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{lab_hungry_when, toolkit_root};
use crate::support::*;

/// Makes a lab with real toolkits, copies the project `tests/data/builds/{case}` to `p`, and has
/// `init` draft a matrix for these toolkits in its subfolder `folder`.
fn drafted_in(case: &str, folder: &str, toolkits: &str) -> Lab {
    let lab = Lab::real();
    lab.run_program("cp", &format!("-r '{PACKAGE}/tests/data/builds/{case}' p"));
    lab.run(&format!("init p/{folder} --toolkits {toolkits}"))
        .exits(0);
    lab
}

/// Makes a lab with real toolkits, copies the project `tests/data/builds/{case}` to `p`, and has
/// `init` draft a matrix for these toolkits there.
fn drafted(case: &str, toolkits: &str) -> Lab {
    drafted_in(case, "", toolkits)
}

/// Builds the project in the subfolder `folder` of `p` into `bundle`, for sm_90.
fn build_in(lab: &Lab, folder: &str) -> Outcome {
    lab.run(&format!("build p/{folder} --arch sm_90 -o bundle"))
}

/// Builds the project `p` into `bundle`, for sm_90.
fn build(lab: &Lab) -> Outcome {
    build_in(lab, "")
}

/// Returns what the manifest of the lab's `bundle` says was built.
fn bundle_contents(lab: &Lab) -> Value {
    lab.read_json("bundle/bundle.json")["contents"].take()
}

/// Returns the figures of the first kernel of the first cell in the lab's `bundle`.
fn first_kernel(lab: &Lab) -> Value {
    bundle_contents(lab)["code"]["builds"][0]["binary"]["kernels"][0].take()
}

/// Writes an executable shell script. Another process puts it in place, since a file that this one
/// had open for writing could not be run.
fn install_script(lab: &Lab, name: &str, body: &str) {
    lab.write("script", &format!("#!/bin/sh\n{body}\n"));
    lab.run_program("install", &format!("-D script {name}"));
}

/// Asserts that the binaries of a report's two cells differ in size by less than this share.
#[track_caller]
fn assert_similar_sizes(report: &Value, tolerance: f64) {
    let cells = &report["code"][0]["cells"];
    let old = cells[0]["bytes"].as_f64().unwrap();
    let new = cells[1]["bytes"].as_f64().unwrap();
    assert!((new / old - 1.0).abs() < tolerance, "{old} {new}");
}

#[test]
fn a_change_to_a_header_outside_the_project_is_compiled() {
    // Make would split the lab's own path at its space, so the header lies elsewhere.
    let outside = tempfile::tempdir().unwrap();
    let lab = drafted_in("stale", "proj", "13.0").with_env("DEP_ROOT", outside.path().display());
    let instructions_with = |count: u32| {
        std::fs::write(outside.path().join("cfg.h"), format!("#define N {count}\n")).unwrap();
        build_in(&lab, "proj").exits(0);
        first_kernel(&lab)["instructions"].as_u64().unwrap()
    };
    // The kernel unrolls a loop `N` times, so a stale build would have no more instructions.
    let few = instructions_with(4);
    let many = instructions_with(8);
    assert!(2 * many > 3 * few, "{few} {many}");
}

/// Makes a Make project of two sources, of which `k.cu` unrolls a loop as often as `count.h` says.
/// That header is looked for in `outside/first`, and then in `outside`. Each compilation adds a
/// byte to `outside/log`. So a test can change a header, and see from the log which sources the
/// cache spared.
fn project_that_counts_compilations(outside: &Path) -> Lab {
    let lab = drafted("nvml", "13.0");
    std::fs::create_dir(outside.join("first")).unwrap();
    let outside = outside.display();
    lab.write(
        "p/k.cu",
        "#include <count.h>\n\
         __global__ void k(volatile int* a) { for (int i = 0; i < COUNT; ++i) a[i] = i; }",
    );
    lab.write("p/main.cu", "int main() {}");
    let counting =
        format!(r#"case "$*" in *cudafe1.cpp*) echo >>{outside}/log;; esac; exec g++ "$@""#);
    install_script(&lab, "p/counting-g++", &counting);
    let compile =
        format!("nvcc -ccbin $(CURDIR)/counting-g++ -I{outside}/first -I{outside} -c $< -o $@");
    lab.write(
        "p/Makefile",
        &format!("app: k.o main.o\n\tnvcc $^ -o $@\n%.o: %.cu\n\t{compile}\n"),
    );
    lab
}

#[test]
fn a_second_build_compiles_only_what_changed() {
    // Shared memory is the one place outside its copy where a build may write.
    let outside = tempfile::tempdir_in("/dev/shm").unwrap();
    let outside = outside.path();
    let lab = project_that_counts_compilations(outside);
    let compilations = || std::fs::read(outside.join("log")).unwrap().len();
    let build_and_count_instructions = || {
        build(&lab).exits(0);
        first_kernel(&lab)["instructions"].as_u64().unwrap()
    };

    std::fs::write(outside.join("count.h"), "#define COUNT 1\n").unwrap();
    let few = build_and_count_instructions();
    assert_eq!(build_and_count_instructions(), few);
    // The project has two sources, and only one of them includes the header.
    assert_eq!(compilations(), 2);

    std::fs::write(outside.join("count.h"), "#define COUNT 30\n").unwrap();
    assert!(build_and_count_instructions() > few);
    assert_eq!(compilations(), 3);

    // A new header earlier on the include path hides the other.
    std::fs::write(outside.join("first/count.h"), "#define COUNT 1\n").unwrap();
    assert_eq!(build_and_count_instructions(), few);
    assert_eq!(compilations(), 4);
}

#[test]
fn a_python_extension_is_built_by_its_setup_script_and_its_copy_is_not_counted() {
    let lab = Lab::real();
    // The script builds `core.so` and copies it among the sources, so there are two of it.
    let setup = "import os\nos.makedirs('build/lib')\n\
                 os.system('nvcc -shared -Xcompiler -fPIC ops/core.cu -o build/lib/core.so \
                 && cp build/lib/core.so ops')\n";
    lab.write("p/ops/core.cu", "__global__ void k(float* x) { *x = 1; }");
    for (name, text) in [
        ("setup.py", setup),
        ("bench.py", ""),
        ("ops/__init__.py", ""),
    ] {
        lab.write(&format!("p/{name}"), text);
    }
    lab.run("init p --toolkits 12.4").exits(0);
    assert!(
        lab.read("p/matrix.toml")
            .contains("run = \"python3 bench.py\"  # a guess")
    );
    build(&lab).exits(0);
    assert_eq!(array(&bundle_contents(&lab)["code"], "builds").len(), 1);
}

#[test]
fn an_extension_is_compared_across_the_versions_of_python_in_its_name() {
    // The kernel `hungry` needs more registers for Python 3.12. The report names it only if
    // the two files, whose names differ, are compared with each other.
    let lab = lab_hungry_when("PYTHON == 312");
    let compile =
        "nvcc -shared -Xcompiler -fPIC -DPYTHON=$V kernels.cu -o _C.cpython-$V-x86_64-linux-gnu.so";
    let script = format!("V=$(nvcc --version | grep -q 12.4 && echo 311 || echo 312)\n{compile}");
    lab.write("build.sh", &script);
    let program = "[[programs]]\nname = 'ext'\nbuild = 'sh build.sh'\nrun = 'python3 -c 1'";
    lab.write(
        "matrix.toml",
        &format!("toolkits = ['12.4', '13.0']\n{program}"),
    );
    lab.run("explain --arch sm_90").exits(0).says("hungry");
}

#[test]
fn a_project_is_built_with_a_cache_whose_path_a_shell_would_take_apart() {
    let lab = drafted("hopper", &toolkit_root("13.0"));
    let lab = lab.with_env_path("CUDA_COMPARE_CACHE", "$a`b,\"c'");
    build(&lab).exits(0);
}

#[test]
fn cmake_links_the_cells_runtime_wherever_the_environment_points_and_any_other_is_refused() {
    let other = toolkit_root("13.0");
    let lab = drafted("other-runtime", "12.4")
        .with_env("CMAKE_PREFIX_PATH", &other)
        .with_env("CUDAToolkit_ROOT", &other);
    build(&lab).exits(0);
    assert_mentions(
        &bundle_contents(&lab)["programs"][0]["cells"]["12.4"]["remarks"],
        "added sm_90",
    );
    let bytes = std::fs::read(lab.path("bundle/cells/12.4/default/p/app")).unwrap();
    // Only the runtime of CUDA 12.4 has the first of these calls, and only that of 13 the second.
    let program = String::from_utf8_lossy(&bytes);
    assert!(program.contains("cudaGetDeviceProperties_v2"));
    assert!(!program.contains("cudaLogsDumpToFile"));

    // Now the matrix gets a build command that links the runtime of 13.0 by its path.
    let linking_other =
        format!("build = 'nvcc -c main.cu && g++ main.o -L{other}/lib64 -lcudart_static' #");
    lab.replace_in("p/matrix.toml", "# options =", &linking_other);
    build(&lab)
        .exits(4)
        .says("libcudart_static.a, which is not the cell's runtime");
}

/// Only link-time optimisation can inline the function `damp` from its other source.
#[test]
fn link_time_optimisation_is_kept() {
    for (case, arch) in [("cmake-lto", "--arch sm_90"), ("dlto", "")] {
        let lab = drafted(case, "13.0");
        lab.run(&format!("build p {arch} -o bundle")).exits(0);
        let kernel = first_kernel(&lab).to_string();
        assert!(
            kernel.contains("k(float*)") && !kernel.contains("damp"),
            "{case}: {kernel}"
        );
    }
}

#[test]
fn an_architectures_suffix_is_kept_and_the_binary_is_that_of_a_build_by_hand() {
    // The project's Makefile asks for sm_90a, which `--arch sm_90` must not replace.
    let lab = drafted("hopper", "13.0");
    build(&lab).exits(0);
    assert_eq!(first_kernel(&lab)["arch"], "sm_90a");
    let installed = &bundle_contents(&lab)["programs"][0]["cells"]["13.0"];
    assert_eq!(installed["commands"], serde_json::json!(["make"]));

    // Now the project is built by hand, and its program `w` is compared with the bundle's.
    let path = format!(
        "{}/bin:{}",
        toolkit_root("13.0"),
        std::env::var("PATH").unwrap()
    );
    run_successfully(
        Command::new("make")
            .current_dir(lab.path("p"))
            .env_clear()
            .env("PATH", path),
    );
    let report = lab.json_report("explain p/w bundle/cells/13.0/default/p/w");
    assert_eq!(report["kernels"][0]["same_code"], true);
    assert_similar_sizes(&report, 0.01);
    assert_eq!(
        lab.json_report("explain p/w.cu --toolkits 13.0 --arch sm_90a")["problems"],
        json!([])
    );
}

#[test]
fn a_removed_architecture_opens_the_report_and_fails_the_gate_and_the_rest_is_compared() {
    // The project's Makefile asks for sm_90, and for sm_70, which CUDA 13 has dropped.
    let lab = drafted("old-arch", "12.4,13.0");
    let report = lab
        .run("explain p --arch sm_90 --gate --format json")
        .exits(1)
        .json();
    let answer = string(&report, "answer");
    assert!(
        answer.starts_with(
            "Fail. p does not build under 13.0: nvcc rejects compute_70. Without that, all of it was built."
        ),
        "{answer}"
    );
    assert_eq!(report["kernels"][0]["arch"], "sm_90");
    assert_mentions(&report["builds"]["changes"], "left out sm_70");
    assert_similar_sizes(&report, 0.1);
    assert_eq!(
        lab.json_report("explain p --arch sm_90 --stages")["problems"],
        json!([])
    );
}

#[test]
fn a_removed_api_fails_the_gate_with_its_first_error_and_a_new_warning_is_listed() {
    let lab = drafted("nvml", "12.4,13.0");
    lab.write("p/Makefile", "app:\n\tnvcc k.cu -o app\n");
    // CUDA 13 has removed `clockRate`, and deprecates the `double4` that is used further down.
    let main = "__global__ void k() {}\nint main() { k<<<1, 1>>>(); return";
    lab.write(
        "p/k.cu",
        &format!("{main} cudaDeviceProp().clockRate; }}\n"),
    );
    let outcome = lab.run("run p --arch sm_90 --gate").exits(1);
    assert!(
        outcome
            .stdout
            .starts_with("Fail. p does not build under 13.0: k.cu(2): error: class"),
        "{}",
        outcome.stdout
    );
    lab.write(
        "p/k.cu",
        &format!("{main} [] {{ double4 all{{}}; return all.x; }}(); }}\n"),
    );
    lab.run("explain p --arch sm_90")
        .exits(0)
        .says("New warnings")
        .says("is deprecated");
}

/// Returns the name of the library of NVRTC's built-ins that the lab's `bundle` has for a cell.
/// That name holds the release, so it shows which NVRTC the cell got.
fn bundled_nvrtc_builtins(lab: &Lab, cell: &str) -> String {
    let contents = bundle_contents(lab);
    for folder in array(&contents["programs"][0]["cells"][cell], "library_folders") {
        let folder = lab.path("bundle").join(folder.as_str().unwrap());
        for file in folder.read_dir().unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            if name.contains("builtins") {
                return name;
            }
        }
    }
    panic!("the bundle has no built-ins for {cell}")
}

/// A custom toolkit may swap one library, here NVRTC, for another release. If the program never
/// loads that library, both cells would be the same, so the build is refused.
#[test]
fn a_library_is_swapped_only_where_it_is_loaded() {
    let matrix = "toolkits = ['12.4', 'newer']\n\
                  [custom.newer]\ncompiler = '12.4'\nlibraries = { nvrtc = '12.9' }\n\
                  [[programs]]\nname = 'p'";
    let with_nvrtc = drafted("nvrtc", "12.4");
    with_nvrtc.write("p/matrix.toml", matrix);
    build(&with_nvrtc).exits(0);
    assert_eq!(
        bundled_nvrtc_builtins(&with_nvrtc, "12.4"),
        "libnvrtc-builtins.so.12.4"
    );
    assert_eq!(
        bundled_nvrtc_builtins(&with_nvrtc, "newer"),
        "libnvrtc-builtins.so.12.9"
    );

    let without_nvrtc = drafted("hopper", "12.4");
    without_nvrtc.write("p/matrix.toml", matrix);
    build(&without_nvrtc)
        .exits(4)
        .says("the swap of nvrtc cannot take effect");
}

#[test]
fn an_mpi_wrapper_stays_the_compiler_and_the_linker() {
    for case in ["mpi-ccbin", "mpi-link"] {
        let lab = drafted(case, "13.0").with_first_on_path("mpi");
        // Only the fake `mpicxx` knows where `mpi.h` is, so both cases would fail without it.
        lab.write(
            "mpi/mpi.h",
            "inline void MPI_Init(int*, char***) {}\ninline void MPI_Finalize() {}\n",
        );
        install_script(&lab, "mpi/mpicxx", r#"exec g++ -I"${0%/*}" "$@""#);
        build(&lab).exits(0);
    }
}

/// The host compiler links the executable, and only the project's library names the runtime.
#[test]
fn the_linker_finds_the_runtime_that_a_shared_library_needs() {
    let lab = drafted("indirect-runtime", "12.4");
    build(&lab).exits(0);
    assert_eq!(first_kernel(&lab)["arch"], "sm_90");
}

#[test]
fn a_build_finds_the_toolkit_in_whatever_way_it_looks() {
    // Each case is a sample project whose build looks for CUDA or the GPU in another way.
    for case in [
        "native-arch",
        "find-cuda",
        "targets-folder",
        "probes-for-nvcc",
        "meson",
    ] {
        let lab = drafted(case, "12.4");
        build(&lab).exits(0);
        let contents = bundle_contents(&lab);
        assert_eq!(array(&contents["code"], "builds").len(), 1, "{case}");
        assert_eq!(first_kernel(&lab)["arch"], "sm_90", "{case}");
    }
}

/// The project's build needs the output of `git describe`.
#[test]
fn git_describes_the_copy_as_it_does_the_project_which_is_left_as_it_was() {
    let lab = drafted("git-describe", "13.0");
    lab.commit("p", "a");
    lab.git("-C p tag 1.2.3");
    let before = lab.snapshot("p");
    build(&lab).exits(0);
    assert_eq!(lab.snapshot("p"), before);
}

/// A fetched toolkit starts without libraries such as cuBLAS. Those that a project needs must be
/// fetched, and go into the bundle, since the GPU machine has only a driver.
#[test]
fn what_a_build_lacks_is_fetched_and_what_it_loads_is_carried() {
    for (case, carried) in [
        ("nvtx", ""),
        ("nvml", ""),
        ("driver-api", ""),
        ("cublas", "libcublasLt.so.12"),
        ("nvrtc", "libnvrtc-builtins.so.12.4"),
    ] {
        let lab = drafted(case, "12.4");
        build(&lab).exits(0).says("GLIBC_2.");
        assert!(lab.read("bundle/bundle.json").contains(carried), "{case}");
        if case == "cublas" {
            lab.run("explain p --arch sm_90")
                .says("completed the toolkit with cublas")
                .says("is nvcc 12.4.131, fetched");
        }
    }
    // The channel's cuBLAS for 13.0 comes with a runtime of another patch.
    let lab = drafted("cublas", "13.0");
    lab.write(
        "p/Makefile",
        "b:\n\tnvcc -c b.cu && g++ b.o -lcublas -lcudart -o b\n",
    );
    build(&lab).exits(0);

    build(&drafted("nvml", "13.0")).exits(0);

    // What a bare source includes is fetched too.
    let lab = drafted("nvtx", "12.4");
    let report = lab.json_report("explain p/main.cu --toolkits 12.4 --arch sm_90");
    assert_eq!(report["code"][0]["cells"][0]["kernels"], 1);
}

#[test]
fn a_library_from_outside_is_carried_and_one_that_is_not_there_is_named_before_measuring() {
    let lab = drafted_in("outside-library", "proj", "13.0");
    let outside = tempfile::tempdir().unwrap();
    run_successfully(
        Command::new("g++")
            .args(["-shared", "-fPIC", "-o"])
            .arg(outside.path().join("libdep.so"))
            .arg(lab.path("p/lib/dep.cpp")),
    );
    let lab = lab.with_env("DEP_ROOT", outside.path().display());
    build_in(&lab, "proj").exits(0);
    let mut manifest = lab.read_json("bundle/bundle.json");
    assert!(manifest["files"].to_string().contains("/libdep.so"));

    // Now the bundle no longer says where the library is.
    manifest["contents"]["programs"][0]["cells"]["13.0"]["library_folders"] = json!([]);
    lab.write_json("bundle/bundle.json", &manifest);
    let command = format!("measure '{}'", lab.path("bundle").display());
    Lab::mock(&[])
        .run(&command)
        .exits(4)
        .says("this machine lacks libdep.so");
}

#[test]
fn code_is_found_in_an_archive_a_fatbin_and_a_library_beside_its_program() {
    for (case, binary) in [
        ("static-library", "p/libcore.a"),
        ("fatbin", "p/k.fatbin"),
        ("library-and-app", "p/libcore.so.1.0.0"),
    ] {
        let lab = drafted(case, "12.4,13.0");
        let report = lab.json_report("explain p --arch sm_90");
        assert_eq!(array(&report, "kernels").len(), 1);
        assert_eq!(report["kernels"][0]["library"], binary);
        if case == "library-and-app" {
            build(&lab).exits(0);
            assert_eq!(
                bundle_contents(&lab)["programs"][0]["cells"]["13.0"]["run"],
                "{build}/app"
            );
        }
    }
}

#[test]
fn executables_get_a_cupti_that_knows_the_newest_of_their_runtimes() {
    let lab = drafted("hopper", "13.0");
    // This build only supplies a ready-made executable of CUDA 13 for the matrix below.
    build(&lab).exits(0);
    lab.write(
        "matrix.toml",
        "[[programs]]\nname = 'p'\nexecutables = { a = 'bundle/cells/13.0/default/p/w' }",
    );
    lab.run("build -o other").exits(0);
    assert_eq!(
        lab.read_json("other/bundle.json")["contents"]["programs"][0]["cupti"][0],
        "cells/@cupti/13/libcupti.so"
    );
}

#[test]
fn a_character_that_a_shell_would_take_works_in_a_project_and_is_named_for_a_bare_source() {
    let lab = drafted("hopper", "13.0");
    std::fs::rename(lab.path("p"), lab.path("$a`b,\"c")).unwrap();
    // A project is built in a copy, whereas nvcc gets a bare source by its awkward path.
    lab.run("build '$a`b,\"c' --arch sm_90 -o bundle").exits(0);
    lab.run("explain '$a`b,\"c/w.cu' --toolkits 13.0 --arch sm_90a")
        .exits(4)
        .says("nvcc may not take the $ in");
}

/// 13.0 has dropped sm_70, so its binary lacks that architecture, and no flag can bring it back.
#[test]
fn a_bundle_is_said_to_be_for_the_architectures_that_all_its_binaries_hold() {
    let lab = Lab::real();
    lab.write(
        "p/k.cu",
        "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n",
    );
    lab.write(
        "p/Makefile",
        "k:\n\tnvcc -gencode arch=compute_70,code=sm_70 -gencode arch=compute_90,code=sm_90 k.cu -o k\n",
    );
    lab.write(
        "p/matrix.toml",
        "toolkits = ['12.4', '13.0']\n[[programs]]\nname = 'k'\n",
    );
    lab.run("run p --all")
        .says("The bundle is built for sm_90 (")
        .says("in the build, there is no machine code for sm_70")
        .stdout_lacks("--try=-gencode");
    lab.run("verify p").says("nvcc rejects compute_70");
    lab.run("run p --dry-run")
        .says("A project that names its own keeps those");
}
