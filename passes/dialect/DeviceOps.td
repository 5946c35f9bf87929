// What the host asks of a GPU. runtime/lowering_device.h has the C side.

#ifndef LOWERING_DEVICE_OPS_TD
#define LOWERING_DEVICE_OPS_TD

include "dialect/Dialect.td"

def Lowering_LaunchOp : Lowering_Op<"launch"> {
  let summary = "Runs the device function `kernel` in `blocks` blocks";
  let description = [{
    `parameters` has a letter for each argument, as in `LoweringDeviceKernel`.
    Each buffer knows its size.
  }];
  let arguments = (ins
    StrAttr:$kernel,
    Index:$blocks,
    I64Attr:$threads,
    I64Attr:$shared_bytes,
    StrAttr:$parameters,
    Variadic<AnyType>:$arguments
  );
  let assemblyFormat = [{
    $kernel `blocks` $blocks `threads` $threads `shared` $shared_bytes
    $parameters `(` $arguments `)` attr-dict `:` type($arguments)
  }];
}

def Lowering_ScratchOp : Lowering_Op<"scratch"> {
  let summary = "Device memory that passes from one launch of a kernel to the next";
  let description = [{
    It has `count` elements, such as the partial sums of a split reduction.
  }];
  let arguments = (ins Index:$count);
  let results = (outs AnyMemRef:$buffer);
  let assemblyFormat = "$count attr-dict `:` type($buffer)";
}

def Lowering_LimitOp : Lowering_Op<"limit"> {
  let summary = "Ends the call unless a device function can hold `index`";
  let description = [{
    A device's indices have 32 bits, and the host's have 64.
  }];
  let arguments = (ins Index:$index);
  let assemblyFormat = "$index attr-dict";
}

def Lowering_ExpectOp : Lowering_Op<"expect"> {
  let summary = "A `lowering.assert` of a byte on the device, which does not wait";
  let description = [{
    The call ends with `message` if the byte at `offset` is zero. The runtime
    reads it later, so that launches go on meanwhile.
  }];
  let arguments = (ins MemRefOf<[I8]>:$buffer, Index:$offset, StrAttr:$message);
  let assemblyFormat =
      "$buffer `[` $offset `]` `,` $message attr-dict `:` type($buffer)";
}

#endif
