//! What a user sees of a build: its progress, its commands, and the CPU that its bundle needs.

use serde_json::json;

use super::drafts::lab_with_case;
use crate::support::*;

/// The smallest CUDA program.
const MAIN: &str = "__global__ void idle() {}\nint main() { idle<<<1, 1>>>(); }\n";

#[test]
fn with_no_terminal_a_long_build_prints_how_far_it_is() {
    let lab = Lab::real();
    lab.write("p/k.cu", MAIN);
    lab.write(
        "p/Makefile",
        "k:\n\t@nvcc k.cu -o k\n\t@echo '[50%] waiting'; sleep 11\n",
    );
    lab.write(
        "p/matrix.toml",
        "toolkits = ['13.0']\n[[programs]]\nname = 'p'",
    );
    lab.run("build p --arch sm_90 -o bundle")
        .exits(0)
        .says("p for 13.0, 0:");
}

#[test]
fn the_script_of_a_dry_run_fails_if_any_build_does() {
    let lab = Lab::real();
    lab.write("p/Makefile", "k:\n\tnvcc --version | grep 'release 13'\n");
    lab.write(
        "p/matrix.toml",
        "toolkits = ['12.9', '13.0']\n[[programs]]\nname = 'p'",
    );
    let script = lab.run("build p --arch sm_90 --dry-run").exits(0).stdout;
    lab.write("build.sh", &script);
    let printed = lab.run_shell("sh build.sh; echo \"exit $?\"");
    assert!(
        printed.contains("release 13.0") && printed.contains("exit 1"),
        "{printed}"
    );
}

/// The Makefile names a toolkit that is not there and an architecture that 13.0 has dropped, and an
/// earlier build has left its executable. None of that may stop the commands.
#[test]
fn the_commands_of_a_dry_run_build_each_cell_as_the_tool_does() {
    let lab = Lab::real();
    let kernels = super::kernels_hungry_when("__CUDACC_VER_MAJOR__ > 12 && WIDE");
    lab.write("p/k.cu", &format!("{kernels}\nint main() {{}}"));
    lab.write(
        "p/Makefile",
        "k:\n\t/usr/local/cuda/bin/nvcc -gencode arch=compute_70,code=sm_70 k.cu -o k\n\
         \tcp k \"$(TO)/by-hand-$$(nvcc --version | grep -o 'release 1.' | tail -c 3)\" || true\n",
    );
    lab.run_program("cp", "/bin/true p/k");
    lab.write(
        "p/matrix.toml",
        "toolkits = ['12.9', '13.0']\nflags = { default = '-DWIDE=1' }\n[[programs]]\nname = 'p'",
    );
    let before = lab.snapshot("p");
    let script = lab.run("build p --arch sm_90 --dry-run").exits(0).stdout;
    lab.run_shell(&format!("set -e; export TO=\"$PWD\"\n{script}"));
    assert_eq!(lab.snapshot("p"), before);

    lab.run("build p --arch sm_90 -o bundle").exits(0);
    let changes = |old: &str, new: &str| {
        let diff = lab.run(&format!("explain {old} {new} --diff hungry"));
        diff.stdout
            .lines()
            .filter(|line| line.starts_with('+'))
            .count()
    };
    assert!(changes("by-hand-12", "by-hand-13") > 0);
    for (by_hand, cell) in [("by-hand-12", "12.9"), ("by-hand-13", "13.0")] {
        assert_eq!(
            changes(by_hand, &format!("bundle/cells/{cell}/default/p/k")),
            0
        );
    }
}

#[test]
fn the_commands_of_a_dry_run_link_a_commits_benchmarks_from_any_folder() {
    let lab = Lab::real();
    let benchmark = "#include <cuda_compare.h>\n\
        CUDA_COMPARE_BENCHMARK(\"idle\", [](cuda_compare::State& state) { state.time([] {}); });\n";
    lab.write("p/k.cu", benchmark);
    lab.write(
        "p/matrix.toml",
        "toolkits = ['13.0']\n[[kernels]]\nsources = ['k.cu']",
    );
    lab.commit("p", "First");
    lab.append("p/k.cu", "#error only the working tree has this\n");
    let dry_run = lab.run("explain p --commits HEAD,. --arch sm_90 --dry-run");
    let script = dry_run.exits(0).stdout;
    let (of_commit, of_working_tree) = script.split_once("\n) || has_failed=1\n").unwrap();
    lab.run_shell(&format!("{of_commit}\n)"));
    Outcome::of(lab.command("sh", "-c").arg(of_working_tree)).says("only the working tree");
}

#[test]
fn a_bundle_for_this_cpu_alone_says_so_and_is_refused_where_instructions_are_lacking() {
    let lab = lab_with_case("march-native");
    lab.run("build p --toolkits 13.0 --arch sm_90 -o bundle")
        .exits(0)
        .says("compiled for this CPU alone");
    // The CPU suits, so only the GPU is missed.
    lab.run("measure bundle").exits(4).stderr_lacks("one CPU");

    let mut manifest = lab.read_json("bundle/bundle.json");
    assert!(!array(&manifest["cpu"], "features").is_empty());
    manifest["cpu"]["features"] = json!(["avx4096"]);
    lab.write_json("bundle/bundle.json", &manifest);
    lab.run("measure bundle")
        .exits(4)
        .says("this machine's lacks avx4096");
}

#[test]
fn the_host_compilers_own_flag_counts_and_one_that_is_not_used_does_not() {
    let lab = Lab::real();
    lab.write("p/k.cu", MAIN);
    lab.write("p/host.cpp", "int help() { return 1; }");
    lab.write(
        "p/Makefile",
        "FAST = -march=native\nk:\n\t@g++ $(FAST) -c host.cpp\n\t@nvcc k.cu host.o -o k\n",
    );
    lab.write(
        "p/matrix.toml",
        "toolkits = ['13.0']\n[[programs]]\nname = 'p'\n",
    );
    let build = "build p --arch sm_90 -o bundle";
    lab.run(build).exits(0).says("this CPU alone");
    lab.append("p/matrix.toml", "options = 'FAST=-mtune=native'");
    lab.run(build).exits(0).stderr_lacks("this CPU alone");
}
