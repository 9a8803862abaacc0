# Enables C++, or says how to get a compiler that will do.
set(remedy
  "foveal is compiled as it is installed, and needs GCC 11 or Clang 16, or newer.\n"
  "  Debian, Ubuntu: apt install g++    Fedora: dnf install gcc-c++    conda: conda install cxx-compiler\n"
  "  To choose among several, set the environment variable CXX.")

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # so that the next attempt looks again
  message(FATAL_ERROR "No C++ compiler was found. " ${remedy})
endif()
enable_language(CXX)

set(oldest_GNU 11)
set(oldest_Clang 16)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}. " ${remedy})
endif()
