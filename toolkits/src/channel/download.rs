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
use crate::error::{AnyError, failed, in_cache, with_causes};

pub(super) const USER_AGENT: &str = concat!("cuda-compare/", env!("CARGO_PKG_VERSION"));
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(120);

const ATTEMPTS: u32 = 3;

#[derive(Default)]
pub(super) struct Downloader {
    client: OnceLock<Result<Client, String>>,
}

impl Downloader {
    /// Puts the package's archive in `folder`, and returns its path.
    pub fn download(
        &self,
        record: &RepoDataRecord,
        folder: &Path,
        progress: &Progress,
    ) -> Result<PathBuf, Error> {
        // The name comes from the channel, so it is not trusted to be only a name.
        let archive = folder.join(format!("package-{}", record.identifier.to_string().replace('/', "_")));
        let attempts = if record.url.scheme() == "file" { 1 } else { ATTEMPTS };
        let mut attempt = 1;
        loop {
            let mut received = 0;
            let result = self.attempt(record, &archive, |bytes| {
                received += bytes;
                progress.advance(bytes);
            });
            match result {
                Err(Error::Download { .. }) if attempt < attempts => progress.retreat(received),
                result => return result.map(|()| archive),
            }
            std::thread::sleep(Duration::from_millis(250) * attempt);
            attempt += 1;
        }
    }

    fn attempt(
        &self,
        record: &RepoDataRecord,
        archive: &Path,
        mut report: impl FnMut(u64),
    ) -> Result<(), Error> {
        let refuse = |cause: &str| failed(record, &*AnyError::from(cause));
        let expected =
            record.package_record.sha256.ok_or_else(|| refuse("the channel lists no SHA-256 for it"))?;
        let mut source = self.open(record).map_err(|error| failed(record, &*error))?;
        let mut file = File::create(archive).map_err(in_cache(archive))?;
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        loop {
            let count = source.read(&mut buffer).map_err(|error| failed(record, &error))?;
            if count == 0 {
                break;
            }
            hash.update(&buffer[..count]);
            file.write_all(&buffer[..count]).map_err(in_cache(archive))?;
            report(count as u64);
        }
        if hash.finalize()[..] != expected[..] {
            return Err(refuse(
                "its checksum is not the one that the channel lists, so it is damaged or cut short",
            ));
        }
        Ok(())
    }

    fn open(&self, record: &RepoDataRecord) -> Result<Box<dyn Read>, AnyError> {
        if record.url.scheme() == "file" {
            let path = record.url.to_file_path().map_err(|()| "its address is not a local path")?;
            return Ok(Box::new(File::open(path)?));
        }
        let client = self.client.get_or_init(|| {
            // This client's time-out applies to each read, so a large package is not cut off.
            let builder = Client::builder().user_agent(USER_AGENT).connect_timeout(CONNECT_TIMEOUT);
            builder.timeout(READ_TIMEOUT).build().map_err(|error| with_causes(&error))
        });
        let response =
            client.clone()?.get(record.url.clone()).send().and_then(|reply| reply.error_for_status());
        // A mirror's URL can hold a token.
        Ok(Box::new(response.map_err(reqwest::Error::without_url)?))
    }
}
