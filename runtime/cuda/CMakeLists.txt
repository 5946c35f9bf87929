add_library(lowering-cuda STATIC
  Driver.cpp
  Gpu.cpp
  GpuCall.cpp
  Graph.cpp
  Modules.cpp
  Queue.cpp
  Work.cpp)
target_link_libraries(lowering-cuda PUBLIC lowering-runtime)
set_target_properties(lowering-cuda PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden)
