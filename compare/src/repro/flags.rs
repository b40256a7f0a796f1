//! Takes out of a cell's flags the paths that mean nothing on another machine.

use std::path::{Component, Path};

use itertools::Itertools;

const FOLDER_OPTIONS: [&str; 4] = ["--include-path", "-isystem", "--system-include", "-I"];
const HEADER_OPTIONS: [&str; 2] = ["-include", "--pre-include"];

/// Paths are relative to the reproducer, but for those of the system.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub include_folders: Vec<String>,
    /// Read before each source.
    pub headers: Vec<String>,
    /// `-l` and `-L`, each joined to its value.
    pub linking: Vec<String>,
    pub others: Vec<String>,
}

impl Flags {
    /// `packed` names the user's files in the reproducer.
    pub fn sort(flags: &[String], packed: &[String]) -> Self {
        let mut sorted = Self::default();
        for words in cuda_shim::recipe::group(flags) {
            let (flag, mut rest) = (&words[0], words[1..].iter());
            let options = FOLDER_OPTIONS.iter().chain(&HEADER_OPTIONS).chain(&["-L", "-l"]);
            let Some((option, value)) = options.copied().find_map(|it| Some((it, value_of(it, flag)?)))
            else {
                sorted.others.extend(words);
                continue;
            };
            let value = if value.is_empty() { rest.next().map_or("", String::as_str) } else { value };
            for value in value.split(',') {
                if FOLDER_OPTIONS.contains(&option) {
                    let of_system = value.starts_with("/usr/").then(|| value.to_owned());
                    sorted.include_folders.extend(of_system.or_else(|| relocated(value, packed)));
                } else if HEADER_OPTIONS.contains(&option) {
                    sorted.headers.push(relocated(value, packed).unwrap_or(value.into()));
                } else {
                    sorted.linking.push(format!("{option}{value}"));
                }
            }
            sorted.others.extend(rest.cloned());
        }
        sorted
    }

    pub fn for_nvcc(&self) -> Vec<String> {
        let folders = self.include_folders.iter().map(|folder| format!("-I{folder}"));
        let headers = self.headers.iter().flat_map(|header| ["-include".into(), header.clone()]);
        self.others.iter().cloned().chain(folders).chain(headers).chain(self.linking.clone()).collect()
    }
}

/// Empty where the value is the next word.
fn value_of<'a>(option: &str, flag: &'a str) -> Option<&'a str> {
    const LOOKALIKES: [&str; 6] = ["-lineinfo", "-lto", "-ltoir", "-lib", "-link", "-ldir"];
    let rest = flag.strip_prefix(option).filter(|_| !LOOKALIKES.contains(&flag))?;
    rest.strip_prefix('=').or((rest.is_empty() || option.len() == 2).then_some(rest))
}

/// The packed file or folder whose path ends most like `original`.
fn relocated(original: &str, packed: &[String]) -> Option<String> {
    let original = Path::new(original).components().filter(|part| matches!(part, Component::Normal(_)));
    let original = original.collect_vec();
    let likeness = |path: &&Path| {
        path.components().rev().zip(original.iter().rev()).take_while(|(a, b)| a == *b).count()
    };
    let places = packed.iter().flat_map(|file| Path::new(file).ancestors());
    // Without `src` itself.
    let places = places.filter(|place| place.components().count() > 1);
    let best = places.max_by_key(|place| (likeness(place), std::cmp::Reverse(place.components().count())))?;
    (likeness(&best) > 0 || original.is_empty()).then(|| best.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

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
