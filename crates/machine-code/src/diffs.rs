//! Diffs of listings, and the few that a result keeps for machines with no toolkit.

use std::collections::HashSet;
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
const MOST_KERNELS: usize = 2000;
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

/// For the kernels that changed most, and with `spares` for all others that changed, any of which may turn out
/// slower. It runs cuobjdump once for each side and architecture, or not at all.
pub fn changed_kernels(old: Side, new: Side, spares: bool) -> Result<Vec<Diff>> {
    let views = matching::views(&old.build.binary, &new.build.binary, &[]);
    let archs = views.iter().rev().filter_map(|view| view.old.zip(view.new)).enumerate();
    let counts = |place| [if place == 0 { KEPT_KERNELS } else { 0 }, if spares { MOST_KERNELS } else { 0 }];
    archs.map(|(place, archs)| for_arch(old, new, archs, counts(place))).flatten_ok().collect()
}

fn for_arch(
    old: Side,
    new: Side,
    (old_arch, new_arch): (Arch, Arch),
    [kept, most]: [usize; 2],
) -> Result<Vec<Diff>> {
    let (before, after) = (&old.build.binary, &new.build.binary);
    let matched = matching::pair_up(before.kernels_for(old_arch), after.kernels_for(new_arch)).both;
    let changed = matched.into_iter().filter(|(old, new)| old.digest != new.digest);
    let size = |(old, new): &(&Kernel, &Kernel)| matching::distance(&old.figures, &new.figures);
    let (olds, news): (Vec<_>, Vec<_>) =
        changed.sorted_by(|a, b| size(b).total_cmp(&size(a))).take(kept.max(most)).unzip();
    if news.is_empty() {
        return Ok(Vec::new());
    }
    let listings = itertools::izip!(&news, old.listings(old_arch, &olds)?, new.listings(new_arch, &news)?);
    let diffs = listings.enumerate().filter_map(|(place, (kernel, before, after))| {
        let whole = diff(&before?, &after?, [&old.build.cell, &new.build.cell]);
        Some(Diff {
            cell: new.build.cell.clone(),
            baseline: old.build.cell.clone(),
            library: new.build.library.clone(),
            kernel: kernel.label(),
            arch: new_arch,
            text: whole.split_inclusive('\n').take(KEPT_LINES).collect(),
            omitted_lines: whole.lines().count().saturating_sub(KEPT_LINES),
            is_spare: place >= kept,
        })
    });
    Ok(diffs.collect())
}

impl Side<'_> {
    fn listings(&self, arch: Arch, kernels: &[&Kernel]) -> Result<Vec<Option<String>>> {
        let file = File::open(self.path)?;
        let symbols = Symbols::read(&file, arch.sm)?;
        let named: HashSet<&String> = kernels.iter().map(|it| &it.name).collect();
        let is_wanted = |symbol: &&str| named.contains(&names::readable(symbol));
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
