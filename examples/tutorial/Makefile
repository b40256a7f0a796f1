ARCHITECTURES = -gencode arch=compute_70,code=sm_70
ARCHITECTURES += -gencode arch=compute_90,code=sm_90 -gencode arch=compute_90,code=compute_90

forecast: forecast.cu kernels.cuh
	nvcc -O2 $(ARCHITECTURES) -o $@ forecast.cu
