//! The sandbox's layout as the executor needs it, and the conditions that a program runs under.

use std::ops::Range;

use leak_machine::assembly::{FaultyPage, layout};
use leak_machine::ir::Exception;
use serde::{Deserialize, Serialize};

use crate::generator::Fault;

pub const PAGE: usize = leak_machine::memory::PAGE as usize;
pub const LINE: usize = 64;

pub const CODE: usize = layout::CODE as usize;
pub const CODE_SIZE: usize = layout::CODE_BYTES as usize;
pub const SANDBOX: usize = layout::SANDBOX as usize;
pub const SANDBOX_SIZE: usize = layout::SANDBOX_BYTES as usize;

// Offsets in the sandbox.
pub const DATA: usize = layout::DATA as usize;
pub const STACK: usize = layout::STACK as usize;
pub const FAULTY: usize = layout::FAULTY as usize;
pub const REGISTERS: usize = DATA + layout::REGISTERS;
pub const VECTORS: usize = DATA + layout::VECTORS;

pub const ALL_LINES: Range<usize> = 0..SANDBOX_SIZE / LINE;
/// The lines that a generated program can reach: the data pages, and one that an access may run over into.
pub const DATA_LINES: Range<usize> = DATA / LINE..REGISTERS / LINE + 1;

/// What holds for the model and the CPU alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Conditions {
    /// The faults that end a run as its exit does.
    pub faults: Vec<Fault>,
    pub faulty_page: FaultyPage,
    /// Whether the measuring process has the kernel switch store bypass off.
    pub ssbd: bool,
}

impl Conditions {
    pub(crate) fn exceptions(&self) -> Vec<Exception> {
        let exception = |fault: &Fault| match fault {
            Fault::DivByZero | Fault::DivOverflow => Exception::Divide,
            Fault::OpcodeUndefined | Fault::Breakpoint | Fault::DebugRegister => Exception::Opcode,
            Fault::NonCanonicalAccess => Exception::Protection,
        };
        self.faults.iter().map(exception).collect()
    }
}
