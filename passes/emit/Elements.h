#ifndef LOWERING_EMIT_ELEMENTS_H
#define LOWERING_EMIT_ELEMENTS_H

#include "dialect/Dialect.h"
#include "emit/Code.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::lowering {

/// Computes any element of any tensor in a kernel, by following the ops that
/// define it back to the kernel's arguments. This is all that fusion takes:
/// views only change the index, and no tensor in between is stored.
class Elements {
public:
  /// `arguments` stand for those of `kernel`, and then for its results.
  Elements(Code &code, func::FuncOp kernel, ValueRange arguments);

  Indices getShape(Value tensor);

  /// The start of a tensor that is an argument or a reshape of one, or of the
  /// elements that a product's factor decodes.
  Address getAddress(Value tensor);

  /// A scalar if the element is the same in all lanes, else a vector.
  Value get(Value tensor, ArrayRef<Index> index);

  /// A scalar of the kernel: an argument or a literal.
  Value getScalar(Value scalar);

  /// What `function`, a region of scalar ops, yields for `operands`.
  Value apply(Region &function, ValueRange operands);

  /// Of the element at `index` of one of the kernel's results.
  Address getResultAddress(Value returned, ArrayRef<Index> index);

  /// What is stored now at `index` of the result of a root with no epilogue.
  Value loadStored(Operation *root, ArrayRef<Index> index);

  /// Applies the epilogue to the element at `index` of `root`'s results and
  /// stores it. The element is `computed`, or else comes from `get`.
  void store(Operation *root, ArrayRef<Index> index, Value computed = {});

  /// Computes several elements of a reduction in one loop nest, where they
  /// share their loads, for `get` to find.
  void reduceTogether(linalg::GenericOp op, ArrayRef<Indices> group);

  /// Each of `getPieces(op)`, and where in the result it begins.
  SmallVector<std::pair<Value, Indices>, 0> placePieces(ConcatOp op);

  /// The sizes of the loops that `op` reduces.
  Indices getReducedRanges(linalg::GenericOp op);

  /// `scalars`, of the body of `op`, at one point of its `loops`.
  Values evaluateAt(linalg::GenericOp op, ValueRange scalars,
                    ArrayRef<Index> loops, ValueRange accumulators = {});

  /// What `function` yields for `operands`, if that is several values.
  Values applyAll(Region &function, ValueRange operands);

  /// Has `get` find `elements` at `index` of the results of `op`.
  void remember(Operation *op, ArrayRef<Index> index, ValueRange elements);

  /// How many lanes a reduction that computes one result at a time may use.
  int64_t reductionLanes = 1;

private:
  struct Computed {
    Indices index;
    Value element;
  };

  /// The values of an op's scalar body at one point of its loops.
  struct Point {
    Operation *op;
    Indices loops;
    DenseMap<Value, Value> values;

    Point(Operation *op, ArrayRef<Index> loops) : op(op), loops(loops) {}
  };

  Value compute(Value tensor, ArrayRef<Index> index);
  Values computeGeneric(linalg::GenericOp op, ArrayRef<Index> index);
  Value computeFromElements(Operation *op, ArrayRef<Index> index);
  Value computePad(PadOp op, ArrayRef<Index> index);
  Value computePadByLane(PadOp op, ArrayRef<Index> index, int64_t lanes);
  Value computePadMasked(PadOp op, ArrayRef<Index> source, int64_t lanes);
  /// Checks the padding of `op`'s first input once for all that is read from
  /// the point `first` of its loops to `last`. `compute` learns whether the
  /// dimensions in which the two agree are outside.
  Values branchOnPadding(linalg::GenericOp op, ArrayRef<Index> first,
                         ArrayRef<Index> last, TypeRange types,
                         function_ref<Values(bool)> compute);
  Value getNearby(Value tensor, ArrayRef<Index> index, double slope);
  /// Evaluates the extracts that the hint `lowering.window` of `first` counts.
  void evaluateWindow(tensor::ExtractOp first, Point &point);
  Value computeProduct(MatmulOp op, ArrayRef<Index> index);
  Values computeReduction(linalg::GenericOp op, ArrayRef<Index> index);
  Values reduceInOrder(linalg::GenericOp op, ArrayRef<Indices> group);
  Values addUnrolledLine(linalg::GenericOp op, ArrayRef<Indices> group,
                         Indices reduced, size_t inner, ValueRange carried);
  bool needsReducer(linalg::GenericOp op, int64_t lanes);

  Value load(const Address &from, Type element);
  Indices getIndices(ValueRange scalars);
  Value evaluate(Value scalar, Point &point);
  Index evaluateIndex(Value scalar, Point &point);
  Indices moveForward(Value &tensor, ArrayRef<Index> index);

  Code &code;
  ImplicitLocOpBuilder &b;
  func::FuncOp kernel;
  Values arguments;
  DenseMap<Value, SmallVector<Computed, 1>> computed;
  /// Dimensions of a pad in which a branch has found all reads to be inside.
  SmallVector<std::pair<Operation *, size_t>> knownInside;
  /// The root's result and its element, while an epilogue is applied to it.
  std::pair<Value, Value> given;
};

int64_t countLanes(ArrayRef<Index> index);

} // namespace mlir::lowering

#endif
