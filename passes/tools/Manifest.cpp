#include "tools/Manifest.h"

#include "dialect/Dialect.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace mlir::lowering {

static llvm::json::Value toJson(Attribute attribute) {
  if (!attribute)
    return nullptr;
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return integer.getInt();
  if (auto text = dyn_cast<StringAttr>(attribute))
    return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
  if (auto array = dyn_cast<ArrayAttr>(attribute))
    return llvm::json::Array(llvm::map_range(array, toJson));
  if (auto integers = dyn_cast<DenseI64ArrayAttr>(attribute))
    return llvm::json::Array(integers.asArrayRef());
  if (auto dictionary = dyn_cast<DictionaryAttr>(attribute)) {
    llvm::json::Object object;
    for (NamedAttribute entry : dictionary)
      object[entry.getName().str()] = toJson(entry.getValue());
    return object;
  }
  return llvm::formatv("{0}", attribute).str();
}

std::string formatManifest(DictionaryAttr manifest) {
  return llvm::formatv("{0:2}\n", toJson(manifest)).str();
}

} // namespace mlir::lowering
