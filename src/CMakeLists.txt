# Sources are found by their folders, so a new operator needs no entry here:
#   */cpu/*.cpp    CPU kernels. One that mentions FOVEAL_ISA is compiled once for each instruction set.
#   */cuda/*.cu    CUDA kernels, and */cuda/*.cpp, the host code around them
#   any other      dispatch and operators
file(GLOB_RECURSE operator_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE cuda_kernel_sources CONFIGURE_DEPENDS *.cu)
foreach(source IN LISTS operator_sources)
  file(RELATIVE_PATH path "${CMAKE_CURRENT_SOURCE_DIR}" "${source}")
  if(path MATCHES "/cuda/")
    list(APPEND cuda_host_sources "${source}")
  elseif(path MATCHES "/cpu/")
    file(STRINGS "${source}" mentions REGEX FOVEAL_ISA LIMIT_COUNT 1)
    if(mentions)
      list(APPEND cpu_kernel_sources "${source}")
    else()
      list(APPEND cpu_support_sources "${source}")
    endif()
  elseif(path MATCHES "^core/")
    list(APPEND core_sources "${source}")
  endif()
endforeach()
list(REMOVE_ITEM operator_sources ${cuda_host_sources} ${cpu_kernel_sources} ${cpu_support_sources} ${core_sources})
list(FILTER core_sources EXCLUDE REGEX "/core/backend\\.cpp$")
set(foveal_cuda_kernel_sources ${cuda_kernel_sources} PARENT_SCOPE)

add_library(foveal_internal INTERFACE)
target_include_directories(foveal_internal INTERFACE . ../include)
target_link_libraries(foveal_internal INTERFACE foveal::torch)
# Contraction would move samples across pixel borders and overlaps across thresholds. Kernels ask for FMA by name.
target_compile_options(foveal_internal INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno -fno-trapping-math
                            -fopenmp-simd>
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)  # a loop that stays scalar is no fault

function(foveal_add_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE foveal_internal)
  # Only the library's own coverage guides the fuzzer.
  target_compile_options(${name} PRIVATE $<$<BOOL:${FOVEAL_SANITIZE}>:-fsanitize=fuzzer-no-link>)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                           CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Nearly all of the time to compile these goes into torch's headers and templates, so they share a precompiled header.
function(foveal_add_host_objects name)
  foveal_add_objects(${name} ${ARGN})
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  if(foveal_has_cuda)
    target_compile_definitions(${name} PRIVATE FOVEAL_WITH_CUDA)
  elseif(FOVEAL_TESTS)
    target_compile_definitions(${name} PRIVATE FOVEAL_CUDA_MAY_BE_ABSENT)
  endif()
  if(name STREQUAL "foveal_core")
    target_precompile_headers(${name} PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
  else()
    target_precompile_headers(${name} REUSE_FROM foveal_core)
  endif()
endfunction()

function(foveal_add_kernels isa capability)
  foveal_add_objects(foveal_${isa} ${cpu_kernel_sources})
  target_compile_definitions(foveal_${isa} PRIVATE FOVEAL_ISA=${isa} CPU_CAPABILITY=${capability}
                                                   CPU_CAPABILITY_${capability})
  target_compile_options(foveal_${isa} PRIVATE ${ARGN})
  target_precompile_headers(foveal_${isa} PRIVATE <ATen/cpu/vec/functional.h> <ATen/cpu/vec/vec.h>)
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:foveal_${isa}> PARENT_SCOPE)
endfunction()

foveal_add_host_objects(foveal_core ${core_sources})
foveal_add_host_objects(foveal_backend core/backend.cpp)
foveal_add_host_objects(foveal_operators ${operator_sources})
foveal_add_objects(foveal_cpu_support ${cpu_support_sources})

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foveal_add_kernels(baseline DEFAULT)  # which on 64-bit Arm is NEON
else()
  foveal_add_kernels(baseline DEFAULT $<$<CONFIG:Release>:-O2>)  # which few processors run
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=skylake)
  foveal_add_kernels(avx2 AVX2 ${avx2})
  foveal_add_kernels(avx512 AVX512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq
    # GCC 12 warns about the values that its own intrinsics leave undefined.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
endif()

# The tests run the CUDA back end on a simulated GPU, so its host code is compiled even without a toolkit.
if(foveal_has_cuda OR FOVEAL_TESTS)
  foveal_add_host_objects(foveal_cuda_host ${cuda_host_sources})
endif()
if(foveal_has_cuda)
  foveal_add_objects(foveal_cuda_kernels ${cuda_kernel_sources})
  set_target_properties(foveal_cuda_kernels PROPERTIES CUDA_STANDARD 20)
  target_compile_options(foveal_cuda_kernels PRIVATE --fmad=false --expt-relaxed-constexpr)
  set(cuda_objects $<TARGET_OBJECTS:foveal_cuda_host> $<TARGET_OBJECTS:foveal_cuda_kernels>)
  target_link_libraries(foveal PRIVATE "${foveal_c10_cuda}" CUDA::cudart_static)
endif()

# The order matters. Of an inline function that several parts compile, the linker keeps the first copy, and that one
# must run on the oldest processor.
set(portable_objects $<TARGET_OBJECTS:foveal_cpu_support> $<TARGET_OBJECTS:foveal_core> $<TARGET_OBJECTS:foveal_operators>)
target_sources(foveal PRIVATE ${portable_objects} $<TARGET_OBJECTS:foveal_backend> ${cuda_objects} ${kernel_objects})
set_target_properties(foveal PROPERTIES LINKER_LANGUAGE CXX)
set(foveal_portable_objects ${portable_objects} PARENT_SCOPE)
set(foveal_kernel_objects ${kernel_objects} PARENT_SCOPE)
