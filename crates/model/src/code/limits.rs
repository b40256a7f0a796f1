//! The limits that a user can set on the growth of generated code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::Percent;

/// How much generated code may grow before `--gate` fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// `false` forbids a kernel to spill more than in the baseline.
    pub new_spills: Option<bool>,
    /// How much the number of registers of any kernel may grow.
    pub registers: Option<Percent>,
    /// How much the number of instructions of any kernel may grow.
    pub instructions: Option<Percent>,
    /// How much the size of any binary may grow.
    pub size: Option<Percent>,
}

impl Limits {
    /// Takes over every limit that `later` sets, and keeps the others. The command line's limits
    /// win over the matrix's in this way.
    pub fn override_with(&mut self, later: &Self) {
        self.new_spills = later.new_spills.or(self.new_spills);
        self.registers = later.registers.or(self.registers);
        self.instructions = later.instructions.or(self.instructions);
        self.size = later.size.or(self.size);
    }

    /// Whether anything is limited.
    pub fn is_set(&self) -> bool {
        self.concern_kernels() || self.size.is_some()
    }

    /// Whether any limit applies to single kernels, and not only to whole binaries.
    pub fn concern_kernels(&self) -> bool {
        self.new_spills == Some(false) || self.registers.is_some() || self.instructions.is_some()
    }
}
