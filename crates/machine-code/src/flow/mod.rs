//! Recovers a function's loops from its branches, leaving out the paths that only rare inputs take.

mod graph;
mod loops;
mod tally;

use itertools::Itertools;
use model::code::Region;

use self::loops::LoopNest;
use crate::instruction::Scheduled;

/// A remainder loop is at least this like the unrolled loop that it comes with.
const MIN_REMAINDER_LIKENESS: f64 = 0.97;
/// The most loops that are kept of one function.
const MAX_LOOPS: usize = 24;
/// Nesting beyond this depth adds nothing to a loop's weight.
const MAX_WEIGHED_DEPTH: u32 = 8;

/// A region of a function, and where it ends if it is a loop.
pub(crate) struct LocatedRegion {
    pub region: Region,
    /// The address of the branch that closes the loop, or `None` for the code outside loops.
    pub closing_branch: Option<u64>,
}

/// The figures of a loop, without those of the loops inside it.
struct TalliedLoop {
    /// The index of the loop's first instruction.
    head: usize,
    region: Region,
}

impl TalliedLoop {
    /// A guess at how much of the run time the loop takes: its instructions, times four for each
    /// level of nesting.
    fn weight(&self) -> u64 {
        let depth = self.region.depth.min(MAX_WEIGHED_DEPTH);
        u64::from(self.region.instructions) * 4_u64.pow(depth)
    }
}

/// Divides a function's SASS into the regions that are compared between builds to explain a
/// slowdown: first the code outside loops, and then the loops that likely take most time, in the
/// order of the code. `is_rare` tells whether an address is that of a subroutine for rare inputs,
/// such as the slow path of a division, which is not counted.
pub(crate) fn regions(code: &[Scheduled], is_rare: impl Fn(u64) -> bool) -> Vec<LocatedRegion> {
    if code.is_empty() {
        return Vec::new();
    }
    let graph = graph::usual_paths(code, &is_rare);
    let nest = LoopNest::find(&graph);

    let mut regions = vec![LocatedRegion {
        region: tally::region(code, nest.directly_within(None), 0, &is_rare),
        closing_branch: None,
    }];
    let mut loops = Vec::new();
    for head in nest.heads() {
        let members = nest.directly_within(Some(head));
        let region = tally::region(code, members, nest.depth(head), &is_rare);
        loops.push(TalliedLoop { head, region });
    }
    let heaviest = without_remainder_loops(loops, &nest)
        .into_iter()
        .k_largest_by_key(MAX_LOOPS, TalliedLoop::weight)
        .sorted_by_key(|tallied| tallied.head);
    for TalliedLoop { head, region } in heaviest {
        let closing_branch = code[nest.closing_branch(head)].instruction;
        regions.push(LocatedRegion {
            region,
            closing_branch: Some(closing_branch.address),
        });
    }
    regions
}

/// Keeps only the longest of each run of neighbouring innermost loops that do the same work. An
/// unrolled loop comes with shorter ones for the remainder of its iterations, which hardly run.
fn without_remainder_loops(loops: Vec<TalliedLoop>, nest: &LoopNest) -> Vec<TalliedLoop> {
    let mut kept: Vec<TalliedLoop> = Vec::new();
    for next in loops {
        if let Some(last) = kept.last_mut()
            && nest.are_innermost_siblings(last.head, next.head)
            && last.region.likeness(&next.region) >= MIN_REMAINDER_LIKENESS
        {
            if last.region.instructions < next.region.instructions {
                *last = next;
            }
        } else {
            kept.push(next);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::instruction::Instruction;

    /// The address of the one subroutine that these tests take to be for rare inputs.
    const RARE_SUBROUTINE: u64 = 9;
    const ANY_INSTRUCTION: &str = "(@P0 )?(BRA 0x[0-9a-f]|EXIT|BRX|FADD|LDG R1|CALL.REL 0x[0-9a])";

    /// The depth of nesting and the number of instructions of the code outside loops, and then of
    /// each loop that is found in a made-up SASS listing. Semicolons separate the listing's
    /// instructions, and the address of each is its index.
    fn shape(listing: &str) -> Vec<(u32, u32)> {
        let lines = listing
            .split(';')
            .enumerate()
            .map(|(address, text)| format!("/*{address:04x}*/ {text} ; /* 0x0 */"))
            .collect_vec();
        let code = lines
            .iter()
            .filter_map(|line| Instruction::parse(line))
            .map(|instruction| Scheduled {
                instruction,
                stall_cycles: 1,
            })
            .collect_vec();
        regions(&code, |address| address == RARE_SUBROUTINE)
            .iter()
            .map(|located| (located.region.depth, located.region.instructions))
            .collect()
    }

    /// Each pair is a depth of nesting and a number of instructions. Neither the short loop for the
    /// remainder of an unrolled one, nor a loop in a subroutine for rare inputs, is listed, since
    /// they hardly run.
    #[test]
    fn loops_nest_and_neither_a_remainder_nor_a_slow_path_is_one() {
        assert_eq!(
            shape("MOV; STG; LDS; @P0 BRA 0x2; @P1 BRA 0x1; EXIT"),
            [(0, 2), (1, 2), (2, 2)]
        );
        assert_eq!(
            shape("FADD; FADD; @P0 BRA 0x0; FADD; @P0 BRA 0x3; EXIT"),
            [(0, 1), (1, 3)]
        );
        let slow =
            "MOV; MOV; MOV; MOV; MOV; MOV; MOV; CALL.REL.NOINC 0x9; EXIT; DMUL; @P0 BRA 0x9; RET";
        assert_eq!(shape(slow), [(0, 9)]);
        // Code that lies out of line and jumps back is no loop.
        assert_eq!(shape("@P0 BRA 0x3; MOV; EXIT; FADD; BRA 0x1"), [(0, 5)]);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn no_instruction_counts_twice(code in prop::collection::vec(ANY_INSTRUCTION, 1..16)) {
            let regions = shape(&code.join(";"));
            let counted: u32 = regions.iter().map(|(_, instructions)| instructions).sum();
            prop_assert!(counted as usize <= code.len());
        }
    }
}
