// What the mock libraries share: they read arrays of any type as complex doubles, and compute by the definitions.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "device.h"

using Number = __complex__ double;
using Numbers = std::vector<Number>;
using Dims = std::vector<long>;

// The values of `cudaDataType`.
enum Type { kF32 = 0, kF64 = 1, kF16 = 2, kI8 = 3, kC64 = 4, kC128 = 5, kI32 = 10, kBF16 = 14, kE4M3 = 28 };

size_t get_bytes(Type type);
inline bool is_complex(Type type) { return type == kC64 || type == kC128; }
inline Type get_real_type(Type type) { return type == kC64 ? kF32 : type == kC128 ? kF64 : type; }

struct Array {
  const void* start;
  Type type;
  Number load(long index) const;
  Numbers load_all(long count) const;
  void store(long index, Number value) const;
  // Whether `count` elements are inside one allocation, and aligned.
  bool is_valid(long count, size_t alignment = 1) const;
};

// Rounds each component to 10 mantissa bits.
void round_to_tf32(Numbers& numbers);

// Visits each index below `extents`, the last axis fastest.
void for_each(const Dims& extents, const std::function<void(const Dims&)>& visit);

#define OBJECT(create, destroy, Type)                         \
  int create(Type** object) { return *object = new Type, 0; } \
  int destroy(Type* object) { return delete object, 0; }
