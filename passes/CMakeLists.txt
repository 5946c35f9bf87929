include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${CMAKE_CURRENT_BINARY_DIR})
include_directories(${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime)

set(phases graph schedule cpu gpu memory abi)

foreach(folder dialect ${phases})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endforeach()
set(LLVM_TARGET_DEFINITIONS dialect/Interfaces.td)
mlir_tablegen(dialect/Interfaces.h.inc -gen-op-interface-decls)
mlir_tablegen(dialect/Interfaces.cpp.inc -gen-op-interface-defs)
set(LLVM_TARGET_DEFINITIONS dialect/Ops.td)
mlir_tablegen(dialect/Dialect.h.inc -gen-dialect-decls -dialect=lowering)
mlir_tablegen(dialect/Dialect.cpp.inc -gen-dialect-defs -dialect=lowering)
mlir_tablegen(dialect/Enums.h.inc -gen-enum-decls)
mlir_tablegen(dialect/Enums.cpp.inc -gen-enum-defs)
mlir_tablegen(dialect/Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=lowering)
mlir_tablegen(dialect/Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=lowering)
mlir_tablegen(dialect/Ops.h.inc -gen-op-decls)
mlir_tablegen(dialect/Ops.cpp.inc -gen-op-defs)
foreach(name Graph Schedule Cpu Gpu Memory Abi)
  string(TOLOWER ${name} phase)
  set(LLVM_TARGET_DEFINITIONS ${phase}/Passes.td)
  mlir_tablegen(${phase}/Passes.h.inc -gen-pass-decls -name ${name})
endforeach()
add_public_tablegen_target(LoweringTableGen)

list(TRANSFORM phases APPEND /*.cpp OUTPUT_VARIABLE phase_patterns)
file(GLOB sources CONFIGURE_DEPENDS dialect/*.cpp support/*.cpp emit/*.cpp ${phase_patterns})
add_library(LoweringPasses OBJECT ${sources} tools/Pipelines.cpp)
add_dependencies(LoweringPasses LoweringTableGen)
target_precompile_headers(LoweringPasses PRIVATE Precompiled.h)
target_link_libraries(LoweringPasses PUBLIC MLIR LLVM)

add_executable(lowering-opt tools/Opt.cpp)
add_executable(lowering-codegen
  tools/Cache.cpp tools/Codegen.cpp tools/DeviceCode.cpp tools/Link.cpp tools/Manifest.cpp
  tools/Objects.cpp tools/CompilationUnits.cpp)

find_program(LOWERING_LLD ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
set_source_files_properties(tools/Link.cpp PROPERTIES
  COMPILE_DEFINITIONS LOWERING_LLD="${LOWERING_LLD}")

foreach(tool lowering-opt lowering-codegen)
  target_link_libraries(${tool} PRIVATE LoweringPasses)
  target_precompile_headers(${tool} REUSE_FROM LoweringPasses)
  set_target_properties(${tool} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin
    INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()

foreach(target LoweringPasses lowering-opt lowering-codegen)
  # The passes spend their time inside MLIR's library, so more optimisation
  # here would only slow the build.
  target_compile_options(${target} PRIVATE -O1 -Wall -Wno-deprecated-declarations
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endforeach()
