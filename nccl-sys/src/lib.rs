//! Declarations of NCCL 2.17 and later, which RCCL shares.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::Library;

macro_rules! enumeration {
    ($name:ident { $($constant:ident = $value:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub c_int);
        $(pub const $constant: $name = $name($value);)*
    };
}

enumeration!(ncclResult_t {
    ncclSuccess = 0, ncclUnhandledCudaError = 1, ncclSystemError = 2, ncclInternalError = 3, ncclInvalidArgument = 4,
    ncclInvalidUsage = 5, ncclRemoteError = 6, ncclInProgress = 7,
});
enumeration!(ncclRedOp_t { ncclSum = 0, ncclProd = 1, ncclMax = 2, ncclMin = 3, ncclAvg = 4 });
enumeration!(ncclDataType_t {
    ncclInt8 = 0, ncclUint8 = 1, ncclInt32 = 2, ncclUint32 = 3, ncclInt64 = 4, ncclUint64 = 5, ncclFloat16 = 6,
    ncclFloat32 = 7, ncclFloat64 = 8, ncclBfloat16 = 9,
});

pub type ncclComm_t = *mut c_void;
/// A `cudaStream_t` or a `hipStream_t`.
pub type Stream = *mut c_void;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct ncclUniqueId(pub [u8; 128]);

/// The fields of version 2.17. The library reads `size` and `version` to learn which it was given.
#[repr(C)]
pub struct ncclConfig_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    pub blocking: c_int,
    pub cgaClusterSize: c_int,
    pub minCTAs: c_int,
    pub maxCTAs: c_int,
    pub netName: *const c_char,
}

impl Default for ncclConfig_t {
    fn default() -> Self {
        const UNDEFINED: c_int = c_int::MIN;
        Self {
            size: size_of::<Self>(),
            magic: 0xcafe_beef,
            version: 21700,
            blocking: UNDEFINED,
            cgaClusterSize: UNDEFINED,
            minCTAs: UNDEFINED,
            maxCTAs: UNDEFINED,
            netName: std::ptr::null(),
        }
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {
        /// The library's functions.
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument: $ty),*) -> $result,)*
        }

        impl Api {
            /// The functions of the NCCL that was built from source.
            #[cfg(feature = "source")]
            pub fn linked() -> Self {
                unsafe extern "C" {
                    $(fn $name($($argument: $ty),*) -> $result;)*
                }
                Self { $($name),* }
            }

            /// Loads a library for the rest of the process.
            ///
            /// # Safety
            /// The file is NCCL or RCCL.
            pub unsafe fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: the caller guarantees that `path` is NCCL or RCCL, whose functions have these types. It is
                // never unloaded.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(path)?));
                    Ok(Self { $($name: *library.get(stringify!($name))?),* })
                }
            }
        }
    };
}

functions! {
    ncclGetVersion(version: *mut c_int) -> ncclResult_t;
    ncclGetErrorString(result: ncclResult_t) -> *const c_char;
    ncclGetLastError(comm: ncclComm_t) -> *const c_char;
    ncclGetUniqueId(id: *mut ncclUniqueId) -> ncclResult_t;
    ncclCommInitRankConfig(comm: *mut ncclComm_t, ranks: c_int, id: ncclUniqueId, rank: c_int, config: *mut ncclConfig_t) -> ncclResult_t;
    ncclCommGetAsyncError(comm: ncclComm_t, error: *mut ncclResult_t) -> ncclResult_t;
    ncclCommCount(comm: ncclComm_t, ranks: *mut c_int) -> ncclResult_t;
    ncclCommFinalize(comm: ncclComm_t) -> ncclResult_t;
    ncclCommDestroy(comm: ncclComm_t) -> ncclResult_t;
    ncclCommAbort(comm: ncclComm_t) -> ncclResult_t;
    ncclGroupStart() -> ncclResult_t;
    ncclGroupEnd() -> ncclResult_t;
    ncclAllReduce(from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, op: ncclRedOp_t, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
    ncclReduceScatter(from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, op: ncclRedOp_t, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
    ncclReduce(from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, op: ncclRedOp_t, root: c_int, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
    ncclAllGather(from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
    ncclBroadcast(from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, root: c_int, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
    ncclSend(from: *const c_void, count: usize, ty: ncclDataType_t, peer: c_int, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
    ncclRecv(to: *mut c_void, count: usize, ty: ncclDataType_t, peer: c_int, comm: ncclComm_t, stream: Stream) -> ncclResult_t;
}

/// The library's file name.
pub const LIBRARY: &str =
    if cfg!(all(feature = "rocm", not(feature = "cuda"))) { "librccl.so.1" } else { "libnccl.so.2" };
/// The directory in which the build found the library; empty if it found none.
pub const LIBRARY_DIRECTORY: &str = env!("NCCL_DIRECTORY");
