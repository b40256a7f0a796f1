app:
	nvcc -shared -Xcompiler -fPIC -cudart shared work.cu -o libwork.so
	$(CXX) main.cpp -L. -lwork -o app
