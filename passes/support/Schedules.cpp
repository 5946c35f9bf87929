#include "support/Schedules.h"

#include "support/Kernels.h"
#include "support/Sizes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

SmallVector<StringRef> getAlgorithms(Operation *root) {
  if (isa<MatmulOp>(root))
    return {TileScheduleAttr::getMnemonic(), LoopScheduleAttr::getMnemonic()};
  if (isa<ConvOp, AttentionOp>(root))
    return {TileScheduleAttr::getMnemonic()};
  if (isa<SoftmaxOp, NormalizeOp>(root))
    return {RowScheduleAttr::getMnemonic()};
  return {LoopScheduleAttr::getMnemonic()};
}

DictionaryAttr describeSchedule(Attribute schedule) {
  Builder b(schedule.getContext());
  NamedAttrList fields;
  auto add = [&](StringRef name, int64_t value) {
    fields.set(name, b.getI64IntegerAttr(value));
  };
  auto addOrder = [&](DenseI64ArrayAttr order, int64_t loops) {
    fields.set("order", order ? order
                              : b.getDenseI64ArrayAttr(
                                    llvm::to_vector(llvm::seq(loops))));
  };
  StringRef algorithm;
  if (auto loops = dyn_cast<LoopScheduleAttr>(schedule)) {
    algorithm = LoopScheduleAttr::getMnemonic();
    fields.set("tile", loops.getTile());
    add("lanes", loops.getLanes());
    add("reduction_lanes", loops.getReductionLanes());
    addOrder(loops.getOrder(), loops.getTile().size());
  } else if (auto rows = dyn_cast<RowScheduleAttr>(schedule)) {
    algorithm = RowScheduleAttr::getMnemonic();
    add("rows_per_task", rows.getRowsPerTask());
    add("lanes", rows.getLanes());
  } else {
    auto tiles = cast<TileScheduleAttr>(schedule);
    algorithm = TileScheduleAttr::getMnemonic();
    add("rows", tiles.getRows());
    add("vectors", tiles.getVectors());
    add("lanes", tiles.getLanes());
    add("unroll", tiles.getUnroll());
    add("tiles_per_task", tiles.getTilesPerTask());
    add("prefetch", tiles.getPrefetch());
    addOrder(tiles.getOrder(), 3);
  }
  fields.set(kAlgorithmField, b.getStringAttr(algorithm));
  return fields.getDictionary(b.getContext());
}

static LogicalResult
applyChanges(NamedAttrList &fields, DictionaryAttr changes,
             function_ref<InFlightDiagnostic()> emitError) {
  for (NamedAttribute change : changes) {
    Attribute old = fields.get(change.getName());
    if (!old) {
      auto names = llvm::map_range(fields, [](NamedAttribute field) {
        return field.getName().strref();
      });
      return emitError() << "there is no field " << change.getName()
                         << ", only " << llvm::join(names, ", ");
    }
    if (old.getTypeID() != change.getValue().getTypeID())
      return emitError() << change.getName().strref() << " must be "
                         << (isa<IntegerAttr>(old) ? "an integer"
                                                   : "a list of integers");
    fields.set(change.getName(), change.getValue());
  }
  return success();
}

Attribute changeSchedule(Attribute schedule, DictionaryAttr changes,
                         function_ref<InFlightDiagnostic()> emitError) {
  NamedAttrList fields = describeSchedule(schedule);
  if (failed(applyChanges(fields, changes, emitError)))
    return {};
  auto get = [&](StringRef name) {
    return cast<IntegerAttr>(fields.get(name)).getInt();
  };
  // The natural order is left out, so that equal schedules have equal text.
  auto getOrder = [&](int64_t loops) {
    auto order = changes.getAs<DenseI64ArrayAttr>("order");
    return order && llvm::equal(order.asArrayRef(), llvm::seq(loops)) ? nullptr
                                                                      : order;
  };
  MLIRContext *context = schedule.getContext();
  if (isa<LoopScheduleAttr>(schedule)) {
    auto tile = cast<DenseI64ArrayAttr>(fields.get("tile"));
    return LoopScheduleAttr::getChecked(emitError, context, tile, get("lanes"),
                                        get("reduction_lanes"),
                                        getOrder(tile.size()));
  }
  if (isa<RowScheduleAttr>(schedule))
    return RowScheduleAttr::getChecked(emitError, context, get("rows_per_task"),
                                       get("lanes"));
  return TileScheduleAttr::getChecked(
      emitError, context, get("rows"), get("vectors"), get("lanes"),
      get("unroll"), get("tiles_per_task"), get("prefetch"), getOrder(3));
}

static std::string findLoopMisfit(Operation *root, LoopScheduleAttr loops) {
  ArrayRef<int64_t> tile = loops.getTile();
  if (isa<ArgsortOp>(root) && loops.getLanes() > 1)
    return "a sort has one lane";
  if (needsOneTask(root) && *llvm::max_element(tile) > 0)
    return "windows that may overlap must be written by one task";
  if (tile.size() > std::max<size_t>(getLoopShape(root).size(), 1))
    return "the tile has more dimensions than the result";
  return "";
}

std::string findMisfit(Operation *root, Attribute schedule) {
  SmallVector<StringRef> algorithms = getAlgorithms(root);
  auto algorithm =
      describeSchedule(schedule).getAs<StringAttr>(kAlgorithmField);
  if (!llvm::is_contained(algorithms, algorithm.strref()))
    return "its algorithm must be " + llvm::join(algorithms, " or ");
  if (auto loops = dyn_cast<LoopScheduleAttr>(schedule))
    return findLoopMisfit(root, loops);
  auto tiles = dyn_cast<TileScheduleAttr>(schedule);
  if (tiles && tiles.getOrder() && isa<AttentionOp>(root))
    return "attention has one order: its tasks take all panels";
  return "";
}

std::string nameTarget(TargetAttr target) {
  return llvm::formatv("{0} {1} {2}-bit", target.getTriple().split('-').first,
                       target.getChip(), target.getVectorBits());
}

} // namespace mlir::lowering
