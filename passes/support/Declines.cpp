#include "support/Declines.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

Declines::Declines(ModuleOp module) : module(module) {
  if (auto earlier = module->getAttrOfType<ArrayAttr>(kDeclinedAttr))
    entries.insert_range(earlier);
}

Declines::~Declines() {
  if (!entries.empty())
    module->setAttr(kDeclinedAttr,
                    Builder(module).getArrayAttr(entries.getArrayRef()));
}

void Declines::add(Location location, StringRef op, StringRef reason) {
  Builder b(module);
  entries.insert(b.getDictionaryAttr({{"location", LocationAttr(location)},
                                      {"op", b.getStringAttr(op)},
                                      {"reason", b.getStringAttr(reason)}}));
}

static std::string describeElement(Type type) {
  if (type.isBF16())
    return "bfloat16";
  if (type.isF16() || type.isF64())
    return llvm::formatv("float{0}", type.getIntOrFloatBitWidth());
  if (type.isInteger(1))
    return "bool";
  // Signs are gone by now, and an i16 may hold a 16-bit float.
  if (type.isInteger(8))
    return "int8 or uint8";
  if (type.isInteger(16))
    return "a 16-bit type";
  if (type.isInteger())
    return llvm::formatv("int{0}", type.getIntOrFloatBitWidth());
  return llvm::formatv("{0}", type);
}

std::string findTypeMisfit(StringRef kernel, Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isF32())
    return "";
  return llvm::formatv("{0} computes in float32, and this is {1}", kernel,
                       describeElement(element));
}

std::string describeSizes(ArrayRef<int64_t> sizes) {
  auto texts = llvm::map_range(sizes, [](int64_t size) {
    return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
  });
  return "(" + llvm::join(texts, ", ") + (sizes.size() == 1 ? ",)" : ")");
}

} // namespace mlir::lowering
