//! `aliasing`: no address stands in for another.

use std::collections::HashSet;

use leak_check::{Finding, Outcome};

use crate::lab::{Case, Claim};
use crate::map::{Address, Map};
use crate::sim::Op;
use crate::{Lab, Result};

/// The search ends at this many findings.
const MAX_FINDINGS: usize = 16;

/// Writes `data` at any address, as far as the spec's tags allow.
pub(super) fn tame_write(map: &Map, at: Address, data: u64) -> Option<Op> {
    map.word_at(at).map_or(Some(data), |word| word.tamed(data)).map(|data| Op::write(map, at, data))
}

/// The values and strobes to write over the whole span, the most telling first.
pub(super) fn passes(lab: &mut Lab) -> Vec<(u64, Option<u8>)> {
    let Some(at) = lab.map.words.first().map(|word| word.at) else { return Vec::new() };
    let mut passes = Vec::from_iter(
        lab.general_values(lab.map.all_bits(at).count_ones())
            .into_iter()
            .map(|value| (value, None)),
    );
    let random = lab.rng.u64(..);
    let narrow = lab
        .narrow_strobes(at)
        .into_iter()
        .flat_map(|strobes| [random, !random].map(|value| (value, Some(strobes))));
    passes.splice(4..4, narrow);
    passes
}

/// One pass over some addresses. Strobes that a bus cannot express leave it out.
pub(super) fn sweep(
    lab: &Lab,
    addresses: &[Address],
    (data, strobes): (u64, Option<u8>),
) -> Vec<Op> {
    let able = Vec::from_iter((0..lab.bench.buses.len()).map(|bus| {
        strobes
            .is_none_or(|strobes| lab.narrow_strobes(Address { bus, offset: 0 }).contains(&strobes))
    }));
    let writes =
        addresses.iter().filter(|at| able[at.bus]).filter_map(|&at| tame_write(&lab.map, at, data));
    writes
        .map(|write| write.changed(|write| write.strobes = strobes.unwrap_or(write.strobes)))
        .collect()
}

pub(super) fn check(lab: &mut Lab) -> Result<Outcome> {
    let map = lab.map.clone();
    map.ensure_any()?;
    if map.sampled {
        lab.note(format!(
            "the span is sparse: {} of its unmapped words were tried, those near a register first",
            map.unmapped.len()
        ));
    }
    let plain_gates = (0..map.gates.len()).filter(|&gate| !map.gates[gate].piece.field.volatile);
    let opening = Vec::from_iter(
        plain_gates
            .flat_map(|gate| lab.set_gate(gate, true))
            .flatten()
            .filter(|op| matches!(op, Op::Write(_))),
    );
    let mut findings = writes(lab, &opening)?;
    findings.extend(unmapped_reads(lab, &opening)?);
    if map.unmapped.is_empty() && map.words.iter().all(|word| word.steady() == 0) {
        return Ok(Outcome::skipped(
            "the block has no plain, readable field and no unmapped word, so there is nothing to compare",
        ));
    }
    Lab::conclude(findings)
}

/// Splits the span in two by each bit of a word's index, writes one half, and watches the other.
/// Any two words are apart in some split.
fn writes(lab: &mut Lab, opening: &[Op]) -> Result<Vec<Finding>> {
    let (map, span) = (lab.map.clone(), lab.map.span());
    let is_gate: HashSet<_> =
        map.words.iter().filter(|word| map.holds_gate(word)).map(|word| word.at).collect();
    let splits = 2 * span.len().next_power_of_two().ilog2() as usize;
    let (mut findings, mut known) = (Vec::new(), HashSet::new());
    let mut passes = passes(lab);
    passes.truncate(lab.afford(16, splits * (span.len() + 4 * map.words.len())).max(4));
    for (number, pass) in passes.into_iter().enumerate() {
        for split in 0..splits {
            let half = |written: bool| {
                span.iter()
                    .enumerate()
                    .filter(move |(index, _)| (index >> (split / 2) & 1 == split % 2) == written)
                    .map(|(_, at)| *at)
            };
            let mut writers = Vec::from_iter(half(true));
            // A closed lock would hide what comes after it.
            writers.sort_by_key(|at| is_gate.contains(at));
            let written: HashSet<_> = writers.iter().copied().collect();
            loop {
                let watched = half(false)
                    .filter_map(|at| map.word_at(at))
                    .filter(|word| word.steady() != 0 && !known.contains(&word.at));
                let watched = Vec::from_iter(watched.filter(|word| {
                    word.aliases.iter().all(|&alias| !written.contains(&map.words[alias].at))
                }));
                // The watched words hold the opposite of what is written; once, their reset values.
                let filled =
                    watched.iter().filter(|word| number != 2 && !is_gate.contains(&word.at));
                let reads =
                    watched.iter().map(|word| Op::Read { at: word.at, mask: word.steady() });
                let case = Case::default()
                    .loosely(opening.to_vec())
                    .loosely(filled.filter_map(|word| tame_write(&map, word.at, !pass.0)));
                let case =
                    case.loosely(reads.clone()).loosely(sweep(lab, &writers, pass)).loosely(reads);
                let mut victim = None;
                let found = lab.find(&Claim::Unchanged, &case, |lab, breach| {
                    victim = breach.read.map(|(_, at, _)| at);
                    lab.blame_field(breach, "changes without a write to its address")
                })?;
                let Some(finding) = found else { break };
                known.extend(victim);
                findings.push(finding);
                if findings.len() == MAX_FINDINGS {
                    return Ok(findings);
                }
            }
        }
    }
    Ok(findings)
}

/// Twins fill the registers with opposite values, and read the unmapped words.
fn unmapped_reads(lab: &mut Lab, opening: &[Op]) -> Result<Option<Finding>> {
    let map = lab.map.clone();
    let Some(&first) = map.unmapped.first() else { return Ok(None) };
    let mut words = Vec::from_iter(&map.words);
    words.sort_by_key(|word| map.holds_gate(word));
    for round in 0..4 {
        let data = Vec::from_iter(
            words.iter().map(|word| (word.at, if round == 0 { u64::MAX } else { lab.rng.u64(..) })),
        );
        let fill = |invert: u64| {
            Vec::from_iter(
                data.iter().filter_map(|&(at, data)| tame_write(&map, at, data ^ invert)),
            )
        };
        let case = Case::of(opening.to_vec()).twins(fill(0), fill(u64::MAX)).loosen(0);
        // A bus may go on showing the last data that it carried, which is no register's.
        let case = case
            .then([Op::write(&map, first, 0)])
            .loosely(map.unmapped.iter().map(|&at| Op::Read { at, mask: map.all_bits(at) }));
        if let Some(finding) = lab.find(&Claim::ReadAlike, &case, |lab, breach| {
            lab.blame_field(breach, "follows a register")
        })? {
            return Ok(Some(finding));
        }
    }
    Ok(None)
}
