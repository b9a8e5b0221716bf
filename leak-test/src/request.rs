//! Requests to the engine: `nop`s that it recognises. `docs/harness.md` defines them.

pub const CLASSIFY: u32 = 1;
pub const DECLASSIFY: u32 = 2;
pub const ASSUME: u32 = 3;
pub const OBSERVE: u32 = 4;
#[cfg(feature = "std")]
pub const DECLARE: u32 = 5;
#[cfg(feature = "std")]
pub const START: u32 = 6;
#[cfg(feature = "std")]
pub const PANIC: u32 = 7;

/// Whether the engine can run code that is built for this target.
pub const CHECKABLE: bool = cfg!(all(target_arch = "x86_64", target_os = "linux", not(miri)));

/// Sends a request, with arguments in the named registers. The compiler must assume that it
/// reads and writes all memory whose address has escaped.
macro_rules! request {
    ($code:expr, $($register:tt = $value:expr),+) => {{
        #[cfg(all(target_arch = "x86_64", target_os = "linux", not(miri)))]
        // SAFETY: a `nop` accesses nothing. The engine writes only to declared arguments.
        unsafe {
            core::arch::asm!(
                "nop dword ptr [rax + {code}]",
                code = const 0x4c4b_0000 + $code,
                $(in($register) $value,)+
                options(nostack, preserves_flags),
            );
        }
        #[cfg(not(all(target_arch = "x86_64", target_os = "linux", not(miri))))]
        let _ = ($code, $($value),+);
    }};
}
pub(crate) use request;
