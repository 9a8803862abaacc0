# Describes a LibTorch installation as a target. Shared by foveal's build and its installed package.
#
# torch's own CMake package is avoided: on a CUDA wheel it demands the CUDA toolkit, which CPU programs do not need.

# Points `variable` from a Python package to its LibTorch. conda's is in the environment, and the package links to it.
function(foveal_follow_torch_links variable)
  set(root "${${variable}}")
  set(library "${root}/lib/${CMAKE_SHARED_LIBRARY_PREFIX}c10${CMAKE_SHARED_LIBRARY_SUFFIX}")
  if(IS_SYMLINK "${library}" AND NOT EXISTS "${root}/include/torch")
    get_filename_component(library "${library}" REALPATH)
    get_filename_component(root "${library}/../.." ABSOLUTE)
    set(${variable} "${root}" PARENT_SCOPE)
  endif()
endfunction()

# Sets `result` to the "major.minor" version of the LibTorch under `root`, or to "" if there is none.
function(foveal_torch_version root result)
  set(${result} "" PARENT_SCOPE)
  foreach(folder headeronly csrc/api/include/torch)  # the second up to torch 2.9
    set(header "${root}/include/torch/${folder}/version.h")
    if(EXISTS "${header}")
      file(READ "${header}" text)
      if(text MATCHES "TORCH_VERSION_MAJOR ([0-9]+).*TORCH_VERSION_MINOR ([0-9]+)")
        set(${result} "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}" PARENT_SCOPE)
      endif()
    endif()
  endforeach()
endfunction()

function(foveal_import_torch target root)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE "${root}/include" "${root}/include/torch/csrc/api/include")
  target_compile_features(${target} INTERFACE cxx_std_20)
  # From version 18, Clang names some template instances differently from the GCC that built torch.
  target_compile_options(${target} INTERFACE
    $<$<AND:$<COMPILE_LANG_AND_ID:CXX,Clang>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,18>>:-fclang-abi-compat=17>)
  foreach(name torch_cpu c10)
    target_link_libraries(${target} INTERFACE
                          "${root}/lib/${CMAKE_SHARED_LIBRARY_PREFIX}${name}${CMAKE_SHARED_LIBRARY_SUFFIX}")
  endforeach()
  # conda's torch needs the C++ runtime that lies beside it, which is often newer than the compiler's.
  if(EXISTS "${root}/lib/libstdc++.so.6")
    target_link_libraries(${target} INTERFACE "${root}/lib/libstdc++.so.6")
  endif()
endfunction()
