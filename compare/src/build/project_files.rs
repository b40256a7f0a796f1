//! Puts the files of a project that its runs need into the bundle, and says which those are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use model::bundle::{CarriedProject, Installed};
use model::cell::Axis;
use model::error::bad_input;
use model::program::Inside;
use model::provenance::Maker;
use model::quantity::count;
use model::{files, secrets, units};
use walkdir::WalkDir;

use super::Context;
use super::program::{Product, Products, code_file};
use crate::bundle::Staging;
use crate::matrix::Program;
use crate::progress::{note, say};
use crate::snapshot::{self, Audience, RunFile, RunFiles, Snapshot, Status, Wanted, without_dots};

/// A larger file is data, and is not searched for URLs.
const LARGEST_TEXT: u64 = 16_000_000;
const MOST_LISTED: usize = 30;

pub struct ProjectFiles<'a> {
    program: &'a Program,
    pub snapshot: Rc<Snapshot>,
    /// The top of what a run sees, as a path in the snapshot.
    pub project: PathBuf,
    /// Where `{build}` lies below that.
    subfolder: PathBuf,
    pub chosen: RunFiles,
    /// What builds made, and the bundle leaves out.
    private_products: BTreeSet<PathBuf>,
    audience: Audience,
    /// The bundle's folder for them.
    folder: String,
    /// Whether anyone will run the program from this bundle.
    is_to_be_run: bool,
}

impl<'a> ProjectFiles<'a> {
    pub(super) fn choose(program: &'a Program, context: &Context) -> Result<Self> {
        let Context { plan, snapshots, store, .. } = context;
        let given = program.source_in(&plan.matrix_folder);
        let (snapshot, source) = if program.executables.is_empty() {
            snapshots.holding(&given)?
        } else {
            (Rc::new(Snapshot::of_nothing(&given, store.cache_dir())?), PathBuf::new())
        };
        // A script may import from anywhere in its repository, and must get its own commit's code.
        let is_whole_repository = snapshot.revision.is_some() && plan.design.axes.contains(&Axis::PYTHON);
        let project = if is_whole_repository { PathBuf::new() } else { source.clone() };
        let subfolder = without_dots(&source.strip_prefix(&project)?.join(&program.folder.0));
        let words = program.arguments().filter_map(|word| path_in_project(&word, &subfolder));
        let wanted = Wanted {
            project: &project,
            data: program.data.iter().map(|path| without_dots(&subfolder.join(&path.0))).collect(),
            words: words.unique().collect(),
            audience: plan.audience,
        };
        let chosen = snapshot
            .run_files(&wanted)
            .map_err(|error| bad_input!("the `data` of {}: {error}", program.name.0))?;
        if let Some(path) = chosen.missing.first().filter(|_| snapshot.revision.is_none()) {
            let path = snapshot.origin.join(&project).join(path);
            return Err(bad_input!("the `data` of {}: there is no {}", program.name.0, path.display()));
        }
        let commit = plan.variants.first().map(crate::plan::Variant::commit_mark).unwrap_or_default();
        let folder = format!("cells/@data{commit}/{}", program.name.0);
        let is_to_be_run = !plan.code_only;
        Ok(Self {
            program,
            snapshot,
            project,
            subfolder,
            chosen,
            private_products: BTreeSet::new(),
            audience: plan.audience,
            folder,
            is_to_be_run,
        })
    }

    /// Set if a script's commit would run with an extension that was compiled from another commit's sources.
    pub fn objection(&self) -> Option<String> {
        let revision = self.snapshot.revision.as_ref().filter(|_| self.program.is_script)?;
        let is_extension = |file: &RunFile| {
            file.is_compiled && file.status != Status::Tracked && snapshot::is_shared_library(&file.content)
        };
        let (extension, _) = self.chosen.files.iter().find(|(_, file)| is_extension(file))?;
        let differs = |path: &&Path| {
            files::file_digest(&self.snapshot.root.join(path)).ok()
                != files::file_digest(&revision.top.join(path)).ok()
        };
        let mut sources = self
            .snapshot
            .below(&self.project)
            .map(|(path, _)| path)
            .filter(|path| snapshot::is_c_family(path));
        Some(format!(
            "{} was compiled for your checkout, and this commit has another {}; give the program a `build` command",
            extension.display(),
            sources.find(differs)?.display()
        ))
    }

    /// A compiled file that has the name of a product, or one of its kernels, is left from an earlier build.
    pub fn leave_out_earlier_products(&mut self, made: &Products) {
        let places: BTreeSet<PathBuf> =
            made.files.iter().map(|file| self.subfolder.join(&file.place)).collect();
        self.chosen.files.retain(|path, file| !(file.is_compiled && places.contains(path)));
        if !self.chosen.files.values().any(|file| file.is_compiled && !file.is_named) {
            return;
        }
        let names: BTreeSet<_> = made.files.iter().filter_map(|file| file.place.file_name()).collect();
        let kernels_of = |path: &Path| machine_code::kernel_names(path).unwrap_or_default();
        let mut kernels: BTreeSet<String> =
            made.binaries().flat_map(|binary| kernels_of(&binary.path)).collect();
        // Every user of CUB has some of its kernels.
        kernels.retain(|name| !name.contains("cub::") && !name.contains("thrust::"));
        self.chosen.files.retain(|path, file| {
            let is_earlier_product = || {
                path.file_name().is_some_and(|name| names.contains(name))
                    || !kernels_of(&file.content).is_disjoint(&kernels)
            };
            !file.is_compiled || file.is_named || !is_earlier_product()
        });
    }

    /// Takes from a build's products those that would give away what the bundle is not to have: copies of private
    /// files, and text with a secret of the environment's or of a URL.
    pub fn leave_out_private_products(&mut self, made: &mut Products) {
        if self.audience == Audience::ThisMachine {
            return;
        }
        let top = self.snapshot.root.join(&self.project);
        let withheld =
            self.chosen.withheld.iter().flat_map(|path| WalkDir::new(top.join(path)).into_iter().flatten());
        let size_of =
            |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map_or(0, |file| file.len());
        let by_size = withheld.map(|entry| (size_of(entry.path()), entry.into_path())).into_group_map();
        let is_copy = |product: &Product| {
            let size = size_of(&product.path);
            // A file that this build has written over was made by an earlier one, in just the same way.
            let overwritten =
                product.is_among_sources.then(|| top.join(&self.subfolder).join(&product.place));
            let mut alike = by_size
                .get(&size)
                .into_iter()
                .flatten()
                .filter(|path| size > 0 && Some(*path) != overwritten.as_ref());
            alike.any(|path| files::file_digest(path).ok() == files::file_digest(&product.path).ok())
        };
        let is_private = |product: &mut Product| {
            !snapshot::is_compiled(&product.path) && (is_copy(product) || holds_a_secret(&product.path))
        };
        let private = made.files.extract_if(.., is_private).map(|product| self.subfolder.join(product.place));
        self.private_products.extend(private.collect_vec());
    }

    /// Adds the files to the bundle, for each of these cells to run with.
    pub fn carry<'i>(
        &self,
        cells: impl Iterator<Item = &'i mut Installed>,
        staging: &mut Staging,
    ) -> Result<()> {
        let masked = if self.is_to_be_run { self.stage(staging)? } else { Vec::new() };
        let compiled = self.chosen.files.iter().filter(|(_, file)| file.is_compiled);
        let prebuilt = compiled
            .filter_map(|(path, file)| code_file(&path.to_string_lossy(), &file.content, Maker::Prebuilt))
            .collect_vec();
        let mut changes = Vec::new();
        if !self.chosen.borrowed.is_empty() {
            changes.push(format!(
                "took {} from your checkout, since the commit lacks it",
                listed(&self.chosen.borrowed)
            ));
        }
        if !self.chosen.missing.is_empty() {
            changes.push(format!("runs without {}, which the commit lacks", listed(&self.chosen.missing)));
        }
        for installed in cells {
            installed.project = Some(CarriedProject {
                folder: self.folder.clone(),
                subfolder: Inside(self.subfolder.clone()),
                origin: without_dots(&self.snapshot.origin.join(&self.project)),
            });
            let known: BTreeSet<String> =
                installed.other_code.iter().map(|file| file.sha256.clone()).collect();
            installed
                .other_code
                .extend(prebuilt.iter().filter(|file| !known.contains(&file.sha256)).cloned());
            installed.remarks.changes.extend_from_slice(&changes);
        }
        if self.is_to_be_run {
            self.announce(&masked);
        }
        Ok(())
    }

    /// Returns the files in which a secret was masked.
    fn stage(&self, staging: &mut Staging) -> Result<Vec<&PathBuf>> {
        let name = |path: &Path| format!("{}/{}", self.folder, path.display());
        for folder in &self.chosen.folders {
            fs_err::create_dir_all(staging.root().join(name(folder)))?;
        }
        let mut masked = Vec::new();
        for (path, file) in &self.chosen.files {
            // A bundle's manifest can only name its files in UTF-8.
            if path.to_str().is_none() {
                continue;
            }
            match without_secrets(&file.content).filter(|_| self.audience == Audience::Anyone) {
                Some(text) => {
                    staging.add_text(&name(path), &text, &file.content)?;
                    masked.push(path);
                }
                None => drop(staging.add(&name(path), &file.content)?),
            }
            staging.share(&name(path))?;
            if file.is_incidental(path) {
                staging.disregard(&name(path));
            }
        }
        Ok(masked)
    }

    fn announce(&self, masked: &[&PathBuf]) {
        let (name, chosen) = (&self.program.name.0, &self.chosen);
        if !chosen.too_large.is_empty() {
            note(&format!(
                "{name} runs without the data in {}, which is large or lies elsewhere; list what it reads in `data`",
                listed(&chosen.too_large)
            ));
        }
        if self.audience == Audience::ThisMachine {
            return;
        }
        if !chosen.files.is_empty() {
            let bytes: u64 =
                chosen.files.values().flat_map(|file| file.content.metadata()).map(|file| file.len()).sum();
            let tops = chosen
                .files
                .keys()
                .filter_map(|path| path.iter().next())
                .dedup()
                .map(PathBuf::from)
                .collect_vec();
            let commit =
                self.snapshot.revision.iter().map(|revision| format!(" at {}", revision.name)).join("");
            say(format_args!(
                "The bundle carries {} of {name}{commit} ({}): {}",
                count(chosen.files.len(), "file"),
                units::bytes(bytes as f64),
                listed(&tops)
            ));
        }
        let private =
            chosen.files.iter().filter(|(_, file)| file.is_private).map(|(path, _)| path).collect_vec();
        if !private.is_empty() {
            note(&format!(
                "the bundle carries what `data` or `run` names, though it is ignored or outside the project: {}",
                listed(private)
            ));
        }
        if !chosen.withheld.is_empty() {
            note(&format!(
                "the bundle leaves out what is ignored, hidden or outside the project: {}. List what {name} reads in `data`",
                listed(&chosen.withheld)
            ));
        }
        if !self.private_products.is_empty() {
            note(&format!(
                "the bundle leaves out what the build copied from private files, or wrote a secret into: {}",
                listed(&self.private_products)
            ));
        }
        if !masked.is_empty() {
            note(&format!(
                "the bundle's copy of {} has its URLs' passwords and tokens masked",
                listed(masked.iter().copied())
            ));
        }
    }
}

/// The file that a word of `run` would name, below the project. `subfolder` is where the run starts.
fn path_in_project(word: &str, subfolder: &Path) -> Option<PathBuf> {
    let word = word.trim_start_matches(['<', '(']).trim_end_matches([';', ')']);
    let path = Path::new(word.strip_prefix("{build}/").unwrap_or(word));
    let steps_up = path.components().filter(|part| *part == std::path::Component::ParentDir).count();
    (path.is_relative() && steps_up <= subfolder.components().count())
        .then(|| without_dots(&subfolder.join(path)))
}

/// `None` unless it is text, and a URL in it holds a password or a token.
fn without_secrets(path: &Path) -> Option<String> {
    if path.metadata().ok()?.len() > LARGEST_TEXT {
        return None;
    }
    let bytes = std::fs::read(path).ok()?;
    // Text from Windows may be in UTF-16, or in a code page that the check for UTF-8 would fail.
    let text =
        files::read_text(path, LARGEST_TEXT).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
    match secrets::mask(&text) {
        std::borrow::Cow::Owned(masked) if !text.contains('\0') => Some(masked),
        _ => None,
    }
}

fn holds_a_secret(path: &Path) -> bool {
    const SHORTEST_SECRET: usize = 12;
    let is_secret = |name: &str| {
        name.split('_').any(|word| ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY"].contains(&word))
    };
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut secrets = variables
        .filter(|(name, value)| is_secret(name) && value.len() >= SHORTEST_SECRET && !value.starts_with('/'));
    let text = files::read_text(path, LARGEST_TEXT).unwrap_or_default();
    secrets.any(|(_, value)| text.contains(&value)) || without_secrets(path).is_some()
}

/// More are named than in other messages, since the user must be able to check what leaves the machine.
fn listed<'p>(paths: impl IntoIterator<Item = &'p PathBuf>) -> String {
    let mut names = paths.into_iter().map(|path| path.display().to_string());
    let first = names.by_ref().take(MOST_LISTED).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
