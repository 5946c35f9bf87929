#include "cpu/Passes.h"

#include "emit/Lanes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERPERMUTES
#include "cpu/Passes.h.inc"

static Value call(ImplicitLocOpBuilder &b, StringRef intrinsic,
                  ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, operands.front().getType(),
                                       b.getStringAttr(intrinsic), operands)
      .getResult(0);
}

static Value lowerPermute(PermuteOp op, TargetAttr target) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  int64_t lanes = countLanes(op);
  auto has = [&](StringRef feature) { return hasFeature(target, feature); };
  if (lanes == 16 && has("avx512f"))
    return call(b, "llvm.x86.avx512.permvar.sf.512", op.getOperands());
  if (lanes == 8 && has("avx2"))
    return call(b, "llvm.x86.avx2.permps", op.getOperands());
  if (lanes == 4 && has("avx"))
    return call(b, "llvm.x86.avx.vpermilvar.ps", op.getOperands());

  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(),
                                       op.getPositions().getType(), value);
  };
  Value positions =
      arith::AndIOp::create(b, op.getPositions(), number(lanes - 1));
  if (lanes == 4 && has("neon")) {
    // NEON permutes bytes: lane p consists of bytes 4p to 4p + 3.
    positions = arith::MulIOp::create(b, positions, number(0x04040404));
    positions = arith::AddIOp::create(b, positions, number(0x03020100));
    auto toBytes = [&](Value vector) -> Value {
      return vector::BitCastOp::create(b, VectorType::get(16, b.getI8Type()),
                                       vector);
    };
    Value bytes = call(b, "llvm.aarch64.neon.tbl1",
                       {toBytes(op.getSource()), toBytes(positions)});
    return vector::BitCastOp::create(b, op.getType(), bytes);
  }
  SmallVector<Value> elements;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    Value position = arith::IndexCastOp::create(
        b, b.getIndexType(), vector::ExtractOp::create(b, positions, lane));
    elements.push_back(
        vector::ExtractOp::create(b, op.getSource(), OpFoldResult(position)));
  }
  return vector::FromElementsOp::create(b, op.getType(), elements);
}

namespace {
struct LowerPermutes : impl::LowerPermutesBase<LowerPermutes> {
  void runOnOperation() override {
    FailureOr<TargetAttr> target = getTarget(getOperation());
    if (failed(target))
      return signalPassFailure();
    getOperation().walk([&](PermuteOp op) {
      op.replaceAllUsesWith(lowerPermute(op, *target));
      op.erase();
    });
  }
};
} // namespace

} // namespace mlir::lowering
