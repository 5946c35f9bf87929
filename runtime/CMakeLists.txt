find_package(Threads REQUIRED)

add_library(lowering-runtime STATIC
  Call.cpp
  GuardedCall.cpp
  Heap.cpp Journal.cpp
  Library.cpp
  Limits.cpp
  Memory.cpp
  ProfiledCall.cpp
  ThreadPool.cpp
  c/Files.cpp
  c/Inputs.cpp
  c/Machine.cpp
  c/Model.cpp
  c/Sha256.cpp
  c/StateLock.cpp)
target_include_directories(lowering-runtime PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(lowering-runtime PUBLIC -Wall -Wextra)
target_link_libraries(lowering-runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(lowering-runtime PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden)

# For C programs: the library for this machine, and its sources for any other.
install(TARGETS lowering-runtime ARCHIVE DESTINATION lowering/runtime)
install(DIRECTORY ./ DESTINATION lowering/runtime
  FILES_MATCHING PATTERN *.h PATTERN *.cpp
  PATTERN cuda EXCLUDE PATTERN python EXCLUDE PATTERN simulator EXCLUDE)

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
  add_subdirectory(cuda)
  add_subdirectory(simulator)
  Python_add_library(_runtime MODULE USE_SABI 3.11 WITH_SOABI
    python/Cuda.cpp
    python/DLPack.cpp
    python/Module.cpp)
  target_link_libraries(_runtime PRIVATE lowering-cuda lowering-runtime lowering-simulator)
  set_target_properties(_runtime PROPERTIES CXX_VISIBILITY_PRESET hidden)
  install(TARGETS _runtime LIBRARY DESTINATION lowering)
endif()
