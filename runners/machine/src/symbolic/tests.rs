//! Terms, their ranges and the solver agree with values.

use super::*;
use crate::ir::tests::{FUNCTIONS, shape, word};
use crate::ir::{evaluate, spread};

fn variable(terms: &mut Terms, offset: u64, value: u64, range: Range) -> Word {
    let word = Word { secret: range.varying_bits(), ..Word::plain(value) };
    terms.variable(Variable { drawn: false, offset, size: 8 }, word, range)
}

fn apply(terms: &mut Terms, shape: Shape, words: [Word; 3]) -> Word {
    let [secret] = spread(shape, words.map(Word::known), [words.map(|word| word.secret)]);
    let result = Word { secret, ..Word::plain(evaluate(shape, words.map(|word| word.value))) };
    if secret == 0 { result } else { terms.apply(shape, &words, result) }
}

/// A term's value when the variables have other values.
fn value_of(terms: &Terms, term: Term, variables: &[u64]) -> u64 {
    let node = terms.node(term);
    match node.kind {
        Kind::Variable(number) => variables[number as usize],
        Kind::Apply(shape) => {
            evaluate(shape, node.operands.map(|operand| value_of(terms, operand, variables)))
        }
        _ => node.value,
    }
}

#[test]
fn the_solver_computes_what_the_interpreter_does() {
    let (mut rng, mut solver) = (fastrand::Rng::with_seed(3), Solver::new(u64::MAX));
    for function in FUNCTIONS {
        for _ in 0..8 {
            let (mut terms, shape) = (Terms::default(), shape(function, &mut rng));
            let words = [0, 8, 16]
                .map(|offset| variable(&mut terms, offset, word(&mut rng), Range::full(64)));
            let result = apply(&mut terms, shape, words);
            words.iter().for_each(|word| terms.require(word.term, word.value));
            let answer =
                solver.solve(&terms, terms.path(), result.term, &Goal::Avoids(vec![result.value]));
            assert_eq!(answer, Answer::Impossible, "{shape:?} {words:x?}");
        }
    }
}

#[test]
fn terms_and_ranges_hold_for_every_input_on_the_path() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..20_000 {
        let mut terms = Terms::default();
        let high = [3, 15, 200, 70_000, u64::MAX][rng.usize(..5)];
        let [inputs, others] = [(); 2].map(|()| [(); 2].map(|()| rng.u64(..=high)));
        let mut values: Vec<_> = (0..2)
            .map(|n| {
                (variable(&mut terms, 8 * n as u64, inputs[n], Range::new(0, high)), others[n])
            })
            .collect();
        for _ in 0..8 {
            let mut pick = || match (rng.u8(..4), word(&mut rng) & 0x1ff) {
                (0, constant) => (Word::plain(constant), constant),
                _ => values[rng.usize(..values.len())],
            };
            let mut operands = [pick(), pick(), pick()];
            let shape = shape(FUNCTIONS[rng.usize(..FUNCTIONS.len())], &mut rng);
            if !matches!(shape.function, Function::Select | Function::Add | Function::Below)
                || rng.bool()
            {
                operands[2] = (Word::plain(0), 0);
            }
            let (result, other) = (
                apply(&mut terms, shape, operands.map(|(word, _)| word)),
                evaluate(shape, operands.map(|(_, other)| other)),
            );
            assert_eq!((result.value ^ other) & !result.secret, 0, "{shape:?} {operands:x?}");
            if result.secret != 0 {
                assert_eq!(
                    value_of(&terms, result.term, &others),
                    other,
                    "{shape:?} {operands:x?}"
                );
                assert!(terms.range(result.term).contains(other), "{shape:?} {operands:x?}");
                if result.value == other {
                    terms.require(result.term, other);
                }
            }
            values.push((result, other));
        }
    }
}

#[test]
fn memory_gives_back_the_bytes_of_terms() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..5_000 {
        let mut terms = Terms::default();
        let (mut planes, mut others) = ([[0u8; 24]; 3], Vec::new());
        for offset in 0..4 {
            let (at, size, high) = (rng.usize(..16), 1 << rng.u8(..4), mask(rng.u8(1..=64)));
            let stored = variable(&mut terms, offset, rng.u64(..=high), Range::new(0, high));
            others.push(rng.u64(..=high));
            let bits = if rng.u8(..4) == 0 {
                [stored.value, 0, stored.value]
            } else {
                [stored.value, stored.secret, others[offset as usize]]
            };
            planes.iter_mut().zip(bits).for_each(|(plane, bits)| {
                plane[at..at + size].copy_from_slice(&bits.to_le_bytes()[..size])
            });
            if bits[1] != 0 {
                terms.store(at as u64, size as u8, stored);
            }
        }
        let (at, size) = (rng.usize(..16), 1 << rng.u8(..4));
        let [value, secret, other] = planes.map(|plane| {
            u64::from_le_bytes(plane[at..at + 8].try_into().unwrap()) & mask(8 * size)
        });
        if secret != 0 {
            let term = terms.load(at as u64, size, Word { secret, ..Word::plain(value) });
            assert_eq!(value_of(&terms, term, &others), other);
        }
    }
}

#[test]
fn the_solver_finds_one_secret_in_many() {
    let mut terms = Terms::default();
    let secret = variable(&mut terms, 0, 1, Range::full(32));
    let product = apply(
        &mut terms,
        Shape::new(Function::Mul, 32),
        [secret, Word::plain(0x9e37_79b1), Word::plain(0)],
    );
    let equal = apply(
        &mut terms,
        Shape::new(Function::Equal, 32),
        [product, Word::plain(0xdead_beef), Word::plain(0)],
    );
    let Answer::Found(model) =
        Solver::new(u64::MAX).solve(&terms, terms.path(), equal.term, &Goal::Differs)
    else {
        panic!()
    };
    let hits = [model.first, model.second]
        .map(|run| (run[0].1 as u32).wrapping_mul(0x9e37_79b1) == 0xdead_beef);
    assert_ne!(hits[0], hits[1]);
}

#[test]
fn probing_never_rules_out_what_an_input_does() {
    let mut rng = fastrand::Rng::with_seed(8);
    let mut proofs = 0;
    for _ in 0..5_000 {
        let mut terms = Terms::default();
        let mut words = Vec::from_iter(
            [0, 8].map(|offset| variable(&mut terms, offset, rng.u64(..6), Range::new(0, 5))),
        );
        for _ in 0..4 {
            let shape = shape(FUNCTIONS[rng.usize(..FUNCTIONS.len())], &mut rng);
            let operands = [(); 3].map(|()| words[rng.usize(..words.len())]);
            words.push(apply(&mut terms, shape, operands));
        }
        let Some(goal) = words.pop().filter(|word| word.secret != 0) else { continue };
        let values = Vec::from_iter(
            (0..36).map(|input| value_of(&terms, goal.term, &[input / 6, input % 6])),
        );
        let slice = slice::Slice::new(&terms, terms.path(), goal.term, 100);
        for (wanted, is_met) in [
            (Goal::Differs, values.iter().any(|value| *value != values[0])),
            (Goal::Avoids(vec![0, 1]), values.iter().any(|value| *value > 1)),
        ] {
            let answer = probe::probe(&slice, goal.term, &wanted);
            assert_ne!(answer == Answer::Impossible, is_met || answer == Answer::Unknown);
            proofs += usize::from(answer == Answer::Impossible);
        }
    }
    assert!(proofs > 500, "{proofs}");
}
