//! Feeds the capturing side what a captured process might say.
#![no_main]
#![allow(dead_code)]

#[path = "../crates/measure/src/replay/capture/link.rs"]
mod link;
#[path = "../crates/measure/src/replay/capture/reach.rs"]
mod reach;

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

/// The most memory that is followed for one input.
const MOST_BYTES: u64 = 1 << 20;

/// Acts as the side that captures a kernel launch, on fuzzed messages from the traced process. It
/// receives one launch, follows its pointers, and looks for changes in each allocation, none of
/// which may panic.
fn receive_launch(link: &mut link::Link) -> anyhow::Result<()> {
    link.offer()?;
    let particulars = link.particulars()?;
    reach::follow(link, &[particulars.arguments], MOST_BYTES, |_, before| {
        // No kernel runs here, so the reversed bytes stand in for what one would have written.
        let after: Vec<u8> = before.iter().rev().copied().collect();
        reach::changes(before, &after);
        Ok(())
    })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    // Nobody reads the questions, so they must not wait for room.
    ours.set_nonblocking(true).unwrap();
    theirs.write_all(bytes).unwrap();
    theirs.shutdown(Shutdown::Write).unwrap();
    let _ = receive_launch(&mut link::Link::new(ours));
});
