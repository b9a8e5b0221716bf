//! Loads and stores, through plain and coloured addresses.

use super::Core;
use crate::colour::{Colours, Word};
use crate::event::Sight;
use crate::ir::{
    Access, Action, Cell, Fault, Function, IMMEDIATE, Op, Range, Shape, TEMPORARIES, mask,
};
use crate::memory::{Plane, Rights};
use crate::symbolic::Term;
use crate::x86::Instruction;

/// The most read-only bytes that a coloured address is followed over.
const CONSTANT_REACH: u64 = 16 << 20;
/// Likewise for bytes whose colours must be read each time: without terms, and with.
const LOAD_REACH: [u64; 2] = [16 << 10, 256 << 10];
/// The most bytes that a store through a coloured address is spread over.
const STORE_REACH: u64 = 4 << 10;
/// The most entries of a table that the solver is shown.
const TABLE_ENTRIES: u64 = 4096;

/// The addresses that an access may have: every `stride`th in `range`.
#[derive(Clone, Copy)]
struct Reach {
    range: Range,
    stride: u64,
    size: u8,
}

impl Reach {
    fn bytes(self) -> u64 {
        (self.range.high - self.range.low).saturating_add(self.size.into())
    }

    fn addresses(self) -> impl Iterator<Item = u64> {
        (self.range.low..=self.range.high).step_by(self.stride as usize)
    }
}

impl Core {
    /// Memory that the guest may read, with its colours and term.
    #[inline(always)]
    pub fn read<const COLOURED: bool>(&mut self, address: u64, size: u8) -> Result<Word, Fault> {
        let Some(mut word) = self.memory.read(Plane::Data, address, size).map(Word::plain) else {
            return self.refused_read::<COLOURED>(address, size);
        };
        if COLOURED {
            // SAFETY: the same bytes were just read.
            unsafe {
                word.secret = self.memory.read_unchecked(Plane::Secret, address, size);
                word.public = self.memory.read_unchecked(Plane::Public, address, size);
            }
            if self.is_symbolic() && word.colours().any() {
                word.term = self.terms.load(address, size, word);
            }
        }
        Ok(word)
    }

    /// Writes memory that the guest may write, in a way that a rollback undoes.
    #[inline(always)]
    pub fn write<const COLOURED: bool>(
        &mut self,
        address: u64,
        size: u8,
        word: Word,
    ) -> Result<(), Fault> {
        if !self.memory.permits(address, size.into(), Rights::WRITE) {
            return self.refused_write::<COLOURED>(address, size, word);
        }
        if self.journal.is_open() {
            self.remember(address, size);
        }
        // SAFETY: the range was just checked.
        unsafe {
            self.memory.write_unchecked(Plane::Data, address, size, word.value);
            if COLOURED {
                self.memory.write_unchecked(Plane::Secret, address, size, word.secret);
                self.memory.write_unchecked(Plane::Public, address, size, word.public);
            }
        }
        if COLOURED && self.is_symbolic() && word.colours().any() {
            self.terms.store(address, size, word);
        }
        Ok(())
    }

    pub(super) fn show_address(
        &mut self,
        sight: Sight,
        instruction: &Instruction,
        address: Word,
        size: u8,
    ) {
        if address.colours().any() || self.reports_all || instruction.watched {
            let address = Word { value: self.used_address(address.value), ..address };
            self.report(sight, instruction.address(), address, size);
        }
    }

    /// The address of one part of an access. The first part reports the whole, and faults for it.
    #[inline(always)]
    fn address<const COLOURED: bool>(
        &mut self,
        instruction: &Instruction,
        op: &Op,
        access: Access,
        sight: Sight,
    ) -> Result<Word, Fault> {
        let base = self.word::<COLOURED>(op.operands[0]);
        let mut address = Word::plain(base.value.wrapping_add(op.immediate));
        if base.colours().any() || self.reports_all || instruction.watched {
            address = self.unusual_address(instruction, op, base, access.span, sight);
        }
        if access.span > 8 {
            if access.aligned && !address.value.is_multiple_of(access.span.into()) {
                return Err(Fault::Misaligned(address.value));
            }
            if sight == Sight::Store
                && !self.memory.permits(
                    self.used_address(address.value),
                    access.span.into(),
                    Rights::WRITE,
                )
                && !self.drops_store(address.value, access.span)
            {
                return Err(Fault::Write(address.value));
            }
        }
        Ok(address)
    }

    #[inline(never)]
    fn unusual_address(
        &mut self,
        instruction: &Instruction,
        op: &Op,
        base: Word,
        span: u8,
        sight: Sight,
    ) -> Word {
        let address = self.offset(base, op.immediate);
        if let Some((_, range)) = self.confined.iter().find(|(value, _)| *value == address.value)
            && address.colours().any()
        {
            self.terms.confine(address.term, *range);
        }
        if span > 0 {
            self.show_address(sight, instruction, address, span);
        }
        address
    }

    #[inline(always)]
    pub(super) fn load<const COLOURED: bool>(
        &mut self,
        instruction: &Instruction,
        op: &Op,
        access: Access,
    ) -> Result<Word, Fault> {
        let address = self.address::<COLOURED>(instruction, op, access, Sight::Load)?;
        let word = if address.colours().any() {
            self.load_through(instruction, op, address)?
        } else {
            self.read::<COLOURED>(address.value, op.width / 8)?
        };
        if self.sights.values {
            self.show(Sight::Value, instruction, word, op.width);
        }
        Ok(word)
    }

    #[inline(always)]
    pub(super) fn store<const COLOURED: bool>(
        &mut self,
        instruction: &Instruction,
        op: &Op,
        access: Access,
        word: Word,
    ) -> Result<(), Fault> {
        let address = self.address::<COLOURED>(instruction, op, access, Sight::Store)?;
        if address.colours().any() {
            return self.store_through(instruction, op, address, word);
        }
        self.write::<COLOURED>(address.value, op.width / 8, word)
    }

    /// The range of a cell from the ops that formed it: a sum's own bits say less than its parts do.
    fn range_of(&self, ops: &[Op], cell: Cell, immediate: u64) -> Range {
        if cell == IMMEDIATE {
            return Range::exactly(immediate);
        }
        let by_bits = Range::from(self.cpu.registers.get(cell).known());
        match cell.checked_sub(TEMPORARIES).and_then(|index| ops.get(usize::from(index))) {
            Some(
                op @ Op {
                    action:
                        Action::Compute(
                            function @ (Function::Add | Function::ShiftLeft | Function::Move),
                        ),
                    ..
                },
            ) if by_bits.low != by_bits.high => {
                let operands = op.operands.map(|operand| self.range_of(ops, operand, op.immediate));
                by_bits.meet(Range::of(Shape::new(*function, op.width), operands))
            }
            _ => by_bits,
        }
    }

    fn reach(&self, instruction: &Instruction, op: &Op, address: Word) -> Reach {
        let mut range = self.range_of(&instruction.ops, op.operands[0], 0).offset(op.immediate);
        if self.is_symbolic() {
            range = range.meet(self.terms.range(address.term));
        }
        let stride = 1 << address.known().unknown.trailing_zeros();
        let (below, above) = (address.value - range.low, range.high - address.value);
        let range = Range::new(range.low + below % stride, range.high - above % stride);
        Reach { range, stride, size: op.width / 8 }
    }

    /// A load takes the colours of its address, and of all that it could reach.
    #[inline(never)]
    fn load_through(
        &mut self,
        instruction: &Instruction,
        op: &Op,
        address: Word,
    ) -> Result<Word, Fault> {
        let reach = self.reach(instruction, op, address);
        let (start, bytes) = (reach.range.low, reach.bytes());
        let constant = bytes <= CONSTANT_REACH && self.memory.is_constant(start, bytes);
        let reached = match constant {
            true => Some(Colours::NONE),
            false if bytes <= LOAD_REACH[usize::from(self.is_symbolic())] => {
                self.memory.colours_in(start, bytes)
            }
            false => None,
        };
        let tabulate =
            self.is_symbolic() && bytes / reach.stride <= TABLE_ENTRIES && !self.terms.is_full();
        // Where the solver cannot be shown the secrets within reach, it must be asked to steer onto them.
        let reached = reached.filter(|colours| !self.is_symbolic() || tabulate || !colours.secret);
        if reached.is_none() {
            self.report(Sight::Unbounded, instruction.address(), address, reach.size);
        }
        let here = self.read::<true>(address.value, reach.size)?;
        let colours = address.colours() | reached.unwrap_or(here.colours());
        let word = Word::painted(here.value, mask(op.width), colours);
        Ok(match reached {
            None if self.is_symbolic() && !address.colours().secret => here,
            Some(_) if tabulate => self.look_up(reach, constant, address, word)?,
            _ if self.is_symbolic() => self.terms.unknown(word),
            _ => word,
        })
    }

    fn look_up(
        &mut self,
        reach: Reach,
        constant: bool,
        address: Word,
        result: Word,
    ) -> Result<Word, Fault> {
        let key = (reach.range, reach.stride, reach.size);
        let table = match self.terms.constant_table(key).filter(|_| constant) {
            Some(table) => table,
            None => {
                let mut entry = |at| {
                    self.read::<true>(at, reach.size)
                        .map(|word| self.terms.operand(word, reach.size * 8))
                };
                let entries =
                    reach.addresses().map(&mut entry).collect::<Result<Vec<Term>, Fault>>()?;
                self.terms.table(key, entries, constant)
            }
        };
        Ok(self.terms.look_up(table, address, result))
    }

    /// A store colours every byte that it could reach.
    #[inline(never)]
    fn store_through(
        &mut self,
        instruction: &Instruction,
        op: &Op,
        address: Word,
        word: Word,
    ) -> Result<(), Fault> {
        let reach = self.reach(instruction, op, address);
        let (start, bytes, size) = (reach.range.low, reach.bytes(), reach.size);
        if bytes > STORE_REACH || !self.memory.permits(start, bytes, Rights::READ_WRITE) {
            self.report(Sight::Unbounded, instruction.address(), address, size);
            return self.write::<true>(address.value, size, word);
        }
        if self.is_symbolic() || self.journal.is_open() {
            for candidate in reach.addresses() {
                let here = self.apply(
                    Shape::new(Function::Equal, 64),
                    [address, Word::plain(candidate), Word::plain(0)],
                );
                let old = self.read::<true>(candidate, size)?;
                let new = self.apply(Shape::new(Function::Select, op.width), [word, old, here]);
                self.write::<true>(candidate, size, new)?;
            }
            return Ok(());
        }
        self.write::<false>(address.value, size, word)?;
        let colours = address.colours() | self.narrow(word, op.width).colours();
        for (plane, _) in [(Plane::Secret, colours.secret), (Plane::Public, colours.public)]
            .into_iter()
            .filter(|(_, has)| *has)
        {
            let reached = self.memory.bytes_mut(plane, start, bytes).ok_or(Fault::Write(start))?;
            if reach.stride <= size.into() {
                reached.fill(0xff);
            } else {
                reached
                    .chunks_mut(reach.stride as usize)
                    .for_each(|element| element[..size.into()].fill(0xff));
            }
        }
        Ok(())
    }
}
