//! The comparisons of the text report.

use indexmap::IndexMap;
use itertools::Itertools;

use super::Page;
use crate::judge::{Comparison, Verdict};
use crate::layout::{Table, wrap};
use crate::quantity::count;
use crate::report::words;

impl<'a> Page<'a> {
    fn comparisons(&self, gpu: &Option<String>, verdict: Verdict) -> Vec<&'a Comparison> {
        let listed = self.report.judgement.comparisons.iter().filter(|it| !it.is_aside());
        listed.filter(|it| it.gpu == *gpu && it.verdict == verdict).collect()
    }

    pub(super) fn verdicts(&mut self, gpu: &Option<String>) {
        self.wrong_outputs(gpu);
        let tables = [
            (Verdict::Slower, "Slower", 40),
            (Verdict::Faster, "Faster", 20),
            (Verdict::Undecided, "Undecided", 8),
        ];
        for (verdict, title, most_rows) in tables {
            self.table(title, self.comparisons(gpu, verdict), most_rows);
        }
    }

    pub(super) fn sameness(&mut self, gpu: &Option<String>) {
        let same = self.comparisons(gpu, Verdict::Same);
        if self.report.everything {
            return self.table("Same", same, 0);
        }
        let thresholds = same.iter().filter_map(|it| it.threshold).minmax_by(f64::total_cmp).into_option();
        let Some((least, most)) = thresholds else { return };
        let within = [least, most].map(words::percent).into_iter().dedup().join(" to ");
        let marks = self.marks(same.iter().flat_map(|it| &it.notes));
        let line = format!(
            "Same: {}, within thresholds of {within} (--all lists them). {marks}",
            count(same.len(), "comparison")
        );
        self.lines.push(String::new());
        self.lines.extend(wrap("", line.trim_end()));
    }

    fn wrong_outputs(&mut self, gpu: &Option<String>) {
        let problems = &self.report.judgement.problems;
        let own_check = |it: &Comparison| {
            problems.iter().any(|trouble| it.reason.as_ref() == Some(&trouble.problem.reason))
        };
        let wrong = self.comparisons(gpu, Verdict::Wrong).into_iter().filter(|it| !own_check(it));
        let wrong = wrong.unique_by(|it| (&it.benchmark, &it.cell, &it.baseline)).collect_vec();
        if !wrong.is_empty() {
            self.heading("Wrong");
        }
        for it in wrong {
            let reason = it.reason.as_deref().unwrap_or_default();
            self.lines.extend(wrap("  ", &format!("{}, {}: {reason}", it.benchmark, words::pair_name(it))));
        }
    }

    /// Grouped by pair of cells. Where there are too many rows, the gated and the largest stay.
    fn table(&mut self, title: &str, mut rows: Vec<&Comparison>, most_rows: usize) {
        if rows.is_empty() {
            return;
        }
        let all = rows.len();
        rows.sort_by(|a, b| b.gated.cmp(&a.gated).then(words::size(b).total_cmp(&words::size(a))));
        if !self.report.everything {
            rows.truncate(most_rows);
        }
        let mut pairs: IndexMap<String, Vec<&Comparison>> = IndexMap::new();
        rows.iter().for_each(|row| pairs.entry(words::pair_name(row)).or_default().push(row));

        let mut table = Table::new("<<>>>>><");
        let needs = if rows.iter().any(|row| row.rounds_needed.is_some()) { "rounds" } else { "" };
        table.row([title, "", "before", "after", "change", "interval", "δ", needs]);
        for (pair, rows) in pairs {
            table.caption(format!("  {pair}"));
            rows.into_iter().for_each(|row| table.row(self.row(row)));
        }
        if rows.len() < all {
            table.caption(format!("  … and {} more (--all lists them)", all - rows.len()));
        }
        let mut lines = table.lines();
        self.heading(&lines.remove(0));
        self.lines.append(&mut lines);
    }

    fn row(&mut self, it: &Comparison) -> [String; 8] {
        let rounds = it.rounds_needed.map_or(String::new(), |needed| format!("~{needed}"));
        let [before, after, change, interval, threshold] = words::figures(it);
        [
            format!("    {}", it.benchmark),
            it.metric.clone().unwrap_or_default(),
            before.unwrap_or("-".into()),
            after.unwrap_or("-".into()),
            change.unwrap_or_default(),
            interval.unwrap_or_default(),
            threshold.unwrap_or_default(),
            [rounds, self.marks(it.reason.iter().filter(|_| it.rounds_needed.is_none()).chain(&it.notes))]
                .join(" ")
                .trim()
                .into(),
        ]
    }
}
