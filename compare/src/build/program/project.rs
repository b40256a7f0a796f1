//! One cell's view of a user's project: all that its build depends on.

use toolkits::Store;

use super::tree::Tree;
use crate::matrix::Program;
use crate::plan::{Tools, Variant};

pub struct Builder<'a> {
    pub program: &'a Program,
    pub tree: &'a Tree,
    pub variant: &'a Variant,
    pub tools: &'a Tools,
    pub store: &'a Store,
    /// Whether the build's own time or memory is judged, so that nothing of an earlier one may be used.
    pub is_timed: bool,
    pub keeps_ptx: bool,
}
