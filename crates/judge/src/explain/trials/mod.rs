//! Reads the outcome of trials, which are cells that were added to test an explanation.

mod flags;
mod stages;

use itertools::Itertools;
use model::code::Trial;

use super::findings::Findings;
use super::pair::Inputs;
use flags::FlagTrial;
use stages::StageTrial;

/// Adds to `findings` what a trial has shown. That is an extra cell that tests an explanation:
/// `--try` builds one with flags that may remove a cause, and `--stages` one with the old front end
/// and the new ptxas. `findings` must already hold those of all pairs.
pub(super) fn evaluate(trial: &Trial, inputs: Inputs, findings: &mut Findings) {
    match trial {
        Trial::Remedy { cell, of, flags } => {
            let baselines = findings
                .pairs
                .iter()
                .filter(|pair| pair.cell == *of)
                .map(|pair| pair.baseline.clone())
                .collect_vec();
            for baseline in &baselines {
                let trial = FlagTrial {
                    inputs,
                    rebuilt: cell,
                    original: of,
                    baseline,
                    flags: flags.join(" "),
                };
                trial.evaluate(findings);
            }
        }
        Trial::Stage { cell, old, new } => {
            let trial = StageTrial {
                inputs,
                old,
                mixed: cell,
                new,
            };
            findings.stages.extend(trial.evaluate(&findings.kernels));
        }
    }
}
