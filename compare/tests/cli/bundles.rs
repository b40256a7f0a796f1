//! Bundles: building them, measuring them elsewhere, and refusing those that are damaged.

use std::fs;

use crate::support::*;

#[test]
fn a_moved_bundle_measures_with_its_own_executable_and_nothing_else() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_DEVICE_13_0", 1.1);
    lab.run("build -o bundle")
        .exits(0)
        .says("bundle/cuda-compare measure bundle -o result.json");
    fs::rename(lab.path("bundle"), lab.path("far away")).unwrap();
    for gone in ["cache", "12.4", "13.0"] {
        fs::remove_dir_all(lab.path(gone)).unwrap();
    }
    let command = "measure 'far away' -o result.json --only '*subject' --format json";
    let report = Outcome::of(&mut lab.command(lab.path("far away/cuda-compare"), command))
        .exits(0)
        .json();
    assert_eq!(
        names_with_verdict(&report, "slower"),
        ["mock/subject device 13.0"]
    );
    assert_eq!(array(&report, "comparisons").len(), 2);
    assert_eq!(
        lab.read_json("result.json")["contents"]["sources"]["kernel/kernel.cu"],
        "// stands for a benchmark\n"
    );
}

#[test]
fn a_bundle_for_another_gpu_says_how_to_build_it() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.run("build --arch sm_80 -o bundle").exits(0);
    lab.run("measure bundle")
        .exits(4)
        .says("built for sm_80, and this GPU is sm_90; build with --arch sm_90");
    // Code for sm_80 runs on sm_86, but not on sm_87.
    let lab = lab.with_env("MOCK_SM", 86);
    lab.run("measure bundle --gate").exits(0);
    lab.with_env("MOCK_SM", 87)
        .run("measure bundle")
        .exits(4)
        .says("build with --arch sm_87");
}

#[test]
fn a_damaged_bundle_is_refused() {
    let lab = Lab::mock(&["12.4"]);
    lab.run("build -o bundle").exits(0);
    lab.write("bundle/cells/12.4/default/kernel.so", "cut");
    lab.run("measure bundle")
        .exits(2)
        .says("kernel.so is not the file that was built");
    // A bundle from a newer version is refused too.
    let manifest = lab.read("bundle/bundle.json");
    let from_newer_version = manifest.replacen("\"schema\":3", "\"schema\":4", 1);
    lab.write("bundle/bundle.json", &from_newer_version);
    lab.run("measure bundle")
        .exits(2)
        .says("in schema 4")
        .says("upgrade");
    lab.run("build -o bundle").exits(0);
    // Built again, the bundle opens, and so gets as far as choosing its benchmarks.
    lab.run("measure bundle --only nothing")
        .exits(2)
        .says("no benchmark matches `nothing`");
}

#[test]
fn building_never_replaces_what_is_not_a_bundle() {
    let lab = Lab::mock(&["12.4"]);
    lab.run("build -o bundle").exits(0);
    // Even a bundle's folder is refused once it holds a file of the user's.
    for folder in ["bundle", "notes"] {
        lab.write(&format!("{folder}/result.json"), "mine");
        lab.run(&format!("build -o {folder}"))
            .exits(2)
            .says("not a bundle's");
        assert_eq!(lab.read(&format!("{folder}/result.json")), "mine");
    }
}

#[test]
fn with_no_gpu_a_run_builds_and_says_how_to_go_on() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_GPUS", 0);
    lab.run("run")
        .exits(0)
        .says("Timing was not measured (no GPU")
        .says("Built 2 of 2 cells")
        .says("scp -r");
    let report = lab.run("run --gate --format json").exits(3).json();
    assert_eq!(names_with_verdict(&report, "unmeasured").len(), 3);
    lab.run("doctor").exits(0).says("It cannot measure");
}

#[test]
fn two_projects_that_ask_for_the_same_get_a_bundle_each() {
    let lab = Lab::empty();
    for project in ["one", "other"] {
        let matrix = "[[programs]]\nname = 'app'\nexecutables = { old = 'a', new = 'b' }";
        lab.write_script(&format!("{project}/a"), "echo a");
        lab.write_script(&format!("{project}/b"), "echo b");
        lab.write(&format!("{project}/matrix.toml"), matrix);
    }
    let [one, other, again] = ["one", "other", "one"].map(|project| lab.run_in(project, "run"));
    assert_ne!(one.bundle_to_copy(), other.bundle_to_copy());
    assert_eq!(one.bundle_to_copy(), again.bundle_to_copy());
}

#[test]
fn with_no_gpu_verify_fails_if_a_cell_does_not_build() {
    let lab = Lab::mock(&["12.4", "13.0"]).with_env("MOCK_GPUS", 0);
    lab.run("verify").exits(0);
    let lab = lab.with_matrix_lines("[flags]\ndefault = '-DBROKEN_IN=13.0'");
    lab.run("verify")
        .exits(4)
        .says("13.0: did not build")
        .says("what failed to build under 13.0 is not in the bundle");
}

#[test]
fn a_dry_run_shows_cells_and_commands_and_builds_nothing() {
    let lab = Lab::mock(&["12.4"])
        .with_matrix_lines("[env]\ndefault = {}\neager = { CUDA_MODULE_LOADING = 'EAGER' }");
    lab.run("build --dry-run --flags \"odd=-DNAME='a b'\"")
        .exits(0)
        .says("4 cells")
        .says("12.4/odd/eager: nvcc 12.4.1")
        .says("-arch=sm_90 '-DNAME=a b'")
        .says("-shared");
    assert!(!lab.path("cache/builds/objects").exists());
}
