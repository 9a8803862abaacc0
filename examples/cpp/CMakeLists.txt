cmake_minimum_required(VERSION 3.25)
project(foveal_example LANGUAGES CXX)

find_package(foveal REQUIRED)

add_executable(slide_box slide_box.cpp)
target_link_libraries(slide_box PRIVATE foveal::foveal)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE foveal::foveal)
