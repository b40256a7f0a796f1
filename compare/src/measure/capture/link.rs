//! The messages between a process that is being captured and this one. `cuda-shim/tracer/capture.c` is the
//! other end. Numbers are words of 64 bits, and bytes follow their length.

use std::io::{BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};

use super::reach::{Allocation, Memory};

const GO_ON: u64 = 0;
const RANGES: u64 = 1;
const READ: u64 = 2;
const VARIABLE: u64 = 3;
const NO_SUCH_CALL: u64 = 500;
const GONE: &str = "the program ended while it was being captured";

pub struct Link(BufReader<UnixStream>);

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Launch,
    /// A graph with this kernel is about to run. If it is wanted, each node is offered again in its turn.
    GraphAhead,
    InGraph,
    /// The process ends, since it has run a graph in pieces.
    GraphSpoilt,
    /// A graph that cannot be taken apart is about to run.
    ClosedGraph,
}

pub struct Offer {
    pub moment: Moment,
    pub symbol: String,
    /// The grid, the block, and the bytes of dynamic shared memory.
    pub size: [u32; 7],
    /// Whether it lies in the part of the run that is measured.
    pub counts: bool,
}

/// What comes with a launch that is taken.
pub struct Particulars {
    pub status: u64,
    /// The cluster's sides, whether it is cooperative, and the carve-out.
    pub attributes: [u64; 5],
    pub arguments: Vec<u8>,
    pub cubin: Vec<u8>,
}

pub fn check(status: u64) -> Result<()> {
    ensure!(status != NO_SUCH_CALL, "capturing needs a driver for CUDA 12.4 or later");
    ensure!(status == 0, "the driver reported error {status}");
    Ok(())
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn word(&mut self) -> Result<u64> {
        let mut word = [0; 8];
        self.0.read_exact(&mut word).ok().context(GONE)?;
        Ok(u64::from_le_bytes(word))
    }

    fn exactly(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize).context("this machine has too little memory for it")?;
        ensure!(self.0.by_ref().take(length).read_to_end(&mut bytes).ok() == Some(length as usize), GONE);
        Ok(bytes)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let length = self.word()?;
        self.exactly(length)
    }

    fn send(&mut self, words: &[u64], bytes: &[u8]) -> Result<()> {
        let message: Vec<u8> =
            words.iter().flat_map(|it| it.to_le_bytes()).chain(bytes.iter().copied()).collect();
        self.0.get_mut().write_all(&message).ok().context(GONE)
    }

    pub fn offer(&mut self) -> Result<Offer> {
        let moment = match self.word()? {
            1 => Moment::Launch,
            2 => Moment::GraphAhead,
            3 => Moment::InGraph,
            4 => Moment::GraphSpoilt,
            5 => Moment::ClosedGraph,
            other => bail!("there is no message {other}"),
        };
        let (symbol, size) = (String::from_utf8_lossy(&self.bytes()?).into_owned(), self.bytes()?);
        let size: Vec<u32> = size.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect();
        Ok(Offer { moment, symbol, size: size[..].try_into()?, counts: self.word()? != 0 })
    }

    pub fn answer(&mut self, is_taken: bool) -> Result<()> {
        self.send(&[is_taken.into()], &[])
    }

    pub fn particulars(&mut self) -> Result<Particulars> {
        let status = self.word()?;
        let attributes = [self.word()?, self.word()?, self.word()?, self.word()?, self.word()?];
        Ok(Particulars { status, attributes, arguments: self.bytes()?, cubin: self.bytes()? })
    }

    /// Empty if the driver does not know it.
    pub fn variable(&mut self, symbol: &str) -> Result<Range<u64>> {
        self.send(&[VARIABLE, symbol.len() as u64], symbol.as_bytes())?;
        let start = self.word()?;
        Ok(start..start.saturating_add(self.word()?))
    }

    /// Ends the questions: before a launch, and again after it and its status.
    pub fn go_on(&mut self) -> Result<()> {
        self.send(&[GO_ON], &[])
    }
}

impl Memory for Link {
    fn allocations(&mut self, addresses: &[u64]) -> Result<Vec<Allocation>> {
        self.send(&[&[RANGES, 8 * addresses.len() as u64], addresses].concat(), &[])?;
        let mut found = Vec::new();
        while let start @ 1.. = self.word()? {
            let place = start..start.saturating_add(self.word()?);
            found.push(Allocation { place, is_mapping: self.word()? != 0 });
        }
        Ok(found)
    }

    fn read(&mut self, place: &Range<u64>) -> Result<Vec<u8>> {
        self.send(&[READ, 16, place.start, place.end - place.start], &[])?;
        let bytes = self.exactly(place.end - place.start)?;
        check(self.word()?).context("a part of its memory cannot be read").map(|()| bytes)
    }
}
