#ifndef LOWERING_DIALECT_DIALECT_H
#define LOWERING_DIALECT_DIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::lowering {

LogicalResult verifySizes(Operation *op);

constexpr int64_t kWarpSize = 32;

/// The `dot` of a tile whose instruction takes two rows and two columns.
constexpr int64_t kMatrixDot = 8;

/// That of Intel's AMX, whose instruction takes `kAmxSide` rows and columns.
constexpr int64_t kAmxDot = 32, kAmxSide = 16;

/// Module attributes.
constexpr llvm::StringLiteral kTargetAttr = "lowering.target";
constexpr llvm::StringLiteral kManifestAttr = "lowering.manifest";

/// Attributes of an outlined kernel's function.
constexpr llvm::StringLiteral kStructureAttr = "lowering.structure";
constexpr llvm::StringLiteral kScheduleAttr = "lowering.schedule";

/// On the declaration of a kernel that is linked in, as in `lowering.external`.
constexpr llvm::StringLiteral kSymbolAttr = "lowering.symbol";
constexpr llvm::StringLiteral kFailureAttr = "lowering.failure";

/// After the name of a device function, the host's symbol for its code.
constexpr llvm::StringLiteral kDeviceCodeSuffix = ".code";

/// On a call of a kernel: its position among the manifest's sites.
constexpr llvm::StringLiteral kSiteAttr = "lowering.site";

} // namespace mlir::lowering

#include "dialect/Dialect.h.inc"
#include "dialect/Enums.h.inc"
#include "dialect/Interfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialect/Ops.h.inc"

#endif
