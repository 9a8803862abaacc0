set(dispatch_sources
  dispatch/autograd.cpp
  dispatch/call.cpp
  dispatch/checks.cpp
  dispatch/form.cpp
  dispatch/legacy_vmap.cpp
  dispatch/operator.cpp
  dispatch/tensors.cpp)

set(operator_sources
  ops/about.cpp
  ops/deform_attn/deform_attn.cpp
  ops/deform_conv/deform_conv.cpp
  ops/deform_conv/rules.cpp
  ops/grid_sample/grid_sample.cpp
  ops/linear_regions.cpp
  ops/multi_scale/multi_scale.cpp
  ops/nms/nms.cpp
  ops/position_sensitive/position_sensitive.cpp
  ops/regions.cpp
  ops/roi_align/roi_align.cpp
  ops/roi_pool/roi_pool.cpp)

set(cpu_support_sources
  cpu/isa.cpp
  cpu/regions/schedule.cpp
  cpu/nms/score_order.cpp
  cpu/tasks.cpp)

# Compiled once for each instruction set.
set(cpu_kernel_sources
  cpu/deform/attention.cpp
  cpu/deform/conv.cpp
  cpu/deform/matmul.cpp
  cpu/interleave.cpp
  cpu/nms/nms.cpp
  cpu/points/across_channels.cpp
  cpu/points/across_points.cpp
  cpu/points/grid_planner.cpp
  cpu/points/grid_sample.cpp
  cpu/regions/argmax.cpp
  cpu/regions/direct.cpp
  cpu/regions/linear.cpp
  cpu/regions/roi_pool.cpp)

set(cuda_job_sources
  cuda/deform_conv.cpp
  cuda/nms.cpp
  cuda/sampling.cpp)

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

function(foveal_add_part name)
  foveal_add_objects(${name} ${ARGN})
  target_sources(foveal PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

function(foveal_add_kernels isa capability)
  foveal_add_part(foveal_${isa} ${cpu_kernel_sources})
  target_compile_definitions(foveal_${isa} PRIVATE FOVEAL_ISA=${isa} CPU_CAPABILITY=${capability}
                                                   CPU_CAPABILITY_${capability})
  target_compile_options(foveal_${isa} PRIVATE ${ARGN})
endfunction()

# The order matters. Of an inline function that several parts compile, the linker keeps the first copy, and that one
# must run on the oldest processor.
foveal_add_part(foveal_dispatch ${dispatch_sources})
foveal_add_part(foveal_operators ${operator_sources})
# Nearly all of the time to compile these goes into torch's headers and templates, and none of their own code is hot.
target_precompile_headers(foveal_dispatch PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
target_precompile_headers(foveal_operators REUSE_FROM foveal_dispatch)
target_compile_options(foveal_dispatch PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_options(foveal_operators PRIVATE $<$<CONFIG:Release>:-O1>)
foveal_add_part(foveal_cpu_support ${cpu_support_sources})

# The tests run the CUDA jobs on the host, so they are compiled even without a toolkit.
if(foveal_has_cuda OR FOVEAL_TESTS)
  foveal_add_objects(foveal_cuda_jobs ${cuda_job_sources})
  target_precompile_headers(foveal_cuda_jobs REUSE_FROM foveal_dispatch)
  target_compile_options(foveal_cuda_jobs PRIVATE $<$<CONFIG:Release>:-O1>)
endif()
if(foveal_has_cuda)
  foveal_add_part(foveal_cuda_kernels cuda/launch.cu)
  set_target_properties(foveal_cuda_kernels PROPERTIES CUDA_STANDARD 20)
  target_compile_options(foveal_cuda_kernels PRIVATE --fmad=false --expt-relaxed-constexpr)
  if(FOVEAL_TESTS)
    target_compile_options(foveal_cuda_kernels PRIVATE -Xptxas=-v)
    set_target_properties(foveal_cuda_kernels PROPERTIES CUDA_COMPILER_LAUNCHER
                          "sh;${PROJECT_SOURCE_DIR}/cmake/keep_report.sh;${CMAKE_CURRENT_BINARY_DIR}/cuda-registers.txt")
  endif()
  target_sources(foveal PRIVATE $<TARGET_OBJECTS:foveal_cuda_jobs>)
  target_link_libraries(foveal PRIVATE "${foveal_c10_cuda}" CUDA::cudart_static)
  set_source_files_properties(${operator_sources} PROPERTIES COMPILE_DEFINITIONS FOVEAL_WITH_CUDA)
  set_target_properties(foveal PROPERTIES LINKER_LANGUAGE CXX)
endif()

foveal_add_kernels(baseline DEFAULT $<$<CONFIG:Release>:-O2>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
  foveal_add_kernels(avx2 AVX2 ${avx2})
  foveal_add_kernels(avx512 AVX512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq
    # GCC 12 warns about the values that its own intrinsics leave undefined.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
endif()
