//! One launch of a kernel, with all the memory that it reaches as it was before and after.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use machine_code::Cubin;
use model::code::names;

use super::link::{self, Link, Offer, Particulars};
use super::reach::{self, Memory};
use super::shelf::{Shelf, Stored};

const MOST_BYTES: u64 = 4_000_000_000;
/// The replayer has room for so many, with their parts to restore.
const MOST_BLOCKS: usize = 20_000;

pub struct Capture {
    pub shelf: Arc<Shelf>,
    /// The kernel as it ran.
    pub code: Code,
    /// As in an offer and its particulars.
    pub size: [u32; 7],
    pub attributes: [u64; 5],
    pub arguments: Stored,
    pub blocks: Vec<Block>,
}

/// An allocation, or a variable of the kernel's module.
pub struct Block {
    pub place: Range<u64>,
    /// By its readable name. Each version of the kernel has its own, elsewhere.
    pub variable: Option<String>,
    pub before: Stored,
    pub after: Stored,
    pub changes: Vec<Range<usize>>,
}

/// One version of a kernel.
#[derive(Clone)]
pub struct Code {
    pub cubin: Stored,
    pub symbol: String,
    /// Of its instructions.
    pub digest: String,
    pub variables: BTreeMap<String, String>,
}

impl Code {
    /// `kernel` is a readable name.
    pub fn new(cubin: &Cubin, kernel: &str, shelf: &Shelf) -> Result<Self> {
        let entry = cubin.entry(kernel).context("its machine code was not found")?.clone();
        let (symbol, digest, variables) = (entry.symbol, entry.digest, cubin.variables.clone());
        Ok(Self { cubin: shelf.put(&cubin.bytes)?, symbol, digest, variables })
    }
}

impl Capture {
    /// For an offer that was taken. Whatever comes of it, the program goes on.
    pub fn take(link: &mut Link, offer: &Offer, code_only: bool, shelf: &Arc<Shelf>) -> Result<Self> {
        let mut particulars = link.particulars()?;
        particulars.arguments.retain(|_| !code_only);
        let before = Self::begin(link, offer, particulars, code_only, shelf);
        link.go_on()?;
        let launched = link::check(link.word()?).context("the launch failed");
        let whole = before.and_then(|it| launched.and_then(|()| it.finish(link)));
        link.go_on().and(whole)
    }

    fn begin(
        link: &mut Link,
        offer: &Offer,
        particulars: Particulars,
        code_only: bool,
        shelf: &Arc<Shelf>,
    ) -> Result<Self> {
        let Particulars { status, attributes, arguments, cubin } = particulars;
        link::check(status)?;
        ensure!(!cubin.is_empty(), "its machine code was not seen being loaded");
        let code = Code::new(&Cubin::parse(cubin)?, &names::readable(&offer.symbol), shelf)?;
        let (mut blocks, mut roots) = (Vec::new(), vec![arguments]);
        let mut add = |place, variable, bytes: &[u8]| {
            ensure!(blocks.len() < MOST_BLOCKS, "it reaches over {MOST_BLOCKS} allocations");
            let (after, changes) = Default::default();
            blocks.push(Block { place, variable, before: shelf.put(bytes)?, after, changes });
            Ok(())
        };
        let mut room = MOST_BYTES;
        for (name, symbol) in code.variables.iter().filter(|_| !code_only) {
            let place = link.variable(symbol)?;
            room = room.checked_sub(place.end - place.start).context("its variables are too large")?;
            if !place.is_empty() {
                roots.push(link.read(&place)?);
                add(place, Some(name.clone()), &roots[roots.len() - 1])?;
            }
        }
        reach::follow(link, &roots, room, |place, bytes| add(place, None, bytes))?;
        let arguments = shelf.put(&roots[0])?;
        Ok(Self { shelf: shelf.clone(), code, size: offer.size, attributes, arguments, blocks })
    }

    fn finish(mut self, link: &mut Link) -> Result<Self> {
        for block in &mut self.blocks {
            let after = link.read(&block.place)?;
            block.after = self.shelf.put(&after)?;
            if block.after != block.before {
                block.changes = reach::changes(&self.shelf.get(&block.before)?, &after);
            }
        }
        Ok(self)
    }

    /// Whether it left all memory as it was.
    pub fn is_idle(&self) -> bool {
        self.blocks.iter().all(|it| it.changes.is_empty())
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|it| it.variable.is_none())
    }

    /// Those of its input.
    pub fn files(&self) -> impl Iterator<Item = &Stored> {
        self.blocks.iter().map(|it| &it.before).chain([&self.arguments])
    }
}
