//! Projects as people write them, each taken from `init` to a bundle or an explanation.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::hungry_when;
use crate::support::*;

/// The case is copied to `p`, with `folder` below it as the project.
fn drafted(case: &str, folder: &str, toolkits: &str) -> Lab {
    let lab = Lab::real();
    succeed(
        Command::new("cp").arg("-r").arg(format!("{PACKAGE}/tests/data/builds/{case}")).arg(lab.path("p")),
    );
    lab.run(&format!("init p/{folder} --toolkits {toolkits}")).exits(0);
    lab
}

fn build(lab: &Lab, folder: &str) -> Ran {
    lab.run(&format!("build p/{folder} --arch sm_90 -o bundle"))
}

fn contents(lab: &Lab) -> Value {
    lab.read_json("bundle/bundle.json")["contents"].take()
}

fn kernel(lab: &Lab) -> Value {
    contents(lab)["code"]["builds"][0]["binary"]["kernels"][0].take()
}

fn script(lab: &Lab, name: &str, body: &str) {
    lab.write("script", &format!("#!/bin/sh\n{body}\n"));
    // Copied by another process: a file that this one had open for writing could not be run.
    succeed(Command::new("install").arg("-D").arg(lab.path("script")).arg(lab.path(name)));
}

fn root_of(release: &str) -> String {
    super::nvcc(release).trim_end_matches("/bin/nvcc").into()
}

#[test]
fn a_change_to_a_header_outside_the_project_is_compiled() {
    let lab = drafted("stale", "proj", "13.0");
    // Make would split the lab's own path at its space.
    let outside = tempfile::tempdir().unwrap();
    let lab = lab.with("DEP_ROOT", outside.path().display());
    let [few, many] = [4, 8].map(|count| {
        std::fs::write(outside.path().join("cfg.h"), format!("#define N {count}\n")).unwrap();
        build(&lab, "proj").exits(0);
        kernel(&lab)["instructions"].as_u64().unwrap()
    });
    assert!(2 * many > 3 * few, "{few} {many}");
}

#[test]
fn a_second_build_compiles_only_what_changed() {
    let (lab, outside) = (drafted("nvml", "", "13.0"), tempfile::tempdir_in("/dev/shm").unwrap());
    let (first, log) = (outside.path().join("first"), outside.path().join("log"));
    let header = |folder: &Path, count: u32| {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("count.h"), format!("#define COUNT {count}\n")).unwrap();
    };
    header(outside.path(), 1);
    std::fs::create_dir(&first).unwrap();
    lab.write("p/k.cu", "#include <count.h>\n__global__ void k(volatile int* a) { for (int i = 0; i < COUNT; ++i) a[i] = i; }");
    lab.write("p/main.cu", "int main() {}");
    // It counts its calls in shared memory, the one place outside its copy where a build may write.
    let counting = format!("case \"$*\" in *cudafe1.cpp*) echo >>{};; esac; exec g++ \"$@\"", log.display());
    script(&lab, "p/counting-g++", &counting);
    let (first_folder, second_folder) = (first.display(), outside.path().display());
    let compile =
        format!("nvcc -ccbin $(CURDIR)/counting-g++ -I{first_folder} -I{second_folder} -c $< -o $@");
    lab.write("p/Makefile", &format!("app: k.o main.o\n\tnvcc $^ -o $@\n%.o: %.cu\n\t{compile}\n"));
    let compiled = || {
        build(&lab, "").exits(0);
        (std::fs::read(&log).unwrap().len(), kernel(&lab)["instructions"].as_u64().unwrap())
    };
    let (_, few) = compiled();
    assert_eq!(compiled(), (2, few));
    header(outside.path(), 30);
    let (calls, many) = compiled();
    assert!(calls == 3 && many > few, "{calls} {few} {many}");
    header(&first, 1);
    assert_eq!(compiled(), (4, few));
}

#[test]
fn a_python_extension_is_built_by_its_setup_script_and_its_copy_is_not_counted() {
    let lab = Lab::real();
    let setup = "import os\nos.makedirs('build/lib')\n\
                 os.system('nvcc -shared -Xcompiler -fPIC ops/core.cu -o build/lib/core.so && cp build/lib/core.so ops')\n";
    lab.write("p/ops/core.cu", "__global__ void k(float* x) { *x = 1; }");
    for (name, text) in [("setup.py", setup), ("bench.py", ""), ("ops/__init__.py", "")] {
        lab.write(&format!("p/{name}"), text);
    }
    lab.run("init p --toolkits 12.4").exits(0);
    assert!(lab.read("p/matrix.toml").contains("run = \"python3 bench.py\"  # a guess"));
    build(&lab, "").exits(0);
    assert_eq!(rows(&contents(&lab)["code"], "builds").len(), 1);
}

#[test]
fn an_extension_is_compared_across_the_versions_of_python_in_its_name() {
    let lab = hungry_when("PYTHON == 312");
    let build = "nvcc -shared -Xcompiler -fPIC -DPYTHON=$V kernels.cu -o _C.cpython-$V-x86_64-linux-gnu.so";
    let script = format!("V=$(nvcc --version | grep -q 12.4 && echo 311 || echo 312)\n{build}");
    lab.write("build.sh", &script);
    let program = "[[programs]]\nname = 'ext'\nbuild = 'sh build.sh'\nrun = 'python3 -c 1'";
    lab.write("matrix.toml", &format!("toolkits = ['12.4', '13.0']\n{program}"));
    lab.run("explain --arch sm_90").exits(0).says("hungry");
}

#[test]
fn a_project_is_built_with_a_cache_whose_path_a_shell_would_take_apart() {
    let lab = drafted("hopper", "", &root_of("13.0"));
    let cache = lab.path("$a`b,\"c'");
    build(&lab.with("CUDA_COMPARE_CACHE", cache.display()), "").exits(0);
}

#[test]
fn cmake_links_the_cells_runtime_wherever_the_environment_points_and_any_other_is_refused() {
    let other = root_of("13.0");
    let lab = drafted("other-runtime", "", "12.4")
        .with("CMAKE_PREFIX_PATH", &other)
        .with("CUDAToolkit_ROOT", &other);
    build(&lab, "").exits(0);
    assert_mentions(&contents(&lab)["programs"][0]["cells"]["12.4"]["remarks"], "added sm_90");
    let bytes = std::fs::read(lab.path("bundle/cells/12.4/default/p/app")).unwrap();
    // CUDA 13's runtime lost the one call, and has the other.
    let has = |text: &str| bytes.windows(text.len()).any(|it| it == text.as_bytes());
    assert!(has("cudaGetDeviceProperties_v2") && !has("cudaLogsDumpToFile"));

    lab.write(
        "p/matrix.toml",
        &lab.read("p/matrix.toml").replace(
            "# options =",
            &format!("build = 'nvcc -c main.cu && g++ main.o -L{other}/lib64 -lcudart_static' #"),
        ),
    );
    build(&lab, "").exits(4).says("libcudart_static.a, which is not the cell's runtime");
}

#[test]
fn link_time_optimisation_is_kept() {
    for (case, arch) in [("cmake-lto", "--arch sm_90"), ("dlto", "")] {
        let lab = drafted(case, "", "13.0");
        lab.run(&format!("build p {arch} -o bundle")).exits(0);
        let kernel = kernel(&lab).to_string();
        assert!(kernel.contains("k(float*)") && !kernel.contains("damp"), "{case}: {kernel}");
    }
}

#[test]
fn an_architectures_suffix_is_kept_and_the_binary_is_that_of_a_build_by_hand() {
    let lab = drafted("hopper", "", "13.0");
    let shown = lab.run("build p --arch sm_90 --dry-run").exits(0).out;
    build(&lab, "").exits(0);
    assert_eq!(kernel(&lab)["arch"], "sm_90a");
    assert!(shown.ends_with("\nmake\n") && !shown.contains("NVCC_APPEND_FLAGS"), "{shown}");

    let path = format!("{}/bin:{}", root_of("13.0"), std::env::var("PATH").unwrap());
    succeed(Command::new("make").current_dir(lab.path("p")).env_clear().env("PATH", path));
    let report = lab.json("explain p/w bundle/cells/13.0/default/p/w");
    assert_eq!(report["kernels"][0]["same_code"], true);
    let [old, new] = [0, 1].map(|cell| report["code"][0]["cells"][cell]["bytes"].as_f64().unwrap());
    assert!((new / old - 1.0).abs() < 0.01, "{old} {new}");
    assert_eq!(
        lab.json("explain p/w.cu --toolkits 13.0 --arch sm_90a")["problems"],
        Value::Array(Vec::new())
    );
}

#[test]
fn a_removed_architecture_opens_the_report_and_fails_the_gate_and_the_rest_is_compared() {
    let lab = drafted("old-arch", "", "12.4,13.0");
    let ran = lab.run("explain p --arch sm_90 --gate --format json");
    let report = ran.exits(1).json();
    let answer = report["answer"].as_str().unwrap();
    assert!(
        answer.starts_with("Fail. p does not build under 13.0: nvcc rejects compute_70. The rest was built."),
        "{answer}"
    );
    assert_eq!(report["kernels"][0]["arch"], "sm_90");
    assert_mentions(&report["builds"]["changes"], "left out sm_70");
    let [old, new] = [0, 1].map(|cell| report["code"][0]["cells"][cell]["bytes"].as_f64().unwrap());
    assert!((new / old - 1.0).abs() < 0.1, "{old} {new}");
    assert_eq!(lab.json("explain p --arch sm_90 --stages")["problems"], Value::Array(Vec::new()));
}

#[test]
fn a_removed_api_fails_the_gate_with_its_first_error_and_a_new_warning_is_listed() {
    let lab = drafted("nvml", "", "12.4,13.0");
    lab.write("p/Makefile", "app:\n\tnvcc k.cu -o app\n");
    let main = "__global__ void k() {}\nint main() { k<<<1, 1>>>(); return";
    lab.write("p/k.cu", &format!("{main} cudaDeviceProp().clockRate; }}\n"));
    let ran = lab.run("run p --arch sm_90 --gate").exits(1);
    assert!(ran.out.starts_with("Fail. p does not build under 13.0: k.cu(2): error: class"), "{}", ran.out);
    lab.write("p/k.cu", &format!("{main} [] {{ double4 all{{}}; return all.x; }}(); }}\n"));
    lab.run("explain p --arch sm_90").exits(0).says("New warnings").says("is deprecated");
}

#[test]
fn a_library_is_swapped_only_where_it_is_loaded() {
    let swap = "toolkits = ['12.4', 'newer']\n[custom.newer]\ncompiler = '12.4'\nlibraries = { nvrtc = '12.9' }\n[[programs]]\nname = 'p'";
    let lab = drafted("nvrtc", "", "12.4");
    lab.write("p/matrix.toml", swap);
    build(&lab, "").exits(0);
    let built_in = |cell: &str| {
        let folders = contents(&lab)["programs"][0]["cells"][cell]["library_folders"].take();
        let files = folders
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| lab.path("bundle").join(it.as_str().unwrap()).read_dir().unwrap());
        files.flat_map(|it| it.unwrap().file_name().into_string()).find(|it| it.contains("builtins")).unwrap()
    };
    assert_eq!(["12.4", "newer"].map(built_in), ["libnvrtc-builtins.so.12.4", "libnvrtc-builtins.so.12.9"]);

    let lab = drafted("hopper", "", "12.4");
    lab.write("p/matrix.toml", swap);
    build(&lab, "").exits(4).says("the swap of nvrtc cannot take effect");
}

#[test]
fn an_mpi_wrapper_stays_the_compiler_and_the_linker() {
    for case in ["mpi-ccbin", "mpi-link"] {
        let lab = drafted(case, "", "13.0").with_first_on_path(&["mpi"]);
        lab.write("mpi/mpi.h", "inline void MPI_Init(int*, char***) {}\ninline void MPI_Finalize() {}\n");
        script(&lab, "mpi/mpicxx", r#"exec g++ -I"${0%/*}" "$@""#);
        build(&lab, "").exits(0);
    }
}

#[test]
fn a_build_finds_the_toolkit_in_whatever_way_it_looks() {
    for case in ["native-arch", "find-cuda", "targets-folder", "probes-for-nvcc", "meson"] {
        let lab = drafted(case, "", "12.4");
        build(&lab, "").exits(0);
        assert_eq!(
            (rows(&contents(&lab)["code"], "builds").len(), &kernel(&lab)["arch"]),
            (1, &"sm_90".into()),
            "{case}"
        );
    }
}

#[test]
fn git_describes_the_copy_as_it_does_the_project_which_is_left_as_it_was() {
    let lab = drafted("git-describe", "", "13.0");
    let git = "git init -q . && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a && git tag 1.2.3";
    succeed(Command::new("sh").args(["-c", git]).current_dir(lab.path("p")));
    let files = || succeed(Command::new("find").arg(lab.path("p")).args(["-printf", "%p %s %T@\n"]));
    let before = files();
    build(&lab, "").exits(0);
    assert_eq!(files(), before);
}

#[test]
fn what_a_build_lacks_is_fetched_and_what_it_loads_is_carried() {
    for (case, carried) in [
        ("nvtx", ""),
        ("nvml", ""),
        ("driver-api", ""),
        ("cublas", "libcublasLt.so.12"),
        ("nvrtc", "libnvrtc-builtins.so.12.4"),
    ] {
        let lab = drafted(case, "", "12.4");
        build(&lab, "").exits(0).says("needs the NVIDIA driver and GLIBC_2.");
        assert!(lab.read("bundle/bundle.json").contains(carried), "{case}");
        if case == "cublas" {
            lab.run("explain p --arch sm_90")
                .says("completed the toolkit with cublas")
                .says("is nvcc 12.4.131, fetched");
        }
    }
    // The channel's cuBLAS for 13.0 comes with a runtime of another patch.
    let lab = drafted("cublas", "", "13.0");
    lab.write("p/Makefile", "b:\n\tnvcc -c b.cu && g++ b.o -lcublas -lcudart -o b\n");
    build(&lab, "").exits(0);

    build(&drafted("nvml", "", "13.0"), "").exits(0);

    let lab = drafted("nvtx", "", "12.4");
    assert_eq!(
        lab.json("explain p/main.cu --toolkits 12.4 --arch sm_90")["code"][0]["cells"][0]["kernels"],
        1
    );
}

#[test]
fn a_library_from_outside_is_carried_and_one_that_is_not_there_is_named_before_measuring() {
    let (lab, outside) = (drafted("outside-library", "proj", "13.0"), tempfile::tempdir().unwrap());
    succeed(
        Command::new("g++")
            .args(["-shared", "-fPIC", "-o"])
            .arg(outside.path().join("libdep.so"))
            .arg(lab.path("p/lib/dep.cpp")),
    );
    let lab = lab.with("DEP_ROOT", outside.path().display());
    build(&lab, "proj").exits(0);
    let mut manifest = lab.read_json("bundle/bundle.json");
    assert!(manifest["files"].to_string().contains("/libdep.so"));

    manifest["format"].as_object_mut().unwrap().remove("crc32");
    manifest["contents"]["programs"][0]["cells"]["13.0"]["library_folders"] = Value::Array(Vec::new());
    lab.write("bundle/bundle.json", &manifest.to_string());
    let line = format!("measure '{}'", lab.path("bundle").display());
    Lab::double(&[], "").run(&line).exits(4).says("this machine lacks libdep.so");
}

#[test]
fn code_is_found_in_an_archive_a_fatbin_and_a_library_beside_its_program() {
    for (case, binary) in [
        ("static-library", "p/libcore.a"),
        ("fatbin", "p/k.fatbin"),
        ("library-and-app", "p/libcore.so.1.0.0"),
    ] {
        let lab = drafted(case, "", "12.4,13.0");
        let report = lab.json("explain p --arch sm_90");
        assert_eq!((rows(&report, "kernels").len(), &report["kernels"][0]["library"]), (1, &binary.into()));
        if case == "library-and-app" {
            build(&lab, "").exits(0);
            assert_eq!(contents(&lab)["programs"][0]["cells"]["13.0"]["run"], "{build}/app");
        }
    }
}

#[test]
fn executables_get_a_cupti_that_knows_the_newest_of_their_runtimes() {
    let lab = drafted("hopper", "", "13.0");
    build(&lab, "").exits(0);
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
    let lab = drafted("hopper", "", "13.0");
    std::fs::rename(lab.path("p"), lab.path("$a`b,\"c")).unwrap();
    lab.run("build '$a`b,\"c' --arch sm_90 -o bundle").exits(0);
    lab.run("explain '$a`b,\"c/w.cu' --toolkits 13.0 --arch sm_90a")
        .exits(4)
        .says("nvcc may not take the $ in");
}
