//! The store, through which everything is looked for: on this machine, then in the cache, and then
//! on the channel.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::cache::Cache;
use crate::channel::Channel;
use crate::describe::Nvcc;
use crate::error::cache_error;
use crate::{Error, discover};

const DEFAULT_CHANNEL: &str = "conda-forge";

/// Whether a store may use the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// What is missing is fetched.
    Online,
    /// Only what is installed or was fetched before is used.
    Offline,
}

/// Finds toolkits, runtimes, libraries and host compilers, and fetches those that are missing.
pub struct Store {
    pub(crate) cache: Cache,
    pub(crate) channel: Channel,
    /// Where to look for host compilers, as in `PATH`.
    pub(crate) program_path: Option<OsString>,
    /// Lists the paths at which toolkits may be installed.
    places: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
    installed_nvccs: OnceLock<Vec<Nvcc>>,
}

impl Store {
    /// Opens the store through which toolkits are found or fetched. `CUDA_COMPARE_CACHE` names the
    /// folder that keeps them, and `CUDA_COMPARE_CHANNEL` the conda channel that they come from.
    /// Opening runs nothing and fetches nothing. An offline store never uses the channel.
    pub fn open(network: Network) -> Result<Store, Error> {
        let cache_dir = match discover::non_empty_variable("CUDA_COMPARE_CACHE") {
            Some(folder) => PathBuf::from(folder),
            None => dirs::cache_dir()
                .ok_or(Error::NoCacheDir)?
                .join("cuda-compare"),
        };
        let cache_dir = std::path::absolute(&cache_dir).map_err(cache_error(&cache_dir))?;
        let channel = discover::non_empty_variable("CUDA_COMPARE_CHANNEL")
            .unwrap_or_else(|| DEFAULT_CHANNEL.into());
        let offline = network == Network::Offline;
        Ok(Self::new(
            cache_dir,
            &channel.to_string_lossy(),
            offline,
            discover::usual_places,
        ))
    }

    pub fn is_offline(&self) -> bool {
        self.channel.offline
    }

    /// Makes a store of toolkits, which looks for installed ones at the paths that `places` lists,
    /// and fetches others from the conda `channel` into `cache_dir`. It takes these as arguments so
    /// that each test can have its own.
    pub(crate) fn new(
        cache_dir: PathBuf,
        channel: &str,
        offline: bool,
        places: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static,
    ) -> Store {
        Self {
            channel: Channel::new(channel, cache_dir.join("index"), offline),
            cache: Cache { root: cache_dir },
            program_path: env::var_os("PATH"),
            places: Box::new(places),
            installed_nvccs: OnceLock::new(),
        }
    }

    pub fn cache_dir(&self) -> &Path {
        &self.cache.root
    }

    /// Every nvcc that this crate did not fetch itself. The search is made once. Toolkits and
    /// runtimes are chosen from among them.
    pub(crate) fn installed_nvccs(&self) -> &[Nvcc] {
        self.installed_nvccs.get_or_init(|| {
            let mut places = (self.places)();
            places.extend(discover::debian_places(self.cache_dir()));
            discover::identify_all(&places)
        })
    }
}
