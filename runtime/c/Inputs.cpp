#include "Inputs.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

/// As in Python, with NaN for an error. lowering/execution/postfix.py names the
/// steps.
static double apply(char step, double a, double b) {
  if (step == '&' || step == '|')
    return std::isnan(a) || (a != 0) == (step == '|') ? a : b;
  if (std::isnan(a) || std::isnan(b))
    return NAN;
  switch (step) {
  case '+':
    return a + b;
  case '-':
    return a - b;
  case '*':
    return a * b;
  case '/':
    return b == 0 ? NAN : a / b;
  case '%':
    return a - b * std::floor(a / b);
  case '^':
    return std::pow(a, b);
  case '=':
    return a == b;
  case '<':
    return a < b;
  case 'M':
    return std::fmax(a, b);
  default:
    return NAN;
  }
}

static bool holds(const char *postfix, const LoweringTensor *inputs) {
  std::vector<double> stack;
  auto pop = [&] {
    double top = stack.back();
    stack.pop_back();
    return top;
  };
  while (char step = *postfix++) {
    if (step == ' ')
      continue;
    if (step == '#') {
      char *end = nullptr;
      stack.push_back(double(std::strtoll(postfix, &end, 10)));
      postfix = end;
      continue;
    }
    double b = pop();
    if (step == 'F' || step == 'R') {
      stack.push_back(step == 'F' ? std::floor(b) : std::nearbyint(b));
      continue;
    }
    double a = pop();
    if (step == 'S') {
      stack.push_back(double(inputs[size_t(a)].sizes[size_t(b)]));
    } else if (step == '?') {
      double test = pop();
      stack.push_back(std::isnan(test) ? test : test != 0 ? a : b);
    } else {
      stack.push_back(apply(step, a, b));
    }
  }
  return std::fabs(pop()) > 0;
}

static std::string describe(LoweringType type) {
  static constexpr const char *kNames[] = {
      "ABSENT", "BOOL", "I8",  "I16", "I32",  "I64", "U8",
      "U16",    "U32",  "U64", "F16", "BF16", "F32", "F64"};
  static_assert(std::size(kNames) == LOWERING_F64 + 1);
  return size_t(type) < std::size(kNames)
             ? std::string("LOWERING_") + kNames[type]
             : "no type";
}

static void checkInput(const LoweringSpec &spec, const LoweringTensor &input) {
  auto require = [&](bool isMet, const char *what, int64_t expected,
                     int64_t found) {
    if (!isMet)
      throw std::runtime_error(
          "input '" + std::string(spec.name) + "': expected " + what +
          std::to_string(expected) + ", got " + std::to_string(found));
  };
  if (input.type != spec.type)
    throw std::runtime_error("input '" + std::string(spec.name) +
                             "': expected " + describe(spec.type) + ", got " +
                             describe(input.type));
  require(input.rank == spec.rank, "rank ", spec.rank, input.rank);
  for (int64_t dim = 0; dim < spec.rank; ++dim) {
    int64_t size = input.sizes[dim];
    if (spec.sizes[dim] == LOWERING_DYNAMIC)
      require(size >= 0 && size <= INT32_MAX, "a size from 0 to ", INT32_MAX,
              size);
    else
      require(size == spec.sizes[dim], "the size ", spec.sizes[dim], size);
  }
}

void lowering::checkInputs(const LoweringDescription &model,
                           const LoweringTensor *inputs, int64_t count) {
  if (count != model.input_count)
    throw std::runtime_error("expected " + std::to_string(model.input_count) +
                             " inputs, got " + std::to_string(count));
  for (int64_t i = 0; i < count; ++i)
    checkInput(model.inputs[i], inputs[i]);
  for (const auto *one = model.conditions; one->postfix; ++one)
    if (!holds(one->postfix, inputs))
      throw std::runtime_error(one->message);
}

int64_t lowering::countBytes(const LoweringTensor &tensor) {
  static constexpr int64_t kBytes[] = {0, 1, 1, 2, 4, 8, 1,
                                       2, 4, 8, 2, 2, 4, 8};
  static_assert(std::size(kBytes) == LOWERING_F64 + 1);
  return lowering_count(&tensor) * kBytes[tensor.type];
}

template <typename Element>
static void transposeEach(const LoweringTensor &tensor, int64_t rows,
                          void *copy) {
  int64_t images = tensor.sizes[0];
  int64_t columns = lowering_count(&tensor) / images / rows;
  auto *to = static_cast<char *>(copy);
  for (int64_t image = 0; image < images; ++image)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = 0; row < rows; ++row, to += sizeof(Element))
        std::memcpy(to,
                    static_cast<const Element *>(tensor.data) +
                        (image * rows + row) * columns + column,
                    sizeof(Element));
}

/// Takes each image of `tensor` as a matrix of `rows`.
static void transposeImages(const LoweringTensor &tensor, int64_t rows,
                            void *copy) {
  int64_t bytes = lowering::countBytes(tensor);
  if (bytes == 0)
    return;
  int64_t width = bytes / lowering_count(&tensor);
  auto *move = width == 1   ? transposeEach<uint8_t>
               : width == 2 ? transposeEach<uint16_t>
               : width == 4 ? transposeEach<uint32_t>
                            : transposeEach<uint64_t>;
  move(tensor, rows, copy);
}

void lowering::moveChannelsLast(const LoweringTensor &tensor, void *copy) {
  transposeImages(tensor, tensor.sizes[1], copy);
}

void lowering::moveChannelsFirst(const LoweringTensor &tensor, void *copy) {
  int64_t pixels = 1;
  for (int64_t dim = 2; dim < tensor.rank; ++dim)
    pixels *= tensor.sizes[dim];
  transposeImages(tensor, pixels, copy);
}

void lowering::checkApart(const LoweringDescription &model,
                          const std::vector<int64_t> &written,
                          const LoweringTensor *inputs) {
  auto getStart = [&](int64_t i) { return uintptr_t(inputs[i].data); };
  auto getEnd = [&](int64_t i) { return getStart(i) + countBytes(inputs[i]); };
  for (int64_t a : written)
    for (int64_t b = 0; b < model.input_count; ++b)
      if (a != b &&
          std::max(getStart(a), getStart(b)) < std::min(getEnd(a), getEnd(b)))
        throw std::runtime_error(
            "inputs '" + std::string(model.inputs[a].name) + "' and '" +
            model.inputs[b].name +
            "' share memory, and the model writes to the first; pass a copy");
}
