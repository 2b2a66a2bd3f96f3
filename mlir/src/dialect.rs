//! The dialects, one for each feature, and their passes.
//!
//! Functions that name a large part of MLIR are `#[inline]`, here and elsewhere in the crate. So only a program that
//! calls one refers to that part, and has it linked.

/// A dialect to load into a [`Context`](crate::Context).
#[derive(Clone, Copy, Debug)]
pub struct Dialect(pub(crate) mlir_sys::MlirDialectHandle);

macro_rules! dialects {
    ($($feature:literal $name:ident $handle:ident $($passes:ident)?;)*) => {
        impl Dialect {
            $(
                #[doc = concat!("The dialect of the feature `", $feature, "`.")]
                #[cfg(feature = $feature)]
                #[inline]
                pub fn $name() -> Self {
                    // SAFETY: the function returns the address of a static.
                    Self(unsafe { mlir_sys::$handle() })
                }
            )*
        }

        /// Registers the transforms, the conversions and the passes of each enabled dialect.
        ///
        /// # Safety
        /// No other thread uses MLIR's registry of passes meanwhile.
        #[inline]
        pub(crate) unsafe fn register_passes() {
            // SAFETY: the caller guarantees that no other thread uses the pass registry. Registration is idempotent.
            unsafe {
                mlir_sys::mlirRegisterTransformsPasses();
                mlir_sys::mlirRegisterConversionPasses();
                #[cfg(feature = "all")]
                mlir_sys::mlirRegisterAllPasses();
                $($(
                    #[cfg(all(feature = $feature, not(feature = "all")))]
                    mlir_sys::$passes();
                )?)*
            }
        }
    };
}

dialects! {
    "amdgpu" amdgpu mlirGetDialectHandle__amdgpu__ mlirRegisterAMDGPUPasses;
    "arith" arith mlirGetDialectHandle__arith__ mlirRegisterArithPasses;
    "async" r#async mlirGetDialectHandle__async__ mlirRegisterAsyncPasses;
    "cf" cf mlirGetDialectHandle__cf__;
    "emitc" emitc mlirGetDialectHandle__emitc__ mlirRegisterEmitCPasses;
    "func" func mlirGetDialectHandle__func__ mlirRegisterFuncPasses;
    "gpu" gpu mlirGetDialectHandle__gpu__ mlirRegisterGPUPasses;
    "index" index mlirGetDialectHandle__index__;
    "linalg" linalg mlirGetDialectHandle__linalg__ mlirRegisterLinalgPasses;
    "llvm" llvm mlirGetDialectHandle__llvm__ mlirRegisterLLVMPasses;
    "math" math mlirGetDialectHandle__math__ mlirRegisterMathPasses;
    "memref" memref mlirGetDialectHandle__memref__ mlirRegisterMemRefPasses;
    "ml-program" ml_program mlirGetDialectHandle__ml_program__ mlirRegisterMLProgramPasses;
    "nvgpu" nvgpu mlirGetDialectHandle__nvgpu__ mlirRegisterNVGPUPasses;
    "nvvm" nvvm mlirGetDialectHandle__nvvm__;
    "pdl" pdl mlirGetDialectHandle__pdl__;
    "quant" quant mlirGetDialectHandle__quant__;
    "rocdl" rocdl mlirGetDialectHandle__rocdl__;
    "scf" scf mlirGetDialectHandle__scf__ mlirRegisterSCFPasses;
    "shape" shape mlirGetDialectHandle__shape__ mlirRegisterShapePasses;
    "smt" smt mlirGetDialectHandle__smt__;
    "sparse-tensor" sparse_tensor mlirGetDialectHandle__sparse_tensor__ mlirRegisterSparseTensorPasses;
    "spirv" spirv mlirGetDialectHandle__spirv__ mlirRegisterSPIRVPasses;
    "tensor" tensor mlirGetDialectHandle__tensor__ mlirRegisterTensorPasses;
    "tosa" tosa mlirGetDialectHandle__tosa__ mlirRegisterTosaPasses;
    "transform" transform mlirGetDialectHandle__transform__ mlirRegisterTransformPasses;
    "vector" vector mlirGetDialectHandle__vector__ mlirRegisterVectorPasses;
}
