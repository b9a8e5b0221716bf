//! One run of an assembly program: what is observed of it, and where it ends.

use leak_check::LeakKind;
use leak_machine::assembly::layout::{self, CODE, SANDBOX, SANDBOX_BYTES};
use leak_machine::assembly::{Assembly, Input, Sandbox};
use leak_machine::ir::{Exception, Fault};
use leak_machine::{Event, Machine, Sight, Stop};
use xxhash_rust::xxh3::xxh3_64;

use super::{Cause, Kind, Limits, Trace};
use crate::Contract;
use crate::clauses::{Grain, Seen, View};
use crate::speculation::{Guess, Halt, World};

type Progress = Result<(), Halt<Box<Cause>>>;

#[cold]
fn fail(cause: Cause) -> Progress {
    Err(Halt::Run(Box::new(cause)))
}

pub struct Run<'a, F> {
    sandbox: &'a mut Sandbox,
    assembly: &'a Assembly,
    contract: &'a Contract,
    view: View,
    limits: &'a Limits,
    input: &'a Input,
    trace: &'a mut Trace,
    watch: F,
    /// Whether the next instruction is observed.
    observing: bool,
    /// The offset of the last instruction that was fetched from the code.
    last: u64,
    /// How many more instructions may be fetched.
    fuel: u64,
    has_faulted: bool,
}

impl<'a, F: FnMut(&mut Machine, &Event)> Run<'a, F> {
    pub fn new(
        sandbox: &'a mut Sandbox,
        assembly: &'a Assembly,
        contract: &'a Contract,
        limits: &'a Limits,
        input: &'a Input,
        trace: &'a mut Trace,
        watch: F,
    ) -> Self {
        trace.clear();
        sandbox.machine.set_sights(contract.sights());
        sandbox.machine.report_all(true);
        let mut run = Self {
            sandbox,
            assembly,
            contract,
            view: *contract.view(),
            limits,
            input,
            trace,
            watch,
            observing: false,
            last: 0,
            fuel: limits.instructions,
            has_faulted: false,
        };
        if run.view.registers {
            run.observe_registers();
        }
        run
    }

    /// The line of the last instruction.
    pub fn line(&self) -> Option<usize> {
        self.assembly.line(self.last)
    }

    fn observe_registers(&mut self) {
        for offset in (layout::REGISTERS..=layout::FLAGS).step_by(8) {
            let word = self.sandbox.input_word(offset);
            let event = self.sandbox.machine.event(Sight::Value, CODE, word);
            (self.watch)(&mut self.sandbox.machine, &event);
            self.trace.push(Kind::Register, word.value);
        }
    }

    #[inline(always)]
    fn push_address(&mut self, kind: Kind, seen: Seen, offset: u64) {
        let [first, second] = seen.of(offset);
        self.trace.push(kind, first);
        if second != first {
            self.trace.push(kind, second);
        }
    }

    /// A load's data comes before its address, as one number however wide it is.
    fn push_data(&mut self, load: usize) {
        let after = self.sandbox.machine.events()[load + 1..].iter();
        let mut kind = Kind::Data;
        for part in after.take_while(|event| event.sight == Sight::Value) {
            self.trace.push(std::mem::replace(&mut kind, Kind::MoreData), part.word.value);
        }
    }

    /// On the real path, refuses an access outside the sandbox, even one to the code.
    fn confine(&self, event: &Event) -> Progress {
        let offset = event.word.value.wrapping_sub(SANDBOX);
        let is_access = matches!(event.sight, Sight::Load | Sight::Store);
        if is_access && offset > SANDBOX_BYTES - u64::from(event.size) {
            let is_canonical = Fault::Read(event.word.value).exception() == Some(Exception::Page);
            if is_canonical && !self.sandbox.machine.last_instruction().is_prefetch() {
                return fail(Cause::LeftSandbox(offset));
            }
        }
        Ok(())
    }

    #[cold]
    fn out_of_fuel(&self) -> Progress {
        let limit = self.limits.instructions;
        let endless = self.sandbox.machine.executed() > self.assembly.code.len() as u64 + 10_000;
        fail(if endless || !self.contract.speculates() {
            Cause::Endless(limit)
        } else {
            Cause::TooManyPaths(limit)
        })
    }

    fn real_fault(&mut self, fault: Fault) -> Progress {
        // An access outside the sandbox has been refused, so a page fault is the faulty page's.
        let is_expected = |exception| {
            exception == Exception::Page
                || self.assembly.fault_handler.is_some()
                || self.limits.expected.contains(&exception)
                || self.contract.expects(exception)
        };
        if !fault.exception().is_some_and(is_expected) {
            return fail(match fault {
                Fault::Read(at) | Fault::Write(at) => Cause::LeftSandbox(at.wrapping_sub(SANDBOX)),
                _ => Cause::Fault(fault),
            });
        }
        let first = !std::mem::replace(&mut self.has_faulted, true);
        let handler = self.assembly.fault_handler.filter(|_| first).ok_or(Halt::Path)?;
        self.sandbox.machine.set_pc(CODE + handler);
        Ok(())
    }
}

impl<F: FnMut(&mut Machine, &Event)> World for Run<'_, F> {
    type Error = Box<Cause>;

    const SEES_EVERY_INSTRUCTION: bool = true;

    #[inline(always)]
    fn machine(&mut self) -> &mut Machine {
        &mut self.sandbox.machine
    }

    #[inline(always)]
    fn is_observed(&self) -> bool {
        self.observing
    }

    #[inline(always)]
    fn fetch(&mut self, guesses: &[Guess]) -> Progress {
        let pc = self.sandbox.machine.pc();
        let offset = pc.wrapping_sub(CODE);
        if offset == self.assembly.exit {
            return Err(Halt::Path);
        }
        if self.fuel == 0 {
            return self.out_of_fuel();
        }
        self.fuel -= 1;
        if self.observing && self.view.pc != Grain::Hidden {
            let size = match self.view.pc {
                Grain::Lines => self.machine().instruction(pc).map_or(0, |it| it.end() - pc),
                _ => 0,
            };
            if let Some(seen) = self.view.pc.of(LeakKind::Branch, size as u8) {
                self.push_address(Kind::Pc, seen, offset);
            }
        }
        if offset >= self.assembly.code.len() as u64 {
            return if guesses.is_empty() {
                fail(Cause::LeftCode(offset))
            } else {
                Err(Halt::Path)
            };
        }
        self.last = offset;
        if guesses.is_empty() {
            self.observing |= offset == self.assembly.measurement_start;
            self.observing &= offset != self.assembly.measurement_end;
        }
        Ok(())
    }

    #[inline(always)]
    fn observe(&mut self, guesses: &[Guess]) -> Progress {
        for index in 0..self.sandbox.machine.events().len() {
            let event = self.sandbox.machine.events()[index];
            if guesses.is_empty() {
                self.confine(&event)?;
            }
            let seen = self.view.sees(&event, !guesses.is_empty()).filter(|_| self.observing);
            if seen.is_some() || event.sight.steers() {
                (self.watch)(&mut self.sandbox.machine, &event);
            }
            let (Some(seen), value) = (seen, event.word.value) else { continue };
            match event.sight {
                Sight::Load => {
                    if self.view.values {
                        self.push_data(index);
                    }
                    self.push_address(Kind::Load, seen, value.wrapping_sub(SANDBOX));
                }
                Sight::Store => self.push_address(Kind::Store, seen, value.wrapping_sub(SANDBOX)),
                Sight::Operand(_) => self.trace.push(Kind::Operand, value),
                Sight::Target(_) if self.view.targets => {
                    self.trace.push(Kind::Source, event.pc - CODE);
                    self.trace.push(Kind::Target, value.wrapping_sub(CODE));
                }
                // The rest shows in the instructions and accesses that follow.
                _ => {}
            }
        }
        Ok(())
    }

    fn observe_unknown(&mut self, event: Event, guesses: &[Guess]) -> Progress {
        if self.view.sees(&event, !guesses.is_empty()).is_some() {
            (self.watch)(&mut self.sandbox.machine, &event);
            self.trace.push(Kind::Digest, event.word.value);
        }
        Ok(())
    }

    fn stop(&mut self, stop: Stop, guesses: &[Guess]) -> Progress {
        match stop {
            Stop::System { what, .. } if self.sandbox.answer(what) => Ok(()),
            Stop::System { .. } if !guesses.is_empty() => Err(Halt::Path),
            Stop::System { .. } => fail(Cause::SystemCall),
            Stop::Breakpoint => Ok(()),
            Stop::Fault(fault) => self.real_fault(fault),
            Stop::Unsupported => fail(Cause::Unsupported(self.sandbox.machine.refusal())),
            Stop::Limit => fail(Cause::Endless(self.limits.instructions)),
        }
    }

    fn input_digest(&mut self) -> u64 {
        let mut used = self.input[..layout::USED].to_vec();
        let flags = used[layout::FLAGS..].first_chunk_mut().expect("in the input");
        *flags = (u64::from_le_bytes(*flags) & layout::FLAG_BITS | 2).to_le_bytes();
        xxh3_64(&used)
    }
}
