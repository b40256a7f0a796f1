//! Splits a bundle's benchmarks into shards, which can be measured on different GPUs.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::bundle::{Contents, Process};

const MOST_SHARDS: usize = 1000;

/// One of several shares of a bundle's benchmarks, written like `2/4`. A comparison lies within one
/// benchmark, and so within one shard.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
    JsonSchema,
)]
#[schemars(with = "String")]
pub struct Shard {
    /// Which shard this is, from 1 to `count`.
    pub index: usize,
    /// How many shards the benchmarks are split into.
    pub count: usize,
}

impl Shard {
    /// The one shard of a bundle that is not split.
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    /// All shards of the same split in their order, with this one among them.
    pub fn siblings(self) -> impl Iterator<Item = Self> {
        (1..=self.count).map(move |index| Self { index, ..self })
    }

    /// The names of the benchmarks that fall to this shard, where `--shard` splits the measuring
    /// among several jobs. Those that need processes of their own cost most, and are dealt out in
    /// turn. The rest are cut into stretches, which keeps most sweeps on one GPU.
    pub fn benchmarks(self, contents: &Contents) -> Vec<&String> {
        let programs_first = contents
            .workloads()
            .sorted_by_key(|workload| !workload.has_parts());
        let mut cheap = Vec::new();
        let mut costly = Vec::new();
        for (name, process) in programs_first.flat_map(|workload| workload.benchmarks()) {
            if process == Process::Shared {
                cheap.push(name);
            } else {
                costly.push(name);
            }
        }
        let start = ((self.index - 1) * cheap.len()).div_ceil(self.count);
        let end = (self.index * cheap.len()).div_ceil(self.count);
        let mut names = cheap[start..end].to_vec();
        // Dealing starts at the last shard, since the first ones have the longer stretches.
        let first_dealt = self.count - self.index;
        names.extend(costly.into_iter().skip(first_dealt).step_by(self.count));
        names
    }

    /// The words by which a message refers to the shard, such as "shard 2 of 3".
    pub fn title(self) -> String {
        format!("shard {} of {}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((index, count)) = text.split_once('/')
            && let Ok(index) = index.trim().parse()
            && let Ok(count) = count.trim().parse()
            && (1..=count).contains(&index)
            && count <= MOST_SHARDS
        {
            return Ok(Self { index, count });
        }
        Err(format!(
            "`{text}` is not a shard; write it like 2/4, counting from 1, with at most \
             {MOST_SHARDS} in all"
        ))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::bundle::Library;

    #[test]
    fn shards_count_from_one() {
        assert_eq!("2/4".parse(), Ok(Shard { index: 2, count: 4 }));
        for text in ["0/4", "5/4", "1/0", "1", "1/2/3", "-1/2", "1/1001", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }

    /// A library with a benchmark for each of `processes`, whose names are in sorted order.
    fn contents_with(processes: &[Process]) -> Contents {
        let mut library = Library::default();
        for (number, process) in processes.iter().enumerate() {
            library.benchmarks.insert(format!("{number:02}"), *process);
        }
        Contents {
            libraries: vec![library],
            ..Contents::default()
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_benchmark_is_in_one_shard_and_the_shards_are_even(
            processes in prop::collection::vec(select(vec![Process::Shared, Process::Own]), 1..40),
            count in 1..12usize,
        ) {
            let contents = contents_with(&processes);
            let shards = Shard { index: 1, count }
                .siblings()
                .map(|shard| shard.benchmarks(&contents))
                .collect_vec();
            let in_shards = shards.iter().flatten().copied().sorted();
            prop_assert!(in_shards.eq(contents.libraries[0].benchmarks.keys()));
            let (least, most) = shards.iter().map(Vec::len).minmax().into_option().unwrap();
            // Cheap and costly benchmarks are shared out separately, and each may be off by one.
            prop_assert!(most - least <= 2);
        }
    }
}
