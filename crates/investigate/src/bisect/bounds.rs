//! Turns what the user asked to search into candidates: toolkits of the store, or a bundle's cells.

use std::path::PathBuf;

use anyhow::{Result, bail};
use build::commits::Revision;
use build::matrix::{CustomToolkit, LATEST, Matrix, Name};
use build::plan;
use host::progress::note;
use itertools::Itertools;
use judge::search::reduce;
use model::axis::Axis;
use model::cell::{Cell, Toolchain};
use model::cuda::Version;
use model::design::Design;
use model::error::{bad_input, suggest};
use model::result::SearchAxis;
use toolkits::Store;

use super::candidates::{Candidates, Setup};
use super::cells::NOT_IN_BUNDLE;
use super::range;

/// The oldest compiler that is suggested for a search over runtimes.
const OLDEST_SUGGESTED_COMPILER: Version = Version::new(12, 0);

/// The candidates, as the user gave them.
#[derive(Default)]
pub struct Bounds {
    /// The good end and the bad end, from `--good` and `--bad`.
    pub ends: Option<[String; 2]>,
    /// The toolkits from good to bad, from `--toolkits`.
    pub list: Vec<String>,
    /// The compiler that stays the same while runtimes are searched, from `--compiler`.
    pub compiler: Option<Version>,
    /// The flags whose subsets are searched, from `--reduce`.
    pub reduce: Option<Vec<String>>,
}

/// The versions that are installed or can be fetched.
struct Available {
    compilers: Vec<Version>,
    runtimes: Vec<Version>,
}

/// A cell of a bundle whose toolchain is known.
struct BuiltCell<'a> {
    cell: &'a Cell,
    toolchain: &'a Toolchain,
}

impl Bounds {
    /// Works out the toolkits, runtimes or sets of flags that a bisection is to search, from the
    /// toolkits that are installed or can be fetched.
    pub fn in_store(&self, matrix: &Matrix, store: &Store) -> Result<Candidates> {
        if let Some(flags) = &self.reduce {
            let name = self.toolkit_for_flags(matrix, store);
            let toolkits = self.resolve_all(&[name], matrix, store)?;
            return self.subsets_of(flags, toolkits);
        }
        let setups = if let Some([good, bad]) = self.version_range() {
            self.releases(good, bad, store)?
        } else {
            let names = if self.list.is_empty() {
                &matrix.toolkits
            } else {
                &self.list
            };
            self.between_ends(self.resolve_all(names, matrix, store)?)?
        };
        let over = if self.compiler.is_some() {
            SearchAxis::Runtimes
        } else {
            SearchAxis::Toolkits
        };
        checked_sequence(over, setups)
    }

    /// Works out the toolkits, runtimes, commits or sets of flags that a bisection is to search,
    /// from the cells of a bundle that was built in advance. They all have the flags and the
    /// environment of the cell `like`.
    pub fn in_bundle(&self, design: &Design, like: &Cell) -> Result<Candidates> {
        if design.axes.contains(&Axis::COMMIT) {
            return commits_in_bundle(design);
        }
        let peers = design
            .cells
            .iter()
            .filter(|cell| cell.point.agrees_apart_from(&like.point, &Axis::TOOLKIT))
            .collect_vec();
        let listed = self.listed_among(&peers)?;
        if let Some(flags) = &self.reduce {
            return self.subsets_of(flags, listed);
        }

        let built = self.built_by_the_compiler(&peers);
        let over = self.what_varies(&built);
        let setups = match self.version_range() {
            Some([good, bad]) if !built.is_empty() => releases_in_bundle(good, bad, &built, over),
            _ => self.between_ends(listed)?,
        };
        checked_sequence(over, setups)
    }

    /// The toolkits that a bisection may search among a bundle's cells: those that `--toolkits`
    /// lists, in its order, or else all.
    fn listed_among(&self, cells: &[&Cell]) -> Result<Vec<Setup>> {
        let all = cells
            .iter()
            .map(|cell| Setup::named(cell.toolkit()))
            .collect_vec();
        if self.list.is_empty() {
            return Ok(all);
        }
        let mut listed = Vec::new();
        for name in &self.list {
            listed.push(all[position(&all, name)?].clone());
        }
        Ok(listed)
    }

    /// The cells that were built by the compiler of `--compiler`, or without it, by any compiler.
    /// That option holds nvcc fixed while runtimes are bisected, so the other cells cannot take
    /// part.
    fn built_by_the_compiler<'a>(&self, cells: &[&'a Cell]) -> Vec<BuiltCell<'a>> {
        let mut built = Vec::new();
        for cell in cells {
            if let Some(toolchain) = &cell.toolchain
                && self
                    .compiler
                    .is_none_or(|wanted| wanted.matches(toolchain.compiler))
            {
                built.push(BuiltCell { cell, toolchain });
            }
        }
        built
    }

    /// Whether a bundle's cells are different runtimes under one compiler, or different toolkits.
    /// That decides which of a cell's two versions places it between `--good` and `--bad`.
    fn what_varies(&self, cells: &[BuiltCell]) -> SearchAxis {
        let mut compilers = cells.iter().map(|built| built.toolchain.compiler);
        let mut runtimes = cells.iter().map(|built| built.toolchain.runtime);
        let has_one_compiler =
            self.compiler.is_some() || (cells.len() > 1 && compilers.all_equal());
        if has_one_compiler && !runtimes.all_equal() {
            SearchAxis::Runtimes
        } else {
            SearchAxis::Toolkits
        }
    }

    /// The versions that `--good` and `--bad` give, if a bisection is to search every release
    /// between them. It is `None` if `--toolkits` lists what to search, or if an end is no version.
    fn version_range(&self) -> Option<[Version; 2]> {
        if !self.list.is_empty() {
            return None;
        }
        let [good, bad] = self.ends.as_ref()?;
        Some([good.parse().ok()?, bad.parse().ok()?])
    }

    /// The name of the one toolkit under which `--reduce` searches subsets of flags: the first of
    /// `--toolkits`, or the newest installed one if the matrix's are only defaults, or else the
    /// matrix's first.
    fn toolkit_for_flags(&self, matrix: &Matrix, store: &Store) -> String {
        if let Some(listed) = self.list.first() {
            return listed.clone();
        }
        if matrix.leave_out_unsuitable
            && let Some(newest) = store.installed().pop()
        {
            return newest.version.release().to_string();
        }
        matrix.toolkits[0].clone()
    }

    /// The toolkit that a version stands for. With `--compiler`, it is only the runtime's version.
    fn toolkit_of_version(&self, version: Version) -> CustomToolkit {
        match self.compiler {
            Some(compiler) => CustomToolkit {
                compiler: Some(compiler),
                runtime: Some(version),
                ..CustomToolkit::default()
            },
            None => CustomToolkit {
                compiler: Some(version),
                runtime: None,
                ..CustomToolkit::default()
            },
        }
    }

    /// Every release from `good` to `bad`, for a bisection to search. Those that cannot be had are
    /// included, so that the result can say that the change may have come with one of them.
    fn releases(&self, good: Version, bad: Version, store: &Store) -> Result<Vec<Setup>> {
        let available = Available::in_store(store);
        // `--compiler` holds nvcc fixed, so the releases are then those of the runtime.
        let versions = if self.compiler.is_some() {
            &available.runtimes
        } else {
            available.refuse_if_only_runtimes_exist(good, bad)?;
            &available.compilers
        };
        let setups = range::between(good, bad, versions)
            .into_iter()
            .map(|release| {
                let toolkit = match release.version {
                    Some(version) => Ok(self.toolkit_of_version(version)),
                    None => Err("not installed, and cannot be fetched".into()),
                };
                Setup::new(&release.name, toolkit)
            });
        Ok(setups.collect())
    }

    /// Looks up the toolkits that the user listed for a bisection. Each gets a unique name, since
    /// that becomes the name of its cell.
    fn resolve_all(&self, names: &[String], matrix: &Matrix, store: &Store) -> Result<Vec<Setup>> {
        let mut setups: Vec<Setup> = Vec::new();
        for given in names {
            let found = self.resolve(given, matrix, store)?;
            let is_taken = |name: &str| setups.iter().any(|setup| setup.name == name);
            let name = plan::unique_name(given, &found.name, is_taken);
            setups.push(Setup { name, ..found });
        }
        Ok(setups)
    }

    /// Looks up one toolkit that the user listed for a bisection: a version, a path, `latest`, or a
    /// name from the matrix's `[custom]` or `executables`.
    fn resolve(&self, name: &str, matrix: &Matrix, store: &Store) -> Result<Setup> {
        // Scripts and ready-built executables need no toolkit, so the name is only a label.
        if matrix.builds_nothing() {
            return Ok(Setup::named(name));
        }
        matrix
            .check_toolkit(name)
            .map_err(|message| bad_input!("{message}"))?;
        let custom = matrix.custom.get(&Name(name.into()));
        if custom.is_none()
            && let Ok(version) = name.parse()
        {
            return Ok(Setup::new(name, Ok(self.toolkit_of_version(version))));
        }
        if self.compiler.is_some() {
            return Err(bad_input!(
                "with --compiler, name runtimes by version, and not as `{name}`"
            ));
        }
        if let Some(custom) = custom {
            return Ok(Setup::new(name, Ok(custom.clone())));
        }
        if name == LATEST {
            let latest = plan::latest(store, &mut Vec::new());
            let toolkit = latest.map(|version| self.toolkit_of_version(version));
            return Ok(Setup::new(name, toolkit));
        }
        setup_at(matrix.folder.join(name), store)
    }

    /// The part of a list of toolkits that a bisection searches, in order from `--good` to `--bad`.
    /// Without those options, it is the whole list.
    fn between_ends(&self, setups: Vec<Setup>) -> Result<Vec<Setup>> {
        let Some([good, bad]) = &self.ends else {
            return Ok(setups);
        };
        let good = position(&setups, good)?;
        let bad = position(&setups, bad)?;
        if good <= bad {
            Ok(setups[good..=bad].to_vec())
        } else {
            Ok(setups[bad..=good].iter().rev().cloned().collect())
        }
    }

    /// What `--reduce` searches for the fewest flags that show a change: every subset of the flags
    /// in `words`, under the first of `toolkits`.
    fn subsets_of(&self, words: &[String], mut toolkits: Vec<Setup>) -> Result<Candidates> {
        let flags = cuda_shim::recipe::group(words)
            .into_iter()
            .unique()
            .collect_vec();
        if self.list.len() > 1 {
            return Err(bad_input!(
                "--reduce works under one toolkit; name one with --toolkits"
            ));
        }
        if !(1..=reduce::MOST_FLAGS).contains(&flags.len()) {
            return Err(bad_input!(
                "--reduce takes 1 to {} flags; move the others to --flags",
                reduce::MOST_FLAGS
            ));
        }
        Ok(Candidates::Subsets {
            base: Box::new(toolkits.swap_remove(0)),
            flags,
        })
    }
}

impl Available {
    /// Lists what is installed and what the channel offers. If the channel cannot be read, the user
    /// is told, and the search makes do with what the store can find.
    fn in_store(store: &Store) -> Self {
        let fetchable = store
            .fetchable()
            .inspect_err(|error| note(&error.to_string()));
        let installed = store.installed();
        let installed_compilers = installed.iter().map(|toolkit| toolkit.version);
        let Ok(fetchable) = fetchable else {
            let runtimes = range::known().filter_map(|release| store.runtime(release).ok());
            return Self {
                compilers: installed_compilers.collect(),
                runtimes: runtimes.map(|runtime| runtime.version).collect(),
            };
        };
        let mut compilers = fetchable.compilers;
        compilers.extend(installed_compilers);
        let runtimes = installed
            .iter()
            .filter_map(|toolkit| toolkit.runtime.as_ref())
            .map(|runtime| runtime.version)
            .chain(fetchable.runtimes)
            .collect();
        Self {
            compilers,
            runtimes,
        }
    }

    /// Fails with advice to use `--compiler` if an end has no compiler, but both have runtimes.
    fn refuse_if_only_runtimes_exist(&self, good: Version, bad: Version) -> Result<()> {
        let lacking = [good, bad]
            .into_iter()
            .find(|end| !includes(&self.compilers, *end));
        let Some(end) = lacking else {
            return Ok(());
        };
        if includes(&self.runtimes, good) && includes(&self.runtimes, bad) {
            let suggested = self
                .compilers
                .iter()
                .filter(|version| version.major >= OLDEST_SUGGESTED_COMPILER.major)
                .min()
                .map_or(OLDEST_SUGGESTED_COMPILER, |version| version.release());
            bail!(
                "nvcc {end} is not installed and cannot be fetched, but the runtimes from {good} to {bad} can. \
                 To bisect those under one compiler, add --compiler {suggested}"
            );
        }
        Ok(())
    }
}

/// Whether one of `versions` is `wanted`, or is a patch of it.
fn includes(versions: &[Version], wanted: Version) -> bool {
    versions.iter().any(|version| wanted.matches(*version))
}

/// Describes the toolkit that is installed at `path`, so that a bisection can build with it. It is
/// named for its release.
fn setup_at(path: PathBuf, store: &Store) -> Result<Setup> {
    let found = store
        .toolkit_at(Some(&path), &[])
        .map_err(|error| bad_input!("{error}"))?;
    let toolkit = CustomToolkit {
        path: Some(path),
        ..CustomToolkit::default()
    };
    let name = found.version.release().to_string();
    Ok(Setup::new(&name, Ok(toolkit)))
}

/// The commits to search in a bundle that `bisect --commits` built. A bisection needs their
/// parents, which only such a bundle knows.
fn commits_in_bundle(design: &Design) -> Result<Candidates> {
    let mut revisions = Vec::new();
    for cell in &design.cells {
        if let Some(commit) = &cell.commit {
            revisions.push(Revision {
                name: cell.id.to_string(),
                commit: commit.clone(),
                // The commits are built already, so there is no checkout to point at.
                top: PathBuf::new(),
            });
        }
    }
    if revisions
        .iter()
        .all(|revision| revision.commit.parents.is_empty())
    {
        return Err(bad_input!(
            "this bundle holds no range of commits; build one with `bisect --commits`"
        ));
    }
    Ok(Candidates::of_commits(revisions))
}

/// Every release from `good` to `bad`, for a bisection of a bundle. Those that no cell was built
/// with are included, so that the result can name them as untested. `over` says whether these are
/// releases of the runtime or of the compiler.
fn releases_in_bundle(
    good: Version,
    bad: Version,
    cells: &[BuiltCell],
    over: SearchAxis,
) -> Vec<Setup> {
    let versions = cells
        .iter()
        .map(|built| match over {
            SearchAxis::Runtimes => built.toolchain.runtime,
            _ => built.toolchain.compiler,
        })
        .collect_vec();
    let mut setups = Vec::new();
    for release in range::between(good, bad, &versions) {
        let index = versions
            .iter()
            .position(|version| Some(*version) == release.version);
        setups.push(match index {
            Some(index) => Setup::named(cells[index].cell.toolkit()),
            None => Setup::new(&release.name, Err(NOT_IN_BUNDLE.into())),
        });
    }
    setups
}

/// The index of the toolkit that the user named, or an error that suggests a similar name.
fn position(setups: &[Setup], name: &str) -> Result<usize> {
    let names = setups.iter().map(|setup| setup.name.as_str());
    names.clone().position(|own| own == name).ok_or_else(|| {
        bad_input!(
            "`{name}` is not among the toolkits; {}",
            suggest(name, names)
        )
    })
}

/// Makes `setups`, in order from good to bad, the toolkits that a bisection searches. It starts by
/// comparing the two ends, so there must be two, and both must be available.
fn checked_sequence(over: SearchAxis, setups: Vec<Setup>) -> Result<Candidates> {
    let [good, .., bad] = &setups[..] else {
        return Err(bad_input!(
            "the two ends are one toolkit; give a range with --good and --bad, or --toolkits"
        ));
    };
    for end in [good, bad] {
        if let Err(reason) = &end.toolkit {
            bail!(
                "{} cannot be an end: {reason}. `cuda-compare toolkits list` shows those that can",
                end.name
            );
        }
    }
    Ok(Candidates::Sequence { over, setups })
}
