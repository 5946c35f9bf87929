// A tile's sums in the matrix registers of Intel's AMX.

#ifndef LOWERING_CPU_AMX_H
#define LOWERING_CPU_AMX_H

#include "cpu/Tile.h"

namespace mlir::lowering {

/// Writes to the tile's scratch the products of its rows, which start at `lhs`
/// and are `rowStride` apart, with `panel`. `depth` is a multiple of `kAmxDot`.
void multiplyWithAmx(Code &code, Tile &tile, const Address &lhs,
                     const Index &rowStride, const Address &panel,
                     const Index &depth);

} // namespace mlir::lowering

#endif
