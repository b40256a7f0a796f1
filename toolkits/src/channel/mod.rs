//! The conda channel that toolkits are fetched from. All use of the network is in this module.

mod download;
mod index;
mod progress;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use indicatif::MultiProgress;
use rattler_conda_types::{ChannelConfig, PackageName, RepoDataRecord, Subdir};
use rattler_repodata_gateway::Gateway;

use self::download::{CONNECT_TIMEOUT, Downloader, READ_TIMEOUT, USER_AGENT};
use self::index::SUBDIR;
pub(crate) use self::index::{Index, version_of};
use self::progress::Progress;
use crate::Error;
use crate::cache::Staging;
use crate::error::{AnyError, with_causes};

/// Conda's name for this kind of machine, which ends the names of some packages.
pub(crate) const PLATFORM: &str = if cfg!(target_arch = "aarch64") {
    "linux-aarch64"
} else {
    "linux-64"
};

/// The threads that read the channel's index.
const INDEX_THREADS: usize = 2;

pub(crate) struct Channel {
    /// The channel's name, URL or folder.
    location: String,
    /// Where rattler caches the channel's index.
    index_dir: PathBuf,
    pub offline: bool,
    /// The connection, or why there is none. It is made on first need, so that a run from the cache
    /// starts no threads and loads no certificates.
    connection: OnceLock<Result<Connection, String>>,
    licence_notice: Once,
    bars: MultiProgress,
}

/// What it takes to read a channel's index and download its packages.
struct Connection {
    channel: rattler_conda_types::Channel,
    gateway: Gateway,
    downloader: Downloader,
    runtime: tokio::runtime::Runtime,
}

impl Channel {
    pub fn new(location: &str, index_dir: PathBuf, offline: bool) -> Self {
        Self {
            location: location.to_owned(),
            index_dir,
            offline,
            connection: OnceLock::new(),
            licence_notice: Once::new(),
            bars: MultiProgress::new(),
        }
    }

    /// Loads what the conda channel lists of every build of `packages`, and of all that they may
    /// depend on, so that a version can be chosen before anything is downloaded. `purpose` says in
    /// messages what they are for.
    pub fn index(&self, purpose: &str, packages: &[String]) -> Result<Index, Error> {
        let Connection {
            channel,
            gateway,
            runtime,
            ..
        } = self.connection(purpose)?;
        let _spinner = progress::spinner(&self.bars, format!("Looking up {purpose}"));
        let names = packages.iter().map(PackageName::new_unchecked);
        let query = gateway
            .query([channel.clone()], [SUBDIR, Subdir::NoArch], names)
            .recursive(true);
        let found = runtime
            .block_on(query.execute())
            .map_err(|error| self.unreadable(with_causes(&error)))?;
        let records = found.iter().flat_map(|subdir| subdir.iter().cloned());
        Ok(Index::new(records.collect()))
    }

    /// Downloads conda packages side by side, and links their files into the staging folder that
    /// will become a toolkit, a library or a gcc in the cache. `label` names that in messages.
    pub fn install(
        &self,
        label: &str,
        records: &[RepoDataRecord],
        staging: &Staging,
    ) -> Result<(), Error> {
        let downloader = &self.connection(label)?.downloader;
        let progress = Progress::start(&self.bars, label, records);
        let folders = on_a_thread_each(records, |record| {
            let archive = downloader.download(record, &staging.scratch, &progress)?;
            unpack::extract(record, &archive)
        })?;
        for (record, folder) in records.iter().zip(folders) {
            unpack::link(record, &folder, staging)?;
        }
        progress.finish();
        Ok(())
    }

    /// Downloads a package and keeps only the file whose name starts with `stem`, as `destination`.
    /// `label` names that file in messages. This is for a library such as libcudart, whose package
    /// can hold gigabytes that are not needed.
    pub fn extract_file(
        &self,
        label: &str,
        record: &RepoDataRecord,
        stem: &str,
        destination: &Path,
        staging: &Staging,
    ) -> Result<(), Error> {
        let downloader = &self.connection(label)?.downloader;
        let progress = Progress::start(&self.bars, label, std::slice::from_ref(record));
        let archive = downloader.download(record, &staging.scratch, &progress)?;
        unpack::extract_file(record, &archive, stem, destination)?;
        progress.finish();
        Ok(())
    }

    /// Says that NVIDIA's licence applies, the first time that it is called.
    pub fn announce_licence(&self) {
        self.licence_notice.call_once(|| {
            self.bars.suspend(|| {
                say!("NVIDIA's licence, the CUDA Toolkit EULA, applies to the CUDA packages being fetched.");
            });
        });
    }

    /// The connection to the channel, which is made if need be. Offline, the error says that
    /// `purpose` cannot be fetched.
    fn connection(&self, purpose: &str) -> Result<&Connection, Error> {
        if self.offline {
            return Err(Error::Offline(purpose.to_owned()));
        }
        let connection = self
            .connection
            .get_or_init(|| self.connect().map_err(|error| with_causes(&*error)));
        connection
            .as_ref()
            .map_err(|cause| self.unreadable(cause.clone()))
    }

    /// Sets up what it takes to fetch from the conda channel: TLS, the reader of its index and that
    /// reader's threads. It sends no request yet.
    fn connect(&self) -> Result<Connection, AnyError> {
        let channel = self.parse_location()?;
        // This fails only if a provider is installed already, and that one will do.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, which public downloads do not need"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut gateway = Gateway::builder().with_cache_dir(&self.index_dir);
        // A folder needs no client, and none can be made on a machine without certificates.
        if channel.base_url.url().scheme() != "file" {
            let client = reqwest::Client::builder()
                .user_agent(USER_AGENT)
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(READ_TIMEOUT)
                .build()?;
            gateway = gateway.with_client(client);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(INDEX_THREADS)
            .enable_all()
            .build()?;
        Ok(Connection {
            channel,
            gateway: gateway.finish(),
            downloader: Downloader::default(),
            runtime,
        })
    }

    /// Reads the channel's location as a folder if one is there, and otherwise as a name or a URL.
    fn parse_location(&self) -> Result<rattler_conda_types::Channel, AnyError> {
        let path = Path::new(&self.location);
        // Every conda channel has a `noarch` folder. Rattler would take a bare relative folder for
        // the name of a public channel.
        if path.join("noarch").is_dir() {
            return Ok(rattler_conda_types::Channel::try_from_directory(
                &path.canonicalize()?,
            )?);
        }
        let config = ChannelConfig::default_with_root_dir(std::env::current_dir()?);
        Ok(rattler_conda_types::Channel::from_str(
            &self.location,
            &config,
        )?)
    }

    /// The error for a channel that cannot be read.
    fn unreadable(&self, cause: String) -> Error {
        // The canonical form of a URL leaves out any password or token.
        let channel = if self.location.contains("://")
            && let Ok(parsed) = self.parse_location()
        {
            parsed.canonical_name()
        } else {
            self.location.clone()
        };
        Error::Channel { channel, cause }
    }
}

/// Runs `fetch` for all packages at once, and returns the folders that it made, in their order. If
/// any fail, the error is that of the first. This lets a toolkit's packages download side by side.
fn on_a_thread_each(
    records: &[RepoDataRecord],
    fetch: impl Fn(&RepoDataRecord) -> Result<PathBuf, Error> + Sync,
) -> Result<Vec<PathBuf>, Error> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for record in records {
            threads.push(scope.spawn(|| fetch(record)));
        }
        let mut folders = Vec::new();
        for thread in threads {
            match thread.join() {
                Ok(folder) => folders.push(folder?),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        Ok(folders)
    })
}
