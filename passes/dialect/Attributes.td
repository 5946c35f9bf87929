// The target, and the schedules that say how a kernel runs on it.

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
  let summary = "The chip that schedules are chosen and code is emitted for";
  let description = [{
    For a GPU, `registers` are those of a thread, and `cache_bytes` is the shared
    memory that a block may have.
  }];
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
  let description = [{
    A task covers `rows_per_task` rows, and each pass handles `lanes` elements
    at a time. A resample has this schedule too. Along its last dimension, each
    lane has a row of its own.
  }];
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

    In one step, each lane sums `dot` terms. That is 1 for a multiply-add of
    floats, and more for the instructions of `support/Packing.cpp`. With 32, a
    tile of 16 lanes and a multiple of 16 rows is summed in AMX's registers.

    A matmul of one row waits for its weights, which several streams bring
    faster than one. With `streams`, such a call takes a tile of one row that
    reads as many panels at once.

    With a `group`, attention reads its keys and values where they are stored,
    as a cache needs, and only those from the first visible one to the last. So
    many neighbouring heads share them. A call with few queries takes no tile,
    and reads each key once for the group. With many, a task packs for itself.
  }];
  let parameters = (ins
    "int64_t":$rows,
    "int64_t":$vectors,
    "int64_t":$lanes,
    "int64_t":$unroll,
    "int64_t":$tiles_per_task,
    DefaultValuedParameter<"int64_t", "0">:$prefetch,
    OptionalParameter<"::mlir::DenseI64ArrayAttr">:$order,
    DefaultValuedParameter<"int64_t", "1">:$dot,
    DefaultValuedParameter<"int64_t", "1">:$streams,
    DefaultValuedParameter<"int64_t", "0">:$group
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

def Lowering_ThreadScheduleAttr : Lowering_Attr<"ThreadSchedule", "threads"> {
  let summary = "A GPU's threads share out the results, or the rows";
  let description = [{
    A block has `threads` threads, which handle `lanes` elements at a time.
    A thread group, of `team` threads, works on each result of a reduction, on
    each row, or on each element of a scatter's window. Its threads are
    neighbours, unless with `across` neighbouring threads have neighbouring
    results. With `splits`, that many groups reduce a part each, and a second
    launch combines those.
  }];
  let parameters = (ins
    "int64_t":$threads,
    "int64_t":$lanes,
    DefaultValuedParameter<"int64_t", "1">:$team,
    DefaultValuedParameter<"int64_t", "0">:$across,
    DefaultValuedParameter<"int64_t", "1">:$splits
  );
  let genVerifyDecl = 1;
}

def Lowering_BlockScheduleAttr : Lowering_Attr<"BlockSchedule", "blocks"> {
  let summary = "A GPU's tiles of a matmul, a convolution or attention";
  let description = [{
    A block of `warps_down` by `warps_across` warps sums `rows` by `columns`
    results, and brings `depth` terms at a time through shared memory. For
    attention those are queries, keys, and features of both keys and values.

    With `splits`, that many blocks sum a part each, and a second launch adds
    those. The right-hand sides are read from `packed` panels, or else where
    they are: along the depth if `transposed`.
  }];
  let parameters = (ins
    "int64_t":$rows,
    "int64_t":$columns,
    "int64_t":$depth,
    "int64_t":$warps_down,
    "int64_t":$warps_across,
    DefaultValuedParameter<"int64_t", "1">:$splits,
    DefaultValuedParameter<"int64_t", "0">:$tensor_cores,
    DefaultValuedParameter<"int64_t", "0">:$packed,
    DefaultValuedParameter<"int64_t", "0">:$transposed
  );
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getThreads() const {
      return getWarpsDown() * getWarpsAcross() * kWarpSize;
    }
  }];
}

def Lowering_SquareScheduleAttr : Lowering_Attr<"SquareSchedule", "squares"> {
  let summary = "A GPU's map that transposes squares in shared memory";
  let description = [{ `along` is as in `#lowering.transpose`. }];
  let parameters = (ins "int64_t":$along);
}

def Lowering_AnySchedule : AnyAttrOf<[
  Lowering_LoopScheduleAttr, Lowering_RowScheduleAttr,
  Lowering_TileScheduleAttr, Lowering_WinogradScheduleAttr,
  Lowering_TransposeScheduleAttr, Lowering_ThreadScheduleAttr,
  Lowering_BlockScheduleAttr, Lowering_SquareScheduleAttr
], "a schedule">;

def Lowering_Encoding : I32EnumAttr<"Encoding",
    "`f16`, `bf16`, `e4m3`, `e5m2`, `u8`, `s8` or `s4`", [
  I32EnumAttrCase<"F16", 0, "f16">,
  I32EnumAttrCase<"BF16", 1, "bf16">,
  I32EnumAttrCase<"E4M3", 2, "e4m3">,
  I32EnumAttrCase<"E5M2", 3, "e5m2">,
  I32EnumAttrCase<"U8", 4, "u8">,
  I32EnumAttrCase<"S8", 5, "s8">,
  I32EnumAttrCase<"S4", 6, "s4">
]> {
  let cppNamespace = "::mlir::lowering";
}

def Lowering_Interpolation : I32EnumAttr<"Interpolation",
    "`nearest`, `nearest_exact`, `linear`, `cubic` or `lanczos`", [
  I32EnumAttrCase<"Nearest", 0, "nearest">,
  I32EnumAttrCase<"NearestExact", 1, "nearest_exact">,
  I32EnumAttrCase<"Linear", 2, "linear">,
  I32EnumAttrCase<"Cubic", 3, "cubic">,
  I32EnumAttrCase<"Lanczos", 4, "lanczos">
]> {
  let cppNamespace = "::mlir::lowering";
}

#endif
