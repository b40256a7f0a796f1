ifneq ($(wildcard /usr/bin/nvcc),)
ROOT ?= /usr
else
ROOT ?= /usr/local/cuda
endif
app: k.cu
	g++ -I$(ROOT)/include -include cuda_runtime.h -fsyntax-only -x c++ /dev/null
	$(ROOT)/bin/nvcc -I$(ROOT)/include k.cu -o app
