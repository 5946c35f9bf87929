#ifndef LOWERING_GPU_THREADBLOCK_H
#define LOWERING_GPU_THREADBLOCK_H

#include "emit/Code.h"

namespace mlir::lowering {

/// A conjunction of bounds, without those that are known to hold.
class Guard {
public:
  explicit Guard(Code &code) : code(&code) {}

  /// Also `0 <= index < limit`. Of a vector, only the first lane is looked at.
  Guard within(const Index &index, const Index &limit) const;

  void run(function_ref<void()> then) const;
  Values choose(function_ref<Values()> then, ValueRange otherwise) const;
  Value select(Value then, Value otherwise) const;

private:
  Code *code;
  Value holds;
};

/// Writes what each thread of one launch does.
class ThreadBlock {
public:
  using Body = function_ref<void(ThreadBlock &, ArrayRef<Index>)>;

  /// Runs `body` in a block of `threads` threads for each point of `grid`.
  static void launch(Code &code, ArrayRef<Index> grid, int64_t threads,
                     Body body);

  /// Runs `visit` for each index of `shape`, `lanes` at a time, with
  /// neighbouring threads at neighbouring indices.
  static void launchOver(Code &code, ArrayRef<Index> shape, int64_t threads,
                         int64_t lanes,
                         function_ref<void(ArrayRef<Index>)> visit);

  /// The part of that which falls to block `number`.
  void visitShare(const Index &number, ArrayRef<Index> shape, int64_t lanes,
                  function_ref<void(ArrayRef<Index>)> visit);

  /// A loop from `first` to below `limit`, in steps of `stride`.
  Values strideLoop(const Index &first, const Index &limit, int64_t stride,
                    ValueRange carried, Code::Step step);

  /// New shared memory.
  Address allocate(Type element, int64_t count);

  void barrier();

  /// ptxas would otherwise spill a few values to fit more blocks on the chip.
  void preferRegisters();

  Code &code;
  const int64_t threads;
  Index thread;

private:
  ThreadBlock(Code &code, int64_t threads, Block &body);

  Block &body;
  int64_t sharedBytes = 0;
};

/// `number` as an index of `shape`, each part computed once.
Indices splitNumber(Code &code, const Index &number, ArrayRef<Index> shape);

/// Device memory for the kernel's launches.
Address createScratch(Code &code, Type element, const Index &count);

} // namespace mlir::lowering

#endif
