//! Occupancy agrees with the calculator that NVIDIA ships in `cuda_occupancy.h`.

use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::{Itertools, iproduct};
use judge::testing::{multiprocessor, occupancy};
use model::code::Figures;

use super::building::{host_compiler, succeed, toolkit};

/// A program that reads one case from each line, and prints how many blocks fit on a
/// multiprocessor.
const CALCULATOR: &str = r#"
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  int sm, warps, capacity, registers, threads, shared, dynamic;
  while (std::scanf("%d %d %d %d %d %d %d", &sm, &warps, &capacity, &registers, &threads, &shared, &dynamic) == 7) {
    cudaOccDeviceProp gpu;
    gpu.computeMajor = sm / 10;
    gpu.computeMinor = sm % 10;
    gpu.maxThreadsPerBlock = 1024;
    gpu.maxThreadsPerMultiprocessor = warps * 32;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.warpSize = 32;
    gpu.numSms = 1;
    gpu.sharedMemPerBlock = gpu.sharedMemPerBlockOptin = 49152;
    gpu.sharedMemPerMultiprocessor = capacity;
    gpu.reservedSharedMemPerBlock = sm >= 80 ? 1024 : 0;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.numRegs = registers;
    kernel.sharedSizeBytes = shared;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, dynamic)) return 1;
    std::printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}"#;

/// A launch of a kernel on a GPU.
#[derive(Debug)]
struct Case {
    sm: u32,
    registers: u32,
    threads: u32,
    static_shared_bytes: u32,
    dynamic_shared_bytes: u32,
}

impl Case {
    /// The line that describes this launch to the test program around NVIDIA's `cuda_occupancy.h`,
    /// whose answer cuda-compare's own occupancy is checked against.
    fn input_line(&self) -> String {
        let limits = multiprocessor(self.sm).unwrap();
        format!(
            "{} {} {} {} {} {} {}",
            self.sm,
            limits.warps,
            limits.shared_bytes,
            self.registers,
            self.threads,
            self.static_shared_bytes,
            self.dynamic_shared_bytes
        )
    }

    /// How many blocks fit on a multiprocessor, by cuda-compare's own calculation. The test checks
    /// this against NVIDIA's calculator.
    fn our_blocks(&self) -> u32 {
        // From sm_90 on, a kernel's figure for shared memory includes what the system reserves.
        let reserved_bytes = if self.sm >= 90 && self.static_shared_bytes > 0 {
            1024
        } else {
            0
        };
        let kernel = Figures {
            registers: self.registers,
            shared_bytes: self.static_shared_bytes + reserved_bytes,
            ..Figures::default()
        };
        let resident =
            occupancy(self.sm, &kernel, self.threads, self.dynamic_shared_bytes).unwrap();
        resident.warps / self.threads.div_ceil(32)
    }
}

/// A spread of launches on every GPU whose limits are known. On each, cuda-compare's occupancy is
/// checked against NVIDIA's calculator.
fn cases() -> Vec<Case> {
    let known_gpus = (0..200).filter(|&sm| multiprocessor(sm).is_some());
    let mut cases = Vec::new();
    for (sm, registers, threads, static_shared_bytes, dynamic_shared_bytes) in iproduct!(
        known_gpus,
        [8, 33, 41, 72, 170, 255],
        [1, 96, 256, 1024],
        [0, 3000, 20_000],
        [0, 9001]
    ) {
        cases.push(Case {
            sm,
            registers,
            threads,
            static_shared_bytes,
            dynamic_shared_bytes,
        });
    }
    cases
}

/// Compiles in `folder` a small program around NVIDIA's `cuda_occupancy.h`, which is the reference
/// for cuda-compare's own occupancy. Returns the path of the program.
fn build_calculator(folder: &Path) -> PathBuf {
    let source = folder.join("calculator.cpp");
    let program = folder.join("calculator");
    std::fs::write(&source, CALCULATOR).unwrap();
    let mut nvcc = toolkit("13.0").command("nvcc");
    nvcc.arg("-ccbin").arg(host_compiler());
    nvcc.args(["-cudart=none", "--no-device-link"]);
    succeed(nvcc.arg(&source).arg("-o").arg(&program));
    program
}

#[test]
fn every_known_gpu_agrees_with_nvidias_calculator() {
    let folder = tempfile::tempdir().unwrap();
    let calculator = build_calculator(folder.path());
    let cases = cases();
    let input = folder.path().join("cases");
    std::fs::write(&input, cases.iter().map(Case::input_line).join("\n")).unwrap();

    let answers = succeed(Command::new(&calculator).stdin(std::fs::File::open(&input).unwrap()));
    for (case, blocks) in cases.iter().zip_eq(answers.lines()) {
        assert_eq!(case.our_blocks().to_string(), blocks, "{case:?}");
    }
}
