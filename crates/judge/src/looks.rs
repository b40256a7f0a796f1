//! The rounds after which a run looks at its verdicts, to see whether it can stop. Each look is a
//! chance for noise to pass for a change, so there are few.

use model::bundle::Contents;
use model::workload::{RoundCost, Workload};

/// The looks at which a run decides what it can.
pub const LOOKS: [u32; 5] = [6, 9, 13, 20, MOST_ROUNDS];
/// The rounds of a script or a server are so dear that it is also looked at after these. They can
/// end its rounds in a cell that is slower, but never lead to a pass.
pub const EARLY_LOOKS: [u32; 2] = [2, 3];
/// No verdict is worth more rounds than this.
pub const MOST_ROUNDS: u32 = 30;
/// A run goes on to these looks only for gated comparisons that have not yet ruled out a large
/// slowdown.
const LATER_LOOKS: [u32; 9] = [45, 68, 100, 150, 225, 340, 500, 750, LAST_ROUND];
/// No run goes on after this round.
pub const LAST_ROUND: u32 = 1000;

/// The rounds after which a run looks at its verdicts, in rising order.
pub fn all() -> impl DoubleEndedIterator<Item = u32> {
    LOOKS.into_iter().chain(LATER_LOOKS)
}

/// Whether a run looks at its verdicts after this round.
pub fn is_look(round: u32) -> bool {
    all().any(|look| look == round)
}

/// The number of looks over which a run of so many rounds splits its error rate. A look is a round
/// after which verdicts are given, and each is a chance for noise to pass for a change.
///
/// All of `LOOKS` count, however early the run stopped. A look that the budget or Ctrl-C forces
/// takes the place of the next planned one. The early looks count if any workload gets them.
pub(crate) fn count(rounds: u32, contents: &Contents) -> usize {
    let earlier_looks = all().filter(|look| *look < rounds).count();
    let usual_looks = LOOKS.len().max(earlier_looks + 1);
    if contents.workloads().any(has_early_looks) {
        usual_looks + EARLY_LOOKS.len()
    } else {
        usual_looks
    }
}

/// Whether a workload is looked at after the [`EARLY_LOOKS`].
pub(crate) fn has_early_looks(workload: &dyn Workload) -> bool {
    matches!(
        workload.round_cost(),
        RoundCost::SlowRun | RoundCost::ServerStart
    )
}
