//! The vendors' runtime compilers, which need no device. NVRTC and hiprtc have the same interface under two prefixes.

mod cache;
mod nvrtc;
mod search;

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::{fs, mem, ptr};

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{Dialect, KernelSource};
use libloading::Library;
pub use search::LibrarySearchPath;

pub use self::cache::DiskCache;
use crate::platform::make_unavailable_error;

type RtcProgram = *mut c_void;
type Strings = *const *const c_char;
/// The functions that return the size of a log or an image, and its bytes.
type OutputGetter =
    (unsafe extern "C" fn(RtcProgram, *mut usize) -> c_int, unsafe extern "C" fn(RtcProgram, *mut u8) -> c_int);

/// A compiler, set up for one target.
pub struct RuntimeCompiler {
    /// Distinguishes this compiler from other versions, in errors and in the cache.
    identity: String,
    #[cfg(feature = "cuda")]
    major_version: c_int,
    options: Vec<CString>,
    cache: Option<DiskCache>,
    create: unsafe extern "C" fn(*mut RtcProgram, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    run: unsafe extern "C" fn(RtcProgram, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut RtcProgram) -> c_int,
    log: OutputGetter,
    image: OutputGetter,
}

impl RuntimeCompiler {
    /// A compiler that emits code objects for `target`, such as `gfx942`.
    pub fn load_hiprtc(search: &LibrarySearchPath, target: &str) -> Result<Self> {
        // Before ROCm 6, hiprtc is part of the HIP runtime, and aborts the process if it does not know the target.
        let names = [7, 6].map(|version| format!("libhiprtc.so.{version}"));
        let library = search
            .load_library(&names)
            .map_err(|error| make_unavailable_error(format_args!("{error}; set ROCM_PATH to ROCm 6 or later")))?;
        let library = &*Box::leak(Box::new(library));
        let architecture = format!("--offload-arch={target}");
        // `hiprtcVersion` returns 9.0 in every release of ROCm.
        let identity = format!("hiprtc ({})", describe_file(library, "hiprtc")?);
        Self::new("hiprtc", library, identity, "Code", &[&[&*architecture], Dialect::Hip.compiler_flags()].concat())
    }

    fn new(
        prefix: &str,
        library: &'static Library,
        identity: String,
        image_kind: &str,
        options: &[&str],
    ) -> Result<Self> {
        // SAFETY: the types of the fields are those of `nvrtc.h` and `hiprtc.h`.
        unsafe {
            let find_getter = |name: &str| -> Result<OutputGetter> {
                Ok((find_function(library, prefix, &format!("{name}Size"))?, find_function(library, prefix, name)?))
            };
            Ok(Self {
                cache: DiskCache::open(&format!("{identity} {options:?}")),
                identity,
                #[cfg(feature = "cuda")]
                major_version: get_version(library, prefix)?[0],
                options: options
                    .iter()
                    .map(|&option| CString::new(option).map_err(Error::invalid))
                    .collect::<Result<_>>()?,
                create: find_function(library, prefix, "CreateProgram")?,
                run: find_function(library, prefix, "CompileProgram")?,
                destroy: find_function(library, prefix, "DestroyProgram")?,
                log: find_getter("GetProgramLog")?,
                image: find_getter(&format!("Get{image_kind}"))?,
            })
        }
    }

    #[cfg(feature = "cuda")]
    pub fn major_version(&self) -> i32 {
        self.major_version
    }

    pub fn read_cached(&self, source: &KernelSource) -> Option<Vec<u8>> {
        self.cache.as_ref()?.read_image(&source.text)
    }

    /// Compiles `source` and replaces its cache entry. Many threads may call this at once.
    pub fn compile(&self, source: &KernelSource) -> Result<Vec<u8>> {
        let image =
            self.compile_text(&CString::new(source.text.as_str()).map_err(Error::internal)?).map_err(|log| {
                let (Self { identity, options, .. }, kernel) = (self, source.name);
                Error::internal(format_args!("{identity} failed on a {kernel} kernel with {options:?}: {log}"))
            })?;
        self.cache.iter().for_each(|cache| cache.write_image(&source.text, &image));
        Ok(image)
    }

    /// Returns the image, or the compiler's log as the error.
    fn compile_text(&self, text: &CStr) -> Result<Vec<u8>, String> {
        let (options, mut program) =
            (Vec::from_iter(self.options.iter().map(|option| option.as_ptr())), ptr::null_mut());
        // SAFETY: the strings outlive the program, which is destroyed last, and each list has the size that was given.
        unsafe {
            let status =
                (self.create)(&raw mut program, text.as_ptr(), c"kernel".as_ptr(), 0, ptr::null(), ptr::null());
            if status != 0 {
                return Err(format!("status {status}"));
            }
            let read_output = |(size, contents): OutputGetter| {
                let mut length = 0;
                let mut bytes = vec![0; if size(program, &raw mut length) == 0 { length } else { 0 }];
                (!bytes.is_empty() && contents(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let status = (self.run)(program, options.len() as c_int, options.as_ptr());
            let outcome = (status == 0).then(|| read_output(self.image)).flatten().ok_or_else(|| {
                let log = read_output(self.log).unwrap_or_default();
                format!("status {status}: {}", String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']))
            });
            (self.destroy)(&raw mut program);
            outcome
        }
    }
}

/// # Safety
/// The function `{prefix}{name}` has type `F`.
unsafe fn find_function<F: Copy>(library: &'static Library, prefix: &str, name: &str) -> Result<F> {
    // SAFETY: the caller guarantees the type, and `library` is never unloaded.
    let symbol = unsafe { library.get::<F>(format!("{prefix}{name}").as_bytes()) };
    symbol
        .map(|symbol| *symbol)
        .map_err(|_| make_unavailable_error(format_args!("{prefix} has no function {prefix}{name}")))
}

fn get_version(library: &'static Library, prefix: &str) -> Result<[c_int; 2]> {
    type Query = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let [mut major, mut minor] = [0; 2];
    // SAFETY: `Query` is the function's type in `nvrtc.h` and `hiprtc.h`.
    unsafe { find_function::<Query>(library, prefix, "Version")?(&raw mut major, &raw mut minor) };
    Ok([major, minor])
}

/// The resolved path, size and modification time of the file from which `library` was loaded.
fn describe_file(library: &'static Library, prefix: &str) -> Result<String> {
    // SAFETY: a symbol is an address. On success `dladdr` stores a C string that lives as long as the library.
    let file_name = unsafe {
        let (address, mut info) = (find_function::<*const c_void>(library, prefix, "Version")?, mem::zeroed());
        if libc::dladdr(address, &raw mut info) == 0 {
            return Err(make_unavailable_error(format_args!("cannot find the file of {prefix}")));
        }
        OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())
    };
    let describe = || -> std::io::Result<String> {
        let (path, metadata) = (fs::canonicalize(file_name)?, fs::metadata(file_name)?);
        Ok(format!("{}, {} bytes, modified at {}", path.display(), metadata.len(), metadata.mtime()))
    };
    describe().map_err(|error| make_unavailable_error(format_args!("cannot read {}: {error}", file_name.display())))
}
