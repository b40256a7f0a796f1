//! CUPTI's library, for tracing programs. Its headers are not needed, and not every release has them.

use std::path::PathBuf;

use model::cuda::Version;

use crate::{Error, Store, Toolkit, layout};

const SHELF: &str = "cupti";
const PACKAGE: &str = "cuda-cupti";
const STEM: &str = "libcupti.so";

impl Store {
    /// The toolkit's own, or else the channel's for that release or the nearest one after it.
    pub fn cupti(&self, release: Version, toolkit: Option<&Toolkit>) -> Result<PathBuf, Error> {
        if let Some(own) = toolkit.and_then(|toolkit| layout::library(toolkit.visible_root()?, &[STEM])) {
            return Ok(own);
        }
        let folder = self.cache.entry(SHELF, &release.to_string(), |staging| {
            let label = format!("CUPTI for CUDA {release}");
            let index = self.channel.index(&label, &[PACKAGE.to_owned()])?;
            let available = index.versions(PACKAGE);
            let nearest =
                available.iter().map(|version| version.release()).filter(|found| *found >= release).min();
            let record = nearest.and_then(|nearest| index.newest(PACKAGE, nearest));
            let record = record.ok_or_else(|| Error::NoLibrary {
                name: "CUPTI".into(),
                package: PACKAGE.into(),
                release,
                available: available.iter().map(|version| version.release()).collect(),
            })?;
            self.channel.announce_licence();
            self.channel.extract_file(&label, record, STEM, &staging.folder.join(STEM), staging)
        })?;
        Ok(folder.join(STEM))
    }
}
