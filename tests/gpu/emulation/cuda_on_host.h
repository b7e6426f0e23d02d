// What CUDA gives a kernel, for a host compiler. A runtime defines barrier().
#include <math.h>

#define __device__ static
#define __global__
#define __builtin_assume(condition)
#define __syncthreads() barrier(__LINE__)

struct Dim { unsigned x; };
static PER_THREAD Dim threadIdx, blockIdx;
static PER_THREAD int resident;  // Which copy of the shared memory this thread's block has.
static Dim blockDim;
enum { MAX_RESIDENT = 4 };
static void barrier(int line);

template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a > b ? a : b; }
static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
