//! Picks the finding to reproduce: the worst of those that the user's options leave.

use anyhow::Result;
use itertools::{Itertools, iproduct};
use judge::explain::KernelRow;
use judge::{Comparison, Judgement, Verdict};
use model::cell::CellId;
use model::code::names;
use model::error::{bad_input, suggest};
use model::glob::selects;
use model::metric::Metric;
use model::probes::DRIVER_LAUNCH;
use model::quantity::some_of;
use model::result::{Bisection, Part, PartKind, Record, Step};
use report::words;

use super::case::{Case, Origin, Side};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Severity {
    NoChange,
    /// Faster, or different code with no sign of harm.
    Changed,
    SuspectCode,
    Slower,
    Wrong,
    StepForTheBetter,
    StepForTheWorse,
}

/// Something that could be reproduced.
#[derive(Clone, Copy)]
struct Lead<'a> {
    name: &'a str,
    cells: [&'a CellId; 2],
    severity: Severity,
    gated: bool,
    size: f64,
    comparison: Option<&'a Comparison>,
    step: Option<(&'a Bisection, &'a Step)>,
    is_kernel: bool,
}

impl<'a> Lead<'a> {
    fn new(name: &'a str, cells: [&'a CellId; 2], severity: Severity) -> Self {
        Self {
            name,
            cells,
            severity,
            gated: false,
            size: 0.0,
            comparison: None,
            step: None,
            is_kernel: false,
        }
    }

    fn spellings(&self) -> Vec<String> {
        let of_kernel = || [names::short(self.name), names::unqualified(self.name).0];
        [self.name.to_owned()]
            .into_iter()
            .chain(self.is_kernel.then(of_kernel).into_iter().flatten())
            .collect()
    }

    fn label(&self) -> String {
        if self.is_kernel { names::short(self.name) } else { self.name.into() }
    }
}

pub fn choose<'a>(
    record: &'a Record,
    judgement: &'a Judgement,
    only: Option<&str>,
    cell: Option<&str>,
) -> Result<Case<'a>> {
    let mut leads = leads(record, judgement);
    if leads.is_empty() {
        return Err(bad_input!(
            "this result compares no two cells; make one with `cuda-compare run --toolkits OLD,NEW -o RESULT`"
        ));
    }
    if let Some(cell) = cell {
        let advice = suggest(cell, leads.iter().map(|lead| &**lead.cells[1]).unique());
        leads.retain(|lead| **lead.cells[1] == *cell);
        if leads.is_empty() {
            return Err(bad_input!("no cell named `{cell}` is compared with another; {advice}"));
        }
    }
    match only {
        Some(DRIVER_LAUNCH) => {
            return Err(bad_input!("no toolkit has a part in {DRIVER_LAUNCH}; reproduce launch/empty"));
        }
        Some(glob) => leads = named(leads, glob)?,
        None => leads.retain(|lead| lead.severity > Severity::Changed),
    }
    let rank = |lead: &Lead| (lead.severity, lead.gated, lead.size);
    leads.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    case_of(record, judgement, worst_of(&leads)?)
}

fn leads<'a>(record: &'a Record, judgement: &'a Judgement) -> Vec<Lead<'a>> {
    let mut leads = Vec::new();
    for search in &record.bisections {
        leads.extend(search.steps.iter().map(|step| of_step(record, search, step)));
    }
    leads.extend(judgement.comparisons.iter().map(of_comparison));
    for findings in &judgement.code {
        let is_suspect = |row: &KernelRow| {
            let mut causes = findings.causes.iter().filter(|it| !it.improved && it.timing.is_none());
            causes.any(|it| {
                (&it.baseline, &it.cell) == (&row.baseline, &row.cell)
                    && it.kernel.as_ref() == Some(&row.name)
            })
        };
        leads.extend(findings.kernels.iter().map(|row| of_kernel(row, is_suspect(row))));
    }
    leads.extend(iproduct!(record.contents.benchmarks(), record.design.pairs()).map(|(name, pair)| Lead {
        gated: pair.gated,
        ..Lead::new(name, [pair.baseline, pair.cell], Severity::NoChange)
    }));

    // A mix of two toolkits' stages is an experiment that nvcc alone cannot repeat.
    let is_mixed = |cell: &&CellId| {
        record.design.cell(cell).and_then(|it| it.toolchain.as_ref()).is_some_and(|it| it.ptxas.is_some())
    };
    leads.retain(|lead| lead.name != DRIVER_LAUNCH && !lead.cells.iter().any(is_mixed));
    leads
}

fn of_step<'a>(record: &Record, search: &'a Bisection, step: &'a Step) -> Lead<'a> {
    let severity = if step.worse { Severity::StepForTheWorse } else { Severity::StepForTheBetter };
    let is_figure = Metric::OF_CODE.contains(&step.metric);
    let is_timed = record.runs.iter().any(|run| run.benchmarks.contains_key(&step.benchmark));
    Lead {
        size: step.ratio.map_or(f64::MAX, |ratio| ratio.ln().abs()),
        step: Some((search, step)),
        is_kernel: is_figure && !is_timed,
        ..Lead::new(&step.benchmark, [&step.from, &step.to], severity)
    }
}

fn of_comparison(comparison: &Comparison) -> Lead<'_> {
    let severity = match comparison.verdict() {
        // A program's calls and copies only follow its kernels.
        Verdict::Slower if comparison.is_aside() => Severity::Changed,
        Verdict::Wrong => Severity::Wrong,
        Verdict::Slower => Severity::Slower,
        Verdict::Faster => Severity::Changed,
        _ => Severity::NoChange,
    };
    Lead {
        gated: comparison.gated,
        size: words::size(comparison),
        comparison: Some(comparison),
        ..Lead::new(&comparison.benchmark, [&comparison.baseline, &comparison.cell], severity)
    }
}

fn of_kernel(row: &KernelRow, is_suspect: bool) -> Lead<'_> {
    let severity = match (is_suspect, row.same_code) {
        (true, _) => Severity::SuspectCode,
        (_, false) => Severity::Changed,
        _ => Severity::NoChange,
    };
    let [old, new] = [&row.baseline_figures, &row.figures].map(|it| f64::from(it.instructions.max(1)));
    Lead {
        size: (new / old).ln().abs(),
        is_kernel: true,
        ..Lead::new(&row.name, [&row.baseline, &row.cell], severity)
    }
}

/// A name goes before a glob, and a benchmark before a kernel of the same name.
fn named<'a>(leads: Vec<Lead<'a>>, glob: &str) -> Result<Vec<Lead<'a>>> {
    let matching = |kernels: bool, exactly: bool| {
        let fits = |name: &String| if exactly { name == glob } else { selects(glob, name) };
        let of_kind = leads.iter().filter(|lead| lead.is_kernel == kernels || lead.step.is_some());
        of_kind.filter(|lead| lead.spellings().iter().any(fits)).copied().collect_vec()
    };
    let attempts =
        iproduct!([false, true], [true, false]).map(|(kernels, exactly)| matching(kernels, exactly));
    attempts.into_iter().find(|found| !found.is_empty()).ok_or_else(|| {
        let labels = leads.iter().map(Lead::label).unique().collect_vec();
        bad_input!(
            "no benchmark or kernel matches `{glob}`; {}",
            suggest(glob, labels.iter().map(String::as_str))
        )
    })
}

/// `leads` are worst first.
fn worst_of<'a>(leads: &[Lead<'a>]) -> Result<Lead<'a>> {
    let Some(worst) = leads.first() else {
        return Err(bad_input!("nothing in this result got worse; name a benchmark or a kernel with --only"));
    };
    let names = leads.iter().map(|lead| format!("`{}`", lead.label())).unique().collect_vec();
    if worst.severity == Severity::NoChange && names.len() > 1 {
        return Err(bad_input!("none of {} changed; name one with --only", some_of(names)));
    }
    // A kernel that accounts for a program's total can be reproduced without the program.
    let is_its_kernel = |it: &&Lead| {
        let is_inside = it.name.starts_with(&format!("{}/", worst.name)) && it.cells == worst.cells;
        let is_kernel = it.comparison.is_some_and(|it| it.part == Some(PartKind::Kernel));
        is_inside && is_kernel && it.severity == Severity::Slower && it.size >= worst.size / 2.0
    };
    Ok(*leads.iter().find(is_its_kernel).filter(|_| worst.severity == Severity::Slower).unwrap_or(worst))
}

fn case_of<'a>(record: &'a Record, judgement: &'a Judgement, lead: Lead<'a>) -> Result<Case<'a>> {
    let side = |role, name: &CellId| {
        let cell = record.design.cell(name);
        let cell = cell.ok_or_else(|| bad_input!("the result has no cell `{name}`; make the result again"));
        cell.map(|cell| Side { role, cell })
    };
    let sides = [side("before", lead.cells[0])?, side("after", lead.cells[1])?];

    let of_lead = judgement.comparisons.iter().filter(|it| {
        it.benchmark == lead.name && [&it.baseline, &it.cell] == lead.cells && it.metric.is_some()
    });
    let first = lead.comparison.or(of_lead.clone().next());
    let gpu = first.and_then(|it| it.gpu.as_ref());
    let leading_metric = lead.step.map(|(_, step)| &step.metric).or(first.and_then(|it| it.metric.as_ref()));
    let comparisons = of_lead.filter(|it| it.gpu.as_ref() == gpu);
    let comparisons = comparisons.sorted_by_key(|it| it.metric.as_ref() != leading_metric).collect_vec();
    // A GPU's label is its model, with a number where there are several.
    let run = record.runs.iter().rev().max_by_key(|run| {
        let model =
            run.gpu.as_ref().map(|it| &it.name).filter(|it| gpu.is_some_and(|gpu| gpu.starts_with(*it)));
        model.map(String::len)
    });
    let subject = subject_of(record, &lead)?;
    Ok(Case { record, name: lead.name, subject, sides, comparisons, step: lead.step, run })
}

fn subject_of<'a>(record: &'a Record, lead: &Lead<'a>) -> Result<Origin<'a>> {
    if lead.step.is_some_and(|(search, _)| search.metric == Metric::Command) {
        return Ok(Origin::Command);
    }
    let contents = &record.contents;
    let kernel = lead.is_kernel.then_some(lead.name);
    let holder = kernel.and_then(|kernel| {
        let mut builds = contents.code.builds.iter().filter(|build| build.cell == *lead.cells[1]);
        builds.find(|build| build.binary.kernels.iter().any(|it| it.label() == kernel)).map(|it| &it.library)
    });
    let part = record.runs.iter().find_map(|run| run.benchmarks.get(lead.name)?.part.as_ref());

    let library = contents.libraries.iter().find(|library| match holder {
        Some(name) => library.name == *name,
        None => library.benchmarks.contains_key(lead.name),
    });
    let program = contents.programs.iter().find(|program| match holder {
        Some(name) => program.cells.values().any(|it| it.binaries.contains_key(name)),
        None => program.name == part.map_or(lead.name, |part| &part.program),
    });
    let (subject, failures) = match (library, program) {
        (Some(library), _) => (Origin::Library { library, kernel }, &library.failures),
        (_, Some(program)) => {
            let traced = part.and_then(Part::kernel);
            (Origin::Program { program, kernel: kernel.or(traced) }, &program.failures)
        }
        _ => {
            return Err(bad_input!(
                "the result does not say how `{}` was built; give one from `run`, `measure` or `bisect`",
                lead.name
            ));
        }
    };
    match lead.cells.iter().find_map(|cell| failures.get_key_value(*cell)) {
        Some((cell, problem)) => Err(bad_input!(
            "{cell} has no `{}` ({}); choose another with --cell",
            lead.name,
            problem.reason()
        )),
        None => Ok(subject),
    }
}
