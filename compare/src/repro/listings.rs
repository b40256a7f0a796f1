//! Packs the PTX and SASS of a case's kernels, as each side has them.

use std::path::PathBuf;

use anyhow::Result;
use itertools::{Itertools, iproduct};
use machine_code::Form;
use toolkits::{Store, Toolkit};

use super::case::{Case, Origin};
use super::changes::Changes;
use super::package::Package;
use crate::build;
use model::code::names;

pub struct Binary {
    pub role: &'static str,
    /// The name that its code goes by, where a side has several.
    pub library: Option<String>,
    pub path: PathBuf,
    pub toolkit: Option<Toolkit>,
}

/// Returns a remark on what could not be had.
pub fn pack(
    case: &Case,
    changes: &Changes,
    binaries: &[Binary],
    package: &mut Package,
    store: &Store,
) -> Result<Option<String>> {
    if !changes.diffs.is_empty() {
        let diffs = changes.diffs.iter().map(|diff| format!("# {}\n{}", diff.kernel, diff.text)).join("\n");
        package.add("code/sass.diff", diffs.as_bytes())?;
    }
    let Some(arch) = changes.kernels.first().map(|row| row.arch) else { return Ok(None) };
    let mut missing = Vec::new();
    for (side, (extension, form)) in iproduct!(&case.sides, [("ptx", Form::RawPtx), ("sass", Form::RawSass)])
    {
        let name = format!("code/{}.{extension}", side.role);
        let mut texts = Vec::new();
        for (binary, row) in iproduct!(binaries.iter().filter(|it| it.role == side.role), &changes.kernels) {
            let old_name = row.baseline_name.as_ref().filter(|_| side.cell.id == row.baseline);
            let kernel = names::without_twin(old_name.unwrap_or(&row.name)).0;
            let kernel = match &binary.library {
                Some(library) if *library != row.library => continue,
                Some(_) => kernel.to_owned(),
                // Built from the scrubbed source.
                None => package.scrub(kernel),
            };
            let toolkit = binary.toolkit.clone().map_or_else(|| build::toolkit_for(&binary.path, store), Ok);
            texts.push(toolkit.and_then(|it| {
                machine_code::listing(&crate::build::cuobjdump(&it), &binary.path, &kernel, Some(arch), form)
            }));
        }
        let (texts, errors): (Vec<String>, Vec<_>) = texts.into_iter().partition_result();
        if texts.is_empty() {
            missing.push((name, errors.into_iter().next()));
        } else {
            package.add(&name, texts.iter().unique().join("\n").as_bytes())?;
        }
    }
    let why = match (missing.iter().find_map(|(_, error)| error.as_ref()), case.subject) {
        _ if missing.is_empty() => return Ok(None),
        (Some(error), _) => format!("{error:#}"),
        (_, Origin::Program { .. }) => "the binaries are not here; name their bundle with --bundle".into(),
        _ => "listings come from compiling it".into(),
    };
    Ok(Some(format!("It lacks {}: {why}.", missing.iter().map(|(name, _)| name).join(", "))))
}
