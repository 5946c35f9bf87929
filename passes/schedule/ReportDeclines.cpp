#include "schedule/Passes.h"

#include "support/Declines.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_REPORTDECLINES
#include "schedule/Passes.h.inc"

static LogicalResult report(Attribute entry) {
  auto fields = dyn_cast<DictionaryAttr>(entry);
  if (!fields)
    return failure();
  auto location = fields.getAs<LocationAttr>("location");
  auto op = fields.getAs<StringAttr>("op");
  auto reason = fields.getAs<StringAttr>("reason");
  if (!location || !op || !reason)
    return failure();
  emitRemark(location) << op.strref() << ": " << reason.strref();
  return success();
}

namespace {
struct ReportDeclines : impl::ReportDeclinesBase<ReportDeclines> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    auto entries = getOperation()->getAttrOfType<ArrayAttr>(kDeclinedAttr);
    if (!entries)
      return;
    for (Attribute entry : entries) {
      if (succeeded(report(entry)))
        continue;
      emitError(getOperation().getLoc())
          << "an entry of " << kDeclinedAttr
          << " needs a location, an op and a reason, and this is " << entry;
      return signalPassFailure();
    }
  }
};
} // namespace

} // namespace mlir::lowering
