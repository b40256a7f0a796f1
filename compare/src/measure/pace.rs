//! How large each benchmark's turns are, and how many of them a round holds.

use std::time::Duration;

use cuda_shim::{Metric, Turn};

/// Turn time for each cell in a round: a little more than its context takes to create.
const ALLOWANCE: Duration = Duration::from_millis(400);
const MOST_TURNS: u32 = 120;
/// Enough for one spike to be trimmed away, where turns are short.
const FEWEST_TURNS: u32 = 10;
const TIME_FOR_FEWEST: Duration = Duration::from_millis(15);

/// Found once, and used by every cell in every round.
#[derive(Clone)]
pub struct Pace {
    pub turn: Turn,
    /// What a turn takes in all, resets and the switch between workers included.
    pub cost: Duration,
}

/// Host times drift, and gain from more turns. GPU times vary between processes, and do not.
pub fn weight(pace: Option<&Pace>) -> f64 {
    if pace.is_some_and(|pace| pace.turn.metrics == [Metric::Device]) { 0.25 } else { 1.0 }
}

impl Pace {
    /// `share` is this benchmark's part of the round's allowance.
    pub fn turns(&self, share: f64) -> u32 {
        let fitting = |time: Duration| time.div_duration_f64(self.cost) as u32;
        let fewest = fitting(TIME_FOR_FEWEST).clamp(1, FEWEST_TURNS);
        fitting(ALLOWANCE.mul_f64(share)).clamp(fewest, (f64::from(MOST_TURNS) * weight(Some(self))) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_share_the_allowance_but_never_vanish() {
        let pace = |ms| Pace { turn: launch_probe::sizing::trial(vec![]), cost: Duration::from_millis(ms) };
        assert_eq!([1.0, 0.1, 0.001].map(|share| pace(1).turns(share)), [120, 40, 10]);
        assert_eq!(pace(3000).turns(1.0), 1);
    }
}
