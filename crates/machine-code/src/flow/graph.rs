//! Builds a function's control-flow graph, without the paths that only rare inputs take.

use std::collections::BTreeSet;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;

use crate::instruction::{Instruction, Scheduled};

/// The reduction of a huge angle in sinf or cosf is at least this many instructions long.
const SHORTEST_ANGLE_REDUCTION: usize = 30;

/// A graph with a node for each instruction of a function, under the instruction's index.
pub(super) type FlowGraph = DiGraph<(), ()>;

/// A way in which control passes between two instructions, given by their indices.
struct Edge {
    from: usize,
    to: usize,
}

/// The node of a function's first instruction.
pub(super) fn entry() -> NodeIndex {
    NodeIndex::new(0)
}

/// The indices of the instructions that can be reached from the function's entry. Only these count
/// towards a function's loops and their costs.
pub(super) fn reachable(graph: &FlowGraph) -> BTreeSet<usize> {
    let mut reached = BTreeSet::new();
    let mut search = Dfs::new(graph, entry());
    while let Some(node) = search.next(graph) {
        reached.insert(node.index());
    }
    reached
}

/// The control-flow graph of the paths that usual inputs take through a function, in which its
/// loops are then found. Slow paths are left out, so that code which hardly runs is not blamed for
/// a slowdown. `is_rare` tells whether an address is that of a subroutine for rare inputs, such as
/// the slow path of a division.
pub(super) fn usual_paths(code: &[Scheduled], is_rare: &impl Fn(u64) -> bool) -> FlowGraph {
    // These branches skip the slow path that sinf and cosf take for huge angles.
    let always_taken = branches_around_angle_reductions(code);
    let mut edges = Vec::new();
    for (from, Scheduled { instruction, .. }) in code.iter().enumerate() {
        if usually_may_jump(instruction, is_rare)
            && let Some(to) = target_index(code, from)
        {
            edges.push(Edge { from, to });
        }
        let next = from + 1;
        if may_fall_through(instruction, always_taken.contains(&from)) && next < code.len() {
            edges.push(Edge { from, to: next });
        }
    }
    edges.extend(jump_table_edges(code, &edges));

    let mut graph = FlowGraph::new();
    for _ in code {
        graph.add_node(());
    }
    for edge in edges {
        graph.add_edge(NodeIndex::new(edge.from), NodeIndex::new(edge.to), ());
    }
    graph
}

/// The index of the instruction that the one at `index` names as its target, if there is one.
fn target_index(code: &[Scheduled], index: usize) -> Option<usize> {
    let address = code[index].instruction.target()?;
    code.binary_search_by_key(&address, |scheduled| scheduled.instruction.address)
        .ok()
}

/// Whether the instruction is a branch that only warps which have diverged take.
fn is_divergence_branch(instruction: &Instruction) -> bool {
    instruction.mnemonic() == "BRA" && instruction.opcode.contains(".DIV")
}

/// Whether usual inputs can make an instruction jump to its target, so that the control-flow graph
/// needs that edge. `is_rare` tells whether an address is that of a subroutine for rare inputs,
/// such as the slow path of a division, whose cost is not to be counted.
fn usually_may_jump(instruction: &Instruction, is_rare: &impl Fn(u64) -> bool) -> bool {
    match instruction.mnemonic() {
        "BRA" => !is_divergence_branch(instruction) && !instruction.is_padding(),
        "CALL" | "CAL" => instruction.target().is_some_and(|target| !is_rare(target)),
        _ => false,
    }
}

/// Whether execution can go on from an instruction to the next one, so that the control-flow graph
/// needs that edge. The graph leaves out slow paths for rare inputs, so `is_always_taken` is set
/// for a conditional branch that skips one.
fn may_fall_through(instruction: &Instruction, is_always_taken: bool) -> bool {
    match instruction.mnemonic() {
        "BRA" if is_divergence_branch(instruction) => true,
        "BRA" => instruction.is_conditional() && !is_always_taken,
        "EXIT" | "RET" => instruction.is_conditional(),
        _ if instruction.is_indirect_jump() => instruction.is_conditional(),
        _ => true,
    }
}

/// The edges of jumps through tables, whose targets a listing does not show. Such a jump is taken
/// to lead to every instruction after it that nothing else leads to, up to the next such jump.
/// Without these edges, the cases of a `switch` would seem unreachable, and not be counted.
fn jump_table_edges(code: &[Scheduled], known_edges: &[Edge]) -> Vec<Edge> {
    let named_targets = (0..code.len()).filter_map(|index| target_index(code, index));
    let entered: BTreeSet<usize> = known_edges
        .iter()
        .map(|edge| edge.to)
        .chain(named_targets)
        .collect();

    let mut edges = Vec::new();
    let mut last_table_jump = None;
    for (index, Scheduled { instruction, .. }) in code.iter().enumerate() {
        if let Some(from) = last_table_jump
            && !entered.contains(&index)
            && !instruction.is_padding()
        {
            edges.push(Edge { from, to: index });
        }
        if instruction.is_indirect_jump() {
            last_table_jump = Some(index);
        }
    }
    edges
}

/// The indices of the branches that skip the inlined reduction of huge angles in sinf and cosf.
/// Usual angles always take them, so the reduction is left out of a kernel's cost.
///
/// A reduction is recognised by its end, where it converts to a double. Its branch is the nearest
/// conditional one that is far enough before that conversion, and jumps past it.
fn branches_around_angle_reductions(code: &[Scheduled]) -> BTreeSet<usize> {
    let mut branches = BTreeSet::new();
    let tests_an_angle = code
        .iter()
        .any(|scheduled| scheduled.instruction.is_huge_angle_test());
    if !tests_an_angle {
        return branches;
    }
    for (end, Scheduled { instruction, .. }) in code.iter().enumerate() {
        if !instruction.opcode.starts_with("I2F.F64.S64") {
            continue;
        }
        let mut candidates = 0..end.saturating_sub(SHORTEST_ANGLE_REDUCTION);
        if let Some(branch) = candidates.rfind(|&index| may_branch_past(code, index, end)) {
            branches.insert(branch);
        }
    }
    branches
}

/// Whether the instruction at `index` is a conditional branch to one after the index `end`.
fn may_branch_past(code: &[Scheduled], index: usize, end: usize) -> bool {
    let instruction = &code[index].instruction;
    instruction.mnemonic() == "BRA"
        && instruction.is_conditional()
        && target_index(code, index).is_some_and(|target| target > end)
}
