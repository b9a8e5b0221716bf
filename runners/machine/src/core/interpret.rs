//! Runs one instruction's ops.

use super::{Core, Tracking};
use crate::colour::Word;
use crate::event::Sight;
use crate::ir::{
    Action, CELLS, Cell, Fault, Function, IMMEDIATE, Op, Shape, evaluate, mask, spread,
};
use crate::x86::native::Call;
use crate::x86::state::RSP;
use crate::x86::{Flow, Instruction, Transfer};

#[inline(always)]
fn at(cell: Cell) -> usize {
    usize::from(cell) % CELLS
}

impl Core {
    /// Runs an instruction and moves `pc` on. After a fault, no register has changed.
    #[inline(always)]
    pub fn execute(&mut self, instruction: &Instruction) -> Result<(), Fault> {
        match self.tracking {
            Tracking::Concrete => self.execute_values(instruction),
            Tracking::Coloured | Tracking::Symbolic => self.interpret::<true>(instruction),
        }
    }

    /// Likewise, but leaves all colours as they are.
    pub fn execute_values(&mut self, instruction: &Instruction) -> Result<(), Fault> {
        self.interpret::<false>(instruction)
    }

    #[inline(always)]
    pub(super) fn word<const COLOURED: bool>(&self, cell: Cell) -> Word {
        let registers = &self.cpu.registers;
        if COLOURED { registers.get(cell) } else { Word::plain(registers.value[at(cell)]) }
    }

    #[inline(always)]
    fn set<const COLOURED: bool>(&mut self, cell: Cell, word: Word) {
        let registers = &mut self.cpu.registers;
        if COLOURED { registers.set(cell, word) } else { registers.value[at(cell)] = word.value }
    }

    #[inline(never)]
    fn interpret<const COLOURED: bool>(&mut self, instruction: &Instruction) -> Result<(), Fault> {
        if matches!(instruction.flow, Flow::Repeat { .. }) && !self.begin_repeat(instruction) {
            self.executed += 1;
            self.pc = instruction.end();
            return Ok(());
        }
        let mut secrets = 0;
        let mut ops = instruction.ops.iter();
        while let Some(op) = ops.next() {
            self.cpu.registers.value[at(IMMEDIATE)] = op.immediate;
            let result = match op.action {
                Action::Compute(function) => self.compute::<COLOURED>(op, function, &mut secrets),
                Action::Load(access) => {
                    let word = self.load::<COLOURED>(instruction, op, access)?;
                    secrets |= word.secret;
                    word
                }
                Action::Store(access) => {
                    let word = self.word::<COLOURED>(op.operands[1]);
                    secrets |= word.secret & mask(op.width);
                    self.store::<COLOURED>(instruction, op, access, word)?;
                    continue;
                }
                Action::SkipUnless => {
                    if self.word::<false>(op.operands[0]).value & 1 == 0 {
                        ops.next();
                    }
                    continue;
                }
                Action::Feed(unit) if !self.sights.sees(unit) => continue,
                _ => self.effect(instruction, op, self.word::<COLOURED>(op.operands[0]))?,
            };
            self.set::<COLOURED>(op.result, result);
        }
        if COLOURED {
            self.cpu.read_secret |= secrets != 0 && !instruction.is_spill;
        }
        self.pc = if instruction.flow == Flow::Next {
            instruction.end()
        } else {
            self.follow::<COLOURED>(instruction)?
        };
        self.executed += 1;
        Ok(())
    }

    #[inline(always)]
    fn compute<const COLOURED: bool>(
        &mut self,
        op: &Op,
        function: Function,
        secrets: &mut u64,
    ) -> Word {
        let [a, b, c] = op.operands;
        let words = [self.word::<COLOURED>(a), self.word::<COLOURED>(b), self.word::<COLOURED>(c)];
        let result = self.apply(Shape { function, width: op.width, position: op.position }, words);
        // What a partial write leaves of a register is no use of it.
        *secrets |= if function == Function::Deposit { words[1].secret } else { result.secret };
        result
    }

    /// The ops that are rare, or slow anyway.
    fn effect(&mut self, instruction: &Instruction, op: &Op, operand: Word) -> Result<Word, Fault> {
        match op.action {
            Action::Prefetch => {
                let address = self.offset(operand, op.immediate);
                self.show_address(Sight::Load, instruction, address, 1);
            }
            Action::Feed(unit) => {
                self.show(Sight::Operand(unit), instruction, operand, op.width);
            }
            Action::Pin => return Ok(Word::plain(self.pin(instruction, operand, op.width))),
            Action::Trap if self.show(Sight::Trap, instruction, operand, 1) == 1 => {
                return Err(Fault::Divide);
            }
            Action::Native => {
                self.cpu.run_opaque(instruction.opaque.as_ref().ok_or(Fault::Illegal)?)?
            }
            _ => {}
        }
        Ok(Word::plain(0))
    }

    /// The address of the next instruction.
    #[inline(always)]
    fn follow<const COLOURED: bool>(&mut self, instruction: &Instruction) -> Result<u64, Fault> {
        let (transfer, target) = match instruction.flow {
            Flow::Next | Flow::System(_) => return Ok(instruction.end()),
            Flow::Illegal | Flow::Unsupported => return Err(Fault::Illegal),
            Flow::Repeat { again } => {
                return Ok(if self.word::<false>(again).value == 1 {
                    instruction.address()
                } else {
                    instruction.end()
                });
            }
            Flow::Branch { condition, when, target } => {
                let mut taken = self.word::<COLOURED>(condition);
                if !when {
                    taken = self.apply(
                        Shape::new(Function::Xor, 1),
                        [taken, Word::plain(1), Word::plain(0)],
                    );
                }
                return Ok(if self.show(Sight::Branch, instruction, taken, 1) == 1 {
                    target
                } else {
                    instruction.end()
                });
            }
            Flow::Direct { transfer, target } => (transfer, target),
            Flow::Indirect { transfer, target } => (
                transfer,
                self.show(Sight::Target(transfer), instruction, self.word::<COLOURED>(target), 64),
            ),
        };
        let stack = self.word::<false>(RSP).value;
        match transfer {
            Transfer::Jump => return Ok(target),
            Transfer::Call => self
                .cpu
                .push_call(Call { return_address: instruction.end() as u32, slot: stack as u32 }),
            Transfer::Return => self.cpu.return_to(stack),
        }
        self.calls_changed += 1;
        Ok(target)
    }

    /// A function of words: its value, its colours and its term.
    #[inline(always)]
    pub fn apply(&mut self, shape: Shape, words @ [a, b, c]: [Word; 3]) -> Word {
        let mut result = Word::plain(evaluate(shape, [a.value, b.value, c.value]));
        if a.known().unknown | b.known().unknown | c.known().unknown != 0 {
            let planes = [[a.secret, b.secret, c.secret], [a.public, b.public, c.public]];
            [result.secret, result.public] =
                spread(shape, [a.known(), b.known(), c.known()], planes);
            if self.is_symbolic() && result.colours().any() {
                result = self.terms.apply(shape, &words, result);
            }
        }
        result
    }

    pub(super) fn offset(&mut self, base: Word, by: u64) -> Word {
        self.apply(Shape::new(Function::Add, 64), [base, Word::plain(by), Word::plain(0)])
    }
}
