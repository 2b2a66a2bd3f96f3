//! The messages of XLA's `hlo.proto` and `xla_data.proto`, with the fields that the translation reads.
//!
//! Tags from 1000 are not XLA's. They hold what only the text format has.

use std::collections::BTreeMap;

/// Declares messages. A field is `name: type = tag (prost's encoding)`.
macro_rules! messages {
    ($($(#[$doc:meta])* $message:ident {
        $($(#[$field_doc:meta])* $field:ident: $ty:ty = $tag:tt ($($encoding:tt)*);)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, prost::Message)]
        pub struct $message {
            $($(#[$field_doc])* #[prost($($encoding)*, tag = $tag)] pub $field: $ty,)*
        }
    )*};
}

messages! {
    ModuleWithConfig {
        module: Module = 1 (message, required);
        config: ModuleConfig = 2 (message, required);
    }

    ModuleConfig {
        replica_count: i64 = 4 (int64);
        num_partitions: i64 = 5 (int64);
    }

    Module {
        name: String = 1 (string);
        computations: Vec<Computation> = 3 (message, repeated);
        entry_computation_id: i64 = 6 (int64);
        schedule: Option<()> = 7 (message, optional);
        input_output_alias: Option<AliasList> = 8 (message, optional);
        spmd_output_sharding: Option<()> = 12 (message, optional);
        stack_frame_index: Option<StackFrameIndex> = 17 (message, optional);
        buffer_donor: Option<DonorList> = 18 (message, optional);
        frontend_attributes: Option<FrontendAttributes> = 19 (message, optional);
        payloads: Vec<Vec<u8>> = 22 (bytes = "vec", repeated);
    }

    AliasList {
        entries: Vec<Alias> = 1 (message, repeated);
    }

    /// The paths are tuple indices.
    Alias {
        output_path: Vec<i64> = 1 (int64, repeated);
        operand: i64 = 2 (int64);
        operand_path: Vec<i64> = 3 (int64, repeated);
    }

    DonorList {
        entries: Vec<Donor> = 1 (message, repeated);
    }

    Donor {
        parameter: i64 = 1 (int64);
        path: Vec<i64> = 2 (int64, repeated);
    }

    FrontendAttributes {
        map: BTreeMap<String, String> = 1 (btree_map = "string, string");
    }

    /// Its ids count from 1.
    StackFrameIndex {
        file_names: Vec<String> = 1 (string, repeated);
        file_locations: Vec<FileLocation> = 3 (message, repeated);
        stack_frames: Vec<StackFrame> = 4 (message, repeated);
    }

    FileLocation {
        file_name_id: i64 = 1 (int64);
        line: i64 = 3 (int64);
    }

    StackFrame {
        file_location_id: i64 = 1 (int64);
    }

    Computation {
        name: String = 1 (string);
        /// Operands precede their users.
        instructions: Vec<Instruction> = 2 (message, repeated);
        id: i64 = 5 (int64);
        root_id: i64 = 6 (int64);
    }

    Instruction {
        name: String = 1 (string);
        opcode: String = 2 (string);
        shape: Shape = 3 (message, required);
        metadata: Option<Box<Metadata>> = 7 (message, optional, boxed);
        literal: Option<Box<Literal>> = 8 (message, optional, boxed);
        parameter_number: i64 = 9 (int64);
        tuple_index: i64 = 13 (int64);
        dimensions: Vec<i64> = 14 (int64, repeated);
        window: Window = 15 (message, required);
        convolution_axes: Option<Box<ConvolutionAxes>> = 16 (message, optional, boxed);
        slice_dimensions: Vec<SliceDimension> = 17 (message, repeated);
        exponent_bits: i64 = 18 (int64);
        mantissa_bits: i64 = 19 (int64);
        dynamic_slice_sizes: Vec<i64> = 20 (int64, repeated);
        padding_config: PaddingConfig = 21 (message, required);
        distribution: i64 = 23 (int64);
        epsilon: f32 = 24 (float);
        feature_index: i64 = 25 (int64);
        channel_id: i64 = 26 (int64);
        custom_call_target: String = 28 (string);
        dot_axes: Option<Box<DotAxes>> = 30 (message, optional, boxed);
        fft_type: i64 = 31 (int64);
        fft_length: Vec<i64> = 32 (int64, repeated);
        gather_axes: Option<Box<IndexAxes>> = 33 (message, optional, boxed);
        gather_slice_sizes: Vec<i64> = 34 (int64, repeated);
        id: i64 = 35 (int64);
        operand_ids: Vec<i64> = 36 (int64, repeated);
        called_computation_ids: Vec<i64> = 38 (int64, repeated);
        sharding: Option<Box<Sharding>> = 40 (message, optional, boxed);
        backend_config: Vec<u8> = 43 (bytes = "vec");
        is_host_transfer: bool = 47 (bool);
        scatter_axes: Option<Box<IndexAxes>> = 48 (message, optional, boxed);
        replica_groups: Vec<IdList> = 49 (message, repeated);
        feature_group_count: i64 = 50 (int64);
        precision_config: PrecisionConfig = 51 (message, required);
        source_target_pairs: Vec<SourceTarget> = 52 (message, repeated);
        constrain_layout: bool = 56 (bool);
        operand_shapes_with_layout: Vec<Shape> = 57 (message, repeated);
        batch_group_count: i64 = 58 (int64);
        triangular_solve_options: TriangularSolveOptions = 59 (message, required);
        cholesky_options: CholeskyOptions = 62 (message, required);
        comparison_direction: String = 63 (string);
        custom_call_has_side_effect: bool = 65 (bool);
        frontend_attributes: Option<FrontendAttributes> = 68 (message, optional);
        unique_indices: bool = 69 (bool);
        rng_algorithm: i64 = 70 (int64);
        use_global_device_ids: bool = 71 (bool);
        comparison_type: String = 72 (string);
        output_operand_aliasing: Vec<Alias> = 74 (message, repeated);
        custom_call_api_version: i64 = 77 (int64);
        k: i64 = 81 (int64);
        largest: bool = 85 (bool);
        device_list: Option<Box<DeviceList>> = 87 (message, optional, boxed);
        iota_groups: Option<Box<IotaGroups>> = 92 (message, optional, boxed);
        mesh_groups: Option<Box<MeshGroups>> = 93 (message, optional, boxed);
        is_reverse: bool = 94 (bool);
        num_carries: i64 = 95 (int64);
        backend_config_payload: Option<Box<Payload>> = 99 (message, optional, boxed);
        comparison_order: String = 102 (string);
        /// The position in the text, from 1.
        line: u64 = 1000 (uint64);
        column: u64 = 1001 (uint64);
    }

    /// The bytes themselves, or an index into the module's `payloads`.
    Payload {
        value: Vec<u8> = 1 (bytes = "vec");
        id: Option<i64> = 2 (int64, optional);
    }

    Metadata {
        op_name: String = 2 (string);
        source_file: String = 3 (string);
        source_line: i64 = 4 (int64);
        stack_frame_id: i64 = 15 (int64);
    }

    Shape {
        element_type: i64 = 2 (int64);
        dimensions: Vec<i64> = 3 (int64, repeated);
        tuple_shapes: Vec<Shape> = 4 (message, repeated);
        layout: Option<Layout> = 5 (message, optional);
        is_dynamic_dimension: Vec<bool> = 6 (bool, repeated);
    }

    Layout {
        minor_to_major: Vec<i64> = 1 (int64, repeated);
        tiles: Vec<()> = 6 (message, repeated);
    }

    /// One list holds the elements, in the order of the shape's layout. The encoding of a packed list of booleans or
    /// floats is their little-endian bytes, so those are declared as bytes too.
    Literal {
        shape: Shape = 1 (message, required);
        tuple_literals: Vec<Literal> = 10 (message, repeated);
        s32s: Vec<i64> = 4 (int64, repeated);
        s64s: Vec<i64> = 5 (int64, repeated);
        u32s: Vec<i64> = 6 (int64, repeated);
        u64s: Vec<i64> = 7 (int64, repeated);
        preds: Vec<u8> = 2 (bytes = "vec");
        u8s: Vec<u8> = 3 (bytes = "vec");
        f32s: Vec<u8> = 8 (bytes = "vec");
        f64s: Vec<u8> = 9 (bytes = "vec");
        f16s: Vec<u8> = 11 (bytes = "vec");
        c64s: Vec<u8> = 12 (bytes = "vec");
        bf16s: Vec<u8> = 13 (bytes = "vec");
        s8s: Vec<u8> = 15 (bytes = "vec");
        u16s: Vec<u8> = 16 (bytes = "vec");
        s16s: Vec<u8> = 17 (bytes = "vec");
        c128s: Vec<u8> = 18 (bytes = "vec");
        f8e5m2s: Vec<u8> = 19 (bytes = "vec");
        f8e4m3fns: Vec<u8> = 20 (bytes = "vec");
        s4s: Vec<u8> = 21 (bytes = "vec");
        u4s: Vec<u8> = 22 (bytes = "vec");
        f8e4m3b11fnuzs: Vec<u8> = 23 (bytes = "vec");
        f8e5m2fnuzs: Vec<u8> = 24 (bytes = "vec");
        f8e4m3fnuzs: Vec<u8> = 25 (bytes = "vec");
        s2s: Vec<u8> = 26 (bytes = "vec");
        u2s: Vec<u8> = 27 (bytes = "vec");
        f8e4m3s: Vec<u8> = 28 (bytes = "vec");
        f8e3m4s: Vec<u8> = 29 (bytes = "vec");
        f4e2m1fns: Vec<u8> = 32 (bytes = "vec");
        f8e8m0fnus: Vec<u8> = 33 (bytes = "vec");
        f6e3m2fns: Vec<u8> = 35 (bytes = "vec");
        f6e2m3fns: Vec<u8> = 36 (bytes = "vec");
        /// The little-endian elements of any type, or one of them for a splat.
        raw_bytes: Vec<u8> = 1000 (bytes = "vec");
    }

    Window {
        dimensions: Vec<WindowDimension> = 1 (message, repeated);
    }

    WindowDimension {
        size: i64 = 1 (int64);
        stride: i64 = 2 (int64);
        padding_low: i64 = 3 (int64);
        padding_high: i64 = 4 (int64);
        window_dilation: i64 = 5 (int64);
        base_dilation: i64 = 6 (int64);
        window_reversal: bool = 7 (bool);
    }

    ConvolutionAxes {
        kernel_input_feature: i64 = 3 (int64);
        kernel_output_feature: i64 = 4 (int64);
        kernel_spatial: Vec<i64> = 6 (int64, repeated);
        input_batch: i64 = 7 (int64);
        input_feature: i64 = 8 (int64);
        output_batch: i64 = 9 (int64);
        output_feature: i64 = 10 (int64);
        input_spatial: Vec<i64> = 11 (int64, repeated);
        output_spatial: Vec<i64> = 12 (int64, repeated);
    }

    SliceDimension {
        start: i64 = 1 (int64);
        limit: i64 = 2 (int64);
        stride: i64 = 3 (int64);
    }

    PaddingConfig {
        dimensions: Vec<PaddingDimension> = 1 (message, repeated);
    }

    PaddingDimension {
        low: i64 = 1 (int64);
        high: i64 = 2 (int64);
        interior: i64 = 3 (int64);
    }

    DotAxes {
        lhs_contracting: Vec<i64> = 1 (int64, repeated);
        rhs_contracting: Vec<i64> = 2 (int64, repeated);
        lhs_batch: Vec<i64> = 3 (int64, repeated);
        rhs_batch: Vec<i64> = 4 (int64, repeated);
    }

    /// `GatherDimensionNumbers` and `ScatterDimensionNumbers`, whose fields correspond.
    IndexAxes {
        window_axes: Vec<i64> = 1 (int64, repeated);
        collapsed_axes: Vec<i64> = 2 (int64, repeated);
        indexed_axes: Vec<i64> = 3 (int64, repeated);
        index_vector_axis: i64 = 4 (int64);
        array_batch_axes: Vec<i64> = 5 (int64, repeated);
        index_batch_axes: Vec<i64> = 6 (int64, repeated);
    }

    PrecisionConfig {
        operand_precision: Vec<i64> = 1 (int64, repeated);
        algorithm: i64 = 2 (int64);
    }

    TriangularSolveOptions {
        left_side: bool = 1 (bool);
        lower: bool = 2 (bool);
        unit_diagonal: bool = 3 (bool);
        transpose_a: i64 = 4 (int64);
    }

    CholeskyOptions {
        lower: bool = 1 (bool);
    }

    Sharding {
        kind: i64 = 1 (int64);
        tile_counts: Vec<i64> = 3 (int64, repeated);
        devices: Vec<i64> = 4 (int64, repeated);
        tuple_shardings: Vec<Sharding> = 5 (message, repeated);
        replicate_on_last_tile_dim: bool = 6 (bool);
        last_tile_dims: Vec<i64> = 8 (int64, repeated);
        iota_reshape_dims: Vec<i64> = 9 (int64, repeated);
        iota_transpose_perm: Vec<i64> = 10 (int64, repeated);
        named_sharding: Option<()> = 14 (message, optional);
        /// The sharding of one array as XLA prints it, in place of the other fields.
        text: String = 1000 (string);
    }

    IdList {
        ids: Vec<i64> = 1 (int64, repeated);
    }

    SourceTarget {
        source: i64 = 1 (int64);
        target: i64 = 2 (int64);
    }

    DeviceList {
        replica_groups: Vec<IdList> = 1 (message, repeated);
        /// Where older versions of XLA put [`Instruction::iota_groups`].
        iota_groups: Option<Box<IotaGroups>> = 2 (message, optional, boxed);
    }

    /// The ids from 0, reshaped, transposed, and divided into groups.
    IotaGroups {
        group_size: i64 = 2 (int64);
        reshape_dims: Vec<i64> = 3 (int64, repeated);
        transpose_perm: Vec<i64> = 4 (int64, repeated);
    }

    /// The devices that differ only along `axes` form a group.
    MeshGroups {
        mesh: Mesh = 1 (message, required);
        axes: Vec<AxisReference> = 2 (message, repeated);
    }

    Mesh {
        axes: Vec<MeshAxis> = 1 (message, repeated);
        device_ids: Vec<i64> = 2 (int64, repeated);
        iota_transform: Option<IotaTransform> = 3 (message, optional);
    }

    MeshAxis {
        size: i64 = 2 (int64);
    }

    IotaTransform {
        reshape_dims: Vec<i64> = 1 (int64, repeated);
        transpose_perm: Vec<i64> = 2 (int64, repeated);
    }

    AxisReference {
        axis_index: i64 = 1 (int64);
        sub_axis: Option<SubAxis> = 2 (message, optional);
    }

    SubAxis {
        pre_size: i64 = 1 (int64);
        size: i64 = 2 (int64);
    }
}

// The cases of enumerations, in the order of their codes, with StableHLO's names.
pub const FFT_TYPES: &[&str] = &["FFT", "IFFT", "RFFT", "IRFFT"];
pub const DISTRIBUTIONS: &[&str] = &["INVALID", "UNIFORM", "NORMAL"];
pub const RNG_ALGORITHMS: &[&str] = &["DEFAULT", "THREE_FRY", "PHILOX"];
pub const TRANSPOSITIONS: &[&str] = &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"];
pub const PRECISIONS: &[&str] = &["DEFAULT", "HIGH", "HIGHEST"];

/// The dot algorithms in the order of their codes. A name gives the operand types, the accumulator type, and the
/// number of passes if there are several.
pub const DOT_ALGORITHMS: &[&str] = &[
    "unset",
    "dot_any_f8_any_f8_f32",
    "dot_any_f8_any_f8_f32_fast_accum",
    "dot_f16_f16_f16",
    "dot_f16_f16_f32",
    "dot_bf16_bf16_bf16",
    "dot_bf16_bf16_f32",
    "dot_bf16_bf16_f32_x3",
    "dot_bf16_bf16_f32_x6",
    "dot_tf32_tf32_f32",
    "dot_tf32_tf32_f32_x3",
    "dot_f32_f32_f32",
    "dot_f64_f64_f64",
    "dot_bf16_bf16_f32_x9",
];

impl Literal {
    /// The elements, if they are in a list of bytes.
    pub fn get_bytes(&self) -> &[u8] {
        macro_rules! find_nonempty {
            ($($field:ident)*) => { [$(&self.$field),*].into_iter().find(|list| !list.is_empty()) };
        }
        let list = find_nonempty!(
            raw_bytes preds u8s f32s f64s f16s c64s bf16s s8s u16s s16s c128s f8e5m2s f8e4m3fns s4s u4s f8e4m3b11fnuzs
            f8e5m2fnuzs f8e4m3fnuzs s2s u2s f8e4m3s f8e3m4s f4e2m1fns f8e8m0fnus f6e3m2fns f6e2m3fns
        );
        list.map_or(&[], Vec::as_slice)
    }

    /// The elements, if they are integers of 32 or 64 bits.
    pub fn iter_integers(&self) -> impl Iterator<Item = i64> {
        [&self.s32s, &self.s64s, &self.u32s, &self.u64s].into_iter().flatten().copied()
    }
}

pub fn find_attribute<'a>(attributes: &'a Option<FrontendAttributes>, name: &str) -> Option<&'a str> {
    attributes.as_ref()?.map.get(name).map(String::as_str)
}
