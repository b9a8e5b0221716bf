//! A CPU with memory, which runs until it has something to report.

use std::io;

use leak_check::Backend;

use crate::colour::{Colours, Word};
use crate::core::{Checkpoint, Core, Mark, Tracking};
use crate::event::{Event, Sight, Sights};
use crate::ir::{Cell, Fault, Range, STATE, Shape};
use crate::memory::{Memory, Plane};
use crate::symbolic::Terms;
use crate::x86::code::{Code, Index};
use crate::x86::native::{Call, Jit, Mode};
use crate::x86::state::X87_INITIAL;
use crate::x86::unicorn::Unicorn;
use crate::x86::{Flow, Instruction, System};

/// Why the machine cannot go on by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The instruction at `at` is for the caller to carry out. `pc` is already past it.
    System { what: System, at: u64 },
    /// `pc` has a breakpoint. The next call runs the instruction.
    Breakpoint,
    /// The instruction at `pc` faulted.
    Fault(Fault),
    /// The instruction at `pc` is not one that the machine can run.
    Unsupported,
    /// The limit on instructions is reached.
    Limit,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// An x86-64 machine.
pub struct Machine {
    pub(crate) core: Core,
    code: Code,
    jit: Jit,
    /// Only on that back end.
    unicorn: Option<Box<Unicorn>>,
    /// What Unicorn had against the last instruction that it refused.
    objection: String,
    /// The instruction that ran last.
    last: Index,
    /// Whether compiled code may start at `pc`.
    at_head: bool,
    /// Whether the breakpoint at `pc` has been reported.
    resuming: bool,
    /// Whether all that has a colour is interpreted.
    is_exact: bool,
    /// The instructions that are watched or have a breakpoint.
    marked: Vec<Index>,
}

impl Machine {
    /// A machine on the native back end, with no memory mapped. Only the first one alive in a process compiles code.
    pub fn new() -> io::Result<Self> {
        let (core, code, jit) = (Core::new()?, Code::default(), Jit::default());
        let mut machine = Self {
            core,
            code,
            jit,
            unicorn: None,
            objection: String::new(),
            last: Index::MAX,
            at_head: true,
            resuming: false,
            is_exact: false,
            marked: Vec::new(),
        };
        machine.reset(Tracking::Concrete);
        Ok(machine)
    }

    /// Chooses what runs the instructions from now on.
    pub fn set_backend(&mut self, backend: Backend) -> io::Result<()> {
        self.unicorn = match backend {
            Backend::Native => None,
            Backend::Unicorn => Some(Box::new(Unicorn::new()?)),
        };
        Ok(())
    }

    /// Clears the registers, calls, terms, events, journal and instruction count. Memory stays as it is.
    pub fn reset(&mut self, tracking: Tracking) {
        let core = &mut self.core;
        core.cpu.registers.value[..STATE].fill(0);
        core.clear_register_colours();
        X87_INITIAL
            .into_iter()
            .for_each(|(cell, value)| core.cpu.registers.set(cell, Word::plain(value)));
        core.cpu.set_calls(&[]);
        core.cpu.read_secret = false;
        core.calls_changed += 1;
        core.terms.clear();
        core.events.clear();
        core.journal.restart(false);
        (core.tracking, core.has_public, core.reports_all, core.executed) =
            (tracking, false, false, 0);
        (self.at_head, self.resuming, self.is_exact) = (true, false, false);
    }

    /// Keeps colours exact to the bit until the next reset, by compiling nothing that has one.
    pub fn keep_exact(&mut self) {
        self.is_exact = true;
    }

    /// Forgets every instruction, breakpoint and watch. Call it after changing the code in memory.
    /// With `all_flags`, flags are computed even where the code as written overwrites them unread.
    pub fn forget_code(&mut self, all_flags: bool) {
        self.code.clear();
        self.code.all_flags = all_flags;
        self.marked.clear();
        self.core.cpu.forget_thunks();
        self.unicorn.iter_mut().for_each(|unicorn| unicorn.forget_code());
        self.forget_compiled();
    }

    /// Says whether flags are computed even where the code as written overwrites them unread. A change
    /// forgets all code.
    pub fn compute_all_flags(&mut self, all: bool) {
        if self.code.all_flags != all {
            self.forget_code(all);
        }
    }

    /// Forgets compiled code. What is compiled can decide how far colours blur.
    pub fn forget_compiled(&mut self) {
        self.jit.flush(&mut self.core.cpu);
    }

    pub fn memory(&self) -> &Memory {
        &self.core.memory
    }

    /// Writes made through this are not in the journal, and give no terms.
    pub fn memory_mut(&mut self) -> &mut Memory {
        &mut self.core.memory
    }

    pub fn terms(&self) -> &Terms {
        &self.core.terms
    }

    pub fn terms_mut(&mut self) -> &mut Terms {
        &mut self.core.terms
    }

    pub fn tracking(&self) -> Tracking {
        self.core.tracking
    }

    #[inline]
    pub fn pc(&self) -> u64 {
        self.core.pc
    }

    pub fn set_pc(&mut self, pc: u64) {
        (self.core.pc, self.at_head, self.resuming) = (pc, true, false);
    }

    /// How many instructions have run, with each round of a `rep` as one.
    pub fn executed(&self) -> u64 {
        self.core.executed
    }

    /// Stops the machine when that many instructions have run in all.
    pub fn set_limit(&mut self, instructions: u64) {
        self.core.limit = instructions;
    }

    pub fn get(&self, cell: Cell) -> Word {
        self.core.cpu.registers.get(cell)
    }

    pub fn set(&mut self, cell: Cell, word: Word) {
        self.core.introduce(word.colours());
        self.core.cpu.registers.set(cell, word);
    }

    /// The values of the state's cells.
    pub fn values_mut(&mut self) -> &mut [u64] {
        &mut self.core.cpu.registers.value[..STATE]
    }

    /// A function of words, with its colours and term.
    pub fn apply(&mut self, shape: Shape, words: [Word; 3]) -> Word {
        self.core.apply(shape, words)
    }

    /// Up to eight bytes of memory.
    pub fn read(&mut self, address: u64, size: u8) -> Result<Word, Fault> {
        match self.core.tracking {
            Tracking::Concrete => self.core.read::<false>(address, size),
            _ => self.core.read::<true>(address, size),
        }
    }

    /// Writes up to eight bytes as a store would.
    pub fn write(&mut self, address: u64, size: u8, word: Word) -> Result<(), Fault> {
        self.core.introduce(word.colours());
        match self.core.tracking {
            Tracking::Concrete => self.core.write::<false>(address, size, word),
            _ => self.core.write::<true>(address, size, word),
        }
    }

    /// Writes bytes that all have the same colours, and no terms.
    pub fn write_bytes(
        &mut self,
        address: u64,
        bytes: &[u8],
        colours: Colours,
    ) -> Result<(), Fault> {
        if self.core.journal.is_open() || (self.core.is_symbolic() && colours.any()) {
            let mut write = |(at, byte): (u64, &u8)| {
                self.write(at, 1, Word::painted((*byte).into(), 0xff, colours))
            };
            return (address..).zip(bytes).try_for_each(&mut write);
        }
        self.core.introduce(colours);
        let (length, memory) = (bytes.len() as u64, &mut self.core.memory);
        memory
            .bytes_mut(Plane::Data, address, length)
            .ok_or(Fault::Write(address))?
            .copy_from_slice(bytes);
        for (plane, present) in [(Plane::Secret, colours.secret), (Plane::Public, colours.public)] {
            // A plane that was never used is left untouched, and so takes no memory.
            if self.core.tracking != Tracking::Concrete
                && (plane == Plane::Secret || self.core.has_public)
            {
                memory
                    .bytes_mut(plane, address, length)
                    .ok_or(Fault::Write(address))?
                    .fill(if present { 0xff } else { 0 });
            }
        }
        Ok(())
    }

    /// In a symbolic run, the addresses within the range of an event's at which its access would touch a secret.
    pub fn secrets_in_reach(&self, event: &Event) -> Vec<Range> {
        let (terms, mut found) = (&self.core.terms, Vec::<Range>::new());
        // By now the path has fixed the address, so its range is taken from when it was formed.
        let reach = terms.node(event.word.term).range;
        for chunk in terms.chunks_in(reach.low..=reach.high.saturating_add(8)) {
            let bytes = self.core.memory.bytes(Plane::Secret, chunk.start, chunk.end - chunk.start);
            for (address, _) in chunk.zip(bytes.unwrap_or_default()).filter(|(_, bits)| **bits != 0)
            {
                let low = address - (u64::from(event.size) - 1);
                match found.last_mut() {
                    Some(last) if last.high + 1 >= low => last.high = address,
                    _ => found.push(Range::new(low, address)),
                }
            }
        }
        found.retain(|range| range.low <= reach.high && reach.low <= range.high);
        found
    }

    /// The calls that have not returned, outermost first.
    #[inline]
    pub fn calls(&self) -> &[Call] {
        self.core.cpu.calls()
    }

    /// A number that changes whenever [`Self::calls`] may have.
    pub fn calls_changed(&self) -> u64 {
        self.core.calls_changed
    }

    /// Whether an instruction has used a secret since this was last asked.
    pub fn take_read_secret(&mut self) -> bool {
        std::mem::take(&mut self.core.cpu.read_secret)
    }

    pub fn set_sights(&mut self, sights: Sights) {
        if std::mem::replace(&mut self.core.sights, sights) != sights {
            self.forget_compiled();
        }
    }

    /// Whether events without a colour are reported too. No compiled code runs while they are.
    pub fn report_all(&mut self, all: bool) {
        self.core.reports_all = all;
    }

    /// The events of the last call to [`Self::step`] or [`Self::run`], which are all of one instruction.
    #[inline]
    pub fn events(&self) -> &[Event] {
        &self.core.events
    }

    /// Reports, for the instruction at `at`, a register whose value the outside world acts on.
    pub fn pin(&mut self, sight: Sight, at: u64, cell: Cell, width: u8) -> u64 {
        self.pin_word(sight, at, self.get(cell), width)
    }

    /// Likewise for any word. Gives its low `width` bits.
    pub fn pin_word(&mut self, sight: Sight, at: u64, word: Word, width: u8) -> u64 {
        match self.code.at(&self.core.memory, at) {
            Ok(index) => self.core.show(sight, self.code.get(index), word, width),
            Err(_) => word.value,
        }
    }

    #[inline]
    pub fn instruction(&mut self, address: u64) -> Result<&Instruction, Fault> {
        let index = self.code.after(self.last, &self.core.memory, address)?;
        Ok(self.code.get(index))
    }

    /// The instruction that [`Self::step`] or [`Self::run`] last interpreted.
    #[inline]
    pub fn last_instruction(&self) -> &Instruction {
        self.code.get(self.last)
    }

    #[cfg(test)]
    pub(crate) fn replace_ops(
        &mut self,
        address: u64,
        ops: Box<[crate::ir::Op]>,
        opaque: Option<Box<crate::x86::lift::Opaque>>,
    ) {
        let index = self.code.at(&self.core.memory, address).unwrap();
        let instruction = self.code.get_mut(index);
        (instruction.ops, instruction.opaque) = (ops, opaque);
    }

    fn mark_instruction(
        &mut self,
        address: u64,
        flag: fn(&mut Instruction) -> &mut bool,
    ) -> Result<(), Fault> {
        let index = self.code.at(&self.core.memory, address)?;
        if !std::mem::replace(flag(self.code.get_mut(index)), true) {
            self.marked.push(index);
            self.jit.exclude(&mut self.core.cpu, index);
        }
        Ok(())
    }

    pub fn set_breakpoint(&mut self, address: u64) -> Result<(), Fault> {
        self.mark_instruction(address, |instruction| &mut instruction.breakpoint)
    }

    /// Makes the instruction at an address report its events even when they have no colour.
    pub fn watch(&mut self, address: u64) -> Result<(), Fault> {
        self.mark_instruction(address, |instruction| &mut instruction.watched)
    }

    pub fn clear_watches(&mut self) {
        self.marked.iter().for_each(|index| self.code.get_mut(*index).watched = false);
        self.marked.retain(|index| self.code.get(*index).breakpoint);
    }

    /// Removes all breakpoints and watches.
    pub fn unmark(&mut self) {
        for index in self.marked.drain(..) {
            let instruction = self.code.get_mut(index);
            (instruction.watched, instruction.breakpoint) = (false, false);
        }
    }

    /// Empties the log of stores, and says whether to keep one. No compiled code runs while one is kept.
    #[inline]
    pub fn keep_journal(&mut self, keep: bool) {
        self.core.journal.restart(keep);
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        self.core.journal.mark()
    }

    pub fn save(&self, checkpoint: &mut Checkpoint) {
        self.core.save(checkpoint);
    }

    /// Goes back to a checkpoint. Memory goes back as far as the journal covers it.
    pub fn roll_back(&mut self, checkpoint: &Checkpoint) {
        self.core.roll_back(checkpoint);
        (self.at_head, self.resuming) = (true, false);
    }

    /// Puts back what the stores since `mark` overwrote, until the next rollback.
    pub fn bypass_stores(&mut self, mark: Mark) {
        self.core.bypass_stores(mark);
    }

    #[inline(always)]
    fn interpret(&mut self, index: Index) -> Result<(), Stop> {
        let instruction = self.code.get(index);
        self.last = index;
        if self.core.executed >= self.core.limit {
            return Err(Stop::Limit);
        }
        if instruction.breakpoint {
            self.resuming = !self.resuming;
            if self.resuming {
                return Err(Stop::Breakpoint);
            }
        }
        self.at_head = instruction.ends_run;
        match instruction.flow {
            Flow::Unsupported => return Err(Stop::Unsupported),
            Flow::Direct { target, .. }
                if target == instruction.address()
                    && instruction.ops.is_empty()
                    && !self.core.journal.is_open() =>
            {
                return Err(Stop::Limit);
            }
            _ if let Some(unicorn) = &mut self.unicorn => {
                unicorn.execute(&mut self.core, index, instruction).map_err(|objection| {
                    self.objection = objection;
                    self.core.pc = instruction.address();
                    Stop::Unsupported
                })??;
            }
            _ => self.core.execute(instruction)?,
        }
        if let Flow::System(what) = instruction.flow {
            self.at_head = true;
            return Err(Stop::System { what, at: instruction.address() });
        }
        Ok(())
    }

    /// Interprets one instruction. Its events are there whatever the result.
    #[inline]
    pub fn step(&mut self) -> Result<(), Stop> {
        self.core.events.clear();
        let index = self.code.after(self.last, &self.core.memory, self.core.pc)?;
        self.interpret(index)
    }

    /// After [`Stop::Unsupported`], says why. It goes on from "it ...".
    pub fn refusal(&self) -> String {
        let last = self.last_instruction();
        let why = if last.flow == Flow::Unsupported { "is not supported" } else { &self.objection };
        format!("ran the instruction `{}`, which {why}", last.text())
    }

    /// Moves past the instruction at `pc` without running it.
    pub fn skip(&mut self) {
        if let Ok(index) = self.code.at(&self.core.memory, self.core.pc) {
            self.last = index;
            self.set_pc(self.code.get(index).end());
        }
    }

    fn mode(&self) -> Option<Mode> {
        let core = &self.core;
        let mode = match core.tracking {
            Tracking::Concrete => Mode::Colourless,
            Tracking::Coloured if self.is_exact => Mode::CleanOnly,
            Tracking::Coloured if core.has_public => Mode::Both,
            Tracking::Coloured => Mode::SecretOnly,
            Tracking::Symbolic => Mode::CleanOnly,
        };
        let interprets = core.reports_all || core.journal.is_open() || self.unicorn.is_some();
        (core.memory.is_direct() && !interprets).then_some(mode)
    }

    /// Runs until an instruction has events, or the machine stops. The events are there whatever the result.
    pub fn run(&mut self) -> Result<(), Stop> {
        self.core.events.clear();
        let mode = self.mode();
        let mut declined = false;
        loop {
            let mut index = self.code.after(self.last, &self.core.memory, self.core.pc)?;
            if let Some(mode) = mode.filter(|_| self.at_head) {
                let before = self.core.executed;
                index = self.jit.accelerate(&mut self.core, &mut self.code, mode, index)?;
                // Compiled code stopped for this instruction, and may go on after it.
                declined = self.core.executed != before;
            }
            self.interpret(index)?;
            self.at_head |= std::mem::take(&mut declined)
                || matches!(self.code.get(index).flow, Flow::Repeat { .. });
            if !self.core.events.is_empty() {
                self.at_head = true;
                return Ok(());
            }
        }
    }
}
