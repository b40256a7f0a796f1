//! `run`, and the commands that each do one stage of it: `build`, `measure` and `report`.

mod build;
mod measure;
mod report;
mod run;
mod timing;

pub use self::build::Build;
pub use self::measure::Measure;
pub use self::report::Report;
pub use self::run::Run;

/// The arguments that measure a bundle once it has been carried to a GPU machine.
const MEASURE_COMMAND: &str = "measure bundle -o result.json";
