//! The steps of `workload` and `clear`, and the secrets that they write.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::bail;
use crate::map::{Address, Map};
use crate::sim::Op;
use crate::spec::{OnRead, OnWrite, Surface, canonical, ones};
use crate::{Error, Result, config};

/// The longest `wait`, and the longest that a control may poll.
pub(crate) const MAX_CYCLES: u64 = 1_000_000;

/// A register, or one of its fields.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bits {
    pub register: usize,
    pub lsb: u32,
    pub width: u32,
}

impl Bits {
    /// What `REG` or `REG.FIELD` stands for in `key`. `KEY0`, `key_0` and `KEY[0]` are one name.
    pub fn named(surface: &Surface, key: &str, name: &str) -> Result<Self> {
        let whole =
            |register: usize| Self { register, lsb: 0, width: surface.registers[register].width };
        let field = |register: usize, name: &str| {
            let fields = &surface.registers[register].fields;
            let name =
                &fields[position(fields.iter().map(|field| field.name.as_str()), name)?].name;
            let parts = fields.iter().filter(|field| field.name == *name);
            Some(Self {
                register,
                lsb: parts.clone().map(|part| part.lsb).min()?,
                width: parts.map(|part| part.width).sum(),
            })
        };
        let names = || surface.registers.iter().map(|register| register.name.as_str());
        let split = name
            .rsplit_once('.')
            .and_then(|(register, field)| Some((position(names(), register)?, field)));
        if let Some(found) = names()
            .position(|known| known == name)
            .map(whole)
            .or_else(|| split.and_then(|(register, name)| field(register, name)))
            .or_else(|| position(names(), name).map(whole))
        {
            return Ok(found);
        }
        Err(match split.map(|(register, _)| &surface.registers[register]) {
            Some(register) => {
                let fields: Vec<_> = register
                    .fields
                    .iter()
                    .map(|field| format!("{}.{}", register.name, field.name))
                    .collect();
                Error::unknown(key, "field", name, fields.iter().map(String::as_str))
            }
            None => Error::unknown(key, "register", name, names()),
        })
    }

    /// For each word that holds some of it: the word, the mask there, and which of its own bits is the mask's first.
    pub fn words(&self, surface: &Surface, map: &Map) -> Result<Vec<(usize, u64, u32)>> {
        let first = surface.registers[self.register].offset * 8 + u64::from(self.lsb);
        let part = |word: usize| {
            let at = map.words[word].at;
            let (start, unit) = (at.offset * 8, u64::from(map.units[at.bus] * 8));
            let (low, high) = (first.max(start), (first + u64::from(self.width)).min(start + unit));
            (low < high)
                .then(|| (word, ones((high - low) as u32) << (low - start), (low - first) as u32))
        };
        Ok(map.words_of(self.register)?.filter_map(part).collect())
    }
}

/// The exact name, or else the only one that is spelt alike.
fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    names.clone().position(|known| known == name).or_else(|| {
        let wanted = canonical(name);
        let mut alike = names.enumerate().filter(|(_, known)| canonical(known) == wanted);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    Register(Bits),
    /// A window, and a word of it.
    Window(usize, u64),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// With no value, it writes the secret.
    Write(Place, Option<u128>),
    Read(Place),
    Poll(Place, u128),
    Wait(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub text: String,
    pub action: Action,
}

impl Step {
    pub fn parse(surface: &Surface, key: &str, text: &str) -> Result<Self> {
        let place = |name: &str| {
            let (stem, index) = name
                .strip_suffix(']')
                .and_then(|rest| rest.rsplit_once('['))
                .unwrap_or((name, "0"));
            let window = |name: &str| {
                surface.windows.iter().position(|window| window.name.eq_ignore_ascii_case(name))
            };
            match (window(name), window(stem), config::number(index)) {
                (Some(window), ..) => Ok(Place::Window(window, 0)),
                (_, Some(window), Some(index))
                    if index < u128::from(surface.windows[window].bytes) =>
                {
                    Ok(Place::Window(window, index as u64))
                }
                _ => Bits::named(surface, key, name).map(Place::Register),
            }
        };
        let number = |word: &str, width: u32| match config::number(word) {
            Some(value) if value.unbounded_shr(width) == 0 => Ok(value),
            Some(_) => {
                bail!("`{key}` has the step `{text}`, whose value does not fit in {width} bits")
            }
            None => bail!("`{key}` has the step `{text}`, in which `{word}` is no number"),
        };
        let value = |place: &Place, word| {
            number(word, if let Place::Register(bits) = place { bits.width } else { 64 })
        };
        let mut words = text.split_whitespace();
        let action = match (
            words.next().unwrap_or_default().to_lowercase().as_str(),
            &Vec::from_iter(words)[..],
        ) {
            ("write", [name, word]) if word.eq_ignore_ascii_case("secret") => {
                Action::Write(place(name)?, None)
            }
            ("write", [name, word]) => {
                Action::Write(place(name)?, Some(value(&place(name)?, word)?))
            }
            ("read", [name]) => Action::Read(place(name)?),
            ("poll", [name, word]) => Action::Poll(place(name)?, value(&place(name)?, word)?),
            ("wait", [word]) => match number(word, 128)? {
                cycles if cycles <= MAX_CYCLES.into() => Action::Wait(cycles as u64),
                _ => bail!("`{key}` has the step `{text}`, past the limit of {MAX_CYCLES} cycles"),
            },
            _ => bail!(
                "`{key}` has the step `{text}`; a step is `write REG VALUE`, `write REG secret`, `read REG`, `poll REG VALUE` or `wait CYCLES`"
            ),
        };
        Ok(Self { text: text.to_owned(), action })
    }

    pub fn parse_all(surface: &Surface, key: &str, texts: &[String]) -> Result<Vec<Self>> {
        texts.iter().map(|text| Self::parse(surface, key, text)).collect()
    }

    /// The register that it writes a secret to.
    pub fn secret_register(&self) -> Option<usize> {
        if let Action::Write(Place::Register(bits), None) = &self.action {
            Some(bits.register)
        } else {
            None
        }
    }
}

/// Each of `secrets`, by the name that its test takes. `*` stands for any text.
pub(crate) fn secrets(surface: &Surface, names: &[String]) -> Result<Vec<(String, Bits)>> {
    let mut found = Vec::new();
    for pattern in names {
        let all = surface.registers.iter().map(|register| &register.name);
        let matching: Vec<_> =
            all.filter(|name| pattern.contains('*') && config::matches(pattern, name)).collect();
        for name in if matching.is_empty() { vec![pattern] } else { matching } {
            found.push((name.clone(), Bits::named(surface, "secrets", name)?));
        }
    }
    Ok(found)
}

/// The value that the secrets take in one twin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Draw {
    /// The same in each secret, and in each word of one.
    Pattern(u64),
    Random(u64),
    /// This value in one secret, and the usual ones in the others.
    Only(usize, u64),
}

pub(crate) fn mix(seed: u64, a: u64, b: u64) -> u64 {
    xxh3_64_with_seed(&(u128::from(a) << 64 | u128::from(b)).to_le_bytes(), seed)
}

/// Turns steps into bus operations.
pub(crate) struct Compiler<'a> {
    surface: &'a Surface,
    map: &'a Map,
    seed: u64,
    /// The secrets that vary, and how. All others keep one random value.
    varied: &'a [Bits],
    draw: Draw,
    /// The data that leaves each word as the steps so far have left it.
    written: HashMap<usize, u64>,
}

impl<'a> Compiler<'a> {
    pub fn new(
        surface: &'a Surface,
        map: &'a Map,
        seed: u64,
        varied: &'a [Bits],
        draw: Draw,
    ) -> Self {
        Self { surface, map, seed, varied, draw, written: HashMap::new() }
    }

    /// What `secret` stands for in a word.
    pub fn secret(&self, word: usize) -> Result<u64> {
        let mut data = mix(self.seed, 0, word as u64);
        for (index, secret) in self.varied.iter().enumerate() {
            for (_, mask, _) in
                secret.words(self.surface, self.map)?.into_iter().filter(|part| part.0 == word)
            {
                let value = match self.draw {
                    Draw::Only(only, _) if only != index => continue,
                    Draw::Pattern(value) | Draw::Only(_, value) => value << mask.trailing_zeros(),
                    Draw::Random(twin) => mix(self.seed, twin + 1, word as u64),
                };
                data = data & !mask | value & mask;
            }
        }
        Ok(data)
    }

    pub fn step(&mut self, step: &Step) -> Result<Vec<Op>> {
        let (place, value) = match &step.action {
            Action::Wait(cycles) => return Ok(vec![Op::Wait(*cycles)]),
            Action::Write(place, value) => (place, *value),
            Action::Poll(place, value) => (place, Some(*value)),
            Action::Read(place) => (place, Some(0)),
        };
        let parts = match place {
            Place::Register(bits) => {
                Vec::from_iter(bits.words(self.surface, self.map)?.into_iter().map(
                    |(word, mask, skipped)| (Some(word), self.map.words[word].at, mask, skipped),
                ))
            }
            Place::Window(window, index) => {
                let Address { bus, offset } = self.map.windows[*window].clone()?;
                let at = Address { bus, offset: offset + index * u64::from(self.map.units[bus]) };
                vec![(None, at, self.map.all_bits(at), 0)]
            }
        };
        let mut ops = Vec::new();
        for (word, at, mask, skipped) in parts {
            let data = mask
                & match (value, word) {
                    (Some(value), _) => {
                        (value.unbounded_shr(skipped) as u64) << mask.trailing_zeros()
                    }
                    (None, Some(word)) => self.secret(word)?,
                    (None, None) => mix(self.seed, 0, !at.offset),
                };
            match (&step.action, word) {
                (Action::Read(_), _) => ops.push(Op::Read { at, mask: 0 }),
                (Action::Poll(..), _) => ops.push(Op::Poll { at, mask, value: data }),
                (_, Some(word)) => ops.extend(self.write(word, mask, data)),
                (_, None) => ops.push(Op::write(self.map, at, data)),
            }
        }
        Ok(ops)
    }

    /// Writes some bits of a word, and leaves its other fields as they are.
    pub fn write(&mut self, index: usize, mask: u64, data: u64) -> Vec<Op> {
        let word = &self.map.words[index];
        let stores = |piece: &crate::map::Piece| piece.field.on_write == OnWrite::Stores;
        let known = self.written.entry(index).or_insert_with(|| word.resting());
        let data = data & mask | *known & !mask;
        // A write-only field that hardware changes is a command, and is not given again.
        let lasting = word.mask(|piece| stores(piece) && !piece.field.volatile);
        *known = word.with(lasting, data);
        let safe_to_read = word.mask(|piece| piece.field.on_read != OnRead::Keeps) == 0;
        let keep = word.mask(|piece| {
            safe_to_read && stores(piece) && piece.field.readable && piece.field.volatile
        }) & !mask;
        let read = (keep != 0).then_some(Op::Read { at: word.at, mask: 0 });
        read.into_iter()
            .chain([Op::write(self.map, word.at, data).changed(|write| write.keep = keep)])
            .collect()
    }

    pub fn steps(&mut self, steps: &[Step]) -> Result<Vec<Vec<Op>>> {
        steps.iter().map(|step| self.step(step)).collect()
    }
}
