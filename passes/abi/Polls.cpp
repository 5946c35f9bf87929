#include "abi/Polls.h"

#include "emit/LongLoops.h"
#include "lowering_abi.h"

namespace mlir::lowering {

constexpr int kParallelForSlot = offsetof(LoweringRuntime, parallel_for) / 8;

/// A function's loops share one countdown from this.
constexpr int64_t kFullCount = 4096;

/// An iteration may be a few instructions. If it has a kernel, that polls too.
constexpr int64_t kProgramIterationsPerPoll = 64;

/// Takes so much off the count for each of `iterations`, an i64.
static void mark(ImplicitLocOpBuilder &b, Value iterations,
                 int64_t iterationsPerPoll) {
  Value each = LLVM::ConstantOp::create(b, b.getI64Type(),
                                        kFullCount / iterationsPerPoll);
  LLVM::MulOp::create(b, iterations, each)->setAttr(kPollAttr, b.getUnitAttr());
}

/// Runs `loop`, whose step is 1, in strips. Only they are counted, so that its
/// body stays as it is.
static void markStrips(scf::ForOp loop, int64_t iterationsPerPoll) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Value most = arith::ConstantIndexOp::create(b, iterationsPerPoll);
  auto strips = scf::ForOp::create(
      b, loop.getLowerBound(), loop.getUpperBound(), most, loop.getInitArgs(),
      [](OpBuilder &, Location, Value, ValueRange) {});
  loop->replaceAllUsesWith(strips);
  b.setInsertionPointToStart(strips.getBody());
  Value first = strips.getInductionVar();
  Value iterations = arith::MinSIOp::create(
      b, arith::SubIOp::create(b, loop.getUpperBound(), first), most);
  mark(b, arith::IndexCastOp::create(b, b.getI64Type(), iterations),
       iterationsPerPoll);
  loop.setLowerBound(first);
  loop.setUpperBound(arith::AddIOp::create(b, first, iterations));
  loop.getInitArgsMutable().assign(strips.getRegionIterArgs());
  loop->moveBefore(scf::YieldOp::create(b, loop.getResults()));
}

void markPolls(func::FuncOp function) {
  function.walk([](scf::WhileOp loop) {
    auto b =
        ImplicitLocOpBuilder::atBlockBegin(loop.getLoc(), loop.getAfterBody());
    mark(b, LLVM::ConstantOp::create(b, b.getI64Type(), 1),
         kProgramIterationsPerPoll);
  });
  function.walk([](scf::ForOp loop) {
    if (Attribute iterations = loop->removeAttr(kPollAttr))
      markStrips(loop, cast<IntegerAttr>(iterations).getInt());
  });
}

static SmallVector<LLVM::MulOp> findMarks(LLVM::LLVMFuncOp function) {
  SmallVector<LLVM::MulOp> marks;
  function.walk([&](LLVM::MulOp op) {
    if (op->hasAttr(kPollAttr))
      marks.push_back(op);
  });
  return marks;
}

bool hasPolls(LLVM::LLVMFuncOp function) {
  return !findMarks(function).empty();
}

static Value loadPointer(ImplicitLocOpBuilder &b, Value slots, int number) {
  Type pointer = slots.getType();
  return LLVM::LoadOp::create(b, pointer,
                              LLVM::GEPOp::create(b, pointer, b.getI64Type(),
                                                  slots, LLVM::GEPArg(number)));
}

/// Gives the status of a parallel loop without tasks.
static Value poll(ImplicitLocOpBuilder &b, Value runtime) {
  Value null = LLVM::ZeroOp::create(b, runtime.getType());
  Value zero = LLVM::ConstantOp::create(b, b.getI64Type(), 0);
  SmallVector<Value> operands = {loadPointer(b, runtime, kParallelForSlot),
                                 runtime,
                                 null,
                                 null,
                                 zero,
                                 zero};
  auto type = LLVM::LLVMFunctionType::get(
      b.getI32Type(),
      llvm::to_vector(ValueRange(operands).drop_front().getTypes()));
  return LLVM::CallOp::create(b, type, operands).getResult();
}

void expandPolls(LLVM::LLVMFuncOp function) {
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  Type i64 = b.getI64Type();
  auto integer = [&](Type type, int64_t value) -> Value {
    return LLVM::ConstantOp::create(b, type, value);
  };
  Value first = function.getArgument(0), full = integer(i64, kFullCount);
  Value count =
      LLVM::AllocaOp::create(b, first.getType(), i64, integer(i64, 1));
  LLVM::StoreOp::create(b, full, count);
  bool isTasks = function.getResultTypes().empty();

  for (LLVM::MulOp mark : findMarks(function)) {
    mark->removeAttr(kPollAttr);
    Block *before = mark->getBlock();
    Block *iteration = before->splitBlock(mark->getNextNode());
    Block *asking = b.createBlock(iteration);
    LLVM::StoreOp::create(b, full, count);
    Value status =
        poll(b, isTasks ? loadPointer(b, first, kRuntimeSlot) : first);
    Value isOk = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, status,
                                      integer(status.getType(), LOWERING_OK));
    Block *exit = b.createBlock(iteration);
    LLVM::ReturnOp::create(b, ValueRange(status).drop_front(isTasks));
    b.setInsertionPointToEnd(asking);
    LLVM::CondBrOp::create(b, isOk, iteration, exit);

    b.setInsertionPointToEnd(before);
    Value left =
        LLVM::SubOp::create(b, LLVM::LoadOp::create(b, i64, count), mark);
    LLVM::StoreOp::create(b, left, count);
    Value isDue = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::sle, left,
                                       integer(i64, 0));
    // With these weights, registers are saved only on the way to the call.
    LLVM::CondBrOp::create(b, isDue, asking, ValueRange(), iteration,
                           ValueRange(),
                           std::pair<uint32_t, uint32_t>(1, 1 << 20));
  }
}

} // namespace mlir::lowering
