//! `build`: writes a bundle that any GPU machine can measure.

use std::path::PathBuf;

use anyhow::Result;
use build::snapshot::Audience;
use clap::Args;
use launch_probe::driver;
use toolkits::Store;

use super::MEASURE_COMMAND;
use crate::carry::{exit_after_building, say_build_failures, say_how_to_carry};
use crate::exit::Exit;
use crate::options::{Building, Comparing, Limiting};
use crate::output::print;

/// The options of `build`.
#[derive(Args)]
pub struct Build {
    /// The folder to write
    #[arg(
        short,
        long,
        value_name = "BUNDLE",
        required_unless_present = "dry_run"
    )]
    output: Option<PathBuf>,
    #[command(flatten)]
    building: Building,
    #[command(flatten)]
    comparing: Comparing,
    #[command(flatten)]
    limiting: Limiting,
}

impl Build {
    /// Builds the bundle, and says how to measure it. If a cell does not build, the rest are still
    /// written, and the command fails.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        self.building.check_cell()?;
        // With `--arch`, the build is for another machine, and the GPU here has no say.
        let gpus = if self.building.arch.is_empty() {
            driver::gpus().unwrap_or_default()
        } else {
            Vec::new()
        };
        let mut plan = self.building.plan(&self.comparing, store, &gpus)?;
        self.limiting.apply(&mut plan.limits);
        // The bundle may be copied anywhere, so the user's private files must stay out of it.
        plan.audience = Audience::Anyone;
        let output = match &self.output {
            Some(output) if !self.building.dry_run => output,
            // Only a dry run may lack `-o`.
            _ => {
                print(&build::dry_run(&plan, store)?)?;
                return Ok(Exit::Done);
            }
        };

        let bundle = build::build(&plan, store, output)?;
        let contents = &bundle.manifest.contents;
        say_build_failures(&bundle.manifest);
        if contents.has_anything_to_run() {
            say_how_to_carry(&bundle, MEASURE_COMMAND);
        }
        Ok(exit_after_building(contents))
    }
}
