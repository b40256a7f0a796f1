//! Makes a cell's code anew with changes: single kernels with ptxas, and whole programs from a copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use machine_code::Cubin;
use model::cell::{Cell, CellId};
use model::cuda::Gpu;
use model::design::Design;
use model::files;
use tempfile::TempDir;
use toolkits::Store;

use super::change::{self, Change, Edit, Files};
use super::family::Family;
use crate::build;
use crate::experiment::Experiment;
use crate::measure::Schedule;
use crate::plan::Plan;
use crate::replay::{self, Piece};

pub type Choice<'a> = (&'a Family, &'a Change);

pub struct Workshop<'a> {
    pub source: &'a Experiment,
    pub cell: &'a Cell,
    pub gpu: &'a Gpu,
    pub store: &'a Store,
    /// Where the project can be built.
    pub plan: Option<&'a Plan>,
    pub ptxas: Option<PathBuf>,
    pub pieces: Vec<Piece>,
    /// Of the toolkit that the cell is compared with, if that is older.
    pub older: Option<(&'a CellId, Vec<Piece>)>,
    pub files: Files,
}

/// The binaries that differ from the cell's own, laid out as in its bundle.
pub struct Version(TempDir);

impl Workshop<'_> {
    pub fn edits(&self, (family, change): Choice) -> Option<Vec<Edit>> {
        change.edits(family.definition.as_ref(), &self.files)
    }

    /// Whether ptxas alone can make the family's code.
    pub fn can_assemble(&self, family: &Family) -> bool {
        self.ptxas.is_some() && family.pieces().all(|it| self.pieces[it].unit.ptx.is_some())
    }

    /// One piece with these changes. With `only`, it has just those kernels, which is quicker.
    pub fn assemble(
        &self,
        piece: &Piece,
        place: usize,
        choices: &[Choice],
        only: Option<&[&str]>,
    ) -> Result<Cubin> {
        let mut ptx = piece.unit.ptx.as_ref();
        for (_, change) in
            choices.iter().filter(|it| matches!(it.1, Change::OlderFrontEnd(_) | Change::OlderToolkit(_)))
        {
            let mut olders =
                self.older.iter().flat_map(|it| &it.1).filter(|it| it.workload == piece.workload);
            let older = olders.find(|it| it.unit.cubin.has_symbols_of(&piece.unit.cubin));
            let older = &older.context("the older toolkit names its kernels differently")?.unit;
            if matches!(change, Change::OlderToolkit(_)) {
                return Ok(older.cubin.clone());
            }
            ptx = older.ptx.as_ref();
        }
        let mut ptx = ptx.context("the binary lacks its PTX")?.clone();
        for (family, change) in choices {
            let own = family
                .members
                .iter()
                .filter(|it| it.0 == place)
                .filter_map(|it| piece.unit.cubin.entry(&it.1.name));
            change.apply(&mut ptx, &own.map(|it| it.symbol.as_str()).collect_vec());
        }
        let folder = tempfile::tempdir()?;
        fs_err::write(folder.path().join("in.ptx"), ptx.text)?;
        let mut command = Command::new(self.ptxas.as_ref().context("there is no ptxas")?);
        command.current_dir(folder.path()).arg(format!("-arch={}", piece.unit.arch)).args(ptx.options);
        command.args(only.map(|it| format!("--entry={}", it.join(",")))).args(["in.ptx", "-o", "out.cubin"]);
        let output = command.output().context("cannot run ptxas")?;
        crate::interrupt::await_after(output.status);
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Cubin::parse(fs_err::read(folder.path().join("out.cubin"))?)
    }

    /// What can be patched is built from the source where `as_patched` asks for it, or ptxas cannot make it.
    pub fn make(&self, choices: &[Choice], as_patched: bool) -> Result<Version> {
        let scratch = self.store.cache_dir().join("builds/scratch");
        fs_err::create_dir_all(&scratch)?;
        let version = Version(tempfile::tempdir_in(scratch)?);
        let is_built = |it: &Choice| {
            self.plan.is_some()
                && self.edits(*it).is_some()
                && (as_patched || it.1.needs_source() || !self.can_assemble(it.0))
        };
        let (built, assembled): (Vec<Choice>, Vec<Choice>) = choices.iter().copied().partition(is_built);
        if let Some(plan) = self.plan.filter(|_| !built.is_empty()) {
            self.rebuild(plan, &built, &version)?;
        }
        let pieces = if assembled.is_empty() { Vec::new() } else { self.pieces_of(&version)? };
        for (place, choices) in
            assembled.iter().flat_map(|it| it.0.pieces().map(move |place| (place, *it))).into_group_map()
        {
            let (piece, copy) = (&pieces[place], version.0.path().join(&pieces[place].binary));
            if !copy.exists() {
                version.add(&piece.binary, &self.source.bundle.root.join(&piece.binary))?;
            }
            piece.unit.replace_in(&copy, &self.assemble(piece, place, &choices, None)?.bytes)?;
        }
        Ok(version)
    }

    /// In the same places as the cell's own.
    pub fn pieces_of(&self, version: &Version) -> Result<Vec<Piece>> {
        let bundle = &self.source.bundle;
        let pieces = replay::pieces(&bundle.manifest.contents, &self.cell.id, self.gpu, |it| {
            version.locate(it, &bundle.root)
        });
        ensure!(pieces.len() == self.pieces.len(), "the changed build has other files");
        Ok(pieces)
    }

    fn rebuild(&self, plan: &Plan, choices: &[Choice], version: &Version) -> Result<()> {
        let (mut plan, scratch) = (plan.clone(), tempfile::tempdir_in(version.0.path())?);
        let is_reached = |name: &String| choices.iter().flat_map(|it| it.0.workloads()).contains(name);
        plan.variants.retain(|it| it.builds(self.cell));
        plan.design = Design::of(vec![Cell { against: None, ..self.cell.clone() }]);
        plan.programs.retain(|it| is_reached(&it.name.0));
        plan.modules.retain(|it| is_reached(&it.name));
        plan.edits = change::edited(&self.files, choices.iter().filter_map(|it| self.edits(*it)).flatten());

        // Programs are copied for every build, and kernels only here.
        let mirrored = |path: &Path| scratch.path().join(path.strip_prefix("/").unwrap_or(path));
        let kit = self.source.bundle.manifest.kit.iter();
        for (path, text) in kit
            .flat_map(|kit| plan.modules.iter().filter_map(|it| kit.sources.get(&it.name)))
            .flat_map(|it| &it.files)
        {
            files::write_whole(&mirrored(path), |file| {
                Ok(file.write_all(plan.edits.get(path).unwrap_or(text).as_bytes())?)
            })?;
        }
        for path in plan.modules.iter_mut().flat_map(|it| it.sources.iter_mut().chain(&mut it.include)) {
            *path = plan
                .folder
                .join(&path)
                .canonicalize()
                .ok()
                .map(|it| mirrored(&it))
                .filter(|it| it.exists())
                .unwrap_or(path.clone());
        }
        let bundle = build::build(&plan, self.store, &scratch.path().join("@bundle"))?;
        if let Some((_, problem)) = bundle.manifest.contents.failures().next() {
            anyhow::bail!("with it, {}", problem.reason());
        }
        let binaries = replay::binaries(&bundle.manifest.contents, &self.cell.id);
        binaries.iter().try_for_each(|(_, it)| version.add(it, &bundle.root.join(it)))
    }

    /// Of these workloads: the cell as it is, against which each version is compared under the name beside it.
    pub fn experiment(
        &self,
        versions: &[(CellId, &Version)],
        workloads: &[&String],
        rounds: u32,
    ) -> Result<Experiment> {
        let mut experiment = self.source.clone();
        let (root, manifest) = (&experiment.bundle.root, &mut experiment.bundle.manifest);
        let (own, contents) = (&self.cell.id, &mut manifest.contents);
        contents.programs.retain(|it| workloads.contains(&&it.name));
        contents.libraries.retain(|it| workloads.contains(&&it.name));
        let mut cells = vec![Cell { against: None, ..self.cell.clone() }];
        for (id, version) in versions {
            cells.push(Cell { id: id.clone(), against: Some(vec![own.clone()]), ..self.cell.clone() });
            let over = |it: &String| version.0.path().join(it).display().to_string();
            for program in &mut contents.programs {
                let Some(mut installed) = program.cells.get(own).cloned() else { continue };
                for folders in [&mut installed.folders, &mut installed.library_folders] {
                    *folders = folders.iter().map(over).chain(folders.clone()).collect();
                }
                program.cells.insert(id.clone(), installed);
            }
            for library in &mut contents.libraries {
                let Some(path) = library.paths.get(own).cloned() else { continue };
                let shared = files::folder_of(files::folder_of(path.as_ref())).join("@lib");
                let _ = std::os::unix::fs::symlink(root.join(&shared), version.0.path().join(shared));
                library.paths.insert(id.clone(), version.locate(&path, root).display().to_string());
            }
        }
        manifest.design = Design { thresholds: manifest.design.thresholds.clone(), ..Design::of(cells) };
        experiment.schedule = Schedule { least_rounds: 2, most_rounds: Some(rounds), ..experiment.schedule };
        Ok(experiment)
    }
}

impl Version {
    fn add(&self, binary: &str, source: &Path) -> Result<()> {
        let path = self.0.path().join(binary);
        fs_err::create_dir_all(files::folder_of(&path))?;
        Ok(fs_err::copy(source, path).map(drop)?)
    }

    fn locate(&self, binary: &str, bundle: &Path) -> PathBuf {
        Some(self.0.path().join(binary)).filter(|it| it.exists()).unwrap_or(bundle.join(binary))
    }
}

/// By the places of pieces.
pub type Cubins = BTreeMap<usize, Cubin>;
