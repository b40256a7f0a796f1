//! The cache, completions and man pages.

use crate::support::*;

#[test]
fn clearing_the_cache_keeps_results_and_whatever_is_not_ours() {
    let lab = Lab::mock(&["12.4"]);
    lab.run("run").exits(0);
    lab.write("cache/thesis.tex", "mine");
    let usage = lab.run("cache").exits(0).stdout;
    assert!(
        usage
            .lines()
            .any(|line| line.contains("builds") && line.contains("kB"))
    );
    lab.run("cache clear").exits(0).says("builds 0 B");
    assert_eq!(lab.count_entries("cache/results"), 1);
    // Results go only when they are named, and even then the user's file stays.
    lab.run("cache clear results toolkits")
        .exits(0)
        .says("results 0 B");
    assert_eq!(lab.read("cache/thesis.tex"), "mine");
}

#[test]
fn bash_completes_an_option() {
    let lab = Lab::empty();
    lab.write("completions", &lab.run("completions bash").exits(0).stdout);
    let script = "source completions; COMP_WORDS=(cuda-compare bisect --go) COMP_CWORD=2; \
                  _cuda__compare cuda-compare --go bisect; echo $COMPREPLY";
    assert_eq!(
        run_successfully(lab.command("bash", "-c").arg(script)),
        "--good\n"
    );
}

#[test]
fn no_shell_completes_a_hidden_command() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Lab::empty()
            .run(&format!("completions {shell}"))
            .exits(0)
            .stdout;
        assert!(
            script.contains("calibrate") && script.contains("offline"),
            "{shell}"
        );
        assert!(!script.contains("internal-"), "{shell}");
    }
}

#[test]
fn every_visible_command_has_a_man_page() {
    let lab = Lab::empty();
    lab.run("man pages").exits(0);
    assert!(lab.read("pages/cuda-compare.1").contains("Exit status"));
    assert!(lab.read("pages/cuda-compare-bisect.1").contains("good"));
    assert!(!lab.path("pages/cuda-compare-internal-worker.1").exists());
}
