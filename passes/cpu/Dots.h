// One step of a register tile, in the instruction that its `Packing` names.

#ifndef LOWERING_CPU_DOTS_H
#define LOWERING_CPU_DOTS_H

#include "emit/Code.h"
#include "support/Packing.h"

namespace mlir::lowering {

/// The elements that the instruction multiplies: f32, or integers that may be
/// the bits of bf16.
Type getOperandType(Builder &b, const Packing &packing);

/// Stored elements of the left factor as operands. `zero` is its zero point,
/// which may be left out if it is a literal.
Value convertRow(ImplicitLocOpBuilder &b, const Packing &packing, Value stored,
                 Value zero = {});

/// The operands of step number `step` in a `word` of a panel. `zeros`, if it is
/// not null, has the zero point of each column.
Value convertColumns(ImplicitLocOpBuilder &b, const Packing &packing,
                     Value word, int64_t step, Value zeros);

/// Adds the products of each of `rows` and each of `columns` to `sums`, which
/// are row by row. A row has one lane's operands, and a column those of all.
Values addProducts(ImplicitLocOpBuilder &b, const Packing &packing,
                   ValueRange sums, function_ref<Value(int64_t)> getRow,
                   ValueRange columns);

/// Puts sums in order where the instruction keeps them in squares of 2 by 2.
Values straightenSums(ImplicitLocOpBuilder &b, const Packing &packing,
                      ValueRange sums, int64_t vectors);

} // namespace mlir::lowering

#endif
