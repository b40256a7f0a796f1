//! Writes the shell script that `--dry-run` prints, which builds every cell by hand.

use std::path::Path;

use anyhow::Result;
use environments::Uv;
use host::scratch::Scratch;
use host::shell::{quoted, shell_line};
use itertools::{Itertools, iproduct};
use model::cell::Cell;
use model::quantity::count;
use toolkits::Store;

use super::job::Job;
use super::program::{Builder, rehearsal};
use super::programs::check_source;
use crate::matrix::Program;
use crate::plan::{Plan, Variant};
use crate::python::Resolver;
use crate::snapshot::{CopyOptions, Snapshot, Snapshots};

/// A build that fails lets the later ones run, but must still fail the script.
const LAST_LINE: &str = "\n[ -z \"${has_failed:-}\" ]";

/// The text for `--dry-run`: the plan's cells as comments, and the commands that build them. It
/// compiles nothing, but lays out in the cache the folders that those commands work in.
pub fn dry_run(plan: &Plan, store: &Store) -> Result<String> {
    let cells = &plan.design.cells;
    let mut lines = vec![comment(&format!("{}:", count(cells.len(), "cell")))];
    lines.extend(cells.iter().map(|cell| comment(&cell_line(cell, plan))));
    let mut tools = plan.variants.iter().flat_map(|variant| &variant.tools);
    if !plan.programs.is_empty() && tools.any(|tools| tools.targets_are_guessed) {
        lines.push(comment(
            "These architectures are defaults. A project that names its own keeps those.",
        ));
    }
    let cache = store.cache_dir();
    if plan.revisions().is_empty() {
        lines.extend(builds(plan, &Snapshots::new(cache, None), store)?);
    }
    for revision in plan.revisions() {
        let snapshot = Snapshot::of_revision(revision, cache)?;
        let part = plan.at_commit(&snapshot)?;
        // The snapshot goes when this command ends, so a commit's benchmarks are built from a copy.
        let root = snapshot.root.to_string_lossy().into_owned();
        let copy = Scratch::reserved(cache, &format!("by hand {root} {}", revision.name))?.keep();
        if !part.modules.is_empty() {
            snapshot.copy(Path::new(""), &copy, &CopyOptions::default())?;
        }
        for line in builds(&part, &Snapshots::new(cache, Some(snapshot)), store)? {
            lines.push(line.replace(&root, &copy.to_string_lossy()));
        }
    }
    lines.push(LAST_LINE.into());
    Ok(lines.join("\n") + "\n")
}

/// The paragraphs of the script for one commit, or for the files as they lie. There is one for each
/// library and program in each variant, which is a build that several cells may share.
fn builds(plan: &Plan, snapshots: &Snapshots, store: &Store) -> Result<Vec<String>> {
    let mut paragraphs = Vec::new();
    for (variant, module) in iproduct!(&plan.variants, &plan.modules) {
        let heading = comment(&format!("{}: {}", variant.name(), module.name));
        let body = match Job::new(variant, module, plan, store) {
            Ok(job) => in_subshell(&library_commands(&job, plan, store)?),
            Err(problem) => comment(&problem.reason()),
        };
        paragraphs.push(format!("\n{heading}\n{body}"));
    }
    for program in plan.programs.iter().filter(|program| program.is_built()) {
        check_source(program, plan, snapshots)?;
        for variant in &plan.variants {
            let heading = comment(&format!("{}: {}", variant.name(), program.name.0));
            let body = program_script(program, variant, plan, snapshots, store)?;
            paragraphs.push(format!("\n{heading}\n{body}"));
        }
    }
    Ok(paragraphs)
}

/// The commands that compile and link a library of benchmarks, into a folder of its own.
fn library_commands(job: &Job, plan: &Plan, store: &Store) -> Result<Vec<String>> {
    let name = &job.module.name;
    let purpose = (&plan.matrix_folder, name, job.variant.name());
    let output = Scratch::reserved(store.cache_dir(), &format!("by hand {purpose:?}"))?.keep();
    let mut lines = vec![format!("cd {}", quoted(&plan.folder.to_string_lossy()))];
    let mut objects = Vec::new();
    for (index, compile) in job.compiles.iter().enumerate() {
        // Sources in different folders may have the same name.
        let stem = compile.source.file_stem().unwrap_or_default().display();
        let object = output.join(format!("{index}-{stem}.o"));
        lines.push(shell_line(&compile.call(&object).command()));
        objects.push(object);
    }
    let library = output.join(format!("{name}.so"));
    lines.push(shell_line(&job.link_command(&objects, &library)));
    Ok(lines)
}

/// The part of the script that builds a program in one variant, or a comment on why it cannot.
fn program_script(
    program: &Program,
    variant: &Variant,
    plan: &Plan,
    snapshots: &Snapshots,
    store: &Store,
) -> Result<String> {
    let tools = match &variant.tools {
        Ok(tools) => tools,
        Err(reason) => return Ok(comment(reason)),
    };
    let uv = Uv {
        folder: &plan.matrix_folder,
        is_offline: store.is_offline(),
    };
    let mut resolver = Resolver::new(uv, snapshots, store.cache_dir());
    let choice = variant.python.as_ref();
    let python = match choice.map(|choice| resolver.resolve(&choice.recipe)) {
        Some(Ok(python)) => Some(python),
        Some(Err(error)) => return Ok(comment(&format!("{error:#}"))),
        None => None,
    };
    let (snapshot, source) = snapshots.holding(&program.source_in(&plan.matrix_folder))?;
    let commands = rehearsal::prepare(&Builder {
        program,
        snapshot: &snapshot,
        source: &source,
        variant,
        tools,
        python: python.as_ref(),
        plan,
        store,
    })?;
    let mut remark = format!(
        "This builds in a copy of the project. There, `nvcc` runs {}",
        tools.toolkit.nvcc.display()
    );
    if !variant.flags.is_empty() {
        remark += &format!(", and adds {}", variant.flags.join(" "));
    }
    Ok(format!("{}\n{}", comment(&remark), in_subshell(&commands)))
}

/// Joins commands so that they stop at the first that fails, and so that their folder and their
/// variables do not reach the next cell's. A failure is noted for [`LAST_LINE`].
fn in_subshell(commands: &[String]) -> String {
    format!("(\n  {}\n) || has_failed=1", commands.join(" &&\n  "))
}

/// Text as a comment for a shell, however many lines it has.
fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {line}")).join("\n")
}

/// The line that `--dry-run` prints for a cell, with its name, its toolchain and its variables.
fn cell_line(cell: &Cell, plan: &Plan) -> String {
    let mut facts = Vec::new();
    if let Some(toolchain) = &cell.toolchain {
        facts.push(format!(
            "nvcc {}, runtime {}",
            toolchain.compiler, toolchain.runtime
        ));
        facts.push(format!("host compiler {}", toolchain.host_compiler));
        facts.extend(toolchain.targets.iter().map(ToString::to_string));
    }
    for (name, value) in &cell.env {
        facts.push(format!("{name}={value}"));
    }
    if cell.id == plan.design.baseline {
        facts.push("the baseline".into());
    }
    format!("  {}: {}", cell.id, facts.join(", "))
}
