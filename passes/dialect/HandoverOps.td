// StableHLO ops that cross with plain attributes. The first graph passes lower
// them all.

#ifndef LOWERING_HANDOVER_OPS_TD
#define LOWERING_HANDOVER_OPS_TD

include "dialect/Dialect.td"

class Lowering_HandoverOp<string mnemonic> : Lowering_Op<mnemonic, [Pure]> {
  let results = (outs AnyRankedTensor:$result);
  let hasVerifier = 1;
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
}

def Lowering_CompositeOp : Lowering_Op<"composite"> {
  let summary = "A `stablehlo.composite` that the target claims";
  let description = [{
    `settings` are its `composite_attributes`, and `decomposition` is the
    function that computes it with other ops. `unsigned_inputs` are the positions
    of the inputs whose integers had no sign.
  }];
  let arguments = (ins
    Variadic<AnyRankedTensor>:$inputs,
    StrAttr:$name,
    DefaultValuedAttr<I32Attr, "0">:$version,
    DefaultValuedAttr<DictionaryAttr, "{}">:$settings,
    FlatSymbolRefAttr:$decomposition,
    DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$unsigned_inputs
  );
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat = [{
    $name `(` $inputs `)` `body` $decomposition attr-dict `:`
    functional-type(operands, results)
  }];
}

def Lowering_DotOp : Lowering_HandoverOp<"dot"> {
  let summary = "`stablehlo.dot_general`";
  let description = [{
    The result has the batch dimensions, then the free ones of `lhs`, then those
    of `rhs`. All three tensors have one element type.
  }];
  let arguments = (ins
    AnyRankedTensor:$lhs,
    AnyRankedTensor:$rhs,
    DenseI64ArrayAttr:$lhs_batch,
    DenseI64ArrayAttr:$rhs_batch,
    DenseI64ArrayAttr:$lhs_contracted,
    DenseI64ArrayAttr:$rhs_contracted
  );
}

def Lowering_ConvolutionOp : Lowering_HandoverOp<"convolution"> {
  let summary = "`stablehlo.convolution`";
  let description = [{
    `input_order` and `result_order` list the batch, spatial and channel
    dimensions. `filter_order` lists the spatial, input channel and output
    channel dimensions. Only the gradient of a filter has `batch_groups`.
  }];
  let arguments = (ins
    AnyRankedTensor:$input,
    AnyRankedTensor:$filter,
    DenseI64ArrayAttr:$input_order,
    DenseI64ArrayAttr:$filter_order,
    DenseI64ArrayAttr:$result_order,
    DenseI64ArrayAttr:$strides,
    DenseI64ArrayAttr:$low,
    DenseI64ArrayAttr:$high,
    DenseI64ArrayAttr:$input_dilations,
    DenseI64ArrayAttr:$dilations,
    I64Attr:$groups,
    DefaultValuedAttr<I64Attr, "1">:$batch_groups
  );
}

def Lowering_PoolOp : Lowering_HandoverOp<"pool"> {
  let summary = "`stablehlo.reduce_window` whose body is one op";
  let description = [{
    `combiner` is the name of an `arith` op, such as `arith.maximumf`.
  }];
  let arguments = (ins
    AnyRankedTensor:$input,
    0DTensorOf<[AnyType]>:$init,
    StrAttr:$combiner,
    DenseI64ArrayAttr:$window,
    DenseI64ArrayAttr:$strides,
    DenseI64ArrayAttr:$low,
    DenseI64ArrayAttr:$high,
    DenseI64ArrayAttr:$dilations
  );
}

def Lowering_GatherOp : Lowering_HandoverOp<"gather"> {
  let summary = "`stablehlo.dynamic_gather` with signed indices";
  let description = [{
    The attributes are StableHLO's dimension numbers. A start is clamped so that
    its slice lies inside `source`.
  }];
  let arguments = (ins
    AnyRankedTensor:$source,
    AnyRankedTensor:$indices,
    Variadic<Index>:$slice_sizes,
    DenseI64ArrayAttr:$offset_dims,
    DenseI64ArrayAttr:$collapsed_dims,
    DenseI64ArrayAttr:$start_dims,
    I64Attr:$index_vector_dim
  );
}

def Lowering_UnpackNibblesOp : Lowering_HandoverOp<"unpack_nibbles"> {
  let summary = "A weight of signed 4-bit integers, which come two to a byte";
  let description = [{
    In row-major order, element `2 * i` is the low half of byte `i`.
  }];
  let arguments = (ins 1DTensorOf<[I8]>:$source);
}

def Lowering_SortOp : Lowering_Op<"sort", [Pure]> {
  let summary = "`stablehlo.sort`, with a body that takes scalars";
  let description = [{
    The body takes two elements of each input, and says whether the first ones
    come before the second ones. Equal elements keep their order.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$axis);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let hasVerifier = 1;
  let assemblyFormat = [{
    $inputs `along` $axis attr-dict `:` functional-type(operands, results) $body
  }];
}

#endif
