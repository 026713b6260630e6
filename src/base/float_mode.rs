//! Holds the processor to IEEE 754's default mode: round to nearest, keep subnormals, and trap nothing.
//!
//! Each thread has its own mode, which it inherits from the thread that started it. Any library can change it, and one
//! that was built with `-ffast-math` does so as it loads.

use std::hint::black_box;

/// Sets the standard mode on this thread. Dropping the result restores the caller's mode, whatever ran in between.
#[inline]
pub(crate) fn standard() -> impl Sized {
    struct Restore(u64);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            switch_to(self.0);
        }
    }

    Restore(switch_to(register::STANDARD))
}

/// Converts a float in the standard mode. In another, a subnormal could become 0.
pub(crate) fn widened(value: impl Into<f64>) -> f64 {
    let _mode = standard();
    // The compiler assumes one mode, and would otherwise be free to move the conversion past the switches.
    black_box(black_box(value).into())
}

/// Sets the mode, and returns the one before. Reading the register is cheap, and writing it is not.
#[inline]
fn switch_to(mode: u64) -> u64 {
    let before = register::read();
    if before & register::MODE != mode {
        register::write(before & !register::MODE | mode);
    }
    before & register::MODE
}

/// SSE's MXCSR. Its low 6 bits are flags that arithmetic raises.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub(super) const MODE: u64 = 0xffc0;
    pub(super) const STANDARD: u64 = 0x1f80;

    #[inline]
    pub(super) fn read() -> u64 {
        let mut value = 0u32;
        // SAFETY: it writes 4 bytes to `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        value.into()
    }

    pub(super) fn write(value: u64) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(value as u32), options(nostack)) };
    }
}

/// ARM's FPCR, which holds nothing but the mode.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub(super) const MODE: u64 = u64::MAX;
    pub(super) const STANDARD: u64 = 0;

    #[inline]
    pub(super) fn read() -> u64 {
        let value;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) value, options(nostack, preserves_flags)) };
        value
    }

    pub(super) fn write(value: u64) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("msr fpcr, {}", in(reg) value, options(nostack)) };
    }
}

/// On other processors the mode is left alone.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub(super) const MODE: u64 = 0;
    pub(super) const STANDARD: u64 = 0;

    pub(super) fn read() -> u64 {
        0
    }

    pub(super) fn write(_: u64) {}
}
