// lowering-opt: runs passes and pipelines on MLIR text, as mlir-opt does.

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "tools/Pipelines.h"
#include "llvm/Support/PrettyStackTrace.h"

using namespace mlir;

int main(int argc, char **argv) {
  llvm::setBugReportMsg("lowering-opt crashed. This is a bug in lowering.\n");
  lowering::registerPipelines();
  DialectRegistry registry;
  lowering::registerDialects(registry);
  return asMainReturnCode(
      MlirOptMain(argc, argv, "The lowering pass driver\n", registry));
}
