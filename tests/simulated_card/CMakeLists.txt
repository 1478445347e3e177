# Part of tests/emulator's project: its objects, under a binding that takes CUDA tensors.
set_source_files_properties(${cuda}/platform/device.cu PROPERTIES LANGUAGE CXX)
pybind11_add_module(card NO_EXTRAS ${cuda}/bindings.cpp ${cuda}/platform/device.cu)
target_compile_definitions(card PRIVATE AALSTM_DEVICE_TYPE=kCuda AALSTM_SIMULATED_CARD)
set_target_properties(card PROPERTIES OUTPUT_NAME _cuda)
target_compile_options(card PRIVATE -O0)
target_link_libraries(card PRIVATE ${objects} ${CMAKE_DL_LIBS})

# libcuda.so.1, which is also the name that Triton links its launchers against.
add_library(stub SHARED stub.cpp)
set_target_properties(stub PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default)
target_include_directories(stub SYSTEM PRIVATE ${CUDA_HEADERS})
add_dependencies(card stub)
