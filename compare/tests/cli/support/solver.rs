//! Labs that compare two versions of a whole program named `solver`, in the cells `old` and `new`.

use serde_json::Value;

use super::{Lab, comparison};

/// The command that compares the solver's versions. Its wall times are real and so are noisy. The
/// floor of an hour keeps them from deciding any test.
pub const RUN_SOLVER: &str = "run --offline --floor wall=1h";

/// Makes a lab in which the two versions of the program `solver` are these shell scripts. They can
/// call `gpu`, the mock of a CUDA program. The matrix ends in the program's table, so
/// [`Lab::with_matrix_lines`] adds keys to that.
pub fn solver_lab(old_script: &str, new_script: &str) -> Lab {
    let lab = Lab::mock(&[]).with_mock_program();
    lab.write_script("old solver", old_script);
    lab.write_script("new solver", new_script);
    lab.write(
        "matrix.toml",
        "[[programs]]\nname = 'solver'\n\
         executables = { old = 'old solver', new = 'new solver' }\n",
    );
    lab
}

/// Makes a [`solver_lab`] whose versions each launch the same kernel before they run their script.
/// It is for tests of other things than GPU work, since a program with no kernel is `unmeasured`.
pub fn solver_lab_with_kernel(old_script: &str, new_script: &str) -> Lab {
    solver_lab(
        &format!("gpu step:1:9000; {old_script}"),
        &format!("gpu step:1:9000; {new_script}"),
    )
}

/// Returns the row of a report that compares the wall times of the solver's two versions.
pub fn solver_wall_time(report: &Value) -> &Value {
    comparison(report, "solver", "wall", "new")
}
