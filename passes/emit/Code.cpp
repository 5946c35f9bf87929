#include "emit/Code.h"

#include "dialect/Dialect.h"
#include "emit/Buffers.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <numeric>

namespace mlir::lowering {

constexpr int64_t kLongestOddVector = 7;

SmallVector<int64_t> getLoopOrder(DenseI64ArrayAttr order, int64_t loops) {
  return order ? llvm::to_vector(order.asArrayRef())
               : llvm::to_vector(llvm::seq(loops));
}

void Code::parallel(ArrayRef<Index> grid, const Index &scratch,
                    function_ref<void(ArrayRef<Index>, Address)> task,
                    DenseI64ArrayAttr order) {
  if (product(grid) == 0)
    return;
  SmallVector<int64_t> dims = getLoopOrder(order, int64_t(grid.size()));
  Indices counts;
  for (int64_t dim : dims)
    counts.push_back(indices.getSize(indices.emit(grid[dim])));
  Value tasks = indices.emit(product(counts));
  auto op = ParallelOp::create(b, tasks, indices.emit(scratch));
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&op.getBody(), {},
                              {b.getIndexType(), getBufferType(b.getF32Type())},
                              {b.getLoc(), b.getLoc()});
  Indices digits = indices.delinearize(
      indices.getBounded(body->getArgument(0), product(counts)), counts);
  Indices point(grid.size());
  for (auto [digit, dim] : llvm::zip_equal(digits, dims))
    point[dim] = indices.pin(digit, grid[dim]);
  task(point, {body->getArgument(1), 0});
  YieldOp::create(b, ValueRange());
}

Span Code::getChunk(const Index &number, int64_t length, const Index &size) {
  return {number * length, indices.min((number + 1) * length, size), size};
}

Values Code::loop(const Span &span, ValueRange carried, Step step) {
  if (span.begin == span.end)
    return carried;
  if (span.end - span.begin == 1)
    return step(indices.pin(span.begin, span.size), carried);
  Value begin = indices.emit(span.begin), end = indices.emit(span.end);
  auto op = scf::ForOp::create(b, begin, end, indices.emit(1), carried,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.getBody());
  Index index = indices.getBounded(op.getInductionVar(), span.size);
  scf::YieldOp::create(b, step(index, op.getRegionIterArgs()));
  return op.getResults();
}

static auto carryingNothing(Code::Visit visit) {
  return [visit](const Index &index, ValueRange) {
    visit(index);
    return Values();
  };
}

void Code::loop(const Span &span, Visit visit) {
  loop(span, {}, carryingNothing(visit));
}

Values Code::loopNest(ArrayRef<Index> shape, ValueRange carried,
                      function_ref<Values(ArrayRef<Index>, ValueRange)> step) {
  return loopNest(llvm::map_to_vector<0>(shape, Span::whole), carried, step);
}

Values Code::loopNest(ArrayRef<Span> spans, ValueRange carried,
                      function_ref<Values(ArrayRef<Index>, ValueRange)> step) {
  if (spans.empty())
    return step({}, carried);
  return loopNest(spans.drop_back(), carried,
                  [&](ArrayRef<Index> outer, ValueRange carried) {
                    return loop(spans.back(), carried,
                                [&](const Index &index, ValueRange carried) {
                                  Indices point(outer);
                                  point.push_back(index);
                                  return step(point, carried);
                                });
                  });
}

Values Code::vectorLoop(const Span &span, int64_t lanes, ValueRange carried,
                        Step step) {
  if (lanes == 1)
    return loop(span, carried, step);
  std::optional<int64_t> size = span.size.getConstant();
  Span vectors = {indices.divide(span.begin, lanes),
                  indices.divide(span.end, lanes),
                  indices.divide(span.size, lanes)};
  Values results = carried;
  if (vectors.size != 0)
    results = loop(vectors, carried, [&](const Index &i, ValueRange carried) {
      // A dynamic size bounds the vector's start, but not its number.
      Index first =
          size ? i * lanes : indices.pin(i * lanes, span.size - (lanes - 1));
      return step(first + indices.getLaneNumber(lanes), carried);
    });
  if (vectors.size * lanes == span.size)
    return results;
  if (!size)
    return vectorLoop({vectors.end * lanes, span.end, span.size},
                      countTailLanes(lanes), results, step);

  int64_t rest = *size % lanes;
  auto tail = [&] {
    Values next = results;
    for (int64_t left = rest, count = 0; left > 0; left -= count) {
      // LLVM takes a long vector apart at each branch, unless it is a power
      // of 2.
      count = left <= kLongestOddVector
                  ? left
                  : int64_t(llvm::bit_floor(uint64_t(left)));
      next = step(*size - left + indices.getLaneNumber(count), next);
    }
    return next;
  };
  if (span.end == span.size)
    return tail();
  return branch(isWithin(span.size - span.end, 1),
                ValueRange(results).getTypes(), tail, [&] { return results; });
}

void Code::vectorLoop(const Span &span, int64_t lanes, Visit visit) {
  vectorLoop(span, lanes, {}, carryingNothing(visit));
}

Values Code::branch(Value condition, TypeRange types,
                    function_ref<Values()> then,
                    function_ref<Values()> otherwise) {
  auto op = scf::IfOp::create(b, types, condition, /*addThenBlock=*/true,
                              /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(b, then());
  b.setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(b, otherwise());
  return op.getResults();
}

void Code::when(Value condition, function_ref<void()> then) {
  auto op = scf::IfOp::create(b, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.thenBlock());
  then();
}

Index Code::toIndex(Value integer) {
  return indices.getSize(
      b.createOrFold<arith::IndexCastUIOp>(b.getIndexType(), integer));
}

Index Code::countBits(Value integer) {
  return compute<arith::SubIOp>(
      integer.getType().getIntOrFloatBitWidth(),
      toIndex(math::CountLeadingZerosOp::create(b, integer)));
}

Value Code::fromIndex(const Index &index, Type integer) {
  return b.createOrFold<arith::IndexCastOp>(
      withLanes(integer, index.getLanes()), indices.emit(index));
}

Value Code::isWithin(const Index &index, const Index &limit, Value also) {
  Value value = indices.emit(index);
  Value within = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value,
                                       indices.emit(limit));
  return also ? arith::AndIOp::create(b, also, within) : within;
}

Address Code::reinterpret(const Address &place, Type element) {
  Type type = getBufferType(element);
  if (type == place.buffer.getType())
    return place;
  // Both types become the same LLVM struct, so the cast comes to nothing.
  return {
      UnrealizedConversionCastOp::create(b, type, place.buffer).getResult(0),
      indices.divide(place.offset * getElementBytes(place.buffer.getType()),
                     getElementBytes(type))};
}

Index Code::isAtMost(const Index &size, int64_t most) {
  if (std::optional<int64_t> known = size.getConstant())
    return *known <= most ? 1 : 0;
  return toIndex(isWithin(size, most + 1));
}

void Code::unlessHeld(const Address &tag, const Index &number,
                      function_ref<void()> fill) {
  Value wanted = fromIndex(number + 1, b.getI32Type());
  Value held = arith::BitcastOp::create(b, b.getI32Type(), load(tag));
  // Or LLVM counts `fill`'s deeper loops as the hot ones, and keeps their
  // constants in the registers that the task needs.
  Value isNew = LLVM::ExpectOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::ne, held, wanted),
      arith::ConstantIntOp::create(b, 0, 1));
  when(isNew, fill);
  store(arith::BitcastOp::create(b, b.getF32Type(), wanted), tag);
}

/// Each lane's own offset.
static Values emitOffsets(Code &code, const Index &offset) {
  auto regular = offset.getFirstAndStep();
  Value all = regular ? Value() : code.indices.emit(offset);
  Values offsets;
  for (int64_t lane = 0; lane < offset.getLanes(); ++lane)
    offsets.push_back(
        regular ? code.indices.emit(regular->first + regular->second * lane)
                : vector::ExtractOp::create(code.b, all, lane));
  return offsets;
}

/// The first lane's offset, if the lanes are neighbours in memory.
static Value emitContiguous(Code &code, const Index &offset) {
  auto regular = offset.getFirstAndStep();
  return regular && regular->second == 1 ? code.indices.emit(regular->first)
                                         : Value();
}

/// On a GPU, where buffers are aligned, what is known of the alignment of the
/// vector at `place`.
static llvm::MaybeAlign findAlignment(Code &code, const Address &place) {
  constexpr int64_t kBufferAlignment = 16;
  if (!code.isForGpu)
    return {};
  int64_t bytes = kBufferAlignment;
  Index first = place.offset.getFirstAndStep().value_or(std::pair(1, 1)).first;
  for (const Index::Term &term : first.getTerms())
    bytes = std::gcd(bytes, term.coefficient % kBufferAlignment *
                                getElementBytes(place.buffer.getType()));
  return llvm::Align(bytes);
}

static Value loadMasked(Code &code, const Address &from, VectorType type) {
  ImplicitLocOpBuilder &b = code.b;
  Value zeros = arith::ConstantOp::create(b, b.getZeroAttr(type));
  if (Value first = emitContiguous(code, from.offset))
    return vector::MaskedLoadOp::create(b, type, from.buffer, first, code.mask,
                                        zeros);
  Value offsets = code.indices.emit(from.offset);
  return vector::GatherOp::create(b, type, from.buffer, code.indices.emit(0),
                                  offsets, code.mask, zeros);
}

/// Picks lanes that are a few elements apart out of whole vectors. Null if they
/// are not.
static Value loadStrided(Code &code, const Address &from) {
  constexpr int64_t kLongestStep = 4;
  int64_t lanes = from.offset.getLanes();
  auto regular = from.offset.getFirstAndStep();
  int64_t step = regular ? regular->second.getConstant().value_or(0) : 0;
  if (code.isForGpu || step == 0 ||
      std::abs(step) > std::min(kLongestStep, lanes / 2))
    return {};
  int64_t lowest = std::min<int64_t>(step * (lanes - 1), 0);
  int64_t length = std::abs(step) * (lanes - 1) + 1;
  Value result;
  for (int64_t done = 0; done < length; done += lanes) {
    // The last vector overlaps the one before, and so ends with the last lane.
    int64_t start = lowest + std::min(done, length - lanes);
    Value chunk =
        code.load({from.buffer,
                   regular->first + start + code.indices.getLaneNumber(lanes)});
    SmallVector<int64_t> picks;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      int64_t inChunk = lane * step - start;
      picks.push_back(0 <= inChunk && inChunk < lanes ? lanes + inChunk : lane);
    }
    result = vector::ShuffleOp::create(code.b, result ? result : chunk, chunk,
                                       picks);
  }
  return result;
}

Value Code::load(const Address &from) {
  Type type =
      withLanes(getElementTypeOrSelf(from.buffer), from.offset.getLanes());
  if (mask && isa<VectorType>(type))
    return loadMasked(*this, from, cast<VectorType>(type));
  if (Value first = emitContiguous(*this, from.offset))
    return vector::LoadOp::create(b, cast<VectorType>(type), from.buffer, first,
                                  /*nontemporal=*/false,
                                  findAlignment(*this, from));
  if (Value strided = loadStrided(*this, from))
    return strided;
  Values elements;
  for (Value offset : emitOffsets(*this, from.offset))
    elements.push_back(memref::LoadOp::create(b, from.buffer, offset));
  return joinLanes(b, elements);
}

void Code::store(Value value, const Address &to) {
  int64_t lanes = to.offset.getLanes();
  value = spread(b, value, lanes);
  if (Value first = emitContiguous(*this, to.offset)) {
    vector::StoreOp::create(b, value, to.buffer, first, /*nontemporal=*/false,
                            findAlignment(*this, to));
    return;
  }
  for (auto [lane, offset] : llvm::enumerate(emitOffsets(*this, to.offset))) {
    Value element =
        lanes == 1 ? value : vector::ExtractOp::create(b, value, lane);
    memref::StoreOp::create(b, element, to.buffer, offset);
  }
}

} // namespace mlir::lowering
