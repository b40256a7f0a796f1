//! What the channel has to offer.

use crate::{Error, Store, nvcc, runtimes};
use model::cuda::Version;

/// What the channel can supply, oldest first, with patches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fetchable {
    pub compilers: Vec<Version>,
    pub runtimes: Vec<Version>,
}

impl Store {
    /// Asks the channel what it can supply whole.
    pub fn fetchable(&self) -> Result<Fetchable, Error> {
        let packages = [nvcc::packages(), runtimes::packages()].concat();
        let index = self.channel.index("the channel's list of toolkits", &packages)?;
        Ok(Fetchable { compilers: nvcc::complete_versions(&index), runtimes: runtimes::versions(&index) })
    }
}
