include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(GTest URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)

# The library exports none of its dispatch helpers, so the tests link a copy of their own.
add_executable(foveal_tests
  define_test.cpp
  operators_test.cpp
  $<TARGET_OBJECTS:foveal_dispatch>)
target_link_libraries(foveal_tests PRIVATE foveal foveal_internal GTest::gtest_main)
target_compile_options(foveal_tests PRIVATE -O0)

# The Python tests build the examples against the installed package. This target is for clang-tidy.
add_library(foveal_examples OBJECT EXCLUDE_FROM_ALL ../../examples/cpp/run_model.cpp ../../examples/cpp/slide_box.cpp)
target_link_libraries(foveal_examples PRIVATE foveal)

# The library again, with the CUDA back end running on the host in place of the CPU kernels.
add_library(foveal_cuda_on_host SHARED cuda_on_host.cpp $<TARGET_OBJECTS:foveal_dispatch> $<TARGET_OBJECTS:foveal_operators>
                                       $<TARGET_OBJECTS:foveal_cpu_support> $<TARGET_OBJECTS:foveal_cuda_jobs>)
target_link_libraries(foveal_cuda_on_host PRIVATE foveal_internal)
target_compile_options(foveal_cuda_on_host PRIVATE -O1)
