//! From the names under `toolkits` to compilers, runtimes and targets that suit the machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;
use model::cell::Toolchain;
use model::cuda::{Arch, Gpu, Target, Version};
use model::design::{Design, LeftOut};
use model::error::bad_input;
use toolkits::{HostCompiler, Library, Origin, Runtime, Store, Toolkit};

use super::request::Request;
use crate::matrix::{CustomToolkit, LATEST, Matrix, Name};

/// With no GPU to ask: T4, A100 (whose code also runs on the rest of sm_8x), and H100.
const COMMON_SMS: [u32; 3] = [75, 80, 90];

/// Everything that builds one toolkit's cells.
#[derive(Clone, Debug)]
pub struct Tools {
    pub toolkit: Toolkit,
    /// Absent where the toolkit's own cannot be seen, which then is linked statically.
    pub runtime: Option<Runtime>,
    /// Absent behind a wrapper, whose own compiler is then used.
    pub host: Option<HostCompiler>,
    pub host_choice: HostChoice,
    pub targets: Vec<Target>,
    /// Whether no GPU and no `arch` chose them.
    pub targets_are_guessed: bool,
    /// Where it is another toolkit's.
    pub ptxas: Option<Version>,
    /// Libraries of other releases, by name, which are loaded in place of its own.
    pub swaps: Vec<(String, Library)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostChoice {
    /// A project is left to find this machine's by itself.
    Own,
    /// One that suits all the toolkits, for a project that names none.
    Fetched,
    /// By the matrix, in place of the project's.
    Named,
}

impl Tools {
    pub fn with_ptxas(self, other: &Toolkit, store: &Store) -> Result<Self, toolkits::Error> {
        Ok(Self { toolkit: store.with_ptxas(&self.toolkit, other)?, ptxas: Some(other.version), ..self })
    }

    /// The file that takes the place of a shared library, with the name of its swap.
    pub fn swapped(&self, soname: &str) -> Option<(&String, PathBuf)> {
        let files = self
            .swaps
            .iter()
            .flat_map(|(name, it)| it.library_dirs.iter().map(move |it| (name, it.join(soname))));
        files.filter(|(name, _)| soname.starts_with(&format!("lib{name}"))).find(|it| it.1.exists())
    }

    pub fn describe(&self) -> Toolchain {
        Toolchain {
            compiler: self.toolkit.version,
            source: Some(match self.toolkit.origin {
                _ if !self.toolkit.wrapper.is_empty() => "behind its wrapper".into(),
                Origin::Installed => format!("installed in {}", self.toolkit.root.display()),
                Origin::Fetched => "fetched".into(),
            }),
            ptxas: self.ptxas,
            compiler_text: self.toolkit.version_text.clone(),
            runtime: self.runtime.as_ref().map_or(self.toolkit.version.release(), |runtime| runtime.version),
            host_compiler: self.host.as_ref().map_or("the wrapper's".into(), |host| host.version.clone()),
            targets: self.targets.clone(),
        }
    }

    /// Changes when anything that builds a cell does.
    pub fn fingerprint(&self) -> String {
        let host = self.host.as_ref().map_or("", |host| &host.fingerprint);
        format!("{} {host}", self.toolkit.fingerprint)
    }
}

/// Each toolkit's tools, or why it has none, under the name that its cells take.
pub type Resolved = IndexMap<String, Result<Arc<Tools>, String>>;

struct Entry {
    name: String,
    request: CustomToolkit,
    tools: Result<Tools, String>,
}

/// What there is to say of the toolkits goes into `design`.
pub fn resolve(asked: &Request, store: &Store, gpus: &[Gpu], design: &mut Design) -> Result<Resolved> {
    let (matrix, mut archs) = (asked.matrix, asked.arch.clone());
    if archs.is_empty() {
        archs.extend(gpus.iter().map(|gpu| Arch { sm: gpu.sm, suffix: None }));
    }
    let machine = Machine { archs, driver: gpus.first().map(|gpu| Version::from_number(gpu.driver_cuda)) };

    let (mut entries, Design { notes, left_out, .. }) = (Vec::<Entry>::new(), design);
    for (name, given) in &asked.toolkits {
        let request =
            match given.clone().map_or_else(|| request_for(name, matrix, store, notes), |it| Ok(Ok(it)))? {
                Ok(request) => request,
                Err(cause) => {
                    notes.push(format!("{name} cannot be measured here: {cause}"));
                    let tools = Err(cause);
                    entries.push(Entry {
                        name: cell_name(name, &tools, &entries),
                        request: Default::default(),
                        tools,
                    });
                    continue;
                }
            };
        let mut leave_out = |reason| left_out.push(LeftOut { name: name.clone(), reason });
        // Asked before fetching, and again of the real thing.
        if let Some(reason) = machine.foreseen_objection(&request).filter(|_| asked.leave_out_unsuitable) {
            leave_out(reason);
            continue;
        }
        let mut tools = find(&request, store, &matrix.folder)?;
        if let Some(other) = &request.ptxas {
            let other = request_for(other, matrix, store, notes)?;
            let other = other.map_or_else(|cause| Ok(Err(cause)), |it| find(&it, store, &matrix.folder))?;
            tools = tools.and_then(|tools| {
                tools.with_ptxas(&other?.toolkit, store).map_err(|error| error.to_string())
            });
        }
        let passed_over =
            request.compiler.filter(|_| tools.as_ref().is_ok_and(|it| it.toolkit.runtime.is_some()));
        for root in passed_over.into_iter().flat_map(|version| store.partial_toolkits(version)) {
            notes.push(format!(
                "the nvcc in {} was passed over for {name}: it has no runtime",
                root.display()
            ));
        }
        let objection = tools.as_ref().ok().and_then(|tools| {
            machine.objection(tools.toolkit.version, &tools.toolkit.archs, tools.describe().runtime)
        });
        match objection {
            Some(reason) if asked.leave_out_unsuitable => leave_out(reason),
            objection => {
                let name = cell_name(name, &tools, &entries);
                let cause = objection.or(tools.as_ref().err().cloned());
                notes.extend(cause.map(|cause| format!("{name} cannot be measured here: {cause}")));
                entries.push(Entry { name, request, tools });
            }
        }
    }

    choose_targets(&mut entries, &machine);
    if entries.iter().all(|entry| entry.tools.is_err()) {
        let mut causes = left_out.iter().map(LeftOut::to_string).chain(notes.iter().cloned());
        bail!("no toolkit can be used; name others with --toolkits.\n  {}", causes.join("\n  "));
    }
    choose_host_compilers(&mut entries, asked, store)?;
    notes.extend(caveats(&entries));
    Ok(entries.into_iter().map(|entry| (entry.name, entry.tools.map(Arc::new))).collect())
}

/// Cells that are only names, for executables that are built already.
pub fn unresolved(asked: &Request) -> Result<Resolved> {
    let entry = |(name, _): &(String, _)| Ok((name.parse::<Name>()?.0, Err("it has no toolkit".into())));
    asked.toolkits.iter().map(entry).collect::<Result<_, String>>().map_err(|error| bad_input!("{error}"))
}

struct Machine {
    archs: Vec<Arch>,
    driver: Option<Version>,
}

impl Machine {
    fn foreseen_objection(&self, request: &CustomToolkit) -> Option<String> {
        let compiler = request.compiler?;
        self.objection(compiler, &model::cuda::known_archs(compiler)?, request.runtime.unwrap_or(compiler))
    }

    fn objection(&self, compiler: Version, supported: &[u32], runtime: Version) -> Option<String> {
        let check = |arch: &Arch| {
            let target = model::cuda::target_for(compiler, supported, *arch)?;
            self.driver.map_or(Ok(()), |driver| model::cuda::check_driver(compiler, runtime, target, driver))
        };
        self.archs.iter().find_map(|arch| check(arch).err()).map(|reason| reason.to_string())
    }
}

/// The inner error is why the release that `latest` stands for could not be found out.
fn request_for(
    name: &str,
    matrix: &Matrix,
    store: &Store,
    notes: &mut Vec<String>,
) -> Result<Result<CustomToolkit, String>> {
    matrix.check_toolkit(name).map_err(|message| bad_input!("{message}"))?;
    let release = |version| CustomToolkit { compiler: Some(version), ..CustomToolkit::default() };
    Ok(match (matrix.custom.get(&Name(name.into())), name.parse()) {
        (Some(custom), _) => Ok(custom.clone()),
        (None, Ok(version)) => Ok(release(version)),
        (None, Err(_)) if name == LATEST => latest(store, notes).map(release),
        (None, Err(_)) => Ok(CustomToolkit { path: Some(name.into()), ..CustomToolkit::default() }),
    })
}

/// A channel that cannot be read is a failure, or a nightly job would go on testing an old release.
pub fn latest(store: &Store, notes: &mut Vec<String>) -> Result<Version, String> {
    let (fetchable, scope) = match store.fetchable() {
        Ok(found) => (found.compilers, ""),
        Err(toolkits::Error::Offline(_)) => (Vec::new(), ", the newest on this machine (--offline)"),
        Err(error) => return Err(error.to_string()),
    };
    let newest = store.installed().iter().map(|toolkit| toolkit.version).chain(fetchable).max();
    let newest = newest.ok_or("there is no toolkit to choose from; get one with `toolkits fetch`")?;
    notes.push(format!("{LATEST} is nvcc {newest}{scope}"));
    Ok(newest)
}

/// A wrong path is the user's to mend; a release that cannot be had fails only its own cells.
fn find(request: &CustomToolkit, store: &Store, folder: &Path) -> Result<Result<Tools, String>> {
    let attempt = || {
        let mut wrapper = request.wrapper.0.clone();
        if let Some(script) = wrapper.first_mut().filter(|program| program.contains('/')) {
            *script = folder.join(&script).display().to_string();
        }
        let toolkit = match request.compiler {
            Some(version) => store.toolkit(version)?,
            None => {
                store.toolkit_at(request.path.as_ref().map(|path| folder.join(path)).as_deref(), &wrapper)?
            }
        };
        let runtime = request.runtime.map(|version| store.runtime(version)).transpose()?;
        let swap = |(name, release): (&String, &Version)| {
            store.library_of(*release, name).map(|it| (name.clone(), it))
        };
        let swaps = request.libraries.iter().map(swap).try_collect()?;
        Ok(Tools {
            runtime: runtime.or(toolkit.runtime.clone()),
            toolkit,
            host: None,
            host_choice: HostChoice::Own,
            targets: Vec::new(),
            targets_are_guessed: false,
            ptxas: None,
            swaps,
        })
    };
    match attempt() {
        Err(error @ (toolkits::Error::NoNvcc(_) | toolkits::Error::UnknownLibrary { .. })) => {
            Err(bad_input!("{error}"))
        }
        found => Ok(found.map_err(|error| error.to_string())),
    }
}

fn cell_name(given: &str, tools: &Result<Tools, String>, earlier: &[Entry]) -> String {
    let release =
        tools.as_ref().map_or("unknown".into(), |tools| tools.toolkit.version.release().to_string());
    unique_name(given, &release, |name| earlier.iter().any(|entry| entry.name == name))
}

/// A path is named for its release. A second use of a name is a copy, which is a fair control.
pub fn unique_name(given: &str, release: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (name, repeat) = if given.contains('/') { (release, "path") } else { (given, "copy") };
    let mut names =
        std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{repeat}{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

fn choose_targets(entries: &mut [Entry], machine: &Machine) {
    let mut archs = machine.archs.iter().copied().sorted().collect_vec();
    if archs.is_empty() {
        let found = || entries.iter().filter_map(|entry| entry.tools.as_ref().ok());
        let shared = |sm: &u32| found().all(|tools| tools.toolkit.archs.contains(sm));
        archs = COMMON_SMS.into_iter().filter(shared).map(|sm| Arch { sm, suffix: None }).collect();
    }
    for entry in entries {
        let Ok(tools) = &mut entry.tools else { continue };
        tools.targets_are_guessed = machine.archs.is_empty();
        let target =
            |arch: &Arch| model::cuda::target_for(tools.toolkit.version, &tools.toolkit.archs, *arch);
        match archs.iter().map(target).collect::<Result<Vec<_>, _>>() {
            Ok(targets) => tools.targets = targets.into_iter().unique().collect(),
            Err(reason) => entry.tools = Err(reason.to_string()),
        }
    }
}

/// One host compiler for all keeps it out of the comparison.
fn choose_host_compilers(entries: &mut [Entry], asked: &Request, store: &Store) -> Result<()> {
    let mut sharing = Vec::new();
    for entry in entries {
        let Ok(tools) = &mut entry.tools else { continue };
        match entry.request.host_compiler.as_ref().or(asked.host_compiler.as_ref()) {
            Some(name) => {
                let path = asked.matrix.folder.join(name).display().to_string();
                tools.host =
                    Some(store.host_compiler_named(if name.contains('/') { &path } else { name })?);
                tools.host_choice = HostChoice::Named;
            }
            None if tools.toolkit.wrapper.is_empty() => sharing.push(tools),
            None => {}
        }
    }
    if !sharing.is_empty() {
        let toolkits = sharing.iter().map(|tools| &tools.toolkit).collect_vec();
        // Without a project, a fetched one is better: what it links runs on older systems too.
        let has_project =
            asked.matrix.programs.iter().any(|it| it.executables.is_empty() && !asked.matrix.is_script(it));
        let (host, choice) = match has_project.then(|| store.own_host_compiler(&toolkits)).flatten() {
            Some(own) => (own, HostChoice::Own),
            None => (store.host_compiler(&toolkits)?, HostChoice::Fetched),
        };
        sharing.into_iter().for_each(|tools| (tools.host, tools.host_choice) = (Some(host.clone()), choice));
    }
    Ok(())
}

fn caveats(entries: &[Entry]) -> Vec<String> {
    let mut names: IndexMap<String, Vec<&str>> = IndexMap::new();
    for entry in entries {
        let Ok(tools) = &entry.tools else { continue };
        let (built, mut caveats) = (tools.describe(), Vec::new());
        let compiler = built.compiler.release();
        if built.runtime.release() != compiler {
            caveats.push(format!(
                "only the runtime was swapped. The compiler is nvcc {compiler}, a mix that NVIDIA does not support"
            ));
        }
        if let Some(ptx) = built.targets.iter().find(|target| matches!(target, Target::Ptx(_))) {
            caveats.push(format!(
                "nvcc {compiler} reaches this GPU only through {ptx} PTX, so the driver compiles the code that runs"
            ));
        }
        caveats.into_iter().for_each(|caveat| names.entry(caveat).or_default().push(&entry.name));
    }
    names.into_iter().map(|(caveat, names)| format!("{}: {caveat}", names.join(", "))).collect()
}
