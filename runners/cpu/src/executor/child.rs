//! The process that runs programs. It is a fork, perhaps of a process with threads, so it makes only
//! system calls: it never allocates, locks or returns.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::mem::{offset_of, transmute, zeroed};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use leak_machine::assembly::Input;
use leak_machine::assembly::layout::USED;

use super::harness::{FRAME, Frame, HARNESS, MARKS, TEXT_SIZE};
use super::{MAX_WIDTH, Shared};
use crate::sandbox::{CODE, DATA, FAULTY, LINE, PAGE, SANDBOX, SANDBOX_SIZE};

/// The child's exit statuses.
pub const CANNOT_START: c_int = 2;
pub const ENDLESS: c_int = 3;
pub const NO_SSBD: c_int = 4;

/// Where the next fault goes on.
static HANDLER: AtomicUsize = AtomicUsize::new(0);
/// The faults of this run.
static FAULTS: AtomicU64 = AtomicU64::new(0);
/// The watchdog's ticks during this run.
static TICKS: AtomicU64 = AtomicU64::new(0);

extern "C" fn on_fault(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    const TRAP_FLAG: i64 = 0x100;
    // SAFETY: the kernel passes the interrupted context, and `_exit` is safe in a handler.
    unsafe {
        // One may go to the program's handler, and one to the end. A third is the harness's own.
        if FAULTS.fetch_add(1, Relaxed) == 2 {
            libc::_exit(CANNOT_START);
        }
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        registers[libc::REG_RIP as usize] = HANDLER.swap(HARNESS + MARKS.end, Relaxed) as i64;
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    }
}

extern "C" fn on_tick(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    if TICKS.fetch_add(1, Relaxed) == 1 {
        // SAFETY: `_exit` is safe in a handler.
        unsafe { libc::_exit(ENDLESS) }
    }
}

/// Runs a batch for each byte that arrives on `socket`, and answers with one.
///
/// # Safety
/// Call it only in a new child, with `shared` in a shared mapping that nothing touches during a batch.
pub unsafe fn serve(shared: *mut Shared, socket: c_int, ssbd: bool) -> ! {
    // SAFETY: this process has one thread, and uses nothing of its parent's but `shared`.
    unsafe {
        if libc::dup2(socket, 0) != 0 || !map(shared) || !handle_signals() {
            libc::_exit(CANNOT_START);
        }
        if ssbd && libc::prctl(SET_SPECULATION_CTRL, STORE_BYPASS, SPEC_DISABLE, 0, 0) != 0 {
            libc::_exit(NO_SSBD);
        }
        // Inherited descriptors would hold the parent's locks, and keep its pipes open.
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            (1..1024).for_each(|descriptor| _ = libc::close(descriptor));
        }
        let mut cores: libc::cpu_set_t = zeroed();
        if let Ok(core @ ..1024) = usize::try_from(libc::sched_getcpu()) {
            libc::CPU_SET(core, &mut cores);
            libc::sched_setaffinity(0, size_of_val(&cores), &cores);
        }
        forbid_system_calls();
        let mut byte = 0u8;
        while libc::write(0, (&raw const byte).cast(), 1) == 1
            && libc::read(0, (&raw mut byte).cast(), 1) == 1
        {
            run_batch(shared);
        }
        libc::_exit(0)
    }
}

const SET_SPECULATION_CTRL: c_int = 53;
const STORE_BYPASS: libc::c_ulong = 0;
const SPEC_DISABLE: libc::c_ulong = 4;

/// Puts the code and the sandbox where the model has them, so that both compute the same values.
unsafe fn map(shared: *mut Shared) -> bool {
    let fresh = |address: usize, length: usize, rights: c_int| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: only the parent's model had memory there.
        unsafe { libc::mmap(address as _, length, rights, flags, -1, 0) as usize == address }
    };
    let writable = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: likewise; and this process no longer uses `text` at its old address.
    unsafe {
        let (text, flags) = (&raw mut (*shared).text, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        fresh(SANDBOX - PAGE, SANDBOX_SIZE + 2 * PAGE, libc::PROT_NONE)
            && fresh(SANDBOX, SANDBOX_SIZE, writable)
            && fresh(FRAME, size_of::<Frame>(), writable)
            && libc::mremap(text.cast(), TEXT_SIZE, TEXT_SIZE, flags, CODE) as usize == CODE
            && libc::mprotect(CODE as _, TEXT_SIZE, libc::PROT_READ | libc::PROT_EXEC) == 0
    }
}

unsafe fn handle_signals() -> bool {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    const STACK: usize = 128 << 10;
    // SAFETY: each structure is valid when zero, and the new stack is never unmapped.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let stack = libc::mmap(null_mut(), STACK, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        let handle = |signal, handler: Handler| {
            let mut action: libc::sigaction = zeroed();
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
            libc::sigaction(signal, &action, null_mut()) == 0
        };
        let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
        // It counts this process's own running time, so a loaded machine does not set it off.
        let tick = libc::timeval { tv_sec: 0, tv_usec: 500_000 };
        let watchdog = libc::itimerval { it_interval: tick, it_value: tick };
        let stack = libc::stack_t { ss_sp: stack, ss_flags: 0, ss_size: STACK };
        // An interrupt at the terminal is for the parent, which then ends this process.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::setrlimit(libc::RLIMIT_CORE, &zeroed());
        stack.ss_sp != libc::MAP_FAILED
            && libc::sigaltstack(&stack, null_mut()) == 0
            && faults.into_iter().all(|signal| handle(signal, on_fault))
            && handle(libc::SIGVTALRM, on_tick)
            && libc::sigprocmask(libc::SIG_SETMASK, &zeroed(), null_mut()) == 0
            && libc::setitimer(libc::ITIMER_VIRTUAL, &watchdog, null_mut()) == 0
    }
}

/// Ends the process at any system call from the program's pages. The model has already refused a
/// program that makes one, so nothing is lost where the kernel has no filters.
unsafe fn forbid_system_calls() {
    const POINTER: u32 = offset_of!(libc::seccomp_data, instruction_pointer) as u32;
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, jump) = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_K);
    let mut steps = [
        step(load, POINTER + 4, 0),
        step(jump | libc::BPF_JEQ, 0, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Without this flag, older kernels would switch mitigations on.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the filter outlives the call.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter);
    }
}

/// Puts an input in the sandbox, with zeros around it. The C library's `memcpy` will not do: it branches on
/// its addresses, which tells the predictor which input comes next.
unsafe fn fill(sandbox: *mut u8, image: *const Input) {
    // SAFETY: the three lengths add up to the sandbox's, and the direction flag is clear.
    unsafe {
        asm!(
            "mov ecx, {below}",
            "rep stosb",
            "mov ecx, {image}",
            "rep movsb",
            "mov ecx, {above}",
            "rep stosb",
            below = const DATA,
            image = const USED,
            above = const SANDBOX_SIZE - DATA - USED,
            inout("rdi") sandbox => _,
            inout("rsi") image => _,
            in("eax") 0,
            out("rcx") _,
            options(nostack, preserves_flags),
        );
    }
}

/// No branch here may depend on which input or line a run has: the predictor would learn from it.
unsafe fn run_batch(shared: *mut Shared) {
    const DEFAULT_MXCSR: u32 = 0x1f80;
    let (frame, sandbox) = (FRAME as *mut Frame, SANDBOX as *mut u8);
    // SAFETY: `map` has mapped the frame, the sandbox and the harness, and the parent keeps each count
    // and index within its array. The harness restores what the C ABI asks, whatever the program does.
    unsafe {
        let enter = transmute::<usize, extern "C" fn()>(HARNESS);
        let request = (*shared).request;
        let protect = |rights| {
            if request.faulty_page != libc::PROT_READ | libc::PROT_WRITE {
                libc::mprotect(sandbox.add(FAULTY).cast(), PAGE, rights);
            }
        };
        (*frame).initial[6] = DEFAULT_MXCSR;
        (*frame).pause[0] = 1;
        (*frame).lines[0] = (&raw const (*frame).pause[PAGE / 16]) as u64;
        (*frame).width = request.width as u64;
        (*shared).faults = 0;
        for index in 0..request.count {
            let probe = (*shared).probes[index];
            let image = &raw const (*shared).images[usize::from(probe.input)];
            fill(sandbox, image);
            for (slot, line) in (1..).zip(probe.lines) {
                (*frame).lines[slot] = (SANDBOX + LINE * usize::from(line)) as u64;
            }
            HANDLER.store(request.handler, Relaxed);
            FAULTS.store(0, Relaxed);
            TICKS.store(0, Relaxed);
            protect(request.faulty_page);
            enter();
            protect(libc::PROT_READ | libc::PROT_WRITE);
            (*shared).faults += FAULTS.load(Relaxed);
            for slot in 0..MAX_WIDTH {
                (*shared).times[index][slot] = (*frame).times[slot + 1].min(0xffff) as u16;
            }
        }
        (*shared).registers = (*frame).registers;
    }
}
