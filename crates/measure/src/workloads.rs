//! Finds the code that runs each workload of a bundle. This is the one place that lists their
//! kinds.

use model::bundle::Contents;

use crate::library::Libraries;
use crate::program::{Program, Script};
use crate::round::{Capturable, Measurable};

/// All the libraries of benchmarks, programs and scripts in a bundle's `contents`, behind the one
/// trait through which a run measures them round by round.
pub fn measurable(contents: &Contents) -> Vec<Box<dyn Measurable + '_>> {
    // The libraries are measured as one, since they share their processes.
    let libraries = &contents.libraries;
    let mut all: Vec<Box<dyn Measurable>> = vec![Box::new(Libraries { libraries })];
    for program in &contents.programs {
        if program.is_script() {
            all.push(Box::new(Script { program }));
        } else {
            all.push(Box::new(Program { program }));
        }
    }
    all
}

/// The program, script or library with this name, ready to be run once so that its kernel launches
/// are captured, for replay without it.
pub fn capturable<'a>(contents: &'a Contents, name: &str) -> Option<&'a dyn Capturable> {
    if let Some(program) = contents
        .programs
        .iter()
        .find(|program| program.name == name)
    {
        return Some(program);
    }
    let library = contents
        .libraries
        .iter()
        .find(|library| library.name == name)?;
    Some(library)
}
