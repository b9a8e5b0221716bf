//! The contract trace of an assembly program.

mod observations;
mod run;

use std::io;

use leak_check::Backend;
use leak_machine::assembly::{Assembly, Input, Sandbox};
use leak_machine::ir::{Exception, Fault};
use leak_machine::{Event, Machine};

pub use self::observations::{Kind, Trace};
use self::run::Run;
use crate::Contract;
use crate::speculation::Speculator;

/// Why a run has no trace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("it leaves its sandbox: it accesses offset {}, and the sandbox ends at 0x4000", signed(*.0))]
    LeftSandbox(u64),
    #[error("it leaves its code: it jumps to offset {}", signed(*.0))]
    LeftCode(u64),
    #[error(
        "it faults on {0}, with no `.macro.fault_handler:` and no clause of the contract for that"
    )]
    Fault(Fault),
    #[error("it makes a system call")]
    SystemCall,
    #[error("it {0}")]
    Unsupported(String),
    #[error(
        "it does not reach `.test_case_exit` within {0} instructions; is this an endless loop?"
    )]
    Endless(u64),
    #[error(
        "with its wrong paths it does not end within {0} instructions; unless this is an endless loop, try a smaller `nesting` or `window`"
    )]
    TooManyPaths(u64),
}

fn signed(offset: u64) -> String {
    match offset.cast_signed() {
        ..0 => format!("-{:#x}", offset.wrapping_neg()),
        _ => format!("{offset:#x}"),
    }
}

/// A run that has no trace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct TraceError {
    pub cause: Cause,
    /// The line of the program, from 1, that ran last.
    pub line: Option<usize>,
}

/// How far a run may go.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The most instructions, those on wrong paths included.
    pub instructions: u64,
    /// The faults that end a run as its exit does. So do those that the contract has a clause for,
    /// and those of the faulty page.
    pub expected: Vec<Exception>,
}

impl Limits {
    pub const INSTRUCTIONS: u64 = 10_000_000;
}

impl Default for Limits {
    fn default() -> Self {
        Self { instructions: Self::INSTRUCTIONS, expected: Vec::new() }
    }
}

/// Gives traces, one input after another, without allocating for each.
pub struct Tracer {
    /// It has the faulty page's rights, and after a run the final registers and memory. The
    /// flags are only kept for a run that reaches its exit.
    pub sandbox: Sandbox,
    pub limits: Limits,
    contract: Contract,
    speculator: Speculator,
    assembly: Option<Assembly>,
    trace: Trace,
}

impl Tracer {
    pub fn new(contract: &Contract, backend: Backend) -> io::Result<Self> {
        Ok(Self {
            sandbox: Sandbox::new(backend)?,
            limits: Limits::default(),
            contract: contract.clone(),
            speculator: Speculator::new(contract),
            assembly: None,
            trace: Trace::default(),
        })
    }

    /// Changes the contract, and keeps the program.
    pub fn set_contract(&mut self, contract: &Contract) {
        (self.contract, self.speculator) = (contract.clone(), Speculator::new(contract));
        self.choose_flags();
    }

    /// Most flags are overwritten unread, and leaving them out saves most of the work.
    fn choose_flags(&mut self) {
        // A fault leaves for its handler, and the run for its exit, where no jump shows it.
        let leaves =
            |it: &Assembly| it.fault_handler.is_some() || it.code.len() as u64 > it.exit + 1;
        let all = self.contract.needs_all_flags() || self.assembly.as_ref().is_some_and(leaves);
        self.sandbox.machine.compute_all_flags(all);
    }

    /// Puts a program in place of the last one.
    pub fn load(&mut self, assembly: &Assembly) -> io::Result<()> {
        self.assembly = None;
        self.sandbox.load(assembly)?;
        self.assembly = Some(assembly.clone());
        self.choose_flags();
        Ok(())
    }

    /// The trace for an input.
    ///
    /// # Panics
    /// If no program is loaded.
    pub fn trace(&mut self, input: &Input) -> Result<&Trace, TraceError> {
        self.sandbox.start(input);
        self.trace_started(input, |_, _| {})
    }

    /// Likewise, once [`Self::sandbox`] has been started on `input`, with any tracking.
    ///
    /// `watch` gets each event that the trace may depend on: those that the attacker sees, and those
    /// that steer the run. Digests and initial registers come as events too.
    pub fn trace_started(
        &mut self,
        input: &Input,
        watch: impl FnMut(&mut Machine, &Event),
    ) -> Result<&Trace, TraceError> {
        let assembly = self.assembly.as_ref().expect("a program is loaded first");
        let (sandbox, trace) = (&mut self.sandbox, &mut self.trace);
        let mut run =
            Run::new(sandbox, assembly, &self.contract, &self.limits, input, trace, watch);
        match self.speculator.run(&mut run) {
            Ok(()) => Ok(&self.trace),
            Err(cause) => Err(TraceError { cause: *cause, line: run.line() }),
        }
    }
}
