//! Loads the object file of one kernel, whether LLVM has just made it or an executable stored it.

mod executable;
mod libcalls;
mod link;

pub use libcalls::get_slow_path_symbol;
pub use link::{EntryPoint, MachineCode, link_object};

/// The symbol of the function that an object file defines.
pub const ENTRY_SYMBOL: &str = "kernel";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the object file: {0}")]
    Object(#[from] object::Error),
    #[error("cannot link generated code: {0}")]
    Link(String),
    #[error("cannot map executable memory: {0}")]
    Memory(#[from] std::io::Error),
}

/// The architecture, and the feature bits of this processor that LLVM may use. Stored code runs only where these are equal.
pub fn describe_host_features() -> String {
    format!("{} {:x?}", std::env::consts::ARCH, read_feature_words())
}

#[cfg(target_arch = "x86_64")]
fn read_feature_words() -> [u32; 7] {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    /// The instruction set extensions in EDX of leaf 7. Its other bits describe mitigations, and vary with microcode.
    const LEAF_7_EDX_EXTENSIONS: u32 = 0x03c0_010c;
    let (basic, extended) = (__cpuid(1), __cpuid(0x8000_0001));
    let has_leaf_7 = __cpuid(0).eax >= 7;
    let [first, second] = [0, 1].map(|subleaf| has_leaf_7.then(|| __cpuid_count(7, subleaf)));
    let [ebx, ecx, edx] = first.map_or([0; 3], |leaf| [leaf.ebx, leaf.ecx, leaf.edx & LEAF_7_EDX_EXTENSIONS]);
    let [eax, second_edx] = second.map_or([0; 2], |leaf| [leaf.eax, leaf.edx]);
    [basic.ecx, extended.ecx, ebx, ecx, edx, eax, second_edx]
}

/// Code for Arm uses no optional feature.
#[cfg(not(target_arch = "x86_64"))]
fn read_feature_words() -> [u32; 0] {
    []
}
