//! A kernel's code by where it lies: in which loop, or in none. Paths for rare inputs are left out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mix::{DOUBLE, FLOAT, Mix};

/// One pass through a loop without the loops inside it, or all the code outside loops.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Region {
    /// How many loops it lies in.
    pub depth: u32,
    pub instructions: u32,
    /// What the compiler schedules for issuing them, without waits for memory.
    pub cycles: u32,
    /// The most bytes of global memory that a thread asks for before it needs any.
    pub bytes_in_flight: u32,
    /// Classes are finer than in a kernel's `mix`, as in `float.fma`.
    pub work: Mix,
    /// As `FILE:LINE`, where there is line information.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

/// What a region does, in measures that fusing, widening and address arithmetic do not change.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub tensor: f64,
    pub stored: f64,
    pub arithmetic: f64,
    pub loaded: f64,
    pub shared: f64,
    pub other: f64,
}

impl Region {
    pub fn count(&self, prefix: &str) -> f64 {
        self.work.total(prefix) as f64
    }

    /// In words of 32 bits.
    pub fn moved(&self, access: &str, spaces: &[&str]) -> f64 {
        self.work
            .widths(access, spaces)
            .iter()
            .map(|(bits, times)| f64::from(*bits) / 32.0 * *times as f64)
            .sum()
    }

    pub fn output(&self) -> Output {
        let operations = |kind: &str| self.count(kind) + self.count(&format!("{kind}.fma"));
        Output {
            tensor: self.count("tensor"),
            stored: self.moved("store", &["global", "generic"]) + self.count("atomic"),
            arithmetic: operations(FLOAT) + operations(DOUBLE) + operations("half"),
            loaded: self.moved("load", &["global", "generic"]) + self.count("texture"),
            shared: self.moved("load", &["shared"]) + self.moved("store", &["shared"]),
            other: self.count("barrier") + self.count("shuffle") + self.count("special"),
        }
    }

    /// 1 where both do the same kind of work, however much of it, and 0 where they share none.
    pub fn likeness(&self, other: &Self) -> f64 {
        // Roots, so that the commonest kind does not drown the rest.
        let [ours, theirs] = [self, other].map(|it| it.output().all().map(f64::sqrt));
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        match (dot(&ours, &ours), dot(&theirs, &theirs)) {
            (0.0, 0.0) => 1.0,
            (a, b) => dot(&ours, &theirs) / (a * b).sqrt().max(f64::MIN_POSITIVE),
        }
    }
}

impl Output {
    /// Those that a compiler can least change come first.
    pub fn all(self) -> [f64; 6] {
        [self.tensor, self.stored, self.loaded, self.arithmetic, self.shared, self.other]
    }
}
