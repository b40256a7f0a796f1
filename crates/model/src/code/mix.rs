//! Sorts machine instructions into the classes that matter for speed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const FLOAT: &str = "float";
pub const DOUBLE: &str = "double";
pub const CALL: &str = "call";

/// How often each class occurs in the code, not how often it runs. Memory classes read
/// `load.global.128`: the direction, the space, and the bits for each thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mix(pub BTreeMap<String, u32>);

impl Mix {
    /// Counts an opcode with its modifiers, such as `LDG.E.64`.
    pub fn count(&mut self, opcode: &str, times: u32) {
        if let Some(class) = class(opcode) {
            *self.0.entry(class).or_default() += times;
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (class, times) in &other.0 {
            *self.0.entry(class.clone()).or_default() += times;
        }
    }

    /// Of every class that starts so.
    pub fn total(&self, prefix: &str) -> u64 {
        self.0.iter().filter(|(class, _)| class.starts_with(prefix)).map(|(_, times)| u64::from(*times)).sum()
    }

    /// How many loads of each width read these spaces.
    pub fn load_widths(&self, spaces: &[&str]) -> BTreeMap<u32, u64> {
        let mut widths = BTreeMap::new();
        for (class, times) in &self.0 {
            let load = class.strip_prefix("load.").and_then(|rest| rest.split_once('.'));
            if let Some(bits) =
                load.filter(|(space, _)| spaces.contains(space)).and_then(|it| it.1.parse().ok())
            {
                *widths.entry(bits).or_default() += u64::from(*times);
            }
        }
        widths
    }
}

fn class(opcode: &str) -> Option<String> {
    let modifiers = || opcode.split('.').skip(1);
    let memory = |access: &str| {
        let width = |modifier: &str| modifier.trim_start_matches(['U', 'S']).parse::<u32>().ok();
        Some(format!("{access}.{}", modifiers().find_map(width).unwrap_or(32)))
    };
    let class = match opcode.split('.').next()? {
        "LDG" | "LDGSTS" => return memory("load.global"),
        "LDS" => return memory("load.shared"),
        "LDL" => return memory("load.local"),
        "LD" => return memory("load.generic"),
        "LDC" | "LDCU" | "ULDC" => return memory("load.constant"),
        "STG" => return memory("store.global"),
        "STS" => return memory("store.shared"),
        "STL" => return memory("store.local"),
        "ST" => return memory("store.generic"),
        "ATOM" | "ATOMG" | "ATOMS" | "RED" | "REDG" => "atomic",
        "TEX" | "TEXS" | "TLD" | "TLDS" | "TLD4" | "TXD" | "SULD" | "SUST" => "texture",
        "DADD" | "DMUL" | "DFMA" | "DSETP" | "DSET" | "DMNMX" => DOUBLE,
        "F2F" | "F2I" | "I2F" | "FRND" | "MUFU"
            if modifiers().any(|it| it == "F64" || it.ends_with("64H")) =>
        {
            DOUBLE
        }
        "FADD" | "FMUL" | "FFMA" | "FADD32I" | "FMUL32I" | "FFMA32I" | "FADD2" | "FMUL2" | "FFMA2"
        | "FSETP" | "FSET" | "FMNMX" | "FRND" | "MUFU" => FLOAT,
        "HADD2" | "HMUL2" | "HFMA2" | "HSETP2" | "HSET2" | "HMNMX2" => "half",
        "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" => "branch",
        "CALL" | "CAL" | "JCAL" => CALL,
        "BAR" | "MEMBAR" => "barrier",
        matrix if matrix.ends_with("MMA") => "tensor",
        _ => return None,
    };
    Some(class.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modifiers_decide_width_and_precision() {
        let opcodes =
            ["LDG.E.128.CONSTANT", "LDG.E.LTC128B", "STS.U8", "LDS.U.64", "F2F.F64.F32", "MUFU.RCP"];
        let classes =
            ["load.global.128", "load.global.32", "store.shared.8", "load.shared.64", DOUBLE, FLOAT];
        assert_eq!(opcodes.map(|opcode| class(opcode).unwrap()), classes);
        assert_eq!(class("IMAD.WIDE"), None);
    }
}
