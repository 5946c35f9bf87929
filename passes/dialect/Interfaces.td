#ifndef LOWERING_INTERFACES_TD
#define LOWERING_INTERFACES_TD

include "mlir/IR/OpBase.td"

def SizedOpInterface : OpInterface<"SizedOp"> {
  let cppNamespace = "::mlir::lowering";
  let description = [{
    An op that takes the dynamic sizes of its results as operands, so that no
    pass has to infer them. All its results have one shape.
  }];
  let methods = [
    InterfaceMethod<"One index for each dynamic dimension.",
                    "::mlir::OperandRange", "getSizes">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getSizesMutable">
  ];
  let verify = [{ return ::mlir::lowering::verifySizes($_op); }];
}

#endif
