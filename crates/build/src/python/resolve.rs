//! Makes the environments that a matrix asks for.
//!
//! Nothing predicts whether an environment is still up to date. uv installs it afresh on every run,
//! which is quick from uv's own cache, and the files that came out name it in ours.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use environments::packages::{self, Package};
use environments::{Draft, PythonEnvironment, Uv};
use host::progress::say;
use itertools::Itertools;
use model::files;
use model::python::{Interpreter, Layer};
use model::quantity::some_of;
use regex::Regex;

use super::mirror::Mirror;
use super::requirements::InstallInputs;
use super::{EnvironmentRecipe, Step};
use crate::snapshot::Snapshots;

/// Captures the name and the version bounds of a requirement such as `torch[extra]>=2.9`.
static WITH_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\w[\w.-]*)(?:\[.*\])?\s*((?:[=~!]=|[<>]).*)").expect("the pattern is valid")
});

/// Makes environments from recipes, and shares the layers that they have in common.
pub struct Resolver<'a> {
    uv: Uv<'a>,
    snapshots: &'a Snapshots,
    cache: &'a Path,
    /// The layers that were made so far. They are reused, so that an environment and those that are
    /// layered over it get the very same packages.
    resolved: Vec<ResolvedLayer>,
}

#[derive(Clone)]
struct ResolvedLayer {
    /// The recipe whose last step made the layer.
    recipe: EnvironmentRecipe,
    layer: Layer,
    environment: PythonEnvironment,
}

impl<'a> Resolver<'a> {
    pub fn new(uv: Uv<'a>, snapshots: &'a Snapshots, cache: &'a Path) -> Self {
        Self {
            uv,
            snapshots,
            cache,
            resolved: Vec::new(),
        }
    }

    /// Makes the Python environment that a recipe describes, and returns what a bundle needs to
    /// make it again on the GPU machine. Each step is installed as a layer: a cached environment
    /// that links to the packages of the one before. An existing environment with no steps need not
    /// be here, since it may be on another machine.
    pub fn resolve(&mut self, recipe: &EnvironmentRecipe) -> Result<Interpreter> {
        let mut base = match &recipe.existing {
            Some(path) if !recipe.steps.is_empty() => Some(PythonEnvironment::at(path)?),
            Some(path) if PythonEnvironment::at(path).is_err() => {
                host::progress::note(&format!(
                    "there is no Python environment {} here. Check its name, unless it is only on \
                     the GPU machine",
                    path.display()
                ));
                None
            }
            _ => None,
        };
        let mut layers = Vec::new();
        for (index, step) in recipe.steps.iter().enumerate() {
            let so_far = EnvironmentRecipe {
                steps: recipe.steps[..=index].into(),
                ..recipe.clone()
            };
            let known = self.resolved.iter().find(|known| known.recipe == so_far);
            let resolved = if let Some(known) = known {
                known.clone()
            } else {
                let made = self.make_layer(so_far, step, base.as_ref())?;
                self.resolved.push(made.clone());
                made
            };
            layers.push(resolved.layer);
            base = Some(resolved.environment);
        }
        Ok(Interpreter {
            existing: recipe.existing.clone(),
            version: recipe.version.clone(),
            layers,
        })
    }

    /// Installs `step`, the last one of `recipe`, into a layer: a new Python environment that links
    /// to the packages of `base`, which stays unchanged. The layer is kept in the cache under a
    /// digest of what was installed. Its exact versions and indexes are recorded, so that the GPU
    /// machine can make it again.
    fn make_layer(
        &self,
        recipe: EnvironmentRecipe,
        step: &Step,
        base: Option<&PythonEnvironment>,
    ) -> Result<ResolvedLayer> {
        announce(step);
        let inputs = InstallInputs::of(step, self.uv.folder, self.snapshots)?;
        let mirror = Mirror::of(&inputs, self.uv.folder, self.snapshots, self.cache)?;
        let folder = mirror.place_of(self.uv.folder);
        let uv = Uv {
            folder: &folder,
            ..self.uv
        };
        let draft = Draft::start(base, recipe.version.as_deref(), uv, self.cache)?;
        if let Err(error) = install(step, &inputs, &mirror, &draft.environment, uv) {
            anyhow::bail!(mirror.with_users_paths(&format!("{error:#}")));
        }

        let added = adopt_new_packages(&draft.environment, &mirror)?;
        let mut key_parts = vec![draft.foundation.clone()];
        key_parts.extend(added.values().map(Package::contents));
        let indexes = inputs.indexes.followed_by(&uv.own_indexes()?);
        // Packages that are named over a base are meant to replace its own, so a run checks that
        // their libraries are the ones loaded. A tentative step is excused from that.
        let is_a_swap = base.is_some() && !step.is_tentative;
        let layer = Layer {
            key: files::digest(key_parts),
            pins: added
                .iter()
                .map(|(name, package)| package.pin(name))
                .collect(),
            indexes: indexes.to_record(|url| mirror.with_users_paths(url)),
            local_packages: None,
            swapped: if is_a_swap {
                swapped_packages(step, &added)
            } else {
                Vec::new()
            },
        };
        let environment = draft.keep(&layer.key, base, self.cache)?;
        Ok(ResolvedLayer {
            recipe,
            layer,
            environment,
        })
    }
}

/// The packages that were installed into a Python environment itself, and not linked from its base,
/// by name. uv ran in `mirror`, a scratch folder that will be gone, so the record of where each
/// came from is rewritten to name the user's paths.
fn adopt_new_packages(
    layer: &PythonEnvironment,
    mirror: &Mirror,
) -> Result<BTreeMap<String, Package>> {
    let mut added = layer.packages();
    added.retain(|_, package| !package.is_linked());
    for (name, package) in &added {
        ensure!(
            !package.is_editable(),
            "uv installed {name} as editable, which would not follow commits; upgrade uv, or leave out `-e`"
        );
        package.edit_origin(|url| mirror.with_users_paths(url))?;
    }
    Ok(added)
}

/// Tells the user what a step is about to install. Options and URLs are left out.
fn announce(step: &Step) {
    let mut wanted = Vec::new();
    if let Some(lock) = &step.lock {
        wanted.push(lock.display().to_string());
    }
    for word in &step.install {
        if !word.starts_with('-') && !word.contains("://") {
            wanted.push(word.clone());
        }
    }
    if !wanted.is_empty() {
        say(format_args!("Resolving {}", some_of(wanted)));
    }
}

/// The packages that a step over another environment is meant to replace there: those that it asks
/// for by name, path or URL. Only a requirements file or a lock may name them. Then they are all that
/// the step has `added`, if those are all NVIDIA's.
fn swapped_packages(step: &Step, added: &BTreeMap<String, Package>) -> Vec<String> {
    let named = step
        .install
        .iter()
        .map(|requirement| packages::normalized_name(requirement))
        .collect_vec();
    let mut swapped = Vec::new();
    for (name, package) in added {
        if named.contains(name) || package.is_from_a_path_or_url() {
            swapped.push(name.clone());
        }
    }
    if swapped.is_empty() && added.keys().all(|name| name.starts_with("nvidia-")) {
        swapped.extend(added.keys().cloned());
    }
    swapped
}

/// Has uv install one step of a Python environment's recipe: first its lock, and then its
/// requirements. uv runs in `mirror`, a scratch copy of the user's files.
fn install(
    step: &Step,
    inputs: &InstallInputs,
    mirror: &Mirror,
    environment: &PythonEnvironment,
    uv: Uv,
) -> Result<()> {
    if let Some(lock) = &step.lock {
        install_lock(&mirror.place_of(files::folder_of(lock)), environment, uv)?;
    }
    // A bisection that adds no packages gives only `--no-deps`, which leaves nothing to install.
    if step.install.iter().any(|word| word != "--no-deps") {
        install_requirements(&step.install, inputs, mirror, environment, uv)?;
    }
    Ok(())
}

/// Installs the packages in a project's `uv.lock`, without the project itself. It uses `uv sync`,
/// since that keeps each package's index and a list of requirements would not.
fn install_lock(project: &Path, environment: &PythonEnvironment, uv: Uv) -> Result<()> {
    let mut sync = uv.command(&[
        "sync",
        "--frozen",
        "--inexact",
        "--no-install-project",
        "--no-editable",
    ])?;
    sync.arg("--python").arg(&environment.python);
    sync.arg("--project").arg(project);
    sync.env("UV_PROJECT_ENVIRONMENT", &environment.prefix);
    // Building a package needs others that the lock does not list.
    if let Some(index) = uv.pips_indexes()?.default {
        sync.env("UV_INDEX_URL", index);
    }
    uv.run(&mut sync, "")?;
    Ok(())
}

/// Runs `uv pip install` with these arguments, and with pip's settings, so that it installs what
/// pip would.
fn install_requirements(
    arguments: &[String],
    inputs: &InstallInputs,
    mirror: &Mirror,
    environment: &PythonEnvironment,
    uv: Uv,
) -> Result<()> {
    let mut install = uv.command(&["pip", "install", "--constraint=-", "--python"])?;
    install
        .arg(&environment.python)
        .args(uv.pips_options()?)
        .env("UV_NO_EDITABLE", "1");
    let mut from_pip = uv.pips_indexes()?;
    // pip takes the best version of all its indexes, and uv the first index that has the name.
    if (inputs.has_index_in_a_file || !from_pip.extra.is_empty()) && !uv.has_index_strategy() {
        install.env("UV_INDEX_STRATEGY", "unsafe-best-match");
    }
    // A default index that the step names takes the place of pip's.
    if inputs.indexes.default.is_some() {
        from_pip.default = None;
    }
    // These lines go to uv's standard input, which `--constraint=-` reads.
    let mut constraints = from_pip.lines();
    for found in arguments
        .iter()
        .filter_map(|word| WITH_VERSION.captures(word))
    {
        let (_, [name, bounds]) = found.extract();
        // A project's overrides would silently outrank a requirement, and cannot outrank a
        // constraint.
        constraints += &format!("{name}{bounds}\n");
        // The base may have that version from another index.
        install.arg(format!(
            "--reinstall-package={}",
            packages::normalized_name(name)
        ));
    }
    install.args(arguments.iter().map(|word| mirror.with_own_paths(word)));
    uv.run(&mut install, &constraints)?;
    Ok(())
}
