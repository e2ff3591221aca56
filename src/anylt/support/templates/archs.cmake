# @BANNER@
# include() it. It needs CMake 3.19, and no Python.

cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.31)

function(_anylt_catalog backend)
@CATALOGS@
  message(FATAL_ERROR "anylt: BACKEND ${backend} is not one of @BACKENDS@")
endfunction()

function(_anylt_unlisted backend arch)
endfunction()

# What CMake found when it enabled the language, or else what ROCm's or NVIDIA's own tool prints.
function(_anylt_native)
  set(names ${CMAKE_CUDA_ARCHITECTURES_NATIVE} ${CMAKE_HIP_ARCHITECTURES_NATIVE})
  if(NOT CMAKE_CUDA_ARCHITECTURES_NATIVE AND "cuda" IN_LIST runtimes)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE text ERROR_QUIET TIMEOUT 30)
    string(REGEX MATCHALL "(^|\n)[0-9]+\\.[0-9]" found "${text}")
    string(REGEX REPLACE "[\n.]" "" found "${found}")
    list(APPEND names ${found})
  endif()
  if(NOT CMAKE_HIP_ARCHITECTURES_NATIVE AND "hip" IN_LIST runtimes)
    execute_process(COMMAND rocm_agent_enumerator OUTPUT_VARIABLE text ERROR_QUIET TIMEOUT 30)
    string(REGEX MATCHALL "gfx[1-9][0-9a-f]+" found "${text}")
    list(APPEND names ${found})
  endif()
  set(native "${names}" PARENT_SCOPE)
endfunction()

cmake_policy(POP)

@FUNCTIONS@
