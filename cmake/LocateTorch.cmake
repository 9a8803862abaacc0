# Chooses the torch to build against. Sets foveal_torch_root and FOVEAL_TORCH_VERSION.
include("${CMAKE_CURRENT_LIST_DIR}/FovealTorch.cmake")

set(FOVEAL_TORCH_ROOT "$ENV{FOVEAL_TORCH_ROOT}" CACHE PATH
    "The folder that holds LibTorch's include/ and lib/. Empty: the torch that Python would import.")
set(foveal_torch_root "${FOVEAL_TORCH_ROOT}")

if(NOT foveal_torch_root)
  find_package(Python COMPONENTS Interpreter)
  # Any other torch would give a library that cannot load. In an isolated build, tools/foveal_backend.py has found it.
  set(find_torch "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
  if(Python_EXECUTABLE)
    execute_process(COMMAND "${Python_EXECUTABLE}" -c "${find_torch}"
                    OUTPUT_VARIABLE foveal_torch_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
endif()

foveal_follow_torch_links(foveal_torch_root)
foveal_torch_version("${foveal_torch_root}" FOVEAL_TORCH_VERSION)
if(NOT FOVEAL_TORCH_VERSION OR FOVEAL_TORCH_VERSION VERSION_LESS 2.7)
  message(FATAL_ERROR
    "foveal is built against the torch that you run, and found no torch 2.7 or newer.\n"
    "  With Python: run `pip install 'torch>=2.7'` first.\n"
    "  With LibTorch alone: set FOVEAL_TORCH_ROOT to its folder.")
endif()
message(STATUS "Building against torch ${FOVEAL_TORCH_VERSION} in ${foveal_torch_root}")
