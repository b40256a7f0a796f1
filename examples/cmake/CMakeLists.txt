cmake_minimum_required(VERSION 3.18)
project(solver LANGUAGES CXX CUDA)

# cuda-compare replaces this with the cell's architecture.
set(CMAKE_CUDA_ARCHITECTURES 75)

add_library(physics STATIC kernels.cu limiter.cu)
set_target_properties(physics PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)

add_executable(solver main.cpp)
target_link_libraries(solver PRIVATE physics)
