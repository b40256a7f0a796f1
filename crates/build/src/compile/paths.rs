//! Explains failures that a path may have caused. nvcc hands paths to a shell as they are, so some
//! characters in them break a build.

use std::path::Path;

use model::bundle::Contents;
use model::problem::Problem;

use crate::plan::Plan;

const UNSAFE_CHARACTERS: [char; 5] = ['$', '`', '"', '\'', ','];
/// Words in the errors that such a character leads to.
const SYMPTOMS: [&str; 4] = ["No such file", "Syntax error", "not found", "Stray"];

/// If the path of the cache, a source or an include folder has a character that nvcc mishandles,
/// says so in each failure that this could have caused.
pub(super) fn explain_failures(plan: &Plan, cache: &Path, contents: &mut Contents) {
    let mut paths = vec![cache];
    for module in &plan.modules {
        paths.extend(
            module
                .sources
                .iter()
                .chain(&module.include)
                .map(|path| path.as_path()),
        );
    }
    let Some(advice) = paths.into_iter().find_map(advice_for) else {
        return;
    };
    let of_libraries = contents
        .libraries
        .iter_mut()
        .flat_map(|library| library.failures.values_mut());
    let of_programs = contents
        .programs
        .iter_mut()
        .flat_map(|program| program.failures.values_mut());
    for problem in of_libraries.chain(of_programs) {
        if let Problem::Unbuilt { cause, .. } = problem
            && SYMPTOMS.iter().any(|symptom| cause.contains(symptom))
        {
            *cause += &advice;
        }
    }
}

/// The sentence to append to an error, if the path has a character that nvcc mishandles.
fn advice_for(path: &Path) -> Option<String> {
    let path = path.to_string_lossy();
    let character = path
        .chars()
        .find(|character| UNSAFE_CHARACTERS.contains(character))?;
    Some(format!(
        ". nvcc may not take the {character} in {path}; use a path without it"
    ))
}
