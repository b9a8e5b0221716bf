//! Decodes and lifts instructions on first use, and keeps them.

use iced_x86::{
    Decoder, DecoderError, DecoderOptions, FlowControl, Formatter, IntelFormatter, Mnemonic, OpKind,
};
use rustc_hash::FxHashMap;

use super::lift::{self, Opaque};
use super::state::{RCX, STATUS};
use crate::event::Sight;
use crate::ir::{Action, Builder, Cell, Dataflow, Fault, Op};
use crate::memory::{Memory, PAGE, Plane, Rights};

/// A run of instructions never crosses a multiple of this, so that all runs through one place end alike.
const RUN_BYTES: u64 = 1024;
/// How many instructions are searched for a later use of the flags.
const LOOK_AHEAD: u32 = 24;
/// The four rotations that come before `xchg rbx, rbx` in one of Valgrind's client requests.
const CLIENT_PREAMBLE: [u8; 16] =
    [0x48, 0xc1, 0xc7, 3, 0x48, 0xc1, 0xc7, 13, 0x48, 0xc1, 0xc7, 61, 0x48, 0xc1, 0xc7, 51];

/// What a change of control does to the call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    Jump,
    Call,
    Return,
}

/// An instruction that only the world outside the machine can carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Call,
    Cpuid,
    Xgetbv,
    /// `rdtsc`, or with `processor`, `rdtscp`.
    Time {
        processor: bool,
    },
    /// `rdrand` or `rdseed`, into the low `width` bits of a register.
    Random {
        cell: Cell,
        width: u8,
    },
    /// A request of `leak-test`'s, by its code.
    Request(u8),
    /// One of Valgrind's client requests.
    ClientRequest,
}

/// Where control goes after an instruction's ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// To `target` if the cell holds `when`.
    Branch {
        condition: Cell,
        when: bool,
        target: u64,
    },
    Direct {
        transfer: Transfer,
        target: u64,
    },
    Indirect {
        transfer: Transfer,
        target: Cell,
    },
    /// One round of a `rep`: nothing if `rcx` is 0, and the same instruction again if the cell holds 1.
    Repeat {
        again: Cell,
    },
    System(System),
    /// It always traps.
    Illegal,
    /// It cannot be run here.
    Unsupported,
}

/// A decoded and lifted instruction.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub decoded: iced_x86::Instruction,
    pub flow: Flow,
    pub(crate) ops: Box<[Op]>,
    pub(crate) opaque: Option<Box<Opaque>>,
    /// The flags that may be read before they are next written, as `iced-x86` bits.
    pub(crate) live_before: u32,
    pub(crate) live_after: u32,
    /// Whether compiled code ends after it.
    pub(crate) ends_run: bool,
    /// Whether it only saves or restores a register, and so is no use of what that holds.
    pub(crate) is_spill: bool,
    /// Whether it reports its events even if they have no colour.
    pub(crate) watched: bool,
    /// Whether the machine stops before it.
    pub(crate) breakpoint: bool,
    /// The instructions that came next last time, by falling through and by jumping.
    successors: [Index; 2],
}

impl Instruction {
    #[inline]
    pub fn address(&self) -> u64 {
        self.decoded.ip()
    }

    /// The address just past it.
    #[inline]
    pub fn end(&self) -> u64 {
        self.decoded.next_ip()
    }

    /// Whether no wrong path gets past it.
    #[inline]
    pub fn is_fence(&self) -> bool {
        matches!(self.decoded.mnemonic(), Mnemonic::Lfence | Mnemonic::Mfence)
    }

    /// Whether it only touches the cache, and so never faults.
    pub fn is_prefetch(&self) -> bool {
        self.ops.iter().any(|op| op.action == Action::Prefetch)
    }

    /// What its results and events depend on.
    pub fn dataflow(&self) -> Dataflow {
        let count = matches!(self.flow, Flow::Repeat { .. }).then_some((Sight::Shape, RCX));
        let control = match self.flow {
            Flow::Branch { condition, .. } => Some((Sight::Branch, condition)),
            Flow::Indirect { transfer, target } => Some((Sight::Target(transfer), target)),
            _ => None,
        };
        Dataflow::new(count, &self.ops, control)
    }

    /// Whether it would fault or leave the program, if it were run. A wrong path can land on any bytes.
    pub fn is_barrier(&self) -> bool {
        let uses_segment = |operand| self.decoded.op_register(operand).is_segment_register();
        self.decoded.is_privileged()
            || self.decoded.flow_control() != FlowControl::Next
            || self.decoded.segment_prefix() == iced_x86::Register::GS
            || (0..self.decoded.op_count()).any(uses_segment)
    }

    /// Its text, in Intel syntax.
    pub fn text(&self) -> String {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_space_after_operand_separator(true);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        let mut text = String::new();
        formatter.format(&self.decoded, &mut text);
        text
    }
}

/// The number of an instruction in a [`Code`].
pub type Index = u32;

#[derive(Default)]
pub struct Code {
    instructions: Vec<Instruction>,
    by_address: FxHashMap<u64, Index>,
    builder: Builder,
    /// Compute even the flags that the code as written never reads.
    pub all_flags: bool,
}

/// The bytes from `address` that may be executed: enough for a run, and the instruction that ends it.
fn executable(memory: &Memory, address: u64) -> &[u8] {
    let in_page = PAGE - address % PAGE;
    let fitting = [in_page + PAGE, in_page]
        .into_iter()
        .find(|n| memory.permits(address, *n, Rights::EXECUTE));
    fitting.and_then(|length| memory.bytes(Plane::Data, address, length)).unwrap_or_default()
}

/// The flags that an instruction is sure to overwrite.
fn killed(decoded: &iced_x86::Instruction) -> u32 {
    use Mnemonic::*;
    let shifts =
        matches!(decoded.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    let count_may_be_zero = shifts && decoded.op_kind(decoded.op_count() - 1) == OpKind::Register;
    let skippable = decoded.is_string_instruction() || decoded.mnemonic() == Syscall;
    if count_may_be_zero || skippable { 0 } else { decoded.rflags_modified() }
}

/// The flags that an instruction may read, or save where the program can read them.
fn used(decoded: &iced_x86::Instruction) -> u32 {
    if decoded.mnemonic() == Mnemonic::Syscall { 0 } else { decoded.rflags_read() & STATUS }
}

/// Which of `open` may be read from `address` on, looking at no more than `budget` instructions.
fn live_at(memory: &Memory, address: u64, mut open: u32, mut budget: u32) -> u32 {
    let mut live = 0;
    let mut decoder =
        Decoder::with_ip(64, executable(memory, address), address, DecoderOptions::NONE);
    while open != 0 && budget > 0 {
        budget -= 1;
        let decoded = decoder.decode();
        live |= open & used(&decoded);
        open &= !(used(&decoded) | killed(&decoded));
        if decoded.flow_control() != FlowControl::Next {
            return live | live_after_transfer(memory, &decoded, open, budget);
        }
    }
    live | open
}

fn live_after_transfer(
    memory: &Memory,
    decoded: &iced_x86::Instruction,
    open: u32,
    budget: u32,
) -> u32 {
    let target = decoded.near_branch_target();
    match decoded.flow_control() {
        FlowControl::Next => live_at(memory, decoded.next_ip(), open, budget),
        FlowControl::ConditionalBranch => {
            let [taken, not] =
                [target, decoded.next_ip()].map(|to| live_at(memory, to, open, budget * 2 / 3));
            taken | not
        }
        FlowControl::UnconditionalBranch | FlowControl::Call if target != 0 => {
            live_at(memory, target, open, budget)
        }
        _ => open,
    }
}

impl Code {
    #[inline(always)]
    pub fn get(&self, index: Index) -> &Instruction {
        &self.instructions[index as usize]
    }

    pub fn get_mut(&mut self, index: Index) -> &mut Instruction {
        &mut self.instructions[index as usize]
    }

    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    /// Forgets every instruction.
    pub fn clear(&mut self) {
        self.instructions.clear();
        self.by_address.clear();
    }

    /// The instruction at `address`, which comes after number `previous`.
    #[inline(always)]
    pub fn after(
        &mut self,
        previous: Index,
        memory: &Memory,
        address: u64,
    ) -> Result<Index, Fault> {
        let Some(before) = self.instructions.get(previous as usize) else {
            return self.at(memory, address);
        };
        let way = usize::from(before.end() != address);
        let guess = before.successors[way];
        if self.get(guess).address() == address {
            return Ok(guess);
        }
        let index = self.at(memory, address)?;
        self.get_mut(previous).successors[way] = index;
        Ok(index)
    }

    pub fn at(&mut self, memory: &Memory, address: u64) -> Result<Index, Fault> {
        match self.by_address.get(&address) {
            Some(index) => Ok(*index),
            None => self.decode_run(memory, address),
        }
    }

    /// Lifts the instructions from `address` to the next change of control.
    fn decode_run(&mut self, memory: &Memory, address: u64) -> Result<Index, Fault> {
        let mut decoder =
            Decoder::with_ip(64, executable(memory, address), address, DecoderOptions::NONE);
        let mut run = Vec::new();
        loop {
            let decoded = decoder.decode();
            if decoder.last_error() == DecoderError::NoMoreBytes {
                break;
            }
            let ends = decoded.flow_control() != FlowControl::Next
                || decoded.next_ip() / RUN_BYTES != address / RUN_BYTES;
            run.push((decoded, ends, 0));
            if ends || self.by_address.contains_key(&decoded.next_ip()) {
                break;
            }
        }
        let (last, ..) = run.last().ok_or(Fault::Fetch(address))?;
        let mut live = live_after_transfer(memory, last, STATUS, LOOK_AHEAD);
        for (decoded, _, live_after) in run.iter_mut().rev() {
            *live_after = if self.all_flags { STATUS } else { live };
            live = live & !killed(decoded) | used(decoded);
        }
        let first = self.instructions.len() as Index;
        let count = run.len() as Index;
        for (index, (decoded, ends_run, live_after)) in (first..).zip(run) {
            let (flow, ops, opaque) = if is_client_request(memory, &decoded) {
                (Flow::System(System::ClientRequest), Box::default(), None)
            } else {
                lift::lift(&mut self.builder, &decoded, live_after)
            };
            self.by_address.insert(decoded.ip(), index);
            self.instructions.push(Instruction {
                decoded,
                flow,
                ops,
                opaque,
                live_before: live_after & !killed(&decoded) | used(&decoded),
                live_after,
                ends_run,
                is_spill: matches!(decoded.mnemonic(), Mnemonic::Push | Mnemonic::Pop),
                watched: false,
                breakpoint: false,
                successors: [(index + 1).min(first + count - 1), index],
            });
        }
        Ok(first)
    }
}

fn is_client_request(memory: &Memory, decoded: &iced_x86::Instruction) -> bool {
    decoded.mnemonic() == Mnemonic::Xchg
        && [decoded.op0_register(), decoded.op1_register()] == [iced_x86::Register::RBX; 2]
        && memory.bytes(Plane::Data, decoded.ip().wrapping_sub(16), 16) == Some(&CLIENT_PREAMBLE)
}
