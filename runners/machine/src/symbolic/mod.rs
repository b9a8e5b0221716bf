//! The IR read as terms: how each coloured value follows from the inputs, and what a path requires of them.

mod matching;
mod path;
mod probe;
mod reseat;
mod shadow;
mod simplify;
mod slice;
mod solver;
mod translate;

#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

pub use self::path::Path;
use self::path::Paths;
use self::shadow::Shadow;
pub use self::solver::{Answer, Goal, Model, Solver};
use crate::colour::Word;
use crate::ir::{Function, Known, Range, Shape, mask};

/// The most terms of one run. Past it colours stay exact, and new values have no term.
const BUDGET: usize = 1 << 22;

/// The number of a [`Node`]. Operands have lower numbers than what is made of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u32);

impl Term {
    /// Stands for a value of which nothing was recorded.
    pub const UNKNOWN: Self = Self(0);
    const ZERO: Self = Self(1);
}

/// Up to eight bytes of a run's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable {
    /// Whether it is among the bytes that the run draws, and not among its arguments.
    pub drawn: bool,
    pub offset: u64,
    pub size: u8,
}

/// The number of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(u32);

/// The addresses that a load may have, their stride, and the load's size.
pub(crate) type TableKey = (Range, u64, u8);

/// What a load through a coloured address chooses from.
#[derive(Clone, Debug)]
pub struct Table {
    pub first: u64,
    pub stride: u64,
    pub entries: Vec<Term>,
    range: Range,
    support: u64,
}

/// How a [`Node`] is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Constant,
    /// The variable of this number.
    Variable(u32),
    Apply(Shape),
    /// The entry of a table at the address in the first operand.
    Lookup(TableId),
    /// The first operand, declassified. A run with another secret is handed this run's value.
    Released,
    /// Anything that its colours and range permit.
    Unknown,
}

/// One value of a run, zero-extended to 64 bits.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub kind: Kind,
    pub operands: [Term; 3],
    pub value: u64,
    pub secret: u64,
    pub public: u64,
    /// It holds on the path that made the node.
    pub range: Range,
    /// A bit for each class of variables that it depends on, and [`RELEASED`] and [`UNSTEERED`].
    support: u64,
}

const VARIABLE_CLASSES: usize = 62;
const RELEASED: u64 = 1 << 62;
const UNSTEERED: u64 = 1 << 63;

/// The terms of one run.
pub struct Terms {
    nodes: Vec<Node>,
    variables: Vec<Variable>,
    constants: FxHashMap<u64, Term>,
    /// The low bits of a term. Sharing them lets a comparison say something of later uses.
    cuts: FxHashMap<(Term, u8), Term>,
    tables: Vec<Table>,
    constant_tables: FxHashMap<TableKey, TableId>,
    entries: usize,
    shadow: Shadow,
    paths: Paths,
}

impl Default for Terms {
    fn default() -> Self {
        let mut terms = Self {
            nodes: Vec::new(),
            variables: Vec::new(),
            constants: FxHashMap::default(),
            cuts: FxHashMap::default(),
            tables: Vec::new(),
            constant_tables: FxHashMap::default(),
            entries: 0,
            shadow: Shadow::default(),
            paths: Paths::default(),
        };
        let anything = Word { secret: u64::MAX, public: u64::MAX, ..Word::plain(0) };
        terms.push(Kind::Unknown, [Term::UNKNOWN; 3], anything, Range::full(64), u64::MAX);
        terms.constant(0);
        terms
    }
}

impl Terms {
    pub(crate) fn clear(&mut self) {
        if self.nodes.len() > 2 || self.path() != Path::default() || !self.shadow.is_empty() {
            *self = Self::default();
        }
    }

    /// Whether new values get no term.
    pub fn is_full(&self) -> bool {
        self.nodes.len() + self.entries / 16 >= BUDGET
    }

    #[inline(always)]
    pub fn node(&self, term: Term) -> &Node {
        &self.nodes[term.0 as usize]
    }

    pub fn variable_of(&self, number: u32) -> Variable {
        self.variables[number as usize]
    }

    pub fn table_of(&self, table: TableId) -> &Table {
        &self.tables[table.0 as usize]
    }

    /// The terms that a term is made of.
    pub fn parts(&self, term: Term) -> impl Iterator<Item = Term> {
        let node = self.node(term);
        let entries = match node.kind {
            Kind::Lookup(table) => &self.table_of(table).entries[..],
            _ => &[],
        };
        node.operands.iter().chain(entries).copied().filter(|part| *part != Term::UNKNOWN)
    }

    /// Whether a term may depend on a declassified value.
    pub fn is_released(&self, term: Term) -> bool {
        self.node(term).support & RELEASED != 0
    }

    fn push(
        &mut self,
        kind: Kind,
        operands: [Term; 3],
        word: Word,
        range: Range,
        support: u64,
    ) -> Word {
        let range = range.meet(word.known().into());
        let varying = range.varying_bits();
        let (value, secret, public) = (word.value, word.secret & varying, word.public & varying);
        let term = Term(self.nodes.len() as u32);
        self.nodes.push(Node { kind, operands, value, secret, public, range, support });
        Word { value, secret, public, term }
    }

    fn constant(&mut self, value: u64) -> Term {
        if let Some(term) = self.constants.get(&value) {
            return *term;
        }
        let word = self.push(
            Kind::Constant,
            [Term::UNKNOWN; 3],
            Word::plain(value),
            Range::exactly(value),
            0,
        );
        self.constants.insert(value, word.term);
        word.term
    }

    /// Gives a word the term of an input, which is known to lie in `range`.
    pub fn variable(&mut self, variable: Variable, word: Word, range: Range) -> Word {
        if self.is_full() {
            return self.unknown(word);
        }
        let number = self.variables.len();
        self.variables.push(variable);
        self.push(
            Kind::Variable(number as u32),
            [Term::UNKNOWN; 3],
            word,
            range,
            1 << (number % VARIABLE_CLASSES),
        )
    }

    /// Gives a word a term that says nothing of where it comes from.
    pub fn unknown(&mut self, word: Word) -> Word {
        if self.is_full() {
            return Word { term: Term::UNKNOWN, ..word };
        }
        self.push(Kind::Unknown, [Term::UNKNOWN; 3], word, Range::full(64), UNSTEERED)
    }

    /// A word with its secret bits made public.
    pub fn release(&mut self, word: Word) -> Word {
        let released = Word { secret: 0, public: word.secret | word.public, ..word };
        if self.is_full() {
            return self.unknown(released);
        }
        let term = self.operand(word, 64);
        let (range, support) = (self.bounds(term), self.node(term).support | RELEASED);
        self.push(Kind::Released, [term, Term::UNKNOWN, Term::UNKNOWN], released, range, support)
    }

    /// A term whose low `width` bits are the word's.
    #[inline]
    pub(crate) fn operand(&mut self, word: Word, width: u8) -> Term {
        match word.term {
            _ if word.known().unknown & mask(width) != 0 && word.term != Term::UNKNOWN => word.term,
            _ if word.known().unknown & mask(width) != 0 => {
                self.push(Kind::Unknown, [Term::UNKNOWN; 3], word, Range::full(64), UNSTEERED).term
            }
            _ if word.value & mask(width) == 0 => Term::ZERO,
            _ => self.constant(word.value & mask(width)),
        }
    }

    /// The low `width` bits of a term.
    fn cut(&mut self, term: Term, width: u8) -> Term {
        let node = *self.node(term);
        if node.range.high <= mask(width) {
            return term;
        }
        if let Some(cut) = self.cuts.get(&(term, width)) {
            return *cut;
        }
        // Made from the node alone, so that it is right on every path on which the node is.
        let bits = mask(width);
        let word = Word {
            value: node.value & bits,
            secret: node.secret & bits,
            public: node.public & bits,
            term,
        };
        let (kind, operands) =
            (Kind::Apply(Shape::new(Function::Move, width)), [term, Term::ZERO, Term::ZERO]);
        let cut = self.push(kind, operands, word, node.range.cut(width), node.support).term;
        self.cuts.insert((term, width), cut);
        cut
    }

    /// A word that is known to be `term`, with only the colours that the term can have.
    fn known_as(&self, word: Word, term: Term, range: Range) -> Word {
        let (node, varying) = (self.node(term), range.varying_bits());
        Word {
            secret: word.secret & node.secret & varying,
            public: word.public & node.public & varying,
            term,
            ..word
        }
    }

    /// Gives the coloured result of a function its term, and takes away the colours that this rules out.
    pub(crate) fn apply(&mut self, shape: Shape, words: &[Word; 3], result: Word) -> Word {
        if self.is_full() {
            return Word { term: Term::UNKNOWN, ..result };
        }
        let (widths, mut words) = (shape.operand_widths(), *words);
        let kept = !mask(shape.width).unbounded_shl(shape.position.into());
        if shape.function == Function::Deposit && words[0].known().unknown & kept == 0 {
            // What is overwritten is no part of the result.
            words[0] = Word::plain(words[0].value & kept);
        }
        let mut operands = [0, 1, 2].map(|n| self.operand(words[n], widths[n]));
        if matches!(shape.function, Function::Below | Function::Less | Function::Equal) {
            operands = [0, 1, 2].map(|n| self.cut(operands[n], widths[n]));
        }
        self.make(shape, operands, result)
    }

    fn make(&mut self, shape: Shape, operands: [Term; 3], result: Word) -> Word {
        if let Some(term) = self.simplify(shape, operands, result) {
            return self.known_as(result, term, self.bounds(term));
        }
        let range = Range::of(shape, operands.map(|term| self.bounds(term)));
        let support = operands.iter().fold(0, |all, term| all | self.node(*term).support);
        self.push(Kind::Apply(shape), operands, result, range, support)
    }

    /// `cut`, which is the low `width` bits of `word`, without the colours that the path rules out.
    pub(crate) fn narrow(&mut self, word: Word, cut: Word, width: u8) -> Word {
        if self.is_full() && self.node(word.term).range.high > mask(width) {
            return Word { term: Term::UNKNOWN, ..cut };
        }
        let whole = self.operand(word, width);
        let term = self.cut(whole, width);
        self.known_as(cut, term, self.range(term))
    }

    pub(crate) fn constant_table(&self, key: TableKey) -> Option<TableId> {
        self.constant_tables.get(&key).copied()
    }

    pub(crate) fn table(&mut self, key: TableKey, entries: Vec<Term>, constant: bool) -> TableId {
        let range = entries
            .iter()
            .map(|entry| self.bounds(*entry))
            .reduce(Range::join)
            .unwrap_or(Range::full(64));
        let support = entries.iter().fold(0, |all, entry| all | self.node(*entry).support);
        let id = TableId(self.tables.len() as u32);
        self.entries += entries.len();
        self.tables.push(Table { first: key.0.low, stride: key.1, entries, range, support });
        if constant {
            self.constant_tables.insert(key, id);
        }
        id
    }

    pub(crate) fn look_up(&mut self, table: TableId, address: Word, result: Word) -> Word {
        let address = self.operand(address, 64);
        let Table { range, support, .. } = *self.table_of(table);
        let support = support | self.node(address).support;
        self.push(
            Kind::Lookup(table),
            [address, Term::UNKNOWN, Term::UNKNOWN],
            result,
            range,
            support,
        )
    }
}

impl Node {
    pub fn known(&self) -> Known {
        Known { value: self.value, unknown: self.secret | self.public }
    }
}
