//! Takes HLO, as text or a protocol buffer, through the importer and the passes.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if ferro_hlo::is_hlo(input) {
        ferro_fuzz::read_and_optimize(input);
    }
});
