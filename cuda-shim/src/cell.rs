//! Loads a cell's library, and calls it through a safe interface.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use model::bundle::Process;
use model::result::Launch;

use crate::bindings as abi;
use crate::values::{
    Benchmark, Build, ElementKind, Fault, FaultKind, Metric, Opened, Output, Runtime, Sample, Turn,
};

/// Work that Rust issues on the cell's stream. It returns 0, or a CUDA error code.
pub type ForeignWork = Box<dyn FnMut(*mut c_void) -> i32>;

/// The one function that a cell must export. It returns the cell's table of functions.
type EntryPoint = unsafe extern "C" fn() -> *const abi::cuda_compare_cell;

/// A loaded cell, of which one benchmark is open at a time. It holds raw pointers, so it stays on
/// its thread, as the ABI asks.
pub struct Cell {
    table: &'static abi::cuda_compare_cell,
    /// The work of the open benchmark, if that is issued from Rust. The second box gives the
    /// library a thin pointer that stays put.
    foreign: Option<Box<ForeignWork>>,
}

impl Cell {
    /// Loads a cell, which runs its code. It is never unloaded, because the CUDA runtime cannot be.
    pub fn load(path: &Path) -> Result<Self, Fault> {
        // A bare file name would be looked up on the library path.
        let path = std::path::absolute(path).map_err(Fault::failed)?;
        // SAFETY: a cell is code that the user asked to run.
        let library = unsafe { libloading::Library::new(&path) }.map_err(load_fault)?;
        let library = Box::leak(Box::new(library));
        // SAFETY: this is the entry point's signature in every version of the ABI.
        let table = unsafe {
            let entry_point = library
                .get::<EntryPoint>(b"cuda_compare_entry")
                .map_err(load_fault)?;
            entry_point()
        };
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
        let table = unsafe { &*table };
        Ok(Self {
            table,
            foreign: None,
        })
    }

    /// What the cell's library records of how it was built. That lets a caller check that it is
    /// timing the compiler and flags that it meant to.
    pub fn build(&self) -> Build {
        let build = &self.table.build;
        let flags = hex::decode(copy_string(build.flags_hex)).unwrap_or_default();
        Build {
            compiler: build.compiler,
            flags: String::from_utf8_lossy(&flags).into_owned(),
            host_compiler: copy_string(build.host_compiler),
        }
    }

    /// Lists the cell's benchmarks, which needs no GPU.
    pub fn benchmarks(&self) -> Result<Vec<Benchmark>, Fault> {
        let describe = required(self.table.describe)?;
        let mut benchmarks = Vec::new();
        for index in 0.. {
            let mut description = MaybeUninit::uninit();
            // SAFETY: `describe` checks the index, and is given a place for its answer.
            let exists = unsafe { describe(index, description.as_mut_ptr()) } != 0;
            if !exists {
                break;
            }
            // SAFETY: `describe` fills the struct whenever it returns non-zero.
            let description = unsafe { description.assume_init() };
            let process = match description.process {
                abi::CUDA_COMPARE_SHARED_PROCESS => Process::Shared,
                abi::CUDA_COMPARE_FIRST_USE => Process::FirstUse,
                _ => Process::Own,
            };
            benchmarks.push(Benchmark {
                name: copy_string(description.name),
                process,
            });
        }
        Ok(benchmarks)
    }

    /// Runs the set-up of the benchmark at this index in [`Self::benchmarks`].
    pub fn open(&mut self, index: u32) -> Result<Opened, Fault> {
        let open = required(self.table.open)?;
        // SAFETY: `open` checks the index, and is given a place for its answer.
        let opened = self.call_for_answer(|opened| unsafe { open(index, opened) })?;
        Ok(opened_from(opened))
    }

    /// Opens a benchmark whose work is issued from Rust and timed by the cell. So a launch through
    /// the driver alone is measured by the same timers as the cell's own launches.
    pub fn open_foreign(&mut self, work: ForeignWork) -> Result<Opened, Fault> {
        let open = required(self.table.open_foreign)?;
        // The library may still point to the work of the last such benchmark.
        self.close()?;
        let work: &mut ForeignWork = self.foreign.insert(Box::new(work));
        let user = std::ptr::from_mut(work).cast();
        let opened = self.call_for_answer(|opened| {
            // SAFETY: `user` is what `issue_foreign_work` expects.
            unsafe { open(Some(issue_foreign_work), user, opened) }
        })?;
        Ok(opened_from(opened))
    }

    /// Times one batch of calls of the open benchmark's work, which is one sample for a comparison.
    /// A metric that the cell could not measure is left out of the sample.
    pub fn take_turn(&mut self, turn: &Turn) -> Result<Sample, Fault> {
        let take_turn = required(self.table.take_turn)?;
        let mut metric_bits = 0;
        for metric in &turn.metrics {
            metric_bits |= metric.bit();
        }
        let asked = abi::cuda_compare_turn {
            metrics: metric_bits,
            batch: turn.batch,
            warm_up: turn.warm_up.into(),
        };
        // SAFETY: both pointers are valid for the call.
        let sample = self.call_for_answer(|sample| unsafe { take_turn(&asked, sample) })?;
        let values = turn
            .metrics
            .iter()
            .map(|&metric| (metric, sample.values[metric as usize]));
        Ok(values.filter(|(_, value)| value.is_finite()).collect())
    }

    /// Describes a buffer that the open benchmark marked as its output, and returns a copy of what
    /// it holds now, to be compared with the baseline's.
    pub fn read_output(&mut self, index: u32) -> Result<(Output, &[u8]), Fault> {
        let read_output = required(self.table.read_output)?;
        // SAFETY: `read_output` checks the index, and is given a place for its answer.
        let raw = self.call_for_answer(|output| unsafe { read_output(index, output) })?;
        let length = raw.elements as usize * raw.element_bytes as usize;
        let bytes = if length == 0 {
            &[]
        } else {
            // SAFETY: the copy is this long, and holds until the next call, which the borrow
            // forbids.
            unsafe { std::slice::from_raw_parts(raw.data.cast(), length) }
        };
        Ok((output_from(&raw), bytes))
    }

    /// The kernels that the open benchmark's work launches, if the driver can tell, so that a
    /// change in its time can be set beside their code. Finding them may spoil the benchmark's
    /// state, so only closing may follow.
    pub fn launches(&mut self) -> Result<Vec<Launch>, Fault> {
        let launches = required(self.table.launches)?;
        let mut count = 0;
        // SAFETY: `launches` is given a place for each part of its answer.
        let first = self.call_for_answer(|first| unsafe { launches(first, &mut count) })?;
        let mut all = Vec::with_capacity(count as usize);
        for index in 0..count as usize {
            // SAFETY: the cell holds `count` of them until the next call.
            let launch = unsafe { first.add(index).read() };
            all.push(Launch {
                kernel: copy_string(launch.kernel),
                threads: launch.threads,
                dynamic_shared_bytes: launch.dynamic_shared_bytes,
            });
        }
        Ok(all)
    }

    /// Runs the open benchmark's own checks of its output.
    pub fn verify(&mut self) -> Result<(), Fault> {
        let verify = required(self.table.verify)?;
        // SAFETY: the function takes no arguments, and is valid in any state.
        self.check_status(unsafe { verify() })
    }

    /// Closes the open benchmark, if there is one.
    pub fn close(&mut self) -> Result<(), Fault> {
        let close = required(self.table.close)?;
        // SAFETY: the function takes no arguments, and is valid in any state.
        let status = unsafe { close() };
        self.foreign = None;
        self.check_status(status)
    }

    /// The CUDA runtime that the cell really uses in this process. The loader may have found
    /// another than the one that was linked, and the times would then not be this toolkit's.
    pub fn runtime(&mut self) -> Result<Runtime, Fault> {
        let runtime = required(self.table.runtime)?;
        // SAFETY: `runtime` is given a place for its answer.
        let loaded = self.call_for_answer(|loaded| unsafe { runtime(loaded) })?;
        Ok(Runtime {
            number: loaded.version,
            path: copy_string(loaded.path).into(),
        })
    }

    /// Calls a function of the ABI that writes its answer through a pointer and returns a status.
    fn call_for_answer<T>(&self, call: impl FnOnce(*mut T) -> u32) -> Result<T, Fault> {
        let mut answer = MaybeUninit::uninit();
        self.check_status(call(answer.as_mut_ptr()))?;
        // SAFETY: the ABI's functions fill their answer whenever they return OK.
        Ok(unsafe { answer.assume_init() })
    }

    /// Turns any status but OK into a fault, with the cell's message for it.
    fn check_status(&self, status: u32) -> Result<(), Fault> {
        let kind = match status {
            abi::CUDA_COMPARE_OK => return Ok(()),
            abi::CUDA_COMPARE_SKIPPED => FaultKind::Skipped,
            abi::CUDA_COMPARE_WRONG => FaultKind::Wrong,
            abi::CUDA_COMPARE_GATE_TIMED_OUT => FaultKind::BlockerTimedOut,
            abi::CUDA_COMPARE_NO_ROOM => FaultKind::NoRoom,
            _ => FaultKind::Failed,
        };
        let message = required(self.table.message)?;
        // SAFETY: the function takes no arguments, and is valid in any state.
        let message = copy_string(unsafe { message() });
        Err(Fault { kind, message })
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

/// The callback through which a cell issues one call of work that is written in Rust.
extern "C" fn issue_foreign_work(user: *mut c_void, stream: *mut c_void) -> i32 {
    // SAFETY: `user` is the box in `Cell::foreign`, which is kept until its benchmark has closed.
    let work = unsafe { &mut *user.cast::<ForeignWork>() };
    work(stream)
}

/// Copies a string that the cell has just handed out.
fn copy_string(pointer: *const c_char) -> String {
    // SAFETY: the ABI's strings are never null, end in NUL, and hold until the next call.
    let string = unsafe { CStr::from_ptr(pointer) };
    string.to_string_lossy().into_owned()
}

/// A function from the cell's table, or a fault if the table has a null pointer in its place.
fn required<F>(function: Option<F>) -> Result<F, Fault> {
    function
        .ok_or_else(|| Fault::failed("the cell's table of functions is incomplete; build it again"))
}

/// The fault for a library that the loader refuses. The loader's own words are in the error's
/// source.
fn load_fault(error: libloading::Error) -> Fault {
    let cause = std::error::Error::source(&error).unwrap_or(&error);
    Fault::failed(format!("cannot load the cell: {cause}"))
}

/// Converts the C ABI's description of a buffer that a benchmark marked for comparison with the
/// baseline's.
fn output_from(raw: &abi::cuda_compare_output) -> Output {
    let kind = match raw.kind {
        abi::CUDA_COMPARE_SIGNED => ElementKind::Signed,
        abi::CUDA_COMPARE_FLOAT => ElementKind::Float,
        abi::CUDA_COMPARE_BFLOAT => ElementKind::BFloat,
        _ => ElementKind::Unsigned,
    };
    // A negative tolerance means that the benchmark chose none.
    let has_tolerance = raw.relative_tolerance >= 0.0;
    Output {
        name: copy_string(raw.name),
        kind,
        element_bytes: raw.element_bytes,
        elements: raw.elements,
        tolerance: has_tolerance.then_some((raw.relative_tolerance, raw.absolute_tolerance)),
    }
}

/// Converts the ABI's description of an open benchmark, in which an amount of 0 means "not given".
fn opened_from(opened: abi::cuda_compare_opened) -> Opened {
    let given = |amount: f64| (amount > 0.0).then_some(amount);
    Opened {
        metrics: Metric::ALL
            .into_iter()
            .filter(|metric| opened.metrics & metric.bit() != 0)
            .collect(),
        largest_batch: opened.largest_batch,
        outputs: opened.outputs,
        operations: opened.operations,
        gpu_steps: given(opened.gpu_steps),
        bytes: given(opened.bytes),
        items: given(opened.items),
    }
}
