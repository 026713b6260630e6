//! Gets the PTX out of what `cuModuleLoadData` is given.

use std::ffi::CStr;

use crate::fault::{Result, bail};

/// `-lineinfo` makes NVRTC keep the PTX in this section of a cubin, with a NUL after each line.
const SECTION: &CStr = c".nv_debug_ptx_txt";

pub(crate) struct Image {
    pub ptx: String,
    /// Whether it came as machine code, which fits fewer GPUs than PTX does.
    pub is_cubin: bool,
}

impl Image {
    /// # Safety
    /// `start` points to a whole 64-bit ELF file, or to text that ends in NUL. The API gives no length.
    pub(crate) unsafe fn read(start: *const u8) -> Result<Self> {
        // SAFETY: every offset comes from the file's own headers.
        let bytes = |offset: usize, len: usize| unsafe { std::slice::from_raw_parts(start.add(offset), len) };
        // SAFETY: both an ELF header and a section's name hold a NUL.
        let string = |offset: usize| unsafe { CStr::from_ptr(start.add(offset).cast()) };
        if !string(0).to_bytes().starts_with(b"\x7fELF") {
            return Ok(Self { ptx: string(0).to_string_lossy().into(), is_cubin: false });
        }

        let field =
            |offset, len| bytes(offset, len).iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte));
        let header = |index: usize| field(0x28, 8) + index * field(0x3a, 2);
        let names = field(header(field(0x3e, 2)) + 0x18, 8);
        let Some(section) = (0..field(0x3c, 2)).map(header).find(|&at| string(names + field(at, 4)) == SECTION) else {
            bail!(InvalidImage, "the cubin holds no PTX; compile it with -lineinfo");
        };
        let text = bytes(field(section + 0x18, 8), field(section + 0x20, 8));
        Ok(Self { ptx: String::from_utf8_lossy(text).replace('\0', "\n"), is_cubin: true })
    }
}
