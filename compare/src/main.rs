//! cuda-compare: `matrix` → `plan` → `build` → `bundle` → `measure`, and the commands that put those stages
//! together with the other crates, all of which it may use.

mod bisect;
mod build;
mod bundle;
mod calibrate;
mod cli;
mod commits;
mod draft;
mod executable;
mod experiment;
mod git;
mod interrupt;
mod jit;
mod matrix;
mod measure;
mod plan;
mod process;
mod progress;
mod python;
mod remedy;
mod replay;
mod repro;
mod scratch;
mod shell;
mod snapshot;
mod worker;

fn main() -> std::process::ExitCode {
    cli::main()
}
