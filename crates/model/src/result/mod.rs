//! A result: raw samples, and all that is known of where they came from. Every report is a pure
//! function of it.

mod benchmark;
mod bisection;
pub mod levels;
mod merge;
mod outputs;
mod part;
mod record;
mod run;
mod series;
mod shard;

pub use benchmark::{Benchmark, Launch};
pub use bisection::{Bisection, Candidate, Over, Standing, Step};
pub use merge::merge;
pub use outputs::{Agreement, OutputCheck};
pub use part::{Part, PartKind};
pub use record::{Record, is_at};
pub use run::{Conditions, Ending, Machine, Run};
pub use series::{BYTES, Block, NANOSECONDS, Series, TIME_UNITS};
pub use shard::Shard;
