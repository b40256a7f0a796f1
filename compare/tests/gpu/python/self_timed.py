"""Times an autotuned Triton kernel inside its own `record_function`. With SLOW, it does more work."""

import os

import torch
import triton
import triton.language as tl

SIZE = 1 << 24


@triton.autotune(configs=[triton.Config({"BLOCK": block}) for block in (512, 1024, 2048)], key=["size"])
@triton.jit
def double(source: tl.tensor, target: tl.tensor, size: int, BLOCK: tl.constexpr) -> None:  # noqa: N803
    """Writes twice each value."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, 2 * tl.load(source + offsets, offsets < size), offsets < size)


def main() -> None:
    """Prints a result, and the time that it took."""
    source = torch.ones(SIZE, device="cuda")
    target = torch.empty_like(source)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.profiler.record_function("step"):
        start.record()
        for _ in range(600 if "SLOW" in os.environ else 500):
            double[lambda meta: (triton.cdiv(SIZE, meta["BLOCK"]),)](source, target, SIZE)
        end.record()
        end.synchronize()
        print(f"took {start.elapsed_time(end):.2f} ms")
    print(f"sum {target.sum().item()}")


main()
