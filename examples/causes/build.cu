// Causes that belong to the whole build, and so need no particular kernel:
//   -G                    device debugging is on
//   -arch=compute_75      there is no machine code, so the driver compiles PTX
//   -ccbin=ANOTHER_G++    the host compiler differs

__global__ void scale(float* values, float factor) { values[threadIdx.x] *= factor; }
