# cmake -S examples/cmake -B build -Danylt_DIR="$(anylt cmake)" -DCMAKE_HIP_ARCHITECTURES="gfx942;gfx1030"
cmake_minimum_required(VERSION 3.19)
project(anylt_example C)

find_package(anylt REQUIRED)

# A HIP project gets this list from enable_language(HIP). This one is plain C, so that it builds anywhere.
set(CMAKE_HIP_ARCHITECTURES native CACHE STRING "The GPUs to build for")

anylt_filter_architectures(
  BACKEND hipblaslt
  ARCHITECTURES ${CMAKE_HIP_ARCHITECTURES}
  SUPPORTED supported
  UNSUPPORTED unsupported)

if(unsupported)
  message(STATUS "Skipping hipblaslt_sample for: ${unsupported}")
endif()
if(supported)
  list(JOIN supported " " supported_text)
  add_executable(hipblaslt_sample sample.c)
  target_compile_definitions(hipblaslt_sample PRIVATE "BUILT_FOR=\"${supported_text}\"")
  set_target_properties(hipblaslt_sample PROPERTIES HIP_ARCHITECTURES "${supported}")
endif()
