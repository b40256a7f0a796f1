//! This executable, which bundles carry and which runs again as its own workers.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Its name in a bundle.
pub const NAME: &str = "cuda-compare";
/// Still this program after an upgrade has replaced its file.
pub const PATH: &str = "/proc/self/exe";

pub fn command(subcommand: &str) -> Command {
    let mut command = Command::new(PATH);
    // Out of reach of Ctrl-C, which would look like a crash.
    command.arg0(NAME).arg(subcommand).process_group(0);
    command
}
