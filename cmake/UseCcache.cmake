# Compiles through ccache where it is installed, unless a launcher has been chosen already.
find_program(FOVEAL_CCACHE ccache)
if(FOVEAL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # The first setting lets it cache what uses a precompiled header, and the second share results among checkouts.
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${FOVEAL_CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>)
endif()
