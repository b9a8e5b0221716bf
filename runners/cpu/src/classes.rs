//! Inputs that share a contract trace. Random ones never do, so each is given relatives that keep
//! what its trace depends on and differ in all else.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;
use leak_contract::trace::TraceError;
use leak_machine::assembly::Input;
use leak_machine::assembly::layout::{FLAGS, INPUT_BYTES, REGISTERS, USED, VECTORS};

use crate::founders;
use crate::inputs::Recipe;
use crate::model::{Course, Model};
use crate::sandbox::DATA;

/// The inputs for one program.
pub struct Batch {
    pub inputs: Vec<Input>,
    /// Inputs with equal traces. Each is in one pair at most.
    pub pairs: Vec<[usize; 2]>,
}

/// How hard to look for inputs.
#[derive(Clone, Copy)]
pub struct Effort {
    /// How many are drawn for each class.
    pub draws: usize,
    /// How many tries a relative has at changing something that the trace seems to depend on.
    pub tries: usize,
}

/// Bytes of an input that a run reads.
struct Part {
    bytes: Vec<Range<usize>>,
    /// Whether a store came to them first, so that only a wrong path may see them.
    is_stale: bool,
}

/// Beyond this many, the rest of a run's loads are taken as one part.
const MAX_PARTS: usize = 64;

/// The registers, and then what each load reads that no earlier one has.
fn parts(course: &Course) -> Vec<Part> {
    let whole = |bytes: Range<usize>| Part { bytes: vec![bytes], is_stale: false };
    let mut parts = Vec::from_iter((REGISTERS..=FLAGS).step_by(8).map(|at| whole(at..at + 8)));
    parts.push(whole(VECTORS..USED));
    let (mut stored, mut taken) = ([false; USED], [false; USED]);
    for access in &course.accesses {
        let offset = |at: usize| at.saturating_sub(DATA).min(USED);
        let bytes = offset(access.bytes.start)..offset(access.bytes.end);
        if access.is_store {
            stored[bytes].fill(true);
            continue;
        }
        for is_stale in [false, true] {
            let new = bytes.clone().filter(|&at| !taken[at] && stored[at] == is_stale);
            let new = Vec::from_iter(new.map(|at| at..at + 1));
            match parts.len() {
                _ if new.is_empty() => {}
                MAX_PARTS => parts[MAX_PARTS - 1].bytes.extend(new),
                _ => parts.push(Part { bytes: new, is_stale }),
            }
        }
        taken[bytes].fill(true);
    }
    parts
}

/// The bytes of the parts whose bits are set in `chosen`.
fn bytes_of(parts: &[Part], chosen: u64) -> impl Iterator<Item = Range<usize>> {
    let chosen = parts.iter().enumerate().filter(move |(index, _)| chosen >> index & 1 == 1);
    chosen.flat_map(|(_, part)| part.bytes.iter().cloned())
}

/// Asks the machine which parts the trace depends on, by colouring all but those still thought needed.
fn needed_parts(model: &mut Model, input: &Input, parts: &[Part]) -> u64 {
    let mut needed = u64::MAX >> (64 - parts.len());
    for index in 0..parts.len() {
        let (fewer, mut others) = (needed & !(1 << index), [0xff; INPUT_BYTES]);
        bytes_of(parts, fewer).for_each(|bytes| others[bytes].fill(0));
        if !model.depends_on(input, &others) {
            needed = fewer;
        }
    }
    needed
}

struct Maker<'a> {
    model: &'a mut Model,
    recipe: &'a Recipe,
    effort: Effort,
    rng: Rng,
    /// Runs with one path, whose loads meet the same stores, nearly always need the same parts.
    needed: HashMap<(u64, Vec<bool>), u64>,
}

impl Maker<'_> {
    /// Another input with the same trace, unless the contract shows the whole input.
    fn relative(&mut self, input: &Input, course: &Course) -> Result<Option<Input>, TraceError> {
        let (trace, parts) = (self.model.trace(input)?, parts(course));
        let shape = (course.path, parts.iter().map(|part| part.is_stale).collect());
        let mut remembered = self.needed.get(&shape).copied();
        let (mut relative, needed) = loop {
            let needed = remembered.unwrap_or_else(|| needed_parts(self.model, input, &parts));
            let mut relative = self.recipe.plain(&mut self.rng);
            for bytes in bytes_of(&parts, needed) {
                relative[bytes.clone()].copy_from_slice(&input[bytes]);
            }
            if self.model.trace(&relative) == Ok(trace) {
                break (relative, needed);
            }
            if remembered.take().is_none() {
                return Ok(None);
            }
        };
        self.needed.entry(shape).or_insert(needed);

        // A trace shows only some bits of an address, and only which way a branch went.
        let needed = Vec::from_iter((0..parts.len()).filter(|index| needed >> index & 1 == 1));
        for _ in 0..self.effort.tries {
            let Some(part) = self.rng.choice(&needed) else { break };
            let bytes = Vec::from_iter(bytes_of(&parts, 1 << part).flatten());
            let first = if self.rng.bool() { 0 } else { self.rng.usize(..bytes.len()) };
            let mut bolder = relative;
            bytes[first..].iter().for_each(|&at| bolder[at] = self.rng.u8(..));
            if self.model.trace(&bolder) == Ok(trace) {
                relative = bolder;
            }
        }
        Ok(Some(relative))
    }
}

/// Makes inputs for the model's program. Each has run in the model, so each is safe on the CPU.
pub fn batch(
    model: &mut Model,
    recipe: &Recipe,
    effort: Effort,
    seed: u64,
) -> Result<Batch, TraceError> {
    let mut rng = Rng::with_seed(seed ^ recipe.seed.rotate_left(32));
    let per_class = recipe.per_class.next_multiple_of(2);
    let classes = (recipe.count / per_class).max(1);
    let founders = founders::choose(model, recipe, classes, effort.draws, &mut rng)?;
    let mut maker = Maker { model, recipe, effort, rng, needed: HashMap::new() };
    let mut batch = Batch { inputs: Vec::with_capacity(recipe.count), pairs: Vec::new() };
    for seed in founders {
        let (founder, first) = (recipe.draw(seed), batch.inputs.len());
        let course = maker.model.course(&founder)?;
        batch.inputs.push(founder);
        for _ in 1..per_class {
            batch.inputs.extend(maker.relative(&founder, &course)?);
        }
        let seconds = (first + 1..batch.inputs.len()).step_by(2);
        batch.pairs.extend(seconds.map(|second| [second - 1, second]));
    }
    Ok(batch)
}

#[cfg(test)]
mod tests {
    use leak_contract::Contract;
    use leak_machine::assembly::Assembly;

    use super::*;
    use crate::sandbox::Conditions;

    /// The values of `rax` and `rbx`, and the first word of data, in each input of each pair.
    fn pairs(contract: &str, body: &str) -> Vec<[[u64; 3]; 2]> {
        let contract = Contract::named(contract).unwrap();
        let mut model = Model::new(&contract, &Conditions::default()).unwrap();
        model.load(&Assembly::new(&format!("{body}\n.test_case_exit:"), None).unwrap()).unwrap();
        let effort = Effort { draws: 20, tries: 4 };
        let Batch { inputs, pairs } = batch(&mut model, &Recipe::default(), effort, 0).unwrap();
        assert_eq!((inputs.len(), pairs.len()), (200, 100));
        for [a, b] in &pairs {
            assert_eq!(model.trace(&inputs[*a]), model.trace(&inputs[*b]));
        }
        let word =
            |input: usize, at: usize| u64::from_le_bytes(inputs[input].as_chunks().0[at / 8]);
        let words = |input| [REGISTERS, REGISTERS + 8, 0].map(|at| word(input, at));
        pairs.into_iter().map(|pair| pair.map(words)).collect()
    }

    fn differing(pairs: &[[[u64; 3]; 2]], word: usize, bits: u64) -> usize {
        pairs.iter().filter(|[a, b]| (a[word] ^ b[word]) & bits != 0).count()
    }

    const GUARDED: &str = "cmp rbx, 16\njae .out\nand rax, 0xfc0\nmov rax, [r14 + rax]\n.out:";

    #[test]
    fn paths_are_balanced_and_what_a_path_does_not_read_varies() {
        let pairs = pairs("ct-seq", GUARDED);
        let (inside, outside): (Vec<_>, Vec<_>) = pairs.iter().partition(|[a, _]| a[1] < 16);
        assert_eq!((inside.len(), differing(&inside, 0, 0xfc0)), (50, 0));
        assert!(differing(&outside, 0, 0xfc0) >= 45);
        // The branch's own operand, and the bits that the mask drops.
        assert!(differing(&outside, 1, u64::MAX) >= 45);
        assert!(differing(&inside, 0, !0xffff) >= 20);
    }

    #[test]
    fn what_a_wrong_path_reads_is_kept() {
        assert_eq!(differing(&pairs("ct-cond", GUARDED), 0, 0xfc0), 0);
    }

    #[test]
    fn overwritten_bytes_vary_unless_a_store_may_be_bypassed() {
        let body = "mov [r14], rbx\nmov rax, [r14]\nand rax, 0xfc0\nmov rax, [r14 + rax + 0x1000]";
        assert!(differing(&pairs("ct-seq", body), 2, 0xfc0) >= 90);
        assert_eq!(differing(&pairs("ct-bpas", body), 2, 0xfc0), 0);
    }

    #[test]
    fn addresses_vary_where_the_contract_hides_them() {
        let pairs = pairs("pc-seq", "and rax, 0xfc0\nmov rbx, [r14 + rax]");
        assert!(differing(&pairs, 0, 0xfc0) >= 90);
    }
}
