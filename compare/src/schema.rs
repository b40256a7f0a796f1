//! `schema`: prints the JSON Schemas of the files that users keep or write.

use anyhow::Result;
use build::matrix::Matrix;
use clap::{Args, ValueEnum};
use model::result::Record;
use report::JsonReport;
use schemars::generate::SchemaSettings;

use crate::exit::Exit;
use crate::output::print;

/// The options of `schema`.
#[derive(Args)]
pub struct Schema {
    #[arg(value_enum, ignore_case = true)]
    of: Kind,
}

/// The kinds of file that have a schema.
#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// matrix.toml
    Matrix,
    /// What `run -o` and `measure -o` save
    Result,
    /// What `--format json` prints
    Report,
}

impl Schema {
    /// Prints the JSON Schema of the kind of file that was asked for.
    pub fn run(&self) -> Result<Exit> {
        // This is the newest draft that editors' TOML plug-ins all read.
        let settings = SchemaSettings::draft07();
        let schema = match self.of {
            Kind::Matrix => settings.into_generator().into_root_schema_for::<Matrix>(),
            Kind::Result => settings.into_generator().into_root_schema_for::<Record>(),
            Kind::Report => settings
                .for_serialize()
                .into_generator()
                .into_root_schema_for::<JsonReport>(),
        };
        print(&(serde_json::to_string_pretty(&schema)? + "\n"))?;
        Ok(Exit::Done)
    }
}
