//! Makes a change in the text of the user's source files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::change::{Bounds, Change, SPILL_PRAGMA};
use super::source::{BOUNDS, Definition, Head};

/// The text of source files, by their paths.
pub type Files = BTreeMap<PathBuf, String>;

/// A replacement in a certain file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Edit {
    path: PathBuf,
    replacement: Replacement,
}

/// Text to put in place of a range of bytes. With an empty range, it is an insertion.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Replacement {
    range: Range<usize>,
    text: String,
}

impl Replacement {
    fn insertion(offset: usize, text: String) -> Self {
        Self {
            range: offset..offset,
            text,
        }
    }
}

/// The source edits for a `change` that `remedy` proposes to undo a slowdown of `kernel`. It is
/// `None` if there can be no patch, so that the change is given only in words: it is an option or
/// another toolkit, or the source to edit was not found.
pub fn edits_for(change: &Change, kernel: Option<&Definition>, files: &Files) -> Option<Vec<Edit>> {
    let mut replacements = Vec::new();
    let path = match change {
        Change::Cap(_) | Change::Bounds(_) => {
            let Definition { path, heads, .. } = kernel?;
            let text = files.get(path)?;
            for head in heads {
                replacements.extend(set_limit(change, head, text)?);
            }
            path
        }
        Change::Unroll {
            path, start, times, ..
        } => {
            replacements.push(unroll(files.get(path)?, *start, *times));
            path
        }
        Change::Inline(Definition { path, heads, .. }) => {
            let text = files.get(path)?;
            replacements.extend(heads.iter().map(|head| force_inline(head, text)));
            path
        }
        Change::PtxasOption(_) | Change::OlderFrontEnd(_) | Change::OlderToolkit(_) => return None,
    };
    let edits = replacements.into_iter().map(|replacement| Edit {
        path: path.clone(),
        replacement,
    });
    Some(edits.collect())
}

/// Gives one definition of a kernel the register cap or the launch bounds of `change`, in place of
/// any that it has. `text` is its file.
///
/// It is `None` if the text and the binary disagree on whether the kernel has bounds. Bounds that
/// only the binary has come from a macro, and bounds that only the text has are not compiled.
fn set_limit(change: &Change, head: &Head, text: &str) -> Option<Vec<Replacement>> {
    // `remedy` gives no number of threads exactly where the compiled kernel has its own bound.
    let binary_has_bounds = matches!(change, Change::Bounds(Bounds { threads: None, .. }));
    let text_has_bounds = head.limits.iter().any(|limit| !limit.is_cap);
    if binary_has_bounds != text_has_bounds {
        return None;
    }
    let mut replacements = Vec::new();
    for limit in &head.limits {
        let old_arguments = limit
            .arguments
            .iter()
            .map(|range| text[range.clone()].trim())
            .collect_vec();
        replacements.push(Replacement {
            range: limit.range.clone(),
            text: spell_limit(change, &old_arguments),
        });
    }
    if replacements.is_empty() {
        let limit = spell_limit(change, &[]) + " ";
        replacements.push(Replacement::insertion(head.specifiers.end, limit));
    }
    if change.spills_to_shared() {
        replacements.push(allow_shared_spills(head, text));
    }
    Some(replacements)
}

/// The `__maxnreg__(…)` or `__launch_bounds__(…)` that `remedy`'s patch puts on a kernel.
/// `old_arguments` are those of the limit that it replaces, if there is one.
fn spell_limit(change: &Change, old_arguments: &[&str]) -> String {
    let Change::Bounds(bounds) = change else {
        return change.to_string();
    };
    let mut arguments = Vec::new();
    let mut cluster = None;
    if let Some(threads) = bounds.threads {
        arguments.push(threads.to_string());
    } else {
        // The kernel keeps its own bound on threads, and its bound on a cluster's blocks.
        arguments.extend(old_arguments.first().map(ToString::to_string));
        cluster = old_arguments.get(2);
    }
    if let Some(cluster) = cluster {
        // The cluster's bound is the third argument, so a second must be given. 0 is no minimum.
        arguments.push(bounds.blocks.unwrap_or(0).to_string());
        arguments.push(cluster.to_string());
    } else if let Some(blocks) = bounds.blocks {
        arguments.push(blocks.to_string());
    }
    format!("{BOUNDS}({})", arguments.join(", "))
}

/// The edit for `remedy`'s patch that starts a kernel's body with the pragma that allows spills to
/// shared memory. It gets a line of its own if the opening brace ends a line.
fn allow_shared_spills(head: &Head, text: &str) -> Replacement {
    let body = &text[head.body..];
    let lead = if body.starts_with("\r\n") {
        "\r\n  "
    } else if body.starts_with('\n') {
        "\n  "
    } else {
        " "
    };
    Replacement::insertion(head.body, format!("{lead}asm volatile({SPILL_PRAGMA:?});"))
}

/// Puts `#pragma unroll` above the loop whose line starts at the offset `start`, with that line's
/// indentation and ending. A pragma that is there already is replaced. `remedy` tries this on a
/// loop that may have lost its unrolling.
fn unroll(text: &str, start: usize, times: u32) -> Replacement {
    static PRAGMA_AT_END: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+unroll[^\n]*\n\z").expect("the pattern is valid")
    });
    let line = text[start..].split('\n').next().unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    let ending = if line.ends_with('\r') { "\r\n" } else { "\n" };
    let old_pragma = PRAGMA_AT_END.find(&text[..start]);
    Replacement {
        range: old_pragma.map_or(start..start, |pragma| pragma.range()),
        text: format!("{indent}#pragma unroll {times}{ending}"),
    }
}

/// Puts `__forceinline__` on one definition of a function, in place of any other word on inlining.
/// `remedy` tries this on a function that may no longer be inlined.
fn force_inline(head: &Head, text: &str) -> Replacement {
    static INLINING_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(?:inline|__inline__|__noinline__|__forceinline__)\b")
            .expect("the pattern is valid")
    });
    // The search starts on the line of `__device__`, and ends at the function's name.
    let line_start = text[..head.marker_end].rfind('\n').unwrap_or(0);
    let search_start = line_start.max(head.specifiers.start);
    match INLINING_WORD.find_at(&text[..head.specifiers.end], search_start) {
        Some(word) => Replacement {
            range: word.range(),
            text: "__forceinline__".into(),
        },
        None => Replacement::insertion(head.marker_end, " __forceinline__".into()),
    }
}

/// The files that `edits` change, as they are afterwards. Of edits that overlap, only one is made.
/// They are what a trial build compiles, and what the patch is made from.
pub fn edited(files: &Files, edits: impl IntoIterator<Item = Edit>) -> Files {
    let by_path = edits
        .into_iter()
        .unique()
        .map(|edit| (edit.path, edit.replacement))
        .into_group_map();
    let mut changed = Files::new();
    for (path, mut replacements) in by_path {
        let Some(mut text) = files.get(&path).cloned() else {
            continue;
        };
        // Working from the end of the file keeps the offsets of the remaining edits valid.
        replacements.sort_by_key(|replacement| replacement.range.start);
        let mut untouched_end = text.len();
        for replacement in replacements.into_iter().rev() {
            if replacement.range.end <= untouched_end {
                untouched_end = replacement.range.start;
                text.replace_range(replacement.range, &replacement.text);
            }
        }
        changed.insert(path, text);
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::super::source::{FUNCTION, Index, KERNEL, tests::sources};
    use super::*;

    /// New launch bounds for a test to apply. With no `threads`, the kernel keeps its own bound on
    /// them.
    fn bounds(threads: Option<u32>, blocks: Option<u32>) -> Change {
        Change::Bounds(Bounds {
            threads,
            blocks,
            spills_to_shared: false,
        })
    }

    /// A file's text after a change to its kernel `k`, or `None` if the change cannot be patched.
    fn after(change: &Change, text: &str) -> Option<String> {
        let sources = sources(&[("a.cu", text)]);
        let kernel = Index::new(&sources, KERNEL).find("k", &[]);
        let edits = edits_for(change, kernel.as_ref(), &sources.files)?;
        edited(&sources.files, edits).into_values().next()
    }

    #[test]
    fn a_limit_is_added_or_takes_the_place_of_the_one_that_is_there() {
        let own = "template <int N> __launch_bounds__(2 * N, 8) __global__ void k() {}";
        for (change, text, expected) in [
            (
                Change::Cap(64),
                "__global__ void k() {}",
                "__global__ void __maxnreg__(64) k() {}",
            ),
            (
                bounds(Some(96), Some(1)),
                "__global__ __maxnreg__(32) void k() {}",
                "__global__ __launch_bounds__(96, 1) void k() {}",
            ),
            (bounds(None, Some(2)), own, &own.replace("8", "2")),
            (bounds(None, None), own, &own.replace(", 8", "")),
        ] {
            assert_eq!(after(&change, text).as_deref(), Some(expected));
        }
        let spilling = Change::Bounds(Bounds {
            threads: Some(32),
            blocks: None,
            spills_to_shared: true,
        });
        let pragma = r#"asm volatile(".pragma \"enable_smem_spilling\";");"#;
        assert_eq!(
            after(&spilling, "__global__ void k() {\r\n}").unwrap(),
            format!("__global__ void __launch_bounds__(32) k() {{\r\n  {pragma}\r\n}}")
        );
    }

    /// `remedy` makes no patch, and only describes the change, where a macro hides a kernel's
    /// bounds or where those in its text are not compiled.
    #[test]
    fn bounds_that_the_text_and_the_binary_disagree_on_are_left_to_words() {
        assert_eq!(
            after(&bounds(None, Some(2)), "__global__ void LIMIT(64) k() {}"),
            None
        );
        assert_eq!(
            after(
                &Change::Cap(64),
                "__global__ void\n#if 0\n__launch_bounds__(64)\n#endif\nk() {}"
            ),
            None
        );
    }

    #[test]
    fn unrolling_and_inlining_replace_what_forbade_them() {
        let text = "__noinline__ __device__ int f() {\n#pragma unroll 1\n  for (;;) {}\n}\n__device__ int* g() {}";
        let unroll = Change::Unroll {
            path: "a.cu".into(),
            start: text.find("  for").unwrap(),
            line: 3,
            times: 4,
        };
        assert_eq!(
            after(&unroll, text).unwrap(),
            text.replace("#pragma unroll 1", "  #pragma unroll 4")
        );
        let inline = |name| {
            Change::Inline(
                Index::new(&sources(&[("a.cu", text)]), FUNCTION)
                    .find(name, &[])
                    .unwrap(),
            )
        };
        assert_eq!(
            after(&inline("f"), text).unwrap(),
            text.replace("__noinline__", "__forceinline__")
        );
        assert_eq!(
            after(&inline("g"), text).unwrap(),
            text.replace(" int*", " __forceinline__ int*")
        );
    }
}
