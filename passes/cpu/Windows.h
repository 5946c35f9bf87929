#ifndef LOWERING_CPU_WINDOWS_H
#define LOWERING_CPU_WINDOWS_H

#include "cpu/Tile.h"

namespace mlir::lowering {

/// The rows of a convolution's product. Each is the window of one output pixel,
/// in the channels of one group.
class Windows {
public:
  Windows(Code &code, Elements &elements, ConvOp op, Tile &tile);

  ArrayRef<Index> getPixels() const { return pixels; }
  Index getDepth() const { return product(window) * channels; }

  /// The input channels of one group.
  int64_t getChannels() const { return channels; }

  /// Sums tile `number`, and reads its windows in place.
  Values sum(const Index &group, const Index &number, const Address &panel);

  /// Writes the window of pixel number `row` as the tile's operands. It may go
  /// on for up to `Tile::kStagedLanes` elements more.
  void stage(const Index &group, const Index &row, const Address &to);

private:
  Value getZeros();
  bool isPointwise();
  bool hasContiguousLines();
  Indices getPixel(const Index &number);
  Indices getSource(ArrayRef<Index> pixel, ArrayRef<Index> tap);
  Value isInImage(ArrayRef<Index> source, Value also = {});
  Address getPixelOr(Value zeros, const Address &first, ArrayRef<Index> source);
  Value isInterior(ArrayRef<Index> pixel, int64_t count);
  Values sumInterior(const Address &first, ArrayRef<Index> pixel,
                     const Address &panel);
  Values sumAtEdge(const Address &first, const Index &number,
                   const Address &panel);
  void stageAtEdge(const Address &first, ArrayRef<Index> pixel,
                   const Address &to);

  Code &code;
  ConvOp op;
  Tile &tile;
  Address image;
  Indices input, pixels, window;
  int64_t channels;
};

} // namespace mlir::lowering

#endif
