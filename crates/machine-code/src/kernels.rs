//! Joins the functions of a dump into kernels, each with the figures of all that it calls.

use std::sync::LazyLock;

use itertools::Itertools;
use model::code::mix::Mix;
use model::code::{Figures, Kernel, Region, names};
use model::cuda::Arch;
use model::files;
use regex::Regex;

use crate::dump::{Function, Module, Usage};
use crate::embedded::DEVICE_RUNTIME;
use crate::ptxas_log::{Log, Spills};
use crate::symbols::Symbols;

/// The namespace of the kernels that cuda-compare's shim adds to a benchmark library.
const SHIM_NAMESPACE: &str = "cuda_compare::detail::";
/// How many hexadecimal digits of a kernel's digest are kept.
const DIGEST_DIGITS: usize = 16;

/// Matches the name of the source file inside a private symbol. The first group is for nvcc 11,
/// and the second for later releases.
static SOURCE_FILE: LazyLock<Regex> = LazyLock::new(|| {
    let old = r"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}_[0-9]+_(\w+?)(?:_compute_[0-9]+)?_cpp1_ii";
    let new = r"_[0-9a-f]{8}_[0-9]+_(\w+?)_(?:cu|cpp|cc)_";
    Regex::new(&format!("{old}|{new}")).expect("a valid pattern")
});

/// A kernel, with the functions of the dump that it is made of.
pub(crate) struct DumpedKernel<'a> {
    pub symbol: &'a str,
    pub kernel: Kernel,
    /// The kernel's own function, and then its callees in the order of their readable names.
    pub functions: Vec<NamedFunction<'a>>,
}

/// A function of a dump, with its symbol.
pub(crate) struct NamedFunction<'a> {
    pub symbol: &'a str,
    pub function: &'a Function,
}

/// A function that a kernel calls, directly or not. Callees sort by their readable names.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Callee<'a> {
    name: String,
    symbol: &'a str,
}

/// Whether a kernel is the user's own, rather than the shim's or the device runtime's.
pub(crate) fn is_user_kernel(symbol: &str) -> bool {
    let is_from_shim = symbol.contains("cuda_compare")
        && names::short(&names::readable(symbol)).starts_with(SHIM_NAMESPACE);
    !is_from_shim && !symbol.contains(DEVICE_RUNTIME)
}

/// The user's kernels in the cubins that cuobjdump dumped for one architecture, each with figures
/// that cover the functions it calls, in the order of their names. These are what two builds are
/// compared by.
pub(crate) fn in_modules<'a>(
    modules: &'a [Module],
    symbols: &'a Symbols,
    arch: Arch,
    log: &Log,
) -> Vec<DumpedKernel<'a>> {
    let mut all = Vec::new();
    for module in modules {
        for symbol in module.functions.keys().sorted() {
            if symbols.kernels.contains(symbol)
                && is_user_kernel(symbol)
                && let Some(dumped) = describe_kernel(module, symbols, symbol, arch, log)
            {
                all.push(dumped);
            }
        }
    }

    // A template instance is in every file that uses it, and must count only once.
    let mut kernels = all
        .into_iter()
        .unique_by(|dumped| (dumped.symbol, dumped.kernel.digest.clone()))
        .collect_vec();
    kernels.sort_by(|a, b| a.kernel.name.cmp(&b.kernel.name));
    for same_name in kernels.chunk_by_mut(|a, b| a.kernel.name == b.kernel.name) {
        if same_name.len() > 1 {
            label_twins(same_name);
        }
    }
    kernels
}

/// Tells apart kernels that have the same name, and sorts them by their labels. Each is labelled
/// with its source file if all have different ones, and otherwise with a number, as in `#2`.
/// Private kernels of different files can share a name, and reports must show which is which.
fn label_twins(twins: &mut [DumpedKernel]) {
    let files = twins
        .iter()
        .map(|twin| source_file(twin.symbol))
        .collect_vec();
    let files_differ = files.iter().all(Option::is_some) && files.iter().all_unique();
    for (index, (twin, file)) in twins.iter_mut().zip(files).enumerate() {
        twin.kernel.twin = if files_differ {
            file
        } else {
            Some(format!("#{}", index + 1))
        };
    }
    twins.sort_by(|a, b| a.kernel.twin.cmp(&b.kernel.twin));
}

/// The source file, without its extension, that nvcc named inside a private kernel's symbol.
fn source_file(symbol: &str) -> Option<String> {
    let groups = SOURCE_FILE.captures(symbol)?;
    let file = groups.get(1).or(groups.get(2))?;
    Some(file.as_str().into())
}

/// Makes the record of a kernel that is compared between builds, from what cuobjdump's dump, the
/// cubin's ELF tables and ptxas's log say of it and its callees. Returns `None` if the dump does
/// not give the kernel's resource usage.
fn describe_kernel<'a>(
    module: &'a Module,
    symbols: &'a Symbols,
    symbol: &'a str,
    arch: Arch,
    log: &Log,
) -> Option<DumpedKernel<'a>> {
    let usage = module.usage.get(symbol)?;
    let reached = symbols.reached_from(symbol);
    let callees = reached
        .iter()
        .map(|&symbol| Callee {
            name: names::readable(symbol),
            symbol,
        })
        .sorted()
        .collect_vec();
    let functions = functions_of(module, symbol, &callees);
    let logged_spills = log.spills(symbol, arch.sm, usage.registers, &reached);

    let mut digest = files::digest(functions.iter().map(|named| named.function.digest));
    digest.truncate(DIGEST_DIGITS);
    let callee_names = callees.into_iter().map(|callee| callee.name);
    let kernel = Kernel {
        name: names::readable(symbol),
        // Kernels that share a name get this label later, once all are known.
        twin: None,
        arch,
        figures: figures(module, usage, &functions, logged_spills),
        digest,
        callees: callee_names.dedup().collect(),
        regions: merge_regions(&functions),
        most_threads: symbols.max_threads.get(symbol).copied(),
        warnings: log.warnings(symbol, arch.sm),
    };
    Some(DumpedKernel {
        symbol,
        kernel,
        functions,
    })
}

/// The disassembled function of a kernel and then those of its callees, as far as the dump of their
/// cubin has them. A kernel's figures and its listing cover all of these.
fn functions_of<'a>(
    module: &'a Module,
    kernel: &'a str,
    callees: &[Callee<'a>],
) -> Vec<NamedFunction<'a>> {
    let callee_symbols = callees.iter().map(|callee| callee.symbol);
    let mut functions = Vec::new();
    for symbol in std::iter::once(kernel).chain(callee_symbols) {
        if let Some(function) = module.functions.get(symbol) {
            functions.push(NamedFunction { symbol, function });
        }
    }
    functions
}

/// The figures by which a kernel is compared between builds, such as its registers, spills and
/// instructions. `functions` are the kernel's own and its callees. `logged_spills` is `None` if
/// ptxas's log does not have the kernel.
fn figures(
    module: &Module,
    usage: &Usage,
    functions: &[NamedFunction],
    logged_spills: Option<Spills>,
) -> Figures {
    let mut mix = Mix::default();
    let mut instructions = 0;
    for named in functions {
        mix.add(&named.function.mix);
        instructions += named.function.instructions;
    }
    let mut spills = logged_spills;
    // Even without a log, code that never stores to local memory is known not to spill.
    if spills.is_none() && mix.total("store.local") == 0 {
        spills = Some(Spills::default());
    }
    Figures {
        registers: usage.registers,
        stack_bytes: usage.stack_bytes,
        spill_bytes: spills.map(|spills| spills.store_bytes),
        spill_load_bytes: spills.map(|spills| spills.load_bytes),
        shared_bytes: usage.shared_bytes,
        constant_bytes: usage.constant_bytes,
        module_constant_bytes: module.constant_bytes,
        instructions,
        mix,
    }
}

/// Joins the loops of a kernel and its callees into one list, after a first entry that sums all
/// their code outside loops. So a loop counts as the kernel's whether or not its function was
/// inlined. The compiler's own functions for rare inputs are left out.
fn merge_regions(functions: &[NamedFunction]) -> Vec<Region> {
    let mut regions: Vec<Region> = Vec::new();
    for named in functions {
        if names::is_for_rare_inputs(named.symbol) {
            continue;
        }
        for region in &named.function.regions {
            if region.depth == 0
                && let Some(outside_loops) = regions.first_mut()
            {
                outside_loops.instructions += region.instructions;
                outside_loops.cycles += region.cycles;
                outside_loops.work.add(&region.work);
            } else {
                regions.push(region.clone());
            }
        }
    }
    regions
}
