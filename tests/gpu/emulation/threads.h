// A program that replays launches with an operating-system thread for each CUDA thread, for the
// sanitizers. Several blocks run at once, and nothing but a block's own barriers orders them.
//
// Each launch on standard input is, in 64-bit numbers: the kernel; the count and the indexes of
// the blocks; the count of the buffers, then each one's size and bytes; the count of the
// arguments, then each one's buffer and offset, or -1 and its bits. The buffers go to standard
// output afterwards.
#define PER_THREAD thread_local
#include "cuda_on_host.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 32, MAX_ARGUMENTS = 64 };
static pthread_barrier_t of_block[MAX_RESIDENT], starting, finishing;
static long long kernel, num_blocks, blocks[MAX_RESIDENT], values[MAX_ARGUMENTS];
static void *arguments[MAX_ARGUMENTS];
static void call(int kernel, void **);

static void barrier(int) { pthread_barrier_wait(&of_block[resident]); }

static void *thread_main(void *number) {
  resident = (long)number / THREADS;
  threadIdx.x = (long)number % THREADS;
  for (;;) {
    pthread_barrier_wait(&starting);
    blockIdx.x = blocks[resident];
    if (resident < num_blocks) call(kernel, arguments);
    pthread_barrier_wait(&finishing);
  }
}

static long long next() {
  long long number;
  if (fread(&number, sizeof number, 1, stdin) != 1) fflush(stdout), _Exit(0);
  return number;
}

int main() {
  blockDim.x = THREADS;
  for (auto &barrier : of_block) pthread_barrier_init(&barrier, 0, THREADS);
  pthread_barrier_init(&starting, 0, MAX_RESIDENT * THREADS + 1);
  pthread_barrier_init(&finishing, 0, MAX_RESIDENT * THREADS + 1);
  pthread_t thread;
  for (long i = 0; i < MAX_RESIDENT * THREADS; ++i) pthread_create(&thread, 0, thread_main, (void *)i);
  for (;;) {
    char *buffers[MAX_ARGUMENTS];
    long long sizes[MAX_ARGUMENTS];
    kernel = next();
    num_blocks = next();
    for (int i = 0; i < num_blocks; ++i) blocks[i] = next();
    int num_buffers = next();
    for (int i = 0; i < num_buffers; ++i) {
      sizes[i] = next();
      buffers[i] = (char *)malloc(sizes[i]);
      if (fread(buffers[i], 1, sizes[i], stdin) != size_t(sizes[i])) return 1;
    }
    for (int i = 0, count = next(); i < count; ++i) {
      long long buffer = next(), value = next();
      values[i] = buffer < 0 ? value : (long long)(buffers[buffer] + value);
      arguments[i] = &values[i];
    }
    pthread_barrier_wait(&starting);
    pthread_barrier_wait(&finishing);
    for (int i = 0; i < num_buffers; ++i) {
      fwrite(buffers[i], 1, sizes[i], stdout);
      free(buffers[i]);
    }
  }
}
