static __device__ inline U$N fe_to_bits$N($FLOAT a) { return $TO_BITS(a); }

static __device__ inline $FLOAT fe_from_bits$N(U$N a) { return $FROM_BITS(a); }

static __device__ inline U$N fe_popcount$N(U$N a) { return __popc$ll(a); }

static __device__ inline U$N fe_clz$N(U$N a) { return __clz$ll(a); }

static __device__ inline $FLOAT fe_min$N($FLOAT a, $FLOAT b) {
#if $HAS_MINIMUM
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#endif
  // The two selects differ only for signed zeros and NaNs, where the OR of their bits is the IEEE minimum.
  return fe_from_bits$N(fe_to_bits$N(a < b ? a : b) | fe_to_bits$N(b < a ? b : a));
}

static __device__ inline $FLOAT fe_max$N($FLOAT a, $FLOAT b) {
#if $HAS_MINIMUM
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#endif
  U$N first = fe_to_bits$N(a > b ? a : b), second = fe_to_bits$N(b > a ? b : a);
  return fe_from_bits$N((first | second) ^ ((first ^ second) & (U$N)1 << ($N - 1)));
}

static __device__ inline $FLOAT fe_scale$N($FLOAT a, $FLOAT exponent) {
  U$N fields = fe_to_bits$N(exponent + $SCALE_SHIFT);
  return a * fe_from_bits$N(fields / 2 << $MANTISSA) * fe_from_bits$N((fields - fields / 2) << $MANTISSA);
}

static __device__ inline float fe_from_half$N(U32 bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((U16)bits));
  return value;
#else
  return __builtin_bit_cast(_Float16, (U16)bits);
#endif
}

static __device__ inline U32 fe_to_half$N(float value) {
#ifdef __CUDA_ARCH__
  U16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return __builtin_bit_cast(U16, (_Float16)value);
#endif
}

static __device__ __attribute__((noinline)) $FLOAT fe_sin$N($FLOAT a) { return sin$f(a); }

static __device__ __attribute__((noinline)) $FLOAT fe_cos$N($FLOAT a) { return cos$f(a); }

static __device__ __attribute__((noinline)) $FLOAT fe_tan$N($FLOAT a) { return tan$f(a); }

static __device__ __attribute__((noinline)) $FLOAT fe_fmod$N($FLOAT a, $FLOAT b) { return fmod$f(a, b); }
