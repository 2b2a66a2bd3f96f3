//! NVIDIA's GPUs. The driver and every library are loaded at run time.

mod cublas;
mod cublas_lt;
pub mod cupti;
mod dnn;
mod driver;
mod fft;
mod library;
mod matrices;
mod solver;
mod svd;

use std::collections::BTreeSet;
use std::slice;
use std::sync::{Arc, OnceLock};

use ferro_backend::{Error, OptionValue, Result};
use ferro_gpu_compiler::{GpuInfo, VendorCall};
use ferro_ir::Linalg;
use libloading::Library;
use parking_lot::Mutex;

use self::driver::PrimaryContext;
use self::matrices::MatrixBatch;
use crate::device::{Command, DeviceProperties, GpuDevice, LibraryCandidates};
use crate::native::{Driver, NativeDevice};
use crate::platform::{DeviceSelection, make_unavailable_error};
use crate::toolchain::{LibrarySearchPath, RuntimeCompiler};

/// The oldest CUDA version that has every function that is called here, and the newest known one.
const MAJOR_VERSIONS: [i32; 2] = [12, 13];

pub fn open_devices(selection: &DeviceSelection) -> Result<Vec<Arc<dyn GpuDevice>>> {
    let ([oldest, newest], (supported, count)) = (MAJOR_VERSIONS, driver::initialize_driver()?);
    if supported < oldest {
        return Err(make_unavailable_error(format_args!(
            "the NVIDIA driver is for CUDA {supported}; Ferro needs {oldest} or later"
        )));
    }
    let versions: Vec<i32> = (oldest..=supported.min(newest)).rev().collect();
    cupti::set_library_location(&selection.search, &versions);
    let open = |ordinal| {
        let mut context = PrimaryContext::open(ordinal)?;
        let driver::CudaDeviceAttributes { name, memory_bytes, multiprocessors, capability: [major, minor] } =
            context.query_attributes()?;
        context.uses_dependent_launch = selection.allows_dependent_launch && major >= 9;
        let context = Arc::new(context);
        let attributes = vec![
            ("compute_capability".into(), OptionValue::String(format!("{major}.{minor}"))),
            ("core_count".into(), OptionValue::Integer(multiprocessors as i64)),
            ("device_vendor".into(), OptionValue::String("NVIDIA Corporation".into())),
        ];
        let limits = selection.restrict_limits(GpuInfo::cuda(multiprocessors, (10 * major + minor) as u32));
        let properties =
            DeviceProperties { name, ordinal: ordinal as usize, memory_bytes: Some(memory_bytes), limits, attributes };
        let compiler = RuntimeCompiler::load_nvrtc(&selection.search, &versions, &format!("sm_{major}{minor}"))?;
        let libraries = CudaLibraries {
            driver: context.clone(),
            search: selection.search.clone(),
            version: compiler.major_version(),
            cublas_lt: OnceLock::new(),
            cublas: OnceLock::new(),
            solver: OnceLock::new(),
            dnn: OnceLock::new(),
            fft_version: OnceLock::new(),
        };
        let libraries =
            Box::new(move |device: &dyn GpuDevice, call: &VendorCall| libraries.list_candidates(device, call));
        Ok(Arc::new(NativeDevice::new(context, properties, compiler, libraries)?) as _)
    };
    (0..count).filter(|&ordinal| selection.is_visible(ordinal as usize)).map(open).collect()
}

/// Whether a library is asked for `call`. It may still reject it.
pub fn is_offered_to_library(call: &VendorCall) -> bool {
    match call {
        VendorCall::Matmul { matmul, epilogue } => cublas_lt::GemmShape::new(matmul, *epilogue).is_some(),
        VendorCall::Convolution(descriptor) => dnn::convolution::is_supported(descriptor),
        VendorCall::Attention(descriptor) => dnn::attention::is_supported(descriptor),
        VendorCall::Fft { lengths, operand, .. } => {
            lengths.len() <= 3 && operand.elements() > 0 && lengths.iter().all(|&length| length >= 2)
        }
        VendorCall::Linalg { op, operands, .. } => MatrixBatch::from_type(&operands[0]).is_some_and(|batch| match op {
            Linalg::Cholesky { .. }
            | Linalg::TriangularSolve { .. }
            | Linalg::Lu
            | Linalg::Qr
            | Linalg::HouseholderProduct => true,
            Linalg::Eigh { .. } => batch.rows > solver::MAX_HOST_ORDER || batch.count > 1,
            Linalg::Svd(_) => batch.rows.max(batch.columns) > solver::MAX_HOST_ORDER,
            _ => false,
        }),
    }
}

/// The candidates of a library that has one implementation of a call.
fn make_single_candidate(library: String, command: impl Command + 'static) -> LibraryCandidates {
    let command = Arc::new(command);
    LibraryCandidates { library, builders: vec![Box::new(move || Ok(command.clone()))] }
}

/// Each library is loaded on first use, since loading is slow. Generated kernels replace one that is missing.
struct CudaLibraries {
    driver: Arc<dyn Driver>,
    search: LibrarySearchPath,
    /// The major version of CUDA.
    version: i32,
    cublas_lt: OnceLock<Option<Arc<cublas_lt::CublasLtHandle>>>,
    cublas: OnceLock<Option<Arc<cublas::CublasHandle>>>,
    solver: OnceLock<Option<Arc<solver::CusolverHandle>>>,
    dnn: OnceLock<Option<Arc<dnn::CudnnHandle>>>,
    fft_version: OnceLock<Option<Arc<i32>>>,
}

impl CudaLibraries {
    fn list_candidates(&self, device: &dyn GpuDevice, call: &VendorCall) -> Option<LibraryCandidates> {
        let (driver, version) = (&self.driver, self.version);
        let load_cublas_lt = || {
            self.load_library(&self.cublas_lt, &cublas_lt::LIBRARY, ("cublasLt", version), || {
                cublas_lt::CublasLtHandle::new(driver)
            })
        };
        // cuBLASLt is loaded first, since the libraries that depend on it search fewer directories for it.
        let load_cublas = || {
            load_cublas_lt().and_then(|_| {
                self.load_library(&self.cublas, &cublas::LIBRARY, ("cublas", version), || {
                    cublas::CublasHandle::new(driver)
                })
            })
        };
        let load_solver = || {
            let cublas = load_cublas()?;
            self.load_library(&self.solver, &solver::LIBRARY, ("cusolver", version - 1), || {
                solver::CusolverHandle::new(cublas)
            })
        };
        let load_dnn = || {
            load_cublas_lt()?;
            self.load_library(&self.dnn, &dnn::LIBRARY, ("cudnn", 9), || dnn::CudnnHandle::new(driver))
        };
        let report_rejection = |error: &Error| log::debug!("cuDNN rejects {call:?}: {error}");
        let candidates = match call {
            _ if !is_offered_to_library(call) => return None,
            VendorCall::Matmul { matmul, epilogue } => load_cublas_lt()?.list_candidates(matmul, *epilogue)?,
            VendorCall::Convolution(descriptor) => {
                dnn::convolution::list_candidates(device, load_dnn()?, descriptor).inspect_err(report_rejection).ok()?
            }
            VendorCall::Attention(descriptor) => {
                dnn::attention::list_candidates(load_dnn()?, descriptor).inspect_err(report_rejection).ok()?
            }
            VendorCall::Fft { kind, lengths, operand, .. } => {
                let fft_version =
                    self.load_library(&self.fft_version, &fft::LIBRARY, ("cufft", version - 1), fft::get_version)?;
                make_single_candidate(
                    format!("cuFFT {fft_version}"),
                    fft::FftCommand::plan(device, driver, *kind, lengths, operand)?,
                )
            }
            VendorCall::Linalg { op: op @ Linalg::TriangularSolve { .. }, operands, .. } => make_single_candidate(
                "cuBLAS".into(),
                cublas::TriangularSolve::plan(device, load_cublas()?, op, operands)?,
            ),
            VendorCall::Linalg { op: Linalg::Svd(vectors), operands, .. } => {
                let command = svd::SingularValueDecomposition::plan(device, load_solver()?, *vectors, &operands[0])?;
                make_single_candidate("cuSOLVER".into(), command)
            }
            VendorCall::Linalg { op, operands, results } => {
                let command = solver::Factorization::plan(device, load_solver()?, op, [operands, results])?;
                make_single_candidate("cuSOLVER".into(), command)
            }
        };
        (!candidates.builders.is_empty()).then_some(candidates)
    }

    fn load_library<'a, Handle>(
        &self,
        handle: &'a OnceLock<Option<Arc<Handle>>>,
        library: &OnceLock<Library>,
        (name, version): (&str, i32),
        create: impl FnOnce() -> Result<Handle>,
    ) -> Option<&'a Arc<Handle>> {
        let file_name = format!("lib{name}.so.{version}");
        let open = || {
            if library.get().is_none() {
                _ = library.set(self.search.load_library(slice::from_ref(&file_name)).map_err(make_unavailable_error)?);
            }
            create().map(Arc::new)
        };
        handle.get_or_init(|| open().inspect_err(|error| warn_unusable(&file_name, error)).ok()).as_ref()
    }
}

/// Warns once for each `file_name`, however many devices try to open the library.
fn warn_unusable(file_name: &str, error: &Error) {
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if REPORTED.lock().insert(file_name.into()) {
        log::warn!("{file_name} is unusable, so its operations run as generated kernels or on the host: {error}");
    }
}
