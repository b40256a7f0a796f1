//! Lists the compilers and runtimes that the channel has.

use model::cuda::Version;

use crate::{Error, Store, choose_runtime, choose_toolkit};

/// The versions that the channel can supply, oldest first, with their patches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fetchable {
    pub compilers: Vec<Version>,
    pub runtimes: Vec<Version>,
}

impl Store {
    /// Asks the conda channel which CUDA compilers and runtimes it can supply with all that they
    /// depend on. The toolkit `latest` and the releases that `bisect` searches are chosen from
    /// these.
    pub fn fetchable(&self) -> Result<Fetchable, Error> {
        let packages = [choose_toolkit::packages(), choose_runtime::packages()].concat();
        let index = self
            .channel
            .index("the channel's list of toolkits", &packages)?;
        Ok(Fetchable {
            compilers: choose_toolkit::complete_versions(&index),
            runtimes: choose_runtime::versions(&index),
        })
    }
}
