// The elementary functions as straight code. docs/math.md states their errors.

#ifndef LOWERING_CPU_ELEMENTARY_H
#define LOWERING_CPU_ELEMENTARY_H

#include "cpu/Reals.h"

namespace mlir::lowering::elementary {

Real exp(Real x);
Real exp2(Real x);
Real expm1(Real x);
Real tanh(Real x);

Real log(Real x);
Real log1p(Real x);
/// `log(x) / divisor`, rounded once.
Real logOver(Real x, double divisor);

Real pow(Real x, Real y);
Real cbrt(Real x);

/// These three are right unless `isHugeAngle`.
Real sin(Real x);
Real cos(Real x);
Real tan(Real x);
Mask isHugeAngle(Real x);

Real atan2(Real y, Real x);

/// Right unless `isHugeQuotient`. In f64 it needs a fused multiply-add.
Real fmod(Real x, Real y);
Mask isHugeQuotient(Real x, Real y);

} // namespace mlir::lowering::elementary

#endif
