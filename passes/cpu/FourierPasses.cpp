#include "cpu/FourierPasses.h"

namespace mlir::lowering {

/// The radices that get straight code, in the order in which they are tried.
constexpr int64_t kRadices[] = {8, 4, 2, 3, 5, 7, 11, 13};
/// How many of them a dynamic length has code for.
constexpr size_t kDynamicRadices = 5;

FourierPasses::FourierPasses(Code &code, Elements &elements, FourierOp op,
                             int64_t lanes, const Address &buffers,
                             const Index &spacing)
    : code(code), elements(elements), op(op),
      unit(getArithmetic(code.b, op->getParentOfType<ModuleOp>())),
      lanes(lanes), buffers(buffers), spacing(spacing),
      count(code.indices.divide(elements.getShape(op.getRoots())[1],
                                op.getHalved() ? 2 : 1)) {}

Complex FourierPasses::load(const Index &buffer, const Index &element) {
  Address real = buffers + buffer + element * (2 * lanes) +
                 code.indices.getLaneNumber(lanes);
  return {{&unit, code.load(real)}, {&unit, code.load(real + lanes)}};
}

void FourierPasses::store(Complex value, const Index &buffer,
                          const Index &element) {
  Address real = buffers + buffer + element * (2 * lanes) +
                 code.indices.getLaneNumber(lanes);
  code.store(value.real.value, real);
  code.store(value.imag.value, real + lanes);
}

Complex FourierPasses::loadRoot(const Index &step) {
  auto part = [&](int64_t row) -> Real {
    Value scalar = elements.get(op.getRoots(), {row, step});
    return {&unit, spread(code.b, scalar, lanes)};
  };
  Complex root = {part(0), part(1)};
  return op.getInverse() ? root.conjugate() : root;
}

void FourierPasses::visitButterflies(
    const Stage &stage, const Index &radix,
    function_ref<void(const Index &, const Index &, const Index &)> visit) {
  Index groups = code.indices.divide(stage.rest, radix);
  code.loop(Span::whole(groups), [&](const Index &group) {
    Index start = group * stage.done;
    code.loop(Span::whole(stage.done), [&](const Index &member) {
      visit(start + member, start * radix + member,
            start * (op.getHalved() ? 2 : 1));
    });
  });
}

void FourierPasses::passUnrolled(const Stage &stage, int64_t radix) {
  Index apart = code.indices.divide(count, radix);
  visitButterflies(
      stage, radix, [&](const Index &from, const Index &to, const Index &turn) {
        Signal signal;
        for (int64_t j = 0; j < radix; ++j)
          signal.push_back(load(stage.from, from + apart * j));
        signal = transformShort(signal);
        for (int64_t k = 0; k < radix; ++k) {
          Complex result = signal[op.getInverse() ? (radix - k) % radix : k];
          if (k > 0 && turn != 0)
            result = result * loadRoot(turn * k);
          store(result, spacing - stage.from, to + stage.done * k);
        }
      });
}

/// For any odd radix, in time that grows with it.
void FourierPasses::passInLoops(const Stage &stage, const Index &radix) {
  ImplicitLocOpBuilder &b = code.b;
  IndexBuilder &indices = code.indices;
  Index apart = indices.divide(count, radix);
  auto visit = [&](const Index &from, const Index &to, const Index &turn) {
    Complex first = load(stage.from, from);
    Value zero = first.real.like(0).value;
    code.loop(Span::whole(indices.divideCeil(radix, 2)), [&](const Index &k) {
      auto step = [&](const Index &j, ValueRange carried) -> Values {
        Complex low = load(stage.from, from + apart * j);
        Complex high = load(stage.from, from + apart * (radix - j));
        Complex sum = low + high, difference = low - high;
        Complex root = loadRoot(indices.get(carried[4]) * apart *
                                (op.getHalved() ? 2 : 1));
        // `j * k` modulo the radix. Below it, the difference wraps.
        Index next = indices.get(carried[4]) + k;
        Value power = indices.emit(next), less = indices.emit(next - radix);
        return {fma(sum.real, root.real, {&unit, carried[0]}).value,
                fma(sum.imag, root.real, {&unit, carried[1]}).value,
                fma(difference.real, root.imag, {&unit, carried[2]}).value,
                fma(difference.imag, root.imag, {&unit, carried[3]}).value,
                arith::MinUIOp::create(b, power, less)};
      };
      Values sums = code.loop(
          {1, indices.divideCeil(radix, 2), radix},
          {first.real.value, first.imag.value, zero, zero, indices.emit(k)},
          step);
      Complex even = {{&unit, sums[0]}, {&unit, sums[1]}};
      Complex odd = Complex{{&unit, sums[2]}, {&unit, sums[3]}}.timesI();
      // Frequency 0 is its own mirror image.
      Index mirror = (radix - k) * indices.min(k, 1);
      Index target = spacing - stage.from;
      store((even - odd) * loadRoot(turn * mirror), target,
            to + stage.done * mirror);
      store((even + odd) * loadRoot(turn * k), target, to + stage.done * k);
    });
  };
  visitButterflies(stage, radix, visit);
}

FourierPasses::Stage FourierPasses::advance(const Stage &stage,
                                            const Index &radix) {
  return {spacing - stage.from, stage.done * radix,
          code.indices.divide(stage.rest, radix)};
}

Index FourierPasses::runStatic() {
  Stage stage = {0, 1, count};
  while (stage.rest != 1) {
    int64_t rest = *stage.rest.getConstant();
    auto divides = [&](int64_t radix) {
      // Two passes of 4 are better than one of 8 and one of 2.
      return rest % radix == 0 && !(radix == 8 && rest % 32 == 16);
    };
    const int64_t *unrolled = llvm::find_if(kRadices, divides);
    int64_t radix = unrolled == std::end(kRadices) ? 3 : *unrolled;
    while (rest % radix != 0)
      radix += 2;
    if (unrolled == std::end(kRadices))
      passInLoops(stage, radix);
    else
      passUnrolled(stage, radix);
    stage = advance(stage, radix);
  }
  return stage.from;
}

/// Makes a pass of the first of `radices` that fits, or of some odd one, and
/// returns which.
Value FourierPasses::passAny(const Stage &stage, ArrayRef<int64_t> radices) {
  ImplicitLocOpBuilder &b = code.b;
  Value rest = code.indices.emit(stage.rest);
  auto divides = [&](Value radix) {
    return code.isWithin(
        code.indices.get(arith::RemUIOp::create(b, rest, radix)), 1);
  };
  if (radices.empty()) {
    // What has no factor below this is taken whole.
    constexpr int64_t kLargestTried = 127;
    auto consider = [&](const Index &i, ValueRange found) -> Values {
      Value radix = code.indices.emit(kLargestTried - i * 2);
      return {arith::SelectOp::create(b, divides(radix), radix, found[0])};
    };
    Value radix = code.loop(Span::whole(kLargestTried / 2), rest, consider)[0];
    passInLoops(stage, code.indices.getSize(radix));
    return radix;
  }
  Value radix = code.indices.emit(radices.front());
  return code.branch(
      divides(radix), b.getIndexType(),
      [&]() -> Values {
        passUnrolled(stage, radices.front());
        return {radix};
      },
      [&]() -> Values { return {passAny(stage, radices.drop_front())}; })[0];
}

Index FourierPasses::runDynamic() {
  constexpr int64_t kMostPasses = 40;
  IndexBuilder &indices = code.indices;
  auto emit = [&](const Stage &stage) -> Values {
    return {indices.emit(stage.from), indices.emit(stage.done),
            indices.emit(stage.rest)};
  };
  auto step = [&](const Index &, ValueRange carried) {
    Stage stage = {indices.getSize(carried[0]), indices.getSize(carried[1]),
                   indices.getSize(carried[2])};
    auto pass = [&] {
      Value radix = passAny(stage, ArrayRef(kRadices, kDynamicRadices));
      return emit(advance(stage, indices.getSize(radix)));
    };
    return code.branch(code.isWithin(1, stage.rest), carried.getTypes(), pass,
                       [&] { return Values(carried); });
  };
  return indices.getSize(
      code.loop(Span::whole(kMostPasses), emit({0, 1, count}), step)[0]);
}

/// Goes between a real signal's spectrum and that of its even elements plus `i`
/// times its odd ones. Both ways are alike.
void FourierPasses::untangle(const Index &buffer) {
  Complex first = load(buffer, 0);
  if (op.getInverse()) {
    Real last = load(buffer, count).real;
    store({first.real + last, first.real - last}, buffer, 0);
  } else {
    store({first.real + first.imag, first.real.like(0)}, buffer, 0);
    store({first.real - first.imag, first.real.like(0)}, buffer, count);
  }
  Index end = code.indices.divide(count, 2) + 1;
  code.loop({1, end, end}, [&](const Index &k) {
    Complex low = load(buffer, k), high = load(buffer, count - k).conjugate();
    if (!op.getInverse()) {
      low = {low.real * 0.5, low.imag * 0.5};
      high = {high.real * 0.5, high.imag * 0.5};
    }
    Complex even = low + high;
    Complex odd =
        ((op.getInverse() ? low - high : high - low) * loadRoot(k)).timesI();
    store((even - odd).conjugate(), buffer, count - k);
    store(even + odd, buffer, k);
  });
}

Address FourierPasses::run() {
  if (op.getHalved() && op.getInverse())
    untangle(0);
  Index result = count.getConstant() ? runStatic() : runDynamic();
  if (op.getHalved() && !op.getInverse())
    untangle(result);
  return buffers + result;
}

} // namespace mlir::lowering
