// Kernels, and the ways to run them.

#ifndef LOWERING_KERNEL_OPS_TD
#define LOWERING_KERNEL_OPS_TD

include "dialect/Attributes.td"
include "mlir/IR/SymbolInterfaces.td"

def Lowering_KernelOp : Lowering_Op<"kernel", [Pure, SizedOpInterface]> {
  let summary = "Ops that run as one loop nest, with no buffer between them";
  let description = [{
    The body holds at most one root (see `isRoot`), the ops that are computed
    as it reads its operands, and those that are applied to its result.
    `structure` is a hash of the body, without names and locations.
  }];
  let arguments = (ins
    Variadic<Index>:$sizes,
    StrAttr:$name,
    DefaultValuedStrAttr<StrAttr, "">:$structure,
    OptionalAttr<Lowering_AnySchedule>:$schedule
  );
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $name (`sizes` `[` $sizes^ `]`)? attr-dict-with-keyword `:` type($outputs)
    $body
  }];
  let hasRegionVerifier = 1;
}

def Lowering_ExternalOp : Lowering_Op<"external", [Pure, SizedOpInterface,
    AttrSizedOperandSegments]> {
  let summary = "Runs a kernel that is linked in as `symbol`";
  let description = [{
    It gets a slot for each input and then for each result. If it fails, the
    call ends with the message `failure`.
  }];
  let arguments = (ins
    Variadic<AnyTypeOf<[Index, AnyRankedTensor]>>:$inputs,
    Variadic<Index>:$sizes,
    StrAttr:$symbol,
    StrAttr:$failure
  );
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat = [{
    $symbol `(` $inputs `)` (`sizes` `[` $sizes^ `]`)? `else` $failure attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

def Lowering_CallOp : Lowering_Op<"call", [Pure, SizedOpInterface,
    AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs an outlined kernel";
  let description = [{
    A kernel that writes only part of its result needs the result's buffer to
    begin with the elements of `init`. With `grows`, it may have more than that.
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$callee,
    Variadic<AnyType>:$inputs,
    Variadic<Index>:$sizes,
    Optional<AnyRankedTensor>:$init,
    UnitAttr:$grows
  );
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat = [{
    $callee `(` $inputs `)` (`into` `(` $init^ `:` type($init) `)`)?
    (`sizes` `[` $sizes^ `]`)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Lowering_ParallelOp : Lowering_Op<"parallel", [RecursiveMemoryEffects]> {
  let summary = "Runs its body once per task, on the thread pool";
  let description = [{
    The body takes the task's number and a buffer of `scratch` floats that
    belongs to the thread. Either its first float is zero, or all of it is as an
    earlier task left it. Ops that the body uses from outside must be pure.
  }];
  let arguments = (ins Index:$tasks, Index:$scratch);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$tasks `scratch` $scratch attr-dict-with-keyword $body";
}

def Lowering_RememberOp : Lowering_Op<"remember",
    [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Has the runtime save elements that are about to be overwritten";
  let description = [{
    If the call fails, the runtime puts back the `count` from `offset` on.
  }];
  let arguments = (ins AnyMemRef:$buffer, Index:$offset, Index:$count);
  let assemblyFormat =
      "$count `of` $buffer `[` $offset `]` attr-dict `:` type($buffer)";
}

def Lowering_PermuteOp : Lowering_Op<"permute", [Pure,
    AllTypesMatch<["source", "result"]>,
    AllShapesMatch<["source", "positions"]>]> {
  let summary = "`result[i] = source[positions[i] % lanes]`";
  let description = [{ The number of lanes must be a power of 2. }];
  let arguments = (ins
    FixedVectorOfRankAndType<[1], [F32]>:$source,
    FixedVectorOfRankAndType<[1], [I32]>:$positions
  );
  let results = (outs FixedVectorOfRankAndType<[1], [F32]>:$result);
  let assemblyFormat = [{
    $source `by` $positions attr-dict `:` type($source) `,` type($positions)
  }];
}

#endif
