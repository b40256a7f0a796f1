//! Finds the natural loops of a control-flow graph, and how they nest.
//!
//! Instructions are given by their indices, and a loop by the index of its *head*, which is the
//! instruction that its branches jump back to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::NodeIndex;

use super::graph::{FlowGraph, entry, reachable};

struct Loop {
    /// The last branch that jumps back to the loop's head.
    closing_branch: usize,
    /// The loop's instructions, with those of the loops inside it.
    members: BTreeSet<usize>,
}

/// Where one instruction lies among the loops.
#[derive(Clone, Copy, Default)]
struct Position {
    /// The head of the innermost loop around the instruction.
    innermost_loop: Option<usize>,
    /// How many loops are around the instruction.
    depth: u32,
}

/// The loops of one function.
pub(super) struct LoopNest {
    /// Each loop, by its head.
    loops: BTreeMap<usize, Loop>,
    /// The position of each instruction.
    positions: Vec<Position>,
    /// For the head of each loop, the head of the loop directly around it, if any.
    parents: BTreeMap<usize, Option<usize>>,
    /// The reachable instructions, by the head of the innermost loop around them.
    by_innermost_loop: HashMap<Option<usize>, Vec<usize>>,
}

impl LoopNest {
    /// Finds the loops that can be reached from a function's entry, and which lies within which.
    /// Builds are compared loop by loop, and a deeper loop weighs more. Each loop is known by its
    /// head, the index of the instruction that it jumps back to.
    pub fn find(graph: &FlowGraph) -> Self {
        let reached = reachable(graph);
        let loops = natural_loops(graph, &reached);
        let mut positions = vec![Position::default(); graph.node_count()];
        let mut parents = BTreeMap::new();
        // Larger loops go first, so that the innermost is the last to claim an instruction.
        let largest_first = loops
            .iter()
            .sorted_by_key(|(_, body)| Reverse(body.members.len()));
        for (&head, body) in largest_first {
            parents.insert(head, positions[head].innermost_loop);
            for &member in &body.members {
                positions[member].innermost_loop = Some(head);
                positions[member].depth += 1;
            }
        }
        let by_innermost_loop = reached
            .into_iter()
            .into_group_map_by(|&index| positions[index].innermost_loop);
        Self {
            loops,
            positions,
            parents,
            by_innermost_loop,
        }
    }

    /// The index of each loop's first instruction, in the order of the code.
    pub fn heads(&self) -> impl Iterator<Item = usize> {
        self.loops.keys().copied()
    }

    /// How many loops are around the instruction at this index.
    pub fn depth(&self, index: usize) -> u32 {
        self.positions[index].depth
    }

    /// The index of the last branch that jumps back to the loop with this head.
    pub fn closing_branch(&self, head: usize) -> usize {
        self.loops[&head].closing_branch
    }

    /// The indices of the reachable instructions whose innermost loop has this head, in order.
    /// `None` asks for those outside all loops.
    pub fn directly_within(&self, head: Option<usize>) -> &[usize] {
        self.by_innermost_loop.get(&head).map_or(&[], Vec::as_slice)
    }

    /// Whether the loops with these heads have the same loop around them, and none inside them.
    pub fn are_innermost_siblings(&self, first_head: usize, second_head: usize) -> bool {
        self.parents[&first_head] == self.parents[&second_head]
            && self.is_innermost(first_head)
            && self.is_innermost(second_head)
    }

    /// Whether no loop lies inside the one with this head.
    fn is_innermost(&self, head: usize) -> bool {
        !self.parents.values().contains(&Some(head))
    }
}

/// The loops among the `reached` instructions of a function, by their heads, which are the indices
/// of the instructions that they jump back to. A jump backwards closes a loop only if every path to
/// the jump passes its target. Other such jumps return from out-of-line code.
fn natural_loops(graph: &FlowGraph, reached: &BTreeSet<usize>) -> BTreeMap<usize, Loop> {
    let dominators = simple_fast(graph, entry());
    let mut loops = BTreeMap::new();
    for &branch in reached {
        let branch_node = NodeIndex::new(branch);
        for target in graph.neighbors(branch_node) {
            let head = target.index();
            if head > branch || !dominates(&dominators, target, branch_node) {
                continue;
            }
            let closed = loops.entry(head).or_insert(Loop {
                closing_branch: branch,
                members: BTreeSet::from([head]),
            });
            closed.closing_branch = branch;
            add_members(&mut closed.members, branch, graph, reached);
        }
    }
    loops
}

/// Whether every path from the function's entry to `node` passes through `dominator`.
fn dominates(dominators: &Dominators<NodeIndex>, dominator: NodeIndex, node: NodeIndex) -> bool {
    dominators
        .dominators(node)
        .is_some_and(|mut all| all.contains(&dominator))
}

/// Adds to a loop's `members` the branch that closes it, and every reached instruction that leads
/// to that branch. The walk backwards stops at the loop's head, which must already be a member.
fn add_members(
    members: &mut BTreeSet<usize>,
    branch: usize,
    graph: &FlowGraph,
    reached: &BTreeSet<usize>,
) {
    let mut to_visit = vec![branch];
    while let Some(index) = to_visit.pop() {
        if reached.contains(&index) && members.insert(index) {
            let predecessors = graph.neighbors_directed(NodeIndex::new(index), petgraph::Incoming);
            to_visit.extend(predecessors.map(NodeIndex::index));
        }
    }
}
