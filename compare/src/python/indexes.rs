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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexes {
    /// In the place of PyPI.
    pub default: Option<String>,
    /// These are asked first.
    pub extra: Vec<String>,
    pub find_links: Vec<String>,
    pub is_offline: bool,
    pub strategy: Option<String>,
    pub torch_backend: Option<String>,
}

impl Indexes {
    pub fn takes_value(option: &str) -> bool {
        DEFAULT.iter().chain(&EXTRA).chain(&FIND_LINKS).chain(&[STRATEGY, TORCH_BACKEND]).contains(&option)
    }

    /// Takes in one option of pip's or uv's. Those that are not about indexes are passed over.
    pub fn add(&mut self, option: &str, value: &str) {
        // uv lets an index have a name, as in `--index NAME=URL`.
        let place = value
            .split_once('=')
            .filter(|(name, _)| !name.contains('/'))
            .map_or(value, |(_, url)| url)
            .to_owned();
        match option {
            _ if DEFAULT.contains(&option) => self.default = Some(place),
            _ if EXTRA.contains(&option) && !self.extra.contains(&place) => self.extra.push(place),
            _ if FIND_LINKS.contains(&option) && !self.find_links.contains(&place) => {
                self.find_links.push(place)
            }
            STRATEGY => self.strategy = Some(place),
            TORCH_BACKEND => self.torch_backend = Some(place),
            NO_INDEX => self.is_offline = true,
            _ => {}
        }
    }

    pub fn of_options(words: &[String]) -> Self {
        let mut indexes = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((option, value)) => indexes.add(option, value),
                None if Self::takes_value(word) => indexes.add(word, words.next().map_or("", String::as_str)),
                None => indexes.add(word, ""),
            }
        }
        indexes
    }

    pub fn names_a_source(&self) -> bool {
        self.default.is_some() || !self.extra.is_empty() || !self.find_links.is_empty() || self.is_offline
    }

    /// These, and then those of `later`.
    pub fn before(self, later: &Self) -> Self {
        Self {
            default: self.default.or(later.default.clone()),
            extra: self.extra.into_iter().chain(later.extra.clone()).unique().collect(),
            find_links: self.find_links.into_iter().chain(later.find_links.clone()).unique().collect(),
            is_offline: self.is_offline || later.is_offline,
            strategy: self.strategy.or(later.strategy.clone()),
            torch_backend: self.torch_backend.or(later.torch_backend.clone()),
        }
    }

    fn places(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let default = self.default.iter().filter(|_| !self.is_offline).map(|url| ("--index-url", url));
        let extra = self.extra.iter().filter(|_| !self.is_offline).map(|url| ("--extra-index-url", url));
        default.chain(extra).chain(self.find_links.iter().map(|place| ("--find-links", place)))
    }

    /// As lines of a requirements file. On a command line, other users could read a password.
    pub fn lines(&self) -> String {
        let places = self.places().map(|(option, place)| format!("{option} {place}\n"));
        places.chain(self.is_offline.then(|| format!("{NO_INDEX}\n"))).collect()
    }

    /// The options that such a file cannot hold, for installing exact versions from whichever index has them.
    pub fn choices(&self) -> Vec<String> {
        let backend = self.torch_backend.iter().map(|backend| format!("{TORCH_BACKEND}={backend}"));
        backend.chain([format!("{STRATEGY}=unsafe-first-match")]).collect()
    }

    /// As options for a bundle, with no secrets. `relocate` gives each place as the user knows it.
    pub fn to_record(&self, relocate: impl Fn(&str) -> String) -> Vec<String> {
        let places = self.places().map(|(option, place)| format!("{option}={}", masked(&relocate(place))));
        let backend = self.torch_backend.iter().map(|backend| format!("{TORCH_BACKEND}={backend}"));
        places.chain(self.is_offline.then(|| NO_INDEX.into())).chain(backend).collect()
    }

    /// For a bundle's indexes. This machine's `own` settings supply the secrets, and PyPI's mirror if none is named.
    pub fn for_this_machine(mut self, own: &Self) -> Result<Self> {
        let known = own.default.iter().chain(&own.extra).chain(&own.find_links).collect_vec();
        for place in self.default.iter_mut().chain(&mut self.extra).chain(&mut self.find_links) {
            if let Some(with_secret) = known.iter().find(|known| masked(known) == *place) {
                place.clone_from(with_secret);
            }
            // A login may still come from `.netrc`.
            *place = place.replace(&format!("://{MASK}@"), "://");
            if place.contains(MASK) {
                bail!(
                    "the bundle has the index {place} without its token; put the whole URL in UV_EXTRA_INDEX_URL"
                );
            }
        }
        // As for pip, a folder that is not there offers nothing.
        self.find_links.retain(|place| place.contains("://") || std::path::Path::new(place).exists());
        self.find_links.extend(own.find_links.iter().cloned());
        let chosen = std::env::var("UV_DEFAULT_INDEX").ok();
        Ok(Self { default: chosen.or(self.default).or(own.default.clone()), ..self })
    }
}

fn masked(place: &str) -> String {
    const OPTION: &str = "--index-url ";
    secrets::mask(&format!("{OPTION}{place}"))[OPTION.len()..].to_owned()
}

#[test]
fn a_bundle_keeps_the_indexes_and_the_gpu_machine_supplies_the_secrets() {
    let given =
        ["--index-url", "https://me:secret@example.org/a", "--index=b=https://example.org/t/secret/b", "-U"];
    let given = Indexes::of_options(&given.map(String::from));
    let recorded = given.to_record(str::to_owned);
    assert_eq!(
        recorded,
        ["--index-url=https://****@example.org/a", "--extra-index-url=https://example.org/t/****/b"]
    );
    assert_eq!(Indexes::of_options(&recorded).for_this_machine(&given).unwrap().extra, given.extra);
    let error = Indexes::of_options(&recorded).for_this_machine(&Indexes::default()).unwrap_err();
    assert!(error.to_string().contains("without its token"));
}
