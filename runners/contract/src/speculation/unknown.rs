//! The values that a fault leaves unknown, and what comes to depend on them.
//!
//! The machine holds stale data in their place. Beside it, each has a digest of all that decides it.

use std::hash::BuildHasher;

use leak_machine::ir::{Cell, Dataflow, Fault, Sources};
use leak_machine::memory::canonical;
use leak_machine::x86::Flow;
use leak_machine::{Colours, Event, Leniency, Machine, Sight, Stop, Word};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::{Guess, Halt, World};
use crate::clauses::Source;

/// A value, or all that decides it.
#[derive(Clone, Copy, Default)]
struct Digest {
    hash: u64,
    colours: Colours,
    unknown: bool,
    /// It never arrives.
    withheld: bool,
}

impl Digest {
    fn known(word: Word) -> Self {
        Self { hash: word.value, colours: word.colours(), ..Self::default() }
    }

    fn and(self, other: Self) -> Self {
        Self {
            hash: Xxh3DefaultBuilder.hash_one([self.hash, other.hash]),
            colours: self.colours | other.colours,
            unknown: self.unknown | other.unknown,
            withheld: self.withheld | other.withheld,
        }
    }

    fn of_input(world: &mut impl World) -> Self {
        let colours = Colours::SECRET | Colours::PUBLIC;
        Self { hash: world.input_digest(), colours, unknown: true, withheld: false }
    }
}

/// What an instruction reads.
struct Operands {
    pc: u64,
    flow: Dataflow,
    /// One for each of the dataflow's inputs.
    registers: Vec<Digest>,
    loaded: Digest,
}

impl Operands {
    fn digest(&self, sources: Sources) -> Digest {
        let registers = sources.inputs().map(|index| self.registers[index]);
        let all = registers.chain(sources.has_loaded().then_some(self.loaded));
        all.fold(Digest::known(Word::plain(self.pc)), Digest::and)
    }
}

#[derive(Clone, Default)]
pub(super) struct Unknowns {
    cells: FxHashMap<Cell, Digest>,
    bytes: FxHashMap<u64, Digest>,
    /// What any byte may hold, after a store through an unknown address.
    everywhere: Option<Digest>,
}

fn bytes_of(event: &Event) -> impl Iterator<Item = u64> + use<> {
    let start = canonical(event.word.value);
    (0..event.size.into()).map(move |offset| start.wrapping_add(offset))
}

/// Runs an instruction with all its events reported.
fn step_in_full(machine: &mut Machine, leniency: Option<Leniency>) -> Result<(), Stop> {
    let before = machine.reports_all();
    machine.report_all(true);
    let result = match leniency {
        Some(leniency) => machine.step_leniently(leniency),
        None => machine.step(),
    };
    machine.report_all(before);
    result
}

impl Unknowns {
    fn operands(&self, machine: &mut Machine) -> Result<Operands, Fault> {
        let pc = machine.pc();
        let flow = machine.instruction(pc)?.dataflow();
        let register = |cell: &Cell| {
            self.cells.get(cell).copied().unwrap_or_else(|| Digest::known(machine.get(*cell)))
        };
        let registers = flow.inputs.iter().map(register).collect();
        Ok(Operands { pc, flow, registers, loaded: Digest::default() })
    }

    /// What these loads give. A byte that cannot be read adds nothing.
    fn loaded(&self, machine: &mut Machine, events: &[Event]) -> Digest {
        let loads = events.iter().filter(|event| event.sight == Sight::Load);
        let mut byte = |address| match self.bytes.get(&address) {
            Some(digest) => *digest,
            None => Digest::known(machine.read(address, 1).unwrap_or_default()),
        };
        let digest = loads.flat_map(bytes_of).map(&mut byte).fold(Digest::default(), Digest::and);
        self.everywhere.map_or(digest, |anything| digest.and(anything))
    }

    fn set_results(&mut self, operands: &Operands, result: impl Fn(Sources) -> Digest) {
        for (cell, sources) in &operands.flow.outputs {
            let digest = result(*sources).and(Digest::known(Word::plain((*cell).into())));
            match digest.unknown {
                true => self.cells.insert(*cell, digest),
                false => self.cells.remove(cell),
            };
        }
    }

    fn set_stored(&mut self, events: &[Event], digest: Digest) {
        let stores = events.iter().filter(|event| event.sight == Sight::Store);
        for (offset, address) in (0..).zip(stores.flat_map(bytes_of)) {
            match digest.unknown {
                true => self.bytes.insert(address, digest.and(Digest::known(Word::plain(offset)))),
                false => self.bytes.remove(&address),
            };
        }
    }

    /// Moves past the instruction at `pc`, which faults, and makes all its results unknown.
    pub fn leave_out(&mut self, world: &mut impl World, source: Source) {
        let whole_input = (source == Source::Input).then(|| Digest::of_input(world));
        let machine = world.machine();
        let Ok(mut operands) = self.operands(machine) else { return };
        // It faults again, which changes nothing, and shows what it accesses.
        let _ = step_in_full(machine, None);
        let events = machine.events().to_vec();
        operands.loaded = self.loaded(machine, &events);
        let withheld = source == Source::Withheld;
        let of_operands = operands.digest(operands.flow.all());
        let digest =
            whole_input.unwrap_or(of_operands.and(Digest { unknown: true, ..Digest::default() }));
        let digest = Digest { withheld: digest.withheld | withheld, ..digest };
        self.set_results(&operands, |_| digest);
        self.set_stored(&events, digest);
        machine.skip();
    }

    /// Runs the instruction at `pc` as far as what it reads is known, and leaves the events of that part.
    #[inline(never)]
    pub fn step<W: World>(
        &mut self,
        world: &mut W,
        leniency: Option<Leniency>,
        guesses: &[Guess],
    ) -> Result<Result<(), Stop>, Halt<W::Error>> {
        let Ok(mut operands) = self.operands(world.machine()) else { return Err(Halt::Path) };
        let steered = operands.flow.sights.iter().any(|(sight, sources)| {
            matches!(sight, Sight::Load | Sight::Store | Sight::Shape)
                && operands.digest(sources.without_loaded()).unknown
        });
        if steered {
            return self.step_blindly(world, operands, guesses).map(Ok);
        }

        let machine = world.machine();
        let mut result = step_in_full(machine, leniency);
        let mut events = machine.events().to_vec();
        operands.loaded = self.loaded(machine, &events);
        let is_unknown = |wanted| {
            let mut sights = operands.flow.sights.iter();
            sights.any(|(sight, sources)| *sight == wanted && operands.digest(*sources).unknown)
        };
        // Stale data decides neither a fault nor a jump.
        let undecided = (result == Err(Stop::Fault(Fault::Divide)) && is_unknown(Sight::Trap)) || {
            result.is_ok() && is_unknown(Sight::Branch)
        };
        if undecided {
            machine.set_pc(operands.pc);
            machine.skip();
            result = Ok(());
        }
        if matches!(result, Ok(()) | Err(Stop::System { .. })) {
            self.set_results(&operands, |sources| operands.digest(sources));
            self.set_stored(&events, operands.digest(operands.flow.stored));
        }
        events.retain(|event| !is_unknown(event.sight));
        show(world, &operands, |sight| sight == Sight::Value, guesses)?;
        if !events.is_empty() {
            world.machine().set_events(&events);
            world.observe(guesses)?;
        }
        show(world, &operands, |sight| sight != Sight::Value, guesses)?;
        world.machine().set_events(&[]);
        Ok(result)
    }

    /// Moves past an instruction whose accesses go to unknown places.
    fn step_blindly<W: World>(
        &mut self,
        world: &mut W,
        mut operands: Operands,
        guesses: &[Guess],
    ) -> Result<(), Halt<W::Error>> {
        let read = operands.digest(operands.flow.all().without_loaded());
        operands.loaded = Digest { withheld: read.withheld, ..Digest::of_input(world) };
        self.set_results(&operands, |sources| operands.digest(sources).and(read));
        let stores = operands.flow.sights.iter().any(|(sight, _)| *sight == Sight::Store);
        if stores && !read.withheld {
            self.everywhere = Some(operands.loaded);
        }
        show(world, &operands, |_| true, guesses)?;
        let machine = world.machine();
        machine.skip();
        machine.set_events(&[]);
        match machine.last_instruction().flow {
            Flow::Direct { .. } | Flow::Indirect { .. } => Err(Halt::Path),
            _ => Ok(()),
        }
    }
}

/// Shows the digests of those of an instruction's events that are unknown. An unknown target ends the path.
fn show<W: World>(
    world: &mut W,
    operands: &Operands,
    wanted: impl Fn(Sight) -> bool,
    guesses: &[Guess],
) -> Result<(), Halt<W::Error>> {
    for (sight, sources) in operands.flow.sights.iter().filter(|(sight, _)| wanted(*sight)) {
        let digest = operands.digest(*sources);
        if digest.unknown && !digest.withheld && *sight != Sight::Trap {
            let word = Word::painted(digest.hash, u64::MAX, digest.colours);
            let event = world.machine().event(*sight, operands.pc, word);
            world.observe_unknown(event, guesses)?;
        }
        if digest.unknown && matches!(sight, Sight::Target(_)) {
            return Err(Halt::Path);
        }
    }
    Ok(())
}
