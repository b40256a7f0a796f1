//! cuda-compare. Data moves one way, through a module for each stage:
//! `matrix` → `plan` → `build` → `bundle` → `measure` → `result` → `judge` → `report`.

mod bisect;
mod build;
mod bundle;
mod calibrate;
mod cli;
mod code;
mod design;
mod draft;
mod elf;
mod error;
mod files;
mod history;
mod import;
mod interrupt;
mod judge;
mod layout;
mod matrix;
mod measure;
mod plan;
mod problem;
mod progress;
mod quantity;
mod report;
mod repro;
mod result;
mod shell;
mod stored;
#[cfg(test)]
mod testing;
mod worker;

fn main() -> std::process::ExitCode {
    cli::main()
}
