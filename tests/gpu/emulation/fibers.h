// Runs a block's threads as coroutines that change over at each barrier. This is fast enough for
// whole commands. The order of threads and blocks is one that no kernel should rely on.
#define PER_THREAD
#include "cuda_on_host.h"

#include <setjmp.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, STACK_BYTES = 1 << 16, FINISHED = -1 };
static char stacks[MAX_THREADS][STACK_BYTES];
static jmp_buf scheduler, paused[MAX_THREADS];
static int waiting_at;
static void **arguments;
static void call(void **);

static void barrier(int line) {
  waiting_at = line;
  if (!_setjmp(paused[threadIdx.x])) _longjmp(scheduler, 1);
}

static void thread_main() {
  for (;;) {
    barrier(FINISHED);
    call(arguments);
  }
}

static __attribute__((noinline)) void create(unsigned thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&context, thread_main, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns the line of the thread's next barrier.
static __attribute__((noinline)) int resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(paused[thread], 1);
  return waiting_at;
}

// Returns whether all threads of each block met at the same barriers.
extern "C" bool launch(unsigned blocks, unsigned threads, void **values) {
  static unsigned created;
  while (created < threads) create(created++);
  blockDim.x = threads;
  arguments = values;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    for (unsigned phase = blockIdx.x, line = 0; line != unsigned(FINISHED); ++phase) {
      for (unsigned i = 0; i < threads; ++i) {
        unsigned reached = resume(phase % 2 ? i : threads - 1 - i);
        if (i && reached != line) return created = 0, false;
        line = reached;
      }
    }
  }
  return true;
}
