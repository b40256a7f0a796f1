//! The kernels that one change would reach: all instances of one definition.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use machine_code::Entry;
use model::bundle::Kit;
use model::code::names;

use super::source::{Definition, Index, KERNEL};
use crate::measure::capture::Order;
use crate::replay::{Launches, Piece, Proved};

#[derive(Default)]
pub struct Family {
    pub name: String,
    pub definition: Option<Definition>,
    /// Each with the place of its piece. None for a kernel that the build did not make.
    pub members: Vec<(usize, Entry)>,
    pub orders: Vec<Order>,
    /// For each order, once it has been tried.
    pub launches: Vec<Result<Proved, String>>,
    /// In a block, of any launch.
    pub most_threads: Option<u32>,
}

/// Those that an order names. `is_wanted` chooses among them.
pub fn families(
    pieces: &[Piece],
    kit: Option<&Kit>,
    orders: &[Order],
    is_wanted: impl Fn(&Order) -> bool,
) -> Vec<Family> {
    let bare = |name: &str| names::unqualified(name).0;
    let wanted: BTreeSet<String> =
        orders.iter().filter(|it| is_wanted(it)).map(|it| bare(&it.kernel)).collect();
    let mut found: IndexMap<_, Family> = IndexMap::new();
    for (workload, own) in &pieces.iter().enumerate().chunk_by(|it| &it.1.workload) {
        let index = kit.and_then(|it| it.sources.get(workload)).map(|it| Index::new(it, KERNEL));
        for (place, piece) in own {
            let entries = piece.unit.cubin.entries.iter().into_group_map_by(|it| bare(&it.name));
            let neighbours = entries.keys().cloned().collect_vec();
            for (name, entries) in
                entries.into_iter().filter(|it| wanted.contains(&it.0)).sorted_by(|a, b| a.0.cmp(&b.0))
            {
                let definition = index.as_ref().and_then(|it| it.find(&name, &neighbours));
                let home = definition.as_ref().map_or(workload.into(), |it| it.path.clone());
                let family = found.entry((home, name.clone())).or_insert(Family {
                    name,
                    definition,
                    ..Family::default()
                });
                family.members.extend(entries.into_iter().map(|it| (place, it.clone())));
            }
        }
    }
    for order in orders {
        let is_own = |(place, entry): &(usize, Entry)| {
            entry.name == order.kernel && pieces[*place].workload == order.workload
        };
        let owners = found.values_mut().filter(|it| it.members.iter().any(is_own));
        if owners.map(|it| it.orders.push(order.clone())).count() == 0 && is_wanted(order) {
            let name = names::short(&order.kernel);
            let key = (order.workload.clone().into(), order.kernel.clone());
            found.entry(key).or_insert(Family { name, ..Family::default() }).orders.push(order.clone());
        }
    }
    let chosen = found.into_values().filter(|it| it.orders.iter().any(&is_wanted));
    chosen.sorted_by(|a, b| b.weight().total_cmp(&a.weight())).collect()
}

impl Family {
    pub fn learn(&mut self, seen: &Launches) {
        let launch = |order: &Order| {
            seen.proved.get(&order.label).cloned().unwrap_or(Err("it was not captured".into()))
        };
        self.launches = self.orders.iter().map(launch).collect();
        self.most_threads =
            self.members.iter().filter_map(|it| seen.most_threads.get(&it.1.name)).max().copied();
    }

    pub fn weight(&self) -> f64 {
        self.orders.iter().map(Order::weight).sum()
    }

    pub fn is_proved(&self) -> bool {
        self.launches.iter().all(Result::is_ok)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &String> {
        self.orders.iter().map(|it| &it.workload).unique()
    }

    pub fn pieces(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|it| it.0).dedup()
    }

    /// Its members that ran.
    pub fn launched(&self) -> impl Iterator<Item = &(usize, Entry)> {
        self.members.iter().filter(|(_, entry)| self.orders.iter().any(|it| it.kernel == entry.name))
    }

    /// The ratio of its whole time, from that of each order.
    pub fn ratio(&self, of_order: impl Fn(&Order) -> Option<f64>) -> Option<f64> {
        let times = self.orders.iter().map(|it| Some(it.weight() * of_order(it)?));
        Some(times.sum::<Option<f64>>()? / self.weight())
    }
}
