//! Gets all the errors out of one source that does not compile. A compiler stops at a missing
//! header, and nvcc at its first failing pass, so the source is compiled again past each.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use anyhow::Result;
use model::cuda::Version;
use model::files;
use model::text::pattern;
use regex::Regex;

use super::diagnostics::{self, Diagnostic};
use super::{OLD_STANDARD, fixes, missing_header};
use crate::compile::nvcc::{Call, Compiler, front_end_script};

/// How often one source is compiled at most.
const MOST_TRIES: usize = 24;
/// The folders of a toolkit's headers. One that is missing from these was removed from CUDA.
const TOOLKIT_FOLDERS: [&str; 4] = ["cub/", "thrust/", "cuda/", "crt/"];

static UNKNOWN_OPTION: LazyLock<Regex> = LazyLock::new(|| pattern("^Unknown option '([^']+)'"));

/// The compiler that is tried again.
#[derive(Clone, Copy)]
pub(crate) enum Driver<'a> {
    Nvcc(&'a Compiler),
    /// gcc or clang, by its path.
    Host(&'a Path),
}

/// One call of a compiler, and what is known of the toolkit that it is made with.
pub(crate) struct Retry<'a> {
    pub driver: Driver<'a>,
    pub words: Vec<String>,
    /// The source that the call compiles, unless it has none or several.
    pub source: Option<PathBuf>,
    /// The folder in which the compiler runs.
    pub folder: &'a Path,
    pub toolkit: Version,
    /// The toolkit's folder of headers.
    pub include: Option<PathBuf>,
}

/// What came of compiling a source past its errors.
pub(crate) struct Retried {
    /// The errors of all tries, with whole paths.
    pub errors: Vec<Diagnostic>,
    /// How the last try ended. If it succeeded, it has written the call's output.
    pub last: Output,
}

impl Retry<'_> {
    /// Makes the call until it succeeds, or gives no error that can be got past.
    pub(crate) fn run(mut self) -> Result<Retried> {
        // Each call has its own headers, so that every source that includes one is reported.
        let headers = tempfile::tempdir()?;
        self.lift_error_limit();
        let mut errors = Vec::new();
        let mut tries = 0;
        loop {
            let last = self.command().stdin(Stdio::null()).output()?;
            tries += 1;
            let found = self.errors_in(&last);
            if last.status.success() {
                errors.extend(found);
                return Ok(Retried { errors, last });
            }
            // The other errors of a try that is repeated may only follow from the one got past.
            if tries < MOST_TRIES
                && let Some(passed) = self.get_past_one(&found, headers.path())?
            {
                errors.push(passed.clone());
                continue;
            }
            let has_front_end_error = found.iter().any(|error| !error.trace.is_empty());
            errors.extend(found);
            if has_front_end_error {
                errors.extend(self.errors_of_all_passes()?);
            }
            return Ok(Retried { errors, last });
        }
    }

    /// Changes the arguments so that the compiler goes on however many errors it finds.
    fn lift_error_limit(&mut self) {
        match self.driver {
            Driver::Nvcc(_) => self.words.push("-Xcudafe=--error_limit=100000".into()),
            Driver::Host(_) => self
                .words
                .retain(|word| word != "-Wfatal-errors" && !word.starts_with("-fmax-errors=")),
        }
    }

    fn nvcc_call<'c>(&self, compiler: &'c Compiler) -> Call<'c> {
        Call {
            compiler,
            arguments: self.words.iter().map(Into::into).collect(),
            folder: self.folder.into(),
        }
    }

    fn command(&self) -> Command {
        match self.driver {
            Driver::Nvcc(compiler) => self.nvcc_call(compiler).command(),
            Driver::Host(path) => {
                let mut command = Command::new(path);
                command.args(&self.words).current_dir(self.folder);
                command
            }
        }
    }

    /// The errors that a try printed, with whole paths.
    fn errors_in(&self, output: &Output) -> Vec<Diagnostic> {
        let mut errors = diagnostics::parse(&String::from_utf8_lossy(&output.stderr));
        for error in &mut errors {
            for frame in &mut error.trace {
                frame.path = self.folder.join(&frame.path);
            }
            let source = self.source.as_ref().or(error.source.as_ref());
            error.source = source.map(|source| self.folder.join(source));
        }
        errors
    }

    /// The errors of nvcc's front end in the host's pass and in every architecture's. Code under
    /// `__CUDA_ARCH__` is seen by only some of them.
    fn errors_of_all_passes(&self) -> Result<Vec<Diagnostic>> {
        let Driver::Nvcc(compiler) = self.driver else {
            return Ok(Vec::new());
        };
        let Some(mut script) = front_end_script(&self.nvcc_call(compiler)) else {
            return Ok(Vec::new());
        };
        let mut errors = self.errors_in(&script.stdin(Stdio::null()).output()?);
        // A failed pass has not left its temporary files for the next.
        errors.retain(|error| !error.trace.is_empty() && !error.message.contains("tmpxft_"));
        Ok(errors)
    }

    /// Changes the call so that it gets past the first of these errors that stops a compiler early,
    /// and returns that error. `headers` is a folder for headers that stand in for missing ones.
    fn get_past_one<'e>(
        &mut self,
        errors: &'e [Diagnostic],
        headers: &Path,
    ) -> Result<Option<&'e Diagnostic>> {
        for error in errors {
            let before = self.words.clone();
            if let Some(header) = missing_header(&error.message) {
                if self.supply_header(header, error, headers)? {
                    return Ok(Some(error));
                }
            } else if OLD_STANDARD.is_match(&error.message) {
                self.raise_standard();
            } else if let Some(found) = UNKNOWN_OPTION.captures(&error.message) {
                self.words.retain(|word| *word != found[1]);
            }
            if self.words != before {
                return Ok(Some(error));
            }
        }
        Ok(None)
    }

    /// Makes the call find a header that CUDA has moved, replaced or removed, and says whether it
    /// did. Any other stays missing, since all that uses it would give errors that mean nothing.
    fn supply_header(&mut self, header: &str, error: &Diagnostic, folder: &Path) -> Result<bool> {
        if let Some(cccl) = self.include.as_ref().map(|include| include.join("cccl"))
            && cccl.join(header).is_file()
        {
            let flag = format!("-I{}", cccl.display());
            let is_new = !self.words.contains(&flag);
            self.words.push(flag);
            return Ok(is_new);
        }
        let fix = fixes::find(error, self.toolkit);
        let is_cudas = fix.is_some() || TOOLKIT_FOLDERS.iter().any(|top| header.starts_with(top));
        let path = folder.join(header);
        if !is_cudas || header.starts_with('/') || header.contains("..") || path.exists() {
            return Ok(false);
        }
        let text = match fix.and_then(|fix| fix.header) {
            Some(replacement) => format!("#include <{replacement}>\n"),
            None => String::new(),
        };
        fs_err::create_dir_all(files::folder_of(&path))?;
        fs_err::write(path, text)?;
        self.words.push(format!("-I{}", folder.display()));
        Ok(true)
    }

    /// Makes the call compile as C++17, which CCCL needs from CUDA 13 on.
    fn raise_standard(&mut self) {
        let mut rest = std::mem::take(&mut self.words).into_iter();
        let mut dialect = "c++";
        while let Some(word) = rest.next() {
            if word == "-std" || word == "--std" {
                rest.next();
            } else if word.starts_with("-std=") || word.starts_with("--std=") {
                if word.contains("gnu") && matches!(self.driver, Driver::Host(_)) {
                    dialect = "gnu++";
                }
                // It may be the value of `-Xcompiler`, which must then go too.
                self.words.pop_if(|last| last == "-Xcompiler");
            } else {
                self.words.push(word);
            }
        }
        self.words.push(format!("-std={dialect}17"));
    }
}
