//! The SASS or PTX of chosen kernels.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use model::code::{Kernel, best_for, names};
use model::cuda::Arch;
use model::error::{bad_input, suggest};

use super::binary::{self, is_users};
use super::cubin::Symbols;
use super::dump::Cuobjdump;
use super::embedded::DEVICE_RUNTIME;
use super::fatbin::{File, Kind};
use super::normalise;
use super::ptxas_log::Log;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Sass,
    Ptx,
    /// With addresses, registers and encodings, for a bug report.
    RawSass,
    RawPtx,
}

/// Of every kernel that `kernel` names, for a GPU of `arch` or else for the newest in the binary.
pub fn listing(
    cuobjdump: &Cuobjdump,
    binary: &Path,
    kernel: &str,
    arch: Option<Arch>,
    form: Form,
) -> Result<String> {
    let file = File::open(binary)?;
    if matches!(form, Form::Ptx | Form::RawPtx) {
        return ptx(&file, binary, kernel, arch, form);
    }
    let archs = file.cubins().map(|image| image.arch);
    let chosen = match arch {
        Some(gpu) => best_for(archs, gpu),
        None => archs.max(),
    };
    let chosen = chosen.ok_or_else(|| {
        let wanted = arch.map(|arch| format!(" for {arch}")).unwrap_or_default();
        bad_input!("{} has no machine code{wanted}; try --ptx", binary.display())
    })?;
    let symbols = Symbols::read(&file, chosen.sm)?;
    let named = symbols.kernels.iter().filter(|it| is_users(it)).map(|it| (names::readable(it), it.as_str()));
    let wanted = select_some(named.collect(), kernel)?.into_iter().map(|(_, symbol)| symbol).collect_vec();
    let listings = sass(cuobjdump, binary, &file, &symbols, chosen, &wanted, form)?;
    Ok(listings.into_iter().map(|(_, text)| text).join("\n"))
}

/// Of these kernels, each followed by its callees, from one run of cuobjdump.
pub fn sass(
    cuobjdump: &Cuobjdump,
    path: &Path,
    file: &File,
    symbols: &Symbols,
    arch: Arch,
    wanted: &[&str],
    form: Form,
) -> Result<Vec<(Kernel, String)>> {
    let callees = wanted.iter().flat_map(|symbol| symbols.reached_from(symbol));
    let only = wanted.iter().copied().chain(callees).unique().collect_vec();
    let modules = binary::modules(cuobjdump, path, file, symbols, arch, Some(&only))?;
    let found = binary::kernels(&modules, symbols, arch, &Log::default());
    let listed = found.into_iter().filter(|found| wanted.contains(&found.functions[0].0)).map(|found| {
        let mut functions = found.functions.iter().map(|(symbol, function)| match form {
            Form::RawSass => format!("// {symbol}\n{}", function.text),
            _ => format!("// {}\n{}", names::readable(symbol), normalise::sass(&function.text)),
        });
        (found.kernel, functions.join(""))
    });
    Ok(listed.collect())
}

fn ptx(file: &File, path: &Path, kernel: &str, arch: Option<Arch>, form: Form) -> Result<String> {
    let mut entries = Vec::new();
    for image in file.images_of(Kind::Ptx).filter(|image| arch.is_none_or(|gpu| image.arch.sm <= gpu.sm)) {
        let text = file.text(image)?;
        if !text.contains(DEVICE_RUNTIME) {
            for kernel in super::ptx::definitions(&text).filter(|it| it.is_kernel && is_users(it.symbol)) {
                let body = text[kernel.place].trim_start_matches(".visible ").to_owned();
                entries.push((names::readable(kernel.symbol), (image.arch, body)));
            }
        }
    }
    if entries.is_empty() {
        return Err(bad_input!("{} holds no PTX of a kernel; -arch=sm_NN embeds it", path.display()));
    }
    let chosen = select_some(entries, kernel)?.into_iter().max_set_by_key(|(_, (arch, _))| *arch);
    let listed = chosen.into_iter().sorted().map(|(name, (_, body))| match form {
        Form::RawPtx => format!("// {name}\n{body}\n"),
        _ => format!("// {name}\n{}", normalise::ptx(&body)),
    });
    Ok(listed.dedup().join("\n"))
}

fn select_some<T>(named: Vec<(String, T)>, pattern: &str) -> Result<Vec<(String, T)>> {
    let known = named.iter().map(|(name, _)| names::short(name)).unique().collect_vec();
    let chosen = names::select(named, pattern, |(name, _)| name);
    if chosen.is_empty() {
        let advice = suggest(pattern, known.iter().map(String::as_str));
        return Err(bad_input!("no kernel is named `{pattern}`; {advice}"));
    }
    Ok(chosen)
}
