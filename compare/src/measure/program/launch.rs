//! Gets a run's environment to where the program starts: inside a toolkit's wrapper, and in every rank.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::shell::quoted;

/// A launcher of ranks, and the rest of its command.
static LAUNCH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[\s/;&|(])(?:mpirun|mpiexec|orterun|srun|jsrun|aprun)(?:\.\w+)?(\s[^;&|\n]*)")
        .expect("the pattern is valid")
});

#[derive(Default)]
pub struct Environment {
    pub values: BTreeMap<String, String>,
    /// Entries for lists such as `LD_LIBRARY_PATH`, and whether each goes before those that are there.
    pub entries: Vec<(&'static str, String, bool)>,
    /// A script's control has caches of its own.
    pub is_control: bool,
    pub lists_written_files: bool,
}

impl Environment {
    /// A script that sets it up, and becomes the command in its arguments. It may be passed more than once.
    pub fn script(&self) -> String {
        let values = self.values.iter().map(|(name, value)| quoted(&format!("{name}={value}")));
        let entries = self.entries.iter().map(|(name, entry, is_first)| {
            let (entry, there) = (quoted(entry), self.values.get(*name).map(|it| quoted(it)));
            let both = match (there, is_first) {
                (Some(there), true) => format!("{entry}:{there}"),
                (Some(there), false) => format!("{there}:{entry}"),
                (None, true) => format!("{entry}\"${{{name}:+:${name}}}\""),
                (None, false) => format!("\"${{{name}:+${name}:}}\"{entry}"),
            };
            format!("{name}={both}")
        });
        // `env` would take a program with = in its path for one more variable.
        format!("exec env {} sh -c 'exec \"$@\"' sh \"$@\"\n", values.chain(entries).join(" "))
    }
}

pub fn starts_ranks(line: &str) -> bool {
    LAUNCH.is_match(line)
}

/// Puts `entrance` before the first file of `folder` that each launcher could run. Launchers do not all pass
/// the environment on to other machines.
pub fn with_entrance(line: &str, entrance: &str, folder: &Path) -> String {
    let is_program = |rest: &str| {
        let word = shlex::Shlex::new(rest).next().unwrap_or_default();
        let name = word.strip_prefix("{build}/").or(word.strip_prefix("./"));
        name.is_some_and(|name| which::which(folder.join(name)).is_ok())
    };
    let mut line = line.to_owned();
    let commands = LAUNCH.captures_iter(&line).filter_map(|it| Some(it.get(1)?.range())).collect_vec();
    for command in commands.into_iter().rev() {
        let mut starts =
            line[command.clone()].match_indices([' ', '\t']).map(|(at, _)| command.start + at + 1);
        if let Some(start) = starts.find(|start| is_program(&line[*start..])) {
            line.insert_str(start, &format!("{entrance} "));
        }
    }
    line
}

#[test]
fn the_entrance_goes_before_what_a_launcher_runs_and_nowhere_else() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("my app")).unwrap();
    std::fs::write(folder.path().join("hosts"), "").unwrap();
    for expected in [
        "mpirun --hostfile {build}/hosts -np 2 IN {build}/'my app' {build}/'my app'",
        "./'my app' && /opt/bin/srun -n2 IN ./'my app' | ./'my app'; mpiexec.hydra IN ./'my app'",
        "./'my app' --like mpirunner ./'my app'",
    ] {
        assert_eq!(with_entrance(&expected.replace("IN ", ""), "IN", folder.path()), expected);
    }
}
