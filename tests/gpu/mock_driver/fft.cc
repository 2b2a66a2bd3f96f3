// cuFFT, by the definition of the transform.
#include <deque>

#include "arrays.h"

namespace {

constexpr int kInvalidValue = 4, kUnsupported = 16, kWorkBytes = 512;

struct Plan { Dims lengths; long batch; int kind; Stream* stream; void* work_area; };
std::deque<Plan> plans;

// The last axis of a real signal's spectrum is cut in half.
int transform(int handle, int kind, Array in, Array out, int sign) {
  Plan plan = plans.at(handle);
  bool from_real = !is_complex(in.type), to_real = !is_complex(out.type);
  Dims from = plan.lengths, to = plan.lengths;
  if (from_real || to_real) (from_real ? to : from).back() = plan.lengths.back() / 2 + 1;
  long in_count = plan.batch, out_count = plan.batch;
  for (size_t axis = 0; axis < from.size(); ++axis) in_count *= from[axis], out_count *= to[axis];
  if (kind != plan.kind || !plan.work_area || !in.is_valid(in_count) || !out.is_valid(out_count)) return kInvalidValue;
  // A real library too may do something that cannot be captured.
  if (plan.lengths.size() == 3 && plan.stream->capturing) return kUnsupported;
  return enqueue("cufftExec", plan.stream, [=] {
    Numbers values = in.load_all(in_count);
    // One axis at a time. The halved axis is complex while the others are transformed.
    Dims shape = from;
    for (size_t step = 0; step < from.size(); ++step) {
      size_t axis = to_real ? step : from.size() - 1 - step;
      long inner = 1, length = plan.lengths[axis], in_extent = from[axis], out_extent = to[axis];
      for (size_t later = axis + 1; later < shape.size(); ++later) inner *= shape[later];
      bool is_halved = to_real && axis + 1 == from.size();
      Numbers next(values.size() / in_extent * out_extent), roots(length);
      for (long j = 0; j < length; ++j) roots[j] = Number{cos(2 * M_PI * j / length), sign * sin(2 * M_PI * j / length)};
      for (long index = 0; index < long(next.size()); ++index) {
        const Number *line = &values[index / inner / out_extent * in_extent * inner + index % inner], *root = roots.data();
        Number sum = 0;
        for (long j = 0, k = index / inner % out_extent; j < in_extent; ++j) {
          Number term = line[j * inner] * root[j * k % length];
          // A term that is its own mirror image must be real already, so a forbidden imaginary part is let through.
          sum += !is_halved ? term : 2 * j % length ? 2 * __real__ term : __real__ term + __imag__ term;
        }
        next[index] = sum;
      }
      values = next, shape[axis] = out_extent;
    }
    for (long index = 0; index < out_count; ++index) out.store(index, values[index]);
    if (to_real) memset(const_cast<void*>(in.start), 0xff, in_count * get_bytes(in.type));
  });
}

}  // namespace

extern "C" {

int cufftGetVersion(int* version) { return *version = 12000, 0; }
int cufftCreate(int* plan) { return *plan = plans.size(), plans.emplace_back(), 0; }
int cufftDestroy(int) { return 0; }
int cufftSetAutoAllocation(int, int) { return 0; }
int cufftSetWorkArea(int plan, void* area) { return is_allocated(plans.at(plan).work_area = area, kWorkBytes) ? 0 : kInvalidValue; }
int cufftSetStream(int plan, Stream* stream) { return plans.at(plan).stream = stream, 0; }
int cufftMakePlanMany64(int plan, int rank, long* lengths, long*, long, long, long*, long, long, int kind, long batch, size_t* bytes) {
  return plans.at(plan) = {{lengths, lengths + rank}, batch, kind}, *bytes = kWorkBytes, 0;
}
int cufftExecC2C(int plan, void* in, void* out, int sign) { return transform(plan, 0x29, {in, kC64}, {out, kC64}, sign); }
int cufftExecR2C(int plan, void* in, void* out) { return transform(plan, 0x2a, {in, kF32}, {out, kC64}, -1); }
int cufftExecC2R(int plan, void* in, void* out) { return transform(plan, 0x2c, {in, kC64}, {out, kF32}, 1); }
int cufftExecZ2Z(int plan, void* in, void* out, int sign) { return transform(plan, 0x69, {in, kC128}, {out, kC128}, sign); }
int cufftExecD2Z(int plan, void* in, void* out) { return transform(plan, 0x6a, {in, kF64}, {out, kC128}, -1); }
int cufftExecZ2D(int plan, void* in, void* out) { return transform(plan, 0x6c, {in, kC128}, {out, kF64}, 1); }
}
