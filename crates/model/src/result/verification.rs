//! Whether each kernel computes the same in two cells.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::CellId;
use crate::code::names;

/// What the kernels of one program or benchmark compute in a cell, compared with its baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    /// The cell whose kernels are checked.
    pub cell: CellId,
    /// The cell that they are compared with.
    pub baseline: CellId,
    /// Each kernel that was seen running in the cell, in the order of their first launches.
    pub kernels: Vec<KernelCheck>,
    /// Why there may be further kernels, which were not seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
}

/// What came of checking one kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KernelCheck {
    /// The kernel's full name.
    pub kernel: String,
    /// How often the cell launched it. In a very long run, the last few may not be counted.
    pub launches: u64,
    /// How many of those launches the finding rests on.
    pub checked: u64,
    #[serde(flatten)]
    pub finding: Finding,
}

/// How a kernel's results in a cell compare with those in the baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Finding {
    /// Every bit is the same.
    Identical,
    /// The results differ by no more than rounding explains.
    Rounding {
        /// The largest difference, as a fraction of the value or of a typical one, if that is
        /// larger.
        size: f64,
    },
    /// The results differ, but all that the program reads back from them is identical, as with
    /// scratch space or another layout.
    Internal { difference: Difference },
    /// The results differ by more than rounding explains. This makes the verdict `wrong`.
    Material {
        difference: Difference,
        blame: Blame,
    },
    /// The same code gives other results from the same input, so the cells cannot be compared.
    Unrepeatable {
        /// How two runs of the same code differ, where that is known.
        difference: Option<Difference>,
        blame: Blame,
    },
    /// It could not be compared.
    Unchecked { reason: String },
}

/// The first element in which two results of one launch differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// Which of the kernel's launches it was, counting from 1.
    pub launch: u64,
    /// The memory that holds the element.
    pub buffer: Buffer,
    /// The element's index, counting from 0 at the start of `buffer`.
    pub element: u64,
    /// The type that the elements were read as, such as `float` or `int32`.
    pub element_type: String,
    /// The element's value in the baseline.
    pub expected: String,
    /// Its value in the cell, or in a second run of the baseline's code.
    pub actual: String,
    /// How many of the buffer's elements differ by more than the tolerance.
    pub differing: u64,
}

/// How a launch reaches a piece of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Buffer {
    /// This argument, counting from 1, is or holds a pointer to it.
    Argument(usize),
    /// It is the `__device__` variable of this name.
    Variable(String),
    /// It is an allocation of this many bytes, which is reached in another way.
    Allocation(u64),
    /// It is a copy of this many bytes to the host.
    ReadBack(u64),
}

/// Whose fault a difference is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blame {
    pub party: Party,
    /// The evidence, or else why there is none.
    pub reason: String,
    /// The cell whose machine code is wrong, if the compiler is at fault. It may be the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub miscompiled: Option<CellId>,
}

/// Those whose fault a difference can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    /// The program's behaviour is undefined, as in a race.
    Program,
    /// The compiler made wrong machine code from right PTX.
    Compiler,
    /// The cells' source, flags or libraries ask for different things.
    Change,
    /// Atomics may land in any order, which is no fault.
    Nobody,
    /// It cannot be told.
    Unknown,
}

impl Verification {
    /// The kernels whose results differ materially.
    pub fn wrong_kernels(&self) -> impl Iterator<Item = &KernelCheck> {
        let kernels = self.kernels.iter();
        kernels.filter(|check| matches!(check.finding, Finding::Material { .. }))
    }

    /// The cell whose result is right and the cell whose result is wrong, for a difference with
    /// this blame. Unless the baseline is known to be miscompiled, it is taken to be right.
    pub fn right_and_wrong(&self, blame: &Blame) -> (&CellId, &CellId) {
        if blame.miscompiled.as_ref() == Some(&self.baseline) {
            (&self.cell, &self.baseline)
        } else {
            (&self.baseline, &self.cell)
        }
    }

    /// Names the first kernel whose results differ materially, and says how, if there is one.
    pub fn describe_wrong(&self) -> Option<String> {
        self.kernels.iter().find_map(|check| match &check.finding {
            Finding::Material { difference, .. } => Some(format!(
                "`{}` computes something else: {difference}",
                check.short_name()
            )),
            _ => None,
        })
    }

    /// Says why no kernel's results were compared, where that is so.
    pub fn why_nothing_was_checked(&self) -> String {
        let mut of_kernels = self
            .kernels
            .iter()
            .filter_map(|check| match &check.finding {
                Finding::Unchecked { reason } => Some(reason),
                _ => None,
            });
        let reason = self.gaps.first().or(of_kernels.next());
        format!(
            "no kernel was checked: {}",
            reason.map_or("none ran", String::as_str)
        )
    }

    /// Whether any kernel's results were compared.
    pub fn has_checked_any(&self) -> bool {
        self.kernels.iter().any(|check| check.finding.is_checked())
    }
}

impl KernelCheck {
    /// The kernel's name as a report gives it.
    pub fn short_name(&self) -> String {
        names::short(&self.kernel)
    }
}

impl Finding {
    pub fn unchecked(reason: impl Into<String>) -> Self {
        Self::Unchecked {
            reason: reason.into(),
        }
    }

    /// A number that is higher for a finding that is less reassuring.
    pub fn gravity(&self) -> u8 {
        match self {
            Self::Identical => 0,
            Self::Rounding { .. } => 1,
            Self::Internal { .. } => 2,
            Self::Unchecked { .. } => 3,
            Self::Unrepeatable { .. } => 4,
            Self::Material { .. } => 5,
        }
    }

    /// Whether the kernel's results were looked at, whatever came of it.
    pub fn is_checked(&self) -> bool {
        !matches!(self, Self::Unchecked { .. })
    }
}

impl Blame {
    pub fn new(party: Party, reason: impl Into<String>) -> Self {
        Self {
            party,
            reason: reason.into(),
            miscompiled: None,
        }
    }

    /// Whose fault it is, as a sentence without its full stop.
    pub fn verdict(&self) -> String {
        match (self.party, &self.miscompiled) {
            (Party::Compiler, Some(cell)) => format!("The compiler of {cell} is at fault"),
            (Party::Compiler, None) => "The compiler is at fault".into(),
            (Party::Program, _) => "The program is at fault".into(),
            (Party::Change, _) => "The cause is the change between the two".into(),
            (Party::Nobody, _) => "That is no fault".into(),
            (Party::Unknown, _) => "Whose fault it is cannot be told".into(),
        }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Argument(number) => write!(formatter, "argument {number}"),
            Self::Variable(name) => write!(formatter, "the variable `{name}`"),
            Self::Allocation(bytes) => write!(formatter, "an allocation of {bytes} bytes"),
            Self::ReadBack(bytes) => write!(formatter, "a copy of {bytes} bytes to the host"),
        }
    }
}

impl fmt::Display for Difference {
    /// Writes, for example, "it gives 5 instead of 4 (element 7 of argument 2, after launch 3; 9
    /// elements differ)".
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            launch,
            buffer,
            element,
            expected,
            actual,
            differing,
            ..
        } = self;
        let extent = match differing {
            1 => "no other differs".to_owned(),
            _ => format!("{differing} elements differ"),
        };
        write!(
            formatter,
            "it gives {actual} instead of {expected} (element {element} of {buffer}, after launch \
             {launch}; {extent})"
        )
    }
}

impl fmt::Display for Blame {
    /// Writes a sentence that says whose fault it is, and why.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}.", self.verdict(), self.reason)
    }
}
