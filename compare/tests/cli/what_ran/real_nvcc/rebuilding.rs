//! A project's build always runs, and nvcc's outputs are reused just where it would see the same.

use super::*;
use crate::what_ran::link;

const KERNEL: &str = "__global__ void NAME(float* p) { *p = sinf(*p); }\nint main() {}\n";
const RULES: &str = "app: k.o\n\tnvcc k.o -o app\nk.o: k.cu\n\tnvcc -Ifirst -Isecond $(EXTRA) -c k.cu\n";

fn with_header(text: &str) -> Lab {
    project(
        "'13.0'",
        &[("Makefile", RULES), ("k.cu", &format!("{text}\n{KERNEL}")), ("second/name.h", "#define NAME old")],
    )
}

fn names(lab: &Lab, options: &str) -> Vec<String> {
    kernels(lab, options)
        .iter()
        .map(|kernel| kernel["name"].as_str().unwrap().replace("(float*)", ""))
        .collect()
}

/// A build that took an object from the cache has no time of its own.
fn has_reused_objects(lab: &Lab) -> bool {
    lab.read_json("bundle/bundle.json")["contents"]["code"]["builds"][0]["seconds"].is_null()
}

#[test]
fn a_new_header_that_hides_another_or_is_asked_for_is_compiled() {
    let asks = "#if __has_include(\"first/name.h\")\n#define NAME hiding\n#else\n#define NAME old\n#endif";
    for text in ["#include <name.h>", asks] {
        let lab = with_header(text);
        lab.commit("p", "Start");
        lab.write("p/first/name.h", "#define NAME hiding");
        assert_eq!(names(&lab, "--commits HEAD,."), ["old", "hiding"]);
    }
}

#[test]
fn a_header_of_the_host_pass_alone_counts_for_a_bare_source_too() {
    let lab = project(
        "'13.0'",
        &[(
            "k.cu",
            "#ifndef __CUDA_ARCH__\n#if __has_include(\"stop.h\")\n#error stopped\n#endif\n#endif\n__global__ void k() {}",
        )],
    );
    let explain = || lab.run("explain p/k.cu --toolkits 13.0 --arch sm_90");
    explain().exits(0).says("Compiling");
    assert!(!explain().exits(0).err.contains("Compiling"));
    lab.write("p/stop.h", "");
    explain().exits(4).says("stopped");
}

#[test]
fn an_unrelated_variable_reuses_objects_and_one_that_the_build_reads_does_not() {
    let lab = with_header("#include <name.h>");
    let instructions = |lab: &Lab| kernels(lab, "")[0]["instructions"].as_u64().unwrap();
    let many = instructions(&lab);
    let identity = lab.read_json("bundle/bundle.json")["digest"].clone();
    assert!(!has_reused_objects(&lab));
    let lab = lab.with("UNRELATED", 7).with("SLURM_JOB_ID", 8);
    assert!(instructions(&lab) == many && has_reused_objects(&lab));
    assert_eq!(lab.read_json("bundle/bundle.json")["digest"], identity, "or `run --resume` would refuse it");
    let lab = lab.with("EXTRA", "--use_fast_math");
    assert!(instructions(&lab) < many && !has_reused_objects(&lab));
}

#[test]
fn what_a_static_generator_reads_and_a_files_mode_reach_the_binary() {
    let lab = with_header("#include \"generated.h\"");
    let generator = r##"#include <stdio.h>
        #include <unistd.h>
        int main() { char name[9]; fscanf(fopen("outside/name", "r"), "%8s", name); printf("#define NAME %s%s\n", name, access("mode", X_OK) ? "" : "_x"); }"##;
    lab.write("p/generate.c", generator);
    lab.write("p/mode", "");
    lab.write("p/Makefile", &format!("{RULES}k.o: generated.h\ngenerated.h:\n\tcc -static generate.c -o tool && ./tool >$@ && rm tool\n"));
    link(&lab, "p/outside", "../outside");
    for name in ["one", "two"] {
        lab.write("outside/name", name);
        assert_eq!(names(&lab, ""), [name]);
    }
    by_hand(&lab, "chmod +x mode");
    assert_eq!(names(&lab, ""), ["two_x"]);
}

#[test]
fn a_damaged_cache_is_not_used() {
    let lab = with_header("#include <name.h>");
    let lab = {
        let cache = lab.path("cache");
        lab.with("CUDA_COMPARE_CACHE", cache.display())
    };
    let options = format!("--offline --toolkits {}", nvcc("13.0").trim_end_matches("/bin/nvcc"));
    assert_eq!(names(&lab, &options), ["old"]);
    by_hand(&lab, "for object in ../cache/builds/nvcc/*.0; do echo damaged >\"$object\"; done");
    assert!(names(&lab, &options) == ["old"] && !has_reused_objects(&lab));
}

#[test]
fn ccache_does_not_give_one_cell_anothers_object() {
    let Some(_) = needed("ccache") else { return };
    let lab = with_header("#include <name.h>").with("CCACHE_COMPILERCHECK", "%compiler% --version");
    // A cache there could be written, and would be shared.
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    let lab = lab
        .with("CCACHE_DIR", shared.path().display())
        .with("CCACHE_NOHASHDIR", 1)
        .with("CCACHE_BASEDIR", "/");
    lab.write("p/Makefile", &RULES.replace("nvcc -I", "ccache nvcc -I"));
    add_to_matrix(&lab, "[flags]\ndefault = ''\nfast = '--use_fast_math'");
    let built = kernels(&lab, "");
    assert_ne!(built[0]["digest"], built[1]["digest"]);
}

#[test]
fn an_architecture_in_a_file_of_options_is_kept_and_a_change_to_the_file_is_seen() {
    let lab = case("options-file");
    let archs = || {
        kernels(&lab, "").iter().map(|kernel| kernel["arch"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(archs(), ["sm_90a", "sm_90a"]);
    assert!(!lab.read("bundle/bundle.json").contains("added sm_90"));

    lab.write("p/k.cu", KERNEL);
    for name in ["one", "two"] {
        lab.write("p/own.rsp", &format!("-DNAME={name}"));
        let mut explain = lab.tool("explain k.cu --toolkits 13.0 --arch sm_90 --all --flags default=--options-file=own.rsp --flags copy=--options-file=own.rsp");
        Ran::of(explain.current_dir(lab.path("p"))).exits(0).says(name);
    }
}

#[test]
fn an_edited_comment_in_any_source_passes_untimed_and_a_source_that_is_only_read_at_run_time_does_not() {
    let rules = "app:\n\tg++ -c ns.cpp\n\tnvcc -c a.cu\n\tnvcc a.o ns.o -o app\n";
    let ns = "extern \"C\" int ns() { return 100000; }\n";
    let lab = project("'13.0'", &[("Makefile", rules), ("a.cu", MAIN), ("ns.cpp", ns), ("jit.cu", "// one")]);
    lab.commit("p", "Start");
    let needs_timing = || lab.json("explain p --commits HEAD,.")["timing_needed"] == true;
    lab.write("p/a.cu", &format!("// A comment.\n{MAIN}"));
    lab.write("p/ns.cpp", &format!("// A comment.\n{ns}"));
    assert!(!needs_timing());
    lab.write("p/jit.cu", "// another");
    assert!(needs_timing());
}
