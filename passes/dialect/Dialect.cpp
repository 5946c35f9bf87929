#include "dialect/Dialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::lowering;

#include "dialect/Dialect.cpp.inc"
#include "dialect/Enums.cpp.inc"
#include "dialect/Interfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/Ops.cpp.inc"

void LoweringDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/Ops.cpp.inc"
      >();
}

ValueRange AttentionOp::getTerms() {
  auto isPerQuery = [&](Value tensor) {
    return cast<ShapedType>(tensor.getType()).getRank() != getType().getRank();
  };
  OperandRange masks = getMasks();
  return masks.take_front(llvm::find_if(masks, isPerQuery) - masks.begin());
}

Value AttentionOp::getSinks() {
  ValueRange rest = getMasks().drop_front(getTerms().size());
  return !rest.empty() && getElementTypeOrSelf(rest.front()).isF32()
             ? rest.front()
             : Value();
}

ValueRange AttentionOp::getVisibleKeys() {
  return getMasks().drop_front(getTerms().size() + (getSinks() ? 1 : 0));
}
