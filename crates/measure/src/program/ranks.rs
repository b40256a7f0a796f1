//! Finds launchers of ranks, such as `mpirun`, in a program's command, and gets a run's variables
//! into every rank.

use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// Matches a launcher of ranks. Its group is the rest of that launcher's command.
static LAUNCH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[\s/;&|(])(?:mpirun|mpiexec|orterun|srun|jsrun|aprun)(?:\.\w+)?(\s[^;&|\n]*)")
        .expect("the pattern is valid")
});

/// Whether a shell line runs a launcher of ranks, such as `mpirun` or `srun`.
pub fn starts_ranks(line: &str) -> bool {
    LAUNCH.is_match(line)
}

/// In a shell line, puts the words `entrance`, which set a run's variables, before the first
/// executable of `folder` that each launcher of ranks, such as `mpirun`, could run. Launchers do
/// not all pass variables on to other machines, so they must be set there.
pub fn with_entrance(line: &str, entrance: &str, folder: &Path) -> String {
    let launcher_arguments = LAUNCH
        .captures_iter(line)
        .filter_map(|found| Some(found.get(1)?.range()))
        .collect_vec();
    let mut line = line.to_owned();
    // Going backwards keeps the earlier offsets valid.
    for arguments in launcher_arguments.into_iter().rev() {
        let program_start = line[arguments.clone()]
            .match_indices([' ', '\t'])
            .map(|(offset, _)| arguments.start + offset + 1)
            .find(|start| starts_with_executable_of(folder, &line[*start..]));
        if let Some(start) = program_start {
            line.insert_str(start, &format!("{entrance} "));
        }
    }
    line
}

/// Whether the first shell word of `text` is `{build}/NAME` or `./NAME`, for an executable in
/// `folder`.
fn starts_with_executable_of(folder: &Path, text: &str) -> bool {
    let word = shlex::Shlex::new(text).next().unwrap_or_default();
    let name = word.strip_prefix("{build}/").or(word.strip_prefix("./"));
    name.is_some_and(|name| which::which(folder.join(name)).is_ok())
}

/// The entrance, here `IN`, is the words that set a run's variables. A launcher such as `mpirun`
/// may not pass variables on, so they must stand right before the program that it starts.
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
        assert_eq!(
            with_entrance(&expected.replace("IN ", ""), "IN", folder.path()),
            expected
        );
    }
}
