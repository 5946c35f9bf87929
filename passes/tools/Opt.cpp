// lowering-opt: runs passes and pipelines on MLIR text, as mlir-opt does.

#include "dialect/Dialect.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "tools/Pipelines.h"
#include "llvm/Support/PrettyStackTrace.h"

using namespace mlir;

int main(int argc, char **argv) {
  llvm::setBugReportMsg("lowering-opt crashed. This is a bug in lowering.\n");
  lowering::registerPipelines();
  DialectRegistry registry;
  registry.insert<affine::AffineDialect, arith::ArithDialect, func::FuncDialect,
                  linalg::LinalgDialect, LLVM::LLVMDialect,
                  lowering::LoweringDialect, math::MathDialect,
                  memref::MemRefDialect, scf::SCFDialect, tensor::TensorDialect,
                  ub::UBDialect, vector::VectorDialect>();
  return asMainReturnCode(
      MlirOptMain(argc, argv, "The lowering pass driver\n", registry));
}
