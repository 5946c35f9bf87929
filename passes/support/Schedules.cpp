#include "support/Schedules.h"

#include "support/Attention.h"
#include "support/Declines.h"
#include "support/GpuSchedules.h"
#include "support/Kernels.h"
#include "support/Packing.h"
#include "support/Sizes.h"
#include "support/SmallFloats.h"
#include "support/Target.h"
#include "support/Winograd.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

bool isThreeByThree(Operation *root) {
  auto conv = dyn_cast<ConvOp>(root);
  return conv && conv.getStrides().size() == 2 &&
         conv.getFilter().getType().getShape().drop_back(2).take_back(2) ==
             ArrayRef<int64_t>{3, 3};
}

std::string findWinogradMisfit(ConvOp op) {
  auto refuse = [](StringRef name, const std::string &value) -> std::string {
    return llvm::formatv("Winograd's method takes {0}=1, and this has {0}={1}",
                         name, value);
  };
  if (op.getStrides() != ArrayRef<int64_t>{1, 1})
    return refuse("stride", describeSizes(op.getStrides()));
  if (op.getDilations() != ArrayRef<int64_t>{1, 1})
    return refuse("dilation", describeSizes(op.getDilations()));
  if (Packing packing(op, 1, {}); packing.isInteger()) {
    if (packing.rhs.getEncoding() != Encoding::S8 || packing.rhs.getZero())
      return "for integers, Winograd's method takes symmetric int8 weights";
  } else if (packing.getWeightBits() < 16 || packing.isDouble) {
    return "for floats, Winograd's method takes weights of 16 or 32 bits";
  }
  int64_t groups = op.getFilter().getType().getDimSize(0);
  return groups == 1 ? "" : refuse("groups", std::to_string(groups));
}

static bool fitsWinograd(Operation *root) {
  return isThreeByThree(root) && findWinogradMisfit(cast<ConvOp>(root)).empty();
}

bool isMapOfMatrices(Operation *root) {
  return !isRoot(root) && root->getNumResults() == 1 &&
         typeOf(root->getResult(0)).getRank() > 1;
}

std::string findTransposeMisfit(Operation *map, bool onGpu) {
  Type element = getElementTypeOrSelf(map->getResult(0));
  if (!onGpu &&
      (element.isF64() || (element.isInteger() && !element.isInteger(1))))
    return "";
  return findTypeMisfit("the transposing kernel", element);
}

static bool fitsTranspose(Operation *root, bool onGpu) {
  return isMapOfMatrices(root) && findTransposeMisfit(root, onGpu).empty();
}

static SmallVector<StringRef> getGpuAlgorithms(Operation *root) {
  if (isa<MatmulOp, ConvOp, AttentionOp>(root))
    return {BlockScheduleAttr::getMnemonic()};
  if (fitsTranspose(root, /*onGpu=*/true))
    return {ThreadScheduleAttr::getMnemonic(),
            SquareScheduleAttr::getMnemonic()};
  return {ThreadScheduleAttr::getMnemonic()};
}

SmallVector<StringRef> getAlgorithms(Operation *root, bool onGpu) {
  if (onGpu)
    return getGpuAlgorithms(root);
  if (fitsWinograd(root))
    return {TileScheduleAttr::getMnemonic(),
            WinogradScheduleAttr::getMnemonic()};
  if (fitsTranspose(root, /*onGpu=*/false))
    return {LoopScheduleAttr::getMnemonic(),
            TransposeScheduleAttr::getMnemonic()};
  if (isa<MatmulOp>(root) && !Packing(root, 1, {}).hasNarrowFactor())
    return {TileScheduleAttr::getMnemonic(), LoopScheduleAttr::getMnemonic()};
  if (isa<MatmulOp, ConvOp, CorrelateOp, AttentionOp>(root))
    return {TileScheduleAttr::getMnemonic()};
  if (isa<SoftmaxOp, NormalizeOp, ResampleOp, FourierOp>(root))
    return {RowScheduleAttr::getMnemonic()};
  return {LoopScheduleAttr::getMnemonic()};
}

TileScheduleAttr getTiles(Attribute schedule) {
  if (auto winograd = dyn_cast_if_present<WinogradScheduleAttr>(schedule))
    return winograd.getTiles();
  return dyn_cast_if_present<TileScheduleAttr>(schedule);
}

int64_t getPanelColumns(Attribute schedule) {
  if (auto blocks = dyn_cast_if_present<BlockScheduleAttr>(schedule))
    return blocks.getPacked() ? blocks.getColumns() : 0;
  TileScheduleAttr tiles = getTiles(schedule);
  return tiles && tiles.getGroup() == 0 ? tiles.getColumns() : 0;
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
    add("rows", loops.getRows());
    addOrder(loops.getOrder(), loops.getTile().size());
  } else if (auto rows = dyn_cast<RowScheduleAttr>(schedule)) {
    algorithm = RowScheduleAttr::getMnemonic();
    add("rows_per_task", rows.getRowsPerTask());
    add("lanes", rows.getLanes());
  } else if (auto transpose = dyn_cast<TransposeScheduleAttr>(schedule)) {
    algorithm = TransposeScheduleAttr::getMnemonic();
    add("along", transpose.getAlong());
    fields.set("tile", transpose.getTile());
    add("lanes", transpose.getLanes());
  } else if (auto threads = dyn_cast<ThreadScheduleAttr>(schedule)) {
    algorithm = ThreadScheduleAttr::getMnemonic();
    add("threads", threads.getThreads());
    add("lanes", threads.getLanes());
    add("team", threads.getTeam());
    add("across", threads.getAcross());
    add("splits", threads.getSplits());
  } else if (auto blocks = dyn_cast<BlockScheduleAttr>(schedule)) {
    algorithm = BlockScheduleAttr::getMnemonic();
    add("rows", blocks.getRows());
    add("columns", blocks.getColumns());
    add("depth", blocks.getDepth());
    add("warps_down", blocks.getWarpsDown());
    add("warps_across", blocks.getWarpsAcross());
    add("splits", blocks.getSplits());
    add("tensor_cores", blocks.getTensorCores());
    add("packed", blocks.getPacked());
    add("transposed", blocks.getTransposed());
  } else if (auto squares = dyn_cast<SquareScheduleAttr>(schedule)) {
    algorithm = SquareScheduleAttr::getMnemonic();
    add("along", squares.getAlong());
  } else {
    TileScheduleAttr tiles = getTiles(schedule);
    algorithm = TileScheduleAttr::getMnemonic();
    if (auto winograd = dyn_cast<WinogradScheduleAttr>(schedule)) {
      algorithm = WinogradScheduleAttr::getMnemonic();
      add("patch", winograd.getPatch());
    }
    add("rows", tiles.getRows());
    add("vectors", tiles.getVectors());
    add("lanes", tiles.getLanes());
    add("unroll", tiles.getUnroll());
    add("tiles_per_task", tiles.getTilesPerTask());
    add("prefetch", tiles.getPrefetch());
    addOrder(tiles.getOrder(), 3);
    add("dot", tiles.getDot());
    add("streams", tiles.getStreams());
    add("group", tiles.getGroup());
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
                                        get("reduction_lanes"), get("rows"),
                                        getOrder(tile.size()));
  }
  if (isa<RowScheduleAttr>(schedule))
    return RowScheduleAttr::getChecked(emitError, context, get("rows_per_task"),
                                       get("lanes"));
  if (isa<TransposeScheduleAttr>(schedule))
    return TransposeScheduleAttr::getChecked(
        emitError, context, get("along"),
        cast<DenseI64ArrayAttr>(fields.get("tile")), get("lanes"));
  if (isa<ThreadScheduleAttr>(schedule))
    return ThreadScheduleAttr::getChecked(emitError, context, get("threads"),
                                          get("lanes"), get("team"),
                                          get("across"), get("splits"));
  if (isa<BlockScheduleAttr>(schedule))
    return BlockScheduleAttr::getChecked(
        emitError, context, get("rows"), get("columns"), get("depth"),
        get("warps_down"), get("warps_across"), get("splits"),
        get("tensor_cores"), get("packed"), get("transposed"));
  if (isa<SquareScheduleAttr>(schedule))
    return SquareScheduleAttr::get(context, get("along"));
  auto tiles = TileScheduleAttr::getChecked(
      emitError, context, get("rows"), get("vectors"), get("lanes"),
      get("unroll"), get("tiles_per_task"), get("prefetch"), getOrder(3),
      get("dot"), get("streams"), get("group"));
  if (!tiles || isa<TileScheduleAttr>(schedule))
    return tiles;
  return WinogradScheduleAttr::getChecked(emitError, context, get("patch"),
                                          tiles);
}

static std::string findLoopMisfit(Operation *root, LoopScheduleAttr loops) {
  ArrayRef<int64_t> tile = loops.getTile();
  if (isa<ArgsortOp, OrderOp>(root) && loops.getLanes() > 1)
    return "a sort has one lane";
  if (needsOneTask(root) && *llvm::max_element(tile) > 0)
    return "windows that may overlap must be written by one task";
  SmallVector<int64_t> shape = getLoopShape(root);
  if (getSharedWindows(root) && (tile = tile.drop_front()).empty())
    return "the tile has an entry for the windows, and then those of a window";
  if (tile.size() > std::max<size_t>(shape.size(), 1))
    return "the tile has more dimensions than the result";
  if (loops.getRows() > 1 &&
      !(isa<linalg::GenericOp>(root) && isRoot(root) && tile.size() > 1 &&
        estimateElements(shape[tile.size() - 2]) >= loops.getRows()))
    return "several rows need a reduction whose last loop but one has at least "
           "as many";
  return "";
}

std::string findMisfit(Operation *root, Attribute schedule, TargetAttr target) {
  SmallVector<StringRef> algorithms =
      getAlgorithms(root, target && isGpu(target));
  DictionaryAttr fields = describeSchedule(schedule);
  auto algorithm = fields.getAs<StringAttr>(kAlgorithmField);
  if (!llvm::is_contained(algorithms, algorithm.strref()))
    return "its algorithm must be " + llvm::join(algorithms, " or ");
  if (auto loops = dyn_cast<LoopScheduleAttr>(schedule))
    return findLoopMisfit(root, loops);
  if (auto threads = dyn_cast<ThreadScheduleAttr>(schedule))
    return findThreadMisfit(root, threads);
  if (auto blocks = dyn_cast<BlockScheduleAttr>(schedule))
    return findBlockMisfit(root, blocks, target);
  if (getHalf(root))
    return "only a GPU multiplies 16-bit floats: run the graph pipeline "
           "without gpu";
  auto along = fields.getAs<IntegerAttr>("along");
  if (along && (along.getInt() < 0 ||
                along.getInt() >= typeOf(root->getResult(0)).getRank() - 1))
    return "along must be a dimension of the result before its last";
  TileScheduleAttr tiles = getTiles(schedule);
  if (!tiles)
    return "";
  if (tiles.getOrder() && isa<AttentionOp>(root))
    return "attention has one order: its tasks take all panels";
  if (tiles.getStreams() > 1 && !isa<MatmulOp>(root))
    return "only a matmul has several streams";
  if (int64_t group = tiles.getGroup(); group > 0) {
    auto attention = dyn_cast<AttentionOp>(root);
    if (!attention)
      return "only attention has a group";
    if (int64_t sharing = countSharingHeads(attention); sharing % group != 0)
      return llvm::formatv("group must divide {0}, as that many heads share "
                           "their keys and values",
                           sharing);
  }
  SmallVector<int64_t> dots = getLegalDots(root);
  if (isa<WinogradScheduleAttr>(schedule))
    dots.truncate(1);
  if (!llvm::is_contained(dots, tiles.getDot()))
    return llvm::formatv("for these factors, dot must be {0:$[ or ]}",
                         llvm::make_range(dots.begin(), dots.end()));
  return "";
}

StringRef findWrongPacking(Operation *root, Attribute schedule) {
  int64_t columns = getPanelColumns(schedule);
  if (columns == 0)
    return root->hasAttr("packed") ? "only tiles read packed operands" : "";
  for (PanelOperand panels : getPanelOperands(root))
    if (!root->hasAttr("packed") ||
        typeOf(panels.operand->get()).getShape().back() != columns)
      return "its operands are not packed in panels as wide as the tile";
  if (auto winograd = dyn_cast<WinogradScheduleAttr>(schedule)) {
    auto conv = cast<ConvOp>(root);
    SmallVector<int64_t> shape(conv.getFilter().getType().getShape());
    shape[2] = shape[3] = winograd.getPatch() + 2;
    if (winograd.getTiles().getDot() > 1) {
      auto [parts, length] =
          Winograd::splitChannels(winograd.getPatch(), shape[4]);
      shape[4] = parts * length;
    }
    if (!conv.getTransformed() ||
        conv.getTransformed().getType().getShape() != ArrayRef(shape))
      return "its filter is not transformed for this patch";
  }
  return "";
}

std::string nameTarget(TargetAttr target) {
  if (isGpu(target))
    return llvm::formatv("cuda {0}{1}", target.getChip(),
                         hasFeature(target, "tf32") ? " tf32" : "");
  return llvm::formatv("{0} {1} {2}-bit", target.getTriple().split('-').first,
                       target.getChip(), target.getVectorBits());
}

} // namespace mlir::lowering
