//! Keeps memory busy while a kernel computes.

use super::LINE;

/// Runs ahead of a kernel, which tells it of each cache line that it reads.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub address: *const u8,
    pub step: usize,
}

impl Prefetch {
    /// The kernel rounds each item up to whole lines. If it reads them in several `passes`, the
    /// requests are spread over all of those.
    #[inline(always)]
    pub fn new<T>(items: *const T, passes: usize) -> Self {
        let requests = size_of::<T>().div_ceil(LINE) * passes;
        Self { address: items.cast(), step: size_of::<T>().div_ceil(requests) }
    }

    /// Asks for the same line again and again, which costs nothing.
    #[inline(always)]
    pub fn still(address: *const u8) -> Self {
        Self { address, step: 0 }
    }

    #[inline(always)]
    pub fn line(&mut self) {
        // SAFETY: a prefetch is a hint, and any address will do. As an intrinsic, the compiler
        // would gather those of an unrolled loop into one burst.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetcht0 [{}]", in(reg) self.address, options(nostack, preserves_flags, readonly));
        }
        // SAFETY: the same.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) self.address, options(nostack, preserves_flags, readonly));
        }
        self.address = self.address.wrapping_add(self.step);
    }

    #[inline(always)]
    pub fn two_lines(&mut self) {
        self.line();
        self.line();
    }
}
