//! Runs `cuobjdump -res-usage -sass`.

use std::io::BufReader;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use model::cuda::{Arch, Version};
use model::files;
use rayon::prelude::*;

use crate::dump::{self, Module, SassText};
use crate::fatbin::{File, Image};
use crate::symbols::Symbols;

/// The longest list of symbols to pass, in bytes. Linux refuses a single argument of 128 kB.
const MAX_ARGUMENT_BYTES: usize = 100_000;
/// The most functions to ask for by name. cuobjdump reads the whole cubin again for each one.
const MAX_NAMED_FUNCTIONS: usize = 8;

/// How to run one toolkit's cuobjdump. Each binary is read with that of its own toolkit, since no
/// release reads the files of all the others.
pub struct Cuobjdump {
    pub release: Version,
    /// Makes the command that starts cuobjdump, without arguments.
    pub command: Box<dyn Fn() -> Command + Send + Sync>,
    /// Whether it runs behind a wrapper, which may be slow to start and may not see temporary
    /// files.
    pub is_wrapped: bool,
    /// Is told how each run ended, before a failure is reported.
    pub after_exit: fn(ExitStatus),
}

impl Cuobjdump {
    /// Disassembles a file's machine code for one architecture, and returns the figures of each
    /// cubin's functions. `only` is for listings and diffs: just those symbols are needed, and the
    /// text of their SASS is kept too.
    pub(crate) fn dump(
        &self,
        file: &File,
        symbols: &Symbols,
        arch: Arch,
        only: Option<&[&str]>,
    ) -> Result<Vec<Module>> {
        let path = file.path();
        let has_other_archs = file.cubins().any(|image| image.arch != arch);
        let cubins = file
            .cubins()
            .filter(|image| image.arch == arch)
            .collect_vec();
        // A wrapper, such as a container, may not see the temporary files of a parallel dump.
        let mut modules = if cubins.len() > 1 && only.is_none() && !self.is_wrapped {
            self.dump_in_parallel(file, &cubins, symbols)
                .with_context(|| format!("in {}", path.display()))?
        } else {
            self.run(path, symbols, has_other_archs.then_some(arch), only)?
        };
        if has_other_archs {
            // cuobjdump takes sm_90 and sm_90a for the same, so it may have printed both.
            modules.retain(|module| module.arch == Some(arch));
        }
        ensure!(
            !modules.is_empty(),
            "the cuobjdump of CUDA {} shows no {arch} code in {}",
            self.release,
            path.display()
        );
        Ok(modules)
    }

    /// Disassembles each cubin in a process of its own. One cuobjdump uses only one core, and takes
    /// minutes for a large library.
    fn dump_in_parallel(
        &self,
        file: &File,
        cubins: &[&Image],
        symbols: &Symbols,
    ) -> Result<Vec<Module>> {
        let modules_by_cubin: Vec<Vec<Module>> = cubins
            .par_iter()
            .map(|image| self.dump_cubin(file, image, symbols))
            .collect::<Result<_>>()?;
        Ok(modules_by_cubin.into_iter().flatten().collect())
    }

    /// Disassembles one cubin of a file, by way of a temporary file that holds only that cubin.
    /// That lets several cuobjdumps share the work on one large library.
    fn dump_cubin(&self, file: &File, image: &Image, symbols: &Symbols) -> Result<Vec<Module>> {
        let cubin = tempfile::Builder::new().suffix(".cubin").tempfile()?;
        std::fs::write(&cubin, file.unpack(image)?)?;
        let mut modules = self.run(cubin.path(), symbols, None, None)?;
        // The dump of a bare cubin does not name its architecture.
        for module in &mut modules {
            module.arch = Some(image.arch);
        }
        Ok(modules)
    }

    /// Runs cuobjdump once on `binary`, and parses its output as it comes. `arch` limits the dump
    /// to one architecture. With `only`, just those symbols are needed, and their text is kept.
    fn run(
        &self,
        binary: &Path,
        symbols: &Symbols,
        arch: Option<Arch>,
        only: Option<&[&str]>,
    ) -> Result<Vec<Module>> {
        let mut command = self.dump_command(arch, only);
        let mut errors = tempfile::tempfile()?;
        command
            .arg(std::path::absolute(binary)?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone()?);
        let name = format!("the cuobjdump of CUDA {}", self.release);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {name}"))?;

        let text = match only {
            Some(_) => SassText::Keep,
            None => SassText::Discard,
        };
        let parsed = match child.stdout.take() {
            Some(output) => dump::parse(BufReader::new(output), symbols, text),
            None => Ok(Vec::new()),
        };
        let status = child.wait()?;
        // This hook lets the caller notice that the whole job is being stopped, before any error.
        (self.after_exit)(status);
        ensure!(
            status.success(),
            "{name} cannot read {}: {}",
            binary.display(),
            files::tail_of(&mut errors)
                .lines()
                .last()
                .unwrap_or("it gave no reason")
        );
        Ok(parsed?)
    }

    /// The cuobjdump command that dumps resource usage and SASS, still without the file to read. It
    /// names the symbols in `only` if they are few and short enough. Otherwise it dumps every
    /// function, since cuobjdump reads the whole cubin again for each name, and Linux limits an
    /// argument's length.
    fn dump_command(&self, arch: Option<Arch>, only: Option<&[&str]>) -> Command {
        let mut command = (self.command)();
        command.args(["-res-usage", "-sass"]);
        if let Some(arch) = arch {
            command.args(["-arch", &arch.to_string()]);
        }
        if let Some(symbols) = only
            && symbols.len() <= MAX_NAMED_FUNCTIONS
        {
            let list = symbols.join(",");
            if list.len() < MAX_ARGUMENT_BYTES {
                command.args(["-fun", &list]);
            }
        }
        command
    }
}
