// The significand of a finite number, as an integer.
fn fe_significand$N(a: u$N) -> u$N {
  return (a & (2$u * $QUIET - 1$u)) | select(0$u, 2$u * $QUIET, (a & $INFINITY) != 0$u);
}

// The biased exponent, which is 1 for a subnormal number.
fn fe_exponent$N(a: u$N) -> u32 { return max(u32(fe_abs$N(a) >> $MANTISSA), 1u); }

// The upper word of a product.
fn fe_mul_high$N(a: u$N, b: u$N) -> u$N {
  let low = (1$u << $HALF) - 1$u;
  let middle = (a >> $HALF) * (b & low) + (((a & low) * (b & low)) >> $HALF);
  return (a >> $HALF) * (b >> $HALF) + (middle >> $HALF) + (((a & low) * (b >> $HALF) + (middle & low)) >> $HALF);
}

fn fe_table_word$N(bit: u32) -> u$N {
  let word = bit / $Nu;
  return (fe_two_over_pi$N[word] << (bit % $Nu)) | ((fe_two_over_pi$N[word + 1u] >> 1u) >> ($Nu - 1u - bit % $Nu));
}

// The sine and cosine of a large argument, by Payne-Hanek reduction: only the quadrant and the fraction of `a * 2/pi`
// are computed.
fn fe_sin_cos$N(a: u$N) -> vec2<u$N> {
  let m = fe_significand$N(a);
  let bit = max(fe_exponent$N(a), $BIAS) - $BIAS + $Nu - $MANTISSA - 2u;
  let second = fe_table_word$N(bit + $Nu);
  let low = m * second + fe_mul_high$N(m, fe_table_word$N(bit + 2u * $Nu));
  let high = m * fe_table_word$N(bit) + fe_mul_high$N(m, second) + u$N(low < m * second);
  let quadrant = u32((high + (1$u << ($Nu - 3u))) >> ($Nu - 2u));
  let fraction = (high << 2u) | (low >> ($Nu - 2u));
  let below = select(0$u, ~0$u, fraction >= $SIGN);
  let turns = (f$N(fraction ^ below) + f$N((low << 2u) ^ below) * 0x1p-$N) * 0x1p-$N;
  let r = bitcast<f$N>(bitcast<u$N>(turns * 1.5707963267948966192$f) ^ (below & $SIGN));
  let s = r * r;
  let odd = 1 - s / 110 * (1 - s / 156 * (1 - s / 210 * (1 - s / 272)));
  let sine = bitcast<u$N>(r - r * s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * odd))));
  let even = 1 - s / 90 * (1 - s / 132 * (1 - s / 182 * (1 - s / 240)));
  let cosine = bitcast<u$N>(1 - s / 2 * (1 - s / 12 * (1 - s / 30 * (1 - s / 56 * even))));
  let half_turn = select(0$u, $SIGN, quadrant >= 2u);
  let invalid = select(0$u, $INFINITY | $QUIET, fe_abs$N(a) >= $INFINITY);
  let turned_sine = select(sine, cosine, quadrant % 2u == 1u) ^ half_turn ^ (a & $SIGN);
  let turned_cosine = select(cosine, sine ^ $SIGN, quadrant % 2u == 1u) ^ half_turn;
  return vec2(turned_sine | invalid, turned_cosine | invalid);
}

fn fe_sin$N(is_slow_path: bool, fast_result: u$N, a: u$N) -> u$N {
  if (is_slow_path) { return fe_sin_cos$N(a).x; }
  return fast_result;
}

fn fe_cos$N(is_slow_path: bool, fast_result: u$N, a: u$N) -> u$N {
  if (is_slow_path) { return fe_sin_cos$N(a).y; }
  return fast_result;
}

fn fe_tan$N(is_slow_path: bool, fast_result: u$N, a: u$N) -> u$N {
  if (is_slow_path) { let both = fe_sin_cos$N(a); return fe_div$N(both.x, both.y); }
  return fast_result;
}

// Long division of the significands. Each step shifts by the number of bits that the word has above the significand.
fn fe_fmod$N(is_slow_path: bool, fast_result: u$N, a: u$N, b: u$N) -> u$N {
  if (!is_slow_path) { return fast_result; }
  if ((fe_abs$N(a) >= $INFINITY) | (fe_abs$N(b) == 0$u)) { return $INFINITY | $QUIET; }
  var remainder = fe_significand$N(a);
  var bits = fe_exponent$N(a) - fe_exponent$N(b);
  loop {
    let step = min(bits, $Nu - 1u - $MANTISSA);
    remainder = (remainder << step) % fe_significand$N(b);
    bits -= step;
    if (bits == 0u) { break; }
  }
  let shift = min(u32(fe_clz$N(remainder)) - ($Nu - 1u - $MANTISSA), fe_exponent$N(b) - 1u);
  let magnitude = (remainder << shift) + (u$N(fe_exponent$N(b) - 1u - shift) << $MANTISSA);
  return select(magnitude, 0$u, remainder == 0$u) | (a & $SIGN);
}
