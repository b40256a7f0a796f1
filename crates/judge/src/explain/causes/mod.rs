//! The rules that recognise a likely cause in two versions of a kernel, or of a build.

mod build;
mod flags;
mod kernel;
mod loops;

use itertools::Itertools;
use model::cell::Cell;
use model::code::{Binary, Kernel};

use super::findings::Kind;
use super::occupancy::Occupancy;
use super::steps::steps;
pub use build::in_build;
pub use kernel::spill_growth;

/// A sign that code is worse than other code.
pub struct Sign {
    pub kind: Kind,
    /// As told where the cell has it, and where the baseline has it.
    pub worse: String,
    pub better: String,
    pub advice: String,
    pub try_flags: Vec<String>,
    pub lacks_line: bool,
}

/// One cell's side of a comparison.
#[derive(Clone, Copy)]
pub struct Built<'a> {
    pub cell: Option<&'a Cell>,
    pub binary: &'a Binary,
}

#[derive(Clone, Copy)]
pub struct Compiled<'a> {
    pub built: Built<'a>,
    pub kernel: &'a Kernel,
    pub occupancy: Option<Occupancy>,
}

impl Sign {
    fn new(kind: Kind, worse: String, better: String, advice: &str) -> Self {
        Self { kind, worse, better, advice: advice.into(), try_flags: Vec::new(), lacks_line: false }
    }

    fn or_try(self, flag: Option<String>, purpose: &str) -> Self {
        let Some(flag) = flag else { return self };
        Self { advice: format!("{purpose}: --try={flag} tests that."), try_flags: vec![flag], ..self }
    }
}

/// Likeliest first.
pub fn in_kernel(good: Compiled, bad: Compiled, block_is_assumed: bool) -> Vec<Sign> {
    if good.kernel.digest == bad.kernel.digest && good.kernel.figures == bad.kernel.figures {
        return Vec::new();
    }
    let steps = steps(good.kernel, bad.kernel);
    let mut signs = kernel::signs(&steps, good, bad, block_is_assumed);
    signs.extend(loops::signs(&steps, good, bad));
    if signs.is_empty() {
        signs.extend(loops::more_instructions(&steps));
    }
    let lacks_line = bad.kernel.regions.iter().any(|it| it.depth > 0 && it.line.is_none());
    signs
        .into_iter()
        .map(|it| {
            flags::blame(
                Sign { lacks_line: lacks_line && it.kind != Kind::Occupancy, ..it },
                good.built,
                bad.built,
            )
        })
        .sorted_by_key(|it| it.kind)
        .collect()
}
