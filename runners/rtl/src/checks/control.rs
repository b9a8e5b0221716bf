//! The workload with no fault: the user's, or one made from the spec.

use crate::error::bail;
use crate::lab::{Case, Control};
use crate::sim::{Moment, Op};
use crate::workload::{self, Action, Bits, Draw, Place, Step, mix};
use crate::{Error, Lab, Result};

/// A made workload writes this many registers, and reads a third as many.
const MADE_WRITES: usize = 24;

/// The cycles of seeded inputs that a block with no bus gets.
const SEEDED_CYCLES: u64 = 256;

pub(crate) fn control(lab: &mut Lab) -> Result<Control> {
    let setup = lab.setup.clone();
    let steps = match &setup.entry.workload[..] {
        [] => made(lab)?,
        texts => Step::parse_all(&setup.surface, "workload", texts)?,
    };
    let ops = lab.compile(&steps, &[], Draw::Pattern(0))?.concat();
    let tail = Op::Wait(2 * lab.window() + 1);
    let (run, alerts) = lab
        .alerts_in(&Case::of(ops.iter().cloned().chain([tail])), false)
        .map_err(|error| Error { message: format!("the control fails: {error}"), ..error })?;
    if let Some((_, alerts)) = alerts.first() {
        return Err(lab.dirty(*alerts));
    }
    let (outputs, mut traces) = (lab.bench.outputs.clone(), Vec::new());
    for _ in 0..2 {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        lab.bench.restart();
        lab.bench.watch(&ops, |moment, _, state| {
            if moment == Moment::BeforeEdge {
                outputs.iter().for_each(|(_, wire)| hash.update(&wire.get(state).to_le_bytes()));
            }
        })?;
        traces.push((
            hash.digest(),
            Vec::from_iter(lab.bench.flops().iter().map(|flop| flop.value(lab.bench.state()))),
        ));
    }
    if traces[0] != traces[1] {
        bail!(
            "the control does not repeat: two runs from reset differ; does the design call $random, or read a file?"
        );
    }
    Ok(Control { steps, cycles: ops.len().checked_sub(1).map_or(0, |last| run.ends[last].1), ops })
}

/// Writes the secrets, the settings and then the commands, leaving out what raises an alert.
fn made(lab: &mut Lab) -> Result<Vec<Step>> {
    let setup = lab.setup.clone();
    let wait = |cycles| Step { text: format!("wait {cycles}"), action: Action::Wait(cycles) };
    if setup.surface.registers.is_empty() {
        return Ok(vec![wait(SEEDED_CYCLES)]);
    }
    let secrets = workload::secrets(&setup.surface, &setup.entry.secrets)?;
    let write = |name: &str, bits, value: Option<u128>| Step {
        text: format!(
            "write {name} {}",
            value.map_or("secret".into(), |value| format!("{value:#x}"))
        ),
        action: Action::Write(Place::Register(bits), value),
    };
    let mut steps =
        Vec::from_iter(secrets.iter().map(|(name, bits)| write(name, bits.clone(), None)));
    let mut words = Vec::from_iter(lab.map.words.iter().filter(|word| {
        let public = word
            .pieces
            .iter()
            .all(|piece| secrets.iter().all(|(_, secret)| secret.register != piece.register));
        public
            && word.mask(|piece| piece.field.writable()) != 0
            && word.tamed(0).is_some()
            && !lab.map.holds_gate(word)
    }));
    let stride = words.len().div_ceil(MADE_WRITES).max(1);
    words = words.into_iter().step_by(stride).collect();
    words
        .sort_by_key(|word| word.mask(|piece| piece.field.writable() && piece.field.steady()) == 0);
    let mut candidates = Vec::new();
    for word in words {
        let index = word.pieces[0].register;
        let register = &setup.surface.registers[index];
        if register.offset == word.at.offset
            && register.width <= lab.map.all_bits(word.at).count_ones()
        {
            let random = mix(lab.seed, 3, word.at.offset);
            let data = word.pieces.iter().map(|piece| &piece.field).fold(0, |data, field| {
                let code = field.codes.get(random as usize % field.codes.len().max(1)).copied();
                // Lone bits mostly enable or start something.
                data | code.unwrap_or(if field.width == 1 { 1 } else { field.of(random) })
                    << field.lsb
            });
            let data = word.tamed(data).unwrap_or_default() & crate::spec::ones(register.width);
            candidates.push(write(
                &register.name,
                Bits { register: index, lsb: 0, width: register.width },
                Some(data.into()),
            ));
        }
    }
    candidates.push(wait(32));
    // With secrets, a read would declare its register public.
    let readable = setup.surface.registers.iter().enumerate().filter(|(index, register)| {
        secrets.is_empty()
            && lab.map.words_of(*index).is_ok()
            && register.fields.iter().any(|field| field.readable && field.volatile)
    });
    candidates.extend(readable.take(MADE_WRITES / 3).map(|(index, register)| Step {
        text: format!("read {}", register.name),
        action: Action::Read(Place::Register(Bits {
            register: index,
            lsb: 0,
            width: register.width,
        })),
    }));
    for candidate in candidates {
        steps.push(candidate);
        let ops = lab.compile(&steps, &[], Draw::Pattern(0))?.concat();
        let case = Case::of([Op::Deadline(8192)]).then(ops).then([Op::Wait(2 * lab.window() + 1)]);
        if !lab.alerts_in(&case, false).is_ok_and(|(run, alerts)| alerts.is_empty() && !run.cut_off)
        {
            steps.pop();
        }
    }
    Ok(steps)
}
