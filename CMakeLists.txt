cmake_minimum_required(VERSION 3.25)

file(STRINGS python/foveal/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(foveal VERSION ${version} LANGUAGES NONE)

option(FOVEAL_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(FOVEAL_SANITIZE "Build for the fuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer (needs Clang)" OFF)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/CheckCompiler.cmake)
include(cmake/LocateTorch.cmake)
include(cmake/LocateCuda.cmake)

if(FOVEAL_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(foveal SHARED)
add_library(foveal::foveal ALIAS foveal)
target_include_directories(foveal PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(foveal PUBLIC foveal::torch)
if(LINUX)
  target_link_options(foveal PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
                                     $<$<NOT:$<BOOL:${FOVEAL_SANITIZE}>>:LINKER:--no-undefined>)
endif()
set_target_properties(foveal PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib;${foveal_torch_root}/lib")
add_subdirectory(src)

include(CMakePackageConfigHelpers)
set(package_dir lib/cmake/foveal)
configure_package_config_file(cmake/foveal-config.cmake.in foveal-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(foveal-config-version.cmake COMPATIBILITY AnyNewerVersion)
file(CONFIGURE OUTPUT foveal-torch-version.txt CONTENT "${FOVEAL_TORCH_VERSION}\n")
install(TARGETS foveal EXPORT foveal-targets LIBRARY DESTINATION lib)
install(DIRECTORY include/foveal DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/foveal-torch-version.txt DESTINATION lib)
install(EXPORT foveal-targets NAMESPACE foveal:: DESTINATION ${package_dir})
install(FILES cmake/FovealTorch.cmake ${PROJECT_BINARY_DIR}/foveal-config.cmake
              ${PROJECT_BINARY_DIR}/foveal-config-version.cmake DESTINATION ${package_dir})

if(FOVEAL_TESTS)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
endif()
