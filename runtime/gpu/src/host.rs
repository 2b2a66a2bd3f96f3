//! Steps that run on the host: factorisations with no device implementation, and callbacks. Each run is counted.

use std::collections::BTreeMap;
use std::slice;

use ferro_backend::{Error, Result};
use ferro_ffi::{CallSite, DeviceExecution};
use ferro_gpu_compiler::VendorCall;
use ferro_ir::{CustomCall, Type};
use ferro_system::{LibraryArgs, LibraryKernel};
use parking_lot::Mutex;

use crate::device::DeviceSpan;
use crate::gpu::{Gpu, make_copy_writer};

static RUN_COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

/// How often each kind of op has run on the host in this process, by the name of the op or of the FFI target.
pub fn get_host_op_counts() -> BTreeMap<String, u64> {
    RUN_COUNTS.lock().clone()
}

pub struct HostStep {
    name: String,
    work: HostWork,
    /// The size of each operand, then of each result.
    bytes: Vec<usize>,
    operand_count: usize,
}

enum HostWork {
    LibraryKernel(Box<dyn LibraryKernel>),
    Handler(CallSite),
}

/// A unit of host memory that is aligned for any element type.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct AlignedChunk([u8; 64]);

impl HostStep {
    pub fn from_library_call(call: &VendorCall) -> Result<Self> {
        let make_unsupported_error = || Error::unimplemented(format_args!("no host kernel implements {call:?}"));
        Ok(match call {
            VendorCall::Linalg { op, operands, results } => {
                let kernel = ferro_linalg::plan(op, operands, results, &vec![true; results.len()]);
                Self::new(
                    op.name(),
                    HostWork::LibraryKernel(kernel.ok_or_else(make_unsupported_error)?),
                    operands,
                    results,
                )
            }
            VendorCall::Fft { kind, lengths, operand, result } => {
                let work = HostWork::LibraryKernel(ferro_fft::create_fft_kernel(*kind, lengths, operand));
                Self::new("fft", work, slice::from_ref(operand), slice::from_ref(result))
            }
            VendorCall::Matmul { .. } | VendorCall::Convolution(_) | VendorCall::Attention(_) => {
                return Err(make_unsupported_error());
            }
        })
    }

    pub fn from_handler(site: CallSite, call: &CustomCall, operands: &[Type]) -> Self {
        Self::new(&call.target, HostWork::Handler(site), operands, &call.results)
    }

    fn new(name: &str, work: HostWork, operands: &[Type], results: &[Type]) -> Self {
        let bytes = operands.iter().chain(results).map(Type::bytes).collect();
        Self { name: name.into(), work, bytes, operand_count: operands.len() }
    }

    /// Waits for the operands, and enqueues the upload of the results. It holds no lock, as a callback may use the
    /// device.
    ///
    /// # Safety
    /// `args` start with operands and results on `gpu`, of the types that the step was created for.
    pub unsafe fn run(&self, gpu: &Gpu, args: &[DeviceSpan], context: Option<&DeviceExecution>) -> Result<()> {
        *RUN_COUNTS.lock().entry(self.name.clone()).or_default() += 1;
        let spans: Vec<DeviceSpan> =
            args.iter().zip(&self.bytes).map(|(&arg, &bytes)| DeviceSpan { bytes, ..arg }).collect();
        let mut memory: Vec<_> =
            spans.iter().map(|span| vec![AlignedChunk([0; 64]); span.bytes.div_ceil(64)]).collect();
        let mut pointers: Vec<*mut u8> = memory.iter_mut().map(|lines| lines.as_mut_ptr().cast()).collect();
        let (operands, results) = spans.split_at(self.operand_count);
        for (result_index, result) in results.iter().enumerate().filter(|(_, result)| result.bytes > 0) {
            if let Some(aliased) = operands.iter().position(|operand| operand == result) {
                pointers[self.operand_count + result_index] = pointers[aliased];
            }
        }
        // SAFETY: each pointer is to host memory of its span's size, which lives to the end of this function, and the
        // work was planned for arrays of those sizes.
        unsafe {
            let non_empty = operands.iter().zip(&pointers).filter(|(span, _)| span.bytes > 0);
            let downloads = non_empty.map(|(&span, &pointer)| Ok((gpu.download(span)?, pointer)));
            for (download, pointer) in downloads.collect::<Result<Vec<_>>>()? {
                download(&mut |bytes| pointer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()))?;
            }
            match &self.work {
                HostWork::LibraryKernel(kernel) => kernel.run(LibraryArgs(&pointers)),
                HostWork::Handler(site) => site
                    .call(&pointers, context.expect("a program with handlers has a context"))
                    .map_err(convert_ffi_error)?,
            }
            for (&span, &pointer) in
                results.iter().zip(&pointers[self.operand_count..]).filter(|(span, _)| span.bytes > 0)
            {
                gpu.device.upload(span, &mut make_copy_writer(slice::from_raw_parts(pointer, span.bytes)))?;
            }
        }
        Ok(())
    }
}

pub fn convert_ffi_error(error: ferro_ffi::Error) -> Error {
    Error::new(pjrt_sys::PJRT_Error_Code(error.code), error.message)
}
