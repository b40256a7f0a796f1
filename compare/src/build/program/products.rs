//! What a build made that running the program may need.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::Result;
use itertools::Itertools;
use machine_code::elf;
use model::bundle::Remarks;
use model::files;
use model::provenance::{CodeFile, Maker, compiles_kernels};
use walkdir::{DirEntry, WalkDir};

use super::builder::Builder;
use super::confirm;
use super::linker::Links;
use super::stand_in::StandIn;
use crate::build::cost::Cost;
use crate::scratch::Scratch;
use crate::snapshot::{has_device_code, is_compiled, is_executable, is_shared_library};

/// The kernels of a larger file are not read, nor more than so many of one file.
const LARGEST_READ: u64 = 200_000_000;
const MOST_KERNELS: usize = 5000;

/// `nvcc -keep` leaves those from `.ii` on.
const INTERMEDIATE_ENDINGS: [&str; 15] = [
    ".o",
    ".obj",
    ".p",
    ".d",
    ".cmake",
    ".make",
    ".ninja",
    ".rsp",
    ".ii",
    ".cudafe1.c",
    ".cudafe1.cpp",
    ".cudafe1.gpu",
    ".stub.c",
    ".fatbin.c",
    ".module_id",
];
const INTERMEDIATE_NAMES: [&str; 9] = [
    "CMakeFiles",
    "CMakeCache.txt",
    "Makefile",
    "_deps",
    "compile_commands.json",
    ".git",
    "meson-private",
    "meson-logs",
    "meson-info",
];

/// When each file in a folder was last written.
pub struct FileTimes(HashMap<PathBuf, Option<SystemTime>>);

impl FileTimes {
    pub fn of(folders: &[PathBuf]) -> Self {
        let wanted = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_intermediate = INTERMEDIATE_NAMES.contains(&&*name)
                || INTERMEDIATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
            entry.depth() == 0 || !is_intermediate
        };
        let files = folders
            .iter()
            .flat_map(|folder| WalkDir::new(folder).into_iter().filter_entry(wanted))
            .flatten()
            .filter(|entry| entry.path().is_file());
        let written = |entry: &DirEntry| entry.metadata().ok()?.modified().ok();
        Self(files.map(|entry| (entry.path().to_owned(), written(&entry))).collect())
    }

    /// The files that are new or changed since these times.
    pub fn products(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        let now = Self::of(folders).0.into_iter();
        now.filter(|(path, written)| self.0.get(path) != Some(written))
            .map(|(path, _)| path)
            .sorted()
            .collect()
    }
}

/// A program as built for one cell.
#[derive(Clone, Default)]
pub struct Products {
    pub files: Vec<Product>,
    /// Those from outside the build that it loads.
    pub libraries: Vec<SharedLibrary>,
    /// What `{executable}` stands for, where there is only one to choose.
    pub executable: Option<PathBuf>,
    /// The device code that it has beside that of its binaries.
    pub other_code: Vec<CodeFile>,
    /// The C, C++ and CUDA sources that the build read, by their paths in the snapshot.
    pub compiled_sources: BTreeSet<PathBuf>,
    /// How someone with only the toolkit would build it.
    pub commands: Vec<String>,
    pub cost: Option<Cost>,
    pub remarks: Remarks,
    /// It holds the files.
    pub _scratch: Option<Rc<Scratch>>,
}

#[derive(Clone)]
pub struct Product {
    /// Below `{build}`.
    pub place: PathBuf,
    /// Where it is now.
    pub path: PathBuf,
    /// Whether its machine code is compared between cells.
    pub is_binary: bool,
    /// Whether it was written among the project's files, and not into a build folder of its own.
    pub is_among_sources: bool,
}

#[derive(Clone)]
pub struct SharedLibrary {
    /// The name that it is loaded by.
    pub name: String,
    pub path: PathBuf,
}

impl Products {
    pub fn binaries(&self) -> impl Iterator<Item = &Product> {
        self.files.iter().filter(|file| file.is_binary)
    }

    /// Frees the folder that it was built in.
    pub fn moved_to(mut self, folder: &Path) -> Result<Self> {
        for Product { place, path, .. } in &mut self.files {
            let moved = folder.join(place);
            fs_err::create_dir_all(files::folder_of(&moved))?;
            fs_err::copy(&path, &moved)?;
            *path = moved;
        }
        Ok(Self { _scratch: None, ..self })
    }

    /// What it loads and does not carry, beside the driver.
    pub fn needs(&self) -> Vec<String> {
        let libraries = self.libraries.iter().map(|library| library.path.as_path());
        let paths = self.files.iter().map(|file| file.path.as_path()).chain(libraries);
        let is_carried = |name: &String| {
            self.libraries.iter().any(|library| library.name == *name)
                || self.files.iter().any(|file| file.place.ends_with(name))
        };
        elf::needs(paths).into_iter().filter(|name| !is_carried(name)).collect()
    }
}

/// The libraries that these files load from their own library paths or from `folders`.
pub fn libraries_for(files: &[PathBuf], folders: &[PathBuf]) -> Result<Vec<SharedLibrary>> {
    let mut libraries = Vec::new();
    for file in files.iter().filter(|file| elf::section(file, ".dynamic").is_some()) {
        let folders = [folders, &elf::library_path(file)?].concat();
        for (name, path) in elf::libraries_to_carry(file, &folders)? {
            libraries.push(SharedLibrary { name, path: fs_err::canonicalize(path)? });
        }
    }
    Ok(libraries.into_iter().unique_by(|library| library.name.clone()).collect())
}

/// `None` if the file holds no device code.
pub fn code_file(name: &str, path: &Path, maker: Maker) -> Option<CodeFile> {
    let is_read = maker != Maker::Toolkit && path.metadata().ok()?.len() <= LARGEST_READ;
    let kernels =
        if is_read { machine_code::kernel_names(path).unwrap_or_default() } else { BTreeSet::new() };
    let holds_code = !kernels.is_empty() || !is_read && has_device_code(path) || compiles_kernels(name);
    if !holds_code {
        return None;
    }
    let kernels = kernels.into_iter().take(MOST_KERNELS).collect();
    Some(CodeFile { name: name.into(), maker, sha256: files::file_digest(path).ok()?, kernels })
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

/// The files whose machine code is compared. Of copies, the one with the shortest path counts. Archives and
/// fatbins count only where nothing that was linked has a kernel.
fn binaries_among<'a>(built: &[&'a PathBuf]) -> Vec<&'a PathBuf> {
    let files = || built.iter().copied().filter(|path| !path.is_symlink());
    let has_kernels = |path: &&PathBuf| machine_code::kernel_names(path).is_ok_and(|names| !names.is_empty());
    let mut found = files().filter(|path| has_device_code(path)).collect_vec();
    if !found.iter().any(has_kernels) {
        let is_unlinked =
            |path: &&PathBuf| ["a", "fatbin", "cubin"].iter().any(|kind| has_extension(path, kind));
        let holds_code =
            |path: &&PathBuf| machine_code::embedded(path).is_ok_and(|code| !code.targets.is_empty());
        found.extend(files().filter(is_unlinked).filter(holds_code));
    }
    // Two executables stay two, since `run` must choose between them.
    let identity = |path: &&PathBuf| match files::file_digest(path) {
        Ok(digest) if !is_executable(path) || is_shared_library(path) => digest,
        _ => path.display().to_string(),
    };
    found.into_iter().sorted_by_key(|path| path.as_os_str().len()).unique_by(identity).sorted().collect()
}

/// Sorts out what a build that succeeded has left.
pub struct Harvest<'a> {
    pub builder: &'a Builder<'a>,
    pub stand_in: &'a StandIn,
    /// Laid over each other, these make `{build}`.
    pub folders: &'a [PathBuf],
    /// The copy of the project.
    pub copy: &'a Path,
    pub links: &'a Links,
    /// The compiled files that the copy was given.
    pub prebuilt: Vec<PathBuf>,
}

impl Harvest<'_> {
    /// Confirms that the cell took effect, and frees the binaries of the folders that they were built in.
    /// `written` are the files that the build wrote. The inner error says what did not take effect.
    pub fn collect(&self, written: &[PathBuf]) -> Result<Result<Products, String>> {
        let given = self.prebuilt.iter().filter(|path| !written.contains(path));
        let given: BTreeSet<String> = given.flat_map(|path| files::file_digest(path)).collect();
        let (copied, built): (Vec<&PathBuf>, Vec<&PathBuf>) =
            written.iter().partition(|path| self.was_only_copied(path, &given));
        let binaries = binaries_among(&built);
        let confirmed = confirm::confirm(&binaries, self.builder, self.stand_in);
        if let Err(complaint) = confirmed.and_then(|()| confirm::runtime(&self.links.inputs, self.builder)) {
            return Ok(Err(complaint));
        }

        let kept = written.iter().filter(|path| !has_extension(path, "a") || binaries.contains(path));
        let kept = kept.cloned().collect_vec();
        let mut libraries = libraries_for(&kept, &self.library_folders())?;
        libraries.retain(|library| !kept.iter().any(|path| path.ends_with(&library.name)));
        let other_code = self.other_code(&built, &copied, &binaries, &libraries);

        let product = |path: &PathBuf| Product {
            place: self.place_of(path),
            path: path.clone(),
            is_binary: binaries.contains(&path),
            is_among_sources: path.starts_with(self.copy),
        };
        let mut files = kept.iter().map(product).unique_by(|file| file.place.clone()).collect_vec();
        // The libraries that lie in the project travel with the program, since each commit has its own.
        for SharedLibrary { name, path } in
            libraries.extract_if(.., |library| self.is_in_project(&library.path))
        {
            files.push(Product { place: name.into(), path, is_binary: false, is_among_sources: false });
        }
        for path in kept.iter().filter(|path| !path.is_symlink() && elf::section(path, ".dynamic").is_some())
        {
            elf::set_library_path(path, "$ORIGIN")?;
        }
        let executable = self.only_executable(&binaries, &kept);
        Ok(Ok(Products { files, libraries, executable, other_code, ..Products::default() }))
    }

    fn place_of(&self, path: &Path) -> PathBuf {
        self.folders.iter().find_map(|folder| path.strip_prefix(folder).ok()).unwrap_or(path).to_owned()
    }

    fn is_in_project(&self, path: &Path) -> bool {
        path.starts_with(files::folder_of(&self.stand_in.root))
            || path.starts_with(&self.builder.snapshot.root)
    }

    /// Whether it is a prebuilt file that the build has put in place: one of the project's, whose digests are
    /// `given`, or a library from elsewhere that another nvcc made.
    fn was_only_copied(&self, path: &Path, given: &BTreeSet<String>) -> bool {
        let was_linked_here = path.canonicalize().is_ok_and(|real| self.links.outputs.contains(&real));
        if was_linked_here || !is_compiled(path) {
            return false;
        }
        let is_from_elsewhere = || {
            !self.links.outputs.is_empty()
                && is_shared_library(path)
                && has_device_code(path)
                && confirm::compiler(path, self.builder).is_err()
        };
        !given.is_empty() && files::file_digest(path).is_ok_and(|digest| given.contains(&digest))
            || is_from_elsewhere()
    }

    /// Where the libraries that the program loads may lie. The system's own are for the GPU machine to have.
    fn library_folders(&self) -> Vec<PathBuf> {
        let is_systems = |folder: &Path| {
            ["/usr/lib", "/lib"].iter().any(|start| folder.to_string_lossy().starts_with(start))
                || folder.iter().any(|name| name == "sysroot")
        };
        let linked =
            self.links.inputs.iter().filter(|path| is_shared_library(path)).filter_map(|path| path.parent());
        let linked = linked.filter(|folder| !is_systems(folder)).unique().map(PathBuf::from).collect();
        [self.stand_in.library_folders(), self.builder.tools.toolkit.library_dirs(), linked].concat()
    }

    /// Every file with device code that the program carries or has linked, apart from its binaries.
    fn other_code(
        &self,
        built: &[&PathBuf],
        copied: &[&PathBuf],
        binaries: &[&PathBuf],
        libraries: &[SharedLibrary],
    ) -> Vec<CodeFile> {
        let name_of = |path: &Path| {
            let tops = [&self.folders[0], self.copy, &self.builder.snapshot.root];
            let name = tops.iter().find_map(|top| path.strip_prefix(top).ok());
            name.unwrap_or(Path::new(path.file_name().unwrap_or_default())).display().to_string()
        };
        let is_loaded_by_name =
            |path: &Path| ["ptx", "cubin", "fatbin"].iter().any(|kind| has_extension(path, kind));
        let own = built.iter().filter(|path| is_loaded_by_name(path) && !binaries.contains(path));
        let mut found = own.filter_map(|path| code_file(&name_of(path), path, Maker::Build)).collect_vec();
        found.extend(copied.iter().filter_map(|path| code_file(&name_of(path), path, Maker::Prebuilt)));
        for SharedLibrary { name, path } in libraries {
            let maker = self.maker_of(path);
            let name = if maker == Maker::Toolkit { name.clone() } else { name_of(path) };
            found.extend(code_file(&name, path, maker));
        }
        let archives = self.links.inputs.iter().filter(|path| !is_shared_library(path));
        for archive in archives.filter(|path| self.maker_of(path) == Maker::Prebuilt) {
            found.extend(code_file(&name_of(archive), archive, Maker::Prebuilt));
        }
        found.into_iter().unique_by(|file| file.sha256.clone()).collect()
    }

    /// For a file that was linked or is loaded, by its real path.
    fn maker_of(&self, path: &Path) -> Maker {
        let toolkit = &self.builder.tools.toolkit;
        let of_toolkit = self.stand_in.library_folders().into_iter().chain(toolkit.library_dirs());
        // A fetched library's folder may hold only links to its files.
        let fetched = self.builder.store.cache_dir().join(std::env::consts::ARCH);
        let mut of_toolkit = of_toolkit.chain([fetched]).flat_map(|folder| folder.canonicalize());
        if path.starts_with(files::folder_of(&self.stand_in.root)) {
            let is_untouched = self.prebuilt.iter().any(|given| given == path) && is_dated_back(path);
            if is_untouched { Maker::Prebuilt } else { Maker::Build }
        } else if of_toolkit.any(|folder| path.starts_with(folder)) {
            Maker::Toolkit
        } else {
            Maker::Prebuilt
        }
    }

    /// The only executable with device code, or else the only one at all, whose kernels are all in a library.
    fn only_executable(&self, binaries: &[&PathBuf], kept: &[PathBuf]) -> Option<PathBuf> {
        let is_runnable = |path: &&PathBuf| {
            !path.is_symlink()
                && !is_shared_library(path)
                && is_executable(path)
                && elf::section(path, ".text").is_some()
        };
        let with_code = binaries.iter().copied().filter(is_runnable).at_most_one().ok()?;
        with_code
            .or_else(|| kept.iter().filter(is_runnable).exactly_one().ok())
            .map(|path| self.place_of(path))
    }
}

/// A prebuilt file is given to a build with a time that is years old, which it loses if the build makes it anew.
fn is_dated_back(path: &Path) -> bool {
    const A_YEAR: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);
    let modified = path.metadata().and_then(|file| file.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > A_YEAR))
}
