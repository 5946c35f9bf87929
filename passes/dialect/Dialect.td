#ifndef LOWERING_DIALECT_TD
#define LOWERING_DIALECT_TD

include "dialect/Interfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Lowering_Dialect : Dialect {
  let name = "lowering";
  let cppNamespace = "::mlir::lowering";
  let summary = "What `linalg.generic` cannot say, from hand-over to kernels";
  let description = [{
    The graph is made of these ops and of upstream's `linalg.generic`, `scf.if`,
    `arith` and `tensor`. An op with `sizes` takes one index for each dynamic
    dimension of its result, so that no pass has to infer a shape.

    These attributes annotate other ops:

    | Attribute | On | Says |
    |---|---|---|
    | `lowering.constant` | An argument | It is a weight, whose value is known before the first call. |
    | `lowering.shape` | An argument | Its sizes, in terms of symbols that all arguments share. |
    | `lowering.updated_by` | An argument | It is state or a written input, and this result is its new value. |
    | `lowering.in_place` | A scatter's call, and its function | It overwrites such an argument, and has the runtime remember what was there. |
    | `lowering.passes_on` | A branch's `scf.yield`, or `return` | These operands may be in such an argument, and stay there. |
    | `lowering.label` | `linalg.generic` | What to call a kernel that is built around it. |
    | `lowering.half` | A matmul, convolution or attention | For a GPU, the 16-bit float type of its factors, which may be stored as i16. |
    | `lowering.widens` | `linalg.generic` | It decodes narrow elements, so its readers repeat it and its result is not stored. |
    | `lowering.slope` | `tensor.extract` | Its last index rises by about this much with each step of the last loop, and its others do not change. It is only a hint. |
    | `lowering.window` | `tensor.extract` | So many extracts, from this one on, differ only in their last index, and mostly read neighbours. It is only a hint. |
    | `lowering.repeats` | `linalg.generic` | Most of its work is the same all along this dimension, whose loop should be the innermost. It is only a hint. |
    | `lowering.declined` | The module | Why ops did not get a fast kernel: a `location`, an `op` and a `reason` for each. |
    | `lowering.target` | The module | The `#lowering.target` that it is scheduled for. |
    | `lowering.manifest` | The module | What a caller of the library must know. |
    | `lowering.schedule` | A kernel's function | Its schedule. |
    | `lowering.structure` | A kernel's function | The hash by which a schedule file names it. |
    | `lowering.symbol`, `lowering.failure` | The declaration of a linked kernel | The same as in `lowering.external`. |
    | `lowering.site` | `lowering.call` | Its position among the manifest's calls. |
    | `lowering.poll` | `scf.for` | After how many iterations it asks whether the call has been interrupted. |
  }];
  let useDefaultAttributePrinterParser = 1;
  let discardableAttrs = (ins
    "::mlir::UnitAttr":$constant,
    "::mlir::AffineMapAttr":$shape,
    "::mlir::IntegerAttr":$updated_by,
    "::mlir::UnitAttr":$in_place,
    "::mlir::DenseI64ArrayAttr":$passes_on,
    "::mlir::StringAttr":$label,
    "::mlir::TypeAttr":$half,
    "::mlir::UnitAttr":$widens,
    "::mlir::FloatAttr":$slope,
    "::mlir::IntegerAttr":$window,
    "::mlir::IntegerAttr":$repeats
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
