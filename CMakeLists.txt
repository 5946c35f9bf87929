cmake_minimum_required(VERSION 3.24)

project(lowering LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# MLIR's version file accepts only an equal minor version, so the major one is checked here.
find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  unset(MLIR_DIR CACHE)
  unset(LLVM_DIR CACHE)
  message(FATAL_ERROR
    "MLIR 22 was not found. On Debian, install it with\n"
    "  sudo apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools lld-22\n"
    "Elsewhere, set MLIR_DIR to your own build.")
endif()
message(STATUS "Using MLIR ${LLVM_PACKAGE_VERSION} from ${MLIR_DIR}")

list(APPEND CMAKE_MODULE_PATH "${MLIR_CMAKE_DIR}" "${LLVM_CMAKE_DIR}")
include(TableGen)
include(AddLLVM)
include(AddMLIR)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings, ccache never caches a file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    "${CCACHE_PROGRAM}")
  add_compile_options(
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>"
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>")
endif()

# lit.cfg.py then needs to know only the build's bin/.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
foreach(tool FileCheck not count split-file)
  find_program(LLVM_TOOL_${tool} ${tool}
    HINTS "${LLVM_TOOLS_BINARY_DIR}" "${LLVM_INSTALL_PREFIX}/libexec/llvm")
  if(LLVM_TOOL_${tool})
    file(CREATE_LINK "${LLVM_TOOL_${tool}}" "${CMAKE_BINARY_DIR}/bin/${tool}" SYMBOLIC)
  endif()
endforeach()

add_subdirectory(passes)
install(TARGETS lowering-opt lowering-codegen RUNTIME DESTINATION lowering/bin)
add_subdirectory(runtime)

if(SKBUILD_STATE STREQUAL "wheel")
  set_target_properties(lowering-opt lowering-codegen PROPERTIES
    INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH OFF)
  foreach(tool lowering-opt lowering-codegen)
    # Unlike a RUNPATH, an RPATH also serves the libraries that those libraries need.
    target_link_options(${tool} PRIVATE LINKER:--disable-new-dtags)
    install(CODE "list(APPEND LOWERING_TOOLS \"$<TARGET_FILE:${tool}>\")")
  endforeach()
  install(CODE "set(LOWERING_LLD \"${LOWERING_LLD}\")")
  install(SCRIPT cmake/BundleToolchain.cmake)
endif()
