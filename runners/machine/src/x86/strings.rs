//! `rep`: its count, and a short cut for the long copies and fills that it is used for.

use iced_x86::{OpKind, Register};

use super::Instruction;
use super::state::{DF, RAX, RCX, RDI, RSI};
use crate::colour::Word;
use crate::core::Core;
use crate::memory::Plane;

impl Core {
    /// Gets ready for a round of a `rep` instruction. False if no round is left.
    pub(crate) fn begin_repeat(&mut self, instruction: &Instruction) -> bool {
        let count = self.pin(instruction, self.cpu.registers.get(RCX), 64);
        self.cpu.registers.set(RCX, Word::plain(count));
        count != 0 && self.repeat_at_once(instruction, count).is_none()
    }

    /// Does all rounds of a `movs` or `stos`, where nobody needs to see them one by one.
    fn repeat_at_once(&mut self, instruction: &Instruction, count: u64) -> Option<()> {
        let [from, to, direction, filler] =
            [RSI, RDI, DF, RAX].map(|cell| self.cpu.registers.get(cell));
        let decoded = &instruction.decoded;
        let copies = decoded.op1_kind() == OpKind::MemorySegRSI
            && decoded.segment_prefix() == Register::None;
        let fills = decoded.op1_kind() == OpKind::Register;
        let steered = to.colours()
            | direction.colours()
            | if copies { from.colours() } else { Default::default() };
        let unseen = !(self.reports_all
            || instruction.watched
            || self.sights.values
            || self.journal.is_open());
        let forward = decoded.op0_kind() == OpKind::MemoryESRDI
            && decoded.rflags_written() == 0
            && direction.value == 0;
        (unseen
            && forward
            && (copies || fills)
            && !steered.any()
            && count <= self.limit.saturating_sub(self.executed))
        .then_some(())?;

        let size = decoded.memory_size().size();
        let length = count.checked_mul(size as u64)?;
        let colours =
            if copies { self.memory.colours_in(from.value, length)? } else { filler.colours() };
        // A copy onto its own source repeats a pattern, and terms are kept byte by byte.
        if (copies && to.value.wrapping_sub(from.value) < length)
            || (self.is_symbolic() && colours.any())
        {
            return None;
        }
        if copies {
            self.memory.copy(from.value, to.value, length)?;
            self.cpu.registers.set(RSI, Word::plain(from.value + length));
        } else {
            for (plane, bits) in
                Plane::ALL.into_iter().zip([filler.value, filler.secret, filler.public])
            {
                let (bytes, pattern) =
                    (self.memory.bytes_mut(plane, to.value, length)?, &bits.to_le_bytes()[..size]);
                match pattern {
                    [byte] => bytes.fill(*byte),
                    _ => bytes
                        .chunks_exact_mut(size)
                        .for_each(|element| element.copy_from_slice(pattern)),
                }
            }
        }
        self.cpu.read_secret |= colours.secret;
        self.cpu.registers.set(RDI, Word::plain(to.value + length));
        self.cpu.registers.set(RCX, Word::plain(0));
        self.executed += count - 1;
        Some(())
    }
}
