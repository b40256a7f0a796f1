//! `schema`: the JSON Schemas of the files that users keep or write.

use anyhow::Result;
use clap::{Args, ValueEnum};
use schemars::generate::SchemaSettings;

use super::{Exit, print};
use crate::matrix::Matrix;
use crate::report::Document;
use crate::result::Record;

#[derive(Args)]
pub struct Schema {
    #[arg(value_enum, ignore_case = true)]
    of: Subject,
}

#[derive(Clone, Copy, ValueEnum)]
enum Subject {
    /// matrix.toml
    Matrix,
    /// What `run -o` and `measure -o` save
    Result,
    /// What `--format json` prints
    Report,
}

impl Schema {
    pub(super) fn run(&self) -> Result<Exit> {
        // The newest draft that editors' TOML plug-ins all read.
        let settings = SchemaSettings::draft07();
        let schema = match self.of {
            Subject::Matrix => settings.into_generator().into_root_schema_for::<Matrix>(),
            Subject::Result => settings.into_generator().into_root_schema_for::<Record>(),
            Subject::Report => settings.for_serialize().into_generator().into_root_schema_for::<Document>(),
        };
        print(&(serde_json::to_string_pretty(&schema)? + "\n")).map(|()| Exit::Done)
    }
}
