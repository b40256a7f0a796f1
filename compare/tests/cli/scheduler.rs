//! A scheduler signals a job's processes one by one. A child that gets its signal first has not failed.

use crate::support::*;
use crate::tracing::printing;

/// Ends the shell that runs it, and has the scheduler end the tool a moment later.
const SIGNALS: &str = r#"touch "$TOOL.due"; kill $$"#;
const SCHEDULER: &str = r#"(while kill -0 $$ && ! test -e "$TOOL.due"; do sleep 0.05; done; sleep 0.2; kill $$) >/dev/null 2>&1 &"#;

fn as_a_job(lab: &Lab, line: &str) -> Ran {
    lab.run_to_be_signalled(line, SCHEDULER)
}

#[test]
fn a_program_is_not_stored_as_failed() {
    let lab = printing(SIGNALS, SIGNALS, "");
    as_a_job(&lab, "run --offline -o result.json").exits(130);
    assert!(!lab.path("result.json").exists());
}

#[test]
fn a_search_by_command_is_interrupted_and_not_stopped() {
    let lab = Lab::double(&["12.4", "13.0"], "");
    lab.write("check.sh", SIGNALS);
    as_a_job(&lab, "bisect --command 'sh check.sh'").exits(130);
}

mod real_nvcc {
    use super::*;
    use crate::real_nvcc::nvcc;

    #[test]
    fn no_bundle_is_kept_with_its_code_unread() {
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
        lab.write_script("wrap", &format!("case $1 in *cuobjdump) {SIGNALS};; esac\nexec \"$@\""));
        let toolkit = format!(
            "[custom.own]\npath = {:?}\nwrapper = \"'{}'\"",
            nvcc("13.0"),
            lab.path("wrap").display()
        );
        lab.write(
            "matrix.toml",
            &format!("toolkits = ['own']\n{toolkit}\n[[kernels]]\nsources = ['own.cu']"),
        );
        as_a_job(&lab, "build --arch sm_90 -o bundle").exits(130);
        assert!(!lab.path("bundle").exists());
    }

    #[test]
    fn a_reproducer_is_not_said_to_be_broken() {
        let lab = Lab::real();
        lab.run(&format!("run '{}' --arch sm_90 -o result.json", in_repository("examples/rdc.toml")))
            .exits(0);
        let signals = lab.path("signals");
        lab.write("signals", &format!("if test -e run.sh; then {SIGNALS}; fi"));
        let lab = lab.with("BASH_ENV", signals.display());
        let ran = as_a_job(&lab, "repro result.json --only kernel/call --cell 13.0/rdc -o repro");
        assert_eq!(ran.status, None, "{}", ran.err);
    }
}
