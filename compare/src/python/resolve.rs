//! Makes the environments that a matrix asks for.
//!
//! Nothing predicts whether an environment is still up to date. uv installs it afresh on every run, which is quick
//! from uv's own cache, and the files that came out name it in ours.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use itertools::Itertools;
use model::files;
use model::python::{Interpreter, Layer};
use model::quantity::some_of;
use regex::Regex;

use super::layers::Draft;
use super::located::Located;
use super::mirror::Mirror;
use super::packages::{self, Package};
use super::requirements::Named;
use super::uv::Uv;
use super::{Recipe, Step};
use crate::progress::say;
use crate::snapshot::Snapshots;

static WITH_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\w[\w.-]*)(?:\[.*\])?\s*((?:[=~!]=|[<>]).*)").expect("the pattern is valid")
});

pub struct Resolver<'a> {
    uv: Uv<'a>,
    snapshots: &'a Snapshots,
    cache: &'a Path,
    /// So that an environment and those that are layered over it get the very same packages.
    resolved: Vec<Resolved>,
}

struct Resolved {
    recipe: Recipe,
    layer: Layer,
    located: Located,
}

impl<'a> Resolver<'a> {
    pub fn new(uv: Uv<'a>, snapshots: &'a Snapshots, cache: &'a Path) -> Self {
        Self { uv, snapshots, cache, resolved: Vec::new() }
    }

    /// An environment that is only named is not looked at, since it may be on another machine.
    pub fn resolve(&mut self, recipe: &Recipe) -> Result<Interpreter> {
        let mut layers = Vec::new();
        let mut base =
            recipe.existing.as_deref().filter(|_| !recipe.steps.is_empty()).map(Located::at).transpose()?;
        for (index, step) in recipe.steps.iter().enumerate() {
            let so_far = Recipe { steps: recipe.steps[..=index].into(), ..recipe.clone() };
            let position = match self.resolved.iter().position(|known| known.recipe == so_far) {
                Some(position) => position,
                None => {
                    let (layer, located) = self.make_layer(step, base.as_ref(), recipe.version.as_deref())?;
                    self.resolved.push(Resolved { recipe: so_far, layer, located });
                    self.resolved.len() - 1
                }
            };
            layers.push(self.resolved[position].layer.clone());
            base = Some(self.resolved[position].located.clone());
        }
        Ok(Interpreter { existing: recipe.existing.clone(), version: recipe.version.clone(), layers })
    }

    fn make_layer(
        &self,
        step: &Step,
        base: Option<&Located>,
        version: Option<&str>,
    ) -> Result<(Layer, Located)> {
        announce(step);
        let named = Named::by(step, self.uv.folder, self.snapshots)?;
        let mirror = Mirror::of(&named, self.uv.folder, self.snapshots, self.cache)?;
        let folder = mirror.place_of(self.uv.folder);
        let uv = Uv { folder: &folder, ..self.uv };
        let draft = Draft::start(base, version, uv, self.cache)?;
        let installed = install(step, &named, &mirror, &draft.located, uv);
        installed.map_err(|error| anyhow::anyhow!(mirror.with_users_paths(&format!("{error:#}"))))?;

        let mut added: BTreeMap<String, Package> = draft.located.packages();
        added.retain(|_, package| !package.is_linked());
        for (name, package) in &added {
            ensure!(
                !package.is_editable(),
                "uv installed {name} as editable, which would not follow commits; upgrade uv, or leave out `-e`"
            );
            package.edit_origin(|url| mirror.with_users_paths(url))?;
        }
        let contents = added.values().map(Package::contents);
        let layer = Layer {
            key: files::digest([draft.foundation.clone()].into_iter().chain(contents)),
            pins: added.iter().map(|(name, package)| package.pin(name)).collect(),
            indexes: named
                .indexes
                .clone()
                .before(&uv.own_indexes()?)
                .to_record(|url| mirror.with_users_paths(url)),
            local_packages: None,
            swapped: swapped(step, base.is_some()),
        };
        let located = draft.keep(&layer.key, base, self.cache)?;
        Ok((layer, located))
    }
}

fn announce(step: &Step) {
    let packages =
        step.install.iter().filter(|word| !word.starts_with('-') && !word.contains("://")).cloned();
    let wanted = step.lock.iter().map(|lock| lock.display().to_string()).chain(packages).collect_vec();
    if !wanted.is_empty() {
        say(format_args!("Resolving {}", some_of(wanted)));
    }
}

/// The packages that a layer is there to swap.
fn swapped(step: &Step, has_base: bool) -> Vec<String> {
    if !has_base || step.is_tentative {
        return Vec::new();
    }
    let requirements = step.install.iter().filter(|word| !word.starts_with('-') && !word.contains('/'));
    requirements.map(|requirement| packages::normal(requirement)).collect()
}

fn install(step: &Step, named: &Named, mirror: &Mirror, environment: &Located, uv: Uv) -> Result<()> {
    if let Some(lock) = &step.lock {
        // Unlike a list of requirements, this keeps each package's index.
        let mut sync =
            uv.command(&["sync", "--frozen", "--inexact", "--no-install-project", "--no-editable"])?;
        sync.arg("--python")
            .arg(&environment.python)
            .arg("--project")
            .arg(mirror.place_of(files::folder_of(lock)));
        sync.env("UV_PROJECT_ENVIRONMENT", &environment.prefix);
        // For what building a package needs.
        sync.envs(uv.pips_indexes()?.default.map(|index| ("UV_INDEX_URL", index)));
        uv.run(&mut sync, "")?;
    }
    if step.install.iter().all(|word| word == "--no-deps") {
        return Ok(());
    }

    let mut install = uv.command(&["pip", "install", "--constraint=-", "--python"])?;
    install.arg(&environment.python).args(uv.pips_options()?).env("UV_NO_EDITABLE", "1");
    let mut from_pip = uv.pips_indexes()?;
    // pip takes the best version of all its indexes, and uv the first index that has the name.
    if (named.has_index_in_a_file || !from_pip.extra.is_empty()) && !uv.has_index_strategy() {
        install.env("UV_INDEX_STRATEGY", "unsafe-best-match");
    }
    if named.indexes.default.is_some() {
        from_pip.default = None;
    }
    let mut constraints = from_pip.lines();
    for exact in step.install.iter().filter_map(|word| WITH_VERSION.captures(word)) {
        // A project's overrides would silently outrank a requirement, and cannot outrank a constraint.
        constraints += &format!("{}{}\n", &exact[1], &exact[2]);
        // The base may have that version from another index.
        install.arg(format!("--reinstall-package={}", packages::normal(&exact[1])));
    }
    install.args(step.install.iter().map(|word| mirror.with_own_paths(word)));
    uv.run(&mut install, &constraints).map(drop)
}
