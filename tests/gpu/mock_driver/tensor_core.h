// The PTX instructions of tensor-core kernels, emulated from their definitions in the PTX ISA manual: the sections
// "Matrix Fragments for mma.m16n8k16 with floating point type", "Matrix Fragments for mma.m16n8k8" and "ldmatrix".

// Returns the values that the 32 threads of this warp pass. They are valid until the next call but one.
template <class T> static const T* gather_from_warp(const T& value) {
  static T values[2][1024];
  static bool parities[1024];
  unsigned thread = threadIdx.x;
  T* current_values = values[parities[thread] ^= 1];
  current_values[thread] = value;
  current->exchange(0, 0);
  return current_values + thread / 32 * 32;
}

struct Fragments { unsigned a[4], b[2]; };

// `decode` returns element `i` of a fragment, whose registers each hold `kPacked` elements.
template <int kPacked, class Decode> static void multiply_add(float* d, Fragments fragments, const float (&c)[4], Decode decode) {
  constexpr int kDepth = 8 * kPacked;
  const Fragments* warp = gather_from_warp(fragments);
  float a[16][kDepth], b[kDepth][8];
  for (int lane = 0; lane < 32; ++lane) {
    int group = lane >> 2, id = lane % 4;
    for (int i = 0; i < 4 * kPacked; ++i) {
      if (kPacked == 2) a[i < 2 || (4 <= i && i < 6) ? group : group + 8][id * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = decode(warp[lane].a, i);
      else a[i == 0 || i == 2 ? group : group + 8][i < 2 ? id : id + 4] = decode(warp[lane].a, i);
    }
    for (int i = 0; i < 2 * kPacked; ++i) {
      b[kPacked == 2 ? id * 2 + (i & 1) + (i >= 2 ? 8 : 0) : id + 4 * i][group] = decode(warp[lane].b, i);
    }
  }
  int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    int row = (lane >> 2) + (i >= 2 ? 8 : 0), column = lane % 4 * 2 + (i & 1);
    double sum = c[i];
    for (int k = 0; k < kDepth; ++k) sum += (double)a[row][k] * b[k][column];
    d[i] = kAreTensorCoresWrong ? -sum : sum;
  }
}

static inline unsigned short get_half(const unsigned* registers, int i) { return registers[i / 2] >> 16 * (i % 2); }

#define MMA(type, packed, element) \
  static inline void fe_mma_##type(float* d, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, \
                                   float c0, float c1, float c2, float c3) { \
    multiply_add<packed>(d, {{a0, a1, a2, a3}, {b0, b1}}, {c0, c1, c2, c3}, [](const unsigned* registers, int i) -> float { return element; }); \
  }
MMA(f16, 2, __builtin_bit_cast(_Float16, get_half(registers, i)))
MMA(bf16, 2, __uint_as_float(get_half(registers, i) << 16))
MMA(tf32, 1, __uint_as_float(registers[i] & 0xffffe000))

// Threads 8m to 8m + 7 give the rows of matrix m, each 16 aligned bytes. A quad of threads receives one row.
static inline void load_matrices(unsigned* d, const void* address, bool is_transposed) {
  if ((unsigned long long)address % 16) __builtin_trap();
  auto rows = gather_from_warp((const unsigned short*)address);
  int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) {
    auto get_element = [&](int row, int column) -> unsigned {
      return is_transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
    };
    d[matrix] = get_element(lane / 4, lane % 4 * 2) | get_element(lane / 4, lane % 4 * 2 + 1) << 16;
  }
}
static inline void fe_load_matrices(unsigned* d, const void* address) { load_matrices(d, address, false); }
static inline void fe_load_matrices_transposed(unsigned* d, const void* address) { load_matrices(d, address, true); }

static inline void fe_pack_f16(unsigned* d, float low, float high) {
  *d = __builtin_bit_cast(unsigned short, (_Float16)low) | __builtin_bit_cast(unsigned short, (_Float16)high) << 16;
}
static inline void fe_pack_bf16(unsigned* d, float low, float high) {
  auto round = [](float x) { return x != x ? 0x7fff : (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16; };
  *d = round(low) | round(high) << 16;
}

static inline void fe_approximate_exp2(float* d, float x) { *d = x < -126 ? 0 : __builtin_exp2f(x); }
static inline void fe_approximate_reciprocal(float* d, float x) { *d = 1 / x; }
