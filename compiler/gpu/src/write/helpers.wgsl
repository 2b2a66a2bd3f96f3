// Reinterprets an operand as a float. The XOR with a zero that the driver cannot constant-fold blocks fast-math
// rewrites.
fn fe_opaque_lhs$N(a: u$N) -> f$N { return bitcast<f$N>(a ^ u$N(unknown_zeros.x)); }

fn fe_opaque_rhs$N(a: u$N) -> f$N { return bitcast<f$N>(a ^ u$N(unknown_zeros.y)); }

fn fe_add$N(a: u$N, b: u$N) -> u$N { return bitcast<u$N>(fe_opaque_lhs$N(a) + fe_opaque_rhs$N(b)); }

fn fe_sub$N(a: u$N, b: u$N) -> u$N { return bitcast<u$N>(fe_opaque_lhs$N(a) - fe_opaque_rhs$N(b)); }

fn fe_mul$N(a: u$N, b: u$N) -> u$N { return bitcast<u$N>(fe_opaque_lhs$N(a) * fe_opaque_rhs$N(b)); }

fn fe_div$N(a: u$N, b: u$N) -> u$N { return bitcast<u$N>(fe_opaque_lhs$N(a) / fe_opaque_rhs$N(b)); }

fn fe_neg$N(a: u$N) -> u$N { return a ^ $SIGN; }

fn fe_abs$N(a: u$N) -> u$N { return a & ~$SIGN; }

fn fe_is_number$N(a: u$N) -> bool { return fe_abs$N(a) <= $INFINITY; }

// An integer with the same order as the float `a`, and equal for both zeros.
fn fe_order_key$N(a: u$N) -> i$N { return bitcast<i$N>(select(a, $SIGN - a, a >= $SIGN)); }

fn fe_eq$N(a: u$N, b: u$N) -> bool { return (fe_order_key$N(a) == fe_order_key$N(b)) & fe_is_number$N(a); }

fn fe_lt$N(a: u$N, b: u$N) -> bool { return (fe_order_key$N(a) < fe_order_key$N(b)) & fe_is_number$N(a) & fe_is_number$N(b); }

fn fe_le$N(a: u$N, b: u$N) -> bool { return (fe_order_key$N(a) <= fe_order_key$N(b)) & fe_is_number$N(a) & fe_is_number$N(b); }

// In total order, which puts -0 below +0.
fn fe_precedes$N(a: u$N, b: u$N) -> bool { return (bitcast<i$N>(a) < bitcast<i$N>(b)) != ((a & b) >= $SIGN); }

fn fe_min$N(a: u$N, b: u$N) -> u$N { return select(b, a, (fe_precedes$N(a, b) & fe_is_number$N(b)) | !fe_is_number$N(a)); }

fn fe_max$N(a: u$N, b: u$N) -> u$N { return select(b, a, (fe_precedes$N(b, a) & fe_is_number$N(b)) | !fe_is_number$N(a)); }

// `rounded` with the sign of `a`, or `a` itself if it is too large to have a fractional part.
fn fe_finish_rounding$N(rounded: u$N, a: u$N) -> u$N {
  return select(a, rounded | (a & $SIGN), fe_abs$N(a) < (u$N($BIAS + $MANTISSA) << $MANTISSA));
}

fn fe_round$N(a: u$N) -> u$N {
  let anchor = u$N($BIAS + $MANTISSA) << $MANTISSA;
  return fe_finish_rounding$N(fe_sub$N(fe_add$N(fe_abs$N(a), anchor), anchor), a);
}

fn fe_scale$N(a: u$N, exponent: u$N) -> u$N {
  let fields = fe_add$N(exponent, $SCALE_SHIFT);
  return fe_mul$N(fe_mul$N(a, (fields >> 1u) << $MANTISSA), (fields - (fields >> 1u)) << $MANTISSA);
}

fn fe_native_fma$N(a: u$N, b: u$N, c: u$N) -> u$N {
  return bitcast<u$N>(fma(fe_opaque_lhs$N(a), fe_opaque_rhs$N(b), fe_opaque_lhs$N(c)));
}

fn fe_widened_fma$N(a: u32, b: u32, c: u32) -> u32 {
  return bitcast<u32>(f32(f64(fe_opaque_lhs32(a)) * f64(fe_opaque_rhs32(b)) + f64(fe_opaque_lhs32(c))));
}

// Emulates an FMA with Dekker's product and Knuth's two-sum: adds both rounding errors to the result.
fn fe_split_fma$N(a: u$N, b: u$N, c: u$N) -> u$N {
  let a_high = a & $UPPER;
  let b_high = b & $UPPER;
  let a_low = fe_sub$N(a, a_high);
  let b_low = fe_sub$N(b, b_high);
  let product = fe_mul$N(a, b);
  var error = fe_sub$N(fe_mul$N(a_high, b_high), product);
  error = fe_add$N(fe_add$N(error, fe_mul$N(a_high, b_low)), fe_mul$N(a_low, b_high));
  error = fe_add$N(error, fe_mul$N(a_low, b_low));
  let sum = fe_add$N(product, c);
  let from_c = fe_sub$N(sum, product);
  error = fe_add$N(error, fe_add$N(fe_sub$N(product, fe_sub$N(sum, from_c)), fe_sub$N(c, from_c)));
  // Adding a zero or non-finite error would corrupt a signed zero or an infinity.
  return select(sum, fe_add$N(sum, error), fe_abs$N(error) - 1$u < $INFINITY - 1$u);
}

fn fe_fma$N(a: u$N, b: u$N, c: u$N) -> u$N { return $FMA(a, b, c); }
