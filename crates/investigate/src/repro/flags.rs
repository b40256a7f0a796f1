//! Takes out of a cell's flags the paths that mean nothing on another machine.

use std::cmp::Reverse;
use std::path::{Component, Path};

use itertools::Itertools;

const FOLDER_OPTIONS: [&str; 4] = ["--include-path", "-isystem", "--system-include", "-I"];
const HEADER_OPTIONS: [&str; 2] = ["-include", "--pre-include"];
const LINKING_OPTIONS: [&str; 2] = ["-L", "-l"];
/// Flags of nvcc's that start with `-l` and name no library.
const NOT_LIBRARIES: [&str; 6] = ["-lineinfo", "-lto", "-ltoir", "-lib", "-link", "-ldir"];

/// Flags for nvcc, by kind. Paths are relative to the reproducer, but for those of the system.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub include_folders: Vec<String>,
    /// The headers that are read before each source.
    pub headers: Vec<String>,
    /// The `-l` and `-L` flags, each joined to its value.
    pub linking: Vec<String>,
    pub others: Vec<String>,
}

/// A flag that names folders, headers or libraries.
struct PathFlag<'a> {
    option: &'static str,
    /// The value that is joined to the option. It is empty where the value is the next word.
    value: &'a str,
}

impl Flags {
    /// Sorts nvcc flags by kind, and points their paths at the copies of the user's files in the
    /// reproducer, whose names are `packed`. A reproducer is built on another machine, where the
    /// original paths mean nothing.
    pub fn sort(flags: &[String], packed: &[String]) -> Self {
        let mut sorted = Self::default();
        for words in cuda_shim::recipe::group(flags) {
            let Some(PathFlag { option, mut value }) = PathFlag::parse(&words[0]) else {
                sorted.others.extend(words);
                continue;
            };
            let mut rest = words[1..].iter();
            if value.is_empty() {
                value = rest.next().map_or("", String::as_str);
            }
            for path in value.split(',') {
                sorted.add_path(option, path, packed);
            }
            sorted.others.extend(rest.cloned());
        }
        sorted
    }

    /// Adds one value of an option that names folders, headers or libraries, with its path pointed
    /// at the files that are `packed` into the reproducer. An include folder that is neither the
    /// system's nor among those is dropped, since the reader's machine will not have it.
    fn add_path(&mut self, option: &str, path: &str, packed: &[String]) {
        if FOLDER_OPTIONS.contains(&option) {
            if path.starts_with("/usr/") {
                self.include_folders.push(path.into());
            } else if let Some(folder) = relocated(path, packed) {
                self.include_folders.push(folder);
            }
        } else if HEADER_OPTIONS.contains(&option) {
            let header = relocated(path, packed).unwrap_or(path.into());
            self.headers.push(header);
        } else {
            self.linking.push(format!("{option}{path}"));
        }
    }

    /// All the flags with which a reproducer is built, as words of a command line for nvcc.
    pub fn for_nvcc(&self) -> Vec<String> {
        let mut words = self.others.clone();
        for folder in &self.include_folders {
            words.push(format!("-I{folder}"));
        }
        for header in &self.headers {
            words.extend(["-include".into(), header.clone()]);
        }
        words.extend_from_slice(&self.linking);
        words
    }
}

impl<'a> PathFlag<'a> {
    /// Reads a word such as `-Iinclude`, `-isystem=include` or `-I`. It is `None` for other flags.
    /// The paths in such flags must be rewritten for a reproducer.
    fn parse(word: &'a str) -> Option<Self> {
        // Flags such as `-lineinfo` only look like `-l` with the name of a library.
        if NOT_LIBRARIES.contains(&word) {
            return None;
        }
        for option in [&FOLDER_OPTIONS[..], &HEADER_OPTIONS, &LINKING_OPTIONS].concat() {
            let Some(rest) = word.strip_prefix(option) else {
                continue;
            };
            if let Some(value) = rest.strip_prefix('=') {
                return Some(Self { option, value });
            }
            // Only an option of one letter may be followed directly by its value.
            let is_one_letter = option.len() == "-I".len();
            if rest.is_empty() || is_one_letter {
                return Some(Self {
                    option,
                    value: rest,
                });
            }
        }
        None
    }
}

/// Where the user's path `original` lies in a reproducer, which is built on another machine. Of the
/// files `packed` into it and their folders, that is the one whose path ends most like `original`,
/// and of those the shallowest. It is `None` if no path ends like it. A path with no names in it,
/// such as `.`, is like any.
fn relocated(original: &str, packed: &[String]) -> Option<String> {
    let names = Path::new(original)
        .components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .collect_vec();
    let depth = |path: &Path| path.components().count();
    let best = packed
        .iter()
        .flat_map(|file| Path::new(file).ancestors())
        // Everything lies below `src`, which is no folder of the user's.
        .filter(|place| depth(place) > 1)
        .max_by_key(|place| (shared_ending(place, &names), Reverse(depth(place))))?;
    if shared_ending(best, &names) == 0 && !names.is_empty() {
        return None;
    }
    Some(best.display().to_string())
}

/// How many components at the end of `path` are the same as those at the end of `other`. It shows
/// which of a reproducer's copies stands for a path in the user's flags.
fn shared_ending(path: &Path, other: &[Component]) -> usize {
    path.components()
        .rev()
        .zip(other.iter().rev())
        .take_while(|(ours, theirs)| ours == *theirs)
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reproducer is built on another machine, so paths in flags must lead to the copies of the
    /// user's files that it holds.
    #[test]
    fn paths_lead_to_packed_files_and_other_flags_keep_their_order() {
        let packed = ["src/k/k.cu", "src/k/third party/inc/a.h", "src/k/first.h"].map(String::from);
        let line = "-lineinfo -isystem '/home/ann/p/third party/inc' -I/usr/include/eigen3 -I/home/ann/unused \
                    -include ../p/first.h -l m -Xlinker -L/opt -L=/opt/lib -I.";
        let expected = "-lineinfo -Xlinker -L/opt '-Isrc/k/third party/inc' -I/usr/include/eigen3 -Isrc/k \
                        -include src/k/first.h -lm -L/opt/lib";
        let sorted = Flags::sort(&shlex::split(line).unwrap(), &packed);
        assert_eq!(sorted.for_nvcc(), shlex::split(expected).unwrap());
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn sorting_damaged_flags_keeps_those_that_hold_no_path(line in model::testing::damaged("-I a/b -Xlinker -L/c -l m -include=d.h")) {
            let words = line.split(' ').map(String::from).collect_vec();
            let sorted = Flags::sort(&[vec!["-DKEPT".into()], words].concat(), &["src/k/a/b/d.h".into()]);
            assert_eq!(sorted.for_nvcc()[0], "-DKEPT");
        }
    }
}
