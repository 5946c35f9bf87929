// The ops that kernels are made of, beside `linalg.generic`.

#ifndef LOWERING_GRAPH_OPS_TD
#define LOWERING_GRAPH_OPS_TD

include "dialect/Attributes.td"

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

def Lowering_BindSizesOp : Lowering_SizedOp<"bind_sizes",
    (ins AnyRankedTensor:$source), "$source",
    [AllTypesMatch<["source", "result"]>]> {
  let summary = "Names the dynamic sizes of an argument, or of what a loop or a "
                "branch gives";
  let description = [{
    It computes nothing. Later ops find the sizes here, and need not ask the
    tensor.
  }];
  let assemblyFormat = "$source" # sizesSyntax # "type($result)";
  let hasVerifier = 0;
  let hasFolder = 1;
}

def Lowering_BarrierOp : Lowering_SizedOp<"barrier",
    (ins AnyRankedTensor:$source), "$source",
    [AllTypesMatch<["source", "result"]>]> {
  let summary = "Has a tensor stored as it is: no layout or fusion passes this";
  let description = [{
    It is removed once the kernels are formed.
  }];
  let hasVerifier = 0;
}

def Lowering_ReshapeOp : Lowering_SizedOp<"reshape",
    (ins AnyRankedTensor:$source), "$source",
    [AllElementTypesMatch<["source", "result"]>]> {
  let summary = "The same elements in the same order, with another shape";
  let description = [{
    A reshape of a tensor that is in memory copies nothing.
  }];
  let hasFolder = 1;
}

def Lowering_SliceOp : Lowering_SizedOp<"slice",
    (ins AnyRankedTensor:$source, Variadic<Index>:$offsets,
         Variadic<Index>:$strides),
    "$source `from` `[` $offsets `]` `by` `[` $strides `]`",
    [AttrSizedOperandSegments, AllRanksMatch<["source", "result"]>]> {
  let summary = "`result[i] = source[offset + i * stride]` in each dimension";
  let description = [{
    The result's type and `sizes` say how many elements it takes.
  }];
  let assemblyFormat = "$source `from` `[` $offsets `]` `by` `[` $strides `]`"
      # sizesSyntax # "type($source) `->` type($result)";
}

def Lowering_PadOp : Lowering_SizedOp<"pad",
    (ins AnyRankedTensor:$source, 0DTensorOf<[AnyType]>:$value,
         Variadic<Index>:$offsets, Variadic<Index>:$strides), "",
    [AttrSizedOperandSegments, AllRanksMatch<["source", "result"]>]> {
  let summary = "`result[offset + i * stride] = source[i]`, else `value`";
  let description = [{
    Elements of the source that land outside the result are dropped.
  }];
  let assemblyFormat =
      "$source `with` $value `from` `[` $offsets `]` `by` `[` $strides `]`"
      # sizesSyntax # "type($source) `,` type($value) `->` type($result)";
}

def Lowering_ConcatOp : Lowering_SizedOp<"concat",
    (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$axis),
    "$inputs `along` $axis", [AttrSizedOperandSegments]> {
  let summary = "Joins tensors along one dimension";
  let description = [{
    The inputs agree in every other dimension. Its kernel computes each straight
    into its place.
  }];
}

def Lowering_ResizeOp : Lowering_SizedOp<"resize",
    (ins AnyRankedTensor:$source, Lowering_Interpolation:$mode,
         DenseI64ArrayAttr:$axes, DenseF64ArrayAttr:$scales,
         UnitAttr:$align_corners, UnitAttr:$antialias, UnitAttr:$shortcut),
    "$mode $source", [AllRanksMatch<["source", "result"]>]> {
  let summary = "PyTorch's `interpolate` along `axes`";
  let description = [{
    A scale of 0 stands for the ratio of the result's size to the source's. The
    nearest modes take any elements, and the others f32, f64 or unsigned bytes.
    With `shortcut`, nearest follows eager's rules for small images at any size.
  }];
}

def Lowering_GroupNormOp : Lowering_SizedOp<"group_norm",
    (ins RankedTensorOf<[F32]>:$source, I64Attr:$groups, F64Attr:$epsilon,
         UnitAttr:$channels_last),
    "$source", [AllRanksMatch<["source", "result"]>]> {
  let summary = "Gives each image's groups of channels mean 0 and variance 1";
  let description = [{
    The source is `[image, channel, pixel..]`, or `[image, pixel.., channel]`.
  }];
}

//===----------------------------------------------------------------------===//
// Narrow elements
//===----------------------------------------------------------------------===//

def Lowering_QuantizeOp : Lowering_SizedOp<"quantize",
    (ins RankedTensorOf<[F32]>:$source, Lowering_Encoding:$encoding,
         F64Attr:$scale, I64Attr:$zero, I64Attr:$low, I64Attr:$high),
    "$source `to` $encoding"> {
  let summary = "`clamp(round(source / scale) + zero, low, high)`, as bytes";
  let description = [{
    It multiplies by `1 / scale` as an f32, and rounds ties to even.
  }];
}

def Lowering_DecodeOp : Lowering_SizedOp<"decode",
    (ins AnyRankedTensor:$source, Lowering_Encoding:$encoding,
         Optional<RankedTensorOf<[AnySignlessInteger]>>:$zero,
         Optional<RankedTensorOf<[F32, F64]>>:$scale,
         Optional<RankedTensorOf<[I16, I32]>>:$sums, UnitAttr:$factor,
         UnitAttr:$packed),
    "$encoding $source (`zero` $zero^)? (`scale` $scale^)? (`sums` $sums^)?",
    [AttrSizedOperandSegments]> {
  let summary = "`(source - zero) * scale`, from narrow elements to floats";
  let description = [{
    `zero` and `scale` have the source's rank. Along each dimension they have
    its size, or else one element for each of several equal blocks. A `zero` of
    i16 is from -128 to 255. An `s4` takes a byte until it is packed.

    A decode that is a `factor` of a matmul or a convolution is never stored: the
    register tile reads the source. Once that is `packed` (see `Packing`), `zero`
    and `scale` are `[b.., panel, block, columns]`. So is `sums`, which has the
    sum of the source in each block of a column.
  }];
}

//===----------------------------------------------------------------------===//
// Roots
//===----------------------------------------------------------------------===//

def F32RankedTensor : RankedTensorOf<[F32]>;

// The factors of a product are f32 or f64, unless its `lowering.half` says which
// narrower type they all have. Its sums are of the same two, or i32 if both
// factors decode integers without a scale.
def Factor : RankedTensorOf<[F32, F64, F16, BF16, I16]>;
def StaticFactor : StaticShapeTensorOf<[F32, F64, F16, BF16, I16]>;

def Lowering_MatmulOp : Lowering_SizedOp<"matmul",
    (ins Factor:$lhs, Factor:$rhs, I64Attr:$batch_rank,
         UnitAttr:$packed),
    "$lhs `,` $rhs", [AllRanksMatch<["lhs", "result"]>]> {
  let summary = "`[b.., m.., k]` times `[b.., k, n]` gives `[b.., m.., n]`";
  let description = [{
    A packed `rhs` is `[b.., panel, k, columns]`, padded with zeros.
  }];
}

def Lowering_ConvOp : Lowering_SizedOp<"conv",
    (ins Factor:$input, StaticFactor:$filter,
         Optional<StaticShapeTensorOf<[F32, I16]>>:$transformed,
         DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
         DenseI64ArrayAttr:$low, UnitAttr:$packed),
    "$input `,` $filter (`transformed` $transformed^)?",
    [AttrSizedOperandSegments, AllRanksMatch<["input", "result"]>]> {
  let summary = "A channels-last convolution";
  let description = [{
    `filter` is `[group, window.., in, out]`, or when packed
    `[group, panel, window.., in, columns]`. The first window starts `low`
    pixels before the input, and pixels outside the input are zero.
    `transformed` is the packed filter as a `#lowering.winograd` schedule reads
    it, with a larger window.
  }];
}

def Lowering_CorrelateOp : Lowering_SizedOp<"correlate",
    (ins F32RankedTensor:$input, F32RankedTensor:$factor,
         DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
         I64Attr:$lines, UnitAttr:$packed),
    "$input `,` $factor"> {
  let summary = "For each tap of a window, its products summed over all places";
  let description = [{
    `input` is `[image, pixel.., channel]`. It holds every window, and may have
    spare channels at the end. `factor` is
    `[group, image, place.., out]`, or when packed
    `[group, panel, image, place.., columns]`. The result is
    `[part, group, window.., in, out]`. Each part sums `lines` lines of places.
  }];
}

def Lowering_AttentionOp : Lowering_SizedOp<"attention",
    (ins Factor:$query, Factor:$key, Factor:$value,
         Variadic<RankedTensorOf<[F32, I1, I32]>>:$masks, F64Attr:$scale,
         UnitAttr:$causal, UnitAttr:$packed,
         OptionalAttr<TypeAttrOf<AnyTypeOf<[F16, BF16]>>>:$weights),
    "$query `,` $key `,` $value (`mask` $masks^)?",
    [AttrSizedOperandSegments, AllRanksMatch<["query", "result"]>]> {
  let summary = "`softmax(query * key * scale + mask) * value`";
  let description = [{
    `key` is already transposed. `key` and `value` are packed as a matmul's
    `rhs` is. A row in which every key is masked gives zeros. `weights` is a
    type to which the softmax is rounded.

    `mask` lists the following, in this order. Each part may be absent.

    | Part | Type | Meaning |
    |---|---|---|
    | Terms | `[b.., q, k]` of f32 or i1 | A region takes a scaled product and an element of each term, and yields the score. Without a region, one term of f32 is added. |
    | Sinks | `[b.., q]` of f32 | One more score for each query, which has no value. |
    | Two bounds | `[b.., q]` of i32 | Where each query's visible keys begin, and where they end. Their sizes may be 1, to broadcast. |
  }];
  let regions = (region VariadicRegion<SizedRegion<1>>:$scoring);
  let assemblyFormat = "$query `,` $key `,` $value (`mask` $masks^)?"
      # sizesSyntax # "functional-type(operands, results) ($scoring^)?";
  let extraClassDeclaration = [{
    ValueRange getTerms();
    Value getSinks();
    ValueRange getVisibleKeys();
  }];
}

def Lowering_ResampleOp : Lowering_SizedOp<"resample",
    (ins AnyRankedTensor:$source, 2DTensorOf<[I32]>:$indices,
         Optional<2DTensorOf<[F32, F64, I32]>>:$weights,
         Optional<1DTensorOf<[I32]>>:$counts, Optional<0DTensorOf<[I32]>>:$bits,
         I64Attr:$axis, UnitAttr:$interleaved),
    "$source `along` $axis `at` $indices (`weights` $weights^)? "
    "(`counts` $counts^)? (`bits` $bits^)?",
    [AttrSizedOperandSegments, AllRanksMatch<["source", "result"]>,
     AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Weighted sums of the elements that tables pick along one axis";
  let description = [{
    `indices` and `weights` are `[tap, position]`. No index is less than one
    before it in either dimension. Without weights there is one tap, which is
    copied. With `counts`, a position has that many taps, at least one. They are
    neighbours, and `indices` has only the first.

    With `bits` the elements are unsigned bytes. An i32 then holds the 16-bit
    weights of two taps, in units of `2^-bits`, and sums are rounded and clamped.

    An `interleaved` source has the result's dimension 1 as its last. `axis` is
    then the result's last.
  }];
}

def Lowering_SoftmaxOp : Lowering_SizedOp<"softmax",
    (ins F32RankedTensor:$source, UnitAttr:$log), "$source",
    [AllRanksMatch<["source", "result"]>]> {
  let summary = "Softmax, or its logarithm, along the last dimension";
  let description = [{
    Each row's maximum is subtracted first, so that `exp` cannot overflow.
  }];
}

def Lowering_NormalizeOp : Lowering_SizedOp<"normalize",
    (ins F32RankedTensor:$source, F64Attr:$epsilon, UnitAttr:$center,
         DefaultValuedAttr<I64Attr, "1">:$row_rank),
    "$source", [AllRanksMatch<["source", "result"]>]> {
  let summary = "Scales each row to a mean square of 1";
  let description = [{
    A row has the last `row_rank` dimensions. With `center`, its mean is
    subtracted first.
  }];
}

def Lowering_FourierOp : Lowering_SizedOp<"fourier",
    (ins 3DTensorOf<[F32, F64]>:$real, Optional<3DTensorOf<[F32, F64]>>:$imag,
         2DTensorOf<[F32, F64]>:$roots, I64Attr:$axis, I64Attr:$result_axis,
         UnitAttr:$inverse, UnitAttr:$halved),
    "$real (`,` $imag^)? `with` $roots", [AttrSizedOperandSegments]> {
  let summary = "The discrete Fourier transform along dimension 1 or 2";
  let description = [{
    It is not scaled. The result has that dimension at `result_axis`. If it is
    complex, its last dimension holds each element's two parts in turn. `roots`
    is `[2, length]`: the powers of `exp(-2 pi i / length)`. The time for an
    element grows with the length's largest prime factor.

    With `halved`, the signal is real, its length is even, and its spectrum ends
    at the middle frequency.
  }];
}

def Lowering_ScatterOp : Lowering_ScalarRegionOp<"scatter",
    (ins AnyRankedTensor:$target, AnyRankedTensor:$updates,
         RankedTensorOf<[AnySignlessInteger]>:$starts,
         DenseI64ArrayAttr:$dims, UnitAttr:$grows,
         OptionalAttr<I64Attr>:$ascends),
    "$updates `into` $target `at` $starts"> {
  let summary = "Combines windows of `updates` with the elements of `target`";
  let description = [{
    `updates` is `[b.., window..]`, and `starts` is `[b.., dim]`: where each
    window begins along `dims`. Windows are applied in row-major order, and one
    that does not fit is skipped. The body takes an old element and an update.

    The result begins with the target's elements, whatever their shape. With
    `grows` it may have more, which the updates must all overwrite.

    Entry number `ascends` of the starts never falls along the `b` of the same
    number, and depends on no other. Tasks can then share that dimension.
  }];
  let extraClassDeclaration = [{
    int64_t getBatchRank() { return getStarts().getType().getRank() - 1; }
  }];
}

def Lowering_ScanOp : Lowering_ScalarRegionOp<"scan",
    (ins AnyRankedTensor:$source, AnyType:$init, I64Attr:$axis),
    "$source `from` $init `along` $axis"> {
  let summary = "The running total along one dimension";
  let description = [{ The body takes the total so far and an element. }];
}

def Lowering_ArgsortOp : Lowering_ScalarRegionOp<"argsort",
    (ins Variadic<AnyRankedTensor>:$keys, I64Attr:$axis),
    "$keys `along` $axis", [AttrSizedOperandSegments]> {
  let summary = "The positions that sort `keys`, keeping the order of equals";
  let description = [{
    The body takes two elements of each key, and says whether the first ones
    come before the second ones.
  }];
}

def Lowering_OrderOp : Lowering_SizedOp<"order",
    (ins RankedTensorOf<[I32, I64]>:$keys, Index:$first, I64Attr:$axis),
    "$keys `from` $first `along` $axis", [AllRanksMatch<["keys", "result"]>]> {
  let summary = "A stretch of the positions that sort signed integers";
  let description = [{
    Equal keys keep their order. The result has the positions from the rank
    `first` on, as many as its size along `axis`, which must all exist.
  }];
}

def Lowering_AssertOp : Lowering_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "Ends the call with `message` unless `condition` holds";
  let description = [{
    The manifest lists the messages, and the status that the call returns
    selects one.
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

#endif
