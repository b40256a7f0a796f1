//! Occupancy agrees with the calculator that NVIDIA ships in `cuda_occupancy.h`.

use std::process::Command;

use itertools::{Itertools, iproduct};
use judge::testing::{multiprocessor, occupancy};
use model::code::Figures;

use super::building::{host_compiler, succeed, toolkit};

/// Prints the blocks that fit, for each line of cases.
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

#[test]
fn every_known_gpu_agrees_with_nvidias_calculator() {
    let (toolkit, folder) = (toolkit("13.0"), tempfile::tempdir().unwrap());
    let [source, program, input] =
        ["calculator.cpp", "calculator", "cases"].map(|name| folder.path().join(name));
    std::fs::write(&source, CALCULATOR).unwrap();
    let mut nvcc = toolkit.command("nvcc");
    nvcc.arg("-ccbin").arg(host_compiler());
    succeed(nvcc.args(["-cudart=none", "--no-device-link"]).arg(&source).arg("-o").arg(&program));

    let gpus = (0..200).filter_map(|sm| Some((sm, multiprocessor(sm)?)));
    let cases = iproduct!(gpus, [8, 33, 41, 72, 170, 255], [1, 96, 256, 1024], [0, 3000, 20_000], [0, 9001])
        .collect_vec();
    let mut lines = cases.iter().map(|((sm, most), registers, threads, shared, dynamic)| {
        format!("{sm} {} {} {registers} {threads} {shared} {dynamic}", most.warps, most.shared_bytes)
    });
    std::fs::write(&input, lines.join("\n")).unwrap();
    let answers = succeed(Command::new(&program).stdin(std::fs::File::open(&input).unwrap()));
    for (case @ ((sm, _), registers, threads, shared, dynamic), blocks) in
        cases.into_iter().zip_eq(answers.lines())
    {
        let reserve = if sm >= 90 && shared > 0 { 1024 } else { 0 };
        let kernel = Figures { registers, shared_bytes: shared + reserve, ..Figures::default() };
        let warps = occupancy(sm, &kernel, threads, dynamic).unwrap().warps;
        assert_eq!((warps / threads.div_ceil(32)).to_string(), blocks, "{case:?}");
    }
}
