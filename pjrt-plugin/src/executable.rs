//! Compiling and loading programs, and querying their metadata.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::panic::AssertUnwindSafe;
use std::ptr;
use std::sync::Arc;

use ferro_sync::{Mutex, OnceLock};
use pjrt_sys::*;

use crate::client;
use crate::convert::{
    self, FrozenList, FunctionTable, NamedValues, as_raw, borrow_bytes, borrow_handle, define_getters, into_handle,
    into_owned_bytes, make_null_error, to_element_type, to_raw_list, to_raw_string,
};
use crate::hlo_config::add_config;
use crate::outline::format_outline;
use crate::partitioner::{CALLBACKS, INSPECTING_CALLBACKS};
use crate::source::ProgramSource;
use crate::topology::PluginTopology;
use crate::user_data::{Destructor, UserDataMap};
use ferro_backend::{Backend, BufferLayout, CompileOptions, Error, IoSpec, OptionValue, ProgramDescription, Result};

const FORMATS: [&str; 3] = ["mlir", "hlo", "hlo_with_config"];

/// A program's source and metadata without its code, in an `Arc` whose address is its `PJRT_Executable` handle.
#[repr(C)]
pub struct PluginExecutable {
    vtable: FunctionTable<PJRT_Executable_FunctionTable>,
    user_data: UserDataMap,
    source: ProgramSource,
    serialize_code: CodeSerializer,
    pub options: CompileOptions,
    pub description: ProgramDescription,
    fingerprint: OnceLock<String>,
    cost: NamedValues,
    pub params: IoSpecLists,
    pub results: IoSpecLists,
}

/// Returns the back end's code for a program, which is empty once the program is deleted.
type CodeSerializer = Box<dyn Fn() -> Vec<u8> + Send + Sync>;

const VTABLE: &PJRT_Executable_FunctionTable = &PJRT_Executable_FunctionTable {
    struct_size: PJRT_Executable_FunctionTable_STRUCT_SIZE as usize,
    extension_start: ptr::null_mut(),
    instance_struct_size: PJRT_Executable_STRUCT_SIZE as usize,
    inc_ref: Some(add_reference),
    dec_ref: Some(drop_reference),
    get_or_create_user_data: Some(get_or_create_user_data),
};

pub struct LoadedProgram<B: Backend> {
    /// `None` once deleted.
    program: Mutex<Option<Arc<B::Program>>>,
    pub executable: Arc<PluginExecutable>,
    /// The local devices on which it runs, as indices, as handles and as logical ids.
    pub devices: Vec<usize>,
    device_handles: FrozenList<*mut PJRT_Device>,
    pub logical_ids: Vec<PJRT_LogicalDeviceIds>,
    pub client: client::ClientHandle<B>,
}

/// Parameters or results as the parallel lists of the C API. They point into the description.
pub struct IoSpecLists {
    types: Vec<PJRT_Buffer_Type>,
    dims: Vec<i64>,
    ranks: Vec<usize>,
    memory_kinds: StringLists,
    shardings: Option<StringLists>,
    pub layouts: FrozenList<*mut PJRT_Layouts_MemoryLayout>,
}

struct StringLists(FrozenList<*const c_char>, Vec<usize>);

impl FromIterator<(*const c_char, usize)> for StringLists {
    fn from_iter<I: IntoIterator<Item = (*const c_char, usize)>>(strings: I) -> Self {
        let (starts, lengths) = strings.into_iter().unzip();
        Self(FrozenList(starts), lengths)
    }
}

impl StringLists {
    fn as_raw_lists(&self) -> (*const *const c_char, *const usize, usize) {
        (self.0.0.as_ptr(), self.1.as_ptr(), self.1.len())
    }
}

impl IoSpecLists {
    fn new(specs: &[IoSpec]) -> Self {
        Self {
            types: specs.iter().map(|spec| to_element_type(spec.shape.dtype())).collect(),
            dims: specs.iter().flat_map(|spec| spec.shape.dims()).copied().collect(),
            ranks: specs.iter().map(|spec| spec.shape.dims().len()).collect(),
            memory_kinds: specs.iter().map(|spec| to_raw_string(spec.memory.name())).collect(),
            shardings: specs.iter().map(|spec| spec.sharding.as_ref().map(to_raw_string)).collect(),
            layouts: specs.iter().map(|spec| as_raw::<BufferLayout, _>(spec.shape.layout())).collect(),
        }
    }

    fn get_raw_shardings(&self) -> (*const *const c_char, *const usize, usize) {
        let shardings = self.shardings.as_ref().filter(|_| !self.types.is_empty());
        shardings.map_or((ptr::null(), ptr::null(), 0), StringLists::as_raw_lists)
    }
}

impl PluginExecutable {
    fn new(
        source: ProgramSource,
        serialize_code: CodeSerializer,
        options: CompileOptions,
        description: ProgramDescription,
    ) -> Arc<Self> {
        let cost = description.cost.iter().map(|&(name, value)| (name.into(), OptionValue::Float(value as f32)));
        Arc::new(Self {
            vtable: FunctionTable(VTABLE),
            user_data: UserDataMap::default(),
            source,
            serialize_code,
            options,
            fingerprint: OnceLock::new(),
            cost: NamedValues::new(cost.collect()),
            params: IoSpecLists::new(&description.params),
            results: IoSpecLists::new(&description.results),
            description,
        })
    }

    fn into_raw(self: Arc<Self>) -> *mut PJRT_Executable {
        Arc::into_raw(self).cast_mut().cast()
    }

    /// The source, with the code that the backend has generated so far.
    fn get_source_with_code(&self) -> ProgramSource {
        ProgramSource { code: (self.serialize_code)().into(), ..self.source.clone() }
    }

    fn get_fingerprint(&self) -> (*const c_char, usize) {
        to_raw_string(self.fingerprint.get_or_init(|| self.source.compute_fingerprint()))
    }
}

impl Drop for PluginExecutable {
    fn drop(&mut self) {
        ferro_system::idle::schedule_heap_trim();
    }
}

impl<B: Backend> LoadedProgram<B> {
    /// Compiles `source`. Unless `is_from_compile`, it was deserialised and may come from another process.
    fn into_raw(
        client: &client::ClientHandle<B>,
        mut source: ProgramSource,
        is_from_compile: bool,
    ) -> Result<*mut PJRT_LoadedExecutable> {
        let callbacks = if is_from_compile && client.inspects_sharding { &INSPECTING_CALLBACKS } else { &CALLBACKS };
        let options = CompileOptions::decode(&source.options, &client.topology.get_device_ids(), callbacks)?;
        let (mut devices, mut device_handles, mut logical_ids) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &id) in options.device_ids.iter().enumerate().filter(|_| !options.portable) {
            let device = client.topology.find_device(id)?;
            if options.device_ids[..index].contains(&id) {
                return Err(Error::invalid(format_args!("the device assignment contains device {id} twice")));
            }
            if let Ok(local) = device.get_local_index() {
                let [replica, partition] = [index / options.partition_count, index % options.partition_count];
                devices.push(local);
                device_handles.push(as_raw(device));
                logical_ids.push(PJRT_LogicalDeviceIds { replica: replica as i32, partition: partition as i32 });
            }
        }
        let code = std::mem::take(&mut source.code);
        // SAFETY: PJRT's callers deserialise only trusted bytes, and the checksum has ruled out accidental damage.
        let compile = || unsafe { client.backend.compile_with_code(&source.program, &options, &code) };
        let (program, description) = ferro_trace::trace_stage("compile", compile)?;
        let program = Arc::new(program);
        let weak_program = Arc::downgrade(&program);
        let serialize_code =
            move || weak_program.upgrade().map(|program| B::serialize_code(&program)).unwrap_or_default();
        ferro_system::idle::schedule_heap_trim();
        let executable = PluginExecutable::new(source, Box::new(serialize_code), options, description);
        let (program, device_handles) = (Mutex::new(Some(program)), FrozenList(device_handles));
        Ok(into_handle(Self { program, executable, devices, device_handles, logical_ids, client: client.clone() }))
    }

    pub fn get_program(&self) -> Result<Arc<B::Program>> {
        self.program.lock().clone().ok_or_else(|| Error::invalid("the executable has been deleted"))
    }
}

unsafe fn read_source(
    program: *const PJRT_Program,
    options: *const c_char,
    options_size: usize,
) -> Result<ProgramSource> {
    let program: &PJRT_Program = borrow_handle(program)?;
    let format = convert::read_string(program.format, program.format_size)?;
    if !FORMATS.contains(&&*format) {
        return Err(Error::unimplemented(format_args!(
            "Ferro compiles programs of the formats {FORMATS:?}, not `{format}`"
        )));
    }
    ProgramSource::require_compile_memory(program.code_size);
    let code = borrow_bytes(program.code, program.code_size)?;
    if format != "mlir" && ferro_frontend::detect_pjrt_format(code) == "mlir" {
        return Err(Error::invalid(format_args!(
            "the format is `{format}`, but the code is not a serialised HLO module"
        )));
    }
    Ok(ProgramSource {
        program: code.to_vec().into(),
        options: borrow_bytes(options, options_size)?.into(),
        code: <_>::default(),
    })
}

pub unsafe fn compile_ahead_of_time(args: &mut PJRT_Compile_Args) -> Result<()> {
    let topology: &PluginTopology = borrow_handle(args.topology)?;
    let source = read_source(args.program, args.compile_options, args.compile_options_size)?;
    let options = CompileOptions::decode(&source.options, &topology.get_device_ids(), &CALLBACKS)?;
    let description = topology.target.compile(&source.program, &options)?;
    args.executable = PluginExecutable::new(source, Box::new(Vec::new), options, description).into_raw();
    Ok(())
}

pub unsafe fn compile<B: Backend>(args: &mut PJRT_Client_Compile_Args) -> Result<()> {
    let source = read_source(args.program, args.compile_options, args.compile_options_size)?;
    args.executable = LoadedProgram::<B>::into_raw(borrow_handle(args.client)?, source, true)?;
    Ok(())
}

pub unsafe fn deserialize<B: Backend>(args: &mut PJRT_Executable_DeserializeAndLoad_Args) -> Result<()> {
    let mut source =
        ProgramSource::deserialize(borrow_bytes(args.serialized_executable, args.serialized_executable_size)?)?;
    let options =
        borrow_bytes(args.overridden_serialized_compile_options, args.overridden_serialized_compile_options_size)?;
    if !options.is_empty() {
        source.options = options.into();
    }
    args.loaded_executable = LoadedProgram::<B>::into_raw(borrow_handle(args.client)?, source, false)?;
    Ok(())
}

pub unsafe fn load<B: Backend>(args: &mut PJRT_Client_Load_Args) -> Result<()> {
    let mut source = borrow_handle::<PluginExecutable, _>(args.executable)?.get_source_with_code();
    let options = borrow_bytes(args.compile_options, args.compile_options_size)?;
    if !options.is_empty() {
        source.options = options.into();
    }
    args.loaded_executable = LoadedProgram::<B>::into_raw(borrow_handle(args.client)?, source, false)?;
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Executable_Destroy_Args) -> Result<()> {
    if !args.executable.is_null() {
        drop_reference(args.executable);
    }
    Ok(())
}

unsafe extern "C" fn add_reference(executable: *mut PJRT_Executable) {
    Arc::increment_strong_count(executable.cast::<PluginExecutable>());
}

unsafe extern "C" fn drop_reference(executable: *mut PJRT_Executable) {
    let executable = Arc::from_raw(executable.cast::<PluginExecutable>());
    _ = std::panic::catch_unwind(AssertUnwindSafe(|| drop(executable)));
}

unsafe extern "C" fn get_or_create_user_data(
    executable: *mut PJRT_Executable,
    key: *const c_void,
    create: Option<unsafe extern "C" fn(*mut PJRT_Executable) -> *mut c_void>,
    destructor: Destructor,
) -> *mut c_void {
    let user_data = &(*executable.cast::<PluginExecutable>()).user_data;
    user_data.get(key).unwrap_or_else(|| match create.map_or(ptr::null_mut(), |create| create(executable)) {
        value if value.is_null() => value,
        value => user_data.insert(key, value, destructor),
    })
}

pub unsafe fn destroy_loaded<B: Backend>(args: &mut PJRT_LoadedExecutable_Destroy_Args) -> Result<()> {
    convert::destroy_handle::<LoadedProgram<B>, _>(args.executable)
}

/// Returns the source program, the only form that callers can parse. They cannot parse shardings, so a partitioned
/// program is replaced by an outline of the per-device function. A null `code` queries the size.
pub unsafe fn get_optimized_program(args: &mut PJRT_Executable_OptimizedProgram_Args) -> Result<()> {
    let executable: &PluginExecutable = borrow_handle(args.executable)?;
    let (source, description) = (&*executable.source.program, &executable.description);
    let code = &*match &description.partitioned {
        Some(main) => Cow::Owned(format_outline(main, &description.results).into()),
        None if ferro_frontend::detect_pjrt_format(source) == "hlo" => add_config(source, &executable.options)?.into(),
        None => Cow::Borrowed(source),
    };
    let program = args.program.as_mut().ok_or_else(|| make_null_error("the program"))?;
    if !program.code.is_null() {
        if program.code_size < code.len() {
            return Err(Error::invalid(format_args!(
                "the program has {} bytes, but `code_size` is {}",
                code.len(),
                program.code_size
            )));
        }
        ptr::copy_nonoverlapping(code.as_ptr(), program.code.cast(), code.len());
    }
    program.code_size = code.len();
    (program.format, program.format_size) = to_raw_string(ferro_frontend::detect_pjrt_format(code));
    Ok(())
}

pub unsafe fn get_memory_stats(args: &mut PJRT_Executable_GetCompiledMemoryStats_Args) -> Result<()> {
    let description = &borrow_handle::<PluginExecutable, _>(args.executable)?.description;
    let sum_bytes = |specs: &[IoSpec]| specs.iter().map(|spec| spec.shape.bytes() as i64).fold(0, i64::saturating_add);
    let (arguments, outputs) = (sum_bytes(&description.params), sum_bytes(&description.results));
    let (aliased, scratch) = (description.usage.aliased_bytes as i64, description.usage.scratch_bytes as i64);
    let peak = arguments.saturating_add(outputs - aliased).saturating_add(scratch);
    *args = PJRT_Executable_GetCompiledMemoryStats_Args {
        struct_size: args.struct_size,
        extension_start: args.extension_start,
        executable: args.executable,
        argument_size_in_bytes: arguments,
        output_size_in_bytes: outputs,
        alias_size_in_bytes: aliased,
        temp_size_in_bytes: scratch,
        peak_memory_in_bytes: peak,
        total_size_in_bytes: peak,
        total_allocation_bytes: peak,
        ..std::mem::zeroed()
    };
    Ok(())
}

define_getters! {
    get_name(args: PJRT_Executable_Name_Args, executable: PluginExecutable = executable) {
        (args.executable_name, args.executable_name_size) = to_raw_string(&executable.description.name);
    }
    get_replica_count(args: PJRT_Executable_NumReplicas_Args, executable: PluginExecutable = executable) {
        args.num_replicas = executable.options.replica_count;
    }
    get_partition_count(args: PJRT_Executable_NumPartitions_Args, executable: PluginExecutable = executable) {
        args.num_partitions = executable.options.partition_count;
    }
    get_output_count(args: PJRT_Executable_NumOutputs_Args, executable: PluginExecutable = executable) {
        args.num_outputs = executable.description.results.len();
    }
    get_code_size(args: PJRT_Executable_SizeOfGeneratedCodeInBytes_Args, _executable: PluginExecutable = executable) {
        // Machine code is made on demand and shared between executables, so none of it is counted against one.
        args.size_in_bytes = 0;
    }
    get_fingerprint(args: PJRT_Executable_Fingerprint_Args, executable: PluginExecutable = executable) {
        (args.executable_fingerprint, args.executable_fingerprint_size) = executable.get_fingerprint();
    }
    get_cost(args: PJRT_Executable_GetCostAnalysis_Args, executable: PluginExecutable = executable) {
        (args.properties, args.num_properties) = executable.cost.as_raw_list();
    }
    get_output_types(args: PJRT_Executable_OutputElementTypes_Args, executable: PluginExecutable = executable) {
        let types = &executable.results.types;
        (args.output_types, args.num_output_types) = (types.as_ptr().cast_mut(), types.len());
    }
    get_output_dimensions(args: PJRT_Executable_OutputDimensions_Args, executable: PluginExecutable = executable) {
        (args.dim_sizes, args.num_outputs) = to_raw_list(&executable.results.ranks);
        args.dims = executable.results.dims.as_ptr();
    }
    get_parameter_memories(args: PJRT_Executable_ParameterMemoryKinds_Args, executable: PluginExecutable = executable) {
        (args.memory_kinds, args.memory_kind_sizes, args.num_parameters) = executable.params.memory_kinds.as_raw_lists();
    }
    get_output_memories(args: PJRT_Executable_OutputMemoryKinds_Args, executable: PluginExecutable = executable) {
        (args.memory_kinds, args.memory_kind_sizes, args.num_outputs) = executable.results.memory_kinds.as_raw_lists();
    }
    get_parameter_shardings(
        args: PJRT_Shardings_PJRT_Executable_ParameterShardings_Args, executable: PluginExecutable = executable
    ) {
        (args.shardings, args.sharding_sizes, args.num_parameters) = executable.params.get_raw_shardings();
    }
    get_output_shardings(
        args: PJRT_Shardings_PJRT_Executable_OutputShardings_Args, executable: PluginExecutable = executable
    ) {
        (args.shardings, args.sharding_sizes, args.num_outputs) = executable.results.get_raw_shardings();
    }
    serialize(args: PJRT_Executable_Serialize_Args, executable: PluginExecutable = executable) {
        let (start, len, owner, deleter) = into_owned_bytes(executable.get_source_with_code().serialize());
        (args.serialized_bytes, args.serialized_bytes_size) = (start, len);
        (args.serialized_executable, args.serialized_executable_deleter) = (owner, deleter);
    }
    get_compile_options(args: PJRT_Executable_GetCompileOptions_Args, executable: PluginExecutable = executable) {
        let (start, len, owner, deleter) = into_owned_bytes(executable.source.options.clone());
        (args.serialized_bytes, args.serialized_bytes_size) = (start, len);
        (args.serialized_compile_options, args.serialized_compile_options_deleter) = (owner, deleter);
    }

    get_executable<B>(args: PJRT_LoadedExecutable_GetExecutable_Args, loaded: LoadedProgram<B> = loaded_executable) {
        args.executable = loaded.executable.clone().into_raw();
    }
    get_devices<B>(args: PJRT_LoadedExecutable_AddressableDevices_Args, loaded: LoadedProgram<B> = executable) {
        (args.addressable_devices, args.num_addressable_devices) = to_raw_list(&loaded.device_handles.0);
    }
    get_logical_ids<B>(
        args: PJRT_LoadedExecutable_AddressableDeviceLogicalIds_Args, loaded: LoadedProgram<B> = executable
    ) {
        args.addressable_device_logical_ids = loaded.logical_ids.as_ptr().cast_mut();
        args.num_addressable_device_logical_ids = loaded.logical_ids.len();
    }
    get_assignment<B>(args: PJRT_LoadedExecutable_GetDeviceAssignment_Args, loaded: LoadedProgram<B> = executable) {
        let (start, len, owner, deleter) = into_owned_bytes(loaded.executable.options.encode_assignment());
        (args.serialized_bytes, args.serialized_bytes_size) = (start, len);
        (args.serialized_device_assignment, args.serialized_device_assignment_deleter) = (owner, deleter);
    }
    get_loaded_fingerprint<B>(args: PJRT_LoadedExecutable_Fingerprint_Args, loaded: LoadedProgram<B> = executable) {
        (args.executable_fingerprint, args.executable_fingerprint_size) = loaded.executable.get_fingerprint();
    }
    delete<B>(args: PJRT_LoadedExecutable_Delete_Args, loaded: LoadedProgram<B> = executable) {
        let _program = loaded.program.lock().take();
    }
    is_deleted<B>(args: PJRT_LoadedExecutable_IsDeleted_Args, loaded: LoadedProgram<B> = executable) {
        args.is_deleted = loaded.program.lock().is_none();
    }
}
