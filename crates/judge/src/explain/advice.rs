//! Decides what a report advises about a cause, and says how far that has been tested.
//!
//! A rule cannot word an adjustment to a kernel's registers itself. It can only propose one, which
//! is advised once it has been compiled, has removed the cause, and has added no spills.

use model::code::{Adjustment, Build, Code, Kernel, Proposal, ProposalOutcome, names};

use super::causes::{self, CompiledKernel, Sign};
use super::occupancy::Blocks;

/// What is left to say where no change is known to work.
const USE_REMEDY: &str = "`cuda-compare remedy` compiles and times changes that may undo it.";

/// What a rule has to offer about the cause that it found.
#[derive(Clone)]
pub(super) enum Advice {
    /// A sentence that says where to look, and asks for no particular change.
    Look(String),
    /// The end of a sentence on an edit that only the source's author can make, and compile.
    Edit(String),
    /// A flag that takes a new build, which `--try` makes, and the reason to try it.
    Flag { flag: String, reason: &'static str },
    /// Adjustments that ptxas can try, in the order in which they are to be compiled.
    Adjust(Vec<Adjustment>),
}

/// The advice on one cause as a report gives it.
#[derive(Default)]
pub(super) struct Given {
    pub sentences: Vec<String>,
    /// The flags with which `--try` can time the advice.
    pub try_flags: Vec<String>,
    /// The adjustment that has to be compiled before there can be more to say.
    pub open_proposal: Option<Proposal>,
}

/// The two versions of the kernel that a cause was found in.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub good: CompiledKernel<'a>,
    pub bad: CompiledKernel<'a>,
    /// The build that has the bad version.
    pub build: &'a Build,
    pub blocks: Blocks,
}

/// Words the advice on a sign, which is in the kernel `subject` or else in a whole build. `code`
/// has what came of the adjustments that were compiled so far.
pub(super) fn give(sign: &Sign, subject: Option<Subject>, code: &Code) -> Given {
    let mut given = Given::default();
    // Where a flag explains the cause, the other cell shows what building without it gives.
    if let Some(explanation) = &sign.blamed_flags {
        given.sentences.push(explanation.clone());
        if !matches!(sign.advice, Advice::Flag { .. }) {
            return given;
        }
    }
    let library = subject.and_then(|subject| nvidia_library(sign, subject.bad.kernel));
    match (&sign.advice, subject) {
        (Advice::Flag { flag, reason }, _) => {
            given
                .sentences
                .push(format!("{reason}: --try={flag} tests that."));
            given.try_flags.push(flag.clone());
        }
        (Advice::Adjust(adjustments), Some(subject)) => {
            given.sentences.extend(library.map(leave_alone));
            let allowed = adjustments
                .iter()
                .copied()
                .filter(|adjustment| library.is_none() || !adjustment.edits_the_kernel());
            subject.advise_first_that_holds(sign, allowed, code, &mut given);
        }
        (Advice::Adjust(_), None) => {}
        (Advice::Look(_) | Advice::Edit(_), _) if library.is_some() => {
            given.sentences.extend(library.map(leave_alone));
            given.sentences.push(USE_REMEDY.into());
        }
        (Advice::Look(sentence), _) => given.sentences.push(sentence.clone()),
        (Advice::Edit(edit), _) => given.sentences.push(format!("An untested idea: {edit}")),
    }
    given
}

/// The library of NVIDIA's in whose headers the code lies that advice on this sign would be about.
/// An adjustment is made to the kernel, wherever its loops come from.
fn nvidia_library(sign: &Sign, kernel: &Kernel) -> Option<&'static str> {
    let of_kernel = names::nvidia_library_of_function(&kernel.name);
    match sign.advice {
        Advice::Adjust(_) => of_kernel,
        _ => sign.nvidia_library.or(of_kernel),
    }
}

/// The sentence that tells a user not to edit the headers of one of NVIDIA's libraries.
fn leave_alone(library: &str) -> String {
    format!("That code is {library}'s, and not yours to edit.")
}

impl Subject<'_> {
    /// Adds to `given` the first of the `adjustments` that was compiled and holds. If none does, it
    /// adds why the first one was dropped, and notes any that has yet to be compiled.
    fn advise_first_that_holds(
        &self,
        sign: &Sign,
        adjustments: impl Iterator<Item = Adjustment>,
        code: &Code,
        given: &mut Given,
    ) {
        let mut objections = Vec::new();
        for adjustment in adjustments {
            let proposal = self.proposal(adjustment);
            let mut tried = code.tried_proposals.iter();
            let Some(tried) = tried.find(|tried| tried.proposal == proposal) else {
                given.open_proposal = Some(proposal);
                break;
            };
            match self.weigh(sign, adjustment, &tried.outcome) {
                Ok(sentences) => {
                    given.sentences.extend(sentences);
                    if let Adjustment::FileCap(_) = adjustment {
                        given.try_flags.push(adjustment.to_string());
                    }
                    return;
                }
                Err(objection) => objections.push(objection),
            }
        }
        given.sentences.extend(objections.into_iter().next());
        given.sentences.push(USE_REMEDY.into());
    }

    /// The proposal to make an adjustment to the bad version of the kernel.
    fn proposal(&self, adjustment: Adjustment) -> Proposal {
        Proposal {
            cell: self.build.cell.clone(),
            library: self.build.library.clone(),
            kernel: self.bad.kernel.label(),
            arch: self.bad.kernel.arch,
            adjustment,
        }
    }

    /// The sentences that advise an adjustment with this outcome, or else the one that says why it
    /// is not advised.
    fn weigh(
        &self,
        sign: &Sign,
        adjustment: Adjustment,
        outcome: &ProposalOutcome,
    ) -> Result<Vec<String>, String> {
        let attempt = match adjustment {
            Adjustment::WithoutRdc => "Compiling it without -rdc",
            _ => "Another limit on its registers",
        };
        let kernel = match outcome {
            ProposalOutcome::NotCompiled(reason) => {
                return Err(format!("No advice could be compiled, since {reason}."));
            }
            ProposalOutcome::Compiled {
                kernel,
                added_spill_bytes: 0,
            } => kernel,
            ProposalOutcome::Compiled {
                added_spill_bytes, ..
            } => {
                return Err(format!(
                    "{attempt} would add {added_spill_bytes} bytes of spills."
                ));
            }
        };
        let adjusted = CompiledKernel { kernel, ..self.bad };
        let remaining = causes::in_kernel(self.good, adjusted, self.blocks);
        if remaining.iter().any(|other| other.kind == sign.kind) {
            return Err(format!("{attempt} would not undo that."));
        }
        let mut sentences = vec![format!(
            "{}. A trial build shows that this removes the cause, with {} registers and no new spills.",
            self.instruction(adjustment),
            kernel.figures.registers
        )];
        let before = causes::in_kernel(self.good, self.bad, self.blocks);
        for side_effect in remaining {
            if before.iter().all(|known| known.kind != side_effect.kind) {
                sentences.push(format!("But then {}.", side_effect.worse));
            }
        }
        Ok(sentences)
    }

    /// What the user is to do to make an adjustment, as the start of a sentence.
    fn instruction(&self, adjustment: Adjustment) -> String {
        match adjustment {
            Adjustment::LaunchBounds { threads, .. } if self.bad.kernel.most_threads.is_none() => {
                format!("If no block has over {threads} threads, give it {adjustment}")
            }
            Adjustment::LaunchBounds { .. } | Adjustment::KernelCap(_) => {
                format!("Give it {adjustment}")
            }
            Adjustment::FileCap(_) => format!("Build its file with {adjustment}"),
            Adjustment::WithoutRdc => "Launch it from a file that is built without -rdc".into(),
        }
    }
}
