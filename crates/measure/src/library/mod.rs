//! The benchmarks of all libraries, and their part of a round.

mod capture;
mod contention;
mod elements;
mod groups;
mod identity;
mod isolation;
mod outputs;
mod pace;
mod processes;
mod suite;
mod workers;

use itertools::Itertools;
use judge::next_round::Wanted;
use model::bundle::Library;
use model::result::{Conditions, Run};

use crate::round::{Measurable, Runner, Stop};
use crate::site::Site;
use pace::Allowance;
use suite::Suite;

/// All the libraries of an experiment.
pub struct Libraries<'a> {
    pub libraries: &'a [Library],
}

struct LibraryRunner<'a> {
    suites: Vec<Suite<'a>>,
}

impl Measurable for Libraries<'_> {
    fn runner<'a>(&'a self, _: &Run) -> Option<Box<dyn Runner + 'a>> {
        Some(Box::new(LibraryRunner {
            suites: Suite::all(self.libraries),
        }))
    }
}

impl Runner for LibraryRunner<'_> {
    /// Shares the round's time out among the benchmarks that are still undecided, and times them. A
    /// suite is the benchmarks that share their worker processes. Suites run in shuffled order, so
    /// that none always comes first.
    fn run_round(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop> {
        let benchmarks_by_suite = self
            .suites
            .iter()
            .map(|suite| suite.wanted_repeated(wanted))
            .collect_vec();
        let allowance = Allowance::new(site.experiment, &benchmarks_by_suite, wanted, run);
        fastrand::shuffle(&mut self.suites);
        for suite in &mut self.suites {
            suite.run_round(site, wanted, &allowance, run, conditions)?;
        }
        Ok(())
    }
}
