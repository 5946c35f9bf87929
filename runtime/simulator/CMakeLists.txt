add_library(lowering-simulator STATIC
  Fiber.cpp
  Grid.cpp
  Launch.cpp
  SharedMemory.cpp
  SimulatedDevice.cpp
  Warp.cpp)
target_link_libraries(lowering-simulator PUBLIC lowering-runtime)
set_target_properties(lowering-simulator PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden)
