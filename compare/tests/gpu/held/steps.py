"""Trains a small net whose steps are bound by the host. Variables plant a slowdown in each step."""

import os
import time

import torch
from torch import nn

# The share by which each step takes longer on the host.
HOST_SHARE = float(os.environ.get("HOST_SHARE", "0"))
# The share by which the operator `planted` takes longer on the GPU.
OPERATOR_SHARE = float(os.environ.get("OPERATOR_SHARE", "0"))
PLANTED_CYCLES = 100_000

torch.manual_seed(0)
net = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(512, 512), nn.GELU()))).cuda()
batch = torch.randn(256, 512, device="cuda")
for step in range(60):
    began = time.perf_counter()
    loss = net(batch).square().mean()
    net.zero_grad()
    loss.backward()
    # An optimiser of PyTorch's would take seconds to import its compiler, in the run's turn.
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.add_(parameter.grad, alpha=-1e-3)
    with torch.profiler.record_function("planted"):
        torch.cuda._sleep(int(PLANTED_CYCLES * (1 + OPERATOR_SHARE)))
    # The first step is mostly first uses, so a share of it would be no share of the steps.
    if step > 0:
        end = began + (time.perf_counter() - began) * (1 + HOST_SHARE)
        while time.perf_counter() < end:
            pass
print(f"loss {loss.item():.2f}")
