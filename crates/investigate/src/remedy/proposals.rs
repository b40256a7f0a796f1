//! Proposes the changes to try on a family of kernels.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use judge::explain::{Cause, CauseKind};
use model::bundle::Sources;
use model::cell::CellId;
use model::code::{Code, Kernel, names};

use super::change::{self, Change, LargestBlock};
use super::family::{Family, bare_name};
use super::rebuilder::Rebuilder;
use super::source::{FUNCTION, Index};

/// The factors by which a loop is unrolled, the likeliest first.
const UNROLL_FACTORS: [u32; 3] = [4, 8, 2];
/// How many lines above the line that ends a loop it may start.
const LONGEST_LOOP: usize = 200;
/// The namespaces of libraries whose kernels are not the user's to change.
const LIBRARY_NAMESPACES: [&str; 3] = ["cub::", "thrust::", "cuda::"];

/// The first line of a loop.
struct LoopStart {
    /// The offset in its file at which the line starts.
    offset: usize,
    /// The line's number, from 1.
    line: usize,
}

/// The changes that may speed up a kernel and its instances: first those that would undo the
/// `causes` of its slowdown, and then the usual ones.
pub fn for_family(
    rebuilder: &Rebuilder,
    family: &Family,
    code: &Code,
    causes: &[Cause],
) -> Vec<Change> {
    let mut changes = Vec::new();
    for cause in causes {
        changes.extend(for_cause(rebuilder, family, code, cause));
    }
    changes.extend(usual(rebuilder, family));
    changes
}

/// The changes that `remedy` tries on a slow kernel whatever the cause: register caps and launch
/// bounds if the kernel is the user's to edit, and then the changes to how its whole file is
/// compiled.
fn usual(rebuilder: &Rebuilder, family: &Family) -> Vec<Change> {
    let Some(first) = family.members.first() else {
        return Vec::new();
    };
    let is_users = family.definition.is_some() || !is_from_a_library(&first.kernel.name);
    let mut changes = Vec::new();
    if is_users
        && let Some(block) = largest_block(family)
        && let Some(toolchain) = &rebuilder.cell.toolchain
    {
        changes = change::for_kernel(block, toolchain.compiler);
    }
    let older_cell = rebuilder.older.as_ref().map(|older| older.cell);
    changes.extend(change::for_file(older_cell));
    changes
}

/// Whether a kernel's name lies in the namespace of one of NVIDIA's header libraries.
fn is_from_a_library(readable_name: &str) -> bool {
    let name = names::short(readable_name);
    LIBRARY_NAMESPACES
        .iter()
        .any(|namespace| name.starts_with(namespace))
}

/// The block size that a new register cap or launch bounds must allow, for a kernel and its
/// instances. It is the smallest `__launch_bounds__` of the instances that ran, or with no bounds,
/// the largest launch. It is `None` if only some instances have bounds, since no one edit then
/// suits all.
fn largest_block(family: &Family) -> Option<LargestBlock> {
    let is_declared = family
        .members
        .iter()
        .map(|member| member.kernel.most_threads.is_some())
        .all_equal_value()
        .ok()?;
    let threads = if is_declared {
        let launched = family.launched();
        launched
            .filter_map(|member| member.kernel.most_threads)
            .min()?
    } else {
        family.most_threads?
    };
    Some(LargestBlock {
        threads,
        is_declared,
    })
}

/// The changes to the source that would undo a diagnosed cause of a slowdown, if it is a loss of
/// unrolling or of inlining in one of the kernels in `family`.
fn for_cause(rebuilder: &Rebuilder, family: &Family, code: &Code, cause: &Cause) -> Vec<Change> {
    if cause.cell != rebuilder.cell.id {
        return Vec::new();
    }
    let Some(kernel) = kernel_of(cause, &cause.cell, family, code) else {
        return Vec::new();
    };
    let Some(sources) = rebuilder.sources_of(family) else {
        return Vec::new();
    };
    match cause.kind {
        CauseKind::LostUnrolling => unrollings(cause, kernel, family, sources),
        CauseKind::LostInlining => {
            let in_baseline = kernel_of(cause, &cause.baseline, family, code);
            inlinings(kernel, in_baseline, sources)
        }
        _ => Vec::new(),
    }
}

/// The kernel that a diagnosed cause of a slowdown is about, as `cell` has it, whose loops and
/// calls show what to edit. It is `None` unless the kernel ran and is among those being remedied,
/// in `family`.
fn kernel_of<'a>(
    cause: &Cause,
    cell: &CellId,
    family: &Family,
    code: &'a Code,
) -> Option<&'a Kernel> {
    let launched = family
        .launched()
        .map(|member| &member.kernel.name)
        .collect_vec();
    code.builds_of(cell)
        .flat_map(|build| &build.binary.kernels)
        .find(|kernel| Some(kernel.label()) == cause.kernel && launched.contains(&&kernel.name))
}

/// The `#pragma unroll` changes to try where the compiler has stopped unrolling: one for each
/// factor, for each of the kernel's loops that the cause's evidence names.
fn unrollings(cause: &Cause, kernel: &Kernel, family: &Family, sources: &Sources) -> Vec<Change> {
    let locations = kernel
        .regions
        .iter()
        .filter_map(|region| region.line.as_deref())
        .filter(|location| cause.evidence.contains(location))
        .unique();
    let mut changes = Vec::new();
    for location in locations {
        // A location reads as `solver.cu:42`.
        if let Some((file, line)) = location.rsplit_once(':')
            && let Ok(line) = line.parse()
            && let Some(path) = source_named(Path::new(file), family, sources)
            && let Some(start) = loop_start(&sources.files[path], line)
        {
            changes.extend(UNROLL_FACTORS.map(|times| Change::Unroll {
                path: path.clone(),
                start: start.offset,
                line: start.line,
                times,
            }));
        }
    }
    changes
}

/// Finds the source to edit for a `file` that a loop's line information names, going by the file
/// name alone. Of several, the one that defines the kernel is preferred.
fn source_named<'a>(file: &Path, family: &Family, sources: &'a Sources) -> Option<&'a PathBuf> {
    let own_path = family.definition.as_ref().map(|own| &own.path);
    sources
        .files
        .keys()
        .filter(|path| path.file_name() == file.file_name())
        .max_by_key(|path| Some(*path) == own_path)
}

/// A change that forces inlining, for each function that the kernel calls and did not call in the
/// baseline. With no kernel `in_baseline`, that is every function that it calls. These undo a
/// slowdown that comes from the compiler no longer inlining.
fn inlinings(kernel: &Kernel, in_baseline: Option<&Kernel>, sources: &Sources) -> Vec<Change> {
    let index = Index::new(sources, FUNCTION);
    let mut changes = Vec::new();
    for callee in &kernel.callees {
        let was_called_before = in_baseline.is_some_and(|old| old.callees.contains(callee));
        if !was_called_before && let Some(definition) = index.find(&bare_name(callee), &[]) {
            changes.push(Change::Inline(definition));
        }
    }
    changes
}

/// The nearest line that starts a loop, at or above the line that has the number `last_line`.
/// `#pragma unroll` must go above it, and the machine code gives only the line that ends the loop.
fn loop_start(text: &str, last_line: usize) -> Option<LoopStart> {
    let mut offsets = vec![0];
    offsets.extend(text.match_indices('\n').map(|(newline, _)| newline + 1));
    offsets.truncate(last_line);
    for (index, &offset) in offsets.iter().enumerate().rev().take(LONGEST_LOOP) {
        if starts_with_a_loop(&text[offset..]) {
            let line = index + 1;
            return Some(LoopStart { offset, line });
        }
    }
    None
}

/// Whether the first word on the text's first line is `for`, `while` or `do`. `#pragma unroll` can
/// go only above such a line.
fn starts_with_a_loop(text: &str) -> bool {
    let first_word = text
        .trim_start_matches([' ', '\t'])
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .next();
    matches!(first_word, Some("for" | "while" | "do"))
}
