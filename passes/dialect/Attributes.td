#ifndef LOWERING_ATTRIBUTES_TD
#define LOWERING_ATTRIBUTES_TD

include "dialect/Dialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class Lowering_Attr<string name, string attrMnemonic>
    : AttrDef<Lowering_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

def Lowering_TargetAttr : Lowering_Attr<"Target", "target"> {
  let summary = "The CPU that schedules are chosen and code is emitted for";
  let parameters = (ins
    StringRefParameter<>:$triple,
    StringRefParameter<>:$chip,
    StringRefParameter<>:$features,
    "int64_t":$vector_bits,
    "int64_t":$registers,
    "int64_t":$cache_bytes
  );
}

def Lowering_LoopScheduleAttr : Lowering_Attr<"LoopSchedule", "loops"> {
  let summary = "A loop nest over the elements of a kernel's root";
  let description = [{
    The trailing dimensions are merged until one is left per entry of `tile`.
    A task covers one tile, where 0 stands for a whole dimension. The last loop
    handles `lanes` elements at a time. If it handles one, the innermost loop of
    a reduction may handle `reduction_lanes`. `order` lists the loops from the
    outermost, both among tasks and within one.

    A reduction can compute `rows` neighbours along the last loop but one
    together, which then share their loads. That loop counts such groups.
  }];
  let parameters = (ins
    "::mlir::DenseI64ArrayAttr":$tile,
    "int64_t":$lanes,
    "int64_t":$reduction_lanes,
    DefaultValuedParameter<"int64_t", "1">:$rows,
    OptionalParameter<"::mlir::DenseI64ArrayAttr">:$order
  );
  let genVerifyDecl = 1;
}

def Lowering_RowScheduleAttr : Lowering_Attr<"RowSchedule", "rows"> {
  let summary = "Several passes over each row, for softmax and the norms";
  let parameters = (ins "int64_t":$rows_per_task, "int64_t":$lanes);
  let genVerifyDecl = 1;
}

def Lowering_TileScheduleAttr : Lowering_Attr<"TileSchedule", "tiles"> {
  let summary = "A register tile, for matmul, convolution and attention";
  let description = [{
    The tile keeps `rows` by `vectors` accumulators of `lanes` elements in
    registers, and its inner loop takes `unroll` steps at a time. A task covers
    `tiles_per_task` tiles, one below the other. Each step also asks the cache
    for `prefetch` elements of the next task's panel. `order` lists the loops
    over tasks from the outermost: 0 is the batch, 1 the rows, 2 the panels.
  }];
  let parameters = (ins
    "int64_t":$rows,
    "int64_t":$vectors,
    "int64_t":$lanes,
    "int64_t":$unroll,
    "int64_t":$tiles_per_task,
    DefaultValuedParameter<"int64_t", "0">:$prefetch,
    OptionalParameter<"::mlir::DenseI64ArrayAttr">:$order
  );
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getColumns() const { return getVectors() * getLanes(); }
  }];
}

def Lowering_WinogradScheduleAttr
    : Lowering_Attr<"WinogradSchedule", "winograd"> {
  let summary = "A 3x3 convolution with fewer multiplications";
  let description = [{
    The result is cut into squares of `patch` by `patch` pixels. Those are the
    rows of `(patch + 2)^2` matrix products, which `tiles` computes.
  }];
  let parameters = (ins "int64_t":$patch, "TileScheduleAttr":$tiles);
  let genVerifyDecl = 1;
}

def Lowering_TransposeScheduleAttr
    : Lowering_Attr<"TransposeSchedule", "transpose"> {
  let summary = "A map that reads along one dimension and writes along another";
  let description = [{
    It reads vectors along the result's dimension `along`, and writes them along
    the later dimensions, taken as one. In between it transposes squares of
    `lanes` by `lanes`. A task covers `tile` elements in those two directions.
  }];
  let parameters = (ins
    "int64_t":$along,
    "::mlir::DenseI64ArrayAttr":$tile,
    "int64_t":$lanes
  );
  let genVerifyDecl = 1;
}

def Lowering_AnySchedule : AnyAttrOf<[
  Lowering_LoopScheduleAttr, Lowering_RowScheduleAttr,
  Lowering_TileScheduleAttr, Lowering_WinogradScheduleAttr,
  Lowering_TransposeScheduleAttr
]>;

def Lowering_Interpolation : I32EnumAttr<"Interpolation", "how to resize", [
  I32EnumAttrCase<"Nearest", 0, "nearest">,
  I32EnumAttrCase<"NearestExact", 1, "nearest_exact">,
  I32EnumAttrCase<"Linear", 2, "linear">,
  I32EnumAttrCase<"Cubic", 3, "cubic">
]> {
  let cppNamespace = "::mlir::lowering";
}

#endif
