//! A loaded cell, behind a safe interface.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use model::bundle::Process;
use model::result::Launch;

use crate::bindings as abi;
use crate::values::*;

/// Work that Rust issues on the cell's stream. It returns 0, or a CUDA error code.
pub type ForeignWork = Box<dyn FnMut(*mut c_void) -> i32>;

/// Holds raw pointers, so it stays on its thread, as the ABI asks.
pub struct Cell {
    table: &'static abi::cuda_compare_cell,
    foreign: Option<Box<ForeignWork>>,
}

fn text(pointer: *const c_char) -> String {
    // SAFETY: the ABI's strings are never null, end in NUL, and hold until the next call.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

fn present<F>(function: Option<F>) -> Result<F, Fault> {
    function.ok_or_else(|| Fault::failed("the cell's table of functions is incomplete; build it again"))
}

impl Cell {
    /// Loads a cell, which runs its code. It is never unloaded: the CUDA runtime cannot be.
    pub fn load(path: &Path) -> Result<Self, Fault> {
        let unloadable = |error: libloading::Error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            Fault::failed(format!("cannot load the cell: {cause}"))
        };
        // A bare file name would be looked up on the library path.
        let path = std::path::absolute(path).map_err(Fault::failed)?;
        // SAFETY: a cell is code that the user asked to run.
        let library = Box::leak(Box::new(unsafe { libloading::Library::new(&path) }.map_err(unloadable)?));
        type Entry = unsafe extern "C" fn() -> *const abi::cuda_compare_cell;
        // SAFETY: this is the entry point's signature in every version of the ABI.
        let table = unsafe { library.get::<Entry>(b"cuda_compare_entry").map_err(unloadable)?() };
        // SAFETY: every version of the table starts with its number.
        let version = unsafe { table.cast::<u32>().read() };
        if version != abi::CUDA_COMPARE_ABI {
            return Err(Fault::failed(format!(
                "the cell has ABI version {version} and this program reads {}; \
                 use the cuda-compare in the cell's bundle",
                abi::CUDA_COMPARE_ABI
            )));
        }
        // SAFETY: the version matches, and the table is a static of a library that stays loaded.
        Ok(Self { table: unsafe { &*table }, foreign: None })
    }

    pub fn build(&self) -> Build {
        let build = &self.table.build;
        let flags = hex::decode(text(build.flags_hex)).unwrap_or_default();
        Build {
            compiler: build.compiler,
            flags: String::from_utf8_lossy(&flags).into_owned(),
            host_compiler: text(build.host_compiler),
        }
    }

    pub fn benchmarks(&self) -> Result<Vec<Benchmark>, Fault> {
        let describe = present(self.table.describe)?;
        let described = (0..).map_while(|index| {
            let mut found = MaybeUninit::uninit();
            // SAFETY: `describe` fills the struct whenever it returns non-zero.
            let found = unsafe { (describe(index, found.as_mut_ptr()) != 0).then(|| found.assume_init()) }?;
            let process = match found.process {
                abi::CUDA_COMPARE_SHARED_PROCESS => Process::Shared,
                abi::CUDA_COMPARE_FIRST_USE => Process::FirstUse,
                _ => Process::Own,
            };
            Some(Benchmark { name: text(found.name), process })
        });
        Ok(described.collect())
    }

    /// Runs the set-up of the benchmark at this place in [`Self::benchmarks`].
    pub fn open(&mut self, index: u32) -> Result<Opened, Fault> {
        let open = present(self.table.open)?;
        // SAFETY: `open` checks the index, and is given a place for its answer.
        self.answer(|opened| unsafe { open(index, opened) }).map(opened_from)
    }

    /// Opens a benchmark whose work is issued from Rust and timed by the cell.
    pub fn open_foreign(&mut self, work: ForeignWork) -> Result<Opened, Fault> {
        extern "C" fn issue(user: *mut c_void, stream: *mut c_void) -> i32 {
            // SAFETY: `user` is the box in `Cell::foreign`, kept until its benchmark has closed.
            (unsafe { &mut *user.cast::<ForeignWork>() })(stream)
        }
        let open = present(self.table.open_foreign)?;
        self.close()?;
        let user = std::ptr::from_mut::<ForeignWork>(self.foreign.insert(Box::new(work))).cast();
        // SAFETY: `user` is what `issue` expects.
        self.answer(|opened| unsafe { open(Some(issue), user, opened) }).map(opened_from)
    }

    pub fn take_turn(&mut self, turn: &Turn) -> Result<Sample, Fault> {
        let take_turn = present(self.table.take_turn)?;
        let metrics = turn.metrics.iter().fold(0, |set, metric| set | metric.bit());
        let asked = abi::cuda_compare_turn { metrics, batch: turn.batch, warm_up: turn.warm_up.into() };
        // SAFETY: both pointers are valid for the call.
        let sample = self.answer(|sample| unsafe { take_turn(&asked, sample) })?;
        let values = turn.metrics.iter().map(|&metric| (metric, sample.values[metric as usize]));
        Ok(values.filter(|(_, value)| value.is_finite()).collect())
    }

    /// A marked buffer, with a copy of what it holds now.
    pub fn read_output(&mut self, index: u32) -> Result<(Output, &[u8]), Fault> {
        let read_output = present(self.table.read_output)?;
        // SAFETY: `read_output` checks the index, and is given a place for its answer.
        let read = self.answer(|output| unsafe { read_output(index, output) })?;
        let output = Output {
            name: text(read.name),
            kind: match read.kind {
                abi::CUDA_COMPARE_SIGNED => ElementKind::Signed,
                abi::CUDA_COMPARE_FLOAT => ElementKind::Float,
                abi::CUDA_COMPARE_BFLOAT => ElementKind::BFloat,
                _ => ElementKind::Unsigned,
            },
            element_bytes: read.element_bytes,
            elements: read.elements,
            tolerance: (read.relative_tolerance >= 0.0)
                .then_some((read.relative_tolerance, read.absolute_tolerance)),
        };
        let bytes = match read.elements as usize * read.element_bytes as usize {
            0 => &[],
            // SAFETY: the copy is this long, and holds until the next call, which the borrow forbids.
            length => unsafe { std::slice::from_raw_parts(read.data.cast(), length) },
        };
        Ok((output, bytes))
    }

    /// The kernels that the work launches, if the driver can tell. Only closing may follow.
    pub fn launches(&mut self) -> Result<Vec<Launch>, Fault> {
        let launches = present(self.table.launches)?;
        let mut count = 0;
        // SAFETY: `launches` is given a place for each part of its answer.
        let first = self.answer(|first| unsafe { launches(first, &mut count) })?;
        let launch = |index| {
            // SAFETY: the cell holds `count` of them until the next call.
            let found = unsafe { first.add(index).read() };
            Launch {
                kernel: text(found.kernel),
                threads: found.threads,
                dynamic_shared_bytes: found.dynamic_shared_bytes,
            }
        };
        Ok((0..count as usize).map(launch).collect())
    }

    /// Runs the benchmark's own checks of its output.
    pub fn verify(&mut self) -> Result<(), Fault> {
        let verify = present(self.table.verify)?;
        // SAFETY: takes no arguments, and is valid in any state.
        self.check(unsafe { verify() })
    }

    pub fn close(&mut self) -> Result<(), Fault> {
        let close = present(self.table.close)?;
        // SAFETY: takes no arguments, and is valid in any state.
        let status = unsafe { close() };
        self.foreign = None;
        self.check(status)
    }

    pub fn runtime(&mut self) -> Result<Runtime, Fault> {
        let runtime = present(self.table.runtime)?;
        // SAFETY: `runtime` is given a place for its answer.
        let found = self.answer(|found| unsafe { runtime(found) })?;
        Ok(Runtime { number: found.version, path: text(found.path).into() })
    }

    fn answer<T>(&self, call: impl FnOnce(*mut T) -> u32) -> Result<T, Fault> {
        let mut answer = MaybeUninit::uninit();
        self.check(call(answer.as_mut_ptr()))?;
        // SAFETY: the ABI's functions fill their answer whenever they return OK.
        Ok(unsafe { answer.assume_init() })
    }

    fn check(&self, status: u32) -> Result<(), Fault> {
        let kind = match status {
            abi::CUDA_COMPARE_OK => return Ok(()),
            abi::CUDA_COMPARE_SKIPPED => FaultKind::Skipped,
            abi::CUDA_COMPARE_WRONG => FaultKind::Wrong,
            abi::CUDA_COMPARE_GATE_TIMED_OUT => FaultKind::BlockerTimedOut,
            abi::CUDA_COMPARE_NO_ROOM => FaultKind::NoRoom,
            _ => FaultKind::Failed,
        };
        let message = present(self.table.message)?;
        // SAFETY: takes no arguments, and is valid in any state.
        Err(Fault { kind, message: text(unsafe { message() }) })
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        // The library outlives this value, and must not keep a pointer into it.
        if self.foreign.is_some() {
            let _ = self.close();
        }
    }
}

fn opened_from(opened: abi::cuda_compare_opened) -> Opened {
    let given = |amount: f64| (amount > 0.0).then_some(amount);
    Opened {
        metrics: Metric::ALL.into_iter().filter(|metric| opened.metrics & metric.bit() != 0).collect(),
        largest_batch: opened.largest_batch,
        outputs: opened.outputs,
        operations: opened.operations,
        gpu_steps: given(opened.gpu_steps),
        bytes: given(opened.bytes),
        items: given(opened.items),
    }
}
