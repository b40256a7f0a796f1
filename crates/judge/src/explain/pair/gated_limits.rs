//! Records which of `[limits]` a gated pair breaks, and which could not be checked on it.

use itertools::Itertools;
use model::cell::CellId;
use model::code::{Build, Kernel};

use super::PairAnalysis;
use crate::explain::findings::Breach;
use crate::explain::limits::{self, BrokenLimit, NewKernelCheck};

impl PairAnalysis<'_> {
    /// Holds the growth of a binary to the limit on size.
    pub(super) fn check_size(&mut self, old: &Build, new: &Build) {
        let limits = &self.inputs.code.limits;
        if let Some(broken) = limits::broken_by_binary(limits, &old.binary, &new.binary) {
            self.add_breach(new, None, broken);
        }
    }

    /// Holds a kernel of the cell's `build` to the limits, against its version in the baseline.
    pub(super) fn check_kernel(&mut self, build: &Build, old: &Kernel, new: &Kernel) {
        let limits = &self.inputs.code.limits;
        for broken in limits::broken_by_kernel(limits, &old.figures, &new.figures) {
            self.add_breach(build, Some(new), broken);
        }
    }

    /// Holds the kernels that are `new` in the cell's `build` to the matrix's `[limits]` on growth,
    /// which the gate enforces. Each may be one of those that are `gone`, under another name.
    pub(super) fn check_new_kernels(&mut self, build: &Build, gone: &[&Kernel], new: &[&Kernel]) {
        let gone = gone.iter().map(|kernel| &kernel.figures).collect_vec();
        for kernel in new {
            match limits::check_new_kernel(&self.inputs.code.limits, &gone, &kernel.figures) {
                NewKernelCheck::Breaks(all_broken) => {
                    for broken in all_broken {
                        self.add_breach(build, Some(kernel), broken);
                    }
                }
                NewKernelCheck::Ambiguous => {
                    let name = self.inputs.short_name(kernel);
                    self.note_unchecked_kernels(&format!(
                        "{name} may be any of several kernels renamed"
                    ));
                }
            }
        }
    }

    /// Keeps a binary that only one of the cells has from slipping past the matrix's `[limits]`,
    /// given the names of the `shared` ones.
    ///
    /// A commit may add a binary, whose kernels are then all new. Cells of the same source should
    /// have the same binaries, so there a missing one leaves the limits unchecked.
    pub(super) fn check_unshared_builds(&mut self, shared: &[&String]) {
        let code = self.inputs.code;
        let commit_of = |id: &CellId| self.inputs.design.cell(id).map(|cell| &cell.commit);
        if commit_of(self.baseline) != commit_of(self.cell) {
            for build in code.builds_of(self.cell) {
                if !shared.contains(&&build.library) {
                    self.check_new_kernels(build, &[], &build.binary.kernels.iter().collect_vec());
                }
            }
            return;
        }
        let has_unshared = |cell: &CellId| code.builds_of(cell).count() > shared.len();
        if has_unshared(self.baseline) || has_unshared(self.cell) {
            self.note_unchecked_binaries("only one of them has a binary that could be read");
        }
    }

    /// Records that one kernel of `build`, or else its whole binary, has grown past the matrix's
    /// `[limits]`, which fails the gate. Limits bind only gated pairs, so for any other this does
    /// nothing.
    fn add_breach(&mut self, build: &Build, kernel: Option<&Kernel>, broken: BrokenLimit) {
        if !self.is_gated {
            return;
        }
        let Self { baseline, cell, .. } = *self;
        let subject = match kernel {
            Some(kernel) => format!("{} ({})", self.inputs.short_name(kernel), kernel.arch),
            None => build.library.clone(),
        };
        self.findings.breaches.push(Breach {
            cell: cell.clone(),
            baseline: baseline.clone(),
            library: build.library.clone(),
            kernel: kernel.map(Kernel::label),
            limit: broken.key,
            sentence: format!("{subject}, from {baseline} to {cell}: {}.", broken.how),
        });
    }

    /// Records why whole binaries could not be compared, if any limit is set.
    pub(super) fn note_unchecked_binaries(&mut self, why: &str) {
        if self.inputs.code.limits.is_set() {
            self.note_unchecked(why);
        }
    }

    /// Records why kernels could not be compared, if any limit on kernels is set.
    pub(super) fn note_unchecked_kernels(&mut self, why: &str) {
        if self.inputs.code.limits.concern_kernels() {
            self.note_unchecked(why);
        }
    }

    /// Records why the matrix's `[limits]` could not be checked, if the pair is gated. The gate is
    /// then incomplete, and does not pass.
    fn note_unchecked(&mut self, why: &str) {
        if self.is_gated {
            let Self { baseline, cell, .. } = *self;
            let sentence = format!("The limits were not checked from {baseline} to {cell}: {why}.");
            self.findings.unchecked.push(sentence);
        }
    }
}
