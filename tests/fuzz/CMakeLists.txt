# Without the sanitizers, this target is only for clang-tidy.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(foveal_fuzzer EXCLUDE_FROM_ALL ${sources})
target_include_directories(foveal_fuzzer PRIVATE .)
set_target_properties(foveal_fuzzer PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(foveal_fuzzer PRIVATE foveal)
# It calls no function of the library by name.
target_link_options(foveal_fuzzer PRIVATE -fsanitize=fuzzer LINKER:--no-as-needed)
