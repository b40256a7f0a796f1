//! Cells that are added to test an explanation, and are compared only with the cells they are about.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use model::cell::{Axis, Cell, CellId, DEFAULT};
use model::code::Trial;
use model::error::bad_input;
use toolkits::Store;

use super::{Plan, Tools, Variant};

impl Plan {
    /// Builds `cell`, or else every cell but the baseline, once more with further flags.
    pub fn try_flags(&mut self, flags: &[String], cell: Option<&str>) -> Result<()> {
        let chosen = match cell {
            Some(name) => vec![self.design.cell_named(name)?.clone()],
            None if self.design.cells.len() == 1 => self.design.cells.clone(),
            None => self.design.cells.iter().filter(|it| it.id != self.design.baseline).cloned().collect(),
        };
        for slow in chosen {
            let Some(variant) = self.variant_of(&slow) else { continue };
            let flag_set =
                if variant.flag_set == DEFAULT { "try".into() } else { format!("{}+try", variant.flag_set) };
            let variant = Variant { flag_set, flags: [&variant.flags, flags].concat(), ..variant };
            let pairs = self.design.pairs().into_iter().filter(|pair| *pair.cell == slow.id);
            let against =
                [slow.id.clone()].into_iter().chain(pairs.map(|pair| pair.baseline.clone())).collect();
            let cell = self.add_trial_cell(variant, &slow, against)?;
            self.trials.push(Trial::Remedy { cell, of: slow.id, flags: flags.to_vec() });
        }
        Ok(())
    }

    /// For each pair of toolkits, the older front end with the newer ptxas. The reverse cannot work.
    pub fn add_stages(&mut self, store: &Store) -> Result<()> {
        let cell = |name| self.design.cell(name).cloned();
        let pairs = self.design.pairs().into_iter().filter(|pair| *pair.axis == Axis::TOOLKIT);
        let pairs = pairs.filter_map(|pair| Some([cell(pair.baseline)?, cell(pair.cell)?])).collect_vec();
        if pairs.is_empty() {
            return Err(bad_input!("--stages compares toolkits; name two with --toolkits"));
        }
        for [old, new] in pairs {
            let (Some(front), Some(back)) = (self.variant_of(&old), self.variant_of(&new)) else { continue };
            let (Ok(front_tools), Ok(back_tools)) = (&front.tools, &back.tools) else { continue };
            if back_tools.toolkit.version < front_tools.toolkit.version {
                return Err(bad_input!("an older ptxas cannot read newer PTX; list {} first", back.toolkit));
            }
            let tools = Tools::clone(front_tools).with_ptxas(&back_tools.toolkit, store)?;
            let toolkit = format!("{}+ptxas-{}", front.toolkit, back.toolkit);
            let cell = self.add_trial_cell(
                Variant { toolkit, tools: Ok(Arc::new(tools)), ..front },
                &old,
                vec![old.id.clone()],
            )?;
            self.trials.push(Trial::Stage { cell, old: old.id, new: new.id });
        }
        Ok(())
    }

    fn variant_of(&self, cell: &Cell) -> Option<Variant> {
        self.variants.iter().find(|variant| variant.builds(cell)).cloned()
    }

    fn add_trial_cell(&mut self, variant: Variant, like: &Cell, against: Vec<CellId>) -> Result<CellId> {
        let cell = Cell { against: Some(against), ..variant.cell(like.environment(), &like.env) };
        let name = cell.id.clone();
        if self.design.cell(&name).is_some() {
            return Err(bad_input!("the matrix has a cell named `{name}` already; rename its flag set"));
        }
        if self.variant_of(&cell).is_none() {
            self.variants.push(variant);
        }
        self.design.cells.push(cell);
        Ok(name)
    }
}
