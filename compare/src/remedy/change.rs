//! The changes that are tried on a kernel, and what each means for its PTX, its source and its user.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use itertools::Itertools;
use machine_code::Ptx;
use model::cell::CellId;
use model::cuda::Version;
use regex::Regex;

use super::source::{BOUNDS, CAP, Definition, Head};

/// Of one multiprocessor.
const REGISTERS: u32 = 65536;
const MOST_THREADS: u32 = 2048;
const CAPS: [u32; 10] = [128, 64, 96, 80, 48, 255, 32, 168, 56, 40];
const BLOCKS: [u32; 10] = [1, 2, 4, 8, 3, 6, 5, 12, 16, 32];
const OPTIONS: [&str; 4] = ["--register-usage-level=10", "--register-usage-level=0", "-O2", "-O1"];
const FIRST_WITH_CAPS: Version = Version::new(12, 4);
const FIRST_WITH_SHARED_SPILLS: Version = Version::new(13, 0);
const SPILL_PRAGMA: &str = ".pragma \"enable_smem_spilling\";";

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Cap(u32),
    /// With no `threads`, the kernel's own bound stays.
    Bounds {
        threads: Option<u32>,
        blocks: Option<u32>,
        spills_to_shared: bool,
    },
    /// These three are for a whole file.
    PtxasOption(&'static str),
    OlderFrontEnd(CellId),
    OlderToolkit(CellId),
    /// Only the front end can make these two. A loop goes by where its line starts.
    Unroll {
        path: PathBuf,
        start: usize,
        line: usize,
        times: u32,
    },
    Inline(Definition),
}

/// Text in place of a part of a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Edit {
    pub path: PathBuf,
    pub place: Range<usize>,
    pub text: String,
}

pub type Files = BTreeMap<PathBuf, String>;

/// For a kernel that is launched with at most so many threads. The likeliest come first.
pub fn for_kernel(threads: u32, is_bounded: bool, compiler: Version) -> Vec<Change> {
    let caps = CAPS.into_iter().filter(|cap| cap * threads.next_multiple_of(128) <= REGISTERS);
    // nvcc refuses a cap beside bounds.
    let caps = caps.filter(|_| !is_bounded && compiler >= FIRST_WITH_CAPS).map(Change::Cap);
    let blocks =
        BLOCKS.into_iter().filter(|it| it * threads <= MOST_THREADS).map(Some).chain([None]).collect_vec();
    let bounds = |spills_to_shared| {
        move |blocks: &Option<u32>| Change::Bounds {
            threads: (!is_bounded).then_some(threads),
            blocks: *blocks,
            spills_to_shared,
        }
    };
    let crowded = blocks.iter().sorted().rev().take(if compiler >= FIRST_WITH_SHARED_SPILLS { 3 } else { 0 });
    caps.interleave(blocks.iter().map(bounds(false))).chain(crowded.map(bounds(true))).collect()
}

pub fn for_file(older: Option<&CellId>) -> Vec<Change> {
    let stages = older
        .into_iter()
        .flat_map(|it| [Change::OlderFrontEnd(it.clone()), Change::OlderToolkit(it.clone())]);
    OPTIONS.into_iter().map(Change::PtxasOption).chain(stages).collect()
}

impl Change {
    pub fn is_for_file(&self) -> bool {
        matches!(self, Self::PtxasOption(_) | Self::OlderFrontEnd(_) | Self::OlderToolkit(_))
    }

    pub fn needs_source(&self) -> bool {
        matches!(self, Self::Unroll { .. } | Self::Inline(_))
    }

    pub fn apply(&self, ptx: &mut Ptx, kernels: &[&str]) {
        match self {
            Self::Cap(registers) => ptx.direct(kernels, &[".maxnreg"], &format!(".maxnreg {registers}"), ""),
            Self::Bounds { threads, blocks, spills_to_shared } => {
                let threads = threads.map(|it| format!(".maxntid {it}, 1, 1"));
                let added =
                    threads.into_iter().chain(blocks.map(|it| format!(".minnctapersm {it}"))).join("\n");
                ptx.direct(
                    kernels,
                    &[".maxnreg", ".minnctapersm"],
                    &added,
                    if *spills_to_shared { SPILL_PRAGMA } else { "" },
                );
            }
            Self::PtxasOption(option) => ptx.options.push(option.to_string()),
            _ => {}
        }
    }

    /// `None` where it can be given only in words.
    pub fn edits(&self, kernel: Option<&Definition>, files: &Files) -> Option<Vec<Edit>> {
        let (path, edits) = match self {
            Self::Cap(_) | Self::Bounds { .. } => {
                let Definition { path, heads, .. } = kernel?;
                let text = files.get(path)?;
                let edits: Option<Vec<_>> = heads.iter().map(|head| self.limit(head, text)).collect();
                (path, edits?.concat())
            }
            Self::Unroll { path, start, times, .. } => (path, vec![unroll(files.get(path)?, *start, *times)]),
            Self::Inline(Definition { path, heads, .. }) => {
                let text = files.get(path)?;
                (path, heads.iter().map(|head| inline(head, text)).collect())
            }
            _ => return None,
        };
        Some(edits.into_iter().map(|(place, text)| Edit { path: path.clone(), place, text }).collect())
    }

    fn limit(&self, head: &Head, text: &str) -> Option<Vec<(Range<usize>, String)>> {
        // Bounds that the binary has and the text lacks come from a macro; the other way round, they are not compiled.
        let keeps_bound = matches!(self, Self::Bounds { threads: None, .. });
        if keeps_bound != head.limits.iter().any(|it| !it.is_cap) {
            return None;
        }
        let spell = |own: &[Range<usize>]| match self {
            Self::Bounds { threads, blocks, .. } => {
                let own = |index: usize| {
                    own.get(index).filter(|_| keeps_bound).map(|it| text[it.clone()].trim().to_owned())
                };
                let (threads, cluster) = (threads.map(|it| it.to_string()).or(own(0)), own(2));
                let blocks = blocks.or(cluster.as_ref().map(|_| 0)).map(|it| it.to_string());
                format!("{BOUNDS}({})", [threads, blocks, cluster].into_iter().flatten().join(", "))
            }
            _ => self.to_string(),
        };
        let mut edits = head.limits.iter().map(|it| (it.place.clone(), spell(&it.arguments))).collect_vec();
        if edits.is_empty() {
            edits.push((head.specifiers.end..head.specifiers.end, spell(&[]) + " "));
        }
        if matches!(self, Self::Bounds { spills_to_shared: true, .. }) {
            let ending = ["\r\n", "\n"].into_iter().find(|it| text[head.body..].starts_with(it));
            let lead = ending.map_or(" ".into(), |it| format!("{it}  "));
            edits.push((head.body..head.body, format!("{lead}asm volatile({SPILL_PRAGMA:?});")));
        }
        Some(edits)
    }

    /// What the user is to do, where no patch does it.
    pub fn in_words(&self) -> String {
        match self {
            Self::Bounds { spills_to_shared: true, threads, blocks } => {
                let bounds = Self::Bounds { spills_to_shared: false, threads: *threads, blocks: *blocks };
                format!("{}, and start its body with asm volatile({SPILL_PRAGMA:?});", bounds.in_words())
            }
            Self::Bounds { threads: None, .. } => format!("change its bounds to {self}"),
            Self::PtxasOption(_) => format!("compile its file with {self}"),
            Self::OlderFrontEnd(cell) => {
                format!("make its file's PTX with nvcc {cell}, and assemble that with the newer ptxas")
            }
            Self::OlderToolkit(cell) => format!("compile its file with nvcc {cell}"),
            _ => format!("give it {self}"),
        }
    }

    pub fn assumptions(&self) -> Vec<String> {
        let blocks = |threads: u32| {
            (threads < 1024)
                .then(|| format!("no launch has over {threads} threads in a block, or it will fail"))
        };
        let release = |it: Version| Some(format!("nvcc is {it} or later"));
        let assumed = match self {
            Self::Cap(registers) => {
                [blocks(REGISTERS / registers.next_multiple_of(8) / 128 * 128), release(FIRST_WITH_CAPS)]
            }
            Self::Bounds { threads, spills_to_shared, .. } => {
                [threads.and_then(blocks), release(FIRST_WITH_SHARED_SPILLS).filter(|_| *spills_to_shared)]
            }
            _ => [None, None],
        };
        assumed.into_iter().flatten().collect()
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Cap(registers) => write!(formatter, "{CAP}({registers})"),
            Self::Bounds { threads, blocks, spills_to_shared } => {
                let (threads, blocks) =
                    (threads.map_or("…".into(), |it| it.to_string()), blocks.map(|it| format!(", {it}")));
                let spills = match (spills_to_shared, &blocks) {
                    (true, _) => " with spills to shared memory",
                    (_, None) if threads == "…" => " with no minimum of blocks",
                    _ => "",
                };
                write!(formatter, "{BOUNDS}({threads}{}){spills}", blocks.unwrap_or_default())
            }
            Self::PtxasOption(option) => write!(formatter, "-Xptxas={option}"),
            Self::OlderFrontEnd(cell) => write!(formatter, "the front end of {cell}"),
            Self::OlderToolkit(cell) => write!(formatter, "the front end and ptxas of {cell}"),
            Self::Unroll { line, times, .. } => write!(formatter, "#pragma unroll {times} at line {line}"),
            Self::Inline(function) => write!(formatter, "__forceinline__ on {}", function.heads[0].name),
        }
    }
}

/// A pragma that is there already is replaced.
fn unroll(text: &str, start: usize, times: u32) -> (Range<usize>, String) {
    static EARLIER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+unroll[^\n]*\n\z").expect("the pattern is valid")
    });
    let line = text[start..].split('\n').next().unwrap_or_default();
    let (indent, ending) =
        (&line[..line.len() - line.trim_start().len()], if line.ends_with('\r') { "\r\n" } else { "\n" });
    (
        EARLIER.find(&text[..start]).map_or(start..start, |it| it.range()),
        format!("{indent}#pragma unroll {times}{ending}"),
    )
}

fn inline(head: &Head, text: &str) -> (Range<usize>, String) {
    static EARLIER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(?:inline|__inline__|__noinline__|__forceinline__)\b").expect("the pattern is valid")
    });
    let line = text[..head.mark].rfind('\n').unwrap_or(0).max(head.specifiers.start);
    match EARLIER.find_at(&text[..head.specifiers.end], line) {
        Some(word) => (word.range(), "__forceinline__".into()),
        None => (head.mark..head.mark, " __forceinline__".into()),
    }
}

/// The files that change, as they are afterwards. Of edits that overlap, one is made.
pub fn edited(files: &Files, edits: impl IntoIterator<Item = Edit>) -> Files {
    let mut changed = Files::new();
    for (path, edits) in edits.into_iter().unique().into_group_map_by(|it| it.path.clone()) {
        let Some(mut text) = files.get(&path).cloned() else { continue };
        let mut untouched = text.len();
        for edit in edits.into_iter().sorted_by_key(|it| it.place.start).rev() {
            if edit.place.end <= untouched {
                untouched = edit.place.start;
                text.replace_range(edit.place, &edit.text);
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

    fn bounds(threads: Option<u32>, blocks: Option<u32>) -> Change {
        Change::Bounds { threads, blocks, spills_to_shared: false }
    }

    fn after(change: &Change, text: &str) -> Option<String> {
        let sources = sources(&[("a.cu", text)]);
        let edits = change.edits(Index::new(&sources, KERNEL).find("k", &[]).as_ref(), &sources.files)?;
        edited(&sources.files, edits).into_values().next()
    }

    #[test]
    fn a_limit_is_added_or_takes_the_place_of_the_one_that_is_there() {
        let own = "template <int N> __launch_bounds__(2 * N, 8) __global__ void k() {}";
        for (change, text, expected) in [
            (Change::Cap(64), "__global__ void k() {}", "__global__ void __maxnreg__(64) k() {}"),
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
        let spilling = Change::Bounds { threads: Some(32), blocks: None, spills_to_shared: true };
        let pragma = r#"asm volatile(".pragma \"enable_smem_spilling\";");"#;
        assert_eq!(
            after(&spilling, "__global__ void k() {\r\n}").unwrap(),
            format!("__global__ void __launch_bounds__(32) k() {{\r\n  {pragma}\r\n}}")
        );
    }

    #[test]
    fn bounds_that_the_text_and_the_binary_disagree_on_are_left_to_words() {
        assert_eq!(after(&bounds(None, Some(2)), "__global__ void LIMIT(64) k() {}"), None);
        assert_eq!(
            after(&Change::Cap(64), "__global__ void\n#if 0\n__launch_bounds__(64)\n#endif\nk() {}"),
            None
        );
    }

    #[test]
    fn unrolling_and_inlining_replace_what_forbade_them() {
        let text =
            "__noinline__ __device__ int f() {\n#pragma unroll 1\n  for (;;) {}\n}\n__device__ int* g() {}";
        let unroll =
            Change::Unroll { path: "a.cu".into(), start: text.find("  for").unwrap(), line: 3, times: 4 };
        assert_eq!(after(&unroll, text).unwrap(), text.replace("#pragma unroll 1", "  #pragma unroll 4"));
        let inline =
            |name| Change::Inline(Index::new(&sources(&[("a.cu", text)]), FUNCTION).find(name, &[]).unwrap());
        assert_eq!(after(&inline("f"), text).unwrap(), text.replace("__noinline__", "__forceinline__"));
        assert_eq!(after(&inline("g"), text).unwrap(), text.replace(" int*", " __forceinline__ int*"));
    }

    #[test]
    fn every_change_fits_the_largest_launch_and_the_toolkit() {
        for threads in [32, 96, 256, 640, 1024] {
            for change in for_kernel(threads, false, Version::new(13, 0)) {
                match change {
                    Change::Cap(registers) => assert!(registers * threads <= REGISTERS),
                    other => {
                        assert!(matches!(other, Change::Bounds { threads: Some(it), .. } if it == threads))
                    }
                }
            }
        }
        let old = for_kernel(128, false, Version::new(12, 0));
        assert!(old.iter().all(|it| matches!(it, Change::Bounds { spills_to_shared: false, .. })));
    }
}
