// One emitter for each kind of root. Each writes a whole kernel.

#ifndef LOWERING_CPU_EMITTERS_H
#define LOWERING_CPU_EMITTERS_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// Maps, views, reductions and concatenation.
void emitLoops(Code &code, Elements &elements, Operation *root,
               LoopScheduleAttr schedule);

void emitTranspose(Code &code, Elements &elements, Operation *root,
                   TransposeScheduleAttr schedule);

void emitScatter(Code &code, Elements &elements, ScatterOp op,
                 LoopScheduleAttr schedule);

void emitScan(Code &code, Elements &elements, ScanOp op,
              LoopScheduleAttr schedule);

void emitArgsort(Code &code, Elements &elements, ArgsortOp op,
                 LoopScheduleAttr schedule);

void emitOrder(Code &code, Elements &elements, OrderOp op,
               LoopScheduleAttr schedule);

/// Softmax and the norms.
void emitRows(Code &code, Elements &elements, Operation *root,
              RowScheduleAttr schedule);

void emitResample(Code &code, Elements &elements, ResampleOp op,
                  RowScheduleAttr schedule);

void emitFourier(Code &code, Elements &elements, FourierOp op,
                 RowScheduleAttr schedule);

void emitMatmul(Code &code, Elements &elements, MatmulOp op,
                TileScheduleAttr schedule);

void emitCorrelate(Code &code, Elements &elements, CorrelateOp op,
                   TileScheduleAttr schedule);

void emitConv(Code &code, Elements &elements, ConvOp op,
              TileScheduleAttr schedule);

void emitWinograd(Code &code, Elements &elements, ConvOp op,
                  WinogradScheduleAttr schedule);

void emitAttention(Code &code, Elements &elements, AttentionOp op,
                   TileScheduleAttr schedule);

/// Its other way. It computes nothing if `runs` is 0 and not 1.
void emitFewQueries(Code &code, Elements &elements, AttentionOp op,
                    TileScheduleAttr schedule, const Index &runs);

} // namespace mlir::lowering

#endif
