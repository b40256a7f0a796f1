//! A project's build always runs, and nvcc's outputs are reused only if its inputs are the same.

use super::*;

/// A program with one kernel, whose name is the macro `NAME`.
const KERNEL: &str = "__global__ void NAME(float* p) { *p = sinf(*p); }\nint main() {}\n";

/// A Makefile that looks for headers in `first` and then `second`, and takes flags from `$EXTRA`.
const RULES: &str =
    "app: k.o\n\tnvcc k.o -o app\nk.o: k.cu\n\tnvcc -Ifirst -Isecond $(EXTRA) -c k.cu\n";

/// Makes a project of [`RULES`] and [`KERNEL`], with `preamble` at the top of its source. The
/// header `second/name.h` names the kernel `old`. So the kernel's name in a build shows which
/// header was compiled, and whether a cached object was wrongly reused.
fn project_with_preamble(preamble: &str) -> Lab {
    let source = format!("{preamble}\n{KERNEL}");
    project(
        "'13.0'",
        &[
            ("Makefile", RULES),
            ("k.cu", &source),
            ("second/name.h", "#define NAME old"),
        ],
    )
}

/// Builds the project with these options, and returns the name of the kernel in each cell.
fn build_kernel_names(lab: &Lab, options: &str) -> Vec<String> {
    build_kernels(lab, options)
        .iter()
        .map(|kernel| kernel["name"].as_str().unwrap().replace("(float*)", ""))
        .collect()
}

/// Tells whether the last build took an object from the cache. Such a build records no build time.
fn has_reused_objects(lab: &Lab) -> bool {
    lab.read_json("bundle/bundle.json")["contents"]["code"]["builds"][0]["seconds"].is_null()
}

/// No file that the first build read has changed, but its cached object must not be reused. The new
/// header comes earlier on the include path, or `__has_include` now finds it.
#[test]
fn a_new_header_that_hides_another_or_is_asked_for_is_compiled() {
    let asks =
        "#if __has_include(\"first/name.h\")\n#define NAME hiding\n#else\n#define NAME old\n#endif";
    for text in ["#include <name.h>", asks] {
        let lab = project_with_preamble(text);
        lab.commit("p", "Start");
        lab.write("p/first/name.h", "#define NAME hiding");
        assert_eq!(
            build_kernel_names(&lab, "--commits HEAD,."),
            ["old", "hiding"]
        );
    }
}

/// The second `explain` of a lone source file comes from the cache. A new header must make it
/// compile again, and so hit the `#error`, even though only nvcc's pass over the host code looks
/// for it.
#[test]
fn a_header_of_the_host_pass_alone_counts_for_a_bare_source_too() {
    let source = "#ifndef __CUDA_ARCH__\n\
                  #if __has_include(\"stop.h\")\n#error stopped\n#endif\n\
                  #endif\n\
                  __global__ void k() {}";
    let lab = project("'13.0'", &[("k.cu", source)]);
    let explain = || lab.run("explain p/k.cu --toolkits 13.0 --arch sm_90");
    explain().exits(0).says("Compiling");
    explain().exits(0).stderr_lacks("Compiling");
    lab.write("p/stop.h", "");
    explain().exits(4).says("stopped");
}

#[test]
fn an_unrelated_variable_reuses_objects_and_one_that_the_build_reads_does_not() {
    let lab = project_with_preamble("#include <name.h>");
    let instructions = |lab: &Lab| build_kernels(lab, "")[0]["instructions"].as_u64().unwrap();
    let many = instructions(&lab);
    let identity = lab.read_json("bundle/bundle.json")["digest"].clone();
    assert!(!has_reused_objects(&lab));
    let lab = lab.with_env("UNRELATED", 7).with_env("SLURM_JOB_ID", 8);
    assert_eq!(instructions(&lab), many);
    assert!(has_reused_objects(&lab));
    assert_eq!(
        lab.read_json("bundle/bundle.json")["digest"],
        identity,
        "or `run --resume` would refuse it"
    );
    // The Makefile passes `$(EXTRA)` to nvcc.
    let lab = lab.with_env("EXTRA", "--use_fast_math");
    assert!(instructions(&lab) < many);
    assert!(!has_reused_objects(&lab));
}

/// A statically linked generator names the kernel after the text of a file outside the project, and
/// adds `_x` if the file `mode` is executable. The build cache must not hide a change to either.
#[test]
fn what_a_static_generator_reads_and_a_files_mode_reach_the_binary() {
    let lab = project_with_preamble("#include \"generated.h\"");
    let generator = r##"#include <stdio.h>
        #include <unistd.h>
        int main() {
          char name[9];
          fscanf(fopen("outside/name", "r"), "%8s", name);
          printf("#define NAME %s%s\n", name, access("mode", X_OK) ? "" : "_x");
        }"##;
    lab.write("p/generate.c", generator);
    lab.write("p/mode", "");
    lab.append(
        "p/Makefile",
        "k.o: generated.h\n\
         generated.h:\n\tcc -static generate.c -o tool && ./tool >$@ && rm tool\n",
    );
    lab.link("p/outside", "../outside");
    for name in ["one", "two"] {
        lab.write("outside/name", name);
        assert_eq!(build_kernel_names(&lab, ""), [name]);
    }
    by_hand(&lab, "chmod +x mode");
    assert_eq!(build_kernel_names(&lab, ""), ["two_x"]);
}

#[test]
fn a_damaged_cache_is_not_used() {
    // The cache to damage is the lab's own, so the toolkit is named by its path in the usual one.
    let lab =
        project_with_preamble("#include <name.h>").with_env_path("CUDA_COMPARE_CACHE", "cache");
    let options = format!("--offline --toolkits {}", toolkit_root("13.0"));
    assert_eq!(build_kernel_names(&lab, &options), ["old"]);
    by_hand(
        &lab,
        "for object in ../cache/builds/nvcc/*.0; do echo damaged >\"$object\"; done",
    );
    assert_eq!(build_kernel_names(&lab, &options), ["old"]);
    assert!(!has_reused_objects(&lab));
}

#[test]
fn ccache_does_not_give_one_cell_anothers_object() {
    if required_program("ccache").is_none() {
        return;
    }
    let lab = project_with_preamble("#include <name.h>")
        .with_env("CCACHE_COMPILERCHECK", "%compiler% --version");
    // A build may write to shared memory, so if ccache were on, all cells would share this cache.
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    let lab = lab
        .with_env("CCACHE_DIR", shared.path().display())
        .with_env("CCACHE_NOHASHDIR", 1)
        .with_env("CCACHE_BASEDIR", "/");
    lab.write("p/Makefile", &RULES.replace("nvcc -I", "ccache nvcc -I"));
    add_to_matrix(&lab, "[flags]\ndefault = ''\nfast = '--use_fast_math'");
    let built = build_kernels(&lab, "");
    assert_ne!(built[0]["digest"], built[1]["digest"]);
}

/// The project's `--options-file` asks for sm_90a, so none may be added. Then another such file
/// names the kernel, and the cache must not hide an edit to it.
#[test]
fn an_architecture_in_a_file_of_options_is_kept_and_a_change_to_the_file_is_seen() {
    let lab = stored_project("options-file");
    let kernels = build_kernels(&lab, "");
    let architectures: Vec<&str> = kernels
        .iter()
        .map(|kernel| string(kernel, "arch"))
        .collect();
    assert_eq!(architectures, ["sm_90a", "sm_90a"]);
    assert!(!lab.read("bundle/bundle.json").contains("added sm_90"));

    lab.write("p/k.cu", KERNEL);
    for name in ["one", "two"] {
        lab.write("p/own.rsp", &format!("-DNAME={name}"));
        let explain = "explain k.cu --toolkits 13.0 --arch sm_90 --all \
                       --flags default=--options-file=own.rsp --flags copy=--options-file=own.rsp";
        lab.run_in("p", explain).exits(0).says(name);
    }
}

/// The program might compile `jit.cu` as it runs, so equal binaries say nothing about that file.
#[test]
fn an_edited_comment_needs_no_timing_unless_the_build_never_read_that_source() {
    let rules = "app:\n\tg++ -c ns.cpp\n\tnvcc -c a.cu\n\tnvcc a.o ns.o -o app\n";
    let ns = "extern \"C\" int ns() { return 100000; }\n";
    let lab = project(
        "'13.0'",
        &[
            ("Makefile", rules),
            ("a.cu", MAIN),
            ("ns.cpp", ns),
            ("jit.cu", "// one"),
        ],
    );
    lab.commit("p", "Start");
    let needs_timing = || lab.json_report("explain p --commits HEAD,.")["timing_needed"] == true;
    lab.write("p/a.cu", &format!("// A comment.\n{MAIN}"));
    lab.write("p/ns.cpp", &format!("// A comment.\n{ns}"));
    assert!(!needs_timing());
    lab.write("p/jit.cu", "// another");
    assert!(needs_timing());
}
