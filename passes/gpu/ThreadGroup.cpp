#include "gpu/ThreadGroup.h"

namespace mlir::lowering {

constexpr int64_t kWordBits = 32;

static int64_t countBits(Type type) {
  return type.isIndex() ? kWordBits : type.getIntOrFloatBitWidth();
}

int64_t countWords(TypeRange types) {
  int64_t words = 0;
  for (Type type : types)
    words += llvm::divideCeilSigned(countBits(type), kWordBits);
  return words;
}

static Value resize(ImplicitLocOpBuilder &b, Value integer, int64_t bits) {
  Type type = b.getIntegerType(bits);
  if (countBits(integer.getType()) < bits)
    return arith::ExtUIOp::create(b, type, integer);
  return integer.getType() == type ? integer
                                   : arith::TruncIOp::create(b, type, integer);
}

static Value reinterpret(ImplicitLocOpBuilder &b, Value value, Type type) {
  if (value.getType().isIndex() || type.isIndex())
    return arith::IndexCastOp::create(b, type, value);
  return b.createOrFold<arith::BitcastOp>(type, value);
}

Values toWords(ImplicitLocOpBuilder &b, ValueRange scalars) {
  Values words;
  for (Value scalar : scalars) {
    int64_t bits = countBits(scalar.getType());
    Value integer = reinterpret(b, scalar, b.getIntegerType(bits));
    words.push_back(resize(b, integer, kWordBits));
    if (bits > kWordBits) {
      Value shift = arith::ConstantIntOp::create(b, kWordBits, bits);
      words.push_back(
          resize(b, arith::ShRUIOp::create(b, integer, shift), kWordBits));
    }
  }
  return words;
}

Values fromWords(ImplicitLocOpBuilder &b, ValueRange words, TypeRange types) {
  Values scalars;
  for (Type type : types) {
    int64_t bits = countBits(type);
    Value integer = resize(b, words[0], bits);
    if (bits > kWordBits) {
      Value shift = arith::ConstantIntOp::create(b, kWordBits, bits);
      Value high = arith::ShLIOp::create(b, resize(b, words[1], bits), shift);
      integer = arith::OrIOp::create(b, integer, high);
    }
    scalars.push_back(reinterpret(b, integer, type));
    words = words.drop_front(countWords(type));
  }
  return scalars;
}

Values shuffle(ImplicitLocOpBuilder &b, ValueRange scalars,
               gpu::ShuffleMode mode, int64_t offset) {
  Values words = toWords(b, scalars);
  for (Value &word : words)
    word = gpu::ShuffleOp::create(b, word, int32_t(offset), kWarpSize, mode)
               .getShuffleResult();
  return fromWords(b, words, scalars.getTypes());
}

ThreadGroup::ThreadGroup(ThreadBlock &block, int64_t size, bool across)
    : size(size), block(block), stride(across ? block.threads / size : 1) {
  int64_t groups = block.threads / size;
  Indices place = splitNumber(block.code, block.thread,
                              {across ? size : groups, across ? groups : size});
  number = place[across];
  member = place[!across];
}

Values ThreadGroup::reduce(ValueRange parts, Combine combine) {
  Values totals =
      reduceLanes(parts, stride, std::min(stride * size, kWarpSize), combine);
  return size > 1 && stride * size > kWarpSize ? reduceWarps(totals, combine)
                                               : totals;
}

Value ThreadGroup::reduce(Value part, arith::AtomicRMWKind kind) {
  ImplicitLocOpBuilder &b = block.code.b;
  return reduce(part, [&](ValueRange mine, ValueRange theirs) -> Values {
    return {arith::getReductionOp(kind, b, b.getLoc(), mine[0], theirs[0])};
  })[0];
}

/// Combines the lanes that are `first` apart, in each run of `width`.
Values ThreadGroup::reduceLanes(Values parts, int64_t first, int64_t width,
                                Combine combine) {
  for (int64_t distance = first; distance < width; distance *= 2)
    parts = combine(
        parts, shuffle(block.code.b, parts, gpu::ShuffleMode::XOR, distance));
  return parts;
}

/// Every thread leaves its part in shared memory, where one from each warp of
/// its group is read: by a lane each, from a bank each, if the group has the
/// whole warp.
Values ThreadGroup::reduceWarps(ValueRange parts, Combine combine) {
  Code &code = block.code;
  Values words = toWords(code.b, parts);
  Address shared = block.allocate(code.b.getI32Type(),
                                  int64_t(words.size()) * block.threads);
  for (auto [i, word] : llvm::enumerate(words))
    code.store(word, shared + (int64_t(i) * block.threads + block.thread));
  block.barrier();

  int64_t span = stride * size, step = std::max(stride, kWarpSize);
  Indices place = splitNumber(code, block.thread,
                              {block.threads / span, span / step, step});
  auto load = [&](const Index &other) {
    for (auto [i, word] : llvm::enumerate(words))
      word = code.load(shared +
                       (int64_t(i) * block.threads + place[0] * span + other));
    return fromWords(code.b, words, parts.getTypes());
  };
  int64_t count = span / step;
  if (stride == 1) {
    Index warp = splitNumber(code, place[2], {kWarpSize / count, count})[1];
    return reduceLanes(load(warp * (kWarpSize + 1)), 1, count, combine);
  }
  Values totals = load(place[2]);
  for (int64_t other = 1; other < count; ++other)
    totals = combine(totals, load(place[2] + other * step));
  return totals;
}

void launchGroups(
    Code &code, ArrayRef<Index> shape, ThreadScheduleAttr schedule,
    function_ref<void(ThreadBlock &, ThreadGroup &, ArrayRef<Index>,
                      const Index &, const Guard &)>
        body) {
  int64_t groups = schedule.getThreads() / schedule.getTeam();
  Index count = product(shape);
  if (count == 0)
    return;
  auto inBlock = [&](ThreadBlock &block, ArrayRef<Index> point) {
    ThreadGroup group(block, schedule.getTeam(), schedule.getAcross());
    Index number = point[0] * groups + group.number;
    Index repeated =
        code.indices.pin(code.indices.min(number, count - 1), count);
    body(block, group, code.indices.delinearize(repeated, shape), point[1],
         Guard(code).within(number, count));
  };
  ThreadBlock::launch(
      code, {code.indices.divideCeil(count, groups), schedule.getSplits()},
      schedule.getThreads(), inBlock);
}

} // namespace mlir::lowering
