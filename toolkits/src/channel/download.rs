//! Downloads a package, and checks it before anything reads it.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use rattler_conda_types::RepoDataRecord;
use reqwest::blocking::Client;
use sha2::{Digest, Sha256};

use super::progress::Progress;
use crate::Error;
use crate::error::{AnyError, cache_error, download_error, with_causes};

pub(super) const USER_AGENT: &str = concat!("cuda-compare/", env!("CARGO_PKG_VERSION"));
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// How often a download over the network is tried.
const ATTEMPTS: u32 = 3;
/// The wait after the first failed attempt. Each further one adds as much again.
const RETRY_DELAY: Duration = Duration::from_millis(250);
const BUFFER_BYTES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Downloader {
    /// The HTTP client, or why there is none. It is made on first need.
    client: OnceLock<Result<Client, String>>,
}

impl Downloader {
    /// Puts a package's archive in `folder`, and returns its path. A download over the network that
    /// fails is tried again.
    pub fn download(
        &self,
        record: &RepoDataRecord,
        folder: &Path,
        progress: &Progress,
    ) -> Result<PathBuf, Error> {
        // The name comes from the channel, so it is not trusted to be only a name.
        let name = record.identifier.to_string().replace('/', "_");
        let archive = folder.join(format!("package-{name}"));
        let attempts = if is_local(record) { 1 } else { ATTEMPTS };
        let mut attempt = 1;
        loop {
            let mut received = 0;
            let result = self.download_once(record, &archive, |bytes| {
                received += bytes;
                progress.advance(bytes);
            });
            match result {
                Ok(()) => return Ok(archive),
                Err(Error::Download { .. }) if attempt < attempts => progress.retreat(received),
                Err(error) => return Err(error),
            }
            std::thread::sleep(RETRY_DELAY * attempt);
            attempt += 1;
        }
    }

    /// Copies a package to `archive`, and checks it against the SHA-256 that the channel lists.
    /// `on_progress` is told the size of each piece as it arrives.
    fn download_once(
        &self,
        record: &RepoDataRecord,
        archive: &Path,
        mut on_progress: impl FnMut(u64),
    ) -> Result<(), Error> {
        let refusal = |cause: &str| download_error(record, &*AnyError::from(cause));
        let Some(expected_hash) = record.package_record.sha256 else {
            return Err(refusal("the channel lists no SHA-256 for it"));
        };
        let mut source = self
            .open(record)
            .map_err(|error| download_error(record, &*error))?;
        let mut file = File::create(archive).map_err(cache_error(archive))?;
        let mut hash = Sha256::new();
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let count = source
                .read(&mut buffer)
                .map_err(|error| download_error(record, &error))?;
            if count == 0 {
                break;
            }
            hash.update(&buffer[..count]);
            file.write_all(&buffer[..count])
                .map_err(cache_error(archive))?;
            on_progress(count as u64);
        }
        if hash.finalize()[..] != expected_hash[..] {
            return Err(refusal(
                "its checksum is not the one that the channel lists, so it is damaged or cut short",
            ));
        }
        Ok(())
    }

    /// Starts to read a package's archive, from a local file or over the network.
    fn open(&self, record: &RepoDataRecord) -> Result<Box<dyn Read>, AnyError> {
        if is_local(record) {
            let path = record
                .url
                .to_file_path()
                .map_err(|()| "its address is not a local path")?;
            return Ok(Box::new(File::open(path)?));
        }
        let client = self.client.get_or_init(build_client).clone()?;
        let response = client
            .get(record.url.clone())
            .send()
            .and_then(|reply| reply.error_for_status());
        // A mirror's URL can hold a token, which must stay out of messages.
        Ok(Box::new(response.map_err(reqwest::Error::without_url)?))
    }
}

/// Whether a package comes from a channel in a folder.
fn is_local(record: &RepoDataRecord) -> bool {
    record.url.scheme() == "file"
}

/// Makes the HTTP client for downloads. Its time-out applies to each read, so a large package is
/// not cut off.
fn build_client() -> Result<Client, String> {
    Client::builder()
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(READ_TIMEOUT)
        .build()
        .map_err(|error| with_causes(&error))
}
