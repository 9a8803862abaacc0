# A source's folder says what it is, so a new operator needs no entry here.
#
#   cpu/        the kernel library, once for each instruction set
#   portable/   the kernel library, once, for any processor
#   cuda/       the kernel library, for GPUs
#   any other   the torch layer
file(GLOB_RECURSE layer_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
set(vector_sources ${layer_sources})
set(portable_sources ${layer_sources})
list(FILTER vector_sources INCLUDE REGEX "/cpu/")
list(FILTER portable_sources INCLUDE REGEX "/portable/")
list(REMOVE_ITEM layer_sources ${vector_sources} ${portable_sources})
list(REMOVE_ITEM portable_sources core/portable/backend.cpp)  # which each library compiles for its own back ends
set(foveal_cuda_sources ${cuda_sources} PARENT_SCOPE)

add_library(foveal_internal INTERFACE)
target_include_directories(foveal_internal INTERFACE .)
target_compile_features(foveal_internal INTERFACE cxx_std_20)
# Contraction would move samples across pixel borders and overlaps across thresholds. Kernels ask for FMA by name.
target_compile_options(foveal_internal INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno -fno-trapping-math
                            -fopenmp-simd>
  # A loop that stays scalar is no fault, and nor is a flat list that fills nested members.
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed -Wno-missing-braces>)

function(foveal_configure_target name)
  target_link_libraries(${name} PRIVATE foveal_internal)
  # Only the library's own coverage guides the fuzzer.
  target_compile_options(${name} PRIVATE $<$<BOOL:${FOVEAL_SANITIZE}>:-fsanitize=fuzzer-no-link>)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                           CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  get_target_property(type ${name} TYPE)
  if(type STREQUAL "SHARED_LIBRARY" AND LINUX)
    target_link_options(${name} PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
                                        $<$<NOT:$<BOOL:${FOVEAL_SANITIZE}>>:LINKER:--no-undefined>)
  elseif(type STREQUAL "SHARED_LIBRARY" AND APPLE)
    target_link_options(${name} PRIVATE "LINKER:-exported_symbol,__ZN6foveal*" "LINKER:-undefined,dynamic_lookup")
  endif()
endfunction()

find_package(Threads REQUIRED)  # a library of its own before glibc 2.34

# ---- The kernel library. It takes at::vec and the 16-bit floats from torch's headers, and links nothing of torch.

function(foveal_add_kernel_objects name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  foveal_configure_target(${name})
  target_include_directories(${name} SYSTEM PRIVATE "${foveal_torch_root}/include")
endfunction()

function(foveal_add_instruction_set isa capability)
  foveal_add_kernel_objects(foveal_${isa} ${vector_sources})
  target_compile_definitions(foveal_${isa} PRIVATE FOVEAL_ISA=${isa} CPU_CAPABILITY=${capability}
                                                   CPU_CAPABILITY_${capability})
  target_compile_options(foveal_${isa} PRIVATE ${ARGN})
  target_precompile_headers(foveal_${isa} PRIVATE <ATen/cpu/vec/functional.h> <ATen/cpu/vec/vec.h>)
endfunction()

foveal_add_kernel_objects(foveal_portable ${portable_sources})
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(instruction_sets baseline)
  foveal_add_instruction_set(baseline DEFAULT)  # which on 64-bit Arm is NEON
else()
  set(instruction_sets baseline avx2 avx512)
  foveal_add_instruction_set(baseline DEFAULT $<$<CONFIG:Release>:-O2>)  # which few processors run
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=skylake)
  # GCC can drop a leaf function's stack alignment if it reaches its vectors only through a pointer, and then faults on
  # an aligned move. Unaligned moves cost the same. binutils has this option from 2.38.
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-Wa,-muse-unaligned-vector-move FOVEAL_HAS_UNALIGNED_MOVES)
  list(APPEND avx2 $<$<BOOL:${FOVEAL_HAS_UNALIGNED_MOVES}>:-Wa$<COMMA>-muse-unaligned-vector-move>)
  foveal_add_instruction_set(avx2 AVX2 ${avx2})
  foveal_add_instruction_set(avx512 AVX512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq
    # GCC 12 warns about the values that its own intrinsics leave undefined.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
endif()
if(FOVEAL_ONLY_ISA)
  if(NOT FOVEAL_ONLY_ISA IN_LIST instruction_sets)
    message(FATAL_ERROR "FOVEAL_ONLY_ISA must be one of ${instruction_sets}, but is ${FOVEAL_ONLY_ISA}.")
  endif()
  set(instruction_sets ${FOVEAL_ONLY_ISA})
  string(REGEX REPLACE "^a" "kA" enumerator ${FOVEAL_ONLY_ISA})
  string(REGEX REPLACE "^b" "kB" enumerator ${enumerator})
  set(foveal_backend_definitions FOVEAL_ONLY_CPU_BACKEND=${enumerator})
endif()
set(foveal_backend_definitions ${foveal_backend_definitions} PARENT_SCOPE)

# The order matters. Of an inline function that several objects compile, the linker keeps the first copy, and that one
# must run on the oldest processor. tests/common/test_instruction_sets.py checks the outcome.
set(cpu_objects portable ${instruction_sets})
list(TRANSFORM cpu_objects REPLACE "(.+)" "$<TARGET_OBJECTS:foveal_\\1>")
set(foveal_cpu_objects ${cpu_objects} PARENT_SCOPE)

add_library(foveal_kernels SHARED core/portable/backend.cpp)
foveal_configure_target(foveal_kernels)
target_include_directories(foveal_kernels SYSTEM PRIVATE "${foveal_torch_root}/include")
target_compile_definitions(foveal_kernels PRIVATE ${foveal_backend_definitions})
set_target_properties(foveal_kernels PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib" LINKER_LANGUAGE CXX)
if(foveal_has_cuda)
  foveal_add_kernel_objects(foveal_cuda ${cuda_sources})
  set_target_properties(foveal_cuda PROPERTIES CUDA_STANDARD 20)
  target_compile_options(foveal_cuda PRIVATE --fmad=false --expt-relaxed-constexpr -Xptxas=--warn-on-spills
                                             $<$<BOOL:${FOVEAL_TESTS}>:-Xptxas=--warning-as-error>)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    target_compile_options(foveal_cuda PRIVATE --compress-mode=size)
    target_compile_definitions(foveal_cuda PRIVATE FOVEAL_COMPRESSED_FOR_SIZE)
  endif()
endif()
# A build for one machine leaves the CUDA kernels out unless that machine has a GPU.
if(foveal_has_cuda AND (foveal_visible_gpus OR NOT FOVEAL_ONLY_ISA))
  target_sources(foveal_kernels PRIVATE $<TARGET_OBJECTS:foveal_cuda>)
  target_compile_definitions(foveal_kernels PRIVATE FOVEAL_WITH_CUDA)
  target_link_libraries(foveal_kernels PRIVATE CUDA::cudart_static)
endif()
target_sources(foveal_kernels PRIVATE ${cpu_objects})
install(TARGETS foveal_kernels LIBRARY DESTINATION lib)

# ---- The torch layers: schemas, checks, autograd and redirection, for one minor version of torch each.

# Most of a source's compile time goes into instantiating torch's templates, the same ones each time. So sources are
# compiled in a few unity groups, and each operator keeps its own functions in the namespace ops::<name>.
set(turn 0)
foreach(source IN LISTS layer_sources)
  string(REGEX MATCH "^[a-z]+" group "${source}")
  if(group STREQUAL "ops")
    math(EXPR turn "1 - ${turn}")
    set(group ops${turn})
  elseif(source MATCHES "^layer/(accelerate|services)/")
    set(group registrations)  # so that the C++ tests can link the rest of layer/ a second time
  endif()
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
endforeach()

function(foveal_add_layer name root)
  foveal_torch_version("${root}" version)
  foveal_import_torch(${name}::torch "${root}")
  add_library(${name} SHARED ${layer_sources})
  foveal_configure_target(${name})
  target_include_directories(${name} PUBLIC ../include "${PROJECT_BINARY_DIR}/include")
  target_link_libraries(${name} PUBLIC ${name}::torch PRIVATE foveal_kernels Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  target_precompile_headers(${name} PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
  # In a Python environment, torch lies beside the package. A wheel finds it loaded already, and names no other folder.
  set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  set(library_paths "${origin}/.." "${origin}/../../../torch/lib" $<$<NOT:$<BOOL:${SKBUILD}>>:${root}/lib>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME foveal INSTALL_RPATH "${library_paths}"
                                           UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                                           LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/torch-${version}")
  install(TARGETS ${name} LIBRARY DESTINATION lib/torch-${version})
endfunction()

foveal_add_layer(foveal "${foveal_torch_root}")
foreach(root IN LISTS FOVEAL_OTHER_TORCH_ROOTS)
  foveal_torch_version("${root}" version)
  foveal_add_layer(foveal_${version} "${root}")
endforeach()
