#include "arrays.h"

namespace {

double round_mantissa(double value, int mantissa_bits) {
  int exponent;
  double fraction = frexp(value, &exponent);
  return ldexp(rint(ldexp(fraction, mantissa_bits + 1)), exponent - mantissa_bits - 1);
}

}  // namespace

size_t get_bytes(Type type) {
  if (type == kC128) return 16;
  return type == kF64 || type == kC64 ? 8 : type == kF32 || type == kI32 ? 4 : type == kF16 || type == kBF16 ? 2 : 1;
}

Number Array::load(long index) const {
  switch (type) {
    case kF32: return static_cast<const float*>(start)[index];
    case kF64: return static_cast<const double*>(start)[index];
    case kF16: return double(static_cast<const _Float16*>(start)[index]);
    case kI8: return static_cast<const int8_t*>(start)[index];
    case kI32: return static_cast<const int32_t*>(start)[index];
    case kC64: return static_cast<const __complex__ float*>(start)[index];
    case kC128: return static_cast<const Number*>(start)[index];
    case kBF16: return __builtin_bit_cast(float, uint32_t(static_cast<const uint16_t*>(start)[index]) << 16);
    default:
      int bits = static_cast<const uint8_t*>(start)[index], exponent = bits >> 3 & 15, mantissa = bits & 7;
      double magnitude = bits % 128 == 127 ? NAN : exponent ? ldexp(8 + mantissa, exponent - 10) : ldexp(mantissa, -9);
      return bits >= 128 ? -magnitude : magnitude;
  }
}

Numbers Array::load_all(long count) const {
  Numbers numbers(count);
  for (long index = 0; index < count; ++index) numbers[index] = load(index);
  return numbers;
}

void Array::store(long index, Number value) const {
  void* to = const_cast<void*>(start);
  double real = __real__ value;
  if (type == kF32) static_cast<float*>(to)[index] = real;
  if (type == kF64) static_cast<double*>(to)[index] = real;
  if (type == kF16) static_cast<_Float16*>(to)[index] = real;
  if (type == kI32) static_cast<int32_t*>(to)[index] = int64_t(real);
  if (type == kC64) static_cast<__complex__ float*>(to)[index] = value;
  if (type == kC128) static_cast<Number*>(to)[index] = value;
  if (type == kBF16) static_cast<uint16_t*>(to)[index] = __builtin_bit_cast(uint32_t, float(round_mantissa(real, 7))) >> 16;
}

bool Array::is_valid(long count, size_t alignment) const {
  return is_allocated(start, count * get_bytes(type)) && uintptr_t(start) % std::max(alignment, get_bytes(type)) == 0;
}

void round_to_tf32(Numbers& numbers) {
  for (Number& number : numbers) number = Number{round_mantissa(__real__ number, 10), round_mantissa(__imag__ number, 10)};
}

void for_each(const Dims& extents, const std::function<void(const Dims&)>& visit) {
  for (Dims index(extents.size());;) {
    visit(index);
    size_t axis = index.size();
    while (axis > 0 && ++index[axis - 1] == extents[axis - 1]) index[--axis] = 0;
    if (axis == 0) return;
  }
}
