// One emitter for each kind of root. Each writes a whole kernel.

#ifndef LOWERING_CPU_EMITTERS_H
#define LOWERING_CPU_EMITTERS_H

#include "cpu/Elements.h"

namespace mlir::lowering {

/// Maps, views, reductions and concatenation.
void emitLoops(Code &code, Elements &elements, Operation *root,
               LoopScheduleAttr schedule);

/// Softmax and the norms.
void emitRows(Code &code, Elements &elements, Operation *root,
              RowScheduleAttr schedule);

void emitMatmul(Code &code, Elements &elements, MatmulOp op,
                TileScheduleAttr schedule);

void emitConv(Code &code, Elements &elements, ConvOp op,
              TileScheduleAttr schedule);

void emitAttention(Code &code, Elements &elements, AttentionOp op,
                   TileScheduleAttr schedule);

/// `outer` followed by `inner`.
inline Indices join(ArrayRef<Index> outer, ArrayRef<Index> inner) {
  Indices index(outer);
  llvm::append_range(index, inner);
  return index;
}

} // namespace mlir::lowering

#endif
