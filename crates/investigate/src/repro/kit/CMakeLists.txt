# Builds one side, for a debugger or a profiler. run.sh builds and compares both, without CMake.
#
#   cmake -B after -DSIDE=after -DCMAKE_CUDA_COMPILER=/path/to/nvcc && cmake --build after
cmake_minimum_required(VERSION 3.18)
project(repro LANGUAGES CUDA)

set(SIDE after CACHE STRING "before or after")
set(RUNTIME "" CACHE FILEPATH "A libcudart.so file to link in place of the toolkit's own")

@SETTINGS@
# The flags name the architecture, and the device linker needs them too.
string(APPEND CMAKE_CUDA_FLAGS " ${flags}")
set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
set_target_properties(repro PROPERTIES
  CUDA_ARCHITECTURES OFF
  CUDA_SEPARABLE_COMPILATION ${separable})

if(RUNTIME)
  set_target_properties(repro PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(repro PRIVATE cudadevrt "${RUNTIME}")
elseif(swapped_runtime)
  message(FATAL_ERROR "Set RUNTIME to the libcudart.so file of CUDA ${swapped_runtime}")
endif()
