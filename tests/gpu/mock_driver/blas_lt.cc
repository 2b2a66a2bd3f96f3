// cuBLASLt, with the combinations of types, layouts and epilogues that its manual lists.
#include <cstdio>
#include <map>
#include <tuple>

#include "arrays.h"

namespace {

constexpr int kInvalidValue = 7, kExecutionFailed = 13, kUnsupported = 15;
constexpr size_t kWorkspaceBytes = 1024;

// A descriptor, by the numbers of its attributes.
using Attributes = std::map<int, int64_t>;
enum { kType = 0, kRows = 2, kColumns, kPitch, kBatch, kBatchStride };
enum { kCompute = 0, kScale, kTransposeA = 3, kTransposeB, kEpilogue = 7, kBias };
enum { kMaxWorkspace = 1, kReductionMask = 3, kAlignmentA = 5, kAlignmentB, kAlignmentC, kAlignmentD };
enum { kCompute32F = 68, kCompute64F = 70, kCompute32I = 72, kComputeTf32 = 77 };
enum { kDefaultEpilogue = 1, kReluEpilogue = 2, kBiasEpilogue = 4 };

struct Algorithm { uint64_t index, alignment, unused[6]; };
struct Heuristic { Algorithm algorithm; size_t workspace_bytes; int status; float waves; int reserved[4]; };

// `sizes` has the bytes of each attribute that is known.
int set_attribute(Attributes* to, int name, const void* value, size_t bytes, std::map<int, size_t> sizes) {
  return sizes[name] != bytes ? kInvalidValue : (memcpy(&((*to)[name] = 0), value, bytes), 0);
}

int check_problem(Attributes op, Attributes a, Attributes b, Attributes c, Attributes d) {
  static const std::set<std::tuple<int, int, int, int>> kTypes = {
      // The compute type, and those of the scales, the operands and the result.
      {kCompute32F, kF32, kF16, kF16},   {kCompute32F, kF32, kF16, kF32},   {kCompute32F, kF32, kBF16, kBF16},
      {kCompute32F, kF32, kBF16, kF32},  {kCompute32F, kF32, kF32, kF32},   {kComputeTf32, kF32, kF32, kF32},
      {kCompute32F, kC64, kC64, kC64},   {kComputeTf32, kC64, kC64, kC64},  {kCompute64F, kF64, kF64, kF64},
      {kCompute64F, kC128, kC128, kC128}, {kCompute32I, kI32, kI8, kI32},   {kCompute32F, kF32, kE4M3, kF16},
      {kCompute32F, kF32, kE4M3, kBF16}, {kCompute32F, kF32, kE4M3, kF32}};
  bool a_flips = op[kTransposeA], b_flips = op[kTransposeB];
  if (c != d || a[kBatch] != d[kBatch] || b[kBatch] != d[kBatch] || a[a_flips ? kColumns : kRows] != d[kRows] ||
      b[b_flips ? kRows : kColumns] != d[kColumns] || a[a_flips ? kRows : kColumns] != b[b_flips ? kColumns : kRows])
    return kInvalidValue;
  if (a[kType] != b[kType] || !kTypes.count({op[kCompute], op[kScale], a[kType], d[kType]})) return kUnsupported;
  if (op[kEpilogue] > kDefaultEpilogue && (is_complex(Type(d[kType])) || d[kType] == kI32)) return kUnsupported;
  if (a[kType] == kE4M3 && d[kType] == kF32 && op[kEpilogue] & kBiasEpilogue) return kUnsupported;
  int row_alignment = a[kType] == kI8 ? 4 : 16;
  bool has_8_bit_layout = a_flips && !b_flips && (a[kPitch] | b[kPitch] | a[kRows] | d[kRows]) % row_alignment == 0;
  return get_bytes(Type(a[kType])) == 1 && !has_8_bit_layout ? kUnsupported : 0;
}

long count_elements(Attributes layout) {
  return (layout[kBatch] - 1) * layout[kBatchStride] + (layout[kColumns] - 1) * layout[kPitch] + layout[kRows];
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 130000; }
OBJECT(cublasLtCreate, cublasLtDestroy, int)
OBJECT(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy, Attributes)
int cublasLtMatmulDescCreate(Attributes** op, int compute, int scale) { return *op = new Attributes{{kCompute, compute}, {kScale, scale}}, 0; }
int cublasLtMatmulDescDestroy(Attributes* op) { return delete op, 0; }
int cublasLtMatrixLayoutCreate(Attributes** layout, int type, int64_t rows, int64_t columns, int64_t pitch) {
  *layout = new Attributes{{kType, type}, {kRows, rows}, {kColumns, columns}, {kPitch, pitch}, {kBatch, 1}, {kBatchStride, 0}};
  return pitch >= rows ? 0 : kInvalidValue;
}
int cublasLtMatrixLayoutDestroy(Attributes* layout) { return delete layout, 0; }
int cublasLtMatmulDescSetAttribute(Attributes* to, int name, const void* value, size_t bytes) {
  return set_attribute(to, name, value, bytes, {{kTransposeA, 4}, {kTransposeB, 4}, {kEpilogue, 4}, {kBias, 8}});
}
int cublasLtMatrixLayoutSetAttribute(Attributes* to, int name, const void* value, size_t bytes) {
  return set_attribute(to, name, value, bytes, {{kBatch, 4}, {kBatchStride, 8}});
}
int cublasLtMatmulPreferenceSetAttribute(Attributes* to, int name, const void* value, size_t bytes) {
  return set_attribute(to, name, value, bytes,
                       {{kMaxWorkspace, 8}, {kReductionMask, 4}, {kAlignmentA, 4}, {kAlignmentB, 4}, {kAlignmentC, 4}, {kAlignmentD, 4}});
}

// Algorithm 0 needs a workspace, and algorithm 1 does not.
int cublasLtMatmulAlgoGetHeuristic(int*, Attributes* op, Attributes* a, Attributes* b, Attributes* c, Attributes* d,
                                   Attributes* preference, int max_count, Heuristic* results, int* count) {
  if (int status = check_problem(*op, *a, *b, *c, *d)) return status;
  uint64_t alignment = (*preference)[kAlignmentA];
  *count = 0;
  if (alignment < 16 && should_fail("unaligned heuristic")) return 0;
  for (uint64_t index = (*preference)[kMaxWorkspace] < long(kWorkspaceBytes); index < 2 && *count < max_count; ++index)
    results[(*count)++] = {{index, alignment}, index == 0 ? kWorkspaceBytes : 0};
  return 0;
}

int cublasLtMatmul(int*, Attributes* operation, const void* alpha, const void* a_start, Attributes* a_layout, const void* b_start,
                   Attributes* b_layout, const void* beta_start, const void* c_start, Attributes* c_layout, void* d_start,
                   Attributes* d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes, Stream* stream) {
  Attributes op = *operation, as = *a_layout, bs = *b_layout, ds = *d_layout;
  if (int status = check_problem(op, as, bs, *c_layout, ds)) return status;
  if (should_fail("cublasLtMatmul")) return kExecutionFailed;
  Array a{a_start, Type(as[kType])}, b{b_start, a.type}, c{c_start, Type(ds[kType])}, d{d_start, c.type};
  Array bias{reinterpret_cast<void*>(op[kBias]), d.type};
  Number beta = Array{beta_start, Type(op[kScale])}.load(0);
  size_t alignment = algorithm->alignment;
  if (Array{alpha, Type(op[kScale])}.load(0) != 1 || !a.is_valid(count_elements(as), alignment) ||
      !b.is_valid(count_elements(bs), alignment) || !c.is_valid(count_elements(ds), alignment) ||
      !d.is_valid(count_elements(ds), alignment) || op[kEpilogue] & kBiasEpilogue && !bias.is_valid(ds[kRows]) ||
      algorithm->index == 0 && (workspace_bytes < kWorkspaceBytes || !Array{workspace, kI8}.is_valid(workspace_bytes, 256)))
    return kInvalidValue;
  bool is_wrong = should_fail("every GEMM is wrong") || algorithm->index == 0 && should_fail("the first GEMM is wrong");
  bool drops_nan = should_fail("ReLU drops NaN");
  char variant[64];
  snprintf(variant, sizeof variant, "GEMM of type %d", a.type), count_call(variant);
  snprintf(variant, sizeof variant, "GEMM with epilogue %ld and beta %g", op[kEpilogue], __real__ beta), count_call(variant);
  return enqueue("cublasLtMatmul", stream, [=]() mutable {
    Numbers a_values = a.load_all(count_elements(as)), b_values = b.load_all(count_elements(bs));
    if (op[kCompute] == kComputeTf32) round_to_tf32(a_values), round_to_tf32(b_values);
    // The strides along the rows and the columns of each operand, after its transposition.
    long a_row = op[kTransposeA] ? as[kPitch] : 1, a_column = op[kTransposeA] ? 1 : as[kPitch];
    long b_row = op[kTransposeB] ? bs[kPitch] : 1, b_column = op[kTransposeB] ? 1 : bs[kPitch];
    long reduction_size = as[op[kTransposeA] ? kRows : kColumns] - is_wrong, epilogue = op[kEpilogue], pitch = ds[kPitch];
    long a_stride = as[kBatchStride], b_stride = bs[kBatchStride], d_stride = ds[kBatchStride];
    bool has_imaginary = is_complex(a.type);
    if (workspace) memset(workspace, 0xff, workspace_bytes);
    for_each({ds[kBatch], ds[kRows], ds[kColumns]}, [&](const Dims& index) {
      const Number *x = &a_values[index[0] * a_stride + index[1] * a_row], *y = &b_values[index[0] * b_stride + index[2] * b_column];
      long offset = index[0] * d_stride + index[1] + index[2] * pitch;
      Number sum = beta == 0 ? 0 : beta * c.load(offset);
      for (long k = 0; k < reduction_size; ++k, x += a_column, y += b_row) sum += has_imaginary ? *x * *y : __real__ *x * __real__ *y;
      if (epilogue & kBiasEpilogue) sum += bias.load(index[1]);
      if (epilogue & kReluEpilogue && (__real__ sum < 0 || drops_nan && sum != sum)) sum = 0;
      d.store(offset, sum);
    });
  });
}
}
