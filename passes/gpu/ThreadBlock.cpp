#include "gpu/ThreadBlock.h"

#include "dialect/Dialect.h"
#include "emit/Buffers.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "support/GpuSchedules.h"

namespace mlir::lowering {

Guard Guard::within(const Index &index, const Index &limit) const {
  Index first = index.getFirstAndStep().value_or(std::pair(index, 0)).first;
  Guard both = *this;
  if (!isWithin(first, limit))
    both.holds = code->isWithin(first, limit, holds);
  return both;
}

void Guard::run(function_ref<void()> then) const {
  if (holds)
    code->when(holds, then);
  else
    then();
}

Values Guard::choose(function_ref<Values()> then, ValueRange otherwise) const {
  if (!holds)
    return then();
  return code->branch(holds, otherwise.getTypes(), then,
                      [&]() -> Values { return otherwise; });
}

Value Guard::select(Value then, Value otherwise) const {
  return holds ? arith::SelectOp::create(code->b, holds, then, otherwise)
               : then;
}

Indices splitNumber(Code &code, const Index &number, ArrayRef<Index> shape) {
  Indices index = code.indices.delinearize(number, shape);
  for (auto [part, size] : llvm::zip_equal(index, shape))
    part = code.indices.pin(part, size);
  return index;
}

Address createScratch(Code &code, Type element, const Index &count) {
  Value elements = code.indices.emit(count);
  LimitOp::create(code.b, elements);
  return {ScratchOp::create(code.b, getBufferType(element), elements), 0};
}

ThreadBlock::ThreadBlock(Code &code, int64_t threads, Block &body)
    : code(code), threads(threads),
      thread(code.indices.getBounded(
          gpu::ThreadIdOp::create(code.b, gpu::Dimension::x), threads)),
      body(body) {}

void ThreadBlock::launch(Code &code, ArrayRef<Index> grid, int64_t threads,
                         Body body) {
  if (product(grid) == 0)
    return;
  ImplicitLocOpBuilder &b = code.b;
  Indices counts;
  for (const Index &count : grid)
    counts.push_back(code.indices.getSize(code.indices.emit(count)));
  Value blocks = code.indices.emit(product(counts)), one = code.indices.emit(1);
  auto op = gpu::LaunchOp::create(b, blocks, one, one,
                                  code.indices.emit(threads), one, one);
  b.setInsertionPointToStart(&op.getBody().front());
  ThreadBlock block(code, threads, op.getBody().front());
  Index number = code.indices.getBounded(
      gpu::BlockIdOp::create(b, gpu::Dimension::x), product(counts));
  Indices point = code.indices.delinearize(number, counts);
  for (auto [part, size] : llvm::zip_equal(point, grid))
    part = code.indices.pin(part, size);
  body(block, point);
  gpu::TerminatorOp::create(b);

  b.setInsertionPoint(op);
  op.getDynamicSharedMemorySizeMutable().assign(
      arith::ConstantIntOp::create(b, block.sharedBytes, 32));
  b.setInsertionPointAfter(op);
}

void ThreadBlock::launchOver(Code &code, ArrayRef<Index> shape, int64_t threads,
                             int64_t lanes,
                             function_ref<void(ArrayRef<Index>)> visit) {
  launch(code, code.indices.divideCeil(product(shape), threads * lanes),
         threads, [&](ThreadBlock &block, ArrayRef<Index> point) {
           block.visitShare(point[0], shape, lanes, visit);
         });
}

void ThreadBlock::visitShare(const Index &number, ArrayRef<Index> shape,
                             int64_t lanes,
                             function_ref<void(ArrayRef<Index>)> visit) {
  Index vectors = code.indices.divide(product(shape), lanes);
  Index vector = number * threads + thread;
  Guard(code).within(vector, vectors).run([&] {
    visit(code.indices.delinearize(code.indices.pin(vector, vectors) * lanes +
                                       code.indices.getLaneNumber(lanes),
                                   shape));
  });
}

Values ThreadBlock::strideLoop(const Index &first, const Index &limit,
                               int64_t stride, ValueRange carried,
                               Code::Step step) {
  ImplicitLocOpBuilder &b = code.b;
  Value begin = code.indices.emit(first), end = code.indices.emit(limit);
  auto op =
      scf::ForOp::create(b, begin, end, code.indices.emit(stride), carried,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.getBody());
  Index index = code.indices.getBounded(op.getInductionVar(), limit);
  scf::YieldOp::create(b, step(index, op.getRegionIterArgs()));
  return op.getResults();
}

Address ThreadBlock::allocate(Type element, int64_t count) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(code.b.getLoc(), &body);
  auto space =
      gpu::AddressSpaceAttr::get(b.getContext(), gpu::AddressSpace::Workgroup);
  auto inShared = [&](int64_t size, Type type) {
    return MemRefType::get({size}, type, MemRefLayoutAttrInterface(), space);
  };
  Value all = gpu::DynamicSharedMemoryOp::create(
      b, inShared(ShapedType::kDynamic, b.getI8Type()));
  Value start = arith::ConstantIndexOp::create(b, sharedBytes);
  sharedBytes += int64_t(
      llvm::alignTo(count * getElementBytes(element), kWidestAccessBytes));
  return {memref::ViewOp::create(b, inShared(count, element), all, start,
                                 ValueRange()),
          0};
}

void ThreadBlock::preferRegisters() {
  body.getParentOp()->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                              code.b.getI32IntegerAttr(1));
}

void ThreadBlock::barrier() { gpu::BarrierOp::create(code.b); }

} // namespace mlir::lowering
