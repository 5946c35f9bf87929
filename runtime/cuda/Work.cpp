#include "Work.h"

#include <algorithm>
#include <cstring>

using namespace lowering::cuda;

void Work::addLaunch(const LoweringDeviceKernel &kernel, CUfunction function,
                     int64_t blocks, const LoweringSlot *arguments) {
  size_t begin = operands.size();
  operands.insert(operands.end(), arguments,
                  arguments + std::strlen(kernel.parameters));
  steps.push_back(
      {Kind::Launch, &kernel, function, blocks, begin, operands.size()});
}

void Work::addCopy(Kind kind, void *to, const void *from, int64_t bytes) {
  size_t begin = operands.size();
  operands.insert(operands.end(), {{to}, {const_cast<void *>(from)}});
  steps.push_back({kind, nullptr, nullptr, bytes, begin, operands.size()});
}

void Work::clear() {
  steps.clear();
  operands.clear();
}

bool Work::hasOperandsOf(const Work &other, size_t step) const {
  size_t begin = steps[step].begin, end = steps[step].end;
  return std::equal(
      operands.data() + begin, operands.data() + end,
      other.operands.data() + begin,
      [](LoweringSlot a, LoweringSlot b) { return a.size == b.size; });
}

CUDA_KERNEL_NODE_PARAMS Work::describeLaunch(size_t step) {
  const Step &launch = steps[step];
  // The driver reads as many bytes as a parameter has, which are the low ones.
  parameters.clear();
  for (size_t i = launch.begin; i < launch.end; ++i)
    parameters.push_back(&operands[i]);
  return {launch.function,
          {unsigned(launch.extent), 1, 1},
          {unsigned(launch.kernel->threads), 1, 1},
          unsigned(launch.kernel->shared_bytes),
          parameters.data(),
          nullptr,
          nullptr,
          nullptr};
}

CUDA_MEMCPY3D Work::describeCopy(size_t step) const {
  const Step &copy = steps[step];
  CUDA_MEMCPY3D result = {};
  result.source.memoryType = kDeviceMemory;
  result.source.device = operands[copy.begin + 1].size;
  if (copy.kind == Kind::CopyToHost) {
    result.target.memoryType = kHostMemory;
    result.target.host = operands[copy.begin].data;
  } else {
    result.target.memoryType = kDeviceMemory;
    result.target.device = operands[copy.begin].size;
  }
  result.bytes = copy.extent;
  result.height = result.depth = 1;
  return result;
}

void Work::submit(const Driver &driver, CUstream stream) {
  for (size_t step = 0; step < size(); ++step) {
    if (isLaunch(step)) {
      CUDA_KERNEL_NODE_PARAMS launch = describeLaunch(step);
      driver.cuLaunchKernel(launch.function, launch.grid[0], 1, 1,
                            launch.block[0], 1, 1, launch.sharedBytes, stream,
                            launch.parameters, nullptr);
    } else if (CUDA_MEMCPY3D copy = describeCopy(step); copy.target.host) {
      driver.cuMemcpyDtoHAsync_v2(copy.target.host, copy.source.device,
                                  copy.bytes, stream);
    } else {
      driver.cuMemcpyDtoDAsync_v2(copy.target.device, copy.source.device,
                                  copy.bytes, stream);
    }
  }
}
