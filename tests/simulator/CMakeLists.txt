# The library again, with the CUDA kernels compiled as C++ and a simulated GPU that takes the calls on CPU tensors.
set(kernels ${foveal_cuda_kernel_sources})
list(FILTER kernels EXCLUDE REGEX "/core/cuda/runtime\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(foveal_simulated SHARED ${sources} ${kernels} ../../src/core/backend.cpp ${foveal_portable_objects}
                                    $<TARGET_OBJECTS:foveal_cuda_host> ${foveal_kernel_objects})
target_link_libraries(foveal_simulated PRIVATE foveal_internal)
target_compile_definitions(foveal_simulated PRIVATE FOVEAL_SIMULATES_CUDA)
# Fortified longjmp refuses to change stacks, and kernels read vectors through pointers to their elements.
target_compile_options(foveal_simulated PRIVATE -O1 -U_FORTIFY_SOURCE -fno-strict-aliasing)
set_target_properties(foveal_simulated PROPERTIES CXX_VISIBILITY_PRESET hidden)
