include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(GTest URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)

# The tests are compiled as one file, because torch's headers take the time.
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
# The library exports none of the layer's helpers, so the tests link a copy of their own.
add_executable(foveal_tests ${test_sources} ../../src/layer/accelerate/ledger.cpp
                            "$<FILTER:$<TARGET_OBJECTS:foveal>,INCLUDE,/unity_layer_cxx[.]>")
target_include_directories(foveal_tests PRIVATE .)
target_link_libraries(foveal_tests PRIVATE foveal foveal_kernels foveal_internal GTest::gtest_main)
target_compile_options(foveal_tests PRIVATE -O0)
set_target_properties(foveal_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The Python tests build the examples against the installed package. This target is for clang-tidy.
add_library(foveal_examples OBJECT EXCLUDE_FROM_ALL ../../examples/cpp/run_model.cpp ../../examples/cpp/slide_box.cpp)
target_link_libraries(foveal_examples PRIVATE foveal)

# For `make test-arm`, where there is no Python.
add_executable(foveal_replay EXCLUDE_FROM_ALL ../arm/replay.cpp)
target_link_libraries(foveal_replay PRIVATE foveal GTest::gtest_main)
target_compile_options(foveal_replay PRIVATE -O0)
target_link_options(foveal_replay PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed>)  # it calls nothing by name
