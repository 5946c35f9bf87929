// Modules and launches.

#include "StandIn.h"

#include "simulator/Grid.h"

#include <cstring>
#include <list>
#include <sstream>

struct CUmod_st {
  std::string ptx;
  std::list<CUfunc_st> functions;
};

CUresult cuModuleLoadData(CUmodule *module, const void *code) {
  return serve(__func__, Needs::Context, [&] {
    // A real driver finds the same in the cubin's own tables.
    const LoweringImage *image = static_cast<const LoweringImage *>(code) - 1;
    bool isCubin = std::memcmp(code, "\177ELF", 4) == 0;
    int64_t chip = driver.settings["chip"];
    driver.trace +=
        (isCubin ? " sm_" : " compute_") + std::to_string(image->chip);
    require(!isCubin || !driver.settings["no cubins"],
            CUDA_ERROR_INVALID_IMAGE);
    require(image->chip <= chip && (!isCubin || image->chip / 10 == chip / 10),
            CUDA_ERROR_NO_BINARY_FOR_GPU);
    while (!image->is_ptx)
      image += 1 + image->bytes / sizeof(LoweringImage);
    *module = create(CUmod_st{reinterpret_cast<const char *>(image + 1), {}});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return serve(__func__, Needs::NoCapture, [&] {
    for (const CUfunc_st &function : use(module).functions)
      driver.handles.erase(&function);
    destroy(module);
  });
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module,
                             const char *name) {
  return serve(__func__, Needs::Context, [&] {
    size_t start = use(module).ptx.find(std::string(".entry ") + name + "(");
    require(start != std::string::npos, CUDA_ERROR_NOT_FOUND);
    CUfunc_st &function = module->functions.emplace_back();
    function.name = name;
    std::istringstream words(module->ptx.substr(start));
    for (std::string word; words >> word && word != "{";) {
      if (word == ".param" && words >> word)
        function.parameterBytes.push_back(std::stoi(word.substr(2)) / 8);
      if (word == ".maxntid" || word == ".reqntid")
        words >> function.mostThreads;
    }
    driver.handles.insert(*found = &function);
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which,
                            int value) {
  return serve(__func__, Needs::Context, [&] {
    constexpr int kMostOnAnyChip = 99 << 10;
    require(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
            value <= kMostOnAnyChip);
    use(function).mostSharedBytes = value;
  });
}

Step makeLaunch(const CUDA_KERNEL_NODE_PARAMS &launch) {
  const CUfunc_st &function = use(launch.func);
  require(launch.gridDimX > 0 && launch.gridDimX <= INT32_MAX &&
          launch.gridDimY * launch.gridDimZ == 1 && launch.blockDimX > 0 &&
          launch.blockDimX <= function.mostThreads &&
          launch.blockDimY * launch.blockDimZ == 1 &&
          launch.sharedMemBytes <= function.mostSharedBytes && !launch.extra);
  size_t count = function.parameterBytes.size();
  std::vector<LoweringSlot> slots(count);
  for (size_t i = 0; i < count; ++i)
    std::memcpy(&slots[i], launch.kernelParams[i], function.parameterBytes[i]);

  return [=, name = function.name](CUstream stream) {
    driver.trace += "\nran " + name + " on " +
                    std::to_string(reinterpret_cast<uintptr_t>(stream));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const void *code = reinterpret_cast<const void *>(driver.settings[name]);
    require(code, CUDA_ERROR_LAUNCH_FAILED);
    // A driver is told no buffer's length.
    std::vector<int64_t> bytes(count, INT64_MAX / 2);
    std::string letters(count, 'w');
    LoweringDeviceKernel kernel = {name.c_str(), code, letters.c_str(),
                                   launch.blockDimX, launch.sharedMemBytes};
    using namespace lowering::simulator;
    lowering::Interruption none;
    runGrid({kernel, launch.gridDimX, slots.data(), bytes.data()},
            Order::Ascending, none);
  };
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra) {
  return serve(__func__, Needs::Context, [&] {
    makeLaunch({function, gridX, gridY, gridZ, blockX, blockY, blockZ,
                sharedBytes, parameters, extra, nullptr, nullptr})(stream);
  });
}
