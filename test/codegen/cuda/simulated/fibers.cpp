// Takes turns between fibers that keep many values in registers.

#include "simulator/Fiber.h"

#include <cstdio>

using lowering::simulator::Fiber;

namespace {

struct Walk {
  Fiber fiber;
  bool suspends = true;
  long seed = 0;
  double result = 0;
};

} // namespace

static void walk(void *argument) {
  auto &own = *static_cast<Walk *>(argument);
  long a = own.seed, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9;
  double s = double(a), t = 2, u = 3, v = 4, w = 5, x = 6, y = 7, z = 8;
  for (int turn = 0; turn < 5; ++turn) {
    if (own.suspends)
      own.fiber.suspend();
    a += i, b += a, c += b, d += c, e += d, f += e, g += f, h += g, i += h;
    s += z, t += s, u += t, v += u, w += v, x += w, y += x, z += y;
  }
  own.result = double(i) + z;
}

int main() {
  Walk walks[3];
  long seed = 0;
  for (Walk &one : walks) {
    one.seed = ++seed;
    one.fiber.start(walk, &one);
  }
  while (!walks[0].fiber.hasFinished())
    for (Walk &one : walks)
      one.fiber.resume();
  for (Walk &one : walks) {
    Walk alone{{}, false, one.seed};
    walk(&alone);
    std::puts(one.result == alone.result ? "same" : "different");
  }
}
