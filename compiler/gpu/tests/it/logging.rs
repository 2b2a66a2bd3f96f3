//! Warnings about slow plans.

use std::sync::Mutex;

use ferro_gpu_compiler::{GpuInfo, compile};
use ferro_ir::{BinaryOp, DType, UnaryOp};
use ferro_trace::log::{self, Level, LevelFilter, Log, Metadata, Record};

struct Recorder(Mutex<Vec<(Level, String)>>);

impl Log for Recorder {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push((record.level(), record.args().to_string()));
    }

    fn flush(&self) {}
}

#[test]
fn a_failed_merge_is_logged_with_its_cause_and_warns_at_most_once() {
    static RECORDER: Recorder = Recorder(Mutex::new(Vec::new()));
    log::set_logger(&RECORDER).unwrap();
    log::set_max_level(LevelFilter::Debug);
    let softmax = crate::build_module(DType::F32, &[&[4096, 1000]], |b, params| {
        let (powers, zero) = (b.unary(UnaryOp::Exp, params[0])?, b.scalar_int(DType::F32, 0)?);
        let sums = b.reduce(BinaryOp::Add, powers, zero, &[1])?;
        let sums = b.broadcast(sums, &[4096, 1000], &[0])?;
        b.binary(BinaryOp::Divide, powers, sums)
    });
    // Some of these limits on loop iterations admit each step, but not their merged kernel.
    for max_iterations in 1..64 {
        _ = compile(
            &softmax,
            &GpuInfo { max_loop_iterations: Some(max_iterations), ..GpuInfo::cuda(108, 80) },
            &|_| false,
            &mut |_, _| {},
        );
    }
    let records = RECORDER.0.lock().unwrap();
    let is_merge_failure =
        |message: &str| message.starts_with("cannot merge") && message.contains("exceeds the device limit");
    assert!(records.iter().filter(|(_, message)| is_merge_failure(message)).count() > 1);
    // Another test may have logged the one warning before the recorder was installed.
    assert!(records.iter().filter(|(level, _)| *level == Level::Warn).count() <= 1);
}
