//! Where each program's time went, in words and in a table.

use indexmap::IndexMap;
use itertools::Itertools;
use judge::{Attribution, Comparison, Entry, Loss, SameCode, Share, Total, Verdict};
use model::metric::Metric;
use model::quantity::{change, count, some_of};
use model::result::PartKind;
use model::units;

use super::operators;
use crate::document::{Block, Column, Lead, Place, Section, Table};

const MOST_ROWS: usize = 8;

fn label<'a>(benchmark: &'a str, it: &Attribution) -> &'a str {
    benchmark.strip_prefix(&it.program).and_then(|rest| rest.strip_prefix('/')).unwrap_or(benchmark)
}

fn labels(benchmarks: &[String], it: &Attribution) -> String {
    some_of(benchmarks.iter().map(|benchmark| format!("`{}`", label(benchmark, it))))
}

fn by(ratio: f64) -> String {
    change(ratio).trim_start_matches(['+', '-', '÷']).into()
}

fn share<'a>(benchmark: &str, it: &'a Attribution) -> Option<&'a Share> {
    it.parts.iter().find(|part| part.benchmark == benchmark)
}

fn calls(share: &Share) -> String {
    [share.baseline_calls, share.calls].map(|calls| format!("{calls:.0}")).into_iter().dedup().join(" → ")
}

/// What is slower and why, going by `slower`: those comparisons that the sentence is to speak for.
pub fn blame(it: &Attribution, slower: &[&Comparison]) -> Option<String> {
    let Attribution { program, cell, baseline, gpu, .. } = it;
    let slower = slower.iter().filter(|row| (&row.cell, &row.baseline, &row.gpu) == (cell, baseline, gpu));
    let slower = slower.collect_vec();
    let total = |metric: Metric| {
        slower.iter().find(|row| row.benchmark == *program && row.metric.as_ref() == Some(&metric))?.ratio()
    };
    let is_kernel = |part: &&Share| matches!(part.kind, PartKind::Kernel | PartKind::Shape);
    let ranges = it.parts.iter().filter(|part| matches!(part.kind, PartKind::Range | PartKind::Operator));
    let kernel = it
        .parts
        .iter()
        .filter(is_kernel)
        .chain(ranges)
        .find(|part| slower.iter().any(|row| row.benchmark == part.benchmark));
    let idle_ns = it.span.zip(it.gpu_time).map_or(0.0, |(span, busy)| span.lost_ns - busy.lost_ns);
    let causes = |with_copies: bool| {
        // Libraries replace kernels freely, so it is operators that stay comparable.
        if let Some(part) = operators::slower(it).next() {
            let kernels = operators::replacement(part, 1).map(|it| format!(", as {it}")).unwrap_or_default();
            return format!("`{}` is {} slower{kernels}", operators::name(part, it), by(part.ratio));
        }
        it.account
            .iter()
            .find(|entry| with_copies || !matches!(entry.loss, Loss::Copies { .. }))
            .filter(|entry| entry.lost_ns > 0.0)
            .map(|entry| cause(entry, it))
            .unwrap_or_default()
    };
    let (metric, ratio, why) = match (total(Metric::GpuTime), total(Metric::Span), kernel) {
        (Some(ratio), ..) => (Metric::GpuTime, ratio, causes(true)),
        _ if let Some(ratio) = total(Metric::KernelTime) => (Metric::KernelTime, ratio, causes(false)),
        (_, Some(ratio), _) if it.gpu_time.is_some_and(|busy| idle_ns > busy.lost_ns) => {
            (Metric::Span, ratio, idleness(idle_ns, it))
        }
        (.., Some(kernel)) => {
            let (name, lost) =
                (label(&kernel.benchmark, it), units::time(kernel.baseline_ns * (kernel.ratio - 1.0)));
            return Some(format!(
                "{program}'s `{name}` is {} slower in {cell}, which costs {lost} a run.",
                by(kernel.ratio)
            ));
        }
        (_, Some(ratio), _) => (Metric::Span, ratio, causes(true)),
        _ if it.span.is_some_and(|span| span.verdict != Verdict::Undecided) => (
            Metric::Wall,
            total(Metric::Wall)?,
            "the time is lost before its first GPU work, or after its last".into(),
        ),
        _ => (Metric::Wall, total(Metric::Wall)?, String::new()),
    };
    let why = if why.is_empty() { why } else { format!(": {why}") };
    Some(format!("{program} is slower in {cell} ({metric} {}){why}.", change(ratio)))
}

fn cause(entry: &Entry, it: &Attribution) -> String {
    let lost = units::time(entry.lost_ns);
    match &entry.loss {
        Loss::Speed { benchmark } => {
            let ratio = 1.0 + entry.lost_ns / entry.baseline_ns;
            format!("`{}` is {} slower, which costs {lost} a run", label(benchmark, it), by(ratio))
        }
        Loss::Launches { benchmark } => {
            match share(benchmark, it).filter(|share| share.calls > share.baseline_calls) {
                Some(share) => {
                    format!("`{}` is launched more often, {} times", label(benchmark, it), calls(share))
                }
                None => format!("`{}` is launched at larger shapes", label(benchmark, it)),
            }
        }
        Loss::Replaced { old, new } if old.is_empty() => format!("it also launches {}", labels(new, it)),
        Loss::Replaced { old, new } => format!("{} replaced {}", labels(new, it), labels(old, it)),
        Loss::Copies { benchmark } => format!("`{}` takes {lost} more", label(benchmark, it)),
        Loss::Overlap => format!("{lost} of work no longer overlaps"),
    }
}

/// With the API calls that grew. Those that only wait for the GPU say nothing of why it idled.
fn idleness(idle_ns: f64, it: &Attribution) -> String {
    let grew = |part: &&Share| {
        part.kind == PartKind::Call
            && part.lost_ns > idle_ns / 10.0
            && !part.benchmark.ends_with("Synchronize")
    };
    let grown = it.parts.iter().filter(grew).collect_vec();
    let place = if grown.iter().map(|part| part.lost_ns).sum::<f64>() < idle_ns / 2.0 {
        "mostly in the host's own code".into()
    } else {
        let named = |part: &&Share| format!("`{}` ({})", label(&part.benchmark, it), signed(part.lost_ns));
        format!("while {} grew", some_of(grown.iter().map(named)))
    };
    format!("the GPU is idle {} longer, {place}", units::time(idle_ns))
}

pub fn section(it: &Attribution, comparisons: &[Comparison], headline: &str, everything: bool) -> Section {
    let Attribution { program, cell, baseline, .. } = it;
    let slower = comparisons.iter().filter(|row| row.verdict() == Verdict::Slower && !row.is_aside());
    let mut paragraphs = Vec::from_iter(blame(it, &slower.collect_vec()).filter(|it| !headline.contains(it)));
    paragraphs.extend(operators::paragraphs(it, everything));
    paragraphs.extend(it.same_code.as_ref().map(same_code));
    paragraphs.extend(it.autotuning_ns.map(|[before, after]| {
        let [before, after] =
            [before, after].map(|ns| if ns == 0 { "none".into() } else { units::time(ns as f64) });
        format!("Left out as a library's autotuning, per run: {before} in {baseline}, and {after} in {cell}.")
    }));
    for (cell, kernels) in [(cell, &it.only_in_cell), (baseline, &it.only_in_baseline)] {
        let listed = match everything {
            true => kernels.iter().map(|kernel| format!("`{}`", label(kernel, it))).join(", "),
            false => labels(kernels, it),
        };
        paragraphs.extend((!kernels.is_empty()).then(|| format!("Only {cell} launches {listed}.")));
    }
    let is_moved = |part: &&Share| everything || matches!(part.verdict, Verdict::Slower | Verdict::Faster);
    let api = it.parts.iter().filter(|part| part.kind == PartKind::Call).filter(is_moved);
    let api =
        api.map(|part| format!("`{}` {}", label(&part.benchmark, it), signed(part.lost_ns))).collect_vec();
    let listed = if everything { api.join(", ") } else { some_of(&api) };
    paragraphs
        .extend((!api.is_empty()).then(|| format!("API calls, per run and with their waiting: {listed}.")));
    let gpu = it.gpu.as_ref().map_or(String::new(), |gpu| format!(", on {gpu}"));
    let table = it.gpu_time.map(|busy| {
        let (leads, rows) = account_rows(it, busy, everything).into_iter().unzip();
        Table { rows, leads, lesser: vec![1, 3], ..Table::default() }
            .with(Column::Text, [""])
            .with(Column::Figure, ["launches", "per launch", "before, per run", "lost, per run", "verdict"])
    });
    let [operators, ranges] = [(PartKind::Operator, "operator"), (PartKind::Range, "range")]
        .map(|kind| by_kind(it, kind, everything));
    let blocks = chart(it)
        .into_iter()
        .chain(paragraphs.into_iter().map(Block::Paragraph))
        .chain(operators.into_iter().chain(table).chain(ranges).map(Block::Table))
        .chain(unjudged(it));
    Section::new(Place::Program, format!("Inside {program}, {baseline} → {cell}{gpu}"), blocks)
}

fn unjudged(program: &Attribution) -> Vec<Block> {
    match program.unjudged.is_empty() {
        true => Vec::new(),
        false => vec![
            Block::Paragraph("These differed in its output, and were not judged:".into()),
            Block::List(program.unjudged.clone(), None),
        ],
    }
}

fn same_code(same: &SameCode) -> String {
    let percent = |share: f64| match 100.0 * share {
        small if small > 0.0 && small < 0.5 => "under 1%".to_owned(),
        large if large > 99.5 && share < 1.0 - 1e-9 => "over 99%".to_owned(),
        other => format!("{other:.0}%"),
    };
    let sources = match &same.sources[..] {
        [] => String::new(),
        [only] => format!(", from {}", only.name),
        several => format!(
            ": {}",
            some_of(several.iter().map(|source| format!("{} from {}", percent(source.share), source.name)))
        ),
    };
    let unknown = if same.unknown > 0.0 {
        format!(" For {} that is not known.", percent(same.unknown))
    } else {
        String::new()
    };
    format!(
        "Of the kernels' time, {} ran code that is the same in both cells{sources}.{unknown}",
        percent(same.share)
    )
}

fn lead(benchmark: &str, it: &Attribution) -> Lead {
    Lead { gpu: it.gpu.clone(), ..Lead::to(benchmark, &it.baseline, &it.cell) }
}

/// The longest kernels and copies, the rest of them, and the idle time, in each cell.
fn chart(it: &Attribution) -> Option<Block> {
    let mut rows: IndexMap<String, [f64; 2]> = IndexMap::new();
    let mut add = |name: &str, before: f64, lost: f64| {
        let [old, new] = rows.entry(name.into()).or_default();
        (*old, *new) = (*old + before, *new + before + lost);
    };
    for Entry { loss, baseline_ns, lost_ns } in &it.account {
        match loss {
            Loss::Speed { benchmark } | Loss::Launches { benchmark } | Loss::Copies { benchmark } => {
                add(label(benchmark, it), *baseline_ns, *lost_ns)
            }
            Loss::Replaced { .. } => add("kernels in one cell only", *baseline_ns, *lost_ns),
            Loss::Overlap => {}
        }
    }
    let longer = |times: &[f64; 2]| times[0].max(times[1]);
    let mut rows = rows.into_iter().sorted_by(|a, b| longer(&b.1).total_cmp(&longer(&a.1))).collect_vec();
    let rest = rows.split_off(rows.len().min(MOST_ROWS));
    let sum = |side: usize| rest.iter().map(|it| it.1[side]).sum();
    rows.extend((!rest.is_empty()).then(|| (format!("{} more", rest.len()), [sum(0), sum(1)])));
    let idle = it
        .span
        .zip(it.gpu_time)
        .map(|(span, busy)| (span.baseline_ns - busy.baseline_ns, span.lost_ns - busy.lost_ns));
    rows.extend(idle.map(|(before, lost)| ("idle".into(), [before, before + lost])));
    (!rows.is_empty())
        .then(|| Block::Chart { sides: [&it.baseline, &it.cell].map(ToString::to_string), rows })
}

/// Ranges and operators hold the kernels' time once more, so they stand apart from the account.
fn by_kind(it: &Attribution, (kind, noun): (PartKind, &str), everything: bool) -> Option<Table> {
    let all = it.parts.iter().filter(|part| part.kind == kind).collect_vec();
    let row = |part: &&Share| {
        let (name, verdict) =
            (label(&part.benchmark, it).into(), format!("{:?}", part.verdict).to_lowercase());
        vec![
            name,
            calls(part),
            change(part.ratio),
            units::time(part.baseline_ns),
            signed(part.lost_ns),
            verdict,
        ]
    };
    let shown = if everything { all.len() } else { all.len().min(MOST_ROWS) };
    let rows = all[..shown].iter().map(row).collect_vec();
    (!rows.is_empty()).then(|| {
        let leads = all.iter().map(|part| Some(lead(&part.benchmark, it))).collect();
        Table { rows, leads, lesser: vec![1, 3], omitted: all.len() - shown, ..Table::default() }
            .with(Column::Text, [&*format!("GPU work by {noun}")])
            .with(Column::Figure, ["entries", "per entry", "before, per run", "lost, per run", "verdict"])
    })
}

/// Each total is the sum of the rows above it, and `kernel_time` that of the kernels among them.
fn account_rows(it: &Attribution, busy: Total, everything: bool) -> Vec<(Option<Lead>, Vec<String>)> {
    let by_size = it.account.iter().sorted_by(|a, b| b.lost_ns.abs().total_cmp(&a.lost_ns.abs()));
    let mut shown = by_size
        .filter(|entry| {
            entry.loss != Loss::Overlap
                || entry.baseline_ns.abs().max(entry.lost_ns.abs()) > 1e-6 * busy.baseline_ns
        })
        .collect_vec();
    let rest =
        shown.split_off(if everything || shown.len() <= MOST_ROWS + 1 { shown.len() } else { MOST_ROWS });
    shown.sort_by(|a, b| b.lost_ns.total_cmp(&a.lost_ns));
    let row = |name: String, before: f64, lost: f64, verdict: Option<Verdict>| {
        let before = if before == 0.0 { String::new() } else { signed(before).replace('+', "") };
        let verdict = verdict.map(|it| format!("{it:?}").to_lowercase()).unwrap_or_default();
        (None, vec![name, String::new(), String::new(), before, signed(lost), verdict])
    };
    let of_entry = |entry: &&Entry| {
        let (name, part) = match &entry.loss {
            Loss::Speed { benchmark } | Loss::Copies { benchmark } => {
                (label(benchmark, it).into(), share(benchmark, it))
            }
            Loss::Launches { benchmark } => {
                (format!("{}: launches", label(benchmark, it)), share(benchmark, it))
            }
            Loss::Replaced { old, new } => {
                let side = |all: &[String]| match all {
                    [one] => label(one, it).to_owned(),
                    _ => count(all.len(), "kernel"),
                };
                (format!("{} → {}", side(old), side(new)), None)
            }
            Loss::Overlap => ("overlap".into(), None),
        };
        let is_of_launches = matches!(entry.loss, Loss::Launches { .. });
        let timed = part.filter(|_| !is_of_launches);
        let (_, mut row) = row(name, entry.baseline_ns, entry.lost_ns, timed.map(|part| part.verdict));
        row[1] = part.map(calls).unwrap_or_default();
        row[2] = timed.map(|part| change(part.ratio)).unwrap_or_default();
        (part.map(|part| lead(&part.benchmark, it)), row)
    };
    let sum = |read: fn(&Entry) -> f64| rest.iter().map(|entry| read(entry)).sum();
    let rest = (!rest.is_empty())
        .then(|| row(format!("{} more", rest.len()), sum(|it| it.baseline_ns), sum(|it| it.lost_ns), None));
    let total = |name: Metric, total: Total| {
        let lead = Lead { metric: Some(name.to_string()), ..lead(&it.program, it) };
        (Some(lead), row(format!("= {name}"), total.baseline_ns, total.lost_ns, Some(total.verdict)).1)
    };
    let idle = |span: Total| {
        row("idle".into(), span.baseline_ns - busy.baseline_ns, span.lost_ns - busy.lost_ns, None)
    };
    let totals = [total(Metric::GpuTime, busy)]
        .into_iter()
        .chain(it.span.into_iter().flat_map(|span| [idle(span), total(Metric::Span, span)]))
        .chain(it.kernel_time.map(|kernels| total(Metric::KernelTime, kernels)));
    shown.iter().map(of_entry).chain(rest).chain(totals).collect()
}

fn signed(ns: f64) -> String {
    if ns.abs() < 0.5 {
        "0".into()
    } else {
        format!("{}{}", if ns < 0.0 { "-" } else { "+" }, units::time(ns.abs()))
    }
}
