//! Carries out what the machine leaves to the world outside it, and says why a run cannot go on.

use super::world::make_public;
use super::{Ending, Leaf, Program, Region};
use crate::ir::{Fault, Function, Shape};
use crate::linux::{STACK, Wish};
use crate::memory::Plane;
use crate::x86::System;
use crate::x86::state::{AF, CF, OF, PF, R8, RAX, RBX, RCX, RDI, RDX, RSI, SF, ZF};
use crate::{Sight, Stop, Word};

const CLASSIFY: u8 = 1;
const DECLASSIFY: u8 = 2;
const ASSUME: u8 = 3;
const OBSERVE: u8 = 4;
const DECLARE: u8 = 5;
pub(super) const START: u8 = 6;
const PANIC: u8 = 7;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const MAKE_MEM_UNDEFINED: u64 = 0x4d43_0001;
const MAKE_MEM_DEFINED: u64 = 0x4d43_0002;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: u64 = 0x4d43_000b;

/// How far below the stack an access still counts as its overflow.
const STACK_GAP: u64 = 64 << 20;
/// Declassifying more than this ends a wrong path.
const TRANSIENT_BYTES: u64 = 4096;
const MESSAGE_BYTES: u64 = 1000;

impl Program {
    /// A failure of the instruction at `at`. The cause goes on from "it ...".
    pub(super) fn failure(&self, at: u64, cause: impl Into<String>) -> Ending {
        Ending::Failed { cause: cause.into(), place: self.place(at) }
    }

    fn fault(&self, at: u64, fault: Fault) -> Ending {
        match fault {
            Fault::Read(address) | Fault::Write(address) | Fault::Access(address)
                if (STACK.start - STACK_GAP..STACK.start).contains(&address) =>
            {
                self.failure(
                    at,
                    format!("overflowed its stack of {} MiB", (STACK.end - STACK.start) >> 20),
                )
            }
            _ => self.failure(at, format!("crashed on {fault}")),
        }
    }

    /// Deals with a stop of the machine on the real path.
    pub fn handle(&mut self, stop: Stop) -> Result<(), Ending> {
        let pc = self.machine.pc();
        match stop {
            Stop::Breakpoint => self.cross(),
            Stop::System { what, at } => self.carry_out(what, at),
            Stop::Fault(fault) => Err(self.fault(pc, fault)),
            Stop::Limit => Err(Ending::TooLong { place: self.place(pc) }),
            Stop::Unsupported => Err(self.failure(pc, self.machine.refusal())),
        }
    }

    /// Deals with a stop on a wrong path, where only registers and stores may change. Says whether the path goes on.
    pub fn handle_transient(&mut self, stop: Stop) -> Result<bool, Ending> {
        Ok(match stop {
            Stop::System { what: System::Call | System::Request(PANIC), .. } => false,
            Stop::System { what: what @ (System::Cpuid | System::Xgetbv), at } => {
                self.carry_out(what, at).is_ok()
            }
            // What the user calls public is public here too.
            Stop::System { what: System::Request(DECLASSIFY), .. } => {
                let [address, length] = [RDI, RSI].map(|cell| self.machine.get(cell).value);
                length <= TRANSIENT_BYTES
                    && make_public(&mut self.machine, address, length, None).is_ok()
            }
            Stop::System { .. } | Stop::Breakpoint => true,
            Stop::Unsupported if !self.machine.last_instruction().is_barrier() => {
                return self.handle(stop).map(|()| false);
            }
            Stop::Unsupported | Stop::Fault(_) | Stop::Limit => false,
        })
    }

    fn carry_out(&mut self, what: System, at: u64) -> Result<(), Ending> {
        let Self { machine, world, .. } = self;
        match what {
            System::Call => {
                self.can_rewind = false;
                let wish = self
                    .process
                    .system_call(machine, at)
                    .map_err(|cause| self.failure(at, cause))?;
                self.note_modules();
                wish.map_or(Ok(()), |wish| self.grant(wish))
                    .map_err(|fault| self.fault(at, fault))?;
            }
            System::Cpuid => {
                let leaf = machine.pin(Sight::Shape, at, RAX, 32) as u32;
                // Callers leave anything in `ecx` where it has no meaning.
                let sub_leaf =
                    if leaf <= 3 { 0 } else { machine.pin(Sight::Shape, at, RCX, 32) as u32 };
                let answer = self.identity.cpuid(leaf, sub_leaf);
                [RAX, RBX, RCX, RDX]
                    .into_iter()
                    .zip(answer)
                    .for_each(|(cell, value)| machine.set(cell, Word::plain(value.into())));
                self.asked_cpu |= !self.symbols.is_system(at);
            }
            System::Xgetbv => [(RAX, self.identity.xgetbv()), (RDX, 0)]
                .into_iter()
                .for_each(|(cell, value)| machine.set(cell, Word::plain(value))),
            System::Time { processor } => {
                let halves = [
                    world.clock(machine, |ticks| ticks << 8 & 0xffff_ffff, 32),
                    world.clock(machine, |ticks| ticks >> 24, 32),
                ];
                [RAX, RDX].into_iter().zip(halves).for_each(|(cell, word)| machine.set(cell, word));
                if processor {
                    machine.set(RCX, Word::plain(0));
                }
            }
            System::Random { cell, width } => {
                let mut word = world.random_word(machine, width);
                if width < 32 {
                    word = machine.apply(
                        Shape::new(Function::Deposit, width),
                        [machine.get(cell), word, Word::plain(0)],
                    );
                }
                machine.set(cell, word);
                [CF, PF, AF, ZF, SF, OF]
                    .into_iter()
                    .for_each(|flag| machine.set(flag, Word::plain((flag == CF).into())));
            }
            System::Request(code) => self.request(code, at)?,
            System::ClientRequest => {
                self.client_request(at).map_err(|fault| self.fault(at, fault))?
            }
        }
        Ok(())
    }

    fn grant(&mut self, wish: Wish) -> Result<(), Fault> {
        let Self { machine, world, .. } = self;
        match wish {
            Wish::Randomness { address, length } => {
                world.make_secret(machine, address, length, false)
            }
            Wish::Seconds => {
                let seconds = world.seconds(machine);
                machine.set(RAX, seconds);
                Ok(())
            }
            Wish::Time { address, parts } => {
                let (seconds, fraction) =
                    (world.seconds(machine), world.clock(machine, |_| 0, parts.ilog2() as u8));
                machine.write(address, 8, seconds)?;
                machine.write(address + 8, 8, fraction)
            }
        }
    }

    /// A marker's argument. A marker is no code of the user's, so it shows nothing to an observer.
    fn marker_argument(&mut self, at: u64, word: Word, width: u8) -> u64 {
        self.machine.pin_word(Sight::Marker, at, word, width)
    }

    fn mark(&mut self, secret: bool, at: u64, range: [Word; 2]) -> Result<(), Fault> {
        let [address, length] = range.map(|word| self.marker_argument(at, word, 64));
        if secret {
            self.world.make_secret(&mut self.machine, address, length, true)
        } else {
            self.world.declassify(&mut self.machine, at, address, length)
        }
    }

    fn request(&mut self, code: u8, at: u64) -> Result<(), Ending> {
        let [first, second, third, fourth, fifth] =
            [RDI, RSI, RDX, RCX, R8].map(|cell| self.machine.get(cell));
        match code {
            CLASSIFY | DECLASSIFY => self
                .mark(code == CLASSIFY, at, [first, second])
                .map_err(|fault| self.fault(at, fault)),
            ASSUME if self.machine.pin_word(Sight::Assumption, at, first, 1) == 0 => {
                Err(Ending::Discarded)
            }
            OBSERVE => {
                self.observes = true;
                self.expect(Region::Observed, first.value).map_err(|fault| self.fault(at, fault))
            }
            DECLARE => {
                let leaf = Leaf::read(self.machine.memory(), first.value, &self.leaves);
                self.leaves
                    .push(leaf.ok_or_else(|| self.failure(at, "declared an argument wrongly"))?);
                Ok(())
            }
            PANIC => {
                let text = |address: Word, length: Word| {
                    let bytes = self.machine.memory().bytes(
                        Plane::Data,
                        address.value,
                        length.value.min(MESSAGE_BYTES),
                    );
                    String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
                };
                let (message, file, line) =
                    (text(first, second), text(third, fourth), fifth.value as u32);
                Err(Ending::Panicked { message, file, line, place: self.place(at) })
            }
            _ => Ok(()),
        }
    }

    /// `rax` points to the request and its arguments, and `rdx` has the result.
    fn client_request(&mut self, at: u64) -> Result<(), Fault> {
        let block = self.machine.get(RAX).value;
        let [request, address, length] =
            [0, 8, 16].map(|offset| self.machine.read(block.wrapping_add(offset), 8));
        match request?.value {
            RUNNING_ON_VALGRIND => self.machine.set(RDX, Word::plain(1)),
            code @ (MAKE_MEM_UNDEFINED | MAKE_MEM_DEFINED | MAKE_MEM_DEFINED_IF_ADDRESSABLE) => {
                self.mark(code == MAKE_MEM_UNDEFINED, at, [address?, length?])?;
            }
            _ => {}
        }
        Ok(())
    }
}
