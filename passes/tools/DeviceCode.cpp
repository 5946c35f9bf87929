#include "tools/DeviceCode.h"

#include "lowering_device.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "support/Target.h"
#include "tools/Link.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::lowering {

namespace fs = llvm::sys::fs;

/// A cubin runs only on its own generation. Older PTX is assembled for this one
/// too, which spares the commonest GPUs a compilation at each start.
constexpr int64_t kHopper = 90;
constexpr size_t kImageAlignment = 16;

std::string describe(const CudaToolkit &toolkit) {
  std::string description;
  for (const std::string &path : {toolkit.ptxas, toolkit.libdevice})
    if (fs::file_status file; !fs::status(path, file))
      description +=
          llvm::formatv("{0} {1} {2}\n", path, file.getSize(),
                        llvm::sys::toTimeT(file.getLastModificationTime()));
  return description;
}

static gpu::GPUModuleOp findDevice(ModuleOp module) {
  auto devices = module.getOps<gpu::GPUModuleOp>();
  return devices.empty() ? nullptr : *devices.begin();
}

static bool isUnresolved(const llvm::Function &function) {
  return function.isDeclaration() && function.getName().starts_with("__nv_");
}

static LogicalResult linkLibdevice(llvm::Module &module, StringRef path,
                                   Location loc) {
  if (llvm::none_of(module, isUnresolved))
    return success();
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, problem, module.getContext());
  if (!library)
    return emitError(loc) << "libdevice cannot be read from '" << path
                          << "': " << problem.getMessage();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  // LLVM would leave a missing function for ptxas to find.
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded) ||
      llvm::any_of(module, isUnresolved))
    return emitError(loc) << "the libdevice at '" << path
                          << "' lacks a function that a kernel calls";
  for (llvm::Function &function : module)
    if (!function.isDeclaration() &&
        function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  for (llvm::GlobalVariable &table : module.globals())
    if (!table.isDeclaration())
      table.setLinkage(llvm::GlobalValue::InternalLinkage);
  return success();
}

FailureOr<std::string> generateDeviceText(ModuleOp module,
                                          const CodeOptions &options) {
  gpu::GPUModuleOp device = findDevice(module);
  if (!device)
    return std::string();
  StringRef chip = getTarget(module).value_or(nullptr).getChip();
  // The oldest PTX that has Hopper, which drivers from CUDA 11.8 on read.
  std::unique_ptr<llvm::TargetMachine> machine =
      createTargetMachine(module.getLoc(), kGpuTriple, chip,
                          getGpuGeneration(chip) <= kHopper ? "+ptx78" : "");
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code =
      machine ? translateFor(*machine, device, context) : nullptr;
  if (!code ||
      failed(linkLibdevice(*code, options.toolkit.libdevice, module.getLoc())))
    return failure();
  return compile(*code, *machine,
                 options.format == CodeFormat::LlvmIr ? options.format
                                                      : CodeFormat::Assembly,
                 Effort::Full, module.getLoc());
}

static llvm::Expected<std::string> assemble(StringRef ptx, int64_t generation,
                                            StringRef ptxas) {
  SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("lowering", folder))
    return llvm::createFileError(folder, error);
  llvm::scope_exit cleanUp([&] { (void)fs::remove_directories(folder); });
  std::string input = (folder + "/kernel.ptx").str(),
              output = (folder + "/kernel.cubin").str();
  std::string log = (folder + "/log").str(),
              chip = "sm_" + std::to_string(generation);
  if (llvm::Error error = writeFile(input, ptx))
    return error;
  std::string reason;
  int status = llvm::sys::ExecuteAndWait(
      ptxas, {ptxas, "--gpu-name", chip, input, "--output-file", output},
      std::nullopt, {std::nullopt, log, log}, 0, 0, &reason);
  auto written = llvm::MemoryBuffer::getFile(status == 0 ? output : log);
  std::string contents = written ? (*written)->getBuffer().str() : "";
  if (status == 0 && written)
    return contents;
  return llvm::createStringError("'" + ptxas + "' failed for " + chip + ". " +
                                 reason +
                                 llvm::join(llvm::split(contents, '\n'), " "));
}

static void appendImage(std::string &images, std::string code,
                        int64_t generation, bool isPtx) {
  code.resize(llvm::alignTo(code.size() + isPtx, kImageAlignment));
  LoweringImage header = {int32_t(generation), isPtx, int64_t(code.size())};
  images.append(reinterpret_cast<const char *>(&header), sizeof(header));
  images += code;
}

static FailureOr<std::string> buildImages(ModuleOp module,
                                          const CodeOptions &options) {
  FailureOr<std::string> ptx = generateDeviceText(module, options);
  if (failed(ptx))
    return failure();
  int64_t own = getGpuGeneration(getTarget(module).value_or(nullptr).getChip());
  SmallVector<int64_t> generations = {own};
  if (own < kHopper)
    generations.push_back(kHopper);
  std::string images;
  for (int64_t generation : generations) {
    llvm::Expected<std::string> cubin =
        assemble(*ptx, generation, options.toolkit.ptxas);
    if (!cubin)
      return emitError(module.getLoc(), llvm::toString(cubin.takeError()));
    appendImage(images, *cubin, generation, /*isPtx=*/false);
  }
  appendImage(images, *ptx, own, /*isPtx=*/true);
  return images;
}

LogicalResult embedDeviceCode(ModuleOp module, const CodeOptions &options) {
  gpu::GPUModuleOp device = findDevice(module);
  if (!device)
    return success();
  FailureOr<std::string> images = buildImages(module, options);
  if (failed(images))
    return failure();
  ImplicitLocOpBuilder b(module.getLoc(), device);
  auto data = LLVM::GlobalOp::create(
      b, LLVM::LLVMArrayType::get(b.getI8Type(), images->size()),
      /*isConstant=*/true, LLVM::Linkage::Private, "device.images",
      b.getStringAttr(*images), kImageAlignment);
  device.erase();
  module.walk([&](LLVM::AddressOfOp address) {
    if (address.getGlobalName().ends_with(kDeviceCodeSuffix))
      address.setGlobalName(data.getName());
  });
  return success();
}

} // namespace mlir::lowering
