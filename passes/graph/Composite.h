#ifndef LOWERING_GRAPH_COMPOSITE_H
#define LOWERING_GRAPH_COMPOSITE_H

#include "dialect/Dialect.h"
#include "support/Declines.h"
#include "support/Sizes.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

/// What the expansions of one module share.
struct Expanding {
  Declines declines;
  bool isForGpu;
};

/// Reads a composite's operands and attributes by their schema names.
class Composite {
public:
  /// `half` is the type that a composite had, if `op` is its copy in f32.
  Composite(CompositeOp op, Expanding &expanding, Type half = {})
      : op(op), settings(op.getSettings()), expanding(expanding), half(half) {}

  RankedTensorType type() { return typeOf(op.getResult(0)); }
  StringRef name() { return op.getName(); }
  int64_t version() { return op.getVersion(); }
  bool isForGpu() { return expanding.isForGpu; }
  Type widenedFrom() { return half; }
  Value input() { return op.getInputs().front(); }

  SmallVector<Value> operands(StringRef name) {
    SmallVector<Value> found;
    if (auto names = settings.getAs<ArrayAttr>("operand_names"))
      for (auto [given, operand] : llvm::zip(names, op.getInputs()))
        if (given == StringAttr::get(op.getContext(), name))
          found.push_back(operand);
    return found;
  }

  Value operand(StringRef name) {
    SmallVector<Value> found = operands(name);
    return found.empty() ? Value() : found.front();
  }

  bool isUnsigned(Value operand) {
    return llvm::any_of(op.getUnsignedInputs(), [&](int64_t position) {
      return op.getInputs()[position] == operand;
    });
  }

  template <typename Attr> Attr get(StringRef name) {
    return settings.getAs<Attr>(name);
  }

  bool flag(StringRef name) {
    auto value = get<BoolAttr>(name);
    return value && value.getValue();
  }

  /// Records why the kernel does not cover this composite, and returns null.
  template <typename... Values>
  Value decline(const char *format, const Values &...values) {
    expanding.declines.add(op.getLoc(), name(),
                           llvm::formatv(format, values...).str());
    return {};
  }

  Value declineWithout(StringRef name) {
    return decline("the kernel needs `{0}`, which this lacks", name);
  }

private:
  CompositeOp op;
  DictionaryAttr settings;
  Expanding &expanding;
  Type half;
};

/// Returns null if it declines.
using Expansion = Value (*)(ImplicitLocOpBuilder &, Composite);

Value expandAttention(ImplicitLocOpBuilder &b, Composite attention);

Value expandGridSample(ImplicitLocOpBuilder &b, Composite sample);

/// For a resize or a grid sample, and null for any other composite.
Expansion findSamplingExpansion(StringRef name);

/// The result may be a branch that holds a composite. Null if it declines.
Value expandFourier(ImplicitLocOpBuilder &b, CompositeOp op,
                    Expanding &expanding);

/// For a composite that quantizes or dequantizes, and null for any other.
Expansion findQuantizationExpansion(StringRef name);

} // namespace mlir::lowering

#endif
