//! The conda channel that toolkits are fetched from. All use of rattler and the network is under here.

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
use crate::error::AnyError;
use crate::error::with_causes;

/// Conda's name for this kind of machine, which ends the names of some packages.
pub(crate) const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux-64" };

pub(crate) struct Channel {
    /// A name, a URL or a folder.
    location: String,
    index_dir: PathBuf,
    pub offline: bool,
    connection: OnceLock<Result<Connection, String>>,
    licence: Once,
    bars: MultiProgress,
}

/// Made on first need, so that a run from the cache starts no threads and loads no certificates.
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
            licence: Once::new(),
            bars: MultiProgress::new(),
        }
    }

    /// Every build of `packages` and of all they may depend on. `purpose` names what they are for.
    pub fn index(&self, purpose: &str, packages: &[String]) -> Result<Index, Error> {
        let Connection { channel, gateway, runtime, .. } = self.connection(purpose)?;
        let _spinner = progress::spinner(&self.bars, format!("Looking up {purpose}"));
        let names = packages.iter().map(PackageName::new_unchecked);
        let query = gateway.query([channel.clone()], [SUBDIR, Subdir::NoArch], names).recursive(true);
        let found =
            runtime.block_on(query.execute()).map_err(|error| self.unreadable(with_causes(&error)))?;
        Ok(Index::new(found.iter().flat_map(|subdir| subdir.iter().cloned()).collect()))
    }

    /// Downloads `records` and links them into the staged entry.
    pub fn install(&self, label: &str, records: &[RepoDataRecord], staging: &Staging) -> Result<(), Error> {
        let downloader = &self.connection(label)?.downloader;
        let progress = Progress::start(&self.bars, label, records);
        let fetch =
            |record| unpack::extract(record, &downloader.download(record, &staging.scratch, &progress)?);
        let folders: Result<Vec<PathBuf>, Error> = std::thread::scope(|scope| {
            let threads: Vec<_> = records.iter().map(|record| scope.spawn(move || fetch(record))).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        for (record, folder) in records.iter().zip(folders?) {
            unpack::link(record, &folder, staging)?;
        }
        progress.finish();
        Ok(())
    }

    /// Downloads `record` and keeps only the file whose name starts with `stem`, as `destination`.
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

    pub fn announce_licence(&self) {
        self.licence.call_once(|| {
            self.bars.suspend(|| {
                say!("NVIDIA's licence, the CUDA Toolkit EULA, applies to the CUDA packages being fetched.");
            });
        });
    }

    fn connection(&self, purpose: &str) -> Result<&Connection, Error> {
        if self.offline {
            return Err(Error::Offline(purpose.to_owned()));
        }
        let connection = self.connection.get_or_init(|| self.connect().map_err(|error| with_causes(&*error)));
        connection.as_ref().map_err(|cause| self.unreadable(cause.clone()))
    }

    fn connect(&self) -> Result<Connection, AnyError> {
        let channel = self.parse()?;
        // This fails only if a provider is installed already, and that one will do.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, which public downloads do not need"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut gateway = Gateway::builder().with_cache_dir(&self.index_dir);
        // A folder needs no client, and a client cannot be made on a machine without certificates.
        if channel.base_url.url().scheme() != "file" {
            let client = reqwest::Client::builder().user_agent(USER_AGENT).connect_timeout(CONNECT_TIMEOUT);
            gateway = gateway.with_client(client.read_timeout(READ_TIMEOUT).build()?);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Connection { channel, gateway: gateway.finish(), downloader: Downloader::default(), runtime })
    }

    fn parse(&self) -> Result<rattler_conda_types::Channel, AnyError> {
        let path = Path::new(&self.location);
        // Rattler would take a bare relative folder for the name of a public channel.
        if path.join("noarch").is_dir() {
            return Ok(rattler_conda_types::Channel::try_from_directory(&path.canonicalize()?)?);
        }
        let config = ChannelConfig::default_with_root_dir(std::env::current_dir()?);
        Ok(rattler_conda_types::Channel::from_str(&self.location, &config)?)
    }

    fn unreadable(&self, cause: String) -> Error {
        // The canonical form of a URL leaves out any password or token.
        let url = self.parse().ok().filter(|_| self.location.contains("://"));
        Error::Channel {
            channel: url.map_or_else(|| self.location.clone(), |url| url.canonical_name()),
            cause,
        }
    }
}
