//! The benchmarks of all libraries, and their part of a round.

mod contention;
mod elements;
mod groups;
mod lodging;
mod outputs;
mod suite;
mod workers;

use itertools::Itertools;
use model::bundle::Library;
use model::result::{Conditions, Run};

use super::pace::Allowance;
use super::round::{Runner, Site, Stop};
use super::wanted::Wanted;
use suite::Suite;

pub struct LibraryRunner<'a>(Vec<Suite<'a>>);

impl<'a> LibraryRunner<'a> {
    pub fn new(libraries: &'a [Library]) -> Self {
        Self(Suite::all(libraries))
    }
}

impl Runner for LibraryRunner<'_> {
    fn hold(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let repeated = self.0.iter().map(|suite| suite.repeated(wanted)).collect_vec();
        let allowance = Allowance::new(&site.bundle.manifest, &repeated, wanted, run);
        fastrand::shuffle(&mut self.0);
        self.0.iter_mut().try_for_each(|suite| suite.hold(site, wanted, &allowance, run, seen))
    }
}
