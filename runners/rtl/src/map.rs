//! The register surface as the bus sees it: words, each with pieces of fields.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::bail;
use crate::harness::Wiring;
use crate::spec::{Field, OnWrite, Surface, ones};
use crate::{Error, Result};

/// A span with more unmapped words than this is sampled.
const MAX_UNMAPPED: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Address {
    pub bus: usize,
    pub offset: u64,
}

/// The part of a field that lies in one word.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub register: usize,
    /// With its bits and values counted within the word.
    pub field: Field,
    /// Where its first bit lies in the register.
    pub in_register: u32,
    /// An index of [`Map::gates`].
    pub gate: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Word {
    pub at: Address,
    pub pieces: Vec<Piece>,
    pub shadowed: bool,
    /// The other words that share its storage.
    pub aliases: Vec<usize>,
}

impl Word {
    pub fn mask(&self, test: impl Fn(&Piece) -> bool) -> u64 {
        self.pieces
            .iter()
            .filter(|piece| test(piece))
            .fold(0, |mask, piece| mask | piece.field.mask())
    }

    /// The bits that only a write can change.
    pub fn steady(&self) -> u64 {
        self.mask(|piece| piece.field.steady())
    }

    /// The data that changes nothing after reset.
    pub fn resting(&self) -> u64 {
        let fields = self.pieces.iter().map(|piece| &piece.field).filter(|field| field.writable());
        fields.fold(0, |data, field| data | field.neutral(field.reset.unwrap_or(0)) << field.lsb)
    }

    /// `data` in the bits of `mask`, and the resting data around it.
    pub fn with(&self, mask: u64, data: u64) -> u64 {
        data & mask | self.resting() & !mask
    }

    /// `data` without what the spec's tags say must not be written, if that leaves anything.
    pub fn tamed(&self, data: u64) -> Option<u64> {
        let barred = self.mask(|piece| piece.field.untested.write);
        let all_barred = barred != 0 && self.mask(|piece| piece.field.writable()) & !barred == 0;
        (!all_barred).then(|| self.with(!barred, data))
    }
}

/// A field that locks others.
#[derive(Clone, Debug)]
pub(crate) struct Gate {
    pub word: usize,
    pub piece: Piece,
    pub open_when: bool,
}

impl Gate {
    /// The value that it has when it is open, or closed.
    pub fn code(&self, open: bool) -> u64 {
        let field = &self.piece.field;
        match (open == self.open_when, field.mubi) {
            (true, _) => field.truth(),
            (false, true) => !field.truth() & ones(field.width),
            (false, false) => 0,
        }
    }

    /// Whether its spec lets no write reopen it.
    pub fn one_way(&self) -> bool {
        let field = &self.piece.field;
        let locks_itself =
            field.lock.as_ref().is_some_and(|lock| lock.field.as_ref() == Some(&field.name));
        field.once || locks_itself || field.data_for(self.code(false), self.code(true)).is_none()
    }
}

#[derive(Default)]
pub(crate) struct Map {
    pub words: Vec<Word>,
    pub gates: Vec<Gate>,
    /// The words of the span that hold no register.
    pub unmapped: Vec<Address>,
    /// Whether `unmapped` is only a sample.
    pub sampled: bool,
    /// The bytes in one access, for each bus.
    pub units: Vec<u32>,
    by_address: HashMap<Address, usize>,
    of_register: Vec<Result<Range<usize>>>,
    /// The first address of each window.
    pub windows: Vec<Result<Address>>,
}

impl Map {
    pub fn new(surface: &Surface, wiring: &Wiring) -> Result<Self> {
        let interfaces: BTreeSet<_> =
            surface.registers.iter().map(|register| register.interface.as_deref()).collect();
        let bus_of = |interface: Option<&str>| wiring.bus_for(interface, interfaces.len() > 1);
        let buses: BTreeMap<_, _> =
            interfaces.iter().map(|interface| (*interface, bus_of(*interface))).collect();
        if let Some(Err(error)) =
            buses.values().next().filter(|_| buses.values().all(Result::is_err))
        {
            return Err(error.clone());
        }
        let widest = surface
            .registers
            .iter()
            .map(|register| register.access_width)
            .max()
            .unwrap_or(32)
            .clamp(32, 64);
        let units = wiring.buses.iter().map(|bus| (bus.data_width().min(widest) / 8).max(1));
        let mut map = Self { units: units.collect(), ..Self::default() };
        for index in 0..surface.registers.len() {
            let bus = buses[&surface.registers[index].interface.as_deref()].clone();
            let words = bus.and_then(|bus| map.add(surface, wiring, index, bus));
            map.of_register.push(words);
        }
        let place = |window: &crate::spec::Window| {
            Ok(Address { bus: bus_of(window.interface.as_deref())?, offset: window.offset })
        };
        map.windows = surface.windows.iter().map(place).collect();
        map.link(surface);
        (0..wiring.buses.len()).for_each(|bus| map.find_unmapped(surface, bus));
        Ok(map)
    }

    fn add(
        &mut self,
        surface: &Surface,
        wiring: &Wiring,
        index: usize,
        bus: usize,
    ) -> Result<Range<usize>> {
        let (register, unit) = (&surface.registers[index], u64::from(self.units[bus]));
        let (end, reach) = (
            register.offset + u64::from(register.width.div_ceil(8)),
            wiring.buses[bus].address_bits(),
        );
        if (end - 1).unbounded_shr(reach) != 0 {
            let message = format!(
                "{} is at {:#x}, which the bus's {reach} address bits cannot reach",
                register.name, register.offset
            );
            return Err(Error::at(&register.location, message));
        }
        let mut indices = Vec::new();
        for offset in (register.offset / unit * unit..end).step_by(unit as usize) {
            let at = Address { bus, offset };
            let word = *self.by_address.entry(at).or_insert_with(|| {
                self.words.push(Word {
                    at,
                    pieces: Vec::new(),
                    shadowed: register.shadowed,
                    aliases: Vec::new(),
                });
                self.words.len() - 1
            });
            for field in &register.fields {
                let first = register.offset * 8 + u64::from(field.lsb);
                let (low, high) = (
                    first.max(offset * 8),
                    (first + u64::from(field.width)).min((offset + unit) * 8),
                );
                if low < high {
                    let (skipped, width) = ((low - first) as u32, (high - low) as u32);
                    let part = |value: &u64| value >> skipped & ones(width);
                    let (reset, codes) =
                        (field.reset.as_ref().map(part), field.codes.iter().map(part).collect());
                    let rebased = Field {
                        lsb: (low - offset * 8) as u32,
                        width,
                        reset,
                        codes,
                        ..field.clone()
                    };
                    self.words[word].pieces.push(Piece {
                        register: index,
                        field: rebased,
                        in_register: field.lsb + skipped,
                        gate: None,
                    });
                }
            }
            indices.push(word);
        }
        Ok(indices[0]..indices[indices.len() - 1] + 1)
    }

    /// Resolves aliases and locks.
    fn link(&mut self, surface: &Surface) {
        let by_name: HashMap<_, _> =
            surface.registers.iter().map(|register| register.name.as_str()).zip(0..).collect();
        let words_of = |name: &str| {
            by_name
                .get(name)
                .and_then(|&index: &usize| self.of_register[index].clone().ok())
                .unwrap_or(0..0)
        };
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for register in &surface.registers {
            if let Some(primary) = &register.alias_of {
                families
                    .entry(primary)
                    .or_insert_with(|| vec![words_of(primary)])
                    .push(words_of(&register.name));
            }
        }
        for family in
            families.values().map(|family| Vec::from_iter(family.iter().cloned().flatten()))
        {
            for &word in &family {
                self.words[word].aliases =
                    family.iter().copied().filter(|other| *other != word).collect();
            }
        }
        let mut known = HashMap::new();
        for word in 0..self.words.len() {
            for piece in 0..self.words[word].pieces.len() {
                let Some(lock) = self.words[word].pieces[piece].field.lock.clone() else {
                    continue;
                };
                let gate = *known
                    .entry((lock.register.clone(), lock.field.clone(), lock.open_when))
                    .or_insert_with(|| {
                        let mut pieces = words_of(&lock.register).flat_map(|word| {
                            self.words[word].pieces.iter().map(move |piece| (word, piece))
                        });
                        let (word, piece) = pieces.find(|(_, piece)| {
                            surface.registers[piece.register].name == lock.register
                                && lock.field.as_ref().is_none_or(|name| *name == piece.field.name)
                        })?;
                        self.gates.push(Gate {
                            word,
                            piece: piece.clone(),
                            open_when: lock.open_when,
                        });
                        Some(self.gates.len() - 1)
                    });
                self.words[word].pieces[piece].gate = gate;
            }
        }
        for gate in &mut self.gates {
            let own = self.words[gate.word].pieces.iter().find(|piece| {
                piece.register == gate.piece.register && piece.in_register == gate.piece.in_register
            });
            gate.piece.gate = own.and_then(|piece| piece.gate);
        }
    }

    fn find_unmapped(&mut self, surface: &Surface, bus: usize) {
        let unit = u64::from(self.units[bus]);
        let mapped: Vec<_> = self
            .words
            .iter()
            .filter(|word| word.at.bus == bus)
            .map(|word| word.at.offset)
            .collect();
        let Some(size) =
            mapped.iter().max().and_then(|last| (last + unit).checked_next_power_of_two())
        else {
            return;
        };
        let windows = surface
            .windows
            .iter()
            .zip(&self.windows)
            .filter(|(_, at)| at.as_ref().is_ok_and(|at| at.bus == bus));
        let windows: Vec<_> = windows
            .map(|(window, _)| window.offset / unit * unit..window.offset + window.bytes)
            .collect();
        let free = |offset: &u64| {
            !self.by_address.contains_key(&Address { bus, offset: *offset })
                && !windows.iter().any(|window| window.contains(offset))
        };
        let mut found: Vec<_> = match size / unit <= (16 * MAX_UNMAPPED + mapped.len()) as u64 {
            true => (0..size).step_by(unit as usize).filter(free).collect(),
            false => {
                self.sampled = true;
                // A decoder that drops a bit confuses the addresses that differ in it.
                let near = mapped.iter().flat_map(|offset| {
                    (unit.ilog2()..size.ilog2()).map(move |bit| offset ^ 1 << bit)
                });
                BTreeSet::from_iter(near.filter(free)).into_iter().collect()
            }
        };
        let limit = MAX_UNMAPPED.max(mapped.len());
        if found.len() > limit {
            self.sampled = true;
            fastrand::Rng::with_seed(0).shuffle(&mut found);
            found.truncate(limit);
            found.sort_unstable();
        }
        self.unmapped.extend(found.into_iter().map(|offset| Address { bus, offset }));
    }

    pub fn words_of(&self, register: usize) -> Result<Range<usize>> {
        self.of_register[register].clone()
    }

    pub fn word_at(&self, at: Address) -> Option<&Word> {
        self.by_address.get(&at).map(|&word| &self.words[word])
    }

    /// Every word, mapped or not, in the order of the addresses.
    pub fn span(&self) -> Vec<Address> {
        BTreeSet::from_iter(
            self.words.iter().map(|word| word.at).chain(self.unmapped.iter().copied()),
        )
        .into_iter()
        .collect()
    }

    /// The bits of one access.
    pub fn all_bits(&self, at: Address) -> u64 {
        ones(self.units[at.bus] * 8)
    }

    /// The strobes of a whole word.
    pub fn all_strobes(&self, at: Address) -> u8 {
        ones(self.units[at.bus]) as u8
    }

    /// Whether a write here may move a lock.
    pub fn holds_gate(&self, word: &Word) -> bool {
        self.gates
            .iter()
            .any(|gate| self.words[gate.word].at == word.at || word.aliases.contains(&gate.word))
    }

    /// A word, other than `busy`, where a write does the least, with the data for it.
    pub fn elsewhere(&self, busy: Address) -> Option<(Address, u64)> {
        let others = || {
            self.words.iter().filter(|word| {
                word.at.bus == busy.bus && word.at != busy && word.aliases.is_empty()
            })
        };
        let read_only = others()
            .find(|word| word.mask(|piece| piece.field.writable()) == 0)
            .map(|word| (word.at, 0));
        let unmapped = || self.unmapped.iter().find(|at| at.bus == busy.bus).map(|at| (*at, 0));
        let harm = |word: &&Word| {
            (
                word.mask(|piece| {
                    matches!(
                        piece.field.on_write,
                        OnWrite::Stores | OnWrite::Clears | OnWrite::Sets
                    )
                }) != 0,
                self.holds_gate(word),
                word.steady() == 0,
            )
        };
        read_only
            .or_else(unmapped)
            .or_else(|| others().min_by_key(harm).map(|word| (word.at, word.resting())))
    }

    /// The name of an address, for people.
    pub fn name(&self, surface: &Surface, at: Address) -> String {
        let mut registers = self.of_register.iter().zip(&surface.registers).filter(|(words, _)| {
            words.as_ref().is_ok_and(|words| words.clone().any(|word| self.words[word].at == at))
        });
        let mut windows = self.windows.iter().zip(&surface.windows).filter(|(start, window)| {
            start.as_ref().is_ok_and(|start| {
                start.bus == at.bus
                    && (start.offset..start.offset + window.bytes).contains(&at.offset)
            })
        });
        let name = registers
            .next()
            .map(|(_, register)| register.name.as_str())
            .or_else(|| windows.next().map(|(_, window)| window.name.as_str()));
        format!("{} ({:#x})", name.unwrap_or("unmapped"), at.offset)
    }

    /// Fails if no register is on a bus.
    pub fn ensure_any(&self) -> Result<()> {
        match self.of_register.first() {
            Some(Err(error)) if self.words.is_empty() => Err(error.clone()),
            None => bail!("the block has no registers; name its spec in `registers`"),
            _ => Ok(()),
        }
    }
}
