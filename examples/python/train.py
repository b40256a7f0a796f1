"""A few steps of training a convolutional net."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(16, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 128, 3, stride=2)).cuda()
images = torch.randn(32, 16, 96, 96, device="cuda")
optimiser = torch.optim.SGD(net.parameters(), lr=1e-3)
for _ in range(30):
    loss = net(images).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"loss {loss.item():.2f}")
