//! The sentence that says why a program is slower.

use itertools::Itertools;
use judge::{Attribution, Comparison, Contribution, Loss, Share, Verdict};
use model::metric::Metric;
use model::quantity::{change, some_of};
use model::result::PartKind;
use model::units;

use super::operators;
use super::parts::{
    call_counts, find_part, idle_time, quoted, signed_time, some_quoted, unsigned_change,
};
use crate::input::Report;
use crate::words;

/// An API call is named as a cause of idle time only if it grew by more than one part in this many
/// of that time.
const IDLE_TIME_PARTS: f64 = 10.0;

/// What is slower in a program, and why.
pub struct Slowdown<'a> {
    attribution: &'a Attribution,
    subject: Subject<'a>,
}

enum Subject<'a> {
    /// The whole program, with a clause on the cause if one is known.
    Total {
        metric: Metric,
        ratio: f64,
        cause: Option<String>,
    },
    /// A kernel, a range or an operator, though the program's totals are not slower.
    Part(&'a Share),
}

impl<'a> Slowdown<'a> {
    /// Finds what is slower in a program. Only the comparisons in `slower` count as slower, and the
    /// result is `None` if none of them is of this program.
    pub fn of(attribution: &'a Attribution, slower: &[&Comparison]) -> Option<Self> {
        let slower = slower
            .iter()
            .copied()
            .filter(|comparison| is_of_same_cells_and_gpu(comparison, attribution))
            .collect_vec();
        let subject = subject(attribution, &slower)?;
        Some(Self {
            attribution,
            subject,
        })
    }

    /// The whole finding in one sentence.
    pub fn sentence(&self) -> String {
        match &self.subject {
            Subject::Total {
                metric,
                ratio,
                cause,
            } => {
                let Attribution { program, cell, .. } = self.attribution;
                let cause = cause
                    .as_ref()
                    .map_or(String::new(), |cause| format!(": {cause}"));
                format!(
                    "{program} is slower in {cell} ({metric} {}){cause}.",
                    change(*ratio)
                )
            }
            Subject::Part(part) => slower_part(self.attribution, part),
        }
    }

    /// The cause alone as a sentence, for a reader who has been told the totals.
    pub fn culprit(&self) -> Option<String> {
        match &self.subject {
            Subject::Total { cause, .. } => Some(words::capitalised(cause.as_ref()?) + "."),
            Subject::Part(part) => Some(slower_part(self.attribution, part)),
        }
    }
}

/// The slowdown of the program that lost most, by its totals of GPU work.
pub fn worst_slowdown<'a>(report: &Report<'a>, slower: &[&Comparison]) -> Option<Slowdown<'a>> {
    let largest_ratio = |program: &Attribution| {
        let totals = [program.gpu_time, program.kernel_time, program.span];
        totals
            .iter()
            .flatten()
            .map(|total| total.ratio)
            .fold(0.0, f64::max)
    };
    report
        .judgement
        .programs
        .iter()
        .sorted_by(|left, right| largest_ratio(right).total_cmp(&largest_ratio(left)))
        .find_map(|program| Slowdown::of(program, slower))
}

/// Whether a comparison is of a whole program, or of something that its trace shows.
pub fn is_in_a_program(comparison: &Comparison) -> bool {
    comparison.is_total() || comparison.part.is_some_and(PartKind::is_traced)
}

/// Chooses the one finding to tell. Idle time comes first if most was lost there, then time in GPU
/// work, and wall time last.
fn subject<'a>(attribution: &'a Attribution, slower: &[&Comparison]) -> Option<Subject<'a>> {
    let ratio_of = |metric: &Metric| ratio_of_total(attribution, slower, metric);
    let total = |metric, ratio, cause| {
        Some(Subject::Total {
            metric,
            ratio,
            cause,
        })
    };

    // The span runs from the first GPU work to the last, and so includes the GPU's idle time.
    let span_ratio = ratio_of(&Metric::Span);
    if let Some(ratio) = span_ratio
        && let Some(cause) = idleness(attribution)
    {
        return total(Metric::Span, ratio, Some(cause));
    }
    for metric in [Metric::GpuTime, Metric::KernelTime] {
        if let Some(ratio) = ratio_of(&metric) {
            let cause = main_cause(attribution, &metric);
            return total(metric, ratio, cause);
        }
    }
    if let Some(part) = first_slower_part(attribution, slower) {
        return Some(Subject::Part(part));
    }
    if let Some(ratio) = span_ratio {
        return total(Metric::Span, ratio, main_cause(attribution, &Metric::Span));
    }
    total(
        Metric::Wall,
        ratio_of(&Metric::Wall)?,
        loss_outside_gpu_work(attribution),
    )
}

fn is_of_same_cells_and_gpu(comparison: &Comparison, attribution: &Attribution) -> bool {
    comparison.cell == attribution.cell
        && comparison.baseline == attribution.baseline
        && comparison.gpu == attribution.gpu
}

/// The ratio of the whole program's `metric` to the baseline's, if that is among the `comparisons`.
/// Given the slower comparisons, it tells whether the program as a whole slowed down, and by how
/// much.
fn ratio_of_total(
    attribution: &Attribution,
    comparisons: &[&Comparison],
    metric: &Metric,
) -> Option<f64> {
    let total = comparisons.iter().find(|comparison| {
        comparison.benchmark == attribution.program && comparison.metric.as_ref() == Some(metric)
    })?;
    total.ratio()
}

/// The part in `slower` that lost most time. The report names it where a part of a program is
/// slower though its total GPU time is not. One of PyTorch's operators means most to a reader, then
/// a kernel, and then an NVTX range.
fn first_slower_part<'a>(
    attribution: &'a Attribution,
    slower: &[&Comparison],
) -> Option<&'a Share> {
    let rank = |part: &Share| match part.kind {
        PartKind::Operator => Some(0),
        PartKind::Kernel | PartKind::Shape => Some(1),
        PartKind::Range => Some(2),
        _ => None,
    };
    let is_slower = |part: &Share| {
        slower
            .iter()
            .any(|comparison| comparison.benchmark == part.benchmark)
    };
    // The parts are sorted already, with the most time lost first.
    let parts = attribution.parts.iter();
    parts
        .filter(|part| rank(part).is_some() && is_slower(part))
        .min_by_key(|part| rank(part))
}

/// Says that one part of the program, such as a kernel or an NVTX range, is slower, and what that
/// costs in a run.
fn slower_part(attribution: &Attribution, part: &Share) -> String {
    format!(
        "{}'s {} is {} slower in {}, which costs {} a run.",
        attribution.program,
        quoted(&part.benchmark, attribution),
        unsigned_change(part.ratio),
        attribution.cell,
        units::time(part.baseline_ns * (part.ratio - 1.0))
    )
}

/// A clause on the GPU work that added most to the program's `metric`, if any work added to it. It
/// ends the sentence that says that the program is slower.
fn main_cause(attribution: &Attribution, metric: &Metric) -> Option<String> {
    // Libraries replace kernels freely, so it is PyTorch's operators that stay comparable.
    if let Some(clause) = operators::worst_slowdown(attribution) {
        return Some(clause);
    }
    // The account has the largest loss first. Copies are no part of the time in kernels.
    let counts_copies = *metric != Metric::KernelTime;
    let largest = attribution
        .account
        .iter()
        .find(|entry| counts_copies || !matches!(entry.loss, Loss::Copies { .. }))?;
    if largest.lost_ns > 0.0 {
        Some(describe_loss(largest, attribution))
    } else {
        None
    }
}

/// A clause that gives one cause of a program's lost GPU time, such as a slower kernel or more
/// launches. It ends the sentence that says that the program is slower.
fn describe_loss(entry: &Contribution, attribution: &Attribution) -> String {
    let lost = units::time(entry.lost_ns);
    match &entry.loss {
        Loss::Speed { benchmark } => {
            let kernel = quoted(benchmark, attribution);
            // The kernel's own row has the figure that the rest of the report gives.
            let amount = unsigned_change(match find_part(benchmark, attribution) {
                Some(part) if part.ratio > 1.0 => part.ratio,
                _ => 1.0 + entry.lost_ns / entry.baseline_ns,
            });
            format!("{kernel} is {amount} slower, which costs {lost} a run")
        }
        Loss::Launches { benchmark } => {
            let kernel = quoted(benchmark, attribution);
            match find_part(benchmark, attribution) {
                Some(part) if part.calls > part.baseline_calls => {
                    format!(
                        "{kernel} is launched more often, {} times",
                        call_counts(part)
                    )
                }
                _ => format!("{kernel} is launched at larger shapes"),
            }
        }
        Loss::Replaced { old, new } if old.is_empty() => {
            format!("it also launches {}", some_quoted(new, attribution))
        }
        Loss::Replaced { old, new } => format!(
            "{} replaced {}",
            some_quoted(new, attribution),
            some_quoted(old, attribution)
        ),
        Loss::Copies { benchmark } => {
            let copy = quoted(benchmark, attribution);
            match find_part(benchmark, attribution) {
                Some(part) if part.loses_by_more_calls() => {
                    format!(
                        "{copy} runs {} times, and takes {lost} more",
                        call_counts(part)
                    )
                }
                _ => format!("{copy} takes {lost} more"),
            }
        }
        Loss::Overlap => format!("{lost} of work no longer overlaps"),
    }
}

/// A clause on the GPU's added idle time, if the program lost more that way than in GPU work. It
/// explains a program that takes longer from its first GPU work to its last.
fn idleness(attribution: &Attribution) -> Option<String> {
    let idle_ns = idle_time(attribution).map_or(0.0, |idle| idle.lost_ns);
    if idle_ns > attribution.gpu_time?.lost_ns {
        let place = where_the_host_was(attribution, idle_ns);
        Some(format!(
            "the GPU is idle {} longer, {place}",
            units::time(idle_ns)
        ))
    } else {
        None
    }
}

/// Says where the host spent the GPU's `idle_ns` of added idle time: in the API calls that grew, if
/// they explain half of it, or else in its own code.
fn where_the_host_was(attribution: &Attribution, idle_ns: f64) -> String {
    let grown = attribution
        .parts
        .iter()
        .filter(|part| part.kind == PartKind::Call && part.lost_ns > idle_ns / IDLE_TIME_PARTS)
        // A call that only waits for the GPU says nothing of why the GPU idled.
        .filter(|call| !call.benchmark.ends_with("Synchronize"))
        .collect_vec();
    let explained_ns: f64 = grown.iter().map(|call| call.lost_ns).sum();
    if explained_ns < idle_ns / 2.0 {
        return "mostly in the host's own code".into();
    }
    let calls = grown.iter().map(|call| {
        let name = quoted(&call.benchmark, attribution);
        format!("{name} ({})", signed_time(call.lost_ns))
    });
    format!("while {} grew", some_of(calls))
}

/// A clause for a program in which only the wall time is slower. The loss is placed outside the
/// span of the GPU's work only if that span was measured and is not undecided.
fn loss_outside_gpu_work(attribution: &Attribution) -> Option<String> {
    if attribution.span?.verdict == Verdict::Undecided {
        return None;
    }
    if attribution.time_to_ready.is_some() {
        let clause = "the time is lost outside the server's GPU work, perhaps in the load itself, \
                      which runs in the cell's environment too";
        return Some(clause.into());
    }
    Some("the time is lost before its first GPU work, or after its last".into())
}
