//! Recovers a function's loops from its branches, leaving out the paths that only rare inputs take.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::code::Region;
use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;

use super::instruction::Instruction;

/// A remainder loop is at least this like the unrolled loop that it follows.
const LEAST_LIKENESS: f64 = 0.97;
/// Of one function. The heaviest are kept.
const MOST_LOOPS: usize = 24;
/// The reduction of a huge angle is at least this long.
const SHORTEST_REDUCTION: usize = 30;

/// An instruction, and the cycles that it holds up the next.
pub type Scheduled<'a> = (Instruction<'a>, u32);

/// The code outside loops, and then each loop with the address of the branch that closes it. `is_rare` tells
/// the addresses of subroutines for rare inputs.
pub fn regions(code: &[Scheduled], is_rare: impl Fn(u64) -> bool) -> Vec<(Region, Option<u64>)> {
    if code.is_empty() {
        return Vec::new();
    }
    let graph = usual_paths(code, &is_rare);
    let entry = NodeIndex::new(0);
    let (dominators, mut walk) = (simple_fast(&graph, entry), Dfs::new(&graph, entry));
    let reached: BTreeSet<usize> = std::iter::from_fn(|| walk.next(&graph)).map(NodeIndex::index).collect();

    // By its first instruction: a loop's last branch, and its members.
    let mut loops: BTreeMap<usize, (usize, BTreeSet<usize>)> = BTreeMap::new();
    for &from in &reached {
        for head in graph.neighbors(NodeIndex::new(from)).filter(|to| to.index() <= from) {
            if !dominators.dominators(NodeIndex::new(from)).is_some_and(|mut all| all.contains(&head)) {
                continue;
            }
            let (last, members) = loops.entry(head.index()).or_insert((from, [head.index()].into()));
            let mut unread = vec![from];
            while let Some(at) = unread.pop() {
                if reached.contains(&at) && members.insert(at) {
                    let before = graph.neighbors_directed(NodeIndex::new(at), petgraph::Incoming);
                    unread.extend(before.map(NodeIndex::index));
                }
            }
            *last = from;
        }
    }
    // For each instruction, the innermost loop and how many are around it.
    let (mut owners, mut parents) = (vec![(None, 0); code.len()], BTreeMap::new());
    for (head, (_, members)) in loops.iter().sorted_by_key(|(_, (_, members))| usize::MAX - members.len()) {
        parents.insert(*head, owners[*head].0);
        members.iter().for_each(|at| owners[*at] = (Some(*head), owners[*at].1 + 1));
    }
    let mut members = reached.iter().copied().into_group_map_by(|at| owners[*at].0);
    let mut region = |head: Option<usize>| {
        let own = members.remove(&head).unwrap_or_default();
        measure(own.iter().map(|at| &code[*at]), head.map_or(0, |head| owners[head].1), &is_rare)
    };

    let mut found: Vec<(Region, usize)> = Vec::new();
    let outside = region(None);
    for &head in loops.keys() {
        let this = (region(Some(head)), head);
        let is_innermost = |head: usize| !parents.values().contains(&Some(head));
        let is_twin = |(other, its_head): &&mut (Region, usize)| {
            parents[its_head] == parents[&head]
                && is_innermost(head)
                && is_innermost(*its_head)
                && other.likeness(&this.0) >= LEAST_LIKENESS
        };
        // An unrolled loop comes with shorter ones for the remainder, which hardly run.
        match found.last_mut().filter(is_twin) {
            Some(twin) if twin.0.instructions < this.0.instructions => *twin = this,
            Some(_) => {}
            None => found.push(this),
        }
    }
    let weight = |it: &Region| u64::from(it.instructions) << (2 * it.depth.min(8));
    let heaviest =
        found.into_iter().k_largest_by_key(MOST_LOOPS, |it| weight(&it.0)).sorted_by_key(|it| it.1);
    let closed = heaviest.map(|(region, head)| (region, Some(code[loops[&head].0].0.address)));
    [(outside, None)].into_iter().chain(closed).collect()
}

fn usual_paths(code: &[Scheduled], is_rare: &impl Fn(u64) -> bool) -> DiGraph<(), ()> {
    let index = |address: u64| code.binary_search_by_key(&address, |it| it.0.address).ok();
    let target = |at: usize| index(code[at].0.target()?);
    let skipped = reductions(code, target);
    let mut graph = DiGraph::new();
    code.iter().for_each(|_| _ = graph.add_node(()));
    let mut edges = Vec::new();
    for (at, (it, _)) in code.iter().enumerate() {
        let (jumps, goes_on) = match it.name() {
            // For warps that have diverged.
            "BRA" if it.opcode.contains(".DIV") => (false, true),
            "BRA" => (!it.is_padding(), it.is_conditional() && !skipped.contains(&at)),
            "CALL" | "CAL" => (it.target().is_some_and(|it| !is_rare(it)), true),
            "EXIT" | "RET" | "BRX" | "BRXU" | "JMX" => (false, it.is_conditional()),
            _ => (false, true),
        };
        edges.extend(target(at).filter(|_| jumps).map(|to| (at, to)));
        edges.extend((goes_on && at + 1 < code.len()).then_some((at, at + 1)));
    }
    // A jump through a table leads to the code after it that nothing else leads to.
    let entered: BTreeSet<usize> =
        edges.iter().map(|it| it.1).chain((0..code.len()).filter_map(target)).collect();
    let mut table = None;
    for (at, (it, _)) in code.iter().enumerate() {
        edges.extend(table.filter(|_| !entered.contains(&at) && !it.is_padding()).map(|from| (from, at)));
        table = if ["BRX", "BRXU", "JMX"].contains(&it.name()) { Some(at) } else { table };
    }
    graph.extend_with_edges(edges.into_iter().map(|(from, to)| (from as u32, to as u32)));
    graph
}

/// The branches around the inlined reduction of huge angles in sinf and cosf, which ends in doubles.
fn reductions(code: &[Scheduled], target: impl Fn(usize) -> Option<usize>) -> BTreeSet<usize> {
    if !code.iter().any(|it| it.0.is_angle_test()) {
        return BTreeSet::new();
    }
    let around = |end: usize| {
        let skips = |at: &usize| {
            let it = &code[*at].0;
            it.name() == "BRA" && it.is_conditional() && target(*at).is_some_and(|to| to > end)
        };
        (0..end.saturating_sub(SHORTEST_REDUCTION)).rev().find(skips)
    };
    code.iter().positions(|it| it.0.opcode.starts_with("I2F.F64.S64")).filter_map(around).collect()
}

fn measure<'a>(
    code: impl Iterator<Item = &'a Scheduled<'a>>,
    depth: u32,
    is_rare: &impl Fn(u64) -> bool,
) -> Region {
    let mut region = Region { depth, ..Region::default() };
    // The registers of each load that nothing has needed yet.
    let mut awaited: Vec<std::ops::Range<u32>> = Vec::new();
    for (it, cycles) in code.filter(|it| !it.0.is_padding()) {
        (region.instructions, region.cycles) = (region.instructions + 1, region.cycles + cycles);
        let calls_slow_path = it.opcode.starts_with("CAL") && it.target().is_some_and(is_rare);
        if calls_slow_path || it.marks_precise_math() {
            region.work.note("precise");
        }
        if !calls_slow_path {
            region.work.count_finely(if it.sets_a_constant() { "MOV" } else { it.opcode });
        }
        if !awaited.is_empty() {
            // Loads return in order.
            let needed = awaited.iter().rposition(|load| it.registers().any(|it| load.contains(&it)));
            awaited.drain(..needed.map_or(0, |last| last + 1));
        }
        if let ("LDG", Some(first)) = (it.name(), it.registers().next()) {
            awaited.push(first..first + model::code::mix::bits(it.opcode).div_ceil(32));
            region.bytes_in_flight =
                region.bytes_in_flight.max(awaited.iter().map(|it| 4 * it.len() as u32).sum());
        }
    }
    region
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each region's depth and instructions. An instruction's address is its place.
    fn shape(listing: &str) -> Vec<(u32, u32)> {
        let lines = listing
            .split(';')
            .enumerate()
            .map(|(at, it)| format!("/*{at:04x}*/ {it} ; /* 0x0 */"))
            .collect_vec();
        let code = lines.iter().filter_map(|line| Some((Instruction::parse(line)?, 1))).collect_vec();
        regions(&code, |address| address == 9).iter().map(|(it, _)| (it.depth, it.instructions)).collect()
    }

    #[test]
    fn loops_nest_and_neither_a_remainder_nor_a_slow_path_is_one() {
        assert_eq!(shape("MOV; STG; LDS; @P0 BRA 0x2; @P1 BRA 0x1; EXIT"), [(0, 2), (1, 2), (2, 2)]);
        assert_eq!(shape("FADD; FADD; @P0 BRA 0x0; FADD; @P0 BRA 0x3; EXIT"), [(0, 1), (1, 3)]);
        let slow = "MOV; MOV; MOV; MOV; MOV; MOV; MOV; CALL.REL.NOINC 0x9; EXIT; DMUL; @P0 BRA 0x9; RET";
        assert_eq!(shape(slow), [(0, 9)]);
        // Code that lies out of line and jumps back.
        assert_eq!(shape("@P0 BRA 0x3; MOV; EXIT; FADD; BRA 0x1"), [(0, 5)]);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_instruction_counts_twice(code in prop::collection::vec("(@P0 )?(BRA 0x[0-9a-f]|EXIT|BRX|FADD|LDG R1|CALL.REL 0x[0-9a])", 1..16)) {
            prop_assert!(shape(&code.join(";")).iter().map(|it| it.1 as usize).sum::<usize>() <= code.len());
        }
    }
}
