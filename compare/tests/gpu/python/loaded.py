"""Trains a net on data from two other processes, which start before the script uses the GPU."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
batches = iter(DataLoader(TensorDataset(torch.randn(640, 8, 64, 64)), batch_size=16, num_workers=2))
net = nn.Sequential(nn.Conv2d(8, 256, 3), nn.GELU(), nn.Conv2d(256, 256, 3), nn.GELU()).cuda()
for (images,) in batches:
    batch = images.cuda()
    for _ in range(3):
        loss = net(batch).square().mean()
        loss.backward()
print(f"loss {loss.item():.2f}")
