//! The rules that recognise a likely cause in two versions of a kernel, or of a build.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::cell::Cell;
use model::code::matching::View;
use model::code::mix::{CALL, DOUBLE, FLOAT};
use model::code::{Binary, Figures, Kernel, names};
use model::cuda::Target;
use model::quantity::some_of;

use super::findings::Kind;
use super::occupancy::{Occupancy, Resource};

/// Functions that are never inlined, or that run only for rare inputs.
const EXPECTED_CALLEES: [&str; 9] = [
    "slowpath",
    "mediumpath",
    "vprintf",
    "__assertfail",
    "__cuda_syscall",
    "__cudaCDP",
    "cnprt",
    "cudaLaunchDevice",
    "cudaGetParameterBuffer",
];
/// Occupancy, or the mean width of loads, must fall to this share to count.
const NOTABLE_FALL: f64 = 0.8;

/// A sign that code is worse than other code.
pub struct Sign {
    pub kind: Kind,
    /// As told where the cell has it, and where the baseline has it.
    pub worse: String,
    pub better: String,
    pub advice: String,
    pub try_flags: Vec<String>,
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
        Self { kind, worse, better, advice: advice.into(), try_flags: Vec::new() }
    }

    fn or_try(self, flag: Option<String>, purpose: &str) -> Self {
        let Some(flag) = flag else { return self };
        Self { advice: format!("{purpose}: --try={flag} tests that."), try_flags: vec![flag], ..self }
    }
}

pub fn in_kernel(good: Compiled, bad: Compiled, block_is_assumed: bool) -> Vec<Sign> {
    let (before, after) = (&good.kernel.figures, &bad.kernel.figures);
    let signs = [
        lost_inlining(good.kernel, bad),
        spills(before, bad),
        double_arithmetic(before, after),
        occupancy(good, bad, block_is_assumed),
        narrow_loads(before, after, "global", &["global", "generic"]).or(narrow_loads(
            before,
            after,
            "shared",
            &["shared"],
        )),
    ];
    signs.into_iter().flatten().collect()
}

fn lost_inlining(good: &Kernel, bad: Compiled) -> Option<Sign> {
    let is_expected = |callee: &str| EXPECTED_CALLEES.iter().any(|part| callee.contains(part));
    let called = bad.kernel.callees.iter().filter(|it| !good.callees.contains(it) && !is_expected(it));
    // Users' functions first, then the compiler's own.
    let called =
        called.map(|it| names::short(it)).unique().sorted_by_key(|it| it.starts_with("__")).collect_vec();
    let (few, many) = (good.figures.mix.total(CALL), bad.kernel.figures.mix.total(CALL));
    if called.is_empty() || many <= few {
        return None;
    }
    let (verb, called) = (if called.len() == 1 { "is" } else { "are" }, some_of(called));
    let (low, high) = (good.figures.registers, bad.kernel.figures.registers);
    let sign = Sign::new(
        Kind::LostInlining,
        format!("{called} {verb} no longer inlined (calls {few} → {many}, registers {low} → {high})"),
        format!("{called} {verb} now inlined (calls {many} → {few}, registers {high} → {low})"),
        "Try __forceinline__, with the definition in a header.",
    );
    let flag = bad.built.binary.separately_compiled.then(|| "-dlto".into());
    Some(sign.or_try(flag, "Link-time optimisation can inline across files"))
}

/// The figures that show more spilling in `new`, if they do.
pub fn spill_growth(old: &Figures, new: &Figures) -> Option<String> {
    let stores = |figures: &Figures| figures.mix.total("store.local");
    let grew = match (old.spill_bytes, new.spill_bytes) {
        (Some(old), Some(new)) => new > old,
        (_, Some(0)) => false,
        _ => stores(new) > stores(old) && new.stack_bytes > old.stack_bytes,
    };
    grew.then(|| spill_figures(old, new))
}

fn spill_figures(old: &Figures, new: &Figures) -> String {
    match old.spill_bytes.zip(new.spill_bytes) {
        Some((old, new)) => format!("spill stores {old} → {new} bytes"),
        None => {
            let [old, new] = [old, new].map(|figures| figures.mix.total("store.local"));
            format!("stores to the stack {old} → {new}, which may also be arrays")
        }
    }
}

fn spills(good: &Figures, bad: Compiled) -> Option<Sign> {
    let figures = &bad.kernel.figures;
    let growth = spill_growth(good, figures)?;
    let word = if good.spill_bytes == Some(0) { "appeared" } else { "grew" };
    let sign = Sign::new(
        Kind::Spills,
        format!("spills {word} ({growth}, at {} registers)", figures.registers),
        format!("it spills less ({})", spill_figures(figures, good)),
        "Try looser __launch_bounds__, or less unrolling.",
    );
    let is_capped =
        bad.built.cell.is_some_and(|cell| cell.flags.iter().any(|flag| flag.contains("maxrregcount")));
    Some(sign.or_try(is_capped.then(|| "-maxrregcount=255".into()), "The cap on registers may be too low"))
}

fn double_arithmetic(good: &Figures, bad: &Figures) -> Option<Sign> {
    let (few, many) = (good.mix.total(DOUBLE), bad.mix.total(DOUBLE));
    // Unrolling multiplies the doubles of a kernel that means to use them, but removes no floats.
    let crept = many > 2 * few && (few == 0 || bad.mix.total(FLOAT) < good.mix.total(FLOAT));
    crept.then(|| {
        Sign::new(
            Kind::DoubleArithmetic,
            format!("double arithmetic crept in ({few} → {many} instructions)"),
            format!("there is less double arithmetic ({many} → {few} instructions)"),
            "Look for a literal without its f, or a math function that takes a double.",
        )
    })
}

fn occupancy(good: Compiled, bad: Compiled, block_is_assumed: bool) -> Option<Sign> {
    let (high, low) = good.occupancy.zip(bad.occupancy)?;
    if low.warps >= high.warps || f64::from(low.warps) > NOTABLE_FALL * f64::from(high.warps) {
        return None;
    }
    let (before, after) = (&good.kernel.figures, &bad.kernel.figures);
    let by_registers = low.limited_by == Resource::Registers;
    let (resource, less, more) = match by_registers {
        true => ("registers", before.registers, after.registers),
        false => ("bytes of shared memory", before.shared_bytes, after.shared_bytes),
    };
    let assumed = if block_is_assumed { "assuming" } else { "in" };
    let told = |verb: &str, [from, to]: [u32; 2], [was, is]: [Occupancy; 2]| {
        format!(
            "occupancy {verb} ({resource} {from} → {to}, so {} → {} of {} warps fit, {assumed} blocks of {})",
            was.warps, is.warps, is.most_warps, is.threads
        )
    };
    let sign = Sign::new(
        Kind::Occupancy,
        told("fell", [less, more], [high, low]),
        told("rose", [more, less], [low, high]),
        "Try less shared memory for each block.",
    );
    // Registers are granted in eights, so the rest of the baseline's eight are free.
    let flag = by_registers.then(|| format!("-maxrregcount={}", less.clamp(24, 248).next_multiple_of(8)));
    Some(sign.or_try(flag, "Cap the registers with __launch_bounds__ or a flag"))
}

fn narrow_loads(good: &Figures, bad: &Figures, memory: &str, spaces: &[&str]) -> Option<Sign> {
    let (wide, narrow) = (good.mix.load_widths(spaces), bad.mix.load_widths(spaces));
    let (&widest, &were) = wide.last_key_value()?;
    let count = |loads: &BTreeMap<u32, u64>| loads.values().sum::<u64>();
    let mean = |loads: &BTreeMap<u32, u64>| {
        loads.iter().map(|(bits, times)| f64::from(*bits) * *times as f64).sum::<f64>() / count(loads) as f64
    };
    let are: u64 = narrow.range(widest..).map(|(_, times)| times).sum();
    let split = are < were && count(&narrow) > count(&wide) && mean(&narrow) <= NOTABLE_FALL * mean(&wide);
    let shown = |loads: &BTreeMap<u32, u64>| {
        loads.iter().rev().map(|(bits, times)| format!("{times} × {bits}")).join(" + ")
    };
    split.then(|| {
        Sign::new(
            Kind::NarrowLoads,
            format!("{memory} loads lost their width ({} → {} bits)", shown(&wide), shown(&narrow)),
            format!("{memory} loads got wider ({} → {} bits)", shown(&narrow), shown(&wide)),
            "Try alignas on the type, or load through a vector type such as float4.",
        )
    })
}

/// `view.old` is `good`'s machine code, and `view.new` is `bad`'s.
pub fn in_build(good: Built, bad: Built, view: Option<View>) -> Vec<Sign> {
    let debug = (bad.binary.debug && !good.binary.debug).then(|| {
        let worse = "-G is on (the device code holds debug information, and is not optimised)";
        Sign::new(Kind::Debug, worse.into(), "-G is off".into(), "Try -lineinfo in its place.")
    });
    let device_runtime = (bad.binary.device_runtime && !good.binary.device_runtime).then(|| {
        Sign::new(
            Kind::DeviceRuntime,
            "the device runtime got linked (its kernels are in the binary, and slow the first launch)".into(),
            "the device runtime is no longer linked".into(),
            "Look for launches or CUDA calls in device code, which -rdc=true switches on in Thrust and CUB.",
        )
    });
    let no_machine_code = view.and_then(|view| no_machine_code(bad, view));
    [debug, no_machine_code, device_runtime, host_compiler(good, bad)].into_iter().flatten().collect()
}

fn no_machine_code(bad: Built, View { gpu, old, new }: View) -> Option<Sign> {
    if old.is_none() || new.is_some() || bad.binary.targets.is_empty() {
        return None;
    }
    let targets = &bad.binary.targets;
    let has_ptx = targets.iter().any(|target| matches!(target, Target::Ptx(sm) if *sm <= gpu.sm));
    let outcome = if has_ptx { "the driver compiles PTX" } else { "it cannot run there" };
    let sign = Sign::new(
        Kind::NoMachineCode,
        format!(
            "there is no machine code for {gpu}, so {outcome} (it holds {})",
            some_of(targets.iter().map(ToString::to_string))
        ),
        format!("there is machine code for {gpu}, so the driver need not compile PTX"),
        &format!("Try a toolkit that knows {gpu}."),
    );
    let toolchain = bad.cell.and_then(|cell| cell.toolchain.as_ref());
    let can =
        toolchain.is_none_or(|it| it.targets.iter().any(|target| matches!(target, Target::MachineCode(_))));
    Some(
        sign.or_try(
            can.then(|| format!("-gencode=arch=compute_{},code=sm_{0}", gpu.sm)),
            "Build for this GPU",
        ),
    )
}

fn host_compiler(good: Built, bad: Built) -> Option<Sign> {
    let planned = |built: Built| Some(built.cell?.toolchain.as_ref()?.host_compiler.clone());
    // Flags can overrule the plan. Otherwise the plan is surer than signatures, which libraries add to.
    let names_its_own = |built: &Built| {
        built.cell.is_some_and(|cell| {
            cell.flags.iter().any(|it| it.contains("-ccbin") || it.contains("compiler-bindir"))
        })
    };
    let signed = good.binary.host_compiler.clone().zip(bad.binary.host_compiler.clone());
    let (one, other) =
        planned(good).zip(planned(bad)).filter(|_| ![good, bad].iter().any(names_its_own)).or(signed)?;
    (one != other).then(|| {
        Sign::new(
            Kind::HostCompiler,
            format!("the host compiler differs ({one} → {other})"),
            format!("the host compiler differs ({other} → {one})"),
            "Try one host_compiler for both cells.",
        )
    })
}
