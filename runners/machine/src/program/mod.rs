//! An annotated function in its test binary, ready to be run on any input.
//!
//! The machine runs the binary from its first instruction, so nothing depends on where the kernel
//! would have put it. Each run starts from a snapshot that is taken just before the function's call.

mod boot;
mod input;
mod rewind;
mod system;
mod world;

use std::sync::Arc;

use iced_x86::Mnemonic;
use leak_check::{Label, Outcome};

pub use self::input::{Fill, Input, Leaf};
pub use self::rewind::Bookmark;
use self::world::World;
pub use self::world::{Draw, Released};
use crate::ir::Fault;
use crate::linux::Process;
use crate::memory::Snapshot;
use crate::symbols::{Chain, Symbols};
use crate::x86::Instruction;
use crate::x86::cpuid::Identity;
use crate::x86::state::RSP;
use crate::{Call, Checkpoint, Machine, Tracking};

/// How many callers a [`Place`] keeps, at each end.
const CALLERS: usize = 24;

/// Where a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Region {
    /// In the tool's own code, before the function.
    Harness,
    /// In the function, outside any `observe`.
    Body,
    /// Inside `observe`.
    Observed,
}

/// An instruction, and the calls that led from the annotated function to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub pc: u64,
    /// Their return addresses, outermost first.
    pub callers: Vec<u32>,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned,
    /// An `assume` was false.
    Discarded,
    Panicked {
        message: String,
        file: String,
        line: u32,
        place: Place,
    },
    /// The limit on instructions was reached.
    TooLong {
        place: Place,
    },
    /// The cause goes on from "it ...".
    Failed {
        cause: String,
        place: Place,
    },
}

struct Start {
    memory: Snapshot,
    registers: Checkpoint,
    process: Process,
    function: u64,
}

/// The call that a region lasts for.
#[derive(Clone, Copy)]
struct Frame {
    region: Region,
    call: Call,
    /// How many calls were open once it was made.
    depth: usize,
}

pub struct Program {
    machine: Machine,
    process: Process,
    identity: Identity,
    symbols: Symbols,
    stamp: boot::Stamp,
    bias: u64,
    world: World,
    leaves: Vec<Leaf>,
    start: Option<Start>,
    limit: u64,
    asked_cpu: bool,
    observes: bool,
    frames: Vec<Frame>,
    /// The function whose next call opens a region.
    expected: Option<(Region, u64)>,
    /// Whether a secret was used in the body, and inside `observe`.
    read_secret: [bool; 2],
    /// Whether the journal holds all that has changed since the snapshot.
    can_rewind: bool,
}

impl Program {
    #[inline]
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    #[inline]
    pub fn machine_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }

    pub fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    /// Whether code outside the C library has asked the CPU for its features.
    pub fn asked_cpu(&self) -> bool {
        self.asked_cpu
    }

    /// Whether any run so far has called `observe`. That decides what [`Self::is_observed`] says, so work
    /// that was done before this changed must be judged again.
    pub fn observes(&self) -> bool {
        self.observes
    }

    /// The region of the instruction that ran last, or after a change of region, of the next.
    pub fn region(&self) -> Region {
        self.frames.last().map_or(Region::Harness, |frame| frame.region)
    }

    pub fn is_observed(&self, region: Region) -> bool {
        region == Region::Observed || (region == Region::Body && !self.observes)
    }

    /// Whether the call that the present region lasts for has returned, as it can on a wrong path.
    #[inline]
    pub fn has_left_region(&self) -> bool {
        self.frames.last().is_some_and(|frame| self.machine.calls().len() < frame.depth)
    }

    /// Goes back to just before the function's call, and gives it an input that fits its leaves.
    pub fn begin(&mut self, input: &Input, tracking: Tracking) -> Result<(), Ending> {
        self.restore(tracking)?;
        self.enter(input)
    }

    fn restore(&mut self, tracking: Tracking) -> Result<(), Ending> {
        let start = self.start.as_ref().expect("a program is lent out after its start");
        let restored = self.machine.memory_mut().restore(&start.memory);
        self.machine.reset(tracking);
        self.process.clone_from(&start.process);
        self.can_rewind = false;
        let pc = self.machine.pc();
        restored.map_err(|error| self.failure(pc, format!("could not be run again: {error}")))
    }

    fn enter(&mut self, input: &Input) -> Result<(), Ending> {
        let start = self.start.as_ref().expect("a program is lent out after its start");
        self.machine.roll_back(&start.registers);
        let (function, pc) = (start.function, self.machine.pc());
        (self.world, self.read_secret) = (World::new(input), [false; 2]);
        self.frames.clear();
        self.limit_run(self.limit);
        let mut lengths = self.leaves.iter().zip(&input.lengths);
        let written =
            lengths.try_for_each(|(leaf, length)| leaf.write(&mut self.machine, input, *length));
        written
            .and_then(|()| self.expect(Region::Body, function))
            .map_err(|fault| self.failure(pc, format!("crashed on {fault}")))
    }

    /// Lets this run take only so many more instructions, and no more than the subject allows.
    pub fn limit_run(&mut self, instructions: u64) {
        self.machine
            .set_limit(self.machine.executed().saturating_add(instructions.min(self.limit)));
    }

    /// Gives this run, at each `declassify`, the value that another had there.
    pub fn hand_over(&mut self, released: Arc<Released>) {
        self.world.handed = Some(released);
    }

    /// What this run has declassified.
    pub fn take_released(&mut self) -> Released {
        std::mem::take(&mut self.world.released)
    }

    /// The first secrets that this run has drawn, and how many bytes it has drawn in all.
    pub fn draws(&self) -> (&[Draw], u64) {
        (&self.world.draws, self.world.position)
    }

    /// Whether observed code has used a secret in this run, which must have colours.
    pub fn has_read_secret(&mut self) -> bool {
        self.note_secret_use();
        self.read_secret[1] || (self.read_secret[0] && !self.observes)
    }

    /// Runs one instruction, or only changes region. The machine has its events whatever the result.
    #[inline]
    pub fn step(&mut self) -> Result<(), Ending> {
        self.machine.step().or_else(|stop| self.handle(stop))
    }

    /// Likewise, but runs on until there are events, a change of region, or a call to the outside.
    #[inline]
    pub fn advance(&mut self) -> Result<(), Ending> {
        self.machine.run().or_else(|stop| self.handle(stop))
    }

    /// The return addresses of the calls that the annotated function has open, outermost first.
    pub fn callers(&self) -> &[Call] {
        let calls = self.machine.calls();
        let Some(body) = self.frames.first() else { return &[] };
        let calls = calls.get(body.depth..).unwrap_or_default();
        // The events of a `call` come after it has been made.
        &calls[..calls.len().saturating_sub(self.has_just_called().into())]
    }

    /// Whether the instruction that ran last made the innermost call.
    pub fn has_just_called(&self) -> bool {
        let is_its =
            |call: &Call| u64::from(call.return_address) == self.machine.last_instruction().end();
        self.machine.calls().last().is_some_and(is_its)
    }

    /// The place of the instruction at `pc`, which ran last.
    pub fn place(&self, pc: u64) -> Place {
        let calls = self.callers();
        let (outer, inner) = calls.split_at(calls.len().min(CALLERS));
        let kept = outer.iter().chain(&inner[inner.len().saturating_sub(CALLERS)..]);
        Place { pc, callers: kept.map(|call| call.return_address).collect() }
    }

    /// The functions and source lines of a place.
    pub fn chain(&mut self, place: &Place) -> Chain {
        self.symbols.chain(self.machine.memory(), place)
    }

    /// Whether a branch is glibc's test for a double free, which compares a word of the block with a random
    /// key. That says nothing of a secret but that it is not the key.
    pub fn is_double_free_test(&mut self, place: &Place) -> bool {
        let tests_equality = |instruction: &Instruction| {
            matches!(instruction.decoded.mnemonic(), Mnemonic::Je | Mnemonic::Jne)
        };
        self.symbols.is_system(place.pc)
            && self.machine.instruction(place.pc).is_ok_and(tests_equality)
            && self.chain(place).frames.iter().any(|frame| {
                frame.location.is_none() && ["free", "realloc"].contains(&&*frame.function)
            })
    }

    /// The `error` for a run that did not return.
    pub fn explain(&mut self, ending: &Ending) -> Outcome {
        let (reason, place, text) = match ending {
            Ending::Returned | Ending::Discarded => {
                return Outcome::error("`assume` discards every input");
            }
            Ending::Panicked { message, place, .. } => {
                (format!("it panicked: {message}"), place, "it panicked here")
            }
            Ending::Failed { cause, place } => (format!("it {cause}"), place, "here"),
            Ending::TooLong { place } => (
                format!(
                    "it did not end within the limit of {} instructions; is this an endless loop?",
                    self.limit
                ),
                place,
                "it was here",
            ),
        };
        let Some(location) = self.chain(place).location().cloned() else {
            return Outcome::error(match ending {
                Ending::Panicked { file, line, .. } => format!("{reason} (at {file}:{line})"),
                _ => reason,
            });
        };
        let mut outcome = Outcome::error(format!("{reason} (at {location})"));
        outcome.labels.push(Label { location, text: text.into() });
        outcome
    }

    fn expect(&mut self, region: Region, function: u64) -> Result<(), Fault> {
        self.expected = Some((region, function));
        self.machine.set_breakpoint(function)
    }

    fn note_secret_use(&mut self) {
        let (read, region) = (self.machine.take_read_secret(), self.region());
        if region != Region::Harness {
            self.read_secret[usize::from(region == Region::Observed)] |= read;
        }
    }

    /// At a breakpoint: opens or closes a region, if this is the place.
    fn cross(&mut self) -> Result<(), Ending> {
        let (pc, stack) = (self.machine.pc(), self.machine.get(RSP).value);
        self.note_secret_use();
        if let Some((region, _)) = self.expected.take_if(|(_, function)| *function == pc) {
            let calls = self.machine.calls();
            let call = *calls.last().ok_or_else(|| self.failure(pc, "was not called"))?;
            self.frames.push(Frame { region, call, depth: calls.len() });
            let marked = self.machine.set_breakpoint(call.return_address.into());
            return marked.map_err(|fault| self.failure(pc, format!("crashed on {fault}")));
        }
        let is_left = |frame: &mut Frame| {
            u64::from(frame.call.return_address) == pc && u64::from(frame.call.slot) < stack
        };
        while self.frames.pop_if(is_left).is_some() {
            if self.frames.is_empty() {
                return Err(Ending::Returned);
            }
        }
        Ok(())
    }
}
