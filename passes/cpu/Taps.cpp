#include "cpu/Taps.h"

#include "emit/Shuffles.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "support/Builders.h"
#include "support/Packing.h"

namespace mlir::lowering {

Taps::Taps(Code &code, Elements &elements, ResampleOp op, const Index &position,
           Value bits)
    : code(code), elements(elements), op(op), position(position), bits(bits) {
  auto load = [&](Value table, ArrayRef<Index> index) {
    return code.indices.getSize(arith::IndexCastOp::create(
        code.b, code.b.getIndexType(), elements.get(table, index)));
  };
  for (int64_t tap : llvm::seq(op.getIndices().getType().getDimSize(0)))
    indices.push_back(load(op.getIndices(), {tap, position}));
  if (op.getCounts())
    indices.push_back(getFirst() + load(op.getCounts(), position) - 1);
  else if (op.getWeights())
    for (int64_t row : llvm::seq(op.getWeights().getType().getDimSize(0)))
      weights.push_back(elements.get(op.getWeights(), {row, position}));
}

Values Taps::accumulate(Values sums, Add add) {
  int64_t together = bits ? 2 : 1;
  if (!op.getCounts()) {
    for (auto [row, weight] : llvm::enumerate(weights))
      sums =
          add(sums, ArrayRef(indices).slice(row * together, together), weight);
    return sums;
  }
  Index rows = elements.getShape(op.getWeights()).front();
  Index used = code.indices.divideCeil(getLast() - getFirst() + 1, together);
  return code.loop(
      {0, used, rows}, sums, [&](const Index &row, ValueRange sums) {
        Indices read = {getFirst() + row * together};
        // The weight beyond an odd number of taps is zero.
        if (bits)
          read.push_back(code.indices.min(read.front() + 1, getLast()));
        return add(sums, read, elements.get(op.getWeights(), {row, position}));
      });
}

Value Taps::sum(int64_t lanes, Read read) {
  ImplicitLocOpBuilder &b = code.b;
  if (!op.getWeights())
    return spread(b, read(getFirst()), lanes);
  if (bits)
    return sumBytes(lanes, read);
  // Adding to -0 changes nothing, so the first addition folds away.
  Value zeros =
      createFloat(b, withLanes(op.getType().getElementType(), lanes), -0.0);
  return accumulate(
             {zeros},
             [&](ValueRange sums, ArrayRef<Index> tap, Value weight) -> Values {
               return {createMultiplyAdd(b, spread(b, read(tap.front()), lanes),
                                         spread(b, weight, lanes),
                                         sums.front())};
             })
      .front();
}

/// The widest instruction that multiplies pairs of i16, of which `bytes` fill
/// at least four registers with sums. Null if there is none.
static const DotInstruction *findPairProduct(Operation *op, int64_t bytes) {
  auto target =
      op->getParentOfType<ModuleOp>()->getAttrOfType<TargetAttr>(kTargetAttr);
  for (int64_t lanes = bytes / 4; lanes >= 4; lanes /= 2)
    if (const DotInstruction *found =
            findDotInstruction(target, /*isInteger=*/true, /*dot=*/2, lanes))
      return found;
  return nullptr;
}

/// Adds `first` times the low half of `weights` and `second` times the high.
/// Sum `q` of each four gets the `q`th quarter of each 16 bytes.
static Values addPairs(ImplicitLocOpBuilder &b, const DotInstruction &product,
                       ValueRange sums, Value first, Value second,
                       Value weights) {
  int64_t bytes = 4 * product.lanes;
  auto asWords = [&](Value vector) -> Value {
    return vector::BitCastOp::create(
        b, VectorType::get(bytes / 2, b.getI16Type()), vector);
  };
  weights = asWords(spread(b, weights, product.lanes));
  Value zeros = createInteger(b, withLanes(b.getI8Type(), bytes), 0);
  Values next;
  for (int64_t done = 0; done < countLanes(first); done += bytes) {
    auto cut = [&](Value all) {
      return pickLanes(b, all, all, bytes, [&](int64_t i) { return done + i; });
    };
    for (int64_t quarter = 0; quarter < 4; ++quarter) {
      Value pairs = interleave(b, cut(first), cut(second), quarter / 2);
      Value words = asWords(interleave(b, pairs, zeros, quarter % 2));
      Value sum = sums[next.size()];
      Value terms = LLVM::CallIntrinsicOp::create(
                        b, sum.getType(), b.getStringAttr(product.intrinsic),
                        ValueRange{words, weights})
                        .getResult(0);
      next.push_back(arith::AddIOp::create(b, sum, terms));
    }
  }
  return next;
}

/// The same with one sum, for a target that multiplies no pairs.
static Value addSingles(ImplicitLocOpBuilder &b, Value sum, ValueRange pair,
                        Value weights) {
  for (Value bytes : pair) {
    Value weight = arith::TruncIOp::create(b, b.getI16Type(), weights);
    weight = arith::ExtSIOp::create(b, sum.getType(),
                                    spread(b, weight, countLanes(sum)));
    sum = createMultiplyAdd(b, arith::ExtUIOp::create(b, sum.getType(), bytes),
                            weight, sum);
    weights = arith::ShRUIOp::create(b, weights,
                                     createInteger(b, b.getI32Type(), 16));
  }
  return sum;
}

/// Clamps and narrows to bytes.
static Value saturate(ImplicitLocOpBuilder &b, Value sums) {
  sums = arith::MaxSIOp::create(b, sums, createInteger(b, sums.getType(), 0));
  sums = arith::MinSIOp::create(b, sums, createInteger(b, sums.getType(), 255));
  return arith::TruncIOp::create(b, withLanes(b.getI8Type(), countLanes(sums)),
                                 sums);
}

Value Taps::sumBytes(int64_t lanes, Read read) {
  ImplicitLocOpBuilder &b = code.b;
  const DotInstruction *product = findPairProduct(op, lanes);
  int64_t width = product ? product->lanes : lanes;
  Value one = createInteger(b, b.getI32Type(), 1);
  Value half =
      arith::ShLIOp::create(b, one, arith::SubIOp::create(b, bits, one));
  Values sums = accumulate(
      Values(lanes / width, spread(b, half, width)),
      [&](ValueRange sums, ArrayRef<Index> pair, Value weights) -> Values {
        Value first = spread(b, read(pair[0]), lanes);
        Value second = spread(b, read(pair[1]), lanes);
        if (product)
          return addPairs(b, *product, sums, first, second, weights);
        return {addSingles(b, sums.front(), {first, second}, weights)};
      });
  for (Value &sum : sums)
    sum = combine<arith::ShRSIOp>(b, sum, bits);
  Value bytes = saturate(b, concatenate(b, sums));
  if (!product)
    return bytes;
  return pickLanes(b, bytes, bytes, lanes, [&](int64_t i) {
    int64_t within = i % (4 * width);
    return i - within + within % 16 / 4 * width + within / 16 * 4 + i % 4;
  });
}

} // namespace mlir::lowering
