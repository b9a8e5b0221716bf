//! `timing`, `clear` and `secret-readback`: twins that differ in their secrets alone.

use std::collections::{BTreeMap, HashSet};

use leak_check::Outcome;

use super::fail_on;
use crate::lab::{Blame, Case, Claim};
use crate::map::Address;
use crate::sim::Op;
use crate::workload::{self, Action, Bits, Draw, Step};
use crate::{Lab, Result};

/// A secret, by the name that it was declared with.
type Named = (String, Bits);

const RANDOM_TWINS: u64 = 64;

/// `clear` names this many flops, and `secret-readback` this many registers.
const MAX_FINDINGS: usize = 64;

/// Random twins first, then zeros, ones, and as many special values as `cycles` for each allow.
fn draws(lab: &mut Lab, secrets: usize, cycles: usize) -> Result<Vec<Draw>> {
    let mut draws =
        Vec::from_iter((0..RANDOM_TWINS).map(Draw::Random).chain([0, u64::MAX].map(Draw::Pattern)));
    let public = Vec::from_iter(lab.control()?.steps.iter().filter_map(|step| {
        if let Action::Write(_, Some(value)) = step.action { Some(value as u64) } else { None }
    }));
    let special = [public, lab.general_values(32)].concat();
    let alone = special.iter().flat_map(|&value| {
        (0..secrets).filter(move |_| secrets > 1).map(move |secret| Draw::Only(secret, value))
    });
    let bytes = (0..=255).map(|byte| Draw::Pattern(byte * 0x0101_0101_0101_0101));
    let more = special
        .iter()
        .copied()
        .map(Draw::Pattern)
        .chain(bytes)
        .chain(alone)
        .chain((RANDOM_TWINS..1024).map(Draw::Random));
    draws.extend(more.take(lab.afford(4, cycles)));
    Ok(draws)
}

/// The verdict of a test in which some secret is not seen to reach a flop.
fn without_effect(lab: &mut Lab, secrets: &[Named]) -> Result<Option<Outcome>> {
    let control = lab.control()?;
    'secrets: for (name, bits) in secrets {
        let at = lab.map.words[lab.map.words_of(bits.register)?.start].at;
        for last in (0..control.steps.len())
            .filter(|&step| control.steps[step].secret_register() == Some(bits.register))
        {
            let mut ends = Vec::new();
            for draw in [Draw::Pattern(0), Draw::Pattern(u64::MAX)] {
                let ops = lab
                    .compile(&control.steps[..=last], std::slice::from_ref(bits), draw)?
                    .concat();
                lab.bench.restart();
                lab.bench.run(
                    [control.deadline()]
                        .iter()
                        .chain(&ops)
                        .chain(&[Op::Deadline(4096)])
                        .chain(&lab.flush(at)),
                )?;
                ends.push(lab.bench.state().to_vec());
            }
            if lab
                .bench
                .flops()
                .iter()
                .any(|flop| flop.differences(&ends[0], &ends[1]).next().is_some())
            {
                continue 'secrets;
            }
        }
        return Ok(Some(Outcome::inconclusive(format!(
            "the secret `{name}` reaches no flop; `workload` must `write {name} secret` while the register takes it"
        ))));
    }
    Ok(None)
}

fn declared(lab: &Lab) -> Result<(Vec<Named>, Vec<Bits>)> {
    let secrets = workload::secrets(&lab.setup.surface, &lab.setup.entry.secrets)?;
    let bits = secrets.iter().map(|(_, bits)| bits.clone()).collect();
    Ok((secrets, bits))
}

pub(super) fn timing(lab: &mut Lab) -> Result<Outcome> {
    let (control, (secrets, varied)) = (lab.control()?, declared(lab)?);
    // A poll sees only every few cycles, so each is also started a few cycles late.
    let delays = if control.ops.iter().any(|op| matches!(op, Op::Poll { .. })) { 6 } else { 1 };
    let draws = draws(lab, varied.len(), 3 * control.cycles as usize)?;
    for delay in 0..delays {
        let ops = |lab: &Lab, draw| {
            let late = |op: Op| {
                (delay > 0 && matches!(op, Op::Poll { .. }))
                    .then_some(Op::Wait(delay))
                    .into_iter()
                    .chain([op])
            };
            let ops =
                lab.compile(&control.steps, &varied, draw)?.concat().into_iter().flat_map(late);
            Ok::<_, crate::Error>(Vec::from_iter(
                [Op::Deadline(4 * (control.cycles + delay * control.ops.len() as u64))]
                    .into_iter()
                    .chain(ops),
            ))
        };
        let mut first = None;
        for &draw in &draws {
            let own = ops(lab, draw)?;
            lab.bench.restart();
            let ends = Vec::from_iter(lab.bench.run(&own)?.ends.into_iter().map(|(_, end)| end));
            let (other, expected) = first.get_or_insert_with(|| (own.clone(), ends.clone()));
            if ends != *expected {
                let line =
                    ends.iter().zip(&*expected).take_while(|(own, other)| own == other).count();
                let word = own[line].address().and_then(|at| lab.map.word_at(at));
                let register = word
                    .and_then(|word| word.pieces.first())
                    .map(|piece| &lab.setup.surface.registers[piece.register]);
                let blame = Blame::new(
                    register.map_or(&secrets[0].0, |register| &register.name),
                    register.map(|register| &register.location),
                    "the workload's timing depends on a secret".into(),
                );
                let blame = blame.label(
                    &lab.setup.surface.registers[varied[0].register].location,
                    "the twins differ in the secrets alone",
                );
                let case = Case::default().twins(own[..=line].to_vec(), other.clone());
                fail_on!(lab.find(&Claim::SameTiming, &case, |_, _| blame)?);
            }
        }
    }
    without_effect(lab, &secrets)?.map_or(Lab::conclude([]), Ok)
}

pub(super) fn clear(lab: &mut Lab) -> Result<Outcome> {
    let (control, (secrets, varied)) = (lab.control()?, declared(lab)?);
    let steps = [
        control.steps.clone(),
        Step::parse_all(&lab.setup.surface, "clear", &lab.setup.entry.clear)?,
    ]
    .concat();
    lab.bench.restart();
    lab.bench.run(&lab.compile(&steps, &[], Draw::Pattern(0))?.concat())?;
    let cycles = lab.bench.now.cycle;
    // For each twin that ends: its operations, and what it read.
    let (mut twins, mut first) = (Vec::<(Vec<Op>, Vec<u64>)>::new(), Vec::new());
    // For each bit of each flop, the twins in which it differs from the first.
    let mut differing = BTreeMap::<(usize, u64), Vec<usize>>::new();
    let draws = draws(lab, varied.len(), cycles as usize + lab.bench.state().len() / 64)?;
    for &draw in &draws {
        let compiled = lab.compile(&steps, &varied, draw)?;
        let (ops, public) = (
            [vec![Op::Deadline(4 * cycles.max(16))], compiled.concat()].concat(),
            1 + compiled[..control.steps.len()].concat().len(),
        );
        lab.bench.restart();
        let run = lab.bench.run(&ops)?;
        if run.cut_off {
            continue;
        } else if twins.is_empty() {
            first = lab.bench.state().to_vec();
        }
        for (index, flop) in lab.bench.flops().iter().enumerate() {
            flop.differences(&first, lab.bench.state())
                .for_each(|bit| differing.entry((index, bit)).or_default().push(twins.len()));
        }
        let reads = ops[..public]
            .iter()
            .zip(&run.ends)
            .filter(|(op, _)| matches!(op, Op::Read { .. } | Op::Poll { .. }));
        let reads = reads.map(|(_, (reply, _))| reply.data).collect();
        twins.push((ops, reads));
    }
    if twins.len() < draws.len() / 2 {
        return Ok(Outcome::inconclusive(
            "with most secrets, the workload and `clear` do not end; see the `timing` test",
        ));
    }
    // A bit that moves with a bit that the workload read, in every twin, holds nothing new.
    let mut read = HashSet::new();
    for (index, value) in twins[0].1.iter().enumerate() {
        for bit in 0..64 {
            let moves = Vec::from_iter(
                (0..twins.len()).filter(|&twin| (twins[twin].1[index] ^ value) >> bit & 1 == 1),
            );
            read.insert((value >> bit & 1, moves));
        }
    }
    let (mut findings, mut named) = (Vec::new(), HashSet::new());
    for ((index, bit), moves) in differing {
        let flop = lab.bench.flops()[index].clone();
        let twin = moves[0];
        if named.contains(&index)
            || read.contains(&(flop.slice(bit, 1).get(&first), moves))
            || findings.len() == MAX_FINDINGS
        {
            continue;
        }
        named.insert(index);
        let case = Case::default().twins(twins[0].0.clone(), twins[twin].0.clone());
        let blame = Blame::new(
            &flop.name,
            Some(&flop.location),
            format!("`{}` still depends on a secret after `clear`", flop.name),
        );
        findings.extend(lab.find(
            &Claim::FlopsAlike(vec![(flop.name.clone(), bit)]),
            &case,
            |_, _| blame,
        )?);
    }
    match without_effect(lab, &secrets)? {
        Some(outcome) if findings.is_empty() => Ok(outcome),
        _ => Lab::conclude(findings),
    }
}

pub(super) fn readback(lab: &mut Lab, name: &str) -> Result<Outcome> {
    let (control, map, mut secrets) = (lab.control()?, lab.map.clone(), declared(lab)?.0);
    secrets.retain(|(declared, _)| declared == name);
    let varied = [secrets[0].1.clone()];
    let own_words = varied[0].words(&lab.setup.surface, &map)?;

    let declared_reads = lab.compile(
        &Vec::from_iter(
            control.steps.iter().filter(|step| matches!(step.action, Action::Read(_))).cloned(),
        ),
        &[],
        Draw::Pattern(0),
    )?;
    let public: HashSet<_> = declared_reads.concat().iter().filter_map(Op::address).collect();
    let span = map.span();
    let reads = Vec::from_iter(span.iter().map(|&at| Op::Read { at, mask: map.all_bits(at) }));
    // A made workload cannot say which results are public, so only its writes of secrets are used.
    let is_used =
        |step: &&Step| !lab.setup.entry.workload.is_empty() || step.secret_register().is_some();
    let until = control.steps.iter().take_while(is_used).count();
    let from = control
        .steps
        .iter()
        .position(|step| step.secret_register() == Some(varied[0].register))
        .unwrap_or(control.steps.len());
    let draws =
        draws(lab, 1, (control.steps.len() - from) * 3 * span.len() + control.cycles as usize)?;
    let mut first: Vec<Vec<u64>> = Vec::new();
    // For each leaking address: the step, the twin that shows it, and which part of the secret a public one gave.
    let mut leaks = BTreeMap::<Address, (usize, usize, Option<(u64, [u64; 2])>)>::new();
    // (step, index in the span, word of the secret, shift): where a public word has been the secret in every twin so far.
    let mut equal = Vec::new();
    let mut values = Vec::new();
    for (twin, &draw) in draws.iter().enumerate() {
        let compiler = workload::Compiler::new(&lab.setup.surface, &map, lab.seed, &varied, draw);
        values.push(
            own_words
                .iter()
                .map(
                    |&(word, mask, _)| Ok((compiler.secret(word)? & mask) >> mask.trailing_zeros()),
                )
                .collect::<Result<Vec<_>>>()?,
        );
        let steps = lab.compile(&control.steps, &varied, draw)?;
        lab.bench.restart();
        lab.bench.begin(&control.deadline())?;
        for (step, ops) in steps.iter().enumerate().take(until) {
            if lab.bench.run(ops)?.cut_off {
                break;
            } else if step < from {
                continue;
            }
            let checkpoint = lab.bench.save();
            lab.bench.now.deadline = None;
            let data = Vec::from_iter(
                lab.bench.run(&reads)?.ends.into_iter().map(|(reply, _)| reply.data),
            );
            lab.bench.restore(&checkpoint);
            if twin == 0 {
                for index in (0..span.len()).filter(|&index| public.contains(&span[index])) {
                    equal.extend((0..own_words.len()).flat_map(|word| {
                        (0..=64 - own_words[word].1.count_ones())
                            .map(move |shift| (step, index, word, shift))
                    }));
                }
                first.push(data.clone());
            }
            for ((at, own), other) in
                span.iter().zip(&data).zip(first.get(step - from).into_iter().flatten())
            {
                if own != other && !public.contains(at) {
                    leaks.entry(*at).or_insert((step, twin, None));
                }
            }
            if twin < RANDOM_TWINS as usize {
                equal.retain(|&(when, index, word, shift)| {
                    when != step
                        || data[index] >> shift & crate::spec::ones(own_words[word].1.count_ones())
                            == values[twin][word]
                });
            }
        }
    }
    for (step, index, word, shift) in equal {
        let twin = (1..RANDOM_TWINS as usize)
            .find(|&twin| values[twin][word] != values[0][word])
            .unwrap_or(1);
        let mask = crate::spec::ones(own_words[word].1.count_ones()) << shift;
        leaks.entry(span[index]).or_insert((
            step,
            twin,
            Some((mask, [0, twin].map(|twin| values[twin][word] << shift))),
        ));
    }
    let mut findings = Vec::new();
    for (at, (step, twin, whole)) in leaks.into_iter().take(MAX_FINDINGS) {
        let ops = |draw| {
            Ok::<_, crate::Error>(lab.compile(&control.steps[..=step], &varied, draw)?.concat())
        };
        let case = Case::of([control.deadline()])
            .twins(ops(draws[0])?, ops(draws[twin])?)
            .then([Op::Deadline(u32::MAX.into())]);
        let case = case.loosely(
            span.iter().take_while(|other| **other != at).map(|&at| Op::Read { at, mask: 0 }),
        );
        let case =
            case.then([Op::Read { at, mask: whole.map_or(map.all_bits(at), |(mask, _)| mask) }]);
        let claim = whole.map_or(Claim::ReadAlike, |(_, values)| Claim::Conceals(values));
        let what = format!(
            "{} the secret `{name}`, after `{}`",
            if whole.is_some() { "gives" } else { "depends on" },
            control.steps[step].text
        );
        let secret = lab.setup.surface.registers[varied[0].register].location.clone();
        findings.extend(lab.find(&claim, &case, |lab, breach| {
            lab.blame_field(breach, &what).label(&secret, "the twins differ in this secret alone")
        })?);
    }
    match without_effect(lab, &secrets)? {
        Some(outcome) if findings.is_empty() => Ok(outcome),
        _ => Lab::conclude(findings),
    }
}
