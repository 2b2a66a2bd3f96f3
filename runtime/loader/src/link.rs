//! Loads an object file into executable memory: its sections, then a stub for each library function that it calls.

use object::read::elf::ElfFile64;
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind,
    elf,
};
use rustc_hash::FxHashMap;

use crate::executable::ExecutableMemory;
use crate::{ENTRY_SYMBOL, Error, libcalls};

/// A compiled function: the pointers to its arguments, and the start and the end of its range.
pub type EntryPoint = unsafe extern "C" fn(*const *mut u8, i64, i64);

/// Machine code, which is freed when this is dropped.
pub struct MachineCode {
    memory: ExecutableMemory,
    entry: usize,
    object: Box<[u8]>,
}

impl MachineCode {
    /// Links an ELF object for this architecture into executable memory.
    pub fn load(object: &[u8]) -> Result<Self, Error> {
        let (image, entry) = link_object(object)?;
        Ok(Self { memory: ExecutableMemory::new(&image)?, entry, object: object.into() })
    }

    /// The object file, which holds no address of this process.
    pub fn object(&self) -> &[u8] {
        &self.object
    }

    /// The function, which may be called only on this thread, and while `self` lives.
    #[inline]
    pub fn get_entry_point(&self) -> EntryPoint {
        // SAFETY: a function of this signature was linked at offset `entry`.
        unsafe { std::mem::transmute::<*const u8, EntryPoint>(self.memory.acquire_code().add(self.entry)) }
    }

    /// The memory that the code holds.
    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }
}

const STUB_BYTES: usize = 16;

/// Returns an image that runs at any page-aligned address, and the offset of the function in it.
pub fn link_object(object: &[u8]) -> Result<(Vec<u8>, usize), Error> {
    let file = ElfFile64::<LittleEndian>::parse(object)?;
    let list_loaded_sections =
        || file.sections().filter(|section| matches!(section.kind(), SectionKind::Text | SectionKind::ReadOnlyData));
    let mut image = Vec::new();
    let mut append = |bytes: &[u8], align: usize| {
        image.resize(image.len().next_multiple_of(align.max(1)), 0);
        image.extend_from_slice(bytes);
        image.len() - bytes.len()
    };

    let mut sections = FxHashMap::default();
    for section in list_loaded_sections() {
        sections.insert(section.index(), append(section.data()?, section.align() as usize));
    }
    let mut symbols = FxHashMap::default();
    for symbol in file.symbols() {
        if let Some(start) = symbol.section_index().and_then(|section| sections.get(&section)) {
            symbols.insert(symbol.index(), start + symbol.address() as usize);
        } else if symbol.is_undefined() {
            let name = symbol.name()?;
            let address =
                libcalls::resolve_libcall(name).ok_or_else(|| Error::Link(format!("`{name}` is undefined")))?;
            symbols.insert(symbol.index(), append(&encode_stub(file.architecture(), address), STUB_BYTES));
        }
    }

    for section in list_loaded_sections() {
        for (offset, relocation) in section.relocations() {
            let unsupported_relocation = || Error::Link(format!("unexpected {relocation:?}"));
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err(unsupported_relocation());
            };
            let target = *symbols.get(&symbol).ok_or_else(unsupported_relocation)? as i64 + relocation.addend();
            let location = sections[&section.index()] + offset as usize;
            let field = compute_relocation(file.architecture(), r_type, location as i64, target)
                .ok_or_else(unsupported_relocation)?;
            image[location..].iter_mut().zip(field.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
        }
    }
    let entry = file.symbol_by_name(ENTRY_SYMBOL).and_then(|symbol| symbols.get(&symbol.index()));
    Ok((image, *entry.ok_or_else(|| Error::Link(format!("the symbol `{ENTRY_SYMBOL}` is missing")))?))
}

/// A jump to an address that may be too far for a call to reach.
fn encode_stub(architecture: Architecture, address: usize) -> Vec<u8> {
    let jump: [u8; 8] = match architecture {
        // ldr x16, .+8; br x16
        Architecture::Aarch64 => [0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6],
        // jmp *2(%rip); ud2
        _ => [0xff, 0x25, 0x02, 0x00, 0x00, 0x00, 0x0f, 0x0b],
    };
    [jump, (address as u64).to_le_bytes()].concat()
}

/// The bits to set in the word at `location` so that it refers to `target`.
fn compute_relocation(
    architecture: Architecture,
    kind: elf::RelocationType,
    location: i64,
    target: i64,
) -> Option<u32> {
    let displacement = (target - location) as u32;
    let encode_page_offset = |shift: u32| (target as u32 & 0xfff) >> shift << 10;
    Some(match (architecture, kind) {
        (Architecture::X86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32) => displacement,
        (Architecture::Aarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => (displacement >> 2) & 0x3ff_ffff,
        (Architecture::Aarch64, elf::R_AARCH64_ADR_PREL_PG_HI21) => {
            let pages = ((target >> 12) - (location >> 12)) as u32;
            ((pages & 3) << 29) | (((pages >> 2) & 0x7_ffff) << 5)
        }
        (Architecture::Aarch64, elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC) => {
            encode_page_offset(0)
        }
        (Architecture::Aarch64, elf::R_AARCH64_LDST16_ABS_LO12_NC) => encode_page_offset(1),
        (Architecture::Aarch64, elf::R_AARCH64_LDST32_ABS_LO12_NC) => encode_page_offset(2),
        (Architecture::Aarch64, elf::R_AARCH64_LDST64_ABS_LO12_NC) => encode_page_offset(3),
        (Architecture::Aarch64, elf::R_AARCH64_LDST128_ABS_LO12_NC) => encode_page_offset(4),
        _ => return None,
    })
}
