//! The options that say what is compared with what, and how much of a change matters.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use measure::Overrides;
use model::code::Limits;
use model::design::Thresholds;
use model::error::{bad_input, suggest};
use model::glob::{any_selects, selects};
use model::quantity::{Percent, Span};
use model::result::Record;
use serde_json::Value;

/// The options that choose the benchmarks, the baseline and the thresholds.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "What to compare")]
pub struct Comparing {
    /// Only the benchmarks that match; * also matches /. Repeat it for more
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
    /// The cell that the others are compared with
    #[arg(long, value_name = "CELL")]
    pub baseline: Option<String>,
    /// The smallest change that counts, such as 3%. WHAT names a metric or benchmarks, as in device=1% [default: device 2%, cold 30%, else 3%]
    #[arg(long, value_name = "[WHAT=]PERCENT", value_parser = parse_with_selector::<Percent>)]
    pub threshold: Vec<(String, Percent)>,
    /// A change must also be at least this long for each operation, whatever its percentage [default: device 150ns, else 50ns]
    #[arg(long, value_name = "[WHAT=]TIME", value_parser = parse_with_selector::<Span>)]
    pub floor: Vec<(String, Span)>,
}

/// Parses `SELECTOR=VALUE`. A value by itself gets the selector `*`, which matches everything.
fn parse_with_selector<T: FromStr<Err = String>>(text: &str) -> Result<(String, T), String> {
    let (selector, value) = text.rsplit_once('=').unwrap_or(("*", text));
    Ok((selector.into(), value.parse()?))
}

impl Comparing {
    /// The changes that `--threshold`, `--floor` and `--baseline` make to an experiment.
    pub fn overrides(&self) -> Overrides {
        let thresholds = Thresholds {
            relative: self.threshold.clone(),
            floors: self.floor.clone(),
        };
        Overrides {
            thresholds,
            baseline: self.baseline.clone(),
            ..Overrides::default()
        }
    }

    /// Applies all these options to results that have been measured already.
    pub fn apply_to(&self, records: &mut [Record]) -> Result<()> {
        let runs = records.iter().flat_map(|record| &record.runs);
        self.check_only(runs.flat_map(|run| run.benchmarks.keys()))?;
        for record in records {
            self.overrides().apply(&mut record.design)?;
            for run in &mut record.runs {
                run.retain(|benchmark| self.wants(benchmark));
            }
        }
        Ok(())
    }

    /// Whether `--only` selects `benchmark`, or was not given.
    pub fn wants(&self, benchmark: &str) -> bool {
        self.only.is_empty() || any_selects(&self.only, benchmark)
    }

    /// Refuses an `--only` that matches none of `benchmarks`, since that is a mistake.
    pub fn check_only<'a>(
        &self,
        benchmarks: impl Iterator<Item = &'a String> + Clone,
    ) -> Result<()> {
        for glob in &self.only {
            if !benchmarks.clone().any(|name| selects(glob, name)) {
                let advice = suggest(glob, benchmarks.map(String::as_str));
                return Err(bad_input!("no benchmark matches `{glob}`; {advice}"));
            }
        }
        Ok(())
    }
}

/// The option that limits the growth of generated code.
#[derive(Args)]
pub struct Limiting {
    /// A key of [limits], such as registers=10% or new_spills=false. Repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_limit, help_heading = "What to compare")]
    limit: Vec<Limits>,
}

/// Parses a `--limit KEY=VALUE` as a matrix's `[limits]` table that has only that key, so that both
/// take the same keys and values.
fn parse_limit(text: &str) -> Result<Limits, String> {
    let (key, value) = text
        .split_once('=')
        .ok_or("give a key and its value, as in registers=10%")?;
    let value = match value.trim().parse::<bool>() {
        Ok(boolean) => Value::Bool(boolean),
        Err(_) => Value::String(value.into()),
    };
    let table = serde_json::json!({ key.trim(): value });
    serde_json::from_value(table).map_err(|error| error.to_string())
}

impl Limiting {
    /// Puts each `--limit` in place of the same key of `limits`.
    pub fn apply(&self, limits: &mut Limits) {
        for limit in &self.limit {
            limits.override_with(limit);
        }
    }
}
