// What a kernel needs in order to compile as host C++. The driver puts this before its source, and `LAUNCHER` after.
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static

struct Index { unsigned x, y; };
// The driver's side of a launch.
struct Block {
  Index thread, block, grid;
  void (*sync)();
  unsigned long long (*exchange)(unsigned long long bits, unsigned lane_mask);
};

#ifdef KERNEL
static Block* current;
#define threadIdx current->thread
#define blockIdx current->block
#define gridDim current->grid
#define __syncthreads() current->sync()

template <class T> static T __shfl_xor_sync(unsigned, T value, unsigned lane_mask) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = current->exchange(bits, lane_mask);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
#define __shfl_xor(value, lane_mask) __shfl_xor_sync(0, value, lane_mask)

#define ATOMIC(name, next) \
  template <class T, class U> static T name(T* at, U given) { T old = *at, value = given; *at = next; return old; }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMin, old < value ? old : value)
ATOMIC(atomicMax, old > value ? old : value)

#define __float_as_uint(a) __builtin_bit_cast(unsigned, (float)(a))
#define __uint_as_float(a) __builtin_bit_cast(float, (unsigned)(a))
#define __double_as_longlong(a) __builtin_bit_cast(long long, (double)(a))
#define __longlong_as_double(a) __builtin_bit_cast(double, (long long)(a))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
static inline int __clz(unsigned a) { return a ? __builtin_clz(a) : 32; }
static inline int __clzll(unsigned long long a) { return a ? __builtin_clzll(a) : 64; }

// A conditional handle is the address of its value.
extern "C" void cudaGraphSetConditional(unsigned long long handle, unsigned value) { *(unsigned*)handle = value; }

#define MATH(name) double name(double); float name##f(float);
extern "C" {
MATH(fabs) MATH(sqrt) MATH(floor) MATH(ceil) MATH(trunc) MATH(rint) MATH(sin) MATH(cos) MATH(tan)
double fmod(double, double), fma(double, double, double);
float fmodf(float, float), fmaf(float, float, float);
}

#include "tensor_core.h"

template <class T> constexpr char kParameterKind = 'i';
template <class T> constexpr char kParameterKind<T*> = 'p';
template <class... Parameters> static const char* list_kinds(void (*)(Parameters...)) {
  static const char kinds[] = {kParameterKind<Parameters>..., 0};
  return kinds;
}
template <class... Pointers> static void call(void (*kernel)(Pointers...), void** arguments) {
  // Unlike a call's arguments, those in braces are evaluated in order.
  struct Call { Call(void (*kernel)(Pointers...), Pointers... pointers) { kernel(pointers...); } };
  Call{kernel, (Pointers)*arguments++...};
}
#define LAUNCHER \
  extern "C" const char* get_parameter_kinds() { return list_kinds(ferro_kernel); } \
  extern "C" void run_thread(Block* block, void** arguments) { current = block; call(ferro_kernel, arguments); }
#endif
