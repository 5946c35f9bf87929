// One mapper for each kind of root. Each writes all of a kernel's launches.

#ifndef LOWERING_GPU_MAPPERS_H
#define LOWERING_GPU_MAPPERS_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// Maps, views, resizes, and reductions that one thread does alone.
void mapElements(Code &code, Elements &elements, Operation *root,
                 ThreadScheduleAttr schedule);

void mapConcat(Code &code, Elements &elements, ConcatOp op,
               ThreadScheduleAttr schedule);

void mapSquares(Code &code, Elements &elements, Operation *root,
                SquareScheduleAttr schedule);

/// A reduction in thread groups or splits.
void mapReduction(Code &code, Elements &elements, linalg::GenericOp op,
                  ThreadScheduleAttr schedule);

/// Softmax and the norms.
void mapRows(Code &code, Elements &elements, Operation *root,
             ThreadScheduleAttr schedule);

void mapScan(Code &code, Elements &elements, ScanOp op,
             ThreadScheduleAttr schedule);

void mapScatter(Code &code, Elements &elements, ScatterOp op,
                ThreadScheduleAttr schedule);

void mapArgsort(Code &code, Elements &elements, ArgsortOp op,
                ThreadScheduleAttr schedule);

void mapMatmul(Code &code, Elements &elements, MatmulOp op,
               BlockScheduleAttr schedule);

void mapConv(Code &code, Elements &elements, ConvOp op,
             BlockScheduleAttr schedule);

void mapAttention(Code &code, Elements &elements, AttentionOp op,
                  BlockScheduleAttr schedule);

} // namespace mlir::lowering

#endif
