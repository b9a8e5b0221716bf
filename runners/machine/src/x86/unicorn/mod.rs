//! The Unicorn back end: a second opinion on every instruction.
//!
//! Unicorn runs the instruction, and gives its results, accesses, fault and successor. The lifted
//! form then runs from the same state, for the colours and terms. The machine goes on only if the
//! two agree, so what Unicorn gets wrong is refused and never becomes a trace.

mod engine;
mod plan;

#[cfg(test)]
mod tests;

use std::io;

use iced_x86::Mnemonic;

use self::engine::{Engine, Piece, Ran};
use self::plan::Plan;
use super::code::Index;
use super::state::{FLAGS, RCX, ZF};
use super::{Flow, Instruction};
use crate::core::Core;
use crate::event::Sight;
use crate::ir::{Cell, Fault, mask};
use crate::memory::Plane;

/// The vector of a division's fault.
const DIVIDE: u32 = 0;

/// A run of bytes that an instruction loads or stores: which it does, the first, and how many.
type Span = (bool, u64, u64);

pub(crate) struct Unicorn {
    engine: Engine,
    /// By the instruction's number.
    plans: Vec<Option<Plan>>,
    ran: Ran,
    /// What Unicorn accessed, and what the lifted form did.
    spans: [Vec<Span>; 2],
}

// SAFETY: the engine's counted references all lie within this value, so they move together, and
// nothing can be done through a shared reference to it.
unsafe impl Send for Unicorn {}
// SAFETY: as above.
unsafe impl Sync for Unicorn {}

/// Sorts spans, and joins those that touch.
fn join(spans: &mut Vec<Span>) {
    spans.sort_unstable();
    spans.dedup_by(|(stores, start, size), (stored, first, length)| {
        let distance = start.wrapping_sub(*first);
        let touches = stores == stored && distance <= *length;
        if touches {
            *length = (*length).max(distance + *size);
        }
        touches
    });
}

impl Unicorn {
    pub fn new() -> io::Result<Self> {
        let (engine, ran) = (Engine::new().map_err(engine::describe)?, Ran::default());
        Ok(Self { engine, plans: Vec::new(), ran, spans: Default::default() })
    }

    pub fn forget_code(&mut self) {
        self.plans.clear();
        self.engine.forget_code();
    }

    /// Runs an instruction. The outer error says what is wrong with it, and goes on from "which ...".
    #[inline(never)]
    pub fn execute(
        &mut self,
        core: &mut Core,
        index: Index,
        instruction: &Instruction,
    ) -> Result<Result<(), Fault>, String> {
        let failed = |error| format!("Unicorn fails on: {}", engine::describe(error));
        if self.engine.is_full() {
            self.engine = Engine::new().map_err(failed)?;
            self.plans.clear();
        }
        let index = index as usize;
        if self.plans.len() <= index {
            self.plans.resize_with(index + 1, || None);
        }
        if self.plans[index].is_none() {
            let plan = Plan::new(instruction)?;
            self.engine.add_code(&core.memory, instruction).map_err(failed)?;
            self.plans[index] = Some(plan);
        }
        let plan = self.plans[index].as_ref().expect("just made");
        if !plan.computes {
            return Ok(core.execute(instruction));
        }
        let count = core.cpu.registers.value[usize::from(RCX)];
        self.engine.run(core, plan, &mut self.ran).map_err(failed)?;

        let (first, reports_all) = (core.events.len(), core.reports_all);
        core.reports_all = true;
        let result = core.execute(instruction);
        core.reports_all = reports_all;
        let difference = self.difference(core, index, instruction, (result, count));
        if !reports_all && !instruction.watched {
            core.events.extract_if(first.., |event| !event.word.colours().any()).for_each(drop);
        }
        match difference {
            None => Ok(result),
            Some(what) => Err(format!("Unicorn does not run right: it differs in {what}")),
        }
    }

    /// Where Unicorn parts from the lifted form, which has just run.
    fn difference(
        &mut self,
        core: &Core,
        index: usize,
        instruction: &Instruction,
        (result, count): (Result<(), Fault>, u64),
    ) -> Option<&'static str> {
        match (result, self.ran.exception) {
            (Ok(()), None) => {}
            // Unicorn does not check alignment.
            (Err(Fault::Divide), Some(DIVIDE)) | (Err(Fault::Misaligned(_)), _) => return None,
            // Its own memory never faults, and holds zeros where the guest's does.
            (Err(Fault::Read(address) | Fault::Write(address)), None | Some(DIVIDE)) => {
                let is_there = |piece: &Piece| {
                    [piece.address, core.used_address(piece.address)]
                        .iter()
                        .any(|start| address.wrapping_sub(*start) < piece.size.into())
                };
                return (!self.ran.pieces.iter().any(is_there)).then_some("an address");
            }
            _ => return Some("whether it faults"),
        }
        if !self.accesses_agree(core) {
            return Some("an address");
        }
        let values = &core.cpu.registers.value;
        // Unicorn may take one more round to see that the count is 0.
        let is_last_round =
            matches!(instruction.flow, Flow::Repeat { .. }) && values[usize::from(RCX)] == 0;
        if self.ran.pc != core.pc && !is_last_round {
            return Some("where it goes");
        }
        if is_undefined(instruction, core, count) {
            return None;
        }
        let plan = self.plans[index].as_ref().expect("it has run");
        let flags = FLAGS.iter().filter(|flag| flag.bit & plan.flags != 0);
        let mut flags = flags.map(|flag| (flag.cell, self.ran.rflags >> flag.position & 1));
        let is_alike =
            |(cell, value): (Cell, u64)| plan.likeness.holds(values[usize::from(cell)], value);
        let is_stored = |piece: &Piece| {
            let address = core.used_address(piece.address);
            let held = core.memory.read(Plane::Data, address, piece.size);
            piece.stored.is_none_or(|value| {
                held == Some(value & plan.stored_bits & mask(piece.size * 8))
                    || core.leniency.is_some()
            })
        };
        if !self.ran.results.iter().copied().all(is_alike) {
            Some("a register")
        } else if flags.any(|(cell, value)| values[usize::from(cell)] != value) {
            Some("a flag")
        } else {
            (!self.ran.pieces.iter().all(is_stored)).then_some("what it stores")
        }
    }

    fn accesses_agree(&mut self, core: &Core) -> bool {
        let [theirs, ours] = &mut self.spans;
        theirs.clear();
        theirs.extend(self.ran.pieces.iter().map(|piece| {
            (piece.stored.is_some(), core.used_address(piece.address), piece.size.into())
        }));
        ours.clear();
        let accesses = core.events.iter().filter(|e| matches!(e.sight, Sight::Load | Sight::Store));
        ours.extend(accesses.map(|e| (e.sight == Sight::Store, e.word.value, e.size.into())));
        join(theirs);
        join(ours);
        // Unicorn loads the whole of some vector operands of which only the low part is used.
        let agree =
            |(a, b): (&Span, &Span)| a == b || ((a.0, a.1) == (false, b.1) && !b.0 && a.2 > b.2);
        theirs.len() == ours.len() && theirs.iter().zip(&*ours).all(agree)
    }
}

/// Whether the manuals leave open what an instruction has just given. `count` is what `rcx` held.
fn is_undefined(instruction: &Instruction, core: &Core, count: u64) -> bool {
    let decoded = &instruction.decoded;
    let is_narrow = decoded.op0_register().is_gpr16() || decoded.memory_size().size() == 2;
    match decoded.mnemonic() {
        Mnemonic::Bsf | Mnemonic::Bsr => core.cpu.registers.value[usize::from(ZF)] == 1,
        Mnemonic::Bswap => is_narrow,
        Mnemonic::Shld | Mnemonic::Shrd => {
            is_narrow && decoded.try_immediate(2).unwrap_or(count) % 32 > 16
        }
        _ => false,
    }
}
