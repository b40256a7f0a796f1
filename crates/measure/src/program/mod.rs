//! Whole programs, Python scripts and servers, and their part of a round.
//!
//! In each cell there is a *plain* run, for the wall time and the printed figures, and a *traced*
//! run, for what the GPU did. Tracing makes launches dearer, so the two stay apart. Traced runs may
//! start up side by side, as `holding` describes.

mod capture;
mod environment;
mod growing;
mod holding;
mod jobs;
mod launcher;
mod needs;
mod outputs;
mod parts;
mod peak_memory;
mod python;
mod quickest_steps;
mod ranks;
mod run_folder;
mod runner;
mod script;
mod series;
mod server;
mod session;
mod trace;
mod written;

pub use launcher::USUAL_TIMEOUT;
pub use python::found::PythonEnvironments;
pub use runner::Program;
pub use script::Script;
pub use session::{CUPTI_VARIABLE, TraceSession, cupti_choices, tracer_in};
pub use trace::shape;
