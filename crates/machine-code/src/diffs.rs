//! Diffs of listings, and the few that a result keeps for machines with no toolkit.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use model::code::{Build, Diff, Kernel, matching, names};
use model::cuda::Arch;
use similar::TextDiff;

use super::cubin::Symbols;
use super::dump::Cuobjdump;
use super::fatbin::File;
use super::listing::{self, Form};

const KEPT_KERNELS: usize = 5;
const KEPT_LINES: usize = 200;
/// After this the diff is still right, but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub cuobjdump: &'a Cuobjdump,
    pub path: &'a Path,
    pub build: &'a Build,
}

/// Unified; empty if the two are equal.
pub fn diff(old: &str, new: &str, [old_label, new_label]: [&str; 2]) -> String {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    diff.unified_diff().header(old_label, new_label).to_string()
}

/// For the kernels that changed most. It runs cuobjdump once for each side, or not at all.
pub fn largest_diffs(old: Side, new: Side) -> Result<Vec<Diff>> {
    let (before, after) = (&old.build.binary, &new.build.binary);
    let views = matching::views(before, after, &[]);
    let Some((old_arch, new_arch)) = views.iter().rev().find_map(|view| view.old.zip(view.new)) else {
        return Ok(Vec::new());
    };
    let matched = matching::pair_up(before.kernels_for(old_arch), after.kernels_for(new_arch)).both;
    let changed = matched.into_iter().filter(|(old, new)| old.digest != new.digest);
    let size = |(old, new): &(&Kernel, &Kernel)| matching::distance(&old.figures, &new.figures);
    let (olds, news): (Vec<_>, Vec<_>) =
        changed.sorted_by(|a, b| size(b).total_cmp(&size(a))).take(KEPT_KERNELS).unzip();
    if news.is_empty() {
        return Ok(Vec::new());
    }
    let listings = itertools::izip!(&news, old.listings(old_arch, &olds)?, new.listings(new_arch, &news)?);
    let diffs = listings.filter_map(|(kernel, before, after)| {
        let whole = diff(&before?, &after?, [&old.build.cell, &new.build.cell]);
        Some(Diff {
            cell: new.build.cell.clone(),
            baseline: old.build.cell.clone(),
            library: new.build.library.clone(),
            kernel: kernel.label(),
            arch: new_arch,
            text: whole.split_inclusive('\n').take(KEPT_LINES).collect(),
            omitted_lines: whole.lines().count().saturating_sub(KEPT_LINES),
        })
    });
    Ok(diffs.collect())
}

impl Side<'_> {
    fn listings(&self, arch: Arch, kernels: &[&Kernel]) -> Result<Vec<Option<String>>> {
        let file = File::open(self.path)?;
        let symbols = Symbols::read(&file, arch.sm)?;
        let is_wanted = |symbol: &&str| kernels.iter().map(|it| &it.name).contains(&names::readable(symbol));
        let wanted = symbols.kernels.iter().map(String::as_str).filter(is_wanted).collect_vec();
        let listed = listing::sass(self.cuobjdump, self.path, &file, &symbols, arch, &wanted, Form::Sass)?;
        let text = |kernel: &&Kernel| {
            let found =
                listed.iter().find(|(found, _)| found.name == kernel.name && found.digest == kernel.digest);
            found.map(|(_, text)| text.clone())
        };
        Ok(kernels.iter().map(text).collect())
    }
}
