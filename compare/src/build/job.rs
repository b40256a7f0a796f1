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

use crate::plan::{Module, Plan, Tools, Variant};
use crate::shell::shell_line;

/// These would change every cell behind the matrix's back.
const OVERRIDING_VARIABLES: [&str; 3] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"];
/// These change what the host compiler finds, so they count in the cache's keys.
const SEARCH_VARIABLES: [&str; 4] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"];

pub struct Job<'a> {
    pub variant: &'a Variant,
    pub module: &'a Module,
    pub nvcc: Nvcc<'a>,
    pub recipe: Recipe,
    pub compiles: Vec<Compile<'a>>,
}

#[derive(Clone, Copy)]
pub struct Nvcc<'a> {
    pub tools: &'a Tools,
    pub folder: &'a Path,
}

pub struct Compile<'a> {
    /// Names the compilers, the arguments and the source's path, but no file's content.
    pub key: String,
    pub nvcc: Nvcc<'a>,
    pub source: PathBuf,
    arguments: Vec<OsString>,
}

impl Nvcc<'_> {
    fn command(&self, arguments: &[OsString], output: &Path) -> Command {
        let mut command = self.tools.toolkit.command("nvcc");
        command.args(arguments).arg("-o").arg(output).current_dir(self.folder);
        for variable in OVERRIDING_VARIABLES {
            command.env_remove(variable);
        }
        command
    }

    pub fn key(&self, arguments: &[OsString], inputs: impl IntoIterator<Item = String>) -> String {
        let search = SEARCH_VARIABLES.map(|name| std::env::var_os(name).unwrap_or_default());
        let words = arguments.iter().chain(&search).map(|word| word.as_encoded_bytes().to_vec());
        files::digest(
            words.chain([self.tools.fingerprint()].into_iter().chain(inputs).map(String::into_bytes)),
        )
    }
}

impl Compile<'_> {
    pub fn command(&self, object: &Path) -> Command {
        self.nvcc.command(&self.arguments, object)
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
        let nvcc = Nvcc { tools, folder: &plan.folder };
        let mut recipe = variant.recipe(tools);
        recipe.allow_undefined = plan.code_only;
        recipe.flags.extend_from_slice(&module.flags);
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

        // Such as --options-file's, which nvcc does not list among a source's dependencies.
        let named = named_files(&recipe, nvcc.folder).filter_map(|path| files::file_digest(&path).ok());
        let named = named.collect_vec();
        let compile = |source: &PathBuf, extra: Option<OsString>| {
            let mut arguments = recipe.compile_arguments();
            arguments.extend(extra.into_iter().chain(["-c".into(), source.into()]));
            Compile { key: nvcc.key(&arguments, named.clone()), nvcc, source: source.clone(), arguments }
        };
        let shim = (!plan.code_only)
            .then(|| compile(&module.support.join(sources::SHIM), Some(recipe.shim_argument())));
        let mut compiles = Vec::from_iter(shim);
        compiles.extend(module.sources.iter().map(|source| compile(source, None)));
        Ok(Self { variant, module, nvcc, recipe, compiles })
    }

    pub fn link_command(&self, objects: &[PathBuf], library: &Path) -> Command {
        self.nvcc.command(&self.recipe.link_arguments(objects), library)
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

    /// Files other than the objects whose content ends up in the library.
    pub fn link_inputs(&self) -> Vec<PathBuf> {
        let names = self.recipe.libraries.iter().map(String::as_str).chain(self.option_values("-l"));
        let archives = names.cartesian_product(self.library_folders());
        let archives = archives.map(|(name, folder)| folder.join(format!("lib{name}.a")));
        archives.filter(|path| path.is_file()).chain(named_files(&self.recipe, self.nvcc.folder)).collect()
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
        let compiles = self.compiles.iter().zip(&objects).map(|(compile, object)| compile.command(object));
        let link = self.link_command(&objects, format!("{}.so", self.module.name).as_ref());
        compiles.chain([link]).map(|command| shell_line(&command)).collect()
    }
}

fn named_files(recipe: &Recipe, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let words = recipe.flags.iter().flat_map(|flag| flag.split(['=', ',']).chain([flag.as_str()])).unique();
    words.map(move |word| folder.join(word)).filter(|path| path.is_file())
}
