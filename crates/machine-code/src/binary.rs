//! Reduces a linked binary to the figures of its kernels.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use model::code::mix::Mix;
use model::code::{Binary, Figures, Kernel, Region, names};
use model::cuda::Arch;
use model::files;
use rayon::prelude::*;
use regex::Regex;

use super::cubin::Symbols;
use super::dump::{self, Cuobjdump, Function, Module};
use super::embedded::{self, DEVICE_RUNTIME};
use super::fatbin::{File, Image, Kind};
use super::ptxas_log::{Log, Spills};

const SHIM_NAMESPACE: &str = "cuda_compare::detail::";
const DIGEST_DIGITS: usize = 16;

/// How nvcc 11, and later ones, name the source file inside a private symbol.
static SOURCE_FILE: LazyLock<Regex> = LazyLock::new(|| {
    let old = r"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}_[0-9]+_(\w+?)(?:_compute_[0-9]+)?_cpp1_ii";
    Regex::new(&format!(r"{old}|_[0-9a-f]{{8}}_[0-9]+_(\w+?)_(?:cu|cpp|cc)_")).expect("a valid pattern")
});

/// Reads the machine code for every architecture. `build_log` is what nvcc
/// printed under `-Xptxas=-v`, while compiling and then while linking; it may be empty.
pub fn read(cuobjdump: &Cuobjdump, binary: &Path, build_log: &str) -> Result<Binary> {
    let file = File::open(binary)?;
    let is_lto = file.images_of(Kind::Intermediate).next().is_some();
    let mut read = Binary {
        bytes: file.bytes,
        targets: embedded::targets(&file)?,
        separately_compiled: !is_lto && file.images.iter().any(|image| !image.linked),
        host_compiler: embedded::host_compiler(&file.comment),
        ..Binary::default()
    };
    let archs = read.archs().collect_vec();
    if archs.is_empty() {
        for image in embedded::ptx_images(&file)? {
            let text = file.text(image)?;
            read.debug |= text.lines().any(|line| line.starts_with(".target") && line.contains("debug"));
        }
    }
    let log = Log::parse(build_log);
    for arch in archs {
        let symbols = Symbols::read(&file, arch.sm)?;
        read.debug |= symbols.debug;
        read.device_runtime |= symbols.kernels.iter().any(|symbol| symbol.contains(DEVICE_RUNTIME));
        if symbols.kernels.iter().any(|symbol| is_users(symbol)) {
            let modules = modules(cuobjdump, binary, &file, &symbols, arch, None)?;
            read.kernels
                .extend(kernels(&modules, &symbols, arch, &log).into_iter().map(|found| found.kernel));
        }
    }
    Ok(read)
}

pub fn modules(
    cuobjdump: &Cuobjdump,
    path: &Path,
    file: &File,
    symbols: &Symbols,
    arch: Arch,
    only: Option<&[&str]>,
) -> Result<Vec<Module>> {
    let has_others = file.cubins().any(|image| image.arch != arch);
    let own = file.cubins().filter(|image| image.arch == arch).collect_vec();
    let mut modules = if own.len() > 1 && only.is_none() && !cuobjdump.is_wrapped {
        dump_side_by_side(cuobjdump, file, &own, symbols).with_context(|| format!("in {}", path.display()))?
    } else {
        dump::run(cuobjdump, path, symbols, has_others.then_some(arch), only)?
    };
    // cuobjdump takes sm_90 and sm_90a for the same.
    modules.retain(|module| !has_others || module.arch == Some(arch));
    ensure!(
        !modules.is_empty(),
        "the cuobjdump of CUDA {} shows no {arch} code in {}",
        cuobjdump.release,
        path.display()
    );
    Ok(modules)
}

/// cuobjdump uses one core, and takes minutes for a large library.
fn dump_side_by_side(
    cuobjdump: &Cuobjdump,
    file: &File,
    cubins: &[&Image],
    symbols: &Symbols,
) -> Result<Vec<Module>> {
    let dump_one = |image: &&Image| -> Result<Vec<Module>> {
        let cubin = tempfile::Builder::new().suffix(".cubin").tempfile()?;
        std::fs::write(&cubin, file.unpack(image)?)?;
        let modules = dump::run(cuobjdump, cubin.path(), symbols, None, None)?;
        Ok(modules.into_iter().map(|module| Module { arch: Some(image.arch), ..module }).collect())
    };
    let modules: Vec<Vec<Module>> = cubins.par_iter().map(dump_one).collect::<Result<_>>()?;
    Ok(modules.into_iter().flatten().collect())
}

pub fn is_users(symbol: &str) -> bool {
    let is_shims =
        symbol.contains("cuda_compare") && names::short(&names::readable(symbol)).starts_with(SHIM_NAMESPACE);
    !is_shims && !symbol.contains(DEVICE_RUNTIME)
}

/// A kernel with its functions by symbol: itself, then its callees in the order of their names.
pub struct Found<'a> {
    pub kernel: Kernel,
    pub functions: Vec<(&'a str, &'a Function)>,
}

/// In the order of their names.
pub fn kernels<'a>(modules: &'a [Module], symbols: &'a Symbols, arch: Arch, log: &Log) -> Vec<Found<'a>> {
    let in_module = |module: &'a Module| {
        let present =
            module.functions.keys().filter(|symbol| symbols.kernels.contains(*symbol) && is_users(symbol));
        present.sorted().filter_map(move |symbol| kernel(module, symbols, symbol, arch, log))
    };
    // A template instance is in every file that uses it.
    let distinct =
        modules.iter().flat_map(in_module).unique_by(|it| (it.functions[0].0, it.kernel.digest.clone()));
    let mut found = distinct.sorted_by(|a, b| a.kernel.name.cmp(&b.kernel.name)).collect_vec();
    for twins in found.chunk_by_mut(|a, b| a.kernel.name == b.kernel.name).filter(|twins| twins.len() > 1) {
        let files = twins.iter().map(|twin| source_file(twin.functions[0].0)).collect_vec();
        let by_file = files.iter().all(Option::is_some) && files.iter().all_unique();
        for (index, (twin, file)) in twins.iter_mut().zip(files).enumerate() {
            twin.kernel.twin = file.filter(|_| by_file).or_else(|| Some(format!("#{}", index + 1)));
        }
        twins.sort_by(|a, b| a.kernel.twin.cmp(&b.kernel.twin));
    }
    found
}

fn source_file(symbol: &str) -> Option<String> {
    let found = SOURCE_FILE.captures(symbol)?;
    Some(found.get(1).or(found.get(2))?.as_str().into())
}

fn kernel<'a>(
    module: &'a Module,
    symbols: &'a Symbols,
    symbol: &'a str,
    arch: Arch,
    log: &Log,
) -> Option<Found<'a>> {
    let usage = module.usage.get(symbol)?;
    let reached = symbols.reached_from(symbol);
    let callees = reached.iter().map(|callee| (names::readable(callee), *callee)).sorted().collect_vec();
    let all = [symbol].into_iter().chain(callees.iter().map(|(_, callee)| *callee));
    let functions = all.filter_map(|symbol| Some((symbol, module.functions.get(symbol)?))).collect_vec();

    let mut mix = Mix::default();
    functions.iter().for_each(|(_, function)| mix.add(&function.mix));
    let spills = log.spills(symbol, arch.sm, usage.registers, &reached);
    let spills = spills.or((mix.total("store.local") == 0).then(Spills::default));
    let figures = Figures {
        registers: usage.registers,
        stack_bytes: usage.stack_bytes,
        spill_bytes: spills.map(|spills| spills.store_bytes),
        spill_load_bytes: spills.map(|spills| spills.load_bytes),
        shared_bytes: usage.shared_bytes,
        constant_bytes: usage.constant_bytes,
        module_constant_bytes: module.constant_bytes,
        instructions: functions.iter().map(|(_, function)| function.instructions).sum(),
        mix,
    };
    let mut digest = files::digest(functions.iter().map(|(_, function)| function.digest));
    digest.truncate(DIGEST_DIGITS);
    let callees = callees.into_iter().map(|(name, _)| name).dedup().collect();
    let kernel = Kernel {
        name: names::readable(symbol),
        twin: None,
        arch,
        figures,
        digest,
        callees,
        regions: regions(&functions),
        most_threads: symbols.most_threads.get(symbol).copied(),
        warnings: log.warnings(symbol, arch.sm),
    };
    Some(Found { kernel, functions })
}

/// A callee's loops count as the kernel's, and the rest of it as code outside loops.
fn regions(functions: &[(&str, &Function)]) -> Vec<Region> {
    let usual = functions.iter().filter(|(symbol, _)| !names::is_for_rare_inputs(symbol));
    let mut regions: Vec<Region> = Vec::new();
    for region in usual.flat_map(|(_, function)| &function.regions) {
        match regions.first_mut().filter(|_| region.depth == 0) {
            Some(outside) => {
                outside.instructions += region.instructions;
                outside.cycles += region.cycles;
                outside.work.add(&region.work);
            }
            None => regions.push(region.clone()),
        }
    }
    regions
}
