//! One launch of a kernel, with all the memory that it reaches as it was before and after.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use machine_code::Cubin;
use model::code::names;

use super::link::{self, LaunchSize, Link, Offer, Particulars};
use super::reach::{self, Memory};
use super::request::CaptureRequest;
use super::store::{CaptureStore, StoredFile};

/// The most memory that is saved of one launch.
const MOST_BYTES: u64 = 4_000_000_000;
/// The replayer has room for so many blocks, with their parts to restore.
const MOST_BLOCKS: usize = 20_000;

/// A launch that has been saved, so that it can be replayed.
pub struct Capture {
    /// The store that holds its files.
    pub store: Arc<CaptureStore>,
    /// The kernel as it ran.
    pub code: KernelVersion,
    pub(crate) size: LaunchSize,
    /// The cluster's three sides, whether the launch is cooperative, and its carve-out.
    pub(crate) attributes: [u64; 5],
    /// The bytes of the kernel's arguments.
    pub arguments: StoredFile,
    pub(crate) blocks: Vec<Block>,
}

/// A piece of the GPU's memory: an allocation, or a variable of the kernel's module.
pub struct Block {
    /// Its addresses in the process that was captured.
    pub place: Range<u64>,
    /// For a variable, its readable name. Each version of the kernel has its own, elsewhere.
    pub variable: Option<String>,
    /// What it held before the launch.
    pub before: StoredFile,
    /// What it held after the launch.
    pub after: StoredFile,
    /// A few ranges of offsets that hold every byte that the launch changed.
    pub changes: Vec<Range<usize>>,
}

/// One version of a kernel.
#[derive(Clone)]
pub struct KernelVersion {
    pub cubin: StoredFile,
    pub symbol: String,
    /// A digest of its instructions.
    pub digest: String,
    /// The symbol of each of the cubin's variables, by its readable name.
    pub variables: BTreeMap<String, String>,
}

impl KernelVersion {
    /// Saves a cubin in the store, as a version of the `kernel` with this readable name. It fails
    /// if the cubin lacks that kernel. A captured launch can then be replayed with this machine
    /// code.
    pub fn new(cubin: &Cubin, kernel: &str, store: &CaptureStore) -> Result<Self> {
        let entry = cubin
            .entry(kernel)
            .context("its machine code was not found")?;
        Ok(Self {
            cubin: store.put(&cubin.bytes)?,
            symbol: entry.symbol.clone(),
            digest: entry.digest.clone(),
            variables: cubin.variables.clone(),
        })
    }
}

impl Capture {
    /// Saves a kernel launch that a traced process is holding back for `request`, with its memory
    /// before and after, so that it can be replayed. The process must have been told that the
    /// launch is wanted. Whatever comes of it, the process is told to go on, both before and after
    /// the launch.
    pub(super) fn take(
        link: &mut Link,
        offer: &Offer,
        request: &CaptureRequest,
        store: &Arc<CaptureStore>,
    ) -> Result<Self> {
        let particulars = link.particulars()?;
        let with_input = Self::save_input(link, offer, particulars, request, store);
        link.go_on()?;
        let launch_status = link.word()?;
        let whole = with_input.and_then(|capture| capture.save_output(link, launch_status));
        link.go_on()?;
        whole
    }

    /// Saves the code of a launch that is about to run, and if `request` asks for it, its arguments
    /// and all the memory that it can reach. A replay starts from these.
    fn save_input(
        link: &mut Link,
        offer: &Offer,
        particulars: Particulars,
        request: &CaptureRequest,
        store: &Arc<CaptureStore>,
    ) -> Result<Self> {
        link::check(particulars.status)?;
        ensure!(
            !particulars.cubin.is_empty(),
            "its machine code was not seen being loaded"
        );
        let cubin = Cubin::parse(particulars.cubin)?;
        let code = KernelVersion::new(&cubin, &names::readable(&offer.symbol), store)?;
        let mut arguments = Vec::new();
        let mut blocks = Vec::new();
        if request.saves_memory {
            arguments = particulars.arguments;
            blocks = save_reachable_memory(link, &code, &arguments, store)?;
        }
        Ok(Self {
            store: store.clone(),
            code,
            size: offer.size,
            attributes: particulars.attributes,
            arguments: store.put(&arguments)?,
            blocks,
        })
    }

    /// Saves what each block of GPU memory holds after the launch, which ended with the driver's
    /// `launch_status`. A replay checks its output against that, and restores the changed ranges
    /// between launches.
    fn save_output(mut self, link: &mut Link, launch_status: u64) -> Result<Self> {
        link::check(launch_status).context("the launch failed")?;
        for block in &mut self.blocks {
            let after = link.read(&block.place)?;
            block.after = self.store.put(&after)?;
            if block.after != block.before {
                block.changes = reach::changes(&self.store.get(&block.before)?, &after);
            }
        }
        Ok(self)
    }

    /// Whether the launch left all memory as it was.
    pub(super) fn is_idle(&self) -> bool {
        self.blocks.iter().all(|block| block.changes.is_empty())
    }

    /// The blocks that are not variables, and so must lie at their old addresses in a replay.
    pub(crate) fn allocations(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.variable.is_none())
    }

    /// The files of the launch's input: its memory as it was before, and its arguments.
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.blocks
            .iter()
            .map(|block| &block.before)
            .chain([&self.arguments])
    }
}

/// Saves the variables of a kernel's module, and every allocation that they or the kernel's
/// `arguments` lead to, as they are before the launch. A replay needs all of it to run the kernel
/// without its program.
fn save_reachable_memory(
    link: &mut Link,
    code: &KernelVersion,
    arguments: &[u8],
    store: &CaptureStore,
) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    let mut roots = vec![arguments.to_vec()];
    let mut bytes_left = MOST_BYTES;
    for (name, symbol) in &code.variables {
        let place = link.variable(symbol)?;
        bytes_left = bytes_left
            .checked_sub(place.end - place.start)
            .context("its variables are too large")?;
        if !place.is_empty() {
            let bytes = link.read(&place)?;
            add_block(&mut blocks, place, Some(name.clone()), &bytes, store)?;
            roots.push(bytes);
        }
    }
    reach::follow(link, &roots, bytes_left, |place, bytes| {
        add_block(&mut blocks, place, None, bytes, store)
    })?;
    Ok(blocks)
}

/// Saves the `bytes` that lie at `place` before a launch, and adds their block to `blocks`. It
/// fails if the replayer would have no room for another block.
fn add_block(
    blocks: &mut Vec<Block>,
    place: Range<u64>,
    variable: Option<String>,
    bytes: &[u8],
    store: &CaptureStore,
) -> Result<()> {
    ensure!(
        blocks.len() < MOST_BLOCKS,
        "it reaches over {MOST_BLOCKS} allocations"
    );
    blocks.push(Block {
        place,
        variable,
        before: store.put(bytes)?,
        after: StoredFile::default(),
        changes: Vec::new(),
    });
    Ok(())
}
