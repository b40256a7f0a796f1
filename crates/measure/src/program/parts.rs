//! Records what lies within a program as benchmarks of their own: its kernels, copies, calls and
//! ranges, and the benchmarks that a suite reports.

use std::cmp::Reverse;
use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use model::bundle::BuiltProgram;
use model::cell::{CellId, Participant};
use model::code::names;
use model::metric::Metric;
use model::result::{Benchmark, Block, KernelShape, NANOSECONDS, Part, PartKind, Run, Shape};

use super::launcher::Finished;
use super::trace::{PartKey, Sum, Total, Trace};
use crate::round::ByParticipant;

/// How many of a kernel's shapes get verdicts of their own. They are those that run longest.
const JUDGED_SHAPES: usize = 8;
/// A kernel is one of an operator's main ones if it has at least one part in this many of its time.
const MAIN_KERNEL_PARTS: u64 = 20;
/// The tracer's names for the copies whose speed rests on the host.
const COPIES_WITH_HOST: [&str; 2] = ["host to device", "device to host"];

/// Finds the benchmark of each part of one program, and makes it on first sight.
struct PartIndex<'a> {
    run: &'a mut Run,
    program: &'a str,
    /// How often a run repeats its work. A part's calls and time are stored for one repeat.
    repeats: u64,
    /// The index of each part's benchmark in `run`.
    indices: HashMap<PartKey, usize>,
}

/// What each participant's trace has for one part, in the participants' order.
struct PartTotals<'a> {
    by_participant: Vec<(&'a Participant, &'a Total)>,
    /// The total that the others are set against: the baseline's, or else the first.
    reference: &'a Total,
}

/// What one participant spent on a part in one run.
struct PartTime<'a> {
    participant: &'a Participant,
    sum: Sum,
    /// The time of one launch or call.
    each_ns: f64,
}

/// Adds one round's traces to the benchmarks of the program's parts (its kernels, copies, API
/// calls, NVTX ranges and operators), so that each gets a verdict of its own. Their times are per
/// launch or call, which holds even where a program decides how many to make.
pub fn add_traces(
    run: &mut Run,
    program: &BuiltProgram,
    traces: &ByParticipant<Trace>,
    baseline: &Participant,
) {
    let keys = traces
        .values()
        .flat_map(|trace| trace.totals.keys())
        .sorted()
        .dedup()
        .collect_vec();
    let kernels = keys.iter().filter(|key| key.kind == PartKind::Kernel);
    let kernel_labels = names::distinct(kernels.map(|key| &key.name));

    let is_first_round = run.rounds == 0;
    let mut index = PartIndex::new(run, program);
    for &key in &keys {
        let name = &key.name;
        let label = match key.kind {
            PartKind::Copy => format!("copy/{name}"),
            PartKind::Call => format!("api/{name}"),
            PartKind::Range => format!("range/{name}"),
            // The only shapes with totals of their own are the sizes of a growing operator.
            PartKind::Operator | PartKind::Shape => format!("op/{name}"),
            _ => kernel_labels[name].clone(),
        };
        let totals = PartTotals::of(key, traces, baseline);
        let benchmark = index.add_times(key, &label, &totals.times());
        totals.describe_launches(benchmark);
        if matches!(key.kind, PartKind::Operator | PartKind::Shape) {
            // An operator that only copies is as noisy as a copy, and so does not gate either.
            benchmark.informs =
                (is_first_round || benchmark.informs) && totals.only_copy_with_host();
        }
        if key.kind == PartKind::Kernel {
            index.add_shapes(name, &label, &totals);
        }
    }
    // Kernels that take too little of the program's time are marked, so as not to fail the gate.
    run.find_minor_kernels(&program.name);
}

/// Adds the benchmarks that the program timed itself, and wrote to its file of results in each
/// untraced run. Each becomes a benchmark within the program, with a verdict of its own.
pub fn add_results(run: &mut Run, program: &BuiltProgram, plain_runs: &ByParticipant<Finished>) {
    let round = run.rounds + 1;
    let mut index = PartIndex::new(run, program);
    let mut times_by_metric: IndexMap<(&str, &str), IndexMap<_, Vec<f64>>> = IndexMap::new();
    for (participant, finished) in plain_runs {
        let of_each_repeat = finished.results.iter();
        for (name, outcome) in of_each_repeat.flat_map(|results| &results.benchmarks) {
            match outcome {
                Ok(metrics) => {
                    for (metric, time) in metrics {
                        let times = times_by_metric.entry((name, metric)).or_default();
                        times.entry(participant).or_default().push(time.ns);
                    }
                }
                Err(problem) => {
                    let problems = &mut index.reported(name).problems;
                    problems.insert(participant.cell.clone(), problem.clone());
                }
            }
        }
    }
    for ((name, metric), times) in times_by_metric {
        let series = index.reported(name).series(metric.into(), NANOSECONDS);
        series.add(Block::of(round, times));
    }
}

impl<'a> PartIndex<'a> {
    /// Indexes the benchmarks that `run` has already for the parts of `program`, such as its
    /// kernels, so that a later round adds to the same ones.
    fn new(run: &'a mut Run, program: &'a BuiltProgram) -> Self {
        let mut indices = HashMap::new();
        for (index, benchmark) in run.benchmarks.values().enumerate() {
            if let Some(part) = &benchmark.part
                && part.program == program.name
            {
                indices.insert(PartKey::new(part.kind, &part.name), index);
            }
        }
        Self {
            run,
            program: &program.name,
            repeats: program.repeats().into(),
            indices,
        }
    }

    /// The benchmark that collects the times of one part of the program, such as a kernel or a
    /// copy. If it is new, it is named `label` within the program.
    fn benchmark(&mut self, key: &PartKey, label: &str) -> &mut Benchmark {
        if !self.indices.contains_key(key) {
            let benchmark = Benchmark {
                part: Some(Part::new(self.program, key.kind, &key.name)),
                // A call's time is mostly that of the kernels that it waits for, and a copy's rests
                // on the host. So neither gates.
                informs: matches!(key.kind, PartKind::Copy | PartKind::Call),
                ..Benchmark::default()
            };
            let name = self.unused_name(label);
            let (index, _) = self.run.benchmarks.insert_full(name, benchmark);
            self.indices.insert(key.clone(), index);
        }
        &mut self.run.benchmarks[self.indices[key]]
    }

    /// The benchmark for one that the program reports under `name` in its file of results.
    fn reported(&mut self, name: &str) -> &mut Benchmark {
        self.benchmark(&PartKey::new(PartKind::Reported, name), name)
    }

    /// The name `PROGRAM/LABEL` for a new benchmark, with a number after it if it is taken.
    fn unused_name(&self, label: &str) -> String {
        let plain = format!("{}/{label}", self.program);
        let mut name = plain.clone();
        let mut number = 1;
        while self.run.benchmarks.contains_key(&name) {
            number += 1;
            name = format!("{plain} #{number}");
        }
        name
    }

    /// Adds one round's times and counts to the benchmark of one part of the program, such as a
    /// kernel, and returns that benchmark. The time of one call is what is judged, and the totals
    /// show how much the part matters. A new benchmark is named `label` within the program.
    fn add_times(&mut self, key: &PartKey, label: &str, times: &[PartTime]) -> &mut Benchmark {
        let round = self.run.rounds + 1;
        let repeats = self.repeats;
        let benchmark = self.benchmark(key, label);
        let metric = match key.kind {
            PartKind::Call => Metric::RoundTrip,
            _ => Metric::Device,
        };
        // A block would drop a time of zero.
        let values = times
            .iter()
            .map(|time| (time.participant, vec![time.each_ns.max(1.0)]));
        benchmark
            .series(metric, NANOSECONDS)
            .add(Block::of(round, values));
        if let Some(part) = &mut benchmark.part {
            for time in times {
                let calls = part.calls.entry(time.participant.clone());
                calls.or_default().push(time.sum.count.div_ceil(repeats));
                let nanoseconds = part.nanoseconds.entry(time.participant.clone());
                nanoseconds
                    .or_default()
                    .push(time.sum.nanoseconds / repeats);
            }
        }
        benchmark
    }

    /// Adds one round's times to the benchmarks of a kernel's longest-running shapes (sizes of grid
    /// and block), if it has several, so that each gets its own verdict. They are chosen in the
    /// first round, so that shapes that come and go at random get no rows. `label` is the kernel's
    /// own name within the program.
    fn add_shapes(&mut self, kernel: &str, label: &str, totals: &PartTotals) {
        let is_choosing = self.run.rounds == 0 && totals.has_several_shapes();
        let shapes = totals.reference.shapes.iter();
        let longest_first = shapes.sorted_by_key(|(_, sum)| Reverse(sum.nanoseconds));
        for (rank, (shape, _)) in longest_first.enumerate() {
            let key = PartKey::new(PartKind::Shape, format!("{kernel} {shape}"));
            let is_chosen_now = is_choosing && rank < JUDGED_SHAPES;
            if !is_chosen_now && !self.indices.contains_key(&key) {
                continue;
            }
            let times = totals.times_in_shape(shape);
            let benchmark = self.add_times(&key, &format!("{label}/{shape}"), &times);
            if let Some(part) = &mut benchmark.part {
                part.shape = Some(KernelShape {
                    kernel: kernel.into(),
                    shape: shape.clone(),
                });
            }
        }
    }
}

impl<'a> PartTotals<'a> {
    /// Gathers what each participant's trace has for one part of the program, such as a kernel, so
    /// that they can be set against the baseline's. At least one of the traces must have it.
    fn of(key: &PartKey, traces: &'a ByParticipant<Trace>, baseline: &Participant) -> Self {
        let by_participant = traces
            .iter()
            .filter_map(|(participant, trace)| Some((participant, trace.totals.get(key)?)))
            .collect_vec();
        let &(_, reference) = by_participant
            .iter()
            .find(|(participant, _)| *participant == baseline)
            .unwrap_or(&by_participant[0]);
        Self {
            by_participant,
            reference,
        }
    }

    /// Whether any participant launched the part in more than one shape.
    fn has_several_shapes(&self) -> bool {
        self.by_participant
            .iter()
            .any(|(_, total)| total.shapes.len() > 1)
    }

    /// Whether the part is an operator that, in every participant, only copies to or from the host.
    fn only_copy_with_host(&self) -> bool {
        self.by_participant.iter().all(|(_, total)| {
            let is_such_a_copy = |name: &String| COPIES_WITH_HOST.contains(&name.as_str());
            !total.kernels.is_empty() && total.kernels.keys().all(is_such_a_copy)
        })
    }

    /// What each participant (a cell, or the control run) spent on this part of the program, such
    /// as a kernel. The time of one launch is worked out for the baseline's mix of launch sizes, so
    /// that another mix is not taken for another speed.
    fn times(&self) -> Vec<PartTime<'a>> {
        let mut times = Vec::new();
        for &(participant, total) in &self.by_participant {
            times.push(PartTime {
                participant,
                sum: total.sum(),
                each_ns: each_ns_in_mix_of(self.reference, total),
            });
        }
        times
    }

    /// What each participant spent on this kernel's launches of one shape (size of grid and block),
    /// for that shape's own verdict. One that made no such launch is left out.
    fn times_in_shape(&self, shape: &Shape) -> Vec<PartTime<'a>> {
        let mut times = Vec::new();
        for &(participant, total) in &self.by_participant {
            if let Some(&sum) = total.shapes.get(shape) {
                times.push(PartTime {
                    participant,
                    sum,
                    each_ns: sum.each_ns(),
                });
            }
        }
        times
    }

    /// Records in the benchmark of a kernel or an operator how it was launched, and notes where the
    /// cells differ in that, since other launches may explain another time.
    fn describe_launches(&self, benchmark: &mut Benchmark) {
        let mut launches = std::mem::take(&mut benchmark.launches);
        for (_, total) in &self.by_participant {
            launches.extend(total.launch.clone());
        }
        benchmark.launches = launches.into_iter().unique().collect();
        if let Some(note) = self.note_on_other_shape() {
            benchmark.note(note);
        }
        for (participant, total) in &self.by_participant {
            add_main_kernels(benchmark, &participant.cell, total);
        }
    }

    /// A note for the report if the reference, usually the baseline, always launches this kernel in
    /// one size of grid and block, and some cell always in another. Their times are then of
    /// different launches.
    fn note_on_other_shape(&self) -> Option<String> {
        let usual = self.reference.only_shape()?;
        for (participant, total) in &self.by_participant {
            if let Some(own) = total.only_shape()
                && own != usual
            {
                let cell = &participant.cell;
                return Some(format!("{cell} launches it as {own}, and not as {usual}"));
            }
        }
        None
    }
}

/// For a framework's operator, such as `aten::mm`, records the kernels that take most of its time
/// in a cell's first run, longest first, so that a change of kernels between cells can be seen. If
/// a later run of the cell lacks one of them, it notes that autotuning varies.
fn add_main_kernels(benchmark: &mut Benchmark, cell: &CellId, total: &Total) {
    let Some(part) = &mut benchmark.part else {
        return;
    };
    if total.kernels.is_empty() {
        return;
    }
    let main = part
        .kernels
        .entry(cell.clone())
        .or_insert_with(|| main_kernels(total));
    if !main.iter().all(|name| total.kernels.contains_key(name)) {
        benchmark.note(format!(
            "autotuning picks different kernels between runs of {cell}"
        ));
    }
}

/// The names of the kernels that take at least a twentieth of the time of a framework's operator,
/// such as `aten::mm`, longest first. A report shows where cells differ in them.
fn main_kernels(operator: &Total) -> Vec<String> {
    let whole_ns = operator.sum().nanoseconds;
    operator
        .kernels
        .iter()
        .filter(|(_, nanoseconds)| MAIN_KERNEL_PARTS * **nanoseconds >= whole_ns)
        .sorted_by_key(|(_, nanoseconds)| Reverse(**nanoseconds))
        .map(|(name, _)| name.clone())
        .collect()
}

/// The time per launch that `total` would have with the launches of `reference`, so that another
/// mix of shapes is not taken for another speed.
///
/// If the shapes that both have are no more than half of the reference's time, `total` is taken as
/// the same work cut up anew. Its whole time is then spread over the reference's launches.
fn each_ns_in_mix_of(reference: &Total, total: &Total) -> f64 {
    // These are the reference's launches in the common shapes, at its own speed and at the other's.
    let mut at_reference_speed = 0.0;
    let mut at_own_speed = 0.0;
    for (shape, in_reference) in &reference.shapes {
        if let Some(own) = total.shapes.get(shape) {
            at_reference_speed += in_reference.nanoseconds as f64;
            at_own_speed += in_reference.count as f64 * own.each_ns();
        }
    }
    let whole = reference.sum();
    if 2.0 * at_reference_speed > whole.nanoseconds as f64 {
        whole.each_ns() * at_own_speed / at_reference_speed
    } else {
        total.sum().nanoseconds as f64 / whole.count as f64
    }
}
