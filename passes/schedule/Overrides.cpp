#include "schedule/Overrides.h"

#include "support/Schedules.h"
#include "support/Target.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::lowering {

namespace json = llvm::json;

/// What no field can hold becomes a unit, to be refused with the field's name.
static Attribute toAttribute(Builder &b, const json::Value &value) {
  if (std::optional<int64_t> integer = value.getAsInteger())
    return b.getI64IntegerAttr(*integer);
  if (std::optional<StringRef> text = value.getAsString())
    return b.getStringAttr(*text);
  std::vector<int64_t> integers;
  json::Path::Root ignored;
  if (json::fromJSON(value, integers, ignored))
    return b.getDenseI64ArrayAttr(integers);
  return b.getUnitAttr();
}

InFlightDiagnostic refuseSchedule(KernelOp kernel) {
  return emitError(kernel.getLoc()) << "the schedule for the kernel "
                                    << kernel.getName() << " is illegal: ";
}

FailureOr<Overrides> readOverrides(StringRef path, ModuleOp module) {
  FailureOr<TargetAttr> target = getTarget(module);
  if (failed(target))
    return failure();
  if (path.empty())
    return Overrides();
  Builder b(module);
  auto refuse = [&](const Twine &reason) -> LogicalResult {
    return emitError(FileLineColLoc::get(b.getContext(), path, 1, 1),
                     "the schedules cannot be read: " + reason);
  };
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return refuse(file.getError().message());
  llvm::Expected<json::Value> parsed = json::parse((*file)->getBuffer());
  if (!parsed)
    return refuse(llvm::toString(parsed.takeError()));
  const json::Object *top = parsed->getAsObject();
  if (!top || top->getInteger("version") != 1 || !top->getArray("schedules"))
    return refuse("expected version 1, and a list of schedules");

  Overrides overrides;
  for (const json::Value &item : *top->getArray("schedules")) {
    const json::Object *entry = item.getAsObject();
    if (!entry || !entry->getString("structure") ||
        !entry->getObject("schedule"))
      return refuse("each entry needs a structure and a schedule");
    if (entry->getString("target") != nameTarget(*target))
      continue;
    NamedAttrList fields;
    for (const auto &[name, value] : *entry->getObject("schedule")) {
      if (StringRef(name).empty())
        return refuse("a field has no name");
      fields.set(StringRef(name), toAttribute(b, value));
    }
    overrides[*entry->getString("structure")] =
        fields.getDictionary(b.getContext());
  }
  return overrides;
}

} // namespace mlir::lowering
