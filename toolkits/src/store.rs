//! The one way in: this machine, then the cache, then the channel.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::cache::Cache;
use crate::channel::Channel;
use crate::describe::Nvcc;
use crate::error::in_cache;
use crate::{Error, discover};

/// The cache, and the search of this machine.
pub struct Store {
    pub(crate) cache: Cache,
    pub(crate) channel: Channel,
    /// Where to look for host compilers, as in `PATH`.
    pub(crate) program_path: Option<std::ffi::OsString>,
    places: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
    on_machine: OnceLock<Vec<Nvcc>>,
}

impl Store {
    /// Reads `CUDA_COMPARE_CACHE` and `CUDA_COMPARE_CHANNEL`. It runs nothing and fetches nothing.
    pub fn open(offline: bool) -> Result<Store, Error> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let cache_dir = variable("CUDA_COMPARE_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("cuda-compare")))
            .ok_or(Error::NoCacheDir)?;
        let cache_dir = std::path::absolute(&cache_dir).map_err(in_cache(&cache_dir))?;
        let channel = variable("CUDA_COMPARE_CHANNEL").unwrap_or_else(|| "conda-forge".into());
        Ok(Self::new(cache_dir, &channel.to_string_lossy(), offline, discover::usual_places))
    }

    pub fn is_offline(&self) -> bool {
        self.channel.offline
    }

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
            on_machine: OnceLock::new(),
        }
    }

    pub fn cache_dir(&self) -> &Path {
        &self.cache.root
    }

    /// Every nvcc that this crate did not fetch itself. The search is made once.
    pub(crate) fn on_machine(&self) -> &[Nvcc] {
        self.on_machine.get_or_init(|| {
            discover::identify_all(&[(self.places)(), discover::debian_places(self.cache_dir())].concat())
        })
    }
}
