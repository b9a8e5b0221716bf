//! Turns a fault in generated code into a return to Rust.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Once;

use super::{ALL_BYTES, Context, THUNKS};
use crate::ir::Fault;
use crate::memory::{Plane, WINDOW};

const SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
const SIGNAL_STACK_BYTES: usize = 64 << 10;

thread_local! {
    /// The mapping whose code this thread is running.
    static RUNNING: Cell<*mut u8> = const { Cell::new(std::ptr::null_mut()) };
    static SIGNAL_STACK: SignalStack = SignalStack::new();
}

/// Generated code runs on the guest's stack, which may be the very thing that overflowed.
struct SignalStack(#[expect(dead_code, reason = "the kernel uses it")] Vec<u8>);

impl SignalStack {
    fn new() -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            SIGNALS
                .into_iter()
                .for_each(|signal| set_action(signal, on_fault as *const () as usize))
        });
        let mut stack = Vec::<u8>::with_capacity(SIGNAL_STACK_BYTES);
        Self::set(libc::stack_t {
            ss_sp: stack.as_mut_ptr().cast(),
            ss_flags: 0,
            ss_size: SIGNAL_STACK_BYTES,
        });
        Self(stack)
    }

    fn set(stack: libc::stack_t) {
        // SAFETY: the memory is kept until `drop` has disabled it.
        unsafe { libc::sigaltstack(&raw const stack, std::ptr::null_mut()) };
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        Self::set(libc::stack_t {
            ss_sp: std::ptr::null_mut(),
            ss_flags: libc::SS_DISABLE,
            ss_size: 0,
        });
    }
}

fn set_action(signal: i32, handler: usize) {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the form that `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(signal, &raw const action, std::ptr::null_mut());
    }
}

extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, state: *mut c_void) {
    let base = RUNNING.get();
    // SAFETY: the kernel passes valid pointers. While `RUNNING` is set, Rust holds no reference that it
    // will use before the generated code returns.
    unsafe {
        let rip =
            &mut (*state.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize];
        if base.is_null()
            || !(THUNKS..ALL_BYTES).contains(&(*rip as usize).wrapping_sub(base.addr()))
        {
            // Not the guest's fault: let it end the process.
            set_action(signal, libc::SIG_DFL);
            libc::raise(signal);
            return;
        }
        let context = base.cast::<Context>();
        (*context).signal = (signal, (*info).si_addr().addr() as u64, *rip as u64);
        *rip = (*context).leave as i64;
    }
}

/// Runs code in the mapping at `base`, whose context then holds any signal that the code raised.
#[inline(always)]
pub(super) fn guarded(base: *mut u8, run: impl FnOnce()) {
    SIGNAL_STACK.with(|_| ());
    RUNNING.set(base);
    run();
    RUNNING.set(std::ptr::null_mut());
}

pub(super) fn describe(signal: i32, address: u64) -> Fault {
    match signal {
        libc::SIGFPE => Fault::Divide,
        libc::SIGILL => Fault::Illegal,
        _ => {
            // Colours are touched first, so that is where a bad address shows.
            let within = |plane: Plane| {
                address.checked_sub(plane.offset()).filter(|offset| *offset < WINDOW)
            };
            Fault::Access(Plane::ALL.into_iter().find_map(within).unwrap_or(address))
        }
    }
}
