//! What is measured is what the user has: this build's code and this commit's files. Nothing
//! private leaves with it, and no process outlives it.

mod commits;
pub mod environments;
mod real_nvcc;
mod secrets;
mod stopping;

use crate::support::*;

/// Makes a lab with the mock of a CUDA program, and a folder `repo` whose matrix has one program,
/// `train`, in the Python on `PATH`. `keys` go into the program's table. Nothing is committed yet.
fn script_repository(keys: &str) -> Lab {
    let lab = Lab::mock(&[]).with_mock_program();
    lab.write(
        "repo/matrix.toml",
        &format!("[python]\nhere = 'python3'\n[[programs]]\nname = 'train'\n{keys}"),
    );
    lab
}

/// Lists the files of the lab's `bundle` that hold this text, one to a line. The bundle's copy of
/// cuda-compare is not searched.
fn bundled_files_with(lab: &Lab, text: &str) -> String {
    let arguments = format!("-rl --exclude=cuda-compare {text} bundle");
    Outcome::of(&mut lab.command("grep", &arguments)).stdout
}
