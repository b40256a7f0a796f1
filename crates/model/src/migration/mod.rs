//! Today's schema of each stored format, and how files of older schemas are brought up to it.

mod from_schema_1;
mod from_schema_2;

use std::path::Path;

use crate::bundle::{BuiltProgram, Manifest};
use crate::files;
use crate::metric::Metric;
use crate::result::{Benchmark, Record};
use crate::stored::{Stamp, Stored};

impl Stored for Manifest {
    const KIND: &str = "bundle";
    const SCHEMA: u32 = 3;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.format
    }

    /// Brings the manifest of a bundle that an older release built up to today's schema, so that
    /// the bundle can still be measured.
    fn migrate(&mut self, _text: &str) -> serde_json::Result<()> {
        if self.format.schema < 2 {
            from_schema_1::find_left_out(&mut self.design);
        }
        // An older bundle stores no digest. The results that were measured from it have this one.
        self.digest = files::digest(self.files.iter().flat_map(|(name, digest)| [name, digest]));
        Ok(())
    }
}

impl Record {
    /// Reads a result, as [`Stored::parse`] does. This function is not generic, so that the parser
    /// is compiled only once, and in this crate, which is optimised even in debug builds.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        Stored::parse(text, path)
    }
}

impl Stored for Record {
    const KIND: &str = "result";
    const SCHEMA: u32 = 3;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.format
    }

    /// Brings a result that an older release stored up to today's schema, one schema at a time.
    fn migrate(&mut self, text: &str) -> serde_json::Result<()> {
        if self.format.schema < 2 {
            from_schema_1::migrate(self, text)?;
        }
        if self.format.schema < 3 {
            from_schema_2::migrate(self);
        }
        Ok(())
    }
}

/// Upgrades a program's `benchmark` in an old result, in which a figure that the program printed
/// may have the name of one of `new_totals`, which are built-in metrics that were added later. Such
/// a figure gets the prefix `printed_`, so that it is not taken for the metric.
fn rename_figures(benchmark: &mut Benchmark, program: &BuiltProgram, new_totals: &[Metric]) {
    for figure in &program.figures {
        let old_metric = Metric::from(&figure.name);
        if new_totals.contains(&old_metric)
            && let Some(series) = benchmark.metrics.shift_remove(&old_metric)
        {
            benchmark.metrics.insert(figure.metric(), series);
        }
    }
}
