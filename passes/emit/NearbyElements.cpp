// Gathers that need no load for each element. Where the lanes are close
// together in one row, as in a resize, that stretch is loaded in whole vectors
// and permuted. Where a lane's taps are neighbours, one load brings them all.

#include "emit/Elements.h"

#include "emit/Shuffles.h"
#include "support/Builders.h"

#include <cmath>

namespace mlir::lowering {

constexpr int64_t kNarrowestPermute = 4;

/// `vector` cut to `lanes` lanes, or with its last lane repeated.
static Value resize(ImplicitLocOpBuilder &b, Value vector, int64_t lanes) {
  int64_t had = countLanes(vector);
  if (had == 1 || had == lanes)
    return spread(b, vector, lanes);
  auto picks = llvm::map_to_vector(
      llvm::seq(lanes), [&](int64_t lane) { return std::min(lane, had - 1); });
  return vector::ShuffleOp::create(b, vector, vector, picks);
}

Value Elements::getNearby(Value tensor, ArrayRef<Index> index, double slope) {
  int64_t lanes = index.empty() ? 1 : index.back().getLanes();
  if (code.isForGpu || lanes < kNarrowestPermute ||
      countLanes(index.drop_back()) > 1 ||
      !getElementTypeOrSelf(tensor).isF32())
    return get(tensor, index);

  auto width = int64_t(llvm::PowerOf2Ceil(lanes));
  auto reach = int64_t(std::ceil(slope * double(lanes - 1))) + 1;
  auto length = int64_t(llvm::alignTo(reach, width));
  Index row = getShape(tensor).back();
  length = std::clamp<int64_t>(row.getConstant().value_or(length), 1, length);

  Value positions = resize(b, code.indices.emit(index.back()), width);
  Index first = 0;
  if (row != length)
    first = code.indices.min(
        code.indices.get(vector::ExtractOp::create(b, positions, 0)),
        row - length);
  auto narrow = [&](Value indices) -> Value {
    Type type = withLanes(b.getI32Type(), countLanes(indices));
    return spread(b, b.createOrFold<arith::IndexCastOp>(type, indices), width);
  };
  Value offsets = arith::SubIOp::create(b, narrow(positions),
                                        narrow(code.indices.emit(first)));
  auto isBelow = [&](int64_t limit) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, offsets,
                                 narrow(code.indices.emit(limit)));
  };

  auto permute = [&]() -> Values {
    Value result;
    for (int64_t done = 0; done < length; done += width) {
      Index lane = code.indices.getLaneNumber(std::min(width, length - done));
      Value chunk = get(tensor, join(index.drop_back(), first + done + lane));
      chunk = PermuteOp::create(b, withLanes(b.getF32Type(), width),
                                resize(b, chunk, width), offsets);
      result = result ? arith::SelectOp::create(b, isBelow(done), result, chunk)
                      : chunk;
    }
    return {resize(b, result, lanes)};
  };
  // The slope is only a hint, and a dynamic row may be shorter than the
  // stretch.
  Value fits = vector::ReductionOp::create(b, vector::CombiningKind::AND,
                                           isBelow(length));
  return code.branch(
      code.isWithin(length - 1, row, fits), withLanes(b.getF32Type(), lanes),
      permute,
      [&]() -> Values { return {spread(b, get(tensor, index), lanes)}; })[0];
}

/// Turns a window for each lane into a vector for each place in the windows.
static Values transposeWindows(ImplicitLocOpBuilder &b, ValueRange windows) {
  auto lanes = int64_t(windows.size());
  int64_t length = countLanes(windows.front()), run = kNarrowestPermute;
  Values vectors;
  for (int64_t first = 0; first < run; first += run / length) {
    Values parts;
    for (int64_t lane = first; lane < lanes; lane += run)
      llvm::append_range(parts, windows.slice(lane, run / length));
    vectors.push_back(concatenate(b, parts));
  }
  // Each round parts the even elements of two vectors' runs from the odd ones.
  for (int64_t parted = 1; parted < length; parted *= 2)
    vectors = llvm::map_to_vector(llvm::seq(length), [&](int64_t n) {
      int64_t pair = 2 * n % length, odd = 2 * n / length;
      return pickLanes(b, vectors[pair], vectors[pair + 1], lanes,
                       [&](int64_t i) {
                         return i - i % run + 2 * i % run + odd +
                                2 * (i % run) / run * lanes;
                       });
    });
  return vectors;
}

/// The extracts that a hint `lowering.window` joins to `member`, if any does.
static SmallVector<tensor::ExtractOp> findWindow(tensor::ExtractOp member) {
  SmallVector<tensor::ExtractOp> taps;
  IntegerAttr length;
  for (auto tap : member->getBlock()->getOps<tensor::ExtractOp>()) {
    if (!llvm::equal(tap->getOperands().drop_back(),
                     member->getOperands().drop_back()))
      continue;
    if (auto hint = tap->getAttrOfType<IntegerAttr>(
            LoweringDialect::WindowAttrHelper::getNameStr())) {
      length = hint;
      taps.clear();
    }
    taps.push_back(tap);
    if (length && int64_t(taps.size()) == length.getInt() &&
        llvm::is_contained(taps, member))
      return taps;
  }
  return {};
}

void Elements::evaluateWindow(tensor::ExtractOp member, Point &point) {
  SmallVector<tensor::ExtractOp> taps = findWindow(member);
  if (taps.empty() || member.getIndices().empty() || code.isForGpu || code.mask)
    return;
  Value tensor = member.getTensor();
  Indices row, places;
  for (Value position : member.getIndices().drop_back())
    row.push_back(evaluateIndex(position, point));
  for (tensor::ExtractOp tap : taps)
    places.push_back(evaluateIndex(tap.getIndices().back(), point));
  int64_t lanes = places.front().getLanes(), length = int64_t(taps.size());
  if ((length != 2 && length != 4) || countLanes(row) > 1 ||
      lanes < kNarrowestPermute || !llvm::isPowerOf2_64(lanes))
    return;

  auto narrow = [&](const Index &place) {
    return b.createOrFold<arith::IndexCastOp>(
        withLanes(b.getI32Type(), lanes),
        spread(b, code.indices.emit(place), lanes));
  };
  Value starts = code.indices.emit(places.front()), fit;
  for (int64_t tap = 1; tap < length; ++tap) {
    Value distance =
        arith::SubIOp::create(b, narrow(places[tap]), narrow(places.front()));
    Value follows =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, distance,
                              createInteger(b, distance.getType(), tap));
    fit = fit ? arith::AndIOp::create(b, fit, follows) : follows;
  }
  Values each = splitLanes(b, starts);
  auto loadWindows = [&] {
    return transposeWindows(b, llvm::map_to_vector(each, [&](Value start) {
                              Index window = code.indices.getSize(start) +
                                             code.indices.getLaneNumber(length);
                              return spread(b, get(tensor, join(row, window)),
                                            length);
                            }));
  };
  auto loadElements = [&]() -> Values {
    return llvm::map_to_vector(places, [&](const Index &place) {
      return spread(b, get(tensor, join(row, place)), lanes);
    });
  };
  Values elements = code.branch(
      vector::ReductionOp::create(b, vector::CombiningKind::AND, fit),
      SmallVector<Type>(length, withLanes(member.getType(), lanes)),
      loadWindows, loadElements);
  for (auto [tap, element] : llvm::zip_equal(taps, elements))
    point.values[tap] = element;
}

} // namespace mlir::lowering
