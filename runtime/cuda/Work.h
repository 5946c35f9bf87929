#ifndef LOWERING_RUNTIME_CUDA_WORK_H
#define LOWERING_RUNTIME_CUDA_WORK_H

#include "Driver.h"
#include "lowering_device.h"

#include <cstdint>
#include <vector>

namespace lowering::cuda {

/// Launches and copies that have been asked for, in order.
class Work {
public:
  enum class Kind : uint8_t { Launch, Copy, CopyToHost };

  void addLaunch(const LoweringDeviceKernel &kernel, CUfunction function,
                 int64_t blocks, const LoweringSlot *arguments);
  /// The target of `CopyToHost` is page-locked.
  void addCopy(Kind kind, void *to, const void *from, int64_t bytes);
  void clear();

  size_t size() const { return steps.size(); }
  bool isLaunch(size_t step) const { return steps[step].kind == Kind::Launch; }

  /// Whether the two differ in their steps' operands at most.
  bool hasStepsOf(const Work &other) const { return steps == other.steps; }
  bool hasOperandsOf(const Work &other, size_t step) const;

  /// The result points into this object, and holds until the next one is made.
  CUDA_KERNEL_NODE_PARAMS describeLaunch(size_t step);
  CUDA_MEMCPY3D describeCopy(size_t step) const;

  /// Puts each step on `stream`.
  void submit(const Driver &driver, CUstream stream);

private:
  struct Step {
    bool operator==(const Step &other) const {
      return kind == other.kind && kernel == other.kernel &&
             extent == other.extent;
    }

    Kind kind;
    const LoweringDeviceKernel *kernel;
    CUfunction function;
    /// Blocks or bytes.
    int64_t extent;
    /// Its range of `operands`: the arguments, or a target and a source.
    size_t begin, end;
  };

  std::vector<Step> steps;
  std::vector<LoweringSlot> operands;
  std::vector<void *> parameters;
};

} // namespace lowering::cuda

#endif
