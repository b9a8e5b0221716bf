//! Signals recorded cycle by cycle, and written as a Value Change Dump.

use std::collections::VecDeque;
use std::io;

use leak_check::Exhibit;
use vcd::{TimescaleUnit, Value};
use xxhash_rust::xxh3::Xxh3;

use super::model::Wire;

/// A longer run keeps only its last cycles.
const MAX_CYCLES: usize = 4096;

/// The cycles that the report draws before a failure, and after it.
const SHOWN: (u64, u64) = (20, 4);

#[derive(Clone)]
pub(crate) struct Tape {
    /// Each signal's name and wires, low bits first.
    signals: Vec<(String, Vec<Wire>)>,
    rows: VecDeque<Vec<u64>>,
    first_cycle: u64,
    hash: Xxh3,
}

impl Tape {
    pub fn new(signals: Vec<(String, Vec<Wire>)>) -> Self {
        Self { signals, rows: VecDeque::new(), first_cycle: 0, hash: Xxh3::new() }
    }

    pub fn record(&mut self, state: &[u8]) {
        let row: Vec<_> =
            self.signals.iter().flat_map(|(_, wires)| wires).map(|wire| wire.get(state)).collect();
        row.iter().for_each(|value| self.hash.update(&value.to_le_bytes()));
        if self.rows.len() == MAX_CYCLES {
            self.rows.pop_front();
            self.first_cycle += 1;
        }
        self.rows.push_back(row);
    }

    /// Equal for runs that agree in every recorded bit.
    pub fn digest(tapes: &[Self]) -> String {
        crate::cache::digest(Vec::from_iter(tapes.iter().map(|tape| tape.hash.digest128())))
    }

    /// Each signal's part of a row.
    fn split<'a>(&'a self, mut row: &'a [u64]) -> impl Iterator<Item = &'a [u64]> {
        self.signals.iter().map(move |(_, wires)| row.split_off(..wires.len()).unwrap_or_default())
    }

    /// One scope for each run. A cycle is 10 ns, and shows the values that its rising edge finds.
    pub fn vcd(runs: &[(&str, &Self)]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        let mut writer = vcd::Writer::new(&mut text);
        writer.timescale(1, TimescaleUnit::NS)?;
        let mut codes = Vec::new();
        for (scope, tape) in runs {
            writer.add_module(scope)?;
            let clock = writer.add_wire(1, "clk")?;
            let declare = |(name, wires): &(String, Vec<Wire>)| {
                // Viewers take brackets for a range of bits.
                let name = name
                    .replace('[', "(")
                    .replace(']', ")")
                    .replace(|c: char| !c.is_ascii_graphic(), "_");
                writer.add_wire(wires.iter().map(|wire| wire.width).sum(), &name)
            };
            codes.push((clock, tape.signals.iter().map(declare).collect::<io::Result<Vec<_>>>()?));
            writer.upscope()?;
        }
        writer.enddefinitions()?;
        let spans = runs
            .iter()
            .flat_map(|(_, tape)| tape.first_cycle..tape.first_cycle + tape.rows.len() as u64);
        for cycle in std::collections::BTreeSet::from_iter(spans) {
            writer.timestamp(cycle * 10)?;
            for ((_, tape), (clock, codes)) in runs.iter().zip(&codes) {
                writer.change_scalar(*clock, Value::V0)?;
                let Some(row) = tape.row(cycle) else { continue };
                let before = Vec::from_iter(
                    cycle
                        .checked_sub(1)
                        .and_then(|cycle| tape.row(cycle))
                        .into_iter()
                        .flat_map(|row| tape.split(row)),
                );
                for (index, value) in tape
                    .split(row)
                    .enumerate()
                    .filter(|(index, value)| before.get(*index) != Some(value))
                {
                    let parts = value.iter().zip(&tape.signals[index].1).rev();
                    writer.change_vector(
                        codes[index],
                        parts.flat_map(|(part, wire)| {
                            (0..wire.width).rev().map(move |bit| Value::from(part >> bit & 1 == 1))
                        }),
                    )?;
                }
            }
            writer.timestamp(cycle * 10 + 5)?;
            codes.iter().try_for_each(|(clock, _)| writer.change_scalar(*clock, Value::V1))?;
        }
        Ok(text)
    }

    fn row(&self, cycle: u64) -> Option<&[u64]> {
        self.rows.get(cycle.checked_sub(self.first_cycle)? as usize).map(Vec::as_slice)
    }

    /// The signals that move around `failing_cycle`, with the second run's where they differ.
    pub fn exhibit(runs: &[(&str, &Self)], failing_cycle: u64) -> Exhibit {
        let first_cycle = failing_cycle.saturating_sub(SHOWN.0);
        let columns = |tape: &Self| {
            let mut columns = vec![Vec::new(); tape.signals.len()];
            for row in (first_cycle..=failing_cycle + SHOWN.1).map_while(|cycle| tape.row(cycle)) {
                columns
                    .iter_mut()
                    .zip(tape.split(row))
                    .for_each(|(column, value)| column.push(hex(value)));
            }
            columns
        };
        let all: Vec<_> = runs.iter().map(|(_, tape)| columns(tape)).collect();
        let mut signals = Vec::new();
        for (index, (name, _)) in runs[0].1.signals.iter().enumerate() {
            let own = &all[0][index];
            if all.iter().any(|other| other[index] != *own) {
                signals.extend(runs.iter().zip(&all).map(|((scope, _), columns)| {
                    (format!("{name} ({scope})"), columns[index].clone())
                }));
            } else if own.iter().any(|value| *value != own[0]) {
                signals.push((name.clone(), own.clone()));
            }
        }
        signals.truncate(32);
        Exhibit::Waveform { first_cycle, failing_cycle, signals }
    }
}

/// Parts of 64 bits, low ones first, as one hexadecimal number.
pub(crate) fn hex(parts: &[u64]) -> String {
    let digits: String = parts.iter().rev().map(|part| format!("{part:016x}")).collect();
    let digits = digits.trim_start_matches('0');
    if digits.is_empty() { "0".into() } else { digits.into() }
}
