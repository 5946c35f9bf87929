#ifndef LOWERING_DIALECT_TD
#define LOWERING_DIALECT_TD

include "dialect/Interfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Lowering_Dialect : Dialect {
  let name = "lowering";
  let cppNamespace = "::mlir::lowering";
  let summary = "What `linalg.generic` cannot say, from hand-over to kernels";
  let useDefaultAttributePrinterParser = 1;
  let discardableAttrs = (ins
    // On an argument: a weight, whose value is known before the first call.
    "::mlir::UnitAttr":$constant,
    // On an argument: its sizes in terms of symbols that all arguments share.
    "::mlir::AffineMapAttr":$shape,
    // On a `linalg.generic`: what to call a kernel that is built around it.
    "::mlir::StringAttr":$label,
    // On a product: the type of its factors, which may be stored as i16.
    "::mlir::TypeAttr":$half,
    // On a `tensor.extract`: a hint that its last index rises by about this much
    // with each step of the last loop, and that its others do not change.
    "::mlir::FloatAttr":$slope
  );
}

class Lowering_Op<string mnemonic, list<Trait> traits = []>
    : Op<Lowering_Dialect, mnemonic, traits>;

// A pure op with one result, whose `sizes` come after the given arguments.
class Lowering_SizedOp<string mnemonic, dag operands, string syntax,
                       list<Trait> traits = []>
    : Lowering_Op<mnemonic, !listconcat([Pure, SizedOpInterface], traits)> {
  let arguments = !con(operands, (ins Variadic<Index>:$sizes));
  let results = (outs AnyRankedTensor:$result);
  let hasVerifier = 1;
  string sizesSyntax = " (`sizes` `[` $sizes^ `]`)? attr-dict `:` ";
  let assemblyFormat =
      syntax # sizesSyntax # "functional-type(operands, results)";
}

// The same, with a function of scalars as its region.
class Lowering_ScalarRegionOp<string mnemonic, dag operands, string syntax,
                              list<Trait> traits = []>
    : Lowering_SizedOp<mnemonic, operands, syntax, traits> {
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat =
      syntax # sizesSyntax # "functional-type(operands, results) $body";
}

#endif
