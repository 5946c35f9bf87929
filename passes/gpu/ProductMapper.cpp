// Matmul and convolution. A convolution is a product whose rows are output
// pixels and whose depth runs over the window and the input channels. Its
// windows are gathered on their way to shared memory: there is no im2col
// buffer.

#include "gpu/Mappers.h"

#include "emit/Buffers.h"
#include "gpu/Accumulators.h"
#include "support/GpuSchedules.h"

namespace mlir::lowering {

/// A deeper sum would round too coarsely. It is made in parts, at the price of
/// a second set of registers for their totals.
constexpr int64_t kLongestPlainSum = 8192, kTermsOfPart = 1024;

namespace {
/// A product of `height` by `depth` and `depth` by `width` matrices for each
/// index of `batch`.
struct Products {
  Indices batch;
  Index height, depth, width;
  function_ref<GlobalMatrix(ArrayRef<Index>)> getLhs;
  /// The root's index for a product, a row and a column.
  function_ref<Indices(ArrayRef<Index>, const Index &, const Index &)> locate;
};

class ProductMapper {
public:
  ProductMapper(Code &code, Elements &elements, Operation *root,
                BlockScheduleAttr schedule, const Products &products)
      : code(code), elements(elements), root(root), schedule(schedule),
        products(products),
        sums(join(products.batch, {products.height, products.width})) {}

  void emit() {
    int64_t splits = schedule.getSplits();
    if (splits > 1)
      scratch =
          createScratch(code, code.b.getF32Type(), product(sums) * splits);
    Indices grid = join(
        products.batch,
        {splits, code.indices.divideCeil(products.width, schedule.getColumns()),
         code.indices.divideCeil(products.height, schedule.getRows())});
    // In this order, neighbouring blocks read the same weights.
    ThreadBlock::launch(code, grid, schedule.getThreads(),
                        [&](ThreadBlock &block, ArrayRef<Index> point) {
                          ArrayRef<Index> last = point.take_back(3);
                          emitBlock(block, point.drop_back(3), last[0],
                                    last[2] * schedule.getRows(),
                                    last[1] * schedule.getColumns());
                        });
    if (splits > 1)
      addSplits();
  }

private:
  /// While one copy of the tiles is multiplied, the next is on its way to the
  /// other. One barrier for each step then keeps readers and writers apart.
  void emitBlock(ThreadBlock &block, ArrayRef<Index> which, const Index &split,
                 const Index &top, const Index &left) {
    Precision precision(root, schedule);
    int64_t depth = schedule.getDepth();
    GlobalMatrix lhs = products.getLhs(which);
    GlobalMatrix rhs =
        schedule.getPacked()
            ? getPackedMatrix(code, elements, root->getOperand(1), which)
            : getMatrix(code, elements, root->getOperand(1), which,
                        schedule.getTransposed());
    Index steps =
        code.indices.divideCeil(products.depth, depth * schedule.getSplits());
    int64_t copies = steps == 1 ? 1 : 2;
    SharedTile lhsTile(block, precision, schedule.getRows(), depth, false,
                       copies);
    SharedTile rhsTile(block, precision, depth, schedule.getColumns(),
                       rhs.isTransposed, copies);
    Accumulators accumulators(block, schedule, precision, rhsTile);

    size_t lhsShare = 0;
    auto fetch = [&](const Index &step) {
      Index k = (split * steps + step) * depth;
      Values shares = lhsTile.fetch(lhs, top, k);
      lhsShare = shares.size();
      shares.append(rhsTile.fetch(rhs, k, left));
      return shares;
    };
    Values carried = fetch(0);
    size_t bothShares = carried.size();
    carried.append(accumulators.start());
    size_t count = carried.size() - bothShares;
    bool hasTotals =
        steps.getConstant().value_or(INT32_MAX) * depth > kLongestPlainSum;
    if (hasTotals)
      carried.append(accumulators.start());
    auto iteration = [&](const Index &step, ValueRange before) {
      Index copy = splitNumber(code, step, {steps, copies})[1];
      ValueRange shares = before.take_front(bothShares);
      lhsTile.getCopy(copy).put(shares.take_front(lhsShare));
      rhsTile.getCopy(copy).put(shares.drop_front(lhsShare));
      block.barrier();
      Values next = shares;
      if (copies > 1)
        next = Guard(code)
                   .within(step + 1, steps)
                   .choose(
                       [&] { return fetch(code.indices.pin(step + 1, steps)); },
                       shares);
      Values sums =
          accumulators.accumulate(before.slice(bothShares, count),
                                  lhsTile.getCopy(copy), rhsTile.getCopy(copy));
      if (hasTotals) {
        llvm::append_range(sums, before.take_back(count));
        int64_t period = llvm::divideCeilSigned(kTermsOfPart, depth);
        Index phase = splitNumber(code, step, {steps, period})[1];
        sums = Guard(code).within(phase, 1).choose(
            [&] {
              Values emptied = accumulators.start();
              emptied.append(addToTotals(sums));
              return emptied;
            },
            sums);
      }
      next.append(sums);
      return next;
    };
    carried = code.loop(Span::whole(steps), carried, iteration);
    Values results = ValueRange(carried).drop_front(bothShares);

    accumulators.drain(
        hasTotals ? addToTotals(results) : results, top, left, products.height,
        products.width, [&](const Index &row, const Index &column, Value sum) {
          if (scratch.buffer)
            code.store(sum, locate(split, join(which, {row, column})));
          else
            elements.store(root, products.locate(which, row, column), sum);
        });
  }

  Values addToTotals(ValueRange both) {
    Values added;
    for (auto [x, y] : llvm::zip(both, both.drop_front(both.size() / 2)))
      added.push_back(arith::AddFOp::create(code.b, x, y));
    return added;
  }

  Address locate(const Index &split, ArrayRef<Index> index) {
    return scratch + (split * product(sums) + linearize(index, sums));
  }

  void addSplits() {
    constexpr int64_t kThreads = 128;
    int64_t lanes =
        findLanes(products.width.getConstant().value_or(ShapedType::kDynamic),
                  kWidestAccessBytes / sizeof(float));
    ThreadBlock::launchOver(
        code, sums, kThreads, lanes, [&](ArrayRef<Index> index) {
          Value sum = code.load(locate(0, index));
          for (int64_t split = 1; split < schedule.getSplits(); ++split)
            sum = arith::AddFOp::create(code.b, sum,
                                        code.load(locate(split, index)));
          elements.store(root,
                         products.locate(index.drop_back(2), index.end()[-2],
                                         index.back()),
                         sum);
        });
  }

  Code &code;
  Elements &elements;
  Operation *root;
  BlockScheduleAttr schedule;
  const Products &products;
  /// The shape of all products' results.
  Indices sums;
  Address scratch;
};
} // namespace

void mapMatmul(Code &code, Elements &elements, MatmulOp op,
               BlockScheduleAttr schedule) {
  Indices shape = elements.getShape(op);
  ArrayRef<Index> batch = ArrayRef(shape).take_front(op.getBatchRank());
  ArrayRef<Index> rows = ArrayRef(shape).drop_front(batch.size()).drop_back();
  auto getLhs = [&](ArrayRef<Index> which) {
    return getMatrix(code, elements, op.getLhs(), which);
  };
  auto locate = [&](ArrayRef<Index> which, const Index &row,
                    const Index &column) {
    return join(join(which, code.indices.delinearize(row, rows)), column);
  };
  Products products = {
      Indices(batch), product(rows), elements.getShape(op.getLhs()).back(),
      shape.back(),   getLhs,        locate};
  ProductMapper(code, elements, op, schedule, products).emit();
}

void mapConv(Code &code, Elements &elements, ConvOp op,
             BlockScheduleAttr schedule) {
  Indices pixels = elements.getShape(op),
          image = elements.getShape(op.getInput());
  ArrayRef<int64_t> filter = op.getFilter().getType().getShape();
  Index width = code.indices.divide(pixels.pop_back_val(), filter.front());
  // The window, and then the input channels of one group.
  ArrayRef<int64_t> terms = filter.drop_back().take_back(pixels.size());
  Indices window(terms.begin(), terms.end());

  auto getLhs = [&](ArrayRef<Index> which) -> GlobalMatrix {
    auto read = [&, group = which[0]](const Index &row, const Index &k) {
      Indices source = code.indices.delinearize(row, pixels);
      Indices tap = code.indices.delinearize(k, window);
      Guard isInside =
          Guard(code).within(row, product(pixels)).within(k, product(window));
      for (size_t i = 0; i + 1 < pixels.size(); ++i) {
        Index &position = source[i + 1];
        position = position * op.getStrides()[i] - op.getLow()[i] +
                   tap[i] * op.getDilations()[i];
        if (window[i] != 1 || op.getLow()[i] != 0 || op.getStrides()[i] != 1 ||
            image[i + 1] != pixels[i + 1])
          isInside = isInside.within(position, image[i + 1]);
      }
      return readOrZero(code, elements, op.getInput(),
                        join(source, group * window.back() + tap.back()),
                        isInside);
    };
    return {read, findLanes(terms.back(),
                            kWidestAccessBytes /
                                getElementBytes(op.getInput().getType()))};
  };
  auto locate = [&](ArrayRef<Index> which, const Index &row,
                    const Index &column) {
    return join(code.indices.delinearize(row, pixels),
                which[0] * width + column);
  };
  Products products = {{filter.front()}, product(pixels),
                       product(window),  width,
                       getLhs,           locate};
  ProductMapper(code, elements, op, schedule, products).emit();
}

} // namespace mlir::lowering
