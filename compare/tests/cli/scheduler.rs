//! A scheduler such as Slurm signals a job's processes one by one. A child of cuda-compare that
//! gets its signal first has been interrupted, and must not be taken to have failed.

use crate::support::*;

/// Shell code that ends the shell that runs it, and has [`SCHEDULER`] end cuda-compare soon after.
const GET_SIGNALLED: &str = r#"touch "$TOOL.due"; kill $$"#;

/// A background job that waits for [`GET_SIGNALLED`] to run, and 0.2 s later sends cuda-compare
/// SIGTERM.
const SCHEDULER: &str = r#"(
    while kill -0 $$ && ! test -e "$TOOL.due"; do sleep 0.05; done
    sleep 0.2
    kill $$
) >/dev/null 2>&1 &"#;

/// Runs cuda-compare under the mock [`SCHEDULER`], which ends it just after a child of it has run
/// [`GET_SIGNALLED`].
fn run_under_scheduler(lab: &Lab, arguments: &str) -> Outcome {
    lab.run_with_pid_file(arguments, SCHEDULER)
}

#[test]
fn a_signalled_program_is_not_stored_as_failed() {
    let lab = solver_lab_with_kernel(GET_SIGNALLED, GET_SIGNALLED);
    run_under_scheduler(&lab, "run --offline -o result.json").exits(130);
    assert!(!lab.path("result.json").exists());
}

/// A command that dies of a signal usually ends a bisection with an error. If a scheduler is ending
/// the whole job, the status must be that of an interruption instead.
#[test]
fn a_search_by_command_is_interrupted_and_not_stopped() {
    let lab = Lab::mock(&["12.4", "13.0"]);
    lab.write("check.sh", GET_SIGNALLED);
    run_under_scheduler(&lab, "bisect --command 'sh check.sh'").exits(130);
}

mod real_nvcc {
    use super::*;
    use crate::real_nvcc::nvcc;

    #[test]
    fn no_bundle_is_kept_if_cuobjdump_is_signalled_before_it_has_read_the_code() {
        let lab = Lab::real();
        // The folder's name makes the kernel new to the cache.
        let source = format!(
            r#"#include <cuda_compare.h>
            __global__ void own(char* out) {{ *out = {:?}[*out]; }}
            void idle(cuda_compare::State&) {{}}
            CUDA_COMPARE_BENCHMARK("idle", idle);"#,
            lab.path("")
        );
        lab.write("own.cu", &source);
        lab.write_script(
            "wrap",
            &format!("case $1 in *cuobjdump) {GET_SIGNALLED};; esac\nexec \"$@\""),
        );
        let toolkit = format!(
            "[custom.own]\npath = {:?}\nwrapper = \"'{}'\"",
            nvcc("13.0"),
            lab.path("wrap").display()
        );
        lab.write(
            "matrix.toml",
            &format!("toolkits = ['own']\n{toolkit}\n[[kernels]]\nsources = ['own.cu']"),
        );
        run_under_scheduler(&lab, "build --arch sm_90 -o bundle").exits(130);
        assert!(!lab.path("bundle").exists());
    }

    #[test]
    fn a_reproducer_whose_trial_build_is_signalled_is_not_said_to_be_broken() {
        let lab = Lab::real();
        lab.run(&format!(
            "run '{}' --arch sm_90 -o result.json",
            in_repository("examples/rdc.toml")
        ))
        .exits(0);
        // Every bash starts by running `$BASH_ENV`, and this one strikes only in the reproducer's
        // folder.
        lab.write(
            "signals",
            &format!("if test -e run.sh; then {GET_SIGNALLED}; fi"),
        );
        let lab = lab.with_env_path("BASH_ENV", "signals");
        let outcome = run_under_scheduler(
            &lab,
            "repro result.json --only kernel/call --cell 13.0/rdc -o repro",
        );
        // With no exit status, the scheduler's signal ended it before it could report a failure.
        assert_eq!(outcome.status, None, "{}", outcome.stderr);
    }
}
