// cuBLAS's solves and batched LU, and cuSOLVER's factorisations, as their manuals define them.
#include <algorithm>

#include "arrays.h"

namespace {

constexpr int kInvalidValue = 3, kExecutionFailed = 6, kLower = 0, kLeft = 0, kAdjoint = 2, kScratchElements = 100, kJacobiSweeps = 30;

struct Handle { Stream* stream; };

// A column-major matrix in device memory.
struct MatrixView {
  Array array;
  int rows, columns, pitch;
  long count_elements() const { return long(columns - 1) * pitch + rows; }
  bool is_valid() const { return pitch >= rows && array.is_valid(count_elements()); }
  // The same shape at another address. For a batched call, which reads that address on the device.
  MatrixView relocate(const void* start) const {
    MatrixView view{{start, array.type}, rows, columns, pitch};
    if (!view.is_valid()) abort();
    return view;
  }
};

struct Matrix {
  int rows, columns;
  Numbers values;
  Number* start = values.data();

  Matrix(int rows, int columns) : rows(rows), columns(columns), values(rows * columns) {}
  Matrix(const Matrix&) = delete;
  explicit Matrix(MatrixView view) : Matrix(view.rows, view.columns) {
    for (int j = 0; j < columns; ++j) for (int i = 0; i < rows; ++i) (*this)(i, j) = view.array.load(i + j * view.pitch);
  }
  Number& operator()(int row, int column) { return start[row + column * rows]; }
  void store(MatrixView view) {
    for (int j = 0; j < view.columns; ++j) for (int i = 0; i < view.rows; ++i) view.array.store(i + j * view.pitch, (*this)(i, j));
  }
  Number dot_columns(int p, int q) {
    Number sum = 0, *x = start + p * rows, *y = start + q * rows;
    for (int i = 0; i < rows; ++i) sum += ~x[i] * y[i];
    return sum;
  }
};

double get_magnitude(Number x) { return hypot(__real__ x, __imag__ x); }

void solve_triangular(int side, int fill, int op, int unit, MatrixView a_view, MatrixView b_view) {
  Matrix a(a_view), b(b_view);
  bool left = side == kLeft, flips = (op != 0) == left, forwards = (fill == kLower) != flips;
  int order = a.rows;
  auto get_factor = [&](int i, int j) { Number x = flips ? a(j, i) : a(i, j); return op == kAdjoint ? ~x : x; };
  for (int line = 0; line < b.rows + b.columns - order; ++line) {
    auto x = [&](int i) -> Number& { return left ? b(i, line) : b(line, i); };
    for (int step = 0; step < order; ++step) {
      int i = forwards ? step : order - 1 - step;
      for (int j = forwards ? 0 : i + 1; j < (forwards ? i : order); ++j) x(i) -= get_factor(i, j) * x(j);
      if (!unit) x(i) /= get_factor(i, i);
    }
  }
  b.store(b_view);
}

// Each factorisation returns its `info`. A batched Cholesky may use the other triangle as a workspace.
int factor_cholesky(int fill, MatrixView view, bool is_batched) {
  Matrix a(view);
  auto l = [&](int i, int j) -> Number& { return fill == kLower ? a(i, j) : a(j, i); };
  for (int j = 0; j < a.rows; ++j) {
    for (int i = j; i < a.rows; ++i) {
      for (int k = 0; k < j; ++k) l(i, j) -= l(i, k) * ~l(j, k);
      if (i == j && !(__real__ l(j, j) > 0)) return j + 1;
      l(i, j) = i == j ? sqrt(__real__ l(j, j)) : l(i, j) / l(j, j);
      if (i != j && is_batched) l(j, i) = NAN;
    }
  }
  return a.store(view), 0;
}

int factor_lu(MatrixView view, int* pivots) {
  Matrix a(view);
  auto get_norm = [](Number x) { return fabs(__real__ x) + fabs(__imag__ x); };
  int info = 0;
  for (int k = 0; k < std::min(a.rows, a.columns); ++k) {
    int best = k;
    for (int i = k; i < a.rows; ++i) best = get_norm(a(i, k)) > get_norm(a(best, k)) ? i : best;
    pivots[k] = best + 1;
    if (a(best, k) == 0) {
      info = info ?: k + 1;
      continue;
    }
    for (int j = 0; j < a.columns; ++j) std::swap(a(k, j), a(best, j));
    for (int i = k + 1; i < a.rows; ++i) {
      a(i, k) /= a(k, k);
      for (int j = k + 1; j < a.columns; ++j) a(i, j) -= a(i, k) * a(k, j);
    }
  }
  return a.store(view), info;
}

// Applies the reflector in column `k` to the columns that follow.
void reflect(Matrix& a, int k, Number tau) {
  for (int j = k + 1; j < a.columns; ++j) {
    Number sum = a(k, j);
    for (int i = k + 1; i < a.rows; ++i) sum += ~a(i, k) * a(i, j);
    for (int i = k; i < a.rows; ++i) a(i, j) -= tau * sum * (i == k ? 1 : a(i, k));
  }
}

Numbers factor_qr(Matrix& a) {
  Numbers taus(std::min(a.rows, a.columns));
  for (int k = 0; k < int(taus.size()); ++k) {
    Number alpha = a(k, k);
    double tail = 0;
    for (int i = k + 1; i < a.rows; ++i) tail = hypot(tail, get_magnitude(a(i, k)));
    if (tail == 0 && __imag__ alpha == 0) continue;
    double beta = -copysign(hypot(tail, get_magnitude(alpha)), __real__ alpha);
    for (int i = k + 1; i < a.rows; ++i) a(i, k) /= alpha - beta;
    a(k, k) = beta, taus[k] = 1 - alpha / beta;
    reflect(a, k, ~taus[k]);
  }
  return taus;
}

void multiply_reflectors(Matrix& a, Numbers taus) {
  taus.resize(a.columns);
  for (int k = a.columns - 1; k >= 0; --k) {
    reflect(a, k, taus[k]);
    for (int i = 0; i < a.rows; ++i) a(i, k) = i < k ? 0 : i == k ? 1 - taus[k] : -taus[k] * a(i, k);
  }
}

// One-sided Jacobi: makes the columns of `a` orthogonal, by descending norm. `v` becomes the product of the rotations.
std::vector<double> orthogonalize_columns(Matrix& a, Matrix& v) {
  int n = a.columns;
  // Rotating a column that is only rounding error would shrink it until it underflows.
  double min_squared_norm = 0;
  for (int i = 0; i < n; ++i) v(i, i) = 1, min_squared_norm += 1e-60 * __real__ a.dot_columns(i, i);
  for (int sweep = 0, rotation_count = 1; sweep < kJacobiSweeps && rotation_count; ++sweep) {
    rotation_count = 0;
    for (int p = 0; p < n; ++p) for (int q = p + 1; q < n; ++q) {
      Number product = a.dot_columns(p, q);
      double first = __real__ a.dot_columns(p, p), second = __real__ a.dot_columns(q, q), size = get_magnitude(product);
      if (!(size > 1e-15 * sqrt(first * second)) || std::min(first, second) < min_squared_norm) continue;
      double angle = atan(2 * size / (second - first)) / 2, cosine = cos(angle);
      Number sine = sin(angle) * product / size;
      for (Matrix* matrix : {&a, &v}) {
        for (Number *x = &(*matrix)(0, p), *y = &(*matrix)(0, q), *end = x + matrix->rows; x < end; ++x, ++y) {
          Number old = *x;
          *x = cosine * old - ~sine * *y, *y = sine * old + cosine * *y;
        }
      }
      ++rotation_count;
    }
  }
  std::vector<double> norms;
  for (int j = 0; j < n; ++j) {
    if (__real__ a.dot_columns(j, j) < min_squared_norm) std::fill_n(&a(0, j), a.rows, 0);
    norms.push_back(sqrt(__real__ a.dot_columns(j, j)));
  }
  for (int j = 0; j < n; ++j) {
    int largest = std::max_element(norms.begin() + j, norms.end()) - norms.begin();
    std::swap(norms[j], norms[largest]);
    for (Matrix* matrix : {&a, &v}) for (int i = 0; i < matrix->rows; ++i) std::swap((*matrix)(i, j), (*matrix)(i, largest));
  }
  return norms;
}

// The eigenvectors are the singular vectors of the positive definite `shift - a`.
int solve_eigenproblem(int has_vectors, int fill, MatrixView view, Array values) {
  int n = view.rows;
  Matrix stored(view), a(n, n), v(n, n);
  double shift = 0;
  for (int i = 0; i < n; ++i) for (int j = 0; j < n; ++j) {
    a(i, j) = -(i == j ? __real__ stored(i, i) : (i > j) == (fill == kLower) ? stored(i, j) : ~stored(j, i));
    shift = hypot(shift, 2 * get_magnitude(a(i, j)));
  }
  if (!std::isfinite(shift)) abort();
  for (int i = 0; i < n; ++i) a(i, i) += shift;
  std::vector<double> norms = orthogonalize_columns(a, v);
  for (int i = 0; i < n; ++i) values.store(i, shift - norms[i]);
  return (has_vectors ? v : a).store(view), 0;
}

int compute_svd(MatrixView view, Array values, MatrixView u_view, MatrixView vt_view) {
  int m = view.rows, n = view.columns;
  Matrix a(view), v(n, n), u(m, std::max(n, u_view.columns)), vt(n, n);
  for (Number value : a.values) if (!std::isfinite(get_magnitude(value))) abort();
  std::vector<double> norms = orthogonalize_columns(a, v);
  for (int j = 0; j < n; ++j) values.store(j, norms[j]);
  a.store(view);
  if (u_view.columns == 0) return 0;
  // The QR of orthogonal columns normalises them up to a sign, and completes them to a basis.
  Numbers taus = factor_qr(a);
  std::copy(a.values.begin(), a.values.end(), u.start);
  multiply_reflectors(u, taus);
  for (int j = 0; j < n; ++j) for (int i = 0; i < n; ++i) vt(j, i) = ~v(i, j) * (__real__ a(j, j) < 0 ? -1 : 1);
  return u.store(u_view), vt.store(vt_view), 0;
}

// A call of cuSOLVER's. It fills the scratch memory with NaN.
int enqueue_solver(const char* name, Handle* handle, bool is_valid, Array scratch, int* info, std::function<int()> work) {
  if (should_fail("cusolver")) return kExecutionFailed;
  if (!is_valid || handle->stream->capturing || !scratch.is_valid(kScratchElements) || !is_allocated(info, sizeof(int))) return kInvalidValue;
  return enqueue(name, handle->stream, [=] {
    *info = work();
    memset(const_cast<void*>(scratch.start), 0xff, kScratchElements * get_bytes(scratch.type));
  });
}

int enqueue_batch(const char* name, Handle* handle, std::vector<void**> pointer_arrays, int count, std::function<void(int)> work) {
  for (void** pointers : pointer_arrays) if (!Array{pointers, kF64}.is_valid(count)) return kInvalidValue;
  return enqueue(name, handle->stream, [=] { for (int index = 0; index < count; ++index) work(index); });
}

// The functions for one type and handle.
struct Functions {
  Type type;
  Handle* handle;

  MatrixView view(const void* start, int rows, int columns, int pitch) const { return {{start, type}, rows, columns, pitch}; }

  int trsm(int side, int fill, int op, int unit, int m, int n, void* alpha, void* a, int lda, void* b, int ldb, int count) const {
    MatrixView as = view(a, side == kLeft ? m : n, side == kLeft ? m : n, lda), bs = view(b, m, n, ldb);
    if (Array{alpha, type}.load(0) != 1) return kInvalidValue;
    if (count == 0) return as.is_valid() && bs.is_valid() ? enqueue("trsm", handle->stream, [=] { solve_triangular(side, fill, op, unit, as, bs); }) : kInvalidValue;
    void **a_pointers = static_cast<void**>(a), **b_pointers = static_cast<void**>(b);
    return enqueue_batch("trsmBatched", handle, {a_pointers, b_pointers}, count, [=](int index) {
      solve_triangular(side, fill, op, unit, as.relocate(a_pointers[index]), bs.relocate(b_pointers[index]));
    });
  }
  int potrf(int fill, MatrixView a, void* scratch, int* info) const {
    return enqueue_solver("potrf", handle, a.is_valid(), {scratch, type}, info, [=] { return factor_cholesky(fill, a, false); });
  }
  int potrf_batched(int fill, MatrixView a, void** pointers, int* infos, int count) const {
    if (!Array{infos, kI32}.is_valid(count)) return kInvalidValue;
    return enqueue_batch("potrfBatched", handle, {pointers}, count, [=](int index) { infos[index] = factor_cholesky(fill, a.relocate(pointers[index]), true); });
  }
  int getrf(MatrixView a, void* scratch, int* pivots, int* info) const {
    bool is_valid = a.is_valid() && Array{pivots, kI32}.is_valid(std::min(a.rows, a.columns));
    return enqueue_solver("getrf", handle, is_valid, {scratch, type}, info, [=] { return factor_lu(a, pivots); });
  }
  int getrf_batched(MatrixView a, void** pointers, int* pivots, int* infos, int count) const {
    if (!Array{infos, kI32}.is_valid(count) || !Array{pivots, kI32}.is_valid(count * a.rows)) return kInvalidValue;
    return enqueue_batch("getrfBatched", handle, {pointers}, count, [=](int index) { infos[index] = factor_lu(a.relocate(pointers[index]), pivots + index * a.rows); });
  }
  int geqrf(MatrixView a, void* taus_start, void* scratch, int* info) const {
    Array taus{taus_start, type};
    return enqueue_solver("geqrf", handle, a.is_valid() && taus.is_valid(std::min(a.rows, a.columns)), {scratch, type}, info, [=] {
      Matrix matrix(a);
      Numbers values = factor_qr(matrix);
      for (size_t index = 0; index < values.size(); ++index) taus.store(index, values[index]);
      return matrix.store(a), 0;
    });
  }
  int orgqr(MatrixView a, int count, void* taus_start, void* scratch, int* info) const {
    Array taus{taus_start, type};
    return enqueue_solver("orgqr", handle, a.is_valid() && taus.is_valid(count) && a.rows >= a.columns, {scratch, type}, info, [=] {
      Matrix matrix(a);
      return multiply_reflectors(matrix, taus.load_all(count)), matrix.store(a), 0;
    });
  }
  int syevd(const char* name, int has_vectors, int fill, MatrixView a, void* values_start, void* scratch, int* info) const {
    Array values{values_start, get_real_type(type)};
    return enqueue_solver(name, handle, a.is_valid() && values.is_valid(a.rows), {scratch, type}, info, [=] { return solve_eigenproblem(has_vectors, fill, a, values); });
  }
  int gesvd(char left_job, char right_job, MatrixView a, void* values_start, void* u, int ldu, void* vt, int ldvt, void* scratch, void* real_scratch, int* info) const {
    Array values{values_start, get_real_type(type)};
    MatrixView us = view(u, a.rows, left_job == 'N' ? 0 : left_job == 'S' ? a.columns : a.rows, ldu), vts = view(vt, a.columns, a.columns, ldvt);
    bool is_valid = a.rows >= a.columns && a.is_valid() && values.is_valid(a.columns) && left_job == right_job && strchr("NSA", left_job) &&
                    Array{real_scratch, values.type}.is_valid(a.columns) && (left_job == 'N' || us.is_valid() && vts.is_valid());
    return enqueue_solver("gesvd", handle, is_valid, {scratch, type}, info, [=] { return compute_svd(a, values, us, vts); });
  }
};

int report_scratch(int* size) { return *size = kScratchElements, 0; }

}  // namespace

extern "C" {

OBJECT(cublasCreate_v2, cublasDestroy_v2, Handle)
OBJECT(cusolverDnCreate, cusolverDnDestroy, Handle)
OBJECT(cusolverDnCreateParams, cusolverDnDestroyParams, int)
int cublasSetStream_v2(Handle* handle, Stream* stream) { return handle->stream = stream, 0; }
int cusolverDnSetStream(Handle* handle, Stream* stream) { return handle->stream = stream, 0; }
int cublasSetWorkspace_v2(Handle*, void* start, size_t bytes) { return Array{start, kI8}.is_valid(bytes, 256) ? 0 : kInvalidValue; }

#define FUNCTIONS(L, TYPE, orgqr_name, syevd_name)                                                                                   \
  int cublas##L##trsm_v2(Handle* h, int side, int fill, int op, int unit, int m, int n, void* alpha, void* a, int lda, void* b, int ldb) { \
    return Functions{TYPE, h}.trsm(side, fill, op, unit, m, n, alpha, a, lda, b, ldb, 0);                                            \
  }                                                                                                                                  \
  int cublas##L##trsmBatched(Handle* h, int side, int fill, int op, int unit, int m, int n, void* alpha, void* a, int lda, void* b, int ldb, int count) { \
    return Functions{TYPE, h}.trsm(side, fill, op, unit, m, n, alpha, a, lda, b, ldb, count);                                        \
  }                                                                                                                                  \
  int cublas##L##getrfBatched(Handle* h, int n, void** a, int lda, int* pivots, int* infos, int count) {                             \
    return Functions{TYPE, h}.getrf_batched({{a, TYPE}, n, n, lda}, a, pivots, infos, count);                                        \
  }                                                                                                                                  \
  int cusolverDn##L##potrfBatched(Handle* h, int fill, int n, void** a, int lda, int* infos, int count) {                            \
    return Functions{TYPE, h}.potrf_batched(fill, {{a, TYPE}, n, n, lda}, a, infos, count);                                          \
  }                                                                                                                                  \
  int cusolverDn##L##potrf_bufferSize(Handle*, int, int, void*, int, int* size) { return report_scratch(size); }                     \
  int cusolverDn##L##getrf_bufferSize(Handle*, int, int, void*, int, int* size) { return report_scratch(size); }                     \
  int cusolverDn##L##geqrf_bufferSize(Handle*, int, int, void*, int, int* size) { return report_scratch(size); }                     \
  int cusolverDn##L##gesvd_bufferSize(Handle*, int, int, int* size) { return report_scratch(size); }                                 \
  int cusolverDn##L##orgqr_name##_bufferSize(Handle*, int, int, int, void*, int, void*, int* size) { return report_scratch(size); }  \
  int cusolverDn##L##syevd_name##_bufferSize(Handle*, int, int, int, void*, int, void*, int* size) { return report_scratch(size); }  \
  int cusolverDn##L##potrf(Handle* h, int fill, int n, void* a, int lda, void* scratch, int, int* info) {                            \
    return Functions{TYPE, h}.potrf(fill, {{a, TYPE}, n, n, lda}, scratch, info);                                                    \
  }                                                                                                                                  \
  int cusolverDn##L##getrf(Handle* h, int m, int n, void* a, int lda, void* scratch, int* pivots, int* info) {                       \
    return Functions{TYPE, h}.getrf({{a, TYPE}, m, n, lda}, scratch, pivots, info);                                                  \
  }                                                                                                                                  \
  int cusolverDn##L##geqrf(Handle* h, int m, int n, void* a, int lda, void* taus, void* scratch, int, int* info) {                   \
    return Functions{TYPE, h}.geqrf({{a, TYPE}, m, n, lda}, taus, scratch, info);                                                    \
  }                                                                                                                                  \
  int cusolverDn##L##orgqr_name(Handle* h, int m, int n, int count, void* a, int lda, void* taus, void* scratch, int, int* info) {   \
    return Functions{TYPE, h}.orgqr({{a, TYPE}, m, n, lda}, count, taus, scratch, info);                                             \
  }                                                                                                                                  \
  int cusolverDn##L##syevd_name(Handle* h, int mode, int fill, int n, void* a, int lda, void* values, void* scratch, int, int* info) { \
    return Functions{TYPE, h}.syevd("syevd", mode, fill, {{a, TYPE}, n, n, lda}, values, scratch, info);                             \
  }                                                                                                                                  \
  int cusolverDn##L##gesvd(Handle* h, char left_job, char right_job, int m, int n, void* a, int lda, void* values, void* u, int ldu, \
                           void* vt, int ldvt, void* scratch, int, void* real_scratch, int* info) {                                  \
    return Functions{TYPE, h}.gesvd(left_job, right_job, {{a, TYPE}, m, n, lda}, values, u, ldu, vt, ldvt, scratch, real_scratch, info); \
  }
FUNCTIONS(S, kF32, orgqr, syevd) FUNCTIONS(D, kF64, orgqr, syevd) FUNCTIONS(C, kC64, ungqr, heevd) FUNCTIONS(Z, kC128, ungqr, heevd)

int cusolverDnXsyevBatched_bufferSize(Handle*, int*, int, int, int64_t, Type type, void*, int64_t, Type, void*, Type, size_t* device_bytes,
                                      size_t* host_bytes, int64_t) {
  return *device_bytes = kScratchElements * get_bytes(type), *host_bytes = 8, 0;
}
int cusolverDnXsyevBatched(Handle* handle, int*, int mode, int fill, int64_t n, Type type, char* a, int64_t lda, Type value_type, char* values,
                           Type compute_type, void* scratch, size_t, void* host_scratch, size_t host_bytes, int* infos, int64_t count) {
  if (value_type != get_real_type(type) || compute_type != type || host_bytes != 8) return kInvalidValue;
  memset(host_scratch, 0xff, host_bytes);
  for (int index = 0; index < count; ++index) {
    MatrixView matrix{{a + index * n * lda * get_bytes(type), type}, int(n), int(n), int(lda)};
    if (int status = Functions{type, handle}.syevd("syevBatched", mode, fill, matrix, values + index * n * get_bytes(value_type), scratch, infos + index))
      return status;
  }
  return 0;
}
}
