//! One of several parts of a bundle's benchmarks. A comparison lies within one benchmark, and so
//! within one shard.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::bundle::{Contents, Process};

const MOST_SHARDS: usize = 1000;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema,
)]
#[schemars(with = "String")]
pub struct Shard {
    /// From 1 to `count`.
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    /// Itself among them.
    pub fn siblings(self) -> impl Iterator<Item = Self> {
        (1..=self.count).map(move |index| Self { index, ..self })
    }

    /// What needs processes of its own costs most, and is dealt out in turn. The rest is cut into
    /// stretches, which keeps most sweeps on one GPU.
    pub fn benchmarks(self, contents: &Contents) -> Vec<&String> {
        let all = contents.workloads().sorted_by_key(|it| !it.has_parts()).flat_map(|it| it.benchmarks());
        let (shared, dear): (Vec<_>, Vec<_>) = all.partition(|(_, process)| *process == Process::Shared);
        let dear = dear.into_iter().map(|(name, _)| name);
        // From the last shard backwards, since the first ones have the longer stretches.
        let dealt = dear.skip(self.count - self.index).step_by(self.count);
        let end = |index: usize| (index * shared.len()).div_ceil(self.count);
        shared[end(self.index - 1)..end(self.index)].iter().map(|(name, _)| *name).chain(dealt).collect_vec()
    }

    /// "shard 2 of 3".
    pub fn title(self) -> String {
        format!("shard {} of {}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split('/').map(|number| number.trim().parse()).collect_tuple() {
            Some((Ok(index), Ok(count))) if 1 <= index && index <= count && count <= MOST_SHARDS => {
                Ok(Self { index, count })
            }
            _ => Err(format!(
                "`{text}` is not a shard; write it like 2/4, counting from 1, with at most {MOST_SHARDS} in all"
            )),
        }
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

    use super::*;
    use crate::bundle::Library;

    #[test]
    fn shards_count_from_one() {
        assert_eq!("2/4".parse(), Ok(Shard { index: 2, count: 4 }));
        for text in ["0/4", "5/4", "1/0", "1", "1/2/3", "-1/2", "1/1001", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_benchmark_is_in_one_shard_and_the_shards_are_even(
            processes in prop::collection::vec(prop::sample::select(vec![Process::Shared, Process::Own]), 1..40),
            count in 1..12usize,
        ) {
            let benchmarks = (processes.iter().enumerate()).map(|(at, it)| (format!("{at:02}"), *it)).collect();
            let libraries = vec![Library { benchmarks, ..Library::default() }];
            let contents = Contents { libraries, ..Contents::default() };
            let shards = Shard { index: 1, count }.siblings().map(|it| it.benchmarks(&contents)).collect_vec();
            prop_assert!(shards.iter().flatten().copied().sorted().eq(contents.libraries[0].benchmarks.keys()));
            let (least, most) = shards.iter().map(Vec::len).minmax().into_option().unwrap();
            prop_assert!(most - least <= 2);
        }
    }
}
