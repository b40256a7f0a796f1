//! The rules that recognise a likely cause in a whole build.

use model::code::matching::View;
use model::cuda::Target;
use model::quantity::some_of;

use super::{Built, Sign};
use crate::explain::findings::Kind;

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
