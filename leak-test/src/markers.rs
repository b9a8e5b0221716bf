//! What code says about its secrets.

use core::hint::black_box;

use crate::owned;
use crate::request::{ASSUME, CHECKABLE, CLASSIFY, DECLASSIFY, OBSERVE, request};

/// Makes a slice secret, in place.
#[inline(always)]
pub fn classify<T: Copy>(values: &mut [T]) {
    let length = size_of_val(values);
    request!(CLASSIFY, "rdi" = values.as_mut_ptr(), "rsi" = length);
}

/// Makes the returned copy public. Other copies stay secret.
///
/// The contents of a `Vec`, `Box` or `String` become public too, also where these are nested in
/// each other, in arrays, or in one `Option` or `Result`. What a reference points to does not,
/// nor what the fields of a tuple or struct own: declassify those one by one.
#[inline(always)]
#[must_use = "only the returned copy is public"]
pub fn declassify<T>(mut value: T) -> T {
    request!(DECLASSIFY, "rdi" = &raw mut value, "rsi" = size_of::<T>());
    if const { CHECKABLE && core::mem::needs_drop::<T>() } {
        owned::each_block(&value, |address, length| {
            request!(DECLASSIFY, "rdi" = address, "rsi" = length);
        });
    }
    value
}

/// Discards the inputs for which `condition` is false. This is no leak.
///
/// Join conditions with `&` or call it twice: `&&` may compile to a branch, which is observed.
#[inline(always)]
pub fn assume(condition: bool) {
    request!(ASSUME, "rdi" = usize::from(condition));
}

/// Limits observation to the closure, and returns its value. Secrets are still tracked outside it.
#[inline(always)]
pub fn observe<R, F: FnOnce() -> R>(region: F) -> R {
    // Through an opaque pointer, so that the optimiser moves no work in or out.
    let call = black_box(observed::<R, F> as fn(F) -> R);
    request!(OBSERVE, "rdi" = call as *const ());
    call(region)
}

#[inline(never)]
fn observed<R, F: FnOnce() -> R>(region: F) -> R {
    // Equal functions are merged, and a finding would then name another closure's lines.
    #[cfg(all(target_arch = "x86_64", target_os = "linux", not(miri)))]
    // SAFETY: it has no instruction.
    unsafe {
        core::arch::asm!(
            "/* {} */",
            in(reg) core::any::type_name::<F>().as_ptr().addr(),
            options(nomem, nostack, preserves_flags),
        );
    }
    region()
}
