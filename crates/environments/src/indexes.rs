//! Where packages come from. A bundle records this, so that the GPU machine installs the same ones.

use anyhow::{Result, bail};
use itertools::Itertools;
use model::secrets::{self, MASK};

const DEFAULT: [&str; 3] = ["-i", "--index-url", "--default-index"];
const EXTRA: [&str; 2] = ["--index", "--extra-index-url"];
const FIND_LINKS: [&str; 2] = ["-f", "--find-links"];
const STRATEGY: &str = "--index-strategy";
const TORCH_BACKEND: &str = "--torch-backend";
const NO_INDEX: &str = "--no-index";

/// The indexes and folders from which an install takes packages, and how it chooses among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexes {
    /// The index that takes the place of PyPI.
    pub default: Option<String>,
    /// Further indexes, which are asked first.
    pub extra: Vec<String>,
    /// Folders and pages that list packages.
    pub find_links: Vec<String>,
    /// Whether no index is to be asked, as with `--no-index`.
    pub is_offline: bool,
    pub strategy: Option<String>,
    pub torch_backend: Option<String>,
}

impl Indexes {
    /// Whether this is an option about indexes that is followed by a value.
    pub fn takes_value(option: &str) -> bool {
        DEFAULT.contains(&option)
            || EXTRA.contains(&option)
            || FIND_LINKS.contains(&option)
            || option == STRATEGY
            || option == TORCH_BACKEND
    }

    /// Takes in one option of pip's or uv's that says where packages come from, such as
    /// `--index-url`. Any other option is passed over.
    pub fn add(&mut self, option: &str, value: &str) {
        // uv lets an index have a name, as in `--index NAME=URL`.
        let value = match value.split_once('=') {
            Some((name, url)) if !name.contains('/') => url.to_owned(),
            _ => value.to_owned(),
        };
        if DEFAULT.contains(&option) {
            self.default = Some(value);
        } else if EXTRA.contains(&option) && !self.extra.contains(&value) {
            self.extra.push(value);
        } else if FIND_LINKS.contains(&option) && !self.find_links.contains(&value) {
            self.find_links.push(value);
        } else if option == STRATEGY {
            self.strategy = Some(value);
        } else if option == TORCH_BACKEND {
            self.torch_backend = Some(value);
        } else if option == NO_INDEX {
            self.is_offline = true;
        }
    }

    /// The indexes that a list of command-line options names, such as one from [`Self::to_record`].
    pub(crate) fn of_options(words: &[String]) -> Self {
        let mut indexes = Self::default();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            if let Some((option, value)) = word.split_once('=') {
                indexes.add(option, value);
            } else if Self::takes_value(word) {
                indexes.add(word, words.next().unwrap_or_default());
            } else {
                indexes.add(word, "");
            }
        }
        indexes
    }

    /// Whether these say anything about where packages come from, as opposed to how to choose.
    pub(crate) fn names_a_source(&self) -> bool {
        self.default.is_some()
            || !self.extra.is_empty()
            || !self.find_links.is_empty()
            || self.is_offline
    }

    /// Merges two sets of indexes. The lists of `later` are appended, and its other settings count
    /// only where these have none. That is how settings from several places, such as variables and
    /// files, are ranked.
    pub fn followed_by(self, later: &Self) -> Self {
        let joined = |first: &[String], second: &[String]| {
            first.iter().chain(second).unique().cloned().collect()
        };
        Self {
            default: self.default.or(later.default.clone()),
            extra: joined(&self.extra, &later.extra),
            find_links: joined(&self.find_links, &later.find_links),
            is_offline: self.is_offline || later.is_offline,
            strategy: self.strategy.or(later.strategy.clone()),
            torch_backend: self.torch_backend.or(later.torch_backend.clone()),
        }
    }

    /// Each URL or folder that packages may come from, after the option of pip's that names it.
    /// With `--no-index`, only those of `--find-links` remain. Both uv's input and a bundle's
    /// record are written from this list.
    fn options_with_places(&self) -> Vec<(&'static str, &String)> {
        let mut places = Vec::new();
        if !self.is_offline {
            if let Some(url) = &self.default {
                places.push(("--index-url", url));
            }
            places.extend(self.extra.iter().map(|url| ("--extra-index-url", url)));
        }
        places.extend(self.find_links.iter().map(|place| ("--find-links", place)));
        places
    }

    /// The indexes as lines of a requirements file. They are passed that way since other users
    /// could read a password on a command line.
    pub fn lines(&self) -> String {
        let mut text = String::new();
        for (option, place) in self.options_with_places() {
            text += &format!("{option} {place}\n");
        }
        if self.is_offline {
            text += &format!("{NO_INDEX}\n");
        }
        text
    }

    /// The options that a requirements file cannot hold, for when uv installs a bundle's exact
    /// package versions again. They let it take each version from whichever index has it.
    pub(crate) fn options_for_pins(&self) -> Vec<String> {
        let mut options = Vec::new();
        if let Some(backend) = &self.torch_backend {
            options.push(format!("{TORCH_BACKEND}={backend}"));
        }
        options.push(format!("{STRATEGY}=unsafe-first-match"));
        options
    }

    /// The indexes as options for a bundle to record, with no secrets. `relocate` gives each place
    /// as the user knows it. The GPU machine installs from the same places.
    pub fn to_record(&self, relocate: impl Fn(&str) -> String) -> Vec<String> {
        let mut options = Vec::new();
        for (option, place) in self.options_with_places() {
            options.push(format!("{option}={}", masked(&relocate(place))));
        }
        if self.is_offline {
            options.push(NO_INDEX.into());
        }
        if let Some(backend) = &self.torch_backend {
            options.push(format!("{TORCH_BACKEND}={backend}"));
        }
        options
    }

    /// Makes the indexes that a bundle has recorded usable here. This machine's `own` settings
    /// supply the secrets, and PyPI's mirror if none is named. It is an error if a token is
    /// missing.
    pub(crate) fn for_this_machine(mut self, own: &Self) -> Result<Self> {
        let known = own
            .default
            .iter()
            .chain(&own.extra)
            .chain(&own.find_links)
            .collect_vec();
        let places = self
            .default
            .iter_mut()
            .chain(&mut self.extra)
            .chain(&mut self.find_links);
        for place in places {
            if let Some(with_secret) = known.iter().find(|known| masked(known) == *place) {
                place.clone_from(with_secret);
            }
            // A missing login is no error, since it may still come from `.netrc`.
            *place = without_masked_login(place);
            if place.contains(MASK) {
                bail!(
                    "the bundle has the index {place} without its token; put the whole URL in UV_EXTRA_INDEX_URL"
                );
            }
        }
        // As for pip, a folder that is not there offers nothing.
        self.find_links
            .retain(|place| place.contains("://") || std::path::Path::new(place).exists());
        self.find_links.extend_from_slice(&own.find_links);
        // With this variable, the user can replace even a default index that the bundle names.
        let from_variable = std::env::var("UV_DEFAULT_INDEX").ok();
        self.default = from_variable.or(self.default).or(own.default.clone());
        Ok(self)
    }
}

/// Takes a masked user name and password out of a URL. The login may still come from `.netrc`.
pub(crate) fn without_masked_login(url: &str) -> String {
    url.replace(&format!("://{MASK}@"), "://")
}

/// An index's URL with its secrets masked. It is masked behind an option, which marks it as the URL
/// of an index.
fn masked(place: &str) -> String {
    const OPTION: &str = "--index-url ";
    secrets::mask(&format!("{OPTION}{place}"))[OPTION.len()..].to_owned()
}

#[test]
fn a_bundle_keeps_the_indexes_and_the_gpu_machine_supplies_the_secrets() {
    let given = [
        "--index-url",
        "https://me:secret@example.org/a",
        "--index=b=https://example.org/t/secret/b",
        "-U",
    ];
    let given = Indexes::of_options(&given.map(String::from));
    let recorded = given.to_record(str::to_owned);
    assert_eq!(
        recorded,
        [
            "--index-url=https://****@example.org/a",
            "--extra-index-url=https://example.org/t/****/b"
        ]
    );
    assert_eq!(
        Indexes::of_options(&recorded)
            .for_this_machine(&given)
            .unwrap()
            .extra,
        given.extra
    );
    let error = Indexes::of_options(&recorded)
        .for_this_machine(&Indexes::default())
        .unwrap_err();
    assert!(error.to_string().contains("without its token"));
}
