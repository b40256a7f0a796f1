//! What commands tell the user about a bundle that is to be measured on another machine.

use host::bundle::Bundle;
use host::executable;
use host::progress::say;
use host::shell::quoted;
use itertools::Itertools;
use model::bundle::{Contents, Manifest};
use model::quantity::some_of;
use model::result::Record;

use crate::exit::Exit;

/// The error of a command that needs a GPU, on a machine that has none.
pub const NO_GPU_HERE: &str = "cannot measure here; run this on the GPU machine";

/// Prints each distinct reason for which something was not built in a cell, with the build's log.
/// That includes the architectures that a toolkit has refused.
pub fn say_build_failures(manifest: &Manifest) {
    for (cell, problem) in manifest.contents.failures().unique() {
        say(format_args!(
            "error: {cell}: {}\n{}",
            problem.reason(),
            problem.log()
        ));
    }
    say_dropped_architectures(manifest);
}

/// Prints a note for each project that was built only by leaving out architectures that it asks for
/// and that a toolkit does not know.
fn say_dropped_architectures(manifest: &Manifest) {
    let record = Record {
        contents: manifest.contents.clone(),
        ..Record::new(manifest.design.clone())
    };
    for obstacle in judge::Readiness::of(&[record]).obstacles {
        if obstacle.built_without {
            say(format_args!("note: {}", obstacle.sentence()));
        }
    }
}

/// How a command ends that has only built these contents. It fails if any of them did not build.
pub fn exit_after_building(contents: &Contents) -> Exit {
    if contents.failures().next().is_some() {
        Exit::Failed
    } else {
        Exit::Done
    }
}

/// Tells the user how to copy `bundle` to a GPU machine, and to run the executable in it there with
/// the arguments in `command`.
pub fn say_how_to_carry(bundle: &Bundle, command: &str) {
    let targets = targets_phrase(&bundle.manifest.contents);
    let needs = needs_phrase(&bundle.manifest.contents);
    let root = quoted(&bundle.root.to_string_lossy());
    say(format_args!(
        "\nThe bundle is built{targets}.\n\
         Copy it to a GPU machine, and go on there. That machine needs {needs}:\n  \
         scp -r {root} GPU_MACHINE:bundle\n  \
         ssh GPU_MACHINE bundle/{} {command}",
        executable::NAME
    ));
    let failures = bundle.manifest.contents.failures();
    let failed_cells = failures.map(|(cell, _)| cell).unique().collect_vec();
    if !failed_cells.is_empty() {
        say(format_args!(
            "But what failed to build under {} is not in the bundle, and cannot be compared. Mend \
             that first.",
            some_of(failed_cells)
        ));
    }
    if let Some(cpu) = &bundle.manifest.cpu {
        say(format_args!(
            "It was compiled for this CPU alone ({}), as by -march=native. The GPU machine's must \
             have all of its instructions.",
            cpu.title()
        ));
    }
}

/// The words that follow "The bundle is built" to say for which GPUs. They name what every binary
/// holds, since a project may build for fewer architectures than its cell would.
fn targets_phrase(contents: &Contents) -> String {
    let binaries = contents.code.builds.iter().map(|build| &build.binary);
    let with_device_code = binaries
        .filter(|binary| !binary.targets.is_empty())
        .collect_vec();
    let Some((first, others)) = with_device_code.split_first() else {
        return String::new();
    };
    let in_all = first
        .targets
        .iter()
        .filter(|target| others.iter().all(|other| other.targets.contains(target)))
        .join(", ");
    if in_all.is_empty() {
        return String::new();
    }
    format!(" for {in_all} (--arch chooses)")
}

/// What a GPU machine needs to run these contents, in words.
fn needs_phrase(contents: &Contents) -> String {
    let needs = contents.workloads().flat_map(|workload| workload.needs());
    let mut needs = needs.unique().collect_vec();
    let Some(last) = needs.pop() else {
        return "only the NVIDIA driver".into();
    };
    let others: String = needs.iter().flat_map(|need| [", ", need]).collect();
    format!("the NVIDIA driver{others} and {last}")
}

/// Quotes a word twice, since both the local shell and the one behind ssh read it.
pub fn quoted_for_ssh(word: &str) -> String {
    quoted(&quoted(word))
}
