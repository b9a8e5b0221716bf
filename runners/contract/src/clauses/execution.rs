//! Execution clauses: the wrong paths that a CPU may take.

use leak_machine::Leniency;
use leak_machine::ir::Exception::{self, Divide, Opcode, Page, Protection};

use super::Clause;
use super::guessers::{Bypass, Conditional, Guesser, Indirect, Return, StraightLine};

/// What an execution clause lets the CPU do.
#[derive(Debug)]
pub struct Execution {
    /// Makes what guesses after instructions that complete.
    pub(crate) guesser: Option<fn() -> Box<dyn Guesser>>,
    pub(crate) on_fault: Option<OnFault>,
}

/// What the CPU does about an instruction that faults.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OnFault {
    pub exceptions: &'static [Exception],
    /// The wrong path that comes first.
    pub transient: Option<Transient>,
    /// Whether it was only a microcode assist, so that the access is then retried and succeeds.
    pub is_assist: bool,
}

/// How a wrong path gets past a fault.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transient {
    /// The instruction runs again, and its access does not fault.
    Again(Leniency),
    /// The instruction is left out, and its results are unknown.
    Unknown(Source),
}

/// What decides an unknown value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Nothing: it never arrives, so nothing shows it.
    Withheld,
    /// The operands of the instruction that faulted.
    Operands,
    /// The whole input.
    Input,
}

const SEQUENTIAL: Execution = Execution { guesser: None, on_fault: None };

const fn guessing<G: Guesser + Default + 'static>() -> Execution {
    Execution { guesser: Some(|| Box::new(G::default())), on_fault: None }
}

const fn fault(exceptions: &'static [Exception], transient: Transient) -> Execution {
    let on_fault = OnFault { exceptions, transient: Some(transient), is_assist: false };
    Execution { guesser: None, on_fault: Some(on_fault) }
}

const fn assist(transient: Option<Transient>) -> Execution {
    let on_fault = OnFault { exceptions: &[Page], transient, is_assist: true };
    Execution { guesser: None, on_fault: Some(on_fault) }
}

const ZERO: Transient = Transient::Again(Leniency::Zero);
const OF_OPERANDS: Transient = Transient::Unknown(Source::Operands);
const OF_INPUT: Transient = Transient::Unknown(Source::Input);

/// The execution clauses. Where several guess at one instruction, they do so in this order.
pub static EXECUTION: &[Clause<Execution>] = &[
    Clause::new("seq", "no wrong paths", SEQUENTIAL).or("no_speculation"),
    Clause::new("cond", "a conditional jump goes the wrong way", guessing::<Conditional>())
        .or("conditional_br_misprediction"),
    Clause::new("bpas", "later loads bypass a store", guessing::<Bypass>()),
    Clause::new("ret", "a return goes to the wrong place", guessing::<Return>()),
    Clause::new(
        "indirect",
        "an indirect jump or call goes where an earlier one went",
        guessing::<Indirect>(),
    ),
    Clause::new("sls", "a jump, call or return falls through", guessing::<StraightLine>()),
    Clause::new("seq-assist", "an access that needs an assist is retried", assist(None)),
    Clause::new(
        "delayed-exception-handling",
        "after a fault, the instructions that do not depend on it run",
        fault(&[Page, Protection, Divide, Opcode], Transient::Unknown(Source::Withheld)),
    ),
    Clause::new("nullinj-fault", "a faulting load gives 0", fault(&[Page], ZERO)),
    Clause::new("nullinj-assist", "a load gives 0, and is then retried", assist(Some(ZERO))),
    Clause::new(
        "meltdown",
        "a faulting load gives what is in memory",
        fault(&[Page], Transient::Again(Leniency::Contents)),
    ),
    Clause::new(
        "noncanonical",
        "a non-canonical access uses the canonical address",
        fault(&[Protection], Transient::Again(Leniency::Canonical)),
    ),
    Clause::new(
        "vspec-ops-div",
        "a faulting division gives a function of its operands",
        fault(&[Divide], OF_OPERANDS),
    ),
    Clause::new(
        "vspec-ops-memory-faults",
        "a faulting access gives a function of its operands",
        fault(&[Page, Protection], OF_OPERANDS),
    ),
    Clause::new(
        "vspec-ops-memory-assists",
        "an access gives a function of its operands, and is then retried",
        assist(Some(OF_OPERANDS)),
    ),
    Clause::new(
        "vspec-ops-gp",
        "a non-canonical access gives a function of its operands",
        fault(&[Protection], OF_OPERANDS),
    ),
    Clause::new(
        "vspec-all-div",
        "a faulting division gives a function of the whole input",
        fault(&[Divide], OF_INPUT),
    ),
    Clause::new(
        "vspec-all-memory-faults",
        "a faulting access gives a function of the whole input",
        fault(&[Page, Protection], OF_INPUT),
    ),
    Clause::new(
        "vspec-all-memory-assists",
        "an access gives a function of the whole input, and is then retried",
        assist(Some(OF_INPUT)),
    ),
];

impl Execution {
    /// Whether it opens wrong paths.
    pub fn speculates(&self) -> bool {
        self.guesser.is_some() || self.on_fault.is_some_and(|rule| rule.transient.is_some())
    }
}
