app: main.cu librelax.so
	nvcc -o app main.cu -L. -lrelax
librelax.so: relax.cu
	nvcc -arch=sm_90 -shared -Xcompiler -fPIC -o $@ relax.cu
