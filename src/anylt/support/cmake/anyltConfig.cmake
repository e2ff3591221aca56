# The CMake package of anylt. It asks anylt when the project is configured, so its answers follow what is installed.
# ANYLT_PYTHON names the interpreter to ask; by default, that of the environment which holds this file.

if(CMAKE_VERSION VERSION_LESS 3.19)
  set(anylt_FOUND FALSE)
  set(anylt_NOT_FOUND_MESSAGE "anylt needs CMake 3.19 or later")
  return()
endif()

if(ANYLT_PYTHON)
  set(_anylt_python "${ANYLT_PYTHON}")
elseif(NOT _anylt_python)
  unset(_anylt_python)
  get_filename_component(_anylt_prefix "${CMAKE_CURRENT_LIST_DIR}/../../../../../.." ABSOLUTE)
  string(REGEX MATCH "/(python3[^/]*)/[^/]+/anylt/support/cmake$" _anylt_site "${CMAKE_CURRENT_LIST_DIR}")
  if(_anylt_site AND EXISTS "${_anylt_prefix}/bin/${CMAKE_MATCH_1}")
    set(_anylt_python "${_anylt_prefix}/bin/${CMAKE_MATCH_1}")
  else()
    set(_anylt_python python3)
  endif()
endif()
get_filename_component(_anylt_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
# Properties, because the functions may be called from any directory.
set_property(GLOBAL PROPERTY _anylt_python "${_anylt_python}")
set_property(GLOBAL PROPERTY _anylt_root "${_anylt_root}")

cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.31)

# Sets json to the output of `anylt <arguments> --json`. Each question is asked once in a configure run.
function(_anylt_ask)
  get_property(json GLOBAL PROPERTY "_anylt_answer_${ARGN}")
  if("${json}" STREQUAL "")
    get_property(python GLOBAL PROPERTY _anylt_python)
    get_property(root GLOBAL PROPERTY _anylt_root)
    execute_process(
      COMMAND "${python}" -P -c
              "import sys\nsys.path.append(sys.argv.pop(1))\nfrom anylt.cli import main\nmain()"
              "${root}" ${ARGN} --json
      OUTPUT_VARIABLE json ERROR_VARIABLE errors RESULT_VARIABLE status TIMEOUT 900)
    if(status STREQUAL "2")
      message(FATAL_ERROR "${errors}")
    elseif(NOT json MATCHES "^[[{]")
      message(FATAL_ERROR "anylt did not run with ${python} (${status}); set ANYLT_PYTHON to its Python.\n${errors}")
    endif()
    set_property(GLOBAL PROPERTY "_anylt_answer_${ARGN}" "${json}")
  endif()
  set(json "${json}" PARENT_SCOPE)
endfunction()

function(_anylt_catalog backend)
  if(NOT backend MATCHES "^[a-z]+$")
    message(FATAL_ERROR "anylt: BACKEND ${backend} is not one of cublaslt, hipblaslt, hiptensor, triton")
  endif()
  _anylt_ask(archs "${backend}")
  foreach(field IN ITEMS supported unsupported unknown unlisted runtimes)
    string(JSON value GET "${json}" "${backend}" "${field}")
    string(REGEX MATCHALL "[a-z][a-z0-9_-]*" names "${value}")
    set(${field} "${names}" PARENT_SCOPE)
  endforeach()
endfunction()

function(_anylt_unlisted backend arch)
  if(answer STREQUAL "unknown")
    _anylt_ask(supports "${backend}" --arch "${arch}")
    string(JSON value GET "${json}" answer)
    set(answer "${value}" PARENT_SCOPE)
  endif()
endfunction()

function(_anylt_native)
  _anylt_ask(devices)
  string(JSON count LENGTH "${json}")
  set(names "")
  foreach(position RANGE 1 ${count})
    math(EXPR index "${position} - 1")
    string(JSON name GET "${json}" ${index} arch)
    list(APPEND names ${name})
  endforeach()
  set(native "${names}" PARENT_SCOPE)
endfunction()

cmake_policy(POP)

include("${CMAKE_CURRENT_LIST_DIR}/anyltArchitectures.cmake")
