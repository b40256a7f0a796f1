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

    /// With classes for every opcode, and with arithmetic split further, as in `float.fma`.
    pub fn count_finely(&mut self, opcode: &str) {
        let name = opcode.split('.').next().unwrap_or_default();
        let operation = ["FMA", "MUL", "ADD"].into_iter().find(|it| name.get(1..4) == Some(it));
        self.note(&match (class(opcode), operation) {
            _ if name == "MUFU" => "special".into(),
            // What a division of integers starts with.
            _ if name == "I2F" && opcode.contains(".RP") => "division".into(),
            (Some(class), Some(operation)) if class != "tensor" => {
                format!("{class}.{}", operation.to_lowercase())
            }
            (Some(class), _) => class,
            _ if opcode.starts_with("WARPGROUP.DEPBAR") => "wait".into(),
            _ if name == "WARPSYNC" => "convergence.warp".into(),
            _ if ["BSSY", "BSYNC"].contains(&name) => "convergence.region".into(),
            _ if opcode.contains("MOV") => "move".into(),
            _ if ["I2F", "F2I", "F2F", "I2I"].iter().any(|it| name.starts_with(it)) => "conversion".into(),
            _ if ["SHFL", "REDUX", "VOTE", "MATCH"].contains(&name) => "shuffle".into(),
            _ => "integer".into(),
        });
    }

    pub fn note(&mut self, class: &str) {
        match self.0.get_mut(class) {
            Some(times) => *times += 1,
            None => drop(self.0.insert(class.into(), 1)),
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

    /// By width: how many of a `load` or a `store` reach these spaces.
    pub fn widths(&self, access: &str, spaces: &[&str]) -> BTreeMap<u32, u64> {
        let mut widths = BTreeMap::new();
        for (class, times) in &self.0 {
            let own = class.strip_prefix(access).and_then(|rest| rest.get(1..)?.split_once('.'));
            if let Some(bits) =
                own.filter(|(space, _)| spaces.contains(space)).and_then(|it| it.1.parse().ok())
            {
                *widths.entry(bits).or_default() += u64::from(*times);
            }
        }
        widths
    }
}

/// What an access to memory moves for each thread.
pub fn bits(opcode: &str) -> u32 {
    let width = |modifier: &str| modifier.trim_start_matches(['U', 'S']).parse::<u16>().ok();
    opcode.split('.').skip(1).find_map(width).unwrap_or(32).into()
}

fn class(opcode: &str) -> Option<String> {
    let modifiers = || opcode.split('.').skip(1);
    let memory = |access: &str| Some(format!("{access}.{}", bits(opcode)));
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
