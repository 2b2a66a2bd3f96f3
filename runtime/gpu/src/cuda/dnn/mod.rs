//! cuDNN's graph API: an operation is described by descriptors, and heuristics list the engines that can run it.

pub mod attention;
pub mod convolution;

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::{self as Attribute, *};
use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{self as AttributeType, *};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::{self as DescriptorType, *};
use cudarc::cudnn::sys::{
    self, cudnnBackendHeurMode_t as HeuristicMode, cudnnBackendNumericalNote_t as NumericalNote,
    cudnnDataType_t as Data,
};
use ferro_backend::{Error, Result};
use ferro_ir::DType;
use libloading::Library;
use parking_lot::Mutex;

use super::library::{LibraryObject, call, object, status};
use crate::device::{CandidateBuilder, Command, DeviceSpan, LibraryCandidates, Stream};
use crate::native::{Driver, read_out_param, to_pointer};

/// An engine that needs a larger workspace is skipped.
const MAX_WORKSPACE_BYTES: i64 = 1 << 30;
/// The engine configurations that are taken from each heuristic.
const MAX_CONFIGURATIONS: usize = 8;
/// The largest alignment that any engine needs.
const TENSOR_ALIGNMENT_BYTES: i64 = 16;

pub static LIBRARY: OnceLock<Library> = OnceLock::new();

pub struct CudnnHandle {
    /// Locked because the stream is state of the handle, which is not thread-safe.
    raw: Mutex<LibraryObject<sys::cudnnContext>>,
    driver: Arc<dyn Driver>,
    version: i32,
}

/// Keeps the descriptors that it refers to alive.
#[derive(Clone)]
struct Descriptor(Arc<(LibraryObject<c_void>, Vec<Descriptor>)>);

/// The value of an attribute.
enum Value<'a> {
    Integers(&'a [i64]),
    Pointers(&'a [u64]),
    Boolean(bool),
    Float(f32),
    Double(f64),
    /// A member of the C enum that has this attribute type.
    Enum(AttributeType, u32),
    Handle(&'a CudnnHandle),
    Descriptor(&'a Descriptor),
}

/// An engine that is ready to run. The tensor with id `i` is argument `i`.
struct ExecutionPlan {
    descriptor: Descriptor,
    handle: Arc<CudnnHandle>,
    workspace_bytes: usize,
    /// The values of the tensors that follow the arguments.
    host_scalars: Vec<f32>,
}

/// Has the [`TENSOR_ALIGNMENT_BYTES`] that its tensor declares.
#[repr(C, align(16))]
struct AlignedScalar(f32);

impl Drop for CudnnHandle {
    /// Makes the context current, in which the handle must be destroyed.
    fn drop(&mut self) {
        _ = self.driver.make_current();
    }
}

impl CudnnHandle {
    pub fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        // SAFETY: `cudnnCreate` writes only the handle, which `cudnnDestroy` releases. The version fits an `int`.
        let (raw, version) = unsafe { (object!(cudnnCreate(), cudnnDestroy)?, status!(cudnnGetVersion())?) };
        Ok(Self { raw: Mutex::new(raw), driver: driver.clone(), version })
    }

    /// A candidate for each engine that can run `operation`, and has none of `excluded_notes`.
    fn list_plans(
        self: &Arc<Self>,
        operation: &Descriptor,
        excluded_notes: &[NumericalNote],
    ) -> Result<Vec<impl Fn() -> Result<ExecutionPlan> + use<>>> {
        let graph = Descriptor::new(
            CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
            &[
                (CUDNN_ATTR_OPERATIONGRAPH_OPS, Value::Descriptor(operation)),
                (CUDNN_ATTR_OPERATIONGRAPH_HANDLE, Value::Handle(self)),
            ],
        )?;
        let list_configurations = |mode: HeuristicMode| {
            let heuristic = Descriptor::new(
                CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                &[
                    (CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, Value::Descriptor(&graph)),
                    (CUDNN_ATTR_ENGINEHEUR_MODE, Value::Enum(CUDNN_TYPE_HEUR_MODE, mode as u32)),
                ],
            )?;
            heuristic.get_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
        };
        let is_allowed = |configuration: &Descriptor| {
            let notes = configuration.list_numerical_notes();
            notes.is_ok_and(|notes| excluded_notes.iter().all(|&note| !notes.contains(&(note as u32))))
        };
        let modes = [HeuristicMode::CUDNN_HEUR_MODE_A, HeuristicMode::CUDNN_HEUR_MODE_FALLBACK];
        let configurations = modes.into_iter().flat_map(|mode| {
            list_configurations(mode).into_iter().flatten().filter(is_allowed).take(MAX_CONFIGURATIONS)
        });
        let make_builder = |configuration| {
            let handle = self.clone();
            move || ExecutionPlan::new(&handle, &configuration)
        };
        Ok(configurations.map(make_builder).collect())
    }

    fn make_candidates(&self, builders: impl Iterator<Item = CandidateBuilder>) -> LibraryCandidates {
        LibraryCandidates { library: format!("cuDNN {}", self.version), builders: builders.collect() }
    }
}

impl Descriptor {
    fn create_empty(kind: DescriptorType) -> Result<LibraryObject<c_void>> {
        // SAFETY: the first call writes only the handle, which the second releases.
        LibraryObject::new(
            |new| unsafe { call!(cudnnBackendCreateDescriptor(kind, new)) },
            |old| unsafe { call!(cudnnBackendDestroyDescriptor(old)) },
        )
    }

    /// Creates and finalises a descriptor.
    fn new(kind: DescriptorType, attributes: &[(Attribute, Value<'_>)]) -> Result<Self> {
        let (raw, mut references, mut handle_guard) = (Self::create_empty(kind)?, Vec::new(), None);
        for (name, value) in attributes {
            let pointer: *mut c_void;
            let (ty, count, data): (_, _, *const c_void) = match value {
                Value::Integers(values) => (CUDNN_TYPE_INT64, values.len(), values.as_ptr().cast()),
                Value::Pointers(values) => (CUDNN_TYPE_VOID_PTR, values.len(), values.as_ptr().cast()),
                Value::Boolean(value) => (CUDNN_TYPE_BOOLEAN, 1, ptr::from_ref(value).cast()),
                Value::Float(value) => (CUDNN_TYPE_FLOAT, 1, ptr::from_ref(value).cast()),
                Value::Double(value) => (CUDNN_TYPE_DOUBLE, 1, ptr::from_ref(value).cast()),
                Value::Enum(ty, value) => (*ty, 1, ptr::from_ref(value).cast()),
                Value::Handle(handle) => {
                    pointer = handle_guard.insert(handle.raw.lock()).as_ptr().cast();
                    (CUDNN_TYPE_HANDLE, 1, (&raw const pointer).cast())
                }
                Value::Descriptor(descriptor) => {
                    references.push((*descriptor).clone());
                    pointer = descriptor.as_ptr();
                    (CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (&raw const pointer).cast())
                }
            };
            // SAFETY: `data` has `count` elements of type `ty`, which cuDNN checks against `name` and copies.
            unsafe { call!(cudnnBackendSetAttribute(raw.as_ptr(), *name, ty, count as i64, data))? };
        }
        // SAFETY: the descriptors that `raw` refers to are alive, and its handle is locked.
        unsafe { call!(cudnnBackendFinalize(raw.as_ptr()))? };
        Ok(Self(Arc::new((raw, references))))
    }

    /// `flag` is a boolean attribute to set.
    fn new_tensor(id: i64, data: Data, shape: &[i64], strides: &[i64], flag: Option<Attribute>) -> Result<Self> {
        let id = [id];
        let mut attributes = vec![
            (CUDNN_ATTR_TENSOR_UNIQUE_ID, Value::Integers(&id)),
            (CUDNN_ATTR_TENSOR_DATA_TYPE, Value::Enum(CUDNN_TYPE_DATA_TYPE, data as u32)),
            (CUDNN_ATTR_TENSOR_DIMENSIONS, Value::Integers(shape)),
            (CUDNN_ATTR_TENSOR_STRIDES, Value::Integers(strides)),
            (CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Value::Integers(&[TENSOR_ALIGNMENT_BYTES])),
        ];
        attributes.extend(flag.map(|name| (name, Value::Boolean(true))));
        Self::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR, &attributes)
    }

    fn as_ptr(&self) -> *mut c_void {
        self.0.0.as_ptr()
    }

    /// Reads attribute `name` into `values`, and returns its element count. If `values` is empty, it only counts.
    ///
    /// # Safety
    /// `T` is the C type of `ty`.
    unsafe fn read_attribute<T>(&self, name: Attribute, ty: AttributeType, values: &mut [T]) -> Result<usize> {
        let data = if values.is_empty() { ptr::null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: cuDNN writes at most `values.len()` elements of type `ty`.
        let read = |count| unsafe {
            call!(cudnnBackendGetAttribute(self.as_ptr(), name, ty, values.len() as i64, count, data))
        };
        Ok(read_out_param(0, read)? as usize)
    }

    /// The descriptors of `kind` in attribute `name`.
    fn get_descriptors(&self, name: Attribute, kind: DescriptorType) -> Result<Vec<Self>> {
        let count = match kind {
            CUDNN_BACKEND_ENGINE_DESCRIPTOR => 1,
            // SAFETY: no element is written.
            _ => unsafe { self.read_attribute::<*mut c_void>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut [])? },
        };
        let descriptors: Vec<_> = (0..count).map(|_| Self::create_empty(kind)).collect::<Result<_>>()?;
        let mut pointers = Vec::from_iter(descriptors.iter().map(LibraryObject::as_ptr));
        // SAFETY: cuDNN fills the empty descriptors that `pointers` refer to.
        let count = unsafe { self.read_attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut pointers)? };
        Ok(descriptors.into_iter().take(count).map(|raw| Self(Arc::new((raw, vec![self.clone()])))).collect())
    }

    /// Those of the engine of this configuration. They are integers, since a newer cuDNN may have more.
    fn list_numerical_notes(&self) -> Result<Vec<u32>> {
        let mut notes = Vec::new();
        for engine in self.get_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR)? {
            // SAFETY: a note is a C enum.
            let read = |notes: &mut [u32]| unsafe {
                engine.read_attribute(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes)
            };
            notes = vec![0; read(&mut [])?];
            let count = read(&mut notes)?;
            notes.truncate(count);
        }
        Ok(notes)
    }
}

impl ExecutionPlan {
    fn new(handle: &Arc<CudnnHandle>, configuration: &Descriptor) -> Result<Self> {
        handle.driver.make_current()?;
        let descriptor = Descriptor::new(
            CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
            &[
                (CUDNN_ATTR_EXECUTION_PLAN_HANDLE, Value::Handle(handle)),
                (CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, Value::Descriptor(configuration)),
            ],
        )?;
        let mut bytes = [0_i64];
        // SAFETY: the attribute is one `int64_t`.
        unsafe { descriptor.read_attribute(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &mut bytes)? };
        let [bytes] = bytes;
        if bytes > MAX_WORKSPACE_BYTES {
            return Err(Error::exhausted(format_args!("its workspace of {bytes} bytes exceeds {MAX_WORKSPACE_BYTES}")));
        }
        Ok(Self { descriptor, handle: handle.clone(), workspace_bytes: bytes as usize, host_scalars: Vec::new() })
    }
}

impl Command for ExecutionPlan {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        self.handle.driver.make_current()?;
        let mut addresses = Vec::from_iter(args.iter().map(|arg| arg.address));
        let workspace = addresses.pop_if(|_| self.workspace_bytes > 0).unwrap_or(0);
        let scalars = Vec::from_iter(self.host_scalars.iter().map(|&scalar| AlignedScalar(scalar)));
        addresses.extend(scalars.iter().map(|scalar| (&raw const scalar.0).expose_provenance() as u64));
        let pack = Descriptor::new(
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            &[
                (CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Value::Integers(&Vec::from_iter(0..addresses.len() as i64))),
                (CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, Value::Pointers(&addresses)),
                (CUDNN_ATTR_VARIANT_PACK_WORKSPACE, Value::Pointers(&[workspace])),
            ],
        )?;
        let handle = self.handle.raw.lock();
        // SAFETY: the caller guarantees that `args` match the tensors of the plan.
        unsafe {
            call!(cudnnSetStream(handle.as_ptr(), to_pointer(stream.0)))?;
            call!(cudnnBackendExecute(handle.as_ptr(), self.descriptor.as_ptr(), pack.as_ptr()))
        }
    }
}

impl Drop for ExecutionPlan {
    /// Makes the context current, in which the plan's kernels must be unloaded.
    fn drop(&mut self) {
        _ = self.handle.driver.make_current();
    }
}

fn to_cudnn_type(dtype: DType) -> Option<Data> {
    Some(match dtype {
        DType::F16 => Data::CUDNN_DATA_HALF,
        DType::BF16 => Data::CUDNN_DATA_BFLOAT16,
        DType::F32 => Data::CUDNN_DATA_FLOAT,
        DType::F64 => Data::CUDNN_DATA_DOUBLE,
        _ => return None,
    })
}
