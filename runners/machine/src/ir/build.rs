//! Builds one instruction's ops, folding what is constant.

use super::{
    Access, Action, Cell, Function, IMMEDIATE, Op, STATE, Shape, TEMPORARIES, Unit, ZERO, evaluate,
    mask,
};

/// An operand under construction. Bits above the width of the op that reads it are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Cell(Cell),
    Constant(u64),
}

impl From<u64> for Value {
    fn from(constant: u64) -> Self {
        Self::Constant(constant)
    }
}

const NONE: Value = Value::Constant(0);

/// Past this many ops, results are copied into the state rather than computed there.
const PLACE_LIMIT: usize = 40;

/// Collects ops. State cells are written last, so an instruction that faults changes no register,
/// and every read sees the state from before the instruction.
#[derive(Default)]
pub struct Builder {
    ops: Vec<Op>,
    writes: Vec<(Cell, Value, u8)>,
    /// The number of ops up to the last one that can fault or report.
    effects: usize,
}

macro_rules! binary {
    ($($name:ident $function:ident),*) => {$(
        pub fn $name(&mut self, width: u8, a: impl Into<Value>, b: impl Into<Value>) -> Value {
            self.compute(Shape::new(Function::$function, width), [a.into(), b.into(), NONE])
        }
    )*};
}

impl Builder {
    binary!(add Add, sub Sub, below Below, less Less, equal Equal, and And, or Or, xor Xor, mul Mul);
    binary!(shl ShiftLeft, shr ShiftRight, sar ShiftRightSigned, rol RotateLeft);

    pub fn clear(&mut self) {
        self.ops.clear();
        self.writes.clear();
        self.effects = 0;
    }

    /// Each op has the temporary of its own index.
    fn push(&mut self, action: Action, width: u8, values: [Value; 3], fixed: Option<u64>) -> Value {
        let mut immediate = fixed;
        let operands = values.map(|value| match value {
            Value::Cell(cell) => cell,
            Value::Constant(0) => ZERO,
            Value::Constant(constant) if *immediate.get_or_insert(constant) == constant => {
                IMMEDIATE
            }
            Value::Constant(_) => self.cell(value),
        });
        let result = TEMPORARIES + self.ops.len() as Cell;
        let immediate = immediate.unwrap_or(0);
        self.ops.push(Op { action, width, position: 0, result, operands, immediate });
        if !matches!(action, Action::Compute(_)) {
            self.effects = self.ops.len();
        }
        Value::Cell(result)
    }

    /// A temporary that holds the value as it is now.
    pub fn cell(&mut self, value: Value) -> Cell {
        match value {
            Value::Cell(cell) if cell >= TEMPORARIES => cell,
            _ => {
                self.push(Action::Compute(Function::Move), 64, [value, NONE, NONE], None);
                TEMPORARIES + self.ops.len() as Cell - 1
            }
        }
    }

    /// How many low bits of the value can be set.
    fn significant(&self, value: Value) -> u8 {
        match value {
            Value::Constant(constant) => 64 - constant.leading_zeros() as u8,
            Value::Cell(cell) if cell < TEMPORARIES => 64,
            Value::Cell(cell) => {
                let op = &self.ops[usize::from(cell - TEMPORARIES)];
                match op.action {
                    Action::Compute(function) => Shape::new(function, op.width).result_width(),
                    _ => op.width,
                }
            }
        }
    }

    pub fn compute(&mut self, shape: Shape, [a, b, c]: [Value; 3]) -> Value {
        use Function::*;
        use Value::Constant;
        let Shape { function, width, position } = shape;
        match (function, [a, b, c]) {
            (_, [Constant(a), Constant(b), Constant(c)]) => Constant(evaluate(shape, [a, b, c])),
            (Move, _) if self.significant(a) <= width => a,
            (Extract, _) if position == 0 => self.zext(width, a),
            (Deposit, _) if width == 64 || (a == NONE && position == 0) => self.zext(width, b),
            (Xor | Sub | Below | Less | Equal, _) if a == b && a != NONE => {
                self.compute(shape, [NONE, NONE, c])
            }
            (And | Or, _) if a == b => self.zext(width, a),
            (And, [NONE, _, _] | [_, NONE, _]) => NONE,
            (Add | Or | Xor, [NONE, x, NONE])
            | (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | RotateLeft, [x, NONE, NONE]) => {
                self.zext(width, x)
            }
            (Select, [_, _, Constant(c)]) => self.zext(width, if c & 1 == 1 { a } else { b }),
            _ => {
                let result = self.push(Action::Compute(function), width, [a, b, c], None);
                self.ops.last_mut().expect("just pushed").position = position;
                result
            }
        }
    }

    pub fn unary(&mut self, function: Function, width: u8, a: Value) -> Value {
        self.compute(Shape::new(function, width), [a, NONE, NONE])
    }

    /// The low `width` bits, with zeros above.
    pub fn zext(&mut self, width: u8, a: Value) -> Value {
        self.unary(Function::Move, width, a)
    }

    pub fn sext(&mut self, from: u8, to: u8, a: Value) -> Value {
        self.compute(Shape::new(Function::SignExtend, to).at(from), [a, NONE, NONE])
    }

    pub fn extract(&mut self, a: Value, position: u8, width: u8) -> Value {
        self.compute(Shape::new(Function::Extract, width).at(position), [a, NONE, NONE])
    }

    pub fn bit(&mut self, a: Value, position: u8) -> Value {
        self.extract(a, position, 1)
    }

    pub fn deposit(&mut self, whole: Value, position: u8, width: u8, part: Value) -> Value {
        self.compute(Shape::new(Function::Deposit, width).at(position), [whole, part, NONE])
    }

    pub fn not(&mut self, width: u8, a: Value) -> Value {
        self.xor(width, a, mask(width))
    }

    pub fn select(
        &mut self,
        width: u8,
        condition: Value,
        yes: impl Into<Value>,
        no: impl Into<Value>,
    ) -> Value {
        self.compute(Shape::new(Function::Select, width), [yes.into(), no.into(), condition])
    }

    /// A value that depends on all of `parts`.
    pub fn digest(&mut self, parts: impl IntoIterator<Item = Value>) -> Value {
        let digest = Shape::new(Function::Digest, 64);
        parts.into_iter().fold(NONE, |sum, part| self.compute(digest, [sum, part, NONE]))
    }

    /// The value in `computed`, known only as function number `id` of `digest`.
    pub fn opaque(&mut self, width: u8, computed: Cell, digest: Value, id: u64) -> Value {
        let operands = [Value::Cell(computed), digest, id.into()];
        self.push(Action::Compute(Function::Opaque), width, operands, None)
    }

    pub fn load(&mut self, width: u8, (base, offset): (Value, u64), access: Access) -> Value {
        self.push(Action::Load(access), width, [base, NONE, NONE], Some(offset))
    }

    pub fn store(&mut self, width: u8, (base, offset): (Value, u64), value: Value, access: Access) {
        self.push(Action::Store(access), width, [base, value, NONE], Some(offset));
    }

    /// Loads if `condition`, which must be pinned, is 1. Gives 0 otherwise.
    pub fn load_if(&mut self, condition: Value, width: u8, at: (Value, u64), how: Access) -> Value {
        let base = Value::Cell(self.cell(at.0));
        let result = self.cell(NONE);
        self.effect(Action::SkipUnless, 1, condition);
        self.load(width, (base, at.1), how);
        self.ops.last_mut().expect("just pushed").result = result;
        Value::Cell(result)
    }

    /// Stores if `condition`, which must be pinned, is 1.
    pub fn store_if(
        &mut self,
        condition: Value,
        width: u8,
        at: (Value, u64),
        value: Value,
        how: Access,
    ) {
        let [base, value] = [at.0, value].map(|value| Value::Cell(self.cell(value)));
        self.effect(Action::SkipUnless, 1, condition);
        self.store(width, (base, at.1), value, how);
    }

    pub fn prefetch(&mut self, (base, offset): (Value, u64)) {
        self.push(Action::Prefetch, 64, [base, NONE, NONE], Some(offset));
    }

    pub fn feed(&mut self, unit: Unit, width: u8, operand: Value) {
        self.effect(Action::Feed(unit), width, operand);
    }

    /// An action with one operand.
    pub fn effect(&mut self, action: Action, width: u8, operand: Value) -> Value {
        self.push(action, width, [operand, NONE, NONE], None)
    }

    /// Writes a cell outside the state at once.
    pub fn stage(&mut self, cell: Cell, value: Value) {
        self.push(Action::Compute(Function::Move), 64, [value, NONE, NONE], None);
        self.ops.last_mut().expect("just pushed").result = cell;
    }

    /// Gives a state cell the low `width` bits of `value` when the instruction ends.
    pub fn set(&mut self, cell: Cell, width: u8, value: Value) {
        self.writes.retain(|(written, ..)| *written != cell);
        if value != Value::Cell(cell) || width < 64 {
            self.writes.push((cell, value, width));
        }
    }

    /// What a state cell will hold if nothing else is set.
    pub fn pending(&mut self, cell: Cell) -> Value {
        match self.writes.iter().find(|(written, ..)| *written == cell) {
            Some(&(_, value, width)) => self.zext(width, value),
            None => Value::Cell(cell),
        }
    }

    /// Every state cell that was read, and every value that was loaded.
    pub fn inputs(&self) -> Vec<Value> {
        let loaded = self.ops.iter().filter(|op| matches!(op.action, Action::Load(_)));
        let read = self.ops.iter().flat_map(|op| op.operands);
        let state = read.filter(|cell| usize::from(*cell) < STATE);
        let mut cells: Vec<Cell> = state.chain(loaded.map(|op| op.result)).collect();
        cells.sort_unstable();
        cells.dedup();
        cells.into_iter().map(Value::Cell).collect()
    }

    /// Makes the op that computes `value` write `cell` itself, if nothing could tell.
    fn place(&mut self, cell: Cell, value: Value, width: u8, kept: Option<Cell>) -> bool {
        let Value::Cell(temporary @ TEMPORARIES..) = value else { return false };
        let index = usize::from(temporary - TEMPORARIES);
        let needed =
            |(_, source, _): &(Cell, Value, u8)| [value, Value::Cell(cell)].contains(source);
        let safe = self.ops.len() <= PLACE_LIMIT
            && index + 1 >= self.effects
            && self.significant(value) <= width
            && kept != Some(temporary)
            && !self.writes.iter().any(needed)
            && !self.ops[index + 1..].iter().any(|op| op.operands.contains(&cell));
        if safe {
            self.ops[index].result = cell;
            let later = self.ops[index + 1..].iter_mut().flat_map(|op| &mut op.operands);
            later.filter(|operand| **operand == temporary).for_each(|operand| *operand = cell);
        }
        safe
    }

    /// The finished ops. The temporary `kept` still holds its value after them.
    pub fn finish(&mut self, kept: Option<Cell>) -> &[Op] {
        for index in 0..self.writes.len() {
            let source = self.writes[index].1;
            let overwritten = |(cell, ..): &(Cell, Value, u8)| source == Value::Cell(*cell);
            if self.writes[index + 1..].iter().any(overwritten) {
                self.writes[index].1 = Value::Cell(self.cell(source));
            }
        }
        while let Some((cell, value, width)) = self.writes.pop() {
            if !self.place(cell, value, width, kept) {
                self.push(Action::Compute(Function::Move), width, [value, NONE, NONE], None);
                self.ops.last_mut().expect("just pushed").result = cell;
            }
        }
        &self.ops
    }
}
