// The functions of lowering_model.h.

#include "../Call.h"
#include "../Limits.h"
#include "../ThreadPool.h"
#include "Files.h"
#include "Inputs.h"
#include "Machine.h"
#include "StateLock.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

using namespace lowering;

namespace {
struct Results : LoweringResults {
  std::vector<Block> blocks;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<LoweringTensor> described;
};
} // namespace

struct LoweringModel {
  LoweringModel(const LoweringDescription &description, Files files,
                int threads)
      : description(description), threads(threads), library(files.getCode()),
        main(library.function("lowering_main")),
        constants(files.read(description.stored, description.stored_count)),
        state(files.read(description.state, description.state_count)),
        initialState(
            files.read(description.initial_state, description.state_count)) {
    // The library of version 1 leaves its arguments alone.
    if (description.version > 1) {
      auto &more = reinterpret_cast<const LoweringDescription2 &>(description);
      written.assign(more.written, more.written + more.written_count);
      channelsLast.assign(more.channels_last,
                          more.channels_last + more.channels_last_count);
      channelsLastResults.assign(more.channels_last_results,
                                 more.channels_last_results +
                                     more.channels_last_result_count);
    }
    if (!description.is_prepared)
      prepare();
  }

  /// Gives the outputs. The inputs that the model writes to are updated.
  std::unique_ptr<Results> runInPlace(const LoweringTensor *inputs) {
    std::unique_lock<std::mutex> turn(stateLock, std::defer_lock);
    if (description.state_count > 0)
      turn.lock();
    std::vector<LoweringSlot> arguments;
    appendSlots(constants, arguments);
    appendSlots(state, arguments);
    std::vector<Block> moved;
    for (int64_t i = 0; i < description.input_count; ++i) {
      arguments.push_back({inputs[i].data});
      if (std::count(channelsLast.begin(), channelsLast.end(), i) > 0) {
        arguments.back().data = addBlock(moved, countBytes(inputs[i]));
        moveChannelsLast(inputs[i], arguments.back().data);
      }
      for (int64_t dim = 0; dim < inputs[i].rank; ++dim)
        if (description.inputs[i].sizes[dim] == LOWERING_DYNAMIC)
          arguments.emplace_back().size = inputs[i].sizes[dim];
    }
    size_t mostSlots = description.state_count;
    for (int64_t i = 0; i < description.result_count; ++i)
      mostSlots += 1 + description.results[i].rank;
    std::vector<LoweringSlot> slots(mostSlots);
    Call call(threads, Demand::Repeated);
    checkStatus(main(&call.runtime, arguments.data(), slots.data()), call);

    const LoweringSlot *slot = slots.data();
    std::unique_ptr<Results> results = collect(call, slot);
    results->count -= int64_t(written.size());
    std::vector<Journal::Copy> updates;
    const LoweringTensor *value = results->tensors + results->count;
    for (int64_t input : written)
      updates.push_back(
          copyOf(value++->data, inputs[input].data, countBytes(inputs[input])));
    for (int64_t i = 0; i < description.state_count; ++i)
      updates.push_back(
          copyOf(slot++->data, state[i].data(), description.state[i].bytes));
    call.journal.commit(updates);
    return results;
  }

  /// Lets the model write to copies, which then are results.
  std::unique_ptr<Results> run(const LoweringTensor *given) {
    std::vector<LoweringTensor> inputs(given, given + description.input_count);
    std::vector<Block> copies;
    for (int64_t input : written) {
      int64_t bytes = countBytes(given[input]);
      void *copy = addBlock(copies, bytes);
      std::copy_n(static_cast<const char *>(given[input].data), bytes,
                  static_cast<char *>(copy));
      inputs[input].data = copy;
    }
    std::unique_ptr<Results> results = runInPlace(inputs.data());
    for (Block &copy : copies) {
      results->described[results->count].data = copy.data();
      results->blocks[results->count++] = std::move(copy);
    }
    return results;
  }

  void reset() {
    std::lock_guard<std::mutex> turn(stateLock);
    std::vector<Journal::Copy> updates;
    updates.reserve(state.size());
    for (size_t i = 0; i < state.size(); ++i)
      updates.push_back(copyOf(initialState[i].data(), state[i].data(),
                               description.state[i].bytes));
    Journal().commit(updates);
  }

  const LoweringDescription &description;
  std::vector<int64_t> written;

private:
  static void *addBlock(std::vector<Block> &blocks, int64_t bytes) {
    if (!blocks.emplace_back(Block::allocate(bytes, Demand::Repeated)).data())
      throw std::bad_alloc();
    return blocks.back().data();
  }

  static void appendSlots(const std::vector<Block> &blocks,
                          std::vector<LoweringSlot> &slots) {
    for (const Block &block : blocks)
      slots.push_back({block.data()});
  }

  static std::vector<Block> take(Call &call, const LoweringSlot *slots,
                                 int64_t count) {
    std::vector<Block> blocks(count);
    for (Block &block : blocks)
      block = call.takeResult(slots++->data);
    return blocks;
  }

  static Journal::Copy copyOf(void *from, void *to, int64_t bytes) {
    return {static_cast<char *>(from), static_cast<char *>(to), size_t(bytes)};
  }

  void prepare() {
    std::vector<LoweringSlot> weights, slots(description.constant_count);
    appendSlots(constants, weights);
    Call call(threads, Demand::Once);
    LoweringFunction entry = library.function("lowering_prepare");
    checkStatus(entry(&call.runtime, weights.data(), slots.data()), call);
    constants = take(call, slots.data(), description.constant_count);
  }

  void checkStatus(int32_t status, const Call &call) const {
    if (status == LOWERING_OUT_OF_MEMORY)
      throw std::runtime_error(call.describeShortage());
    if (status != LOWERING_OK)
      throw std::runtime_error(description.checks[status - 1]);
  }

  std::unique_ptr<Results> collect(Call &call,
                                   const LoweringSlot *&slot) const {
    auto results = std::make_unique<Results>();
    for (int64_t i = 0; i < description.result_count; ++i) {
      const LoweringSpec &spec = description.results[i];
      void *data = slot++->data;
      results->blocks.push_back(call.takeResult(data));
      std::vector<int64_t> &shape =
          results->shapes.emplace_back(spec.sizes, spec.sizes + spec.rank);
      bool isMoved = std::count(channelsLastResults.begin(),
                                channelsLastResults.end(), i) > 0;
      // The library gives the sizes in the order of its memory.
      if (isMoved)
        std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
      for (int64_t &size : shape)
        if (size == LOWERING_DYNAMIC)
          size = slot++->size;
      LoweringTensor tensor = {data, spec.type, spec.rank, shape.data()};
      if (isMoved) {
        std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
        Block stored = std::move(results->blocks.back());
        results->blocks.pop_back();
        void *copy = addBlock(results->blocks, countBytes(tensor));
        moveChannelsFirst(tensor, copy);
        tensor.data = copy;
      }
      results->described.push_back(tensor);
    }
    results->count = description.result_count;
    results->tensors = results->described.data();
    return results;
  }

  std::vector<int64_t> channelsLast, channelsLastResults;
  int threads;
  CopiedLibrary library;
  LoweringFunction main;
  std::vector<Block> constants, state, initialState;
  StateLock stateLock;
};

static thread_local std::string lastError;

LoweringModel *lowering_open(const LoweringDescription *description,
                             const char *folder, int threads) {
  try {
    if (description->version > LOWERING_DESCRIPTION_VERSION)
      throw std::runtime_error("its model.h is newer than this runtime");
    checkMachine(*description);
    threads = std::min(threads > 0 ? threads : usableCpuCount(), kMaxThreads);
    return new LoweringModel(*description, Files(*description, folder),
                             threads);
  } catch (const std::exception &error) {
    lastError = std::string("the artifact ") + folder +
                " cannot be opened: " + error.what();
    return nullptr;
  }
}

void lowering_close(LoweringModel *model) {
  delete model;
  Block::emptyCache();
}

LoweringResults *lowering_run(LoweringModel *model,
                              const LoweringTensor *inputs, int64_t count) {
  try {
    checkInputs(model->description, inputs, count);
    return model->run(inputs).release();
  } catch (const std::exception &error) {
    lastError = error.what();
    return nullptr;
  }
}

LoweringResults *lowering_run_in_place(LoweringModel *model,
                                       const LoweringTensor *inputs,
                                       int64_t count) {
  try {
    if (model->description.version == 1)
      throw std::runtime_error("its model.h does not say which inputs are "
                               "written; load the artifact and save it again");
    checkInputs(model->description, inputs, count);
    checkApart(model->description, model->written, inputs);
    return model->runInPlace(inputs).release();
  } catch (const std::exception &error) {
    lastError = error.what();
    return nullptr;
  }
}

void lowering_free(LoweringResults *results) {
  delete static_cast<Results *>(results);
}

void lowering_reset(LoweringModel *model) { model->reset(); }

const char *lowering_error() { return lastError.c_str(); }
