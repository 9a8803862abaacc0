# Without the sanitizers, this target is only for clang-tidy.
add_executable(foveal_fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
target_link_libraries(foveal_fuzzer PRIVATE foveal)
# It calls no function of the library by name.
target_link_options(foveal_fuzzer PRIVATE -fsanitize=fuzzer LINKER:--no-as-needed)
