//! Some terms, compiled so that they can be evaluated on many inputs.

use leak_machine::ir::{Shape, evaluate};
use leak_machine::symbolic::{Kind, TableId, Term, Terms};
use rustc_hash::FxHashMap;

use super::is_leaf;

enum Operation {
    Apply(Shape),
    /// The entry of the table of this number.
    Lookup(u32),
}

struct Instruction {
    operation: Operation,
    operands: [u32; 3],
    result: u32,
}

struct Table {
    first: u64,
    stride_bits: u32,
    slots: Vec<u32>,
}

/// Each term has a slot. The caller fills those of the inputs, and [`Plan::run`] the rest.
pub struct Plan {
    instructions: Vec<Instruction>,
    tables: Vec<Table>,
    /// What the slots hold in the run that the terms stand at.
    pub slots: Vec<u64>,
    /// The terms that are not computed, with their slots.
    pub inputs: Vec<(Term, usize)>,
    /// The slot of each root.
    pub outputs: Vec<usize>,
    pub constants: Vec<u64>,
    /// The work that making it took.
    pub size: u64,
}

impl Plan {
    /// A plan for `roots` that takes the terms for which `stop` holds as inputs, besides the leaves.
    pub fn new(terms: &Terms, roots: &[Term], stop: impl Fn(Term) -> bool) -> Self {
        let is_input = |term| stop(term) || is_leaf(terms.node(term));
        let mut slot_of = FxHashMap::<Term, u32>::default();
        let mut tables = FxHashMap::<TableId, u32>::default();
        let (mut pending, mut size) = (roots.to_vec(), 0);
        while let Some(term) = pending.pop() {
            size += 8;
            if slot_of.insert(term, 0).is_some() || is_input(term) {
                continue;
            }
            let node = terms.node(term);
            match node.kind {
                Kind::Lookup(table) if tables.insert(table, 0).is_some() => {
                    pending.push(node.operands[0])
                }
                _ => pending.extend(terms.parts(term)),
            }
        }
        let mut order = Vec::from_iter(slot_of.keys().copied());
        order.sort_unstable();
        slot_of.extend(order.iter().copied().zip(0..));
        tables.clear();

        let mut plan = Self {
            instructions: Vec::new(),
            tables: Vec::new(),
            slots: order.iter().map(|term| terms.node(*term).value).collect(),
            inputs: Vec::new(),
            outputs: roots.iter().map(|root| slot_of[root] as usize).collect(),
            constants: Vec::new(),
            size,
        };
        for (result, term) in (0..).zip(order) {
            let node = terms.node(term);
            let operation = match node.kind {
                Kind::Constant => {
                    plan.constants.push(node.value);
                    continue;
                }
                Kind::Apply(shape) if !is_input(term) => Operation::Apply(shape),
                Kind::Released if !is_input(term) => {
                    Operation::Apply(Shape::new(leak_machine::ir::Function::Move, 64))
                }
                Kind::Lookup(id) if !is_input(term) => {
                    Operation::Lookup(*tables.entry(id).or_insert_with(|| {
                        let table = terms.table_of(id);
                        let slots = table.entries.iter().map(|entry| slot_of[entry]).collect();
                        plan.tables.push(Table {
                            first: table.first,
                            stride_bits: table.stride.ilog2(),
                            slots,
                        });
                        plan.tables.len() as u32 - 1
                    }))
                }
                _ => {
                    plan.inputs.push((term, result as usize));
                    continue;
                }
            };
            let operands = node.operands.map(|operand| slot_of.get(&operand).copied().unwrap_or(0));
            plan.instructions.push(Instruction { operation, operands, result });
        }
        plan
    }

    /// The work that one run takes.
    pub fn cost(&self) -> u64 {
        (self.instructions.len() + self.inputs.len()) as u64
    }

    /// A term of a path that is not taken gets some value, which nothing that is taken depends on.
    #[inline]
    pub fn run(&self, slots: &mut [u64]) {
        for Instruction { operation, operands: [a, b, c], result } in &self.instructions {
            let a = slots[*a as usize];
            slots[*result as usize] = match *operation {
                Operation::Apply(shape) => {
                    evaluate(shape, [a, slots[*b as usize], slots[*c as usize]])
                }
                Operation::Lookup(table) => {
                    let table = &self.tables[table as usize];
                    let index = a.wrapping_sub(table.first) >> table.stride_bits;
                    table.slots.get(index as usize).map_or(0, |slot| slots[*slot as usize])
                }
            };
        }
    }
}
