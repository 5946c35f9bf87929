#ifndef LOWERING_RUNTIME_GUARDEDCALL_H
#define LOWERING_RUNTIME_GUARDEDCALL_H

#include "Call.h"

namespace lowering {

/// The end of each buffer that touches a page which cannot be read or written.
enum class GuardedEdge : uint8_t { Start, End };

/// A call for finding faults in compiled code. A step past `edge` of any buffer
/// is a segmentation fault, and fresh memory holds a poison that differs with
/// `edge`. To be exact to the byte it gives up the ABI's alignment, which
/// generated code uses only for speed.
class GuardedCall : public Call {
public:
  GuardedCall(int threads, GuardedEdge edge);
  ~GuardedCall() override;

  /// A guarded copy that lasts as long as the call.
  void *copyArgument(const void *data, int64_t bytes, bool isWritable);

private:
  Block newBlock(int64_t bytes) override;
  int32_t runTasks(LoweringTasks tasks, const LoweringSlot *arguments,
                   int64_t count, int64_t scratchBytes) override;

  GuardedEdge edge;
  std::vector<Block> copies;
};

} // namespace lowering

#endif
