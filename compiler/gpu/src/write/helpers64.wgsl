// The bits of 2/pi, after a word of zeros.
var<private> fe_two_over_pi64 = array(
  0x0000000000000000lu, 0xa2f9836e4e441529lu, 0xfc2757d1f534ddc0lu, 0xdb6295993c439041lu, 0xfe5163abdebbc561lu,
  0xb7246e3a424dd2e0lu, 0x06492eea09d1921clu, 0xfe1deb1cb129a73elu, 0xe88235f52ebb4484lu, 0xe99c7026b45f7e41lu,
  0x3991d639835339f4lu, 0x9c845f8bbdf9283blu, 0x1ff897ffde05980flu, 0xef2f118b5a0a6d1flu, 0x6d367ecf27cb09b7lu,
  0x4f463f669e5fea2dlu, 0x7527bac7ebe5f17blu, 0x3d0739f78a5292ealu, 0x6bfb5fb11f8d5d08lu, 0x56033046fc7b6bablu,
);

fn fe_popcount64(a: u64) -> u64 { return u64(countOneBits(u32(a)) + countOneBits(u32(a >> 32u))); }

fn fe_clz64(a: u64) -> u64 {
  let high = u32(a >> 32u);
  return u64(select(countLeadingZeros(high), 32u + countLeadingZeros(u32(a)), high == 0u));
}

fn fe_shuffle_xor64(a: u64, bits: u32) -> u64 {
  return u64(subgroupShuffleXor(u32(a), bits)) | (u64(subgroupShuffleXor(u32(a >> 32u), bits)) << 32u);
}
