//! A reproducer for a bug report: one finding of a result, as files that need only the toolkits.

mod case;
mod changes;
mod check;
mod choice;
mod flags;
mod folder;
mod kit;
mod launch;
mod listings;
mod package;
mod program;
mod project;
mod report;
mod scrub;

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use judge::USUAL_NOISE;
use model::error::bad_input;
use model::result::Record;
use toolkits::Store;

use crate::bundle::Bundle;
use case::Origin;
use changes::Changes;
use check::Compilers;
pub use folder::Destination;
pub use package::Package;
use project::Project;
use scrub::Scrubber;

pub struct Request<'a> {
    pub only: Option<&'a str>,
    pub cell: Option<&'a str>,
    /// A program's project, to be packed.
    pub source: Option<&'a Path>,
    /// Holds a program's binaries.
    pub bundle: Option<&'a Bundle>,
    /// User and host names that need not be hidden.
    pub keep: &'a [String],
    pub compile: bool,
    /// Whether a kernel's launch comes with the memory that it had.
    pub with_data: bool,
}

pub struct Reproducer {
    pub summary: String,
    pub package: Package,
    /// What the user should know before sending it.
    pub remarks: Vec<String>,
}

pub fn make(record: &Record, request: &Request, store: &Store) -> Result<Reproducer> {
    let judgement = judge::judge(std::slice::from_ref(record), USUAL_NOISE);
    let case = choice::choose(record, &judgement, request.only, request.cell)?;
    let changes = Changes::of(&case, &judgement);
    let mut package =
        Package::new(Scrubber::for_this_machine(record, request.keep, &kit::texts().join("\n"))?);
    let mut remarks = Vec::new();

    let is_program = matches!(case.subject, Origin::Program { .. });
    if !is_program && request.source.is_some() {
        return Err(bad_input!("--source is for programs, and `{}` is not one", case.name));
    }
    let project = match case.subject {
        Origin::Library { library, kernel } => Some(Project::of(&case, library, kernel)?),
        _ => None,
    };
    if let Some(project) = &project {
        kit::pack(&case, project, &mut package)?;
    }
    if let Some(source) = request.source {
        remarks.extend(program::pack_source(source, &mut package)?);
    }

    let launch = match case.subject {
        Origin::Program { program, kernel: Some(_) } => {
            launch::pack(&case, &program.name, request, &mut package, store)
        }
        _ if request.with_data => {
            return Err(bad_input!("--with-data is for a program's kernel, and `{}` is not one", case.name));
        }
        _ => Ok(String::new()),
    };
    let launch = match launch {
        Err(error) if request.with_data || crate::interrupt::interrupted() => {
            return Err(error.context("cannot capture the kernel"));
        }
        Err(error) => Err(format!("It lacks a launch of the kernel that runs by itself: {error:#}.")),
        Ok(sentence) => Ok(sentence),
    };
    remarks.extend(Some(launch.clone().unwrap_or_else(|it| it)).filter(|it| !it.is_empty()));

    let mut built = None;
    if request.compile && (project.is_some() || request.source.is_some()) {
        match Compilers::at_hand(&case, store) {
            Ok(compilers) => built = Some(compilers.build(&case, &package, store)?),
            Err(reason) => remarks.push(format!("It was not compiled: {reason}.")),
        }
    }
    let binaries = match (&case.subject, &built) {
        (Origin::Program { program, .. }, _) => program::binaries(&case, program, request.bundle, store),
        (_, Some(built)) => built.binaries(),
        _ => Vec::new(),
    };
    remarks.extend(listings::pack(&case, &changes, &binaries, &mut package, store)?);
    remarks.extend(built.map(|built| built.sentence));

    let unrelated = case.unrelated_variables();
    if !unrelated.is_empty() {
        remarks.push(format!("Left out of the environment, as unrelated: {}.", unrelated.iter().join(", ")));
    }
    let text = report::render(&case, project.as_ref(), &changes, &launch.unwrap_or_default(), &package);
    package.add(package::REPORT, text.as_bytes())?;
    if !package.scrubbed().is_empty() {
        remarks.push(format!("Names or home paths were replaced in {}.", package.scrubbed().join(", ")));
    }
    Ok(Reproducer { summary: report::summary(&case, &changes), package, remarks })
}
