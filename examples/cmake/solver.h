#pragma once

// Takes the steps on the GPU and gives the mean of the field. Exits on any CUDA error.
double solve(int steps);
