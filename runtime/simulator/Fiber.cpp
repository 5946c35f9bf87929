// `swapcontext` would do, but for the system call that it makes each time.

#include "Fiber.h"

#include <algorithm>
#include <new>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

using namespace lowering;
using namespace lowering::simulator;

constexpr size_t kStackBytes = size_t{256} << 10;
constexpr size_t kCacheLine = 64;

/// Pushes the registers that a callee must keep, trades the stack pointer for
/// `*other`, and pops them there. `fiber` stays in the first argument's
/// register, where a fiber that starts finds it.
extern "C" void loweringSwitchStacks(Fiber *fiber, void **other);

#if defined(__x86_64__)
// Above the address to return to, a function expects one of its own.
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
  .p2align 4
  .globl loweringSwitchStacks
  .hidden loweringSwitchStacks
  .type loweringSwitchStacks, @function
loweringSwitchStacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov (%rsi), %rax
  mov %rsp, (%rsi)
  mov %rax, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .size loweringSwitchStacks, . - loweringSwitchStacks
  .popsection
)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 1;
asm(R"(
  .pushsection .text
  .p2align 4
  .globl loweringSwitchStacks
  .hidden loweringSwitchStacks
  .type loweringSwitchStacks, %function
  .macro eachPair move
  \move x29, x30, [sp]
  \move x19, x20, [sp, #16]
  \move x21, x22, [sp, #32]
  \move x23, x24, [sp, #48]
  \move x25, x26, [sp, #64]
  \move x27, x28, [sp, #80]
  \move d8, d9, [sp, #96]
  \move d10, d11, [sp, #112]
  \move d12, d13, [sp, #128]
  \move d14, d15, [sp, #144]
  .endm
loweringSwitchStacks:
  sub sp, sp, #160
  eachPair stp
  ldr x2, [x1]
  mov x3, sp
  str x3, [x1]
  mov sp, x2
  eachPair ldp
  add sp, sp, #160
  ret
  .size loweringSwitchStacks, . - loweringSwitchStacks
  .popsection
)");
#else
#error "The simulator switches stacks only on x86-64 and AArch64"
#endif

/// Threads that never wait thus all run on one stack, which stays in the cache.
static thread_local std::vector<Block> spareStacks;

static Block takeStack() {
  if (!spareStacks.empty()) {
    Block stack = std::move(spareStacks.back());
    spareStacks.pop_back();
    return stack;
  }
  void *start = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (start == MAP_FAILED)
    throw std::bad_alloc();
  Block stack(start, kStackBytes,
              [](void *start, size_t bytes) { munmap(start, bytes); });
  if (mprotect(start, sysconf(_SC_PAGESIZE), PROT_NONE) != 0)
    throw std::bad_alloc();
  return stack;
}

/// Neighbouring stacks begin at different offsets, or all their frames would
/// compete for the same few sets of the cache.
static void **topOf(const Block &stack) {
  size_t number = reinterpret_cast<uintptr_t>(stack.data()) / kStackBytes;
  size_t offset = number * 17 % 1024 * kCacheLine;
  return reinterpret_cast<void **>(static_cast<char *>(stack.data()) +
                                   kStackBytes - offset);
}

void Fiber::start(Body newBody, void *newArgument) {
  stack = takeStack();
  body = newBody;
  argument = newArgument;
  void **frame = topOf(stack) - kFrameWords;
  std::fill_n(frame, kFrameWords, nullptr);
  frame[kReturnWord] = reinterpret_cast<void *>(enter);
  other = static_cast<void *>(frame);
  resume();
}

void Fiber::resume() {
  loweringSwitchStacks(this, &other);
  if (hasFinished())
    spareStacks.push_back(std::move(stack));
}

void Fiber::suspend() { loweringSwitchStacks(this, &other); }

void Fiber::enter(Fiber *self) {
  self->body(self->argument);
  self->body = nullptr;
  self->suspend();
  __builtin_trap();
}
