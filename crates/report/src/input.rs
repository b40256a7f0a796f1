//! What every format is made from.

use judge::{Gate, Judgement};
use model::result::Record;

pub struct Report<'a> {
    pub records: &'a [Record],
    pub judgement: &'a Judgement,
    /// Whether to list every row, not only those that need attention.
    pub everything: bool,
    pub gate: &'a Gate,
    pub colour: bool,
}
