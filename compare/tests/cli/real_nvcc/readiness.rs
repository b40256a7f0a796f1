//! `readiness`, and what other reports say of a project that does not build.

use itertools::Itertools;
use serde_json::{Value, json};

use super::toolkits_from_11;
use crate::support::*;

const KERNEL: &str = "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n";

/// Makes a lab whose folder `p` is a project of these files, with a matrix of these toolkits.
fn project(toolkits: &[&str], files: &[(&str, &str)]) -> Lab {
    let lab = Lab::real();
    lab.write(
        "p/matrix.toml",
        &format!("toolkits = {toolkits:?}\n[[programs]]\nname = 'p'\n"),
    );
    for (name, text) in files {
        lab.write(&format!("p/{name}"), text);
    }
    lab
}

/// Runs `readiness` on the lab's project, expects this exit status, and returns the JSON report.
#[track_caller]
fn readiness(lab: &Lab, status: i32) -> Value {
    lab.run("readiness p --format json").exits(status).json()
}

/// The places of each entry under `key` in a report, as `FILE:LINE` with spaces between them.
fn places(report: &Value, key: &str) -> Vec<String> {
    let name = |place: &Value| format!("{}:{}", string(place, "file"), place["line"]);
    let of_entry = |entry| array(entry, "places").iter().map(name).join(" ");
    array(report, key).iter().map(of_entry).collect()
}

#[test]
fn an_architecture_a_field_and_a_call_are_all_listed_and_the_port_then_passes() {
    let makefile =
        "p: a.o b.o\n\tnvcc -arch=sm_70 a.o b.o -o p\n%.o: %.cu\n\tnvcc -arch=sm_70 -c $< -o $@\n";
    let advise = "__global__ void k() {}\nvoid f(void* p) { cudaMemAdvise(p, 8, cudaMemAdviseSetReadMostly, 0); }\n";
    let lab = project(
        &["12.9", "13.0"],
        &[
            ("Makefile", makefile),
            (
                "a.cu",
                "int main() { cudaDeviceProp p{}; return p.clockRate; }\n",
            ),
            ("b.cu", advise),
        ],
    );
    let report = readiness(&lab, 1);
    assert_eq!(
        places(&report, "blockers"),
        ["Makefile:2 Makefile:4", "a.cu:1", "b.cu:2"]
    );
    assert_eq!(report["blockers"][0]["error"], "nvcc rejects compute_70");
    assert_mentions(&report["blockers"][1]["fix"], "cudaDevAttrClockRate");
    assert_mentions(&report["blockers"][2]["fix"], "cudaMemLocation");
    assert_mentions(
        &report["answer"],
        "under 13.0: 3 blockers. It builds as written under 12.9.",
    );
    // No empty object of that build is taken for a real one, and the short form has the fixes.
    lab.run("explain p --arch sm_90 --gate")
        .exits(1)
        .says("Fail. p does not build under 13.0: a.cu(1)")
        .says("nvcc rejects compute_70")
        .says("cudaDevAttrClockRate");

    lab.write("p/Makefile", &makefile.replace("sm_70", "sm_75"));
    lab.replace_in("p/a.cu", "p.clockRate", "p.major");
    lab.replace_in("p/b.cu", ", 0)", ", cudaMemLocation{})");
    lab.run("readiness p --toolkits 13.0")
        .exits(0)
        .says("Pass. It builds as written under 13.0.");
}

#[test]
fn the_line_before_makes_is_shown_once_and_is_no_blocker_if_the_baseline_has_it() {
    let error = "not enough arguments in call to (_Cfunc_cuCtxCreate)";
    let makefile = format!(
        "all:\n\tnvcc k.cu -o k\n\t@seq 20\n\t@echo \"./context.go:15:51: {error}\" >&2; exit 1\n"
    );
    let lab = project(
        &["12.4", "13.0"],
        &[("Makefile", &makefile), ("k.cu", KERNEL)],
    );
    let shown = lab.run("explain p --arch sm_90").stdout_lacks("***").stdout;
    assert_eq!(
        shown.split_whitespace().join(" ").matches(error).count(),
        1,
        "{shown}"
    );

    let report = readiness(&lab, 3);
    assert_eq!(report["blockers"], json!([]));
    assert_eq!(places(&report, "not_blockers"), ["context.go:15"; 2]);
    assert_eq!(report["not_blockers"][1]["standing"], "in_baseline");
}

#[test]
fn the_old_nvtx_is_supplied_where_the_release_has_it_and_hides_nothing_where_not() {
    let source = "#include <nvToolsExt.h>\n__global__ void k() {}\nint main() { nvtxRangePop();\ncudaThreadExit(); }\n";
    let makefile = "k: k.cu\n\tnvcc k.cu -o k -lnvToolsExt\n";
    let lab = project(
        &["12.4", "13.0"],
        &[("Makefile", makefile), ("k.cu", source)],
    );
    let report = readiness(&lab, 1);
    assert_mentions(&report["answer"], "It builds as written under 12.4.");
    assert_eq!(
        places(&report, "blockers"),
        ["k.cu:1", "k.cu:4", "Makefile:2"]
    );
    assert_mentions(&report["blockers"][0]["fix"], "<nvtx3/nvToolsExt.h>");

    lab.replace_in("p/k.cu", "<nvToolsExt.h>", "<nvtx3/nvToolsExt.h>");
    lab.replace_in("p/k.cu", "cudaThreadExit", "cudaDeviceReset");
    lab.replace_in("p/Makefile", "-lnvToolsExt", "-ldl");
    lab.append("p/matrix.toml", "libraries = ['nvtx']\n");
    lab.run("readiness p --toolkits 13.0").exits(0);
}

#[test]
fn an_architecture_that_only_ptx_is_made_for_is_said_to_be_rejected() {
    let makefile = "all:\n\tnvcc -ptx -arch=compute_50 -code=sm_50 k.cu -o k_50.ptx\n";
    let lab = project(
        &["12.9", "13.0"],
        &[("Makefile", makefile), ("k.cu", KERNEL)],
    );
    lab.run("explain p --arch sm_90")
        .says("p does not build under 13.0")
        .says("nvcc rejects compute_50");
    assert_eq!(places(&readiness(&lab, 1), "blockers"), ["Makefile:2"]);
}

/// Makes a lab with a CMake project whose blockers all hide behind each other.
fn cmake_project() -> Lab {
    let lists = "cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 60)
set(CMAKE_CXX_STANDARD 14)
project(p CXX CUDA)
find_package(CUDAToolkit REQUIRED)
include(CheckSourceCompiles)
check_source_compiles(CXX \"no such code\" NEVER)
add_library(kernels k.cu)
add_executable(app main.cpp)
target_link_libraries(app kernels CUDA::nvToolsExt)
if(NEVER)
  message(FATAL_ERROR \"a trial of the compiler was told a lie\")
endif()
";
    let shared =
        "#include <cuda_runtime.h>\ninline int rate() { return cudaDeviceProp().clockRate; }\n";
    let kernels = "#include \"shared.h\"\n__global__ void k(int* out) {\n#ifdef __CUDA_ARCH__\n\
                   *out = sizeof(cudaLaunchParams);\n#endif\n}\nint run() {\n#ifndef __CUDA_ARCH__\n\
                   cudaThreadExit();\n#endif\nreturn 0; }\n";
    let main = "#include \"shared.h\"\n#include <cuda/std/type_traits>\nint run();\n\
                int main() { return run() + cudaDeviceProp().computeMode; }\n";
    project(
        &["12.4", "13.0"],
        &[
            ("CMakeLists.txt", lists),
            ("shared.h", shared),
            ("k.cu", kernels),
            ("main.cpp", main),
        ],
    )
}

#[test]
fn a_cmake_project_is_got_past_its_targets_its_standard_and_its_failed_library() {
    if required_program("cmake").is_none() {
        return;
    }
    let lab = cmake_project();
    let report = readiness(&lab, 1);
    assert_mentions(&report["answer"], "It builds as written under 12.4.");
    let expected = [
        "CMakeLists.txt:10",
        "CMakeLists.txt:2",
        "CMakeLists.txt:3",
        "k.cu:4",
        "k.cu:9",
        "main.cpp:2",
        "main.cpp:4",
        "shared.h:2",
    ];
    let found = places(&report, "blockers")
        .into_iter()
        .sorted()
        .collect_vec();
    assert_eq!(found, expected, "{:#}", report["blockers"]);
    assert!(
        array(&report, "blockers")
            .iter()
            .all(|blocker| blocker["fix"].is_string())
    );

    for (file, from, to) in [
        ("CMakeLists.txt", "ARCHITECTURES 60", "ARCHITECTURES 75"),
        ("CMakeLists.txt", "STANDARD 14", "STANDARD 17"),
        (
            "CMakeLists.txt",
            "CUDA::nvToolsExt",
            "CUDA::nvtx3 CCCL::CCCL",
        ),
        (
            "CMakeLists.txt",
            "include(Check",
            "find_package(CCCL REQUIRED)\ninclude(Check",
        ),
        ("shared.h", "clockRate", "major"),
        ("main.cpp", "computeMode", "major"),
        ("k.cu", "cudaLaunchParams", "int"),
        ("k.cu", "cudaThreadExit", "cudaDeviceReset"),
    ] {
        lab.replace_in(&format!("p/{file}"), from, to);
    }
    lab.run("readiness p --toolkits 13.0").exits(0);
}

#[test]
fn the_changes_that_show_only_in_a_link_or_as_a_warning_are_listed_and_their_fixes_work() {
    let makefile = "all: wide.o templates hidden
wide.o:\n\tg++ -Werror -c wide.cpp
templates:\n\tnvcc $(FLAGS) launch.cu define.cu -o $@
hidden:\n\tnvcc $(FLAGS) -shared -Xcompiler -fPIC k.cu -o libk.so\n\tnvcc $(FLAGS) use.cu -L. -lk -o $@
";
    let lab = project(
        &["13.0"],
        &[
            ("Makefile", makefile),
            ("wide.cpp", "#include <vector_types.h>\ndouble4 wide;\n"),
            (
                "launch.cu",
                "template <class T> __global__ void t();\nint main() { t<int><<<1, 1>>>(); }\n",
            ),
            (
                "define.cu",
                "template <class T> __global__ void t() {}\ntemplate __global__ void t<int>();\n",
            ),
            ("k.cu", "__global__ void k() {}\n"),
            (
                "use.cu",
                "__global__ void k();\nint main() { k<<<1, 1>>>(); }\n",
            ),
        ],
    );
    let report = readiness(&lab, 1);
    assert_eq!(places(&report, "blockers"), ["launch.cu:1", "wide.cpp:2"]);
    assert_mentions(&report["blockers"][1]["fix"], "double4_16a");
    let stubs = "-static-global-template-stub=false";
    assert_mentions(&report["blockers"][0]["fix"], stubs);

    lab.replace_in("p/wide.cpp", "double4", "double4_16a");
    lab.prepend("p/Makefile", &format!("FLAGS = {stubs}\n"));
    let visible = "-device-entity-has-hidden-visibility=false";
    assert_mentions(&readiness(&lab, 1)["blockers"][0]["fix"], visible);
    lab.replace_in("p/Makefile", stubs, &format!("{stubs} {visible}"));
    readiness(&lab, 0);
}

#[test]
fn a_fetched_toolkit_is_completed_and_laid_out_as_an_installed_one() {
    let makefile = "all:
\tnvcc -c k.cu
\t$(CUDA_HOME)/bin/cu++filt _Z1kv
\tg++ -fsyntax-only -I$(CUDA_HOME)/extras/CUPTI/include nvml.cpp
\ttest -f $(CUDA_HOME)/include/nvml.h -a -f $(CUDA_HOME)/lib64/stubs/libnvidia-ml.so
\tgrep 13.0 $(CUDA_HOME)/version.json
";
    let files = [
        ("Makefile", makefile),
        ("k.cu", KERNEL),
        ("nvml.cpp", "#include <nvml.h>\n"),
    ];
    project(&["13.0"], &files)
        .run("readiness p")
        .exits(0)
        .says("completed the toolkit with cu++filt");
}

#[test]
fn what_this_machine_lacks_is_no_blocker() {
    let lab = project(
        &["12.4", "13.0"],
        &[("a.c", "#include <no_such_library.h>\n")],
    );
    for (recipe, lack) in [
        ("no-such-tool a.c", "no-such-tool"),
        ("cc -c a.c", "no_such_library.h"),
    ] {
        lab.write("p/Makefile", &format!("all:\n\t{recipe}\n"));
        lab.run("readiness p")
            .exits(3)
            .says("Incomplete. It was not built under 12.4 and 13.0.")
            .says(lack);
        lab.run("explain p --arch sm_90")
            .says("was not built")
            .stdout_lacks("does not build");
    }
}

#[test]
fn a_library_that_cmake_searches_for_by_a_variable_of_any_name_is_supplied() {
    if required_program("cmake").is_none() {
        return;
    }
    let lists = "cmake_minimum_required(VERSION 3.20)
project(p C)
find_library(MARKS NAMES nvToolsExt HINTS /nowhere)
add_executable(app a.c)
target_link_libraries(app ${MARKS})
";
    let files = [
        ("CMakeLists.txt", lists),
        ("a.c", "int main() { return 0; }\n"),
    ];
    let report = readiness(&project(&["12.4", "13.0"], &files), 1);
    assert_mentions(
        &report["answer"],
        "1 blocker. It builds as written under 12.4.",
    );
    assert_mentions(&report["blockers"][0]["fix"], "CUDA::nvtx3");
}

#[test]
fn a_library_that_cannot_be_fetched_is_no_blocker_and_hides_none_in_other_files() {
    let files = [
        ("Makefile", "all:\n\tcc -c a.c\n\tcc -c b.c\n"),
        ("a.c", "#include <cufile.h>\n"),
        ("b.c", "#include <surface_functions.h>\n"),
    ];
    let lab = project(&["13.0"], &files);
    // This fetches the toolkit, and no test fetches cuFile.
    super::nvcc("13.0");
    let report = lab
        .run("readiness p --offline --format json")
        .exits(1)
        .json();
    assert_eq!(places(&report, "blockers"), ["b.c:1"]);
    assert_eq!(report["not_blockers"][0]["standing"], "not_built");
    assert_mentions(&report["not_blockers"][0]["error"], "cufile for CUDA 13.0");
}

#[test]
fn an_architecture_that_a_project_only_tries_out_is_no_blocker() {
    let makefile = "ARCH := $(shell nvcc -arch=sm_50 -ptx k.cu -o /dev/null 2>/dev/null && echo 50 || echo 75)\n\
                    all:\n\tnvcc -arch=sm_$(ARCH) -c k.cu\n";
    let lab = project(&["13.0"], &[("Makefile", makefile), ("k.cu", KERNEL)]);
    assert_eq!(readiness(&lab, 0)["blockers"], json!([]));
}

/// One source with the samples of these fixes that are under `key`, each in a function of its own.
fn source_of_samples(fixes: &[&toml::Value], key: &str) -> String {
    let mut top = "#include <cuda.h>\n".to_owned();
    let mut functions = String::new();
    for (index, fix) in fixes.iter().enumerate() {
        let sample = fix[key].as_str().unwrap();
        let (includes, code): (Vec<&str>, Vec<&str>) = sample
            .lines()
            .partition(|line| line.starts_with("#include"));
        top += &(includes.join("\n") + "\n");
        let kind = if sample.contains("IN_KERNEL") {
            "__global__"
        } else {
            ""
        };
        functions += &format!(
            "{kind} void sample{index}(int value, int device, size_t size, void* pointer, cudaDeviceProp prop, \
             cudaStream_t stream, cudaGraph_t graph, cudaGraphNode_t node) {{\n{}\n}}\n",
            code.join("\n")
        );
    }
    top + &functions
}

/// Checks the fixes for the changes that came after the release `old` and by `new`: all the code
/// before them builds under `old`, each gets its fix under `new`, and the code after them builds.
fn check_fixes_between(old: &str, new: &str) {
    let text = read_from_repository("crates/build/src/compile/blockers/fixes.toml");
    let table: toml::Table = text.parse().unwrap();
    let is_in_range = |fix: &&toml::Value| {
        let since = fix["since"].as_str().unwrap();
        old < since && since <= new && fix.get("before").is_some()
    };
    let fixes = table["fixes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_in_range)
        .collect_vec();
    let makefile = "all:\n\tnvcc -std=c++17 -arch=sm_80 -ptx k.cu\n";
    let before = source_of_samples(&fixes, "before");
    let lab = project(&[old, new], &[("Makefile", makefile), ("k.cu", &before)]);

    let report = readiness(&lab, 1);
    assert_eq!(report["not_blockers"], json!([]));
    let blockers = array(&report, "blockers");
    let given = blockers
        .iter()
        .filter_map(|blocker| blocker["fix"].as_str())
        .collect_vec();
    for fix in &fixes {
        let wanted = fix["fix"].as_str().unwrap();
        let has_its_words = |text: &&str| wanted.split("${1}").all(|part| text.contains(part));
        assert!(given.iter().any(has_its_words), "{wanted}\n{blockers:#?}");
    }
    assert_eq!(blockers.len(), fixes.len(), "{blockers:#?}");

    lab.write("p/k.cu", &source_of_samples(&fixes, "after"));
    lab.run(&format!("readiness p --toolkits {new}")).exits(0);
}

#[test]
fn each_known_fix_for_cuda_13_is_given_and_compiles() {
    check_fixes_between("12.9", "13.0");
}

#[test]
fn each_known_fix_for_cuda_12_is_given_and_compiles() {
    if toolkits_from_11().contains(&"11.2") {
        check_fixes_between("11.2", "12.4");
    }
}

#[test]
fn the_manuals_examples_list_the_blockers_of_a_project_and_of_one_file() {
    let source = "#include <surface_functions.h>\n__global__ void k() {}\nint main() { return cudaDeviceProp().clockRate; }\n";
    let lab = project(
        &["13.0"],
        &[
            ("Makefile", "all:\n\tnvcc -c kernel.cu\n"),
            ("kernel.cu", source),
        ],
    );
    let page = read_from_repository("docs/migration.md");
    let examples = page
        .lines()
        .filter_map(|line| line.strip_prefix("cuda-compare readiness"));
    let examples = examples.collect_vec();
    assert!(read_from_repository("README.md").contains(&format!("readiness{}`", examples[0])));
    for arguments in examples {
        lab.run_in("p", &format!("readiness{arguments}"))
            .exits(1)
            .says("under 13.0: 2 blockers");
    }
}

#[test]
fn an_architecture_that_two_toolkits_reject_gets_a_fix_that_suits_both() {
    let makefile = "all:\n\tnvcc -arch=sm_30 -ptx k.cu\n";
    let files = [("Makefile", makefile), ("k.cu", KERNEL)];
    let lab = project(&["12.9", "13.0"], &files);
    lab.run("readiness p")
        .exits(3)
        .says("Nothing else keeps it from building.")
        .says("Ask CUDA 12.9 and 13.0 only for architectures that each knows: 75, 80,");

    lab.replace_in("p/Makefile", "sm_30 -ptx", "sm_75 -c");
    lab.run("readiness p --toolkits 13.0 --arch sm_90")
        .exits(0)
        .says("It builds under 13.0. The project also asks for sm_75, which was left out.");
}

#[test]
fn an_error_in_a_toolkits_header_names_the_source_and_is_listed_once() {
    let source = "#define thread_block_tile 1\n#include <cooperative_groups.h>\n";
    let files = [("Makefile", "all:\n\tnvcc -ptx k.cu\n"), ("k.cu", source)];
    let lab = project(&["12.9", "13.0"], &files);
    lab.run("readiness p")
        .exits(3)
        .says("p under 12.9 and 13.0: k.cu: in <cooperative_groups")
        .stdout_lacks("/include/");

    let only_old = "#if __CUDACC_VER_MAJOR__ < 13\n#error too old\n#endif\n";
    lab.write("p/k.cu", only_old);
    lab.run("readiness p")
        .exits(0)
        .says("Pass. It builds as written under 13.0. The gate does not cover 12.9, where");
}

#[test]
fn a_list_of_headers_from_another_machine_does_not_stop_make() {
    let files = [
        ("Makefile", "k.o: k.cu\n\tnvcc -c k.cu\ninclude k.d\n"),
        ("k.d", "./k.o : k.cu \\\n /opt/cuda-8.0/include/gone.h\n"),
        ("k.cu", KERNEL),
    ];
    project(&["13.0"], &files).run("readiness p").exits(0);
}

#[test]
fn cmakes_refusal_of_an_old_subproject_names_its_file_and_the_key_to_change() {
    let refusal = "CMake Error at lib/CMakeLists.txt:1 (cmake_minimum_required):\n  \
                   Compatibility with CMake < 3.5 has been removed from CMake.\n";
    let files = [("Makefile", "all:\n\t@cat log; false\n"), ("log", refusal)];
    project(&["13.0"], &files)
        .run("readiness p")
        .exits(3)
        .says("p under 13.0: lib/CMakeLists.txt:1: this CMake refuses")
        .says("-DCMAKE_POLICY_VERSION_MINIMUM=3.5 to the program's `options`");
}

/// Eigen, as a submodule, is found in this way.
#[test]
fn a_project_finds_its_own_part_through_cmakes_registry_or_the_build_folder() {
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)\nadd_subdirectory(part)\n\
                 find_package(Part REQUIRED NO_MODULE)\nadd_executable(p a.cu)\n";
    let config = "file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/PartConfig.cmake \"\")\n";
    let exporting =
        format!("{config}set(CMAKE_EXPORT_PACKAGE_REGISTRY ON)\nexport(PACKAGE Part)\n");
    let files = [
        ("CMakeLists.txt", lists),
        ("part/CMakeLists.txt", &exporting),
        ("a.cu", KERNEL),
    ];
    let lab = project(&["13.0"], &files);
    readiness(&lab, 0);

    lab.write("p/part/CMakeLists.txt", config);
    lab.append("p/matrix.toml", "options = '-DPart_DIR={build}/part'\n");
    readiness(&lab, 0);
}

#[test]
fn a_project_that_names_no_architecture_is_not_checked_as_written_under_arch() {
    let makefile = ("Makefile", "p: a.cu\n\tnvcc a.cu -o p\n");
    let shuffling = format!("__global__ void s(int* x) {{ *x = __shfl_down(*x, 1); }}\n{KERNEL}");
    let lab = project(&["12.9", "13.0"], &[makefile, ("a.cu", &shuffling)]);
    assert_mentions(&readiness(&lab, 1)["blockers"][0]["fix"], "_sync");
    lab.run("readiness p --arch sm_90")
        .exits(3)
        .says("That holds for sm_90; leave out --arch");

    lab.replace_in("p/a.cu", "__shfl_down(", "__shfl_down_sync(~0u, ");
    lab.run("readiness p --arch sm_90")
        .exits(0)
        .says("It builds under 12.9 and 13.0 for sm_90, which it does not ask for itself.");
}
