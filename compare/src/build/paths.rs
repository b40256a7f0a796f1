//! nvcc hands paths to a shell as they are, so some characters in them break a build.

use std::path::Path;

use model::bundle::Contents;
use model::problem::Problem;

const UNSAFE: [char; 5] = ['$', '`', '"', '\'', ','];
const SIGNS: [&str; 4] = ["No such file", "Syntax error", "not found", "Stray"];

/// Names such a character in each failure that it could have caused.
pub fn blame<'a>(mut paths: impl Iterator<Item = &'a Path>, contents: &mut Contents) {
    let unsafe_in =
        |path: &'a Path| Some((path, path.to_string_lossy().chars().find(|it| UNSAFE.contains(it))?));
    let Some((path, character)) = paths.find_map(unsafe_in) else { return };
    let libraries = contents.libraries.iter_mut().map(|it| &mut it.failures);
    for problem in libraries.chain(contents.programs.iter_mut().map(|it| &mut it.failures)).flatten() {
        if let (_, Problem::Unbuilt { reason, .. }) = problem
            && SIGNS.iter().any(|sign| reason.contains(sign))
        {
            *reason +=
                &format!(". nvcc may not take the {character} in {}; use a path without it", path.display());
        }
    }
}
