//! The nvcc commands for one module in one variant.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use cuda_shim::recipe::{self, Recipe};
use cuda_shim::sources;
use itertools::Itertools;
use model::files;
use model::problem::Problem;
use toolkits::Store;

use super::nvcc::{Call, Compiler, options_file};
use crate::plan::{Module, Plan, Tools, Variant};
use crate::shell::shell_line;

pub struct Job<'a> {
    pub variant: &'a Variant,
    pub module: &'a Module,
    pub nvcc: Nvcc<'a>,
    pub recipe: Recipe,
    pub compiles: Vec<Compile<'a>>,
}

#[derive(Clone)]
pub struct Nvcc<'a> {
    pub tools: &'a Tools,
    pub folder: &'a Path,
    compiler: Compiler,
}

pub struct Compile<'a> {
    /// Two that have the same name are the same command.
    pub name: String,
    pub source: PathBuf,
    nvcc: Nvcc<'a>,
    arguments: Vec<OsString>,
}

impl<'a> Nvcc<'a> {
    fn new(tools: &'a Tools, folder: &'a Path) -> Self {
        let mut compiler = Compiler::of(tools);
        // It would change every cell behind the matrix's back.
        compiler.unset.push("NVCC_CCBIN".into());
        Self { tools, folder, compiler }
    }

    fn call(&self, arguments: &[OsString], output: &Path) -> Call<'_> {
        let arguments = arguments.iter().cloned().chain(["-o".into(), output.into()]).collect();
        Call { compiler: &self.compiler, arguments, folder: self.folder.into() }
    }
}

impl Compile<'_> {
    pub fn call(&self, object: &Path) -> Call<'_> {
        self.nvcc.call(&self.arguments, object)
    }
}

impl<'a> Job<'a> {
    pub fn new(
        variant: &'a Variant,
        module: &'a Module,
        plan: &'a Plan,
        store: &Store,
    ) -> Result<Self, Problem> {
        let tools = variant.tools.as_ref().map_err(|reason| Problem::Unavailable(reason.clone()))?;
        let nvcc = Nvcc::new(tools, &plan.folder);
        let mut recipe = variant.recipe(tools);
        recipe.allow_undefined = plan.code_only;
        recipe.flags.extend_from_slice(&module.flags);
        let lifted = options_file::lift_options(&recipe.flags, &plan.folder, &module.support);
        recipe.flags = lifted.map_err(Problem::failed)?;
        if plan.code_only {
            recipe.flags.extend(recipe::keep_kernels(&recipe.flags, tools.toolkit.version.major));
        }
        recipe.include_folders =
            [&[module.support.join(sources::INCLUDE_FOLDER)], &module.include[..]].concat();
        for name in &module.libraries {
            match store.library(&tools.toolkit, name) {
                // It is only headers.
                Ok(library) if library.library_dirs.is_empty() => {
                    recipe.include_folders.extend(library.include_dirs);
                    continue;
                }
                Ok(library) => {
                    recipe.include_folders.extend(library.include_dirs);
                    recipe.library_folders.extend(library.library_dirs);
                }
                // Not one of CUDA's, so the linker looks for it.
                Err(toolkits::Error::UnknownLibrary { .. }) => {}
                Err(error) => return Err(Problem::failed(error)),
            }
            recipe.libraries.push(name.clone());
        }

        let compile = |source: &PathBuf, extra: Option<OsString>| {
            let mut arguments = recipe.compile_arguments();
            arguments.extend(extra.into_iter().chain(["-c".into(), source.into()]));
            let name = files::digest([format!("{:?}", (tools.fingerprint(), &arguments))])[..16].to_owned();
            Compile { name, nvcc: nvcc.clone(), source: source.clone(), arguments }
        };
        let shim = (!plan.code_only)
            .then(|| compile(&module.support.join(sources::SHIM), Some(recipe.shim_argument())));
        let mut compiles = Vec::from_iter(shim);
        compiles.extend(module.sources.iter().map(|source| compile(source, None)));
        Ok(Self { variant, module, nvcc, recipe, compiles })
    }

    pub fn link_command(&self, objects: &[PathBuf], library: &Path) -> Command {
        self.nvcc.call(&self.recipe.link_arguments(objects), library).command()
    }

    /// Where the linker is told to look, by the recipe or by `-L` among the flags.
    pub fn library_folders(&self) -> Vec<PathBuf> {
        let runtime = self.recipe.runtime.iter().map(|runtime| runtime.folder.clone());
        let flagged = self.option_values("-L").map(|folder| self.nvcc.folder.join(folder));
        let own = self.nvcc.tools.toolkit.library_dirs();
        flagged.chain(runtime).chain(self.recipe.library_folders.clone()).chain(own).collect()
    }

    pub fn include_folders(&self) -> Vec<PathBuf> {
        self.recipe
            .include_folders
            .iter()
            .cloned()
            .chain(self.option_values("-I").map(PathBuf::from))
            .collect()
    }

    fn option_values(&self, option: &'static str) -> impl Iterator<Item = &str> {
        let flags = &self.recipe.flags;
        flags.iter().enumerate().filter_map(move |(index, flag)| match flag.strip_prefix(option)? {
            "" => flags.get(index + 1).map(String::as_str),
            value => Some(value.trim_start_matches('=')),
        })
    }

    /// As lines for a shell.
    pub fn commands(&self) -> Vec<String> {
        let object =
            |compile: &Compile| Path::new(compile.source.file_name().unwrap_or_default()).with_extension("o");
        let objects = self.compiles.iter().map(object).collect_vec();
        let compiles =
            self.compiles.iter().zip(&objects).map(|(compile, object)| compile.call(object).command());
        let link = self.link_command(&objects, format!("{}.so", self.module.name).as_ref());
        compiles.chain([link]).map(|command| shell_line(&command)).collect()
    }
}
