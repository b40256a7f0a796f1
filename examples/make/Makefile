# cuda-compare overrides both of these, in its copy of the project.
NVCC = /usr/local/cuda/bin/nvcc
FLAGS = -O3 -gencode arch=compute_75,code=sm_75

histogram: histogram.o
	$(NVCC) $(FLAGS) $^ -o $@

%.o: %.cu
	$(NVCC) $(FLAGS) -c $< -o $@
