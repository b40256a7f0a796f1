//! The rules that recognise a likely cause in a whole build.

use model::code::matching::View;
use model::cuda::{Arch, Target, known_archs};
use model::quantity::some_of;

use super::{CellBinary, Sign};
use crate::explain::advice::Advice;
use crate::explain::findings::CauseKind;

/// The likely reasons why the whole `bad` build is slower than the `good` one, such as `-G`, which
/// `explain` reports as causes. If a `view` is given, its `old` is the machine code that `good` has
/// for its GPU, and its `new` is that of `bad`.
pub(crate) fn in_build(good: CellBinary, bad: CellBinary, view: Option<View>) -> Vec<Sign> {
    let mut signs = Vec::new();
    if bad.binary.debug && !good.binary.debug {
        signs.push(Sign::new(
            CauseKind::Debug,
            "-G is on (the device code holds debug information, and is not optimised)".into(),
            "-G is off".into(),
            Advice::Look("For source lines alone, -lineinfo is enough.".into()),
        ));
    }
    if let Some(view) = view {
        signs.extend(no_machine_code(bad, view));
    }
    if bad.binary.device_runtime && !good.binary.device_runtime {
        let worse = "the device runtime got linked \
                     (its kernels are in the binary, and slow the first launch)";
        signs.push(Sign::new(
            CauseKind::DeviceRuntime,
            worse.into(),
            "the device runtime is no longer linked".into(),
            Advice::Look(
                "Look for launches or CUDA calls in device code, \
                 which -rdc=true switches on in Thrust and CUB."
                    .into(),
            ),
        ));
    }
    signs.extend(other_host_compiler(good, bad));
    signs
}

/// Reports as a likely cause of a slowdown that `bad` has device code but, unlike the good build,
/// no machine code for the view's GPU. The driver must then compile its PTX, if it can run at all.
fn no_machine_code(bad: CellBinary, view: View) -> Option<Sign> {
    let gpu = view.gpu;
    let targets = &bad.binary.targets;
    if view.old.is_none() || view.new.is_some() || targets.is_empty() {
        return None;
    }
    let has_usable_ptx = targets
        .iter()
        .any(|target| matches!(target, Target::Ptx(sm) if *sm <= gpu.sm));
    let outcome = if has_usable_ptx {
        "the driver compiles PTX"
    } else {
        "it cannot run there"
    };
    let mut sign = Sign::new(
        CauseKind::NoMachineCode,
        format!(
            "there is no machine code for {gpu}, so {outcome} (it holds {})",
            some_of(targets)
        ),
        format!("there is machine code for {gpu}, so the driver need not compile PTX"),
        Advice::Look(format!("That takes a toolkit that knows {gpu}.")),
    );
    if may_know_the_gpu(bad, gpu) {
        let flag = format!("-gencode=arch=compute_{sm},code=sm_{sm}", sm = gpu.sm);
        sign.advice = Advice::Flag {
            flag,
            reason: "Build for this GPU",
        };
    }
    Some(sign)
}

/// Whether a build's toolkit may be able to make machine code for the GPU. It is not if its release
/// is known to lack the GPU, or if it was planned to make only PTX. Advice to add `-gencode` would
/// be of no use there.
fn may_know_the_gpu(build: CellBinary, gpu: Arch) -> bool {
    let Some(toolchain) = build.cell.and_then(|cell| cell.toolchain.as_ref()) else {
        return true;
    };
    if known_archs(toolchain.compiler).is_some_and(|archs| !archs.contains(&gpu.sm)) {
        return false;
    }
    toolchain
        .targets
        .iter()
        .any(|target| matches!(target, Target::MachineCode(_)))
}

/// Reports that the two builds were made with different host compilers, which can move times on the
/// host whatever nvcc did.
fn other_host_compiler(good: CellBinary, bad: CellBinary) -> Option<Sign> {
    // The plan is surer than the signatures in a binary, which linked libraries add to.
    let (of_good, of_bad) = match (planned_host_compiler(good), planned_host_compiler(bad)) {
        (Some(of_good), Some(of_bad)) => (of_good, of_bad),
        _ => (
            good.binary.host_compiler.as_ref()?,
            bad.binary.host_compiler.as_ref()?,
        ),
    };
    if of_good == of_bad {
        return None;
    }
    // The first text is for a cell that got slower, and the second for one that got faster.
    Some(Sign::new(
        CauseKind::HostCompiler,
        format!("the host compiler differs ({of_good} → {of_bad})"),
        format!("the host compiler differs ({of_bad} → {of_good})"),
        Advice::Look("One host_compiler for both cells would rule that out.".into()),
    ))
}

/// The host compiler that cuda-compare chose for a build's cell, by which to tell whether two cells
/// used different ones. It is `None` if the cell's own flags choose another.
fn planned_host_compiler<'a>(build: CellBinary<'a>) -> Option<&'a String> {
    let cell = build.cell?;
    if cell
        .flags
        .iter()
        .any(|flag| flag.contains("-ccbin") || flag.contains("compiler-bindir"))
    {
        return None;
    }
    Some(&cell.toolchain.as_ref()?.host_compiler)
}
