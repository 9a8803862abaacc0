# The kernel library again, with the CUDA kernels compiled as C++ and a simulated GPU that takes the calls on CPU
# tensors. It has the same name, so a process that preloads it runs the usual torch layer on top.
set(kernels ${foveal_cuda_sources})
list(FILTER kernels EXCLUDE REGEX "/core/cuda/runtime\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
set(backend ../../src/core/backend.cpp)
set_source_files_properties(${backend} PROPERTIES COMPILE_DEFINITIONS "FOVEAL_SIMULATES_CUDA;${foveal_backend_definitions}")
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(foveal_simulated SHARED ${sources} ${kernels} ${backend} ${foveal_cpu_objects})
foveal_configure_target(foveal_simulated)
target_include_directories(foveal_simulated SYSTEM PRIVATE "${foveal_torch_root}/include")
# Fortified longjmp refuses to change stacks, and kernels read vectors through pointers to their elements.
target_compile_options(foveal_simulated PRIVATE -O1 -U_FORTIFY_SOURCE -fno-strict-aliasing)
set_target_properties(foveal_simulated PROPERTIES OUTPUT_NAME foveal_kernels)
