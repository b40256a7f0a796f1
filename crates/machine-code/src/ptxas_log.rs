//! What only ptxas's log (`-Xptxas=-v`) tells: spills, as against other uses of the stack, and its warnings on speed.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use model::cuda::Arch;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spills {
    pub store_bytes: u32,
    pub load_bytes: u32,
}

/// What the log says of one function, once.
struct Report<'a> {
    /// The kernel that ptxas named last.
    kernel: Option<(&'a str, Arch)>,
    registers: Option<u32>,
    spills: Spills,
}

#[derive(Default)]
pub struct Log<'a> {
    reports: HashMap<&'a str, Vec<Report<'a>>>,
    /// By kernel and architecture.
    warnings: HashMap<(&'a str, u32), Vec<&'a str>>,
}

impl<'a> Log<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (mut log, mut kernel, mut function) = (Self::default(), None, "");
        // They come before the kernel's architecture is named.
        let mut unplaced: Vec<(&str, &str)> = Vec::new();
        for line in text.lines() {
            if let Some((_, warning)) = line.split_once("Potential Performance Loss: ") {
                let named = warning.trim_end().trim_end_matches('\'').rsplit_once(" in ");
                let symbol = named.and_then(|(_, place)| place.rsplit('\'').next());
                unplaced.extend(symbol.zip(named.map(|it| it.0)));
            } else if let Some((_, rest)) = line.split_once("Compiling entry function '") {
                let named = rest.trim_end().trim_end_matches('\'').split_once("' for '");
                kernel = named.and_then(|(symbol, arch)| Some((symbol, arch.parse().ok()?)));
                if let Some((symbol, Arch { sm, .. })) = kernel {
                    let own = unplaced.extract_if(.., |it| it.0 == symbol).map(|it| it.1);
                    log.warnings.entry((symbol, sm)).or_default().extend(own);
                }
            } else if let Some((_, symbol)) = line.split_once("Function properties for ") {
                function = symbol.trim_end();
            } else if line.contains(" bytes gmem") {
                // Each run of ptxas starts so.
                kernel = None;
            } else if let Some((store_bytes, load_bytes)) =
                before(line, " bytes spill stores").zip(before(line, " bytes spill loads"))
            {
                let report = Report { kernel, registers: None, spills: Spills { store_bytes, load_bytes } };
                log.reports.entry(function).or_default().push(report);
            } else if line.contains(": Used ")
                && let Some(report) = log.reports.get_mut(function).and_then(|reports| reports.last_mut())
            {
                report.registers = before(line, " registers");
            }
        }
        log
    }

    pub fn warnings(&self, kernel: &str, sm: u32) -> Vec<String> {
        self.warnings.get(&(kernel, sm)).into_iter().flatten().unique().map(|it| it.to_string()).collect()
    }

    /// A kernel's own spills and those of its callees. `None` if the log does not have the kernel.
    pub fn spills(&self, kernel: &str, sm: u32, registers: u32, callees: &BTreeSet<&str>) -> Option<Spills> {
        let reports = |symbol: &str| self.reports.get(symbol).into_iter().flatten();
        let within =
            |report: &&Report| report.kernel.is_some_and(|(symbol, arch)| symbol == kernel && arch.sm == sm);
        // Static kernels of two files can share a symbol. Of equals the last counts, as -dlto compiles again.
        let own = reports(kernel).filter(within).max_by_key(|report| report.registers == Some(registers))?;
        let called = callees.iter().filter_map(|callee| {
            let possible =
                reports(callee).filter(|report| report.kernel.is_none_or(|(_, arch)| arch.sm == sm));
            let agreed = possible.map(|report| report.spills).all_equal_value().ok();
            reports(callee).rfind(within).map(|report| report.spills).or(agreed)
        });
        Some(called.fold(own.spills, |sum, more| Spills {
            store_bytes: sum.store_bytes.saturating_add(more.store_bytes),
            load_bytes: sum.load_bytes.saturating_add(more.load_bytes),
        }))
    }
}

fn before(line: &str, words: &str) -> Option<u32> {
    line.split_once(words)?.0.rsplit(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn function(symbol: &str, stores: u32) -> String {
        format!(
            "ptxas info    : Function properties for {symbol}\n    8 bytes stack frame, {stores} bytes spill \
             stores, 4 bytes spill loads\n"
        )
    }

    fn kernel(sm: u32, stores: u32, registers: u32) -> String {
        format!(
            "ptxas info    : 0 bytes gmem\nptxas info    : Compiling entry function 'k' for 'sm_{sm}'\n{}\
             ptxas info    : Used {registers} registers, 372 bytes cmem[0]\n",
            function("k", stores)
        )
    }

    #[test]
    fn the_architecture_and_the_registers_pick_the_report_and_callees_add_to_it() {
        let text = [kernel(80, 16, 24), kernel(80, 32, 40), kernel(90, 64, 24), function("f", 8)].concat();
        let log = Log::parse(&text);
        let stores = |sm, registers| log.spills("k", sm, registers, &["f"].into()).map(|it| it.store_bytes);
        assert_eq!([stores(80, 24), stores(80, 40), stores(90, 24)], [Some(16), Some(32), Some(72)]);
        assert_eq!(stores(86, 24), None);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn other_output_around_a_report_changes_nothing(noise in "(\\PC{0,30}\n){0,4}", stores: u32) {
            let text = format!("{noise}{}{noise}", kernel(80, stores, 24));
            let spills = Log::parse(&text).spills("k", 80, 24, &BTreeSet::new());
            prop_assert_eq!(spills, Some(Spills { store_bytes: stores, load_bytes: 4 }));
        }
    }
}
