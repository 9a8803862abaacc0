cmake_minimum_required(VERSION 3.25)

file(STRINGS python/foveal/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(foveal VERSION ${version} LANGUAGES NONE)

option(FOVEAL_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(FOVEAL_SANITIZE "Build for the fuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer (needs Clang)" OFF)
set(FOVEAL_ONLY_ISA "" CACHE STRING
    "baseline, avx2 or avx512: a quick build for this machine alone, with CUDA only if it has a GPU. Empty: all kernels.")
# The folders of further versions of LibTorch, each of which gets a layer.
cmake_path(CONVERT "$ENV{FOVEAL_OTHER_TORCH_ROOTS}" TO_CMAKE_PATH_LIST roots)
set(FOVEAL_OTHER_TORCH_ROOTS "${roots}" CACHE STRING "Further versions of LibTorch")
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/CheckCompiler.cmake)
include(cmake/LocateTorch.cmake)
include(cmake/LocateCuda.cmake)
include(cmake/UseCcache.cmake)

if(FOVEAL_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

# For the wheel. It comes ahead of torch's libraries, which export some of the runtime's symbols by accident.
cmake_path(CONVERT "${FOVEAL_CXX_RUNTIME}" TO_CMAKE_PATH_LIST runtime)
link_libraries(${runtime})

file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/include" include/foveal/*.h)
list(TRANSFORM headers REPLACE "(.+)" "#include <\\1>\n")
string(JOIN "" includes ${headers})
configure_file(cmake/foveal.h.in include/foveal/foveal.h)

add_subdirectory(src)
add_library(foveal::foveal ALIAS foveal)

include(CMakePackageConfigHelpers)
set(package_dir lib/cmake/foveal)
# A wheel for several versions of torch is installed on other machines, where this folder means nothing.
if(NOT FOVEAL_OTHER_TORCH_ROOTS)
  set(torch_at_build_time "${foveal_torch_root}")
endif()
configure_package_config_file(cmake/foveal-config.cmake.in foveal-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(foveal-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY include/foveal ${PROJECT_BINARY_DIR}/include/foveal DESTINATION include)
install(FILES cmake/FovealTorch.cmake ${PROJECT_BINARY_DIR}/foveal-config.cmake
              ${PROJECT_BINARY_DIR}/foveal-config-version.cmake DESTINATION ${package_dir})

if(FOVEAL_TESTS)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/simulator)
endif()
