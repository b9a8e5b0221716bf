//! The machine code around a program: it sets the registers, flushes lines, and times their reloads.
//!
//! It is copied to [`HARNESS`], within reach of the program's jumps. Every run takes the same branches
//! in it, so that the branch predictor cannot tell one input's run from another's.

use std::arch::global_asm;
use std::mem::offset_of;

use leak_machine::assembly::Assembly;

use super::MAX_WIDTH;
use crate::sandbox::{CODE, CODE_SIZE, DATA, PAGE, REGISTERS, SANDBOX, STACK, VECTORS};

/// The program's pages, then the harness's one.
pub const TEXT_SIZE: usize = CODE_SIZE + 2 * PAGE;
pub const HARNESS: usize = CODE + TEXT_SIZE - PAGE;
pub const FRAME: usize = CODE + TEXT_SIZE;

/// The harness's variables.
#[repr(C, align(4096))]
pub struct Frame {
    /// An `xsave` area in which every register has its initial value.
    pub initial: [u32; PAGE / 4],
    /// A line that is flushed with the others. Loading it takes as long as a load that a wrong path
    /// began may still need.
    pub pause: [u64; PAGE / 8],
    /// How many of `lines` to time.
    pub width: u64,
    /// The address of `pause`, then those of the lines.
    pub lines: [u64; MAX_WIDTH + 1],
    pub times: [u64; MAX_WIDTH + 1],
    /// `rax`, `rbx`, `rcx`, `rdx`, `rsi` and `rdi` at the end.
    pub registers: [u64; 6],
    spilt: [u64; 2],
    stack: u64,
}

global_asm!(
    ".pushsection .rodata.leak_cpu_harness, \"a\"",
    ".globl leak_cpu_harness, leak_cpu_harness_marks",
    ".hidden leak_cpu_harness, leak_cpu_harness_marks",
    ".balign 64",
    "leak_cpu_harness:",
    ".Lharness:",
    ".irp r, rbx, rbp, r12, r13, r14, r15",
    "push \\r",
    ".endr",
    "mov [rip + .Lharness + {frame} + {stack}], rsp",
    // x87, SSE, AVX and AVX-512.
    "mov eax, 0xe7",
    "xor edx, edx",
    "xrstor [rip + .Lharness + {frame}]",
    "movabs r14, {data}",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movdqu xmm\\n, [r14 + {vectors} + 32 * \\n]",
    ".endr",
    ".irp r, r8, r9, r10, r11, r12, r13, r15",
    "xor \\r, \\r",
    ".endr",
    "push qword ptr [r14 + {input} + 48]",
    "popfq",
    "mov rax, [r14 + {input}]",
    "mov rbx, [r14 + {input} + 8]",
    "mov rcx, [r14 + {input} + 16]",
    "mov rdx, [r14 + {input} + 24]",
    "mov rsi, [r14 + {input} + 32]",
    "mov rdi, [r14 + {input} + 40]",
    "lea rsp, [r14 + {program_stack}]",
    "mov rbp, rsp",
    "lfence",
    ".byte 0xe9",
    ".long -{code} - (. + 4 - .Lharness)",
    "int3",
    // In place of `measurement_start`. It changes no register, flag or byte of the program's.
    ".Lstart:",
    "mov [rip + .Lharness + {frame} + {spilt}], rax",
    "mov [rip + .Lharness + {frame} + {spilt} + 8], rcx",
    "mov rcx, [rip + .Lharness + {frame} + {width}]",
    "lea rcx, [rcx + 1]",
    "mfence",
    "lfence",
    ".Lflush:",
    "lea rax, [rip + .Lharness + {frame} + {lines}]",
    "mov rax, [rax + 8 * rcx - 8]",
    "clflush [rax]",
    "loop .Lflush",
    "mov rax, [rip + .Lharness + {frame} + {spilt}]",
    "mov rcx, [rip + .Lharness + {frame} + {spilt} + 8]",
    "mfence",
    "lfence",
    ".Lresume:",
    ".fill 6, 1, 0xcc",
    // In place of `measurement_end` and of the exit.
    ".Lend:",
    "lfence",
    "mov [rip + .Lharness + {frame} + {registers}], rax",
    "lea rax, [rip + .Lharness + {frame} + {registers}]",
    "mov [rax + 8], rbx",
    "mov [rax + 16], rcx",
    "mov [rax + 24], rdx",
    "mov [rax + 32], rsi",
    "mov [rax + 40], rdi",
    "lea rbx, [rip + .Lharness + {frame}]",
    "mov rsp, [rbx + {stack}]",
    "push 2",
    "popfq",
    "xor ecx, ecx",
    ".Lreload:",
    "lfence",
    "mov rsi, [rbx + {lines} + 8 * rcx]",
    "rdtsc",
    "lfence",
    "mov edi, eax",
    "movzx eax, byte ptr [rsi]",
    "lfence",
    "rdtsc",
    "sub eax, edi",
    "mov [rbx + {times} + 8 * rcx], rax",
    "inc ecx",
    "cmp rcx, [rbx + {width}]",
    "jbe .Lreload",
    "emms",
    ".irp r, r15, r14, r13, r12, rbp, rbx",
    "pop \\r",
    ".endr",
    "ret",
    "int3",
    ".balign 8",
    "leak_cpu_harness_marks:",
    ".Lmarks:",
    ".quad .Lstart - .Lharness, .Lresume - .Lharness, .Lend - .Lharness, .Lmarks - .Lharness",
    ".popsection",
    frame = const FRAME - HARNESS,
    code = const HARNESS - CODE,
    data = const SANDBOX + DATA,
    input = const REGISTERS - DATA,
    vectors = const VECTORS - DATA,
    program_stack = const STACK - DATA,
    stack = const offset_of!(Frame, stack),
    spilt = const offset_of!(Frame, spilt),
    width = const offset_of!(Frame, width),
    lines = const offset_of!(Frame, lines),
    times = const offset_of!(Frame, times),
    registers = const offset_of!(Frame, registers),
);

/// Offsets in the harness.
#[repr(C)]
pub struct Marks {
    start: usize,
    resume: usize,
    pub end: usize,
    length: usize,
}

unsafe extern "C" {
    #[link_name = "leak_cpu_harness"]
    safe static BYTES: u8;
    #[link_name = "leak_cpu_harness_marks"]
    pub safe static MARKS: Marks;
}

/// Writes a program and the harness, joined by jumps.
pub fn link(program: &Assembly, measured: bool, text: &mut [u8; TEXT_SIZE]) {
    const INT3: u8 = 0xcc;
    let harness = HARNESS - CODE;
    // SAFETY: the assembly above defines that many bytes, in a section that is never written.
    let bytes = unsafe { std::slice::from_raw_parts(&raw const BYTES, MARKS.length) };
    text.fill(INT3);
    text[..program.code.len()].copy_from_slice(&program.code);
    text[harness..][..bytes.len()].copy_from_slice(bytes);
    // The `int3` after each stops a CPU that guesses its way past a jump.
    let mut jump = |from: usize, to: usize| {
        let distance = to.wrapping_sub(from + 5) as u32;
        text[from] = 0xe9;
        text[from + 1..from + 5].copy_from_slice(&distance.to_le_bytes());
        text[from + 5] = INT3;
    };
    jump(program.exit as usize, harness + MARKS.end);
    if measured {
        let start = program.measurement_start as usize;
        jump(start, harness + MARKS.start);
        jump(harness + MARKS.resume, start + Assembly::MACRO_BYTES as usize);
        jump(program.measurement_end as usize, harness + MARKS.end);
    }
}
