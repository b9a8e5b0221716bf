//! What the contract says of a program's inputs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::ops::Range;

use leak_check::Backend;
use leak_contract::clauses::EXECUTION;
use leak_contract::trace::{Kind, Limits, TraceError, Tracer};
use leak_contract::{Contract, Declaration};
use leak_machine::Sight;
use leak_machine::assembly::{Assembly, Input, layout};
use serde::{Deserialize, Serialize};

use crate::sandbox::{Conditions, LINE, SANDBOX};

/// The nesting at which two traces must still be equal for a violation.
pub const DEEPEST: u32 = 30;

/// The most instructions in a run under the contract itself, which each round traces thousands of times.
const MAX_INSTRUCTIONS: u64 = 200_000;

/// An access, by its bytes in the sandbox.
pub struct Access {
    pub bytes: Range<usize>,
    pub is_store: bool,
    /// The instruction's offset in the code.
    pub place: u64,
}

impl Access {
    pub fn overlaps(&self, bytes: &Range<usize>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

/// What a run does on all its paths, whether or not the contract shows it.
pub struct Course {
    /// A hash of the instructions that run.
    pub path: u64,
    pub accesses: Vec<Access>,
}

/// The weakest built-in contract that tells a violation's inputs apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub contract: String,
    pub speculative: bool,
    /// The line of the program that, under that contract, touches the cache line for one input alone.
    pub line: Option<usize>,
}

pub struct Model {
    tracer: Tracer,
    contract: Contract,
    /// The contract with every instruction and access shown.
    seeing: Contract,
    is_seeing: bool,
}

impl Model {
    pub fn new(contract: &Contract, conditions: &Conditions) -> io::Result<Self> {
        let mut tracer = Tracer::new(contract, Backend::Native)?;
        tracer.sandbox.faulty_page = conditions.faulty_page;
        tracer.limits =
            Limits { instructions: MAX_INSTRUCTIONS, expected: conditions.exceptions() };
        let seeing = Declaration { observe: vec!["ct".into()], ..contract.clone().into() };
        let seeing = Contract::declared(&seeing).expect("`ct` is a clause");
        Ok(Self { tracer, contract: contract.clone(), seeing, is_seeing: false })
    }

    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    pub fn load(&mut self, program: &Assembly) -> io::Result<()> {
        self.tracer.load(program)
    }

    fn see_all(&mut self, all: bool) {
        if std::mem::replace(&mut self.is_seeing, all) != all {
            self.tracer.set_contract(if all { &self.seeing } else { &self.contract });
        }
    }

    /// Does some work under another contract.
    fn under<T>(&mut self, contract: &Contract, work: impl FnOnce(&mut Tracer) -> T) -> T {
        self.tracer.set_contract(contract);
        self.tracer.limits.instructions = Limits::INSTRUCTIONS;
        let result = work(&mut self.tracer);
        self.tracer.limits.instructions = MAX_INSTRUCTIONS;
        self.tracer.set_contract(&self.contract);
        self.is_seeing = false;
        result
    }

    /// A hash of the contract trace.
    pub fn trace(&mut self, input: &Input) -> Result<u64, TraceError> {
        self.see_all(false);
        Ok(self.tracer.trace(input)?.hash())
    }

    pub fn course(&mut self, input: &Input) -> Result<Course, TraceError> {
        self.see_all(true);
        course(&mut self.tracer, input)
    }

    /// Whether the trace may depend on the bits that are set in `bits`.
    pub fn depends_on(&mut self, input: &Input, bits: &Input) -> bool {
        self.see_all(false);
        self.tracer.sandbox.start_coloured(input, bits);
        let mut depends = false;
        let traced = self.tracer.trace_started(input, |machine, event| {
            if event.word.colours().any() {
                depends = true;
                // The rest of the run would only spread colours, which is slow.
                machine.set_limit(0);
            }
        });
        let depends = depends || traced.is_err();
        self.tracer.sandbox.machine.set_limit(u64::MAX);
        depends
    }

    /// Whether the contract tells two inputs apart if this many guesses may be open at once.
    pub fn tells_apart(&mut self, [a, b]: [&Input; 2], nesting: u32) -> Result<bool, TraceError> {
        let nesting = nesting.max(self.contract.nesting());
        let deeper = self.contract.clone().with_nesting(nesting).unwrap_or(self.contract.clone());
        self.under(&deeper, |tracer| Ok(tracer.trace(a)?.hash() != tracer.trace(b)?.hash()))
    }

    /// `rax`, `rbx`, `rcx`, `rdx`, `rsi` and `rdi` at the end of a run.
    pub fn registers_after(&mut self, input: &Input) -> Result<[u64; 6], TraceError> {
        self.trace(input)?;
        Ok(layout::INPUT_REGISTERS.map(|cell| self.tracer.sandbox.machine.get(cell).value))
    }

    /// Runs some work under a built-in contract, and if that gives nothing, at the deepest nesting.
    fn at_any_depth<T>(
        &mut self,
        name: &str,
        work: impl Fn(&mut Tracer) -> Option<T>,
    ) -> Option<T> {
        let shallow = Contract::named(name).ok()?;
        let deep = shallow.clone().with_nesting(DEEPEST).ok().filter(Contract::speculates);
        self.under(&shallow, &work).or_else(|| self.under(&deep?, &work))
    }

    /// The instruction that, under a built-in contract, touches `line` for `hot`, if none does for `cold`.
    pub fn touch_under(&mut self, name: &str, [hot, cold]: [&Input; 2], line: u8) -> Option<u64> {
        let bytes = usize::from(line) * LINE..(usize::from(line) + 1) * LINE;
        let touches = |it: &Access| it.overlaps(&bytes);
        self.at_any_depth(name, |tracer| {
            let access = course(tracer, hot).ok()?.accesses.into_iter().find(touches)?;
            (!course(tracer, cold).ok()?.accesses.iter().any(touches)).then_some(access.place)
        })
    }

    /// Looks for a contract under which `hot` touches `line` and `cold` does not; failing that, for any
    /// that gives them different traces.
    pub fn explain(
        &mut self,
        program: &Assembly,
        pair: [&Input; 2],
        line: u8,
    ) -> Option<Explanation> {
        let single = EXECUTION.iter().map(|clause| format!("ct-{}", clause.name));
        let stronger = ["ct-cond-bpas", "ct-div-seq", "ct-div-cond-bpas", "arch-seq"];
        let names = Vec::from_iter(single.chain(stronger.map(String::from)));
        let differ = |tracer: &mut Tracer| {
            (tracer.trace(pair[0]).ok()?.hash() != tracer.trace(pair[1]).ok()?.hash()).then_some(())
        };
        let touching =
            names.iter().find_map(|name| Some((name, self.touch_under(name, pair, line)?)));
        let name = match touching {
            Some((name, _)) => name,
            None => names.iter().find(|name| self.at_any_depth(name, differ).is_some())?,
        };
        Some(Explanation {
            contract: name.clone(),
            speculative: Contract::named(name).ok()?.speculates(),
            line: touching.and_then(|(_, place)| program.line(place)),
        })
    }
}

fn course(tracer: &mut Tracer, input: &Input) -> Result<Course, TraceError> {
    let mut accesses = Vec::new();
    tracer.sandbox.start(input);
    let trace = tracer.trace_started(input, |_, event| {
        let start = (event.word.value as usize).wrapping_sub(SANDBOX);
        if matches!(event.sight, Sight::Load | Sight::Store) {
            accesses.push(Access {
                bytes: start..start.saturating_add(event.size.into()),
                is_store: event.sight == Sight::Store,
                place: event.pc.wrapping_sub(layout::CODE),
            });
        }
    })?;
    let mut path = DefaultHasher::new();
    let instructions = trace.observations().filter(|(kind, _)| *kind == Kind::Pc);
    instructions.for_each(|(_, place)| place.hash(&mut path));
    Ok(Course { path: path.finish(), accesses })
}
