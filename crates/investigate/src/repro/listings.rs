//! Packs the PTX and SASS of a case's kernels, as each side has them.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use judge::explain::KernelRow;
use machine_code::Form;
use model::code::names;
use toolkits::{Store, Toolkit};

use super::case::{Case, Origin, Side};
use super::changes::Changes;
use super::package::Package;

/// A binary on this machine that listings can be made from.
pub struct Binary {
    /// The role of the side that it belongs to.
    pub role: &'static str,
    /// The name that its code goes by, for a program's binary. The reproducer's own build has none.
    pub library: Option<String>,
    pub path: PathBuf,
    /// The toolkit that built it, if that is known.
    pub toolkit: Option<Toolkit>,
}

/// One kernel to list, and the binary that has it.
struct KernelInBinary<'a> {
    binary: &'a Binary,
    row: &'a KernelRow,
    /// The name that the kernel has in that binary.
    name: String,
}

/// Adds to a reproducer the kernels' PTX and SASS from before and after the change, and the
/// differences in SASS, so that its reader sees them without building. It returns a remark on the
/// listings that could not be had, if there are any.
pub fn pack(
    case: &Case,
    changes: &Changes,
    binaries: &[Binary],
    package: &mut Package,
    store: &Store,
) -> Result<Option<String>> {
    if !changes.diffs.is_empty() {
        let diffs = changes
            .diffs
            .iter()
            .map(|diff| format!("# {}\n{}", diff.kernel, diff.text))
            .join("\n");
        package.add("code/sass.diff", diffs.as_bytes())?;
    }
    if changes.kernels.is_empty() {
        return Ok(None);
    }
    let mut missing_files = Vec::new();
    let mut their_errors = Vec::new();
    for side in case.sides() {
        let kernels = kernels_of(&side, &changes.kernels, binaries, package);
        for (extension, form) in [("ptx", Form::RawPtx), ("sass", Form::RawSass)] {
            let name = format!("code/{}.{extension}", side.role);
            let (texts, errors): (Vec<String>, Vec<anyhow::Error>) = kernels
                .iter()
                .map(|kernel| kernel.listing(form, store))
                .partition_result();
            if texts.is_empty() {
                missing_files.push(name);
                their_errors.extend(errors);
            } else {
                package.add(&name, texts.iter().unique().join("\n").as_bytes())?;
            }
        }
    }
    if missing_files.is_empty() {
        return Ok(None);
    }
    let why = if let Some(error) = their_errors.first() {
        format!("{error:#}")
    } else if matches!(case.origin, Origin::Program { .. }) {
        "the binaries are not here; name their bundle with --bundle".into()
    } else {
        "listings come from compiling it".into()
    };
    Ok(Some(format!(
        "It lacks {}: {why}.",
        missing_files.join(", ")
    )))
}

/// Works out what to disassemble for one side of a reproducer. It pairs the kernel of each row with
/// those of the side's binaries that should have it, under the name that it has there.
fn kernels_of<'a>(
    side: &Side,
    rows: &[&'a KernelRow],
    binaries: &'a [Binary],
    package: &Package,
) -> Vec<KernelInBinary<'a>> {
    let mut kernels = Vec::new();
    for binary in binaries.iter().filter(|binary| binary.role == side.role) {
        for &row in rows {
            let label = match &row.baseline_name {
                Some(old_name) if side.cell.id == row.baseline => old_name,
                _ => &row.name,
            };
            // Kernels of one name have labels such as `step [solver]`, but the binary has `step`.
            let name = names::without_twin(label).name;
            let name = match &binary.library {
                Some(library) if *library != row.library => continue,
                Some(_) => name.to_owned(),
                // The reproducer's own binary was built from the scrubbed source.
                None => package.scrub(name),
            };
            kernels.push(KernelInBinary { binary, row, name });
        }
    }
    kernels
}

impl KernelInBinary<'_> {
    /// The kernel's PTX or SASS, from the cuobjdump of a toolkit that can read its binary.
    fn listing(&self, form: Form, store: &Store) -> Result<String> {
        let Binary { path, toolkit, .. } = self.binary;
        let toolkit = match toolkit {
            Some(toolkit) => toolkit.clone(),
            None => build::toolkit_for(path, store)?,
        };
        let cuobjdump = build::cuobjdump(&toolkit);
        machine_code::listing(&cuobjdump, path, &self.name, Some(self.row.arch), form)
    }
}
