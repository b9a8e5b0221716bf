//! What a run takes from outside, and what it gives: randomness, the time, and declassified values.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::input::{BYTEWISE, Fill, Input, show_bytes};
use crate::ir::{Fault, Range, mask};
use crate::memory::{Plane, Rights, pages_of};
use crate::symbolic::Variable;
use crate::{Colours, Machine, Tracking, Word};

/// How many draws are kept for showing, and how much of each.
const DRAWS_SHOWN: usize = 16;
const BYTES_SHOWN: usize = 64;
/// How many declassified bytes are kept for another run.
const RELEASED_BYTES: usize = 64 << 20;
/// Where the clock starts, in seconds.
const EPOCH: u64 = 1_700_000_000;

/// Secret bytes that a run took.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draw {
    /// Whether they were classified, and not random.
    pub classified: bool,
    pub text: String,
}

/// The values that a run declassified, by the instruction and its caller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Released(FxHashMap<(u64, u32), Vec<Vec<u8>>>);

#[derive(Clone, Default)]
pub(super) struct World {
    /// Without one, the program has not started, and randomness is no secret.
    fill: Option<Fill>,
    fixed: BTreeMap<u64, u8>,
    /// How many bytes have been drawn.
    pub position: u64,
    pub draws: Vec<Draw>,
    pub ticks: u64,
    pub released: Released,
    released_bytes: usize,
    pub handed: Option<Arc<Released>>,
}

/// Writes bytes of one colour, which in a symbolic run are variables from `first` on.
pub(super) fn write_variables(
    machine: &mut Machine,
    address: u64,
    bytes: &[u8],
    colours: Colours,
    (drawn, first): (bool, u64),
) -> Result<(), Fault> {
    if machine.tracking() != Tracking::Symbolic || !colours.any() {
        return machine.write_bytes(address, bytes, colours);
    }
    let size = if bytes.len() > BYTEWISE { 8 } else { 1 };
    for (at, chunk) in (0..).step_by(size).zip(bytes.chunks(size)) {
        let word = variable(machine, chunk, colours, (drawn, first + at));
        machine.write(address + at, chunk.len() as u8, word)?;
    }
    Ok(())
}

fn variable(
    machine: &mut Machine,
    bytes: &[u8],
    colours: Colours,
    (drawn, offset): (bool, u64),
) -> Word {
    let (value, size) =
        (bytes.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte)), bytes.len() as u8);
    match machine.tracking() {
        Tracking::Concrete => Word::plain(value),
        Tracking::Coloured => Word::painted(value, mask(8 * size), colours),
        Tracking::Symbolic => {
            let word = Word::painted(value, mask(8 * size), colours);
            machine.terms_mut().variable(
                Variable { drawn, offset, size },
                word,
                Range::full(8 * size),
            )
        }
    }
}

/// The parts of a range that lie within one aligned word each.
fn words(address: u64, length: u64) -> impl Iterator<Item = (u64, u8)> {
    let end = address + length;
    let starts = std::iter::successors(Some(address), |at| Some((at | 7) + 1));
    starts.take_while(move |at| *at < end).map(move |at| (at, (((at | 7) + 1).min(end) - at) as u8))
}

impl World {
    pub fn new(input: &Input) -> Self {
        Self { fill: Some(input.fill), fixed: input.drawn.clone(), ..Self::default() }
    }

    /// Turns bytes into the next that are drawn, and gives the number of the first.
    fn draw(&mut self, bytes: &mut [u8], classified: bool) -> u64 {
        let (first, fill) = (self.position, self.fill.unwrap_or(Fill::Kept(0)));
        self.position += bytes.len() as u64;
        match fill {
            Fill::Kept(_) | Fill::Flipped(..) if classified => {}
            Fill::Kept(seed) | Fill::Flipped(seed, _) | Fill::Random(seed) => {
                Rng::with_seed(Rng::with_seed(seed).u64(..) ^ first).fill(bytes);
            }
            Fill::Byte(byte) => bytes.fill(byte),
        }
        if let (Fill::Flipped(_, bit), 1..) = (fill, bytes.len()) {
            bytes[(bit / 8) as usize % bytes.len()] ^= 1 << (bit % 8);
        }
        self.fixed
            .range(first..self.position)
            .for_each(|(at, byte)| bytes[(at - first) as usize] = *byte);
        if self.draws.len() < DRAWS_SHOWN && !bytes.is_empty() {
            self.draws.push(Draw {
                classified,
                text: show_bytes(&bytes[..bytes.len().min(BYTES_SHOWN)], bytes.len()),
            });
        }
        first
    }

    /// Makes memory secret: random bytes, or with `classified`, those that are there.
    pub fn make_secret(
        &mut self,
        machine: &mut Machine,
        address: u64,
        length: u64,
        classified: bool,
    ) -> Result<(), Fault> {
        let memory = machine.memory_mut();
        let mut bytes =
            memory.bytes(Plane::Data, address, length).ok_or(Fault::Read(address))?.to_vec();
        if !memory.permits(address, length, Rights::WRITE) {
            // ctgrind's users mark constants too.
            for (pages, rights) in memory.regions(pages_of(address, length)) {
                memory
                    .protect(pages, Rights(rights.0 | Rights::WRITE.0))
                    .map_err(|_| Fault::Write(address))?;
            }
        }
        let first = self.draw(&mut bytes, classified);
        let colours = if self.fill.is_some() { Colours::SECRET } else { Colours::NONE };
        write_variables(machine, address, &bytes, colours, (true, first))
    }

    pub fn random_word(&mut self, machine: &mut Machine, width: u8) -> Word {
        let bytes = &mut [0; 8][..usize::from(width / 8)];
        let first = self.draw(bytes, false);
        variable(machine, bytes, Colours::SECRET, (true, first))
    }

    /// The next reading of a clock that only goes forward, whose low `bits` are public.
    pub fn clock(&mut self, machine: &mut Machine, reading: fn(u64) -> u64, bits: u8) -> Word {
        self.ticks += 1;
        let word = Word::painted(reading(self.ticks), mask(bits), Colours::PUBLIC);
        match machine.tracking() {
            Tracking::Concrete => Word::plain(word.value),
            Tracking::Coloured => word,
            Tracking::Symbolic => machine.terms_mut().unknown(word),
        }
    }

    pub fn seconds(&mut self, machine: &mut Machine) -> Word {
        self.clock(machine, |ticks| EPOCH + ticks, 31)
    }

    /// Makes memory public. A run that follows another takes that one's bytes.
    pub fn declassify(
        &mut self,
        machine: &mut Machine,
        at: u64,
        address: u64,
        length: u64,
    ) -> Result<(), Fault> {
        let memory = machine.memory();
        let own = memory.bytes(Plane::Data, address, length).ok_or(Fault::Read(address))?;
        if !memory.permits(address, length, Rights::WRITE) {
            return Ok(());
        }
        let site = (at, machine.calls().last().map_or(0, |call| call.return_address));
        let earlier = self.released.0.entry(site).or_default();
        let handed =
            self.handed.as_ref().and_then(|handed| handed.0.get(&site)?.get(earlier.len()));
        let handed = handed.filter(|handed| handed.len() == own.len());
        self.released_bytes += own.len() + size_of::<Vec<u8>>();
        if self.released_bytes <= RELEASED_BYTES {
            earlier.push(own.to_vec());
        }
        if handed.is_none()
            && memory.colours_in(address, length).is_none_or(|colours| !colours.secret)
        {
            return Ok(());
        }
        make_public(machine, address, length, handed.map(Vec::as_slice))
    }
}

/// Gives secret bits the public colour, and the values of `handed` if there are any.
pub(super) fn make_public(
    machine: &mut Machine,
    address: u64,
    length: u64,
    handed: Option<&[u8]>,
) -> Result<(), Fault> {
    machine.memory().bytes(Plane::Data, address, length).ok_or(Fault::Read(address))?;
    for (start, size) in words(address, length) {
        let own = machine.read(start, size)?;
        let mut word = Word { secret: 0, public: own.public | own.secret, ..own };
        if let Some(handed) = handed {
            let bytes = &handed[(start - address) as usize..][..size.into()];
            let value = bytes.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte));
            // Each run has its own heap.
            let is_pointer = |value| size == 8 && machine.memory().permits(value, 1, Rights::WRITE);
            word.value = if is_pointer(value) && is_pointer(own.value) { own.value } else { value };
        }
        if machine.tracking() == Tracking::Symbolic && word.public != 0 {
            let terms = machine.terms_mut();
            word = match (word.value == own.value, own.secret) {
                (true, 0) => word,
                (true, _) if handed.is_none() => terms.release(own),
                _ => {
                    let unknown = terms.unknown(word);
                    terms.release(unknown)
                }
            };
        }
        machine.write(start, size, word)?;
    }
    Ok(())
}
