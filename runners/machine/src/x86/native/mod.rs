//! The native back end: this CPU runs copies of the guest's instructions.
//!
//! A [`Cpu`] owns one mapping that holds the registers and the generated code, so that the code reaches
//! them relative to `rip` and needs no register of its own.

mod assemble;
mod compile;
mod faults;
mod jit;
mod record;
mod thunk;

use std::io;
use std::mem::offset_of;
use std::ops::{Deref, DerefMut};

use iced_x86::{Code, Register};

use self::assemble::Assembler;
pub(crate) use self::jit::{Jit, Mode};
use crate::colour::Word;
use crate::ir::{CELLS, Cell, Fault};
use crate::memory::PAGE;
use crate::symbolic::Term;

/// Keeps a cell's value and colours from sharing their low address bits, which stalls loads.
const STAGGER: usize = 88;
const CALL_BYTES: usize = 8 << 20;
const THUNK_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = 64 << 20;

/// Every IR cell, with its colours.
#[repr(C)]
pub struct Registers {
    pub value: [u64; CELLS + STAGGER],
    pub secret: [u64; CELLS + STAGGER],
    pub public: [u64; CELLS + STAGGER],
    pub term: [Term; CELLS],
}

impl Registers {
    #[inline(always)]
    pub fn get(&self, cell: Cell) -> Word {
        let at = usize::from(cell) % CELLS;
        Word {
            value: self.value[at],
            secret: self.secret[at],
            public: self.public[at],
            term: self.term[at],
        }
    }

    #[inline(always)]
    pub fn set(&mut self, cell: Cell, word: Word) {
        let at = usize::from(cell) % CELLS;
        (self.value[at], self.secret[at], self.public[at], self.term[at]) =
            (word.value, word.secret, word.public, word.term);
    }
}

/// A call that has not returned.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The address that it returns to.
    pub return_address: u32,
    /// Where on the stack that address is.
    pub slot: u32,
}

/// What generated code shares with Rust. All zeros is a valid value.
#[repr(C)]
pub(crate) struct Context {
    pub registers: Registers,
    /// Whether an instruction has used a secret.
    pub read_secret: bool,
    rflags: u64,
    /// Guest registers and flags, while generated code borrows them.
    spills: [u64; 3],
    host_stack: u64,
    /// The code that returns to Rust without saving the guest's registers.
    leave: u64,
    /// Just past the innermost [`Call`].
    calls_top: u64,
    /// The compiled block to enter.
    target: u64,
    /// Where the last indirect jump went.
    destination: u64,
    /// How many more instructions may run.
    fuel: i64,
    exit: u32,
    /// The signal that generated code raised, if any, with the address and the host's `rip`.
    signal: (i32, u64, u64),
    /// For each mode, the compiled entry for the low 16 bits of an indirect jump's destination.
    indirect: [[u32; 1 << 16]; Mode::COUNT],
}

const CONTEXT_BYTES: usize = size_of::<Context>().next_multiple_of(PAGE as usize);
const CALLS: usize = CONTEXT_BYTES + PAGE as usize;
const THUNKS: usize = CALLS + CALL_BYTES + PAGE as usize;
const BLOCKS: usize = THUNKS + THUNK_BYTES;
const ALL_BYTES: usize = BLOCKS + BLOCK_BYTES;

const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// The guest's registers, and the code that runs with them.
pub(crate) struct Cpu {
    base: *mut u8,
    /// Where the next thunk goes.
    next_thunk: u64,
    first_thunk: u64,
}

// SAFETY: the mapping belongs to this value alone, and shared references only read it.
unsafe impl Send for Cpu {}
// SAFETY: as above.
unsafe impl Sync for Cpu {}

impl Deref for Cpu {
    type Target = Context;

    #[inline(always)]
    fn deref(&self) -> &Context {
        // SAFETY: the mapping starts with a `Context`, and generated code only runs under `&mut self`.
        unsafe { &*self.base.cast() }
    }
}

impl DerefMut for Cpu {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Context {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.base.cast() }
    }
}

impl Cpu {
    pub fn new() -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, wherever the kernel likes.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), ALL_BYTES, libc::PROT_NONE, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mut cpu = Self { base: base.cast(), next_thunk: 0, first_thunk: 0 };
        let data = libc::PROT_READ | libc::PROT_WRITE;
        let parts = [
            (0, CONTEXT_BYTES, data),
            (CALLS, CALL_BYTES, data),
            (THUNKS, ALL_BYTES - THUNKS, data | libc::PROT_EXEC),
        ];
        for (start, length, protection) in parts {
            // SAFETY: a part of the mapping just made. The pages between the parts stay as guards.
            if unsafe { libc::mprotect(base.add(start), length, protection) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        cpu.set_calls(&[]);
        cpu.leave = cpu.address(THUNKS);
        let mut code = cpu.assembler(cpu.leave);
        code.load(Register::RSP, offset_of!(Context, host_stack));
        code.bare(Code::Cld);
        CALLEE_SAVED.into_iter().rev().for_each(|register| code.one(Code::Pop_r64, register));
        code.bare(Code::Retnq);
        cpu.first_thunk = cpu.install(code);
        cpu.forget_thunks();
        Ok(cpu)
    }

    pub fn forget_thunks(&mut self) {
        self.next_thunk = self.first_thunk;
    }

    fn address(&self, offset: usize) -> u64 {
        (self.base.expose_provenance() + offset) as u64
    }

    fn assembler(&self, origin: u64) -> Assembler {
        Assembler::new(origin, self.address(0))
    }

    fn write_code(&mut self, address: u64, bytes: &[u8]) {
        let offset = (address - self.address(0)) as usize;
        assert!(
            offset >= THUNKS && offset + bytes.len() <= ALL_BYTES,
            "generated code stays in its area"
        );
        // SAFETY: inside the writable code area, none of which is running.
        unsafe { self.base.add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// Puts code where it was assembled for, and gives the address after it.
    fn install(&mut self, code: Assembler) -> u64 {
        let (origin, bytes) = code.finish();
        self.write_code(origin, &bytes);
        origin + bytes.len() as u64
    }

    /// Runs generated code that starts with [`Assembler::prologue`] and ends at `leave`. Gives the
    /// host's `rip` with any fault.
    fn run(&mut self, entry: u64) -> Result<(), (Fault, u64)> {
        self.signal.0 = 0;
        faults::guarded(self.base, || {
            // SAFETY: generated code keeps the C calling convention towards its caller, and otherwise
            // touches only this context and the guest's memory.
            unsafe {
                std::mem::transmute::<*const u8, extern "C" fn()>(
                    std::ptr::with_exposed_provenance(entry as usize),
                )()
            }
        });
        match self.signal {
            (0, ..) => Ok(()),
            (signal, address, rip) => Err((faults::describe(signal, address), rip)),
        }
    }

    /// The calls that have not returned, outermost first.
    #[inline]
    pub fn calls(&self) -> &[Call] {
        let length =
            self.calls_top.saturating_sub(self.address(CALLS)) as usize / size_of::<Call>();
        // SAFETY: `calls_top` never passes the end of the readable area, where any bytes make a `Call`.
        unsafe { std::slice::from_raw_parts(self.base.add(CALLS).cast(), length) }
    }

    fn truncate_calls(&mut self, depth: usize) {
        self.calls_top = self.address(CALLS + depth * size_of::<Call>());
    }

    pub fn set_calls(&mut self, calls: &[Call]) {
        self.truncate_calls(0);
        calls.iter().for_each(|call| self.push_call(*call));
    }

    /// Records a call, in place of those that its frame overwrites.
    pub fn push_call(&mut self, call: Call) {
        self.return_to(u64::from(call.slot) + 1);
        let depth = self.calls().len().min(CALL_BYTES / size_of::<Call>() - 1);
        // SAFETY: `depth` is within the writable area for calls.
        unsafe { self.base.add(CALLS).cast::<Call>().add(depth).write(call) };
        self.truncate_calls(depth + 1);
    }

    /// Drops the calls whose frames lie below a stack pointer.
    pub fn return_to(&mut self, stack: u64) {
        let open = self.calls().iter().rposition(|call| u64::from(call.slot) >= stack);
        self.truncate_calls(open.map_or(0, |innermost| innermost + 1));
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // SAFETY: the mapping that `new` made, to which nothing refers any more.
        unsafe { libc::munmap(self.base.cast(), ALL_BYTES) };
    }
}
