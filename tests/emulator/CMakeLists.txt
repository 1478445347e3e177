# aalstm_cuda._cuda again, from the same sources, but with the CPU for a device.
cmake_minimum_required(VERSION 3.26)
project(emulated_cuda LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(cuda ${PROJECT_SOURCE_DIR}/../../csrc/cuda)
set_source_files_properties(${cuda}/platform/device.cu ${cuda}/kernels.cu PROPERTIES LANGUAGE CXX)
include_directories(. ${cuda})
add_compile_definitions(AALSTM_EMULATED AALSTM_BUILT_FOR="the emulator")
# The kernels read arrays through wider types, as CUDA code does.
add_compile_options(-O2 -march=native -fno-strict-aliasing -Wall -Wextra -Werror)

add_library(host OBJECT ${cuda}/products/blas.cpp runtime.cpp tensor_core.cpp cublas.cpp controls.cpp)
set(objects host)
foreach(precision kFp64 kFp32 kTf32 kFp16 kBf16)
  add_library(kernels_${precision} OBJECT ${cuda}/kernels.cu)
  target_compile_definitions(kernels_${precision} PRIVATE AALSTM_PRECISION=${precision})
  list(APPEND objects kernels_${precision})
endforeach()
set_source_files_properties(cublas.cpp runtime.cpp tensor_core.cpp PROPERTIES COMPILE_OPTIONS -O3)

pybind11_add_module(_cuda NO_EXTRAS ${cuda}/bindings.cpp ${cuda}/platform/device.cu)
target_compile_definitions(_cuda PRIVATE AALSTM_DEVICE_TYPE=kCpu)
target_link_libraries(_cuda PRIVATE ${objects} ${CMAKE_DL_LIBS})

add_subdirectory(../simulated_card simulated_card EXCLUDE_FROM_ALL)
