// Without tensor cores, a warp is 4 by 8 threads whose rows and columns are
// interleaved, so that its loads from shared memory meet in no bank. With them,
// it holds tiles of 16 by 8 as PTX lays out the fragments of `mma.sync`.

#include "gpu/Accumulators.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "support/Builders.h"
#include "support/GpuSchedules.h"

namespace mlir::lowering {

/// The floats in one load from shared memory.
constexpr int64_t kFmaStep = 4;
/// `ldmatrix` loads squares of this side, and fragments are made of those.
constexpr int64_t kSide = 8;

Accumulators::Accumulators(ThreadBlock &block, BlockScheduleAttr schedule,
                           Precision precision, const SharedTile &rhs)
    : groupSize(schedule.getTensorCores() ? 4 : 8), code(block.code),
      precision(precision), usesMma(schedule.getTensorCores()) {
  block.preferRegisters();
  int64_t height = schedule.getRows() / schedule.getWarpsDown();
  int64_t width = rhs.columns / schedule.getWarpsAcross();
  Indices warp = splitNumber(
      code, block.thread,
      {schedule.getWarpsDown(), schedule.getWarpsAcross(), kWarpSize});
  warpTop = warp[0] * height;
  warpLeft = warp[1] * width;
  warpLane = warp[2];
  Indices place =
      splitNumber(code, warpLane, {kWarpSize / groupSize, groupSize});
  down = place[0];
  across = place[1];

  lanes = usesMma            ? 2
          : rhs.isTransposed ? 1
                             : findLanes(width / groupSize, kFmaStep);
  for (int64_t row = 0; row < height; row += kWarpSize / groupSize)
    rows.push_back(warpTop + row + down);
  for (int64_t column = 0; column < width; column += groupSize * lanes)
    columns.push_back(warpLeft + column + across * lanes);
}

Values Accumulators::start() const {
  return Values(rows.size() * columns.size(),
                createFloat(code.b, withLanes(code.b.getF32Type(), lanes), 0));
}

Values Accumulators::accumulate(ValueRange sums, const SharedTile &lhs,
                                const SharedTile &rhs) const {
  // A loop bounds the code, and how many loads ptxas may keep in flight.
  constexpr int64_t kUnrolledTerms = 16;
  int64_t unrolled = usesMma ? lhs.columns : kUnrolledTerms;
  int64_t step = !usesMma ? kFmaStep : precision.half ? 2 * kSide : kSide;
  auto iteration = [&](const Index &number, ValueRange before) {
    Values next = before;
    for (int64_t k = 0; k < unrolled; k += step) {
      if (usesMma)
        addByMma(next, lhs, rhs, number * unrolled + k);
      else
        addByFma(next, lhs, rhs, number * unrolled + k);
    }
    return next;
  };
  return code.loop(Span::whole(lhs.columns / unrolled), sums, iteration);
}

void Accumulators::addByFma(Values &sums, const SharedTile &lhs,
                            const SharedTile &rhs, const Index &k) const {
  ImplicitLocOpBuilder &b = code.b;
  Index depths = k + code.indices.getLaneNumber(kFmaStep);
  SmallVector<Values> right;
  for (const Index &column : columns) {
    if (rhs.isTransposed) {
      right.push_back(splitLanes(b, code.load(rhs.locate(depths, column))));
      continue;
    }
    right.emplace_back();
    for (int64_t i = 0; i < kFmaStep; ++i)
      right.back().push_back(code.load(
          rhs.locate(k + i, column + code.indices.getLaneNumber(lanes))));
  }
  Value *sum = sums.begin();
  for (const Index &row : rows) {
    Values left = splitLanes(b, code.load(lhs.locate(row, depths)));
    for (Value &factor : left)
      factor = spread(b, factor, lanes);
    for (const Values &factors : right) {
      for (auto [x, y] : llvm::zip_equal(left, factors))
        *sum = math::FmaOp::create(b, x, y, *sum);
      ++sum;
    }
  }
}

/// Four squares, of which each thread names one `row` and gets two neighbours.
Values Accumulators::loadMatrices(const Address &row, bool transpose) const {
  constexpr int64_t kSquares = 4;
  ImplicitLocOpBuilder &b = code.b;
  Value squares = nvgpu::LdMatrixOp::create(
      b, VectorType::get({kSquares, 2}, precision.stored), row.buffer,
      code.indices.emit(row.offset), transpose, kSquares);
  Values registers;
  for (int64_t square = 0; square < kSquares; ++square) {
    Type type = precision.half.isF16()
                    ? Type(VectorType::get(2, precision.half))
                    : b.getI32Type();
    registers.push_back(LLVM::BitcastOp::create(
        b, type, vector::ExtractOp::create(b, squares, square)));
  }
  return registers;
}

/// Its squares go down first, and then along the depth.
Values Accumulators::loadLeftFragment(const SharedTile &lhs, int64_t row,
                                      const Index &k) const {
  if (precision.half) {
    Indices named = splitNumber(code, warpLane, {2, 2 * kSide});
    return loadMatrices(
        lhs.locate(warpTop + row + named[1], k + named[0] * kSide), false);
  }
  Values registers;
  for (int64_t deeper : {0, 4})
    for (int64_t lower : {int64_t{0}, kSide})
      registers.push_back(code.load(
          lhs.locate(warpTop + row + lower + down, k + deeper + across)));
  return registers;
}

/// Two registers for each of `columns`.
Values Accumulators::loadRightFragments(const SharedTile &rhs,
                                        const Index &k) const {
  Values registers;
  auto width = int64_t(columns.size()) * kSide;
  if (!precision.half) {
    for (int64_t column = 0; column < width; column += kSide)
      for (int64_t deeper : {0, 4})
        registers.push_back(code.load(
            rhs.locate(k + deeper + across, warpLeft + column + down)));
    return registers;
  }
  Indices named = splitNumber(code, warpLane, {2, 2, kSide});
  for (int64_t column = 0; column < width; column += 2 * kSide) {
    Index top = k + named[1] * kSide,
          left = warpLeft + column + named[0] * kSide;
    registers.append(
        rhs.isTransposed
            ? loadMatrices(rhs.locate(top, left + named[2]), false)
            : loadMatrices(rhs.locate(top + named[2], left), true));
  }
  return registers;
}

Values Accumulators::multiplyFragments(ValueRange left, ValueRange right,
                                       ValueRange sums) const {
  ImplicitLocOpBuilder &b = code.b;
  auto toRegisters = [&](ValueRange fragment) {
    return llvm::map_to_vector(fragment, [&](Value x) -> Value {
      return precision.half ? x
                            : arith::BitcastOp::create(b, b.getI32Type(), x);
    });
  };
  NVVM::MMATypes type = !precision.half          ? NVVM::MMATypes::tf32
                        : precision.half.isF16() ? NVVM::MMATypes::f16
                                                 : NVVM::MMATypes::bf16;
  Values lhs = toRegisters(left), rhs = toRegisters(right);
  Value product = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(b.getContext(),
                                       llvm::to_vector(sums.getTypes())),
      lhs, rhs, sums, {2 * kSide, kSide, precision.half ? 2 * kSide : kSide},
      std::nullopt, std::nullopt, std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  return llvm::map_to_vector(
      llvm::seq(int64_t(sums.size())), [&](int64_t i) -> Value {
        return LLVM::ExtractValueOp::create(b, product, i);
      });
}

void Accumulators::addByMma(Values &sums, const SharedTile &lhs,
                            const SharedTile &rhs, const Index &k) const {
  ImplicitLocOpBuilder &b = code.b;
  Values right = loadRightFragments(rhs, k);
  for (size_t row = 0; row < rows.size(); row += 2) {
    Values left = loadLeftFragment(lhs, int64_t(row) * kSide, k);
    for (size_t column = 0; column < columns.size(); ++column) {
      Value &upper = sums[row * columns.size() + column];
      Value &lower = sums[(row + 1) * columns.size() + column];
      Values fragment = splitLanes(b, upper);
      fragment.append(splitLanes(b, lower));
      fragment = multiplyFragments(left, ValueRange(right).slice(2 * column, 2),
                                   fragment);
      upper = joinLanes(b, ValueRange(fragment).take_front(2));
      lower = joinLanes(b, ValueRange(fragment).take_back(2));
    }
  }
}

void Accumulators::drain(
    ValueRange sums, const Index &top, const Index &left, const Index &height,
    const Index &width,
    function_ref<void(const Index &, const Index &, Value)> finish) const {
  // A vector must be inside or outside as a whole.
  int64_t together =
      findLanes(width.getConstant().value_or(ShapedType::kDynamic), lanes);
  auto drainRow = [&](const Index &row, ValueRange rowSums) {
    for (auto [first, sum] : llvm::zip_equal(columns, rowSums)) {
      Values scalars = together < lanes ? splitLanes(code.b, sum) : Values();
      for (int64_t lane = 0; lane < lanes; lane += together) {
        Value part =
            scalars.empty()
                ? sum
                : joinLanes(code.b, ValueRange(scalars).slice(lane, together));
        Index column =
            left + first + lane + code.indices.getLaneNumber(together);
        Guard(code).within(column, width).run([&] {
          finish(row, column, part);
        });
      }
    }
  };
  for (size_t i = 0; i < rows.size(); ++i)
    Guard(code).within(top + rows[i], height).run([&] {
      drainRow(code.indices.pin(top + rows[i], height),
               sums.slice(i * columns.size(), columns.size()));
    });
}

} // namespace mlir::lowering
