# The kernel library again, with the CUDA kernels compiled as C++ and a simulated GPU that takes the calls on CPU
# tensors. It has the same name, so a process that preloads it runs the usual torch layer on top.
set(kernels ${foveal_cuda_sources})
list(FILTER kernels EXCLUDE REGEX "/core/cuda/runtime\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
set(backend ../../src/core/portable/backend.cpp)
set_source_files_properties(${backend} PROPERTIES COMPILE_DEFINITIONS "FOVEAL_SIMULATES_CUDA;${foveal_backend_definitions}")
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

function(foveal_add_simulator name folder)
  foveal_add_kernel_objects(${name}_kernels ${kernels})
  add_library(${name} SHARED ${ARGN} ${sources} $<TARGET_OBJECTS:${name}_kernels> ${backend} ${foveal_cpu_objects})
  foveal_configure_target(${name})
  target_include_directories(${name} SYSTEM PRIVATE "${foveal_torch_root}/include")
  foreach(target ${name} ${name}_kernels)
    # Fortified longjmp refuses to change stacks, and kernels read vectors through pointers to their elements.
    target_compile_options(${target} PRIVATE -U_FORTIFY_SOURCE -fno-strict-aliasing)
  endforeach()
  target_compile_options(${name}_kernels PRIVATE -O1)
  target_precompile_headers(${name}_kernels PRIVATE <c10/util/BFloat16.h> <c10/util/FunctionRef.h> <c10/util/Half.h>
                                                    <algorithm> <numeric> <span> <sstream> <vector>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME foveal_kernels LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

# For `make counts`. See instrumentation.cpp.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  foveal_add_simulator(foveal_counted counted EXCLUDE_FROM_ALL)
  target_compile_options(foveal_counted_kernels PRIVATE -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
endif()
foveal_add_simulator(foveal_simulated .)
