//! Brings a test binary to the start of a function's harness.

use std::cell::Cell;
use std::io;
use std::os::unix::fs::MetadataExt;

use leak_check::{Backend, Outcome, Subject};

use super::system::START;
use super::{Ending, Program, Start};
use crate::linux::{Process, STACK, STARTUP_STACK};
use crate::memory::{LOWEST, WINDOW};
use crate::symbols::Symbols;
use crate::x86::System;
use crate::x86::cpuid::Identity;
use crate::x86::state::{RDI, RSP};
use crate::{Checkpoint, Machine, Sights, Stop, Tracking, Word};

/// The most instructions that the loader, the constructors and the harness may take.
const BOOT_LIMIT: u64 = 2_000_000_000;

/// Tells one build of a binary from the next.
pub(super) type Stamp = (u64, u64, i64, i64);

thread_local! {
    /// The last program of this thread. Its decoded instructions and its debug information are used again.
    static SPARE: Cell<Option<Box<Program>>> = const { Cell::new(None) };
}

impl Program {
    /// Loads a subject, and lends it out. An error is the outcome of its check.
    ///
    /// Only the thread that was first to call this compiles code, so keep to one.
    pub fn with<R>(
        subject: &Subject,
        work: impl FnOnce(&mut Self) -> R,
    ) -> Result<R, Box<Outcome>> {
        if let Some(feature) = subject.backend.lacks(&subject.cpu) {
            let reason = format!("Unicorn cannot run {feature}, which {} has", subject.cpu);
            return Err(Outcome::skipped(reason).into());
        }
        let mut identity = Identity::new(subject.backend.level(&subject.cpu));
        if let missing @ [_, ..] = &identity.missing()[..] {
            return Err(Outcome::skipped(format!(
                "this CPU lacks {}, which {} has",
                missing.join(", "),
                subject.cpu
            ))
            .into());
        }
        let unloadable =
            |error| Outcome::error(format!("the test binary cannot be loaded: {error}"));
        let (mut program, main) =
            Self::load(subject, identity, SPARE.take()).map_err(unloadable)?;
        if let Err(ending) = program.boot(subject, main) {
            let mut outcome = program.explain(&ending);
            let printed = program.process.printed.trim();
            outcome.reason =
                outcome.reason.map(|reason| format!("before the function was called, {reason}"));
            outcome.notes.extend((!printed.is_empty()).then(|| format!("it printed: {printed}")));
            return Err(outcome.into());
        }
        let chosen = program.machine.set_backend(subject.backend);
        chosen.map_err(|error| Outcome::error(format!("the back end cannot start: {error}")))?;
        let result = work(&mut program);
        SPARE.set(Some(program));
        Ok(result)
    }

    fn load(
        subject: &Subject,
        identity: Identity,
        spare: Option<Box<Self>>,
    ) -> io::Result<(Box<Self>, u64)> {
        let metadata = subject.binary.metadata()?;
        let stamp = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        let spare = spare
            .filter(|spare| spare.stamp == stamp && spare.symbols.workspace() == subject.workspace);
        let (mut machine, symbols) = match spare {
            Some(spare) => (spare.machine, spare.symbols),
            None => (Machine::new()?, Symbols::new(&subject.workspace)),
        };
        machine.memory_mut().forget_snapshot();
        machine.memory_mut().unmap(LOWEST..WINDOW)?;
        // Starting the process is no part of the check, and Unicorn would take seconds over it.
        machine.set_backend(Backend::Native)?;
        machine.unmark();
        machine.reset(Tracking::Concrete);
        machine.set_limit(BOOT_LIMIT);
        let (process, image) = Process::load(&mut machine, &subject.binary, &subject.library_path)?;
        let main = image
            .main
            .ok_or_else(|| io::Error::other("it has no symbol `main`; is it stripped?"))?;
        let mut program = Box::new(Self {
            machine,
            process,
            identity,
            symbols,
            stamp,
            bias: image.bias,
            world: Default::default(),
            leaves: Vec::new(),
            start: None,
            limit: subject.max_instructions,
            asked_cpu: false,
            observes: false,
            frames: Vec::new(),
            expected: None,
            read_secret: [false; 2],
            can_rewind: false,
        });
        program.note_modules();
        Ok((program, main))
    }

    /// Makes sure that no instruction is kept from another file that was once at the same address.
    pub(super) fn note_modules(&mut self) {
        for module in std::mem::take(&mut self.process.modules) {
            if !self.symbols.add(module) {
                let breakpoint = self.expected.map(|(_, address)| address);
                self.machine.forget_code(false);
                let _ = breakpoint.map(|address| self.machine.set_breakpoint(address));
            }
        }
    }

    fn boot(&mut self, subject: &Subject, main: u64) -> Result<(), Ending> {
        self.expect(super::Region::Body, main)
            .map_err(|fault| self.failure(main, format!("crashed on {fault}")))?;
        self.run_until(|stop| stop == Stop::Breakpoint)?;
        (self.process.started, self.expected) = (true, None);
        self.machine.unmark();
        // Where the harness's stack starts does not depend on the length of any path.
        let stack = STACK.end - STARTUP_STACK - 8;
        self.machine.set(RSP, Word::plain(stack));
        self.machine.set_pc(self.bias + subject.entry);
        self.run_until(|stop| matches!(stop, Stop::System { what: System::Request(START), .. }))?;

        let mut registers = Checkpoint::default();
        self.machine.save(&mut registers);
        let unused = STACK.start..self.machine.get(RSP).value - 2 * crate::memory::PAGE;
        let memory = self.machine.memory_mut().snapshot(unused);
        let function = self.machine.get(RDI).value;
        self.start = Some(Start { memory, registers, process: self.process.clone(), function });
        // What was compiled for an earlier check must not decide how far colours blur in this one.
        self.machine.set_sights(Sights::default());
        self.machine.forget_compiled();
        Ok(())
    }

    fn run_until(&mut self, wanted: impl Fn(Stop) -> bool) -> Result<(), Ending> {
        loop {
            match self.machine.run() {
                Err(stop) if wanted(stop) => return Ok(()),
                Err(stop) => self.handle(stop)?,
                Ok(()) => {}
            }
        }
    }
}
