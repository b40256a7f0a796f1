//! Finds or fetches CUPTI's library, for tracing programs. Its headers are not needed, and not
//! every release has them.

use std::path::PathBuf;

use model::cuda::Version;

use crate::cache::Staging;
use crate::{Error, Store, Toolkit, layout};

const CACHE_KIND: &str = "cupti";
const PACKAGE: &str = "cuda-cupti";
const LIBRARY: &str = "libcupti.so";

impl Store {
    /// The path of CUPTI's library: the toolkit's own, or else the channel's for that release or
    /// the nearest one after it. It is needed to trace the kernels that a program launches.
    pub fn cupti(&self, release: Version, toolkit: Option<&Toolkit>) -> Result<PathBuf, Error> {
        if let Some(root) = toolkit.and_then(Toolkit::visible_root)
            && let Some(own) = layout::library(root, &[LIBRARY])
        {
            return Ok(own);
        }
        let folder = self
            .cache
            .entry(CACHE_KIND, &release.to_string(), |staging| {
                self.fetch_cupti(release, staging)
            })?;
        Ok(folder.join(LIBRARY))
    }

    /// Downloads CUPTI's library, which traces a program's kernels, into the staging folder of its
    /// entry in the cache. It is that of this CUDA release, or of the nearest later one that the
    /// conda channel has.
    fn fetch_cupti(&self, release: Version, staging: &Staging) -> Result<(), Error> {
        let label = format!("CUPTI for CUDA {release}");
        let index = self.channel.index(&label, &[PACKAGE.to_owned()])?;
        let versions = index.versions(PACKAGE);
        let available: Vec<Version> = versions.iter().map(|version| version.release()).collect();
        let nearest = available.iter().filter(|other| **other >= release).min();
        let Some(record) = nearest.and_then(|nearest| index.newest(PACKAGE, *nearest)) else {
            return Err(Error::NoLibrary {
                name: "CUPTI".into(),
                package: PACKAGE.into(),
                release,
                available,
            });
        };
        self.channel.announce_licence();
        let destination = staging.folder.join(LIBRARY);
        self.channel
            .extract_file(&label, record, LIBRARY, &destination, staging)
    }
}
