//! What `remedy` found, in words and as a patch.

use std::path::Path;

use itertools::Itertools;
use judge::Comparison;
use model::quantity::{change, count};
use model::{files, units};
use report::layout::{Table, wrap};
use similar::TextDiff;

use super::change;
use super::confirm::Fate;
use super::family::Family;
use super::workshop::Workshop;

pub struct Answer {
    pub summary: String,
    /// Empty if nothing can be patched.
    pub patch: String,
}

pub struct Findings<'a> {
    pub shop: &'a Workshop<'a>,
    pub families: &'a [Family],
    /// For each family.
    pub tried: Vec<usize>,
    pub fates: Vec<Fate>,
    pub totals: Vec<Comparison>,
    /// The slowdowns that chose the kernels.
    pub losses: &'a [Comparison],
}

impl Findings<'_> {
    pub fn answer(&self) -> Answer {
        let confirmed = self.families.iter().zip(&self.fates).filter_map(|(family, fate)| match fate {
            Fate::Confirmed(winner, _) => Some((family, &winner.change)),
            _ => None,
        });
        let (found, cell, gpu) = (confirmed.clone().count(), &self.shop.cell.id, &self.shop.gpu.name);
        let mut paragraphs = vec![match found {
            0 => format!(
                "Nothing that was tried makes {} faster in {cell} on {gpu}.",
                count(self.families.len(), "kernel")
            ),
            _ => format!(
                "Found a remedy for {found} of {} in {cell} on {gpu}.",
                count(self.families.len(), "kernel")
            ),
        }];
        paragraphs.extend(self.totals.iter().map(|it| {
            let (amount, interval) = (change(it.ratio().unwrap_or(1.0)), report::words::interval(it));
            let doubt = if it.high() < Some(1.0) { "" } else { ", which is within its noise" };
            format!("{}: gpu_time {amount} {interval}{doubt}; nothing else got slower.", it.benchmark)
        }));
        let mut lines = paragraphs.iter().flat_map(|it| wrap("", it)).collect_vec();
        lines.push(String::new());
        lines.extend(self.table());

        let edited =
            change::edited(&self.shop.files, confirmed.filter_map(|it| self.shop.edits(it)).flatten());
        let sources = self.shop.source.bundle.manifest.kit.iter().flat_map(|it| it.sources.values());
        let roots = sources
            .filter(|it| edited.keys().any(|path| it.files.contains_key(path)))
            .map(|it| it.root.as_path());
        let root = files::common_folder(roots).unwrap_or(Path::new("/"));
        let mut paragraphs = (0..self.families.len()).filter_map(|it| self.story(it, root)).collect_vec();
        if !edited.is_empty() {
            let how = match self.shop.plan {
                Some(_) => "A copy of the source was built with the patch to confirm it.",
                None => {
                    "It was confirmed by changing the PTX in a copy of the binaries; build the patched source to be sure."
                }
            };
            paragraphs.push(format!("{how} Use `git apply` in {}.", root.display()));
        }
        lines.extend(paragraphs.iter().flat_map(|it| [vec![String::new()], wrap("", it)].concat()));
        let diff = |(path, text): (&std::path::PathBuf, &String)| {
            let name = path.strip_prefix(root).unwrap_or(path).display();
            // The tab ends a name that has spaces.
            let [old, new] = ["a", "b"].map(|side| format!("{side}/{name}\t"));
            TextDiff::from_lines(&self.shop.files[path], text).unified_diff().header(&old, &new).to_string()
        };
        Answer { summary: lines.join("\n") + "\n", patch: edited.iter().map(diff).collect() }
    }

    fn table(&self) -> Vec<String> {
        let mut table = Table::new("<>>>>>");
        table.row(["launch", "time", "replayed", "tried", "on replay", "confirmed"]);
        for (family, tried, fate) in itertools::izip!(self.families, &self.tried, &self.fates) {
            let mut outcome = vec![tried.to_string()];
            if let Fate::Confirmed(winner, ratio) = fate {
                let replayed = if family.is_proved() { change(winner.ratio) } else { String::new() };
                outcome.extend([replayed, change(*ratio)]);
            }
            for (order, launch) in family.orders.iter().zip(&family.launches) {
                let times = [order.each_ns(), launch.as_ref().ok().map(|it| it.replayed_ns)];
                let times = times.map(|it| it.map_or("-".into(), units::time));
                table.row([order.label.clone()].into_iter().chain(times).chain(outcome.drain(..)));
            }
        }
        table.lines()
    }

    fn story(&self, place: usize, root: &Path) -> Option<String> {
        let (family, mut sentences) = (&self.families[place], Vec::new());
        match &self.fates[place] {
            Fate::Confirmed(winner, ratio) => {
                sentences.push(
                    match family
                        .definition
                        .as_ref()
                        .filter(|_| self.shop.edits((family, &winner.change)).is_some())
                    {
                        Some(it) => format!(
                            "{} in {}:{} gives {}.",
                            winner.change,
                            it.path.strip_prefix(root).unwrap_or(&it.path).display(),
                            it.line,
                            change(*ratio)
                        ),
                        None => format!(
                            "This gives {}, and is not in the patch: {}.",
                            change(*ratio),
                            winner.change.in_words()
                        ),
                    },
                );
                let loss = self
                    .losses
                    .iter()
                    .find(|it| family.orders.iter().any(|own| own.benchmark == it.benchmark));
                sentences.extend(loss.and_then(|it| {
                    let (before, after) = (change(it.ratio()?), change(it.ratio()? * ratio));
                    Some(format!("Against {}, that takes it from {before} to about {after}.", it.baseline))
                }));
                let assumed = winner.change.assumptions();
                sentences.extend(
                    (!assumed.is_empty())
                        .then(|| format!("It assumes that {}.", assumed.join("; and that "))),
                );
                let idle = family.members.iter().unique_by(|it| &it.1.name).count()
                    - family.launched().unique_by(|it| &it.1.name).count();
                sentences.extend(
                    (idle > 0)
                        .then(|| format!("It also changes {} that did not run.", count(idle, "instance"))),
                );
            }
            Fate::Refused(winner, why) => sentences.push(format!(
                "{} seemed to give {}, but {why}.",
                winner.change,
                change(winner.ratio)
            )),
            Fate::NothingFaster if family.members.is_empty() => {
                sentences.push("The build did not make its machine code.".into())
            }
            Fate::NothingFaster if self.tried[place] == 0 && !self.shop.can_assemble(family) => sentences
                .push(
                    "Its PTX or its ptxas is not at hand, as under -rdc; run `remedy` where it can be built."
                        .into(),
                ),
            Fate::NothingFaster => {}
        }
        if let Some(reason) = family.launches.iter().find_map(|it| it.as_ref().err()) {
            let instead = if self.tried[place] > 0 {
                " Whole builds were timed in its place, and count only where their output could be compared."
            } else {
                ""
            };
            sentences.push(format!("Not replayed: {reason}.{instead}"));
        }
        (!sentences.is_empty()).then(|| format!("{}: {}", family.name, sentences.join(" ")))
    }
}
