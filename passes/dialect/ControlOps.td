// Control flow, beside `scf.if`.

#ifndef LOWERING_CONTROL_OPS_TD
#define LOWERING_CONTROL_OPS_TD

include "dialect/Dialect.td"

def Lowering_YieldOp : Lowering_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region of this dialect";
  let description = [{
    Its operands are what the enclosing op asks of its body: the results of a
    kernel, the next values of a loop, or the value of a function of scalars.
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Lowering_LoopOp : Lowering_Op<"loop", [RecursiveMemoryEffects,
    AttrSizedOperandSegments]> {
  let summary = "Runs its body if `enters`, and again for as long as it asks";
  let description = [{
    The body takes the carried values. It yields their next values, and last
    whether to run again. `capacities` is empty, or says for each carried tensor
    how many elements to make room for. That affects only speed.
  }];
  let arguments = (ins
    I1:$enters,
    Variadic<AnyType>:$inits,
    Variadic<Index>:$capacities
  );
  let results = (outs Variadic<AnyType>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $enters `(` $inits `)` (`capacities` `[` $capacities^ `]`)? attr-dict `:`
    functional-type($inits, $outputs) $body
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Block &getBlock() { return getBody().front(); }
    Operation *getYield() { return getBlock().getTerminator(); }
    Value getNext(unsigned carry) { return getYield()->getOperand(carry); }
    Value getRepeats() { return getYield()->getOperands().back(); }
  }];
}

#endif
