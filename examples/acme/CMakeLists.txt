cmake_minimum_required(VERSION 3.24)
project(acme LANGUAGES C CXX)

# It must be the MLIR that lowering-opt was built with.
find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22)

add_library(acme_passes MODULE FoldClips.cpp)
target_compile_features(acme_passes PRIVATE cxx_std_17)
target_include_directories(acme_passes SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(acme_passes PRIVATE -O0 $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>)
install(TARGETS acme_passes LIBRARY DESTINATION acme)
