//! The worker process: answers requests about its cells until its parent is done with it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use cuda_shim::Fault;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::protocol::{Identity, OutputDigest, Request};
use crate::{Placement, Prober};

/// Serves requests over the socket on standard input. The cell's code keeps standard output.
pub fn serve(libraries: &[PathBuf], cpu: usize) -> io::Result<()> {
    // However the parent ends, no worker may stay behind with a kernel on the GPU.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut cells = Vec::from_iter(libraries.iter().map(|library| (Prober::load(library), 0)));
    let mut placement = Placement::new(cpu)?;

    for line in BufReader::new(&socket).lines() {
        let (cell, request): (usize, Request) = serde_json::from_str(&line?)?;
        let (loaded, outputs) = &mut cells[cell];
        placement.pin(matches!(request, Request::Turn(_)))?;
        match (request, &mut *loaded) {
            (Request::Load(library), _) => {
                *loaded = Prober::load(&library);
                Ok(())
            }
            (_, Err(fault)) => reply(&socket, Err::<(), _>(fault.clone())),
            (Request::List, Ok(prober)) => reply(&socket, Ok(prober.benchmarks())),
            (Request::Open(name), Ok(prober)) => {
                reply(&socket, prober.open(&name).inspect(|open| *outputs = open.outputs))
            }
            (Request::Turn(turn), Ok(prober)) => reply(&socket, prober.cell.take_turn(&turn)),
            (Request::Check, Ok(prober)) => reply(&socket, check(prober, *outputs)),
            (Request::SaveOutput { index, path }, Ok(prober)) => {
                reply(&socket, save_output(prober, index, &path))
            }
            (Request::Launches, Ok(prober)) => reply(&socket, prober.cell.launches()),
            (Request::Close, Ok(prober)) => reply(&socket, close(prober)),
        }?;
    }
    Ok(())
}

fn reply(mut socket: &UnixStream, answer: Result<impl Serialize, Fault>) -> io::Result<()> {
    let mut line = serde_json::to_vec(&answer)?;
    line.push(b'\n');
    socket.write_all(&line)
}

fn check(prober: &mut Prober, outputs: u32) -> Result<Vec<OutputDigest>, Fault> {
    prober.cell.verify()?;
    let digest = |index| {
        let (output, bytes) = prober.cell.read_output(index)?;
        Ok(OutputDigest { output, digest: xxh3_64(bytes) })
    };
    (0..outputs).map(digest).collect()
}

fn save_output(prober: &mut Prober, index: u32, path: &Path) -> Result<(), Fault> {
    let (_, bytes) = prober.cell.read_output(index)?;
    std::fs::write(path, bytes)
        .map_err(|error| Fault::failed(format!("cannot write {}: {error}", path.display())))
}

fn close(prober: &mut Prober) -> Result<Identity, Fault> {
    prober.cell.close()?;
    Ok(Identity { build: prober.cell.build(), runtime: prober.cell.runtime()? })
}
