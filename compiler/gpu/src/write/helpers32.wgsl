// The bits of 2/pi, after a word of zeros.
var<private> fe_two_over_pi32 = array(
  0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
);

fn fe_popcount32(a: u32) -> u32 { return countOneBits(a); }

fn fe_clz32(a: u32) -> u32 { return countLeadingZeros(a); }

fn fe_shuffle_xor32(a: u32, bits: u32) -> u32 { return subgroupShuffleXor(a, bits); }

fn fe_from_half32(a: u32) -> u32 {
  let magnitude = a & 0x7fffu;
  let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
  return select(normal, bitcast<u32>(f32(magnitude) * 0x1p-24f), magnitude < 0x400u) | ((a & 0x8000u) << 16u);
}

fn fe_to_half32(a: u32) -> u32 {
  let magnitude = a & 0x7fffffffu;
  let normal = min((magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
  // The ulp of 0.5 in f32 equals that of a subnormal f16, so this addition rounds correctly.
  let subnormal = bitcast<u32>(bitcast<f32>(magnitude) + 0.5f) - 0x3f000000u;
  let code = select(select(normal, subnormal, magnitude < 0x38800000u), 0x7e00u, magnitude > 0x7f800000u);
  return code | ((a >> 16u) & 0x8000u);
}
