//! Every lifted form against the CPU, and dependence against values.

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, FlowControl};

use super::*;
use crate::ir::tests::word;
use crate::ir::{Cell, Fault, MIRROR};
use crate::memory::{Plane, Rights};
use crate::x86::state::{CF, DF, FS, RBX, STAGE, STATUS, X87};
use crate::{Colours, Machine, Stop, Tracking, Word};

const TEXT: u64 = 0x1_0000;
const DATA: u64 = 0x2_0000;
const DATA_WORDS: usize = 24;
/// How many encodings of each form are tried.
const ENCODINGS: usize = 12;

/// Some bytes that are likely to be an instruction.
fn random_encoding(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = match rng.u8(..8) {
        0..3 => {
            let prefix = rng.choice([&[][..], &[], &[0x66], &[0x66], &[0xf2], &[0xf3]]).unwrap();
            let map =
                rng.choice([&[][..], &[], &[0x0f], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]]).unwrap();
            [prefix, &[0x40 | rng.u8(..16)][..rng.usize(..2)], map].concat()
        }
        3..5 => vec![
            0xc4,
            rng.u8(..) & 0xe0 | rng.u8(1..4),
            rng.u8(..) | if rng.bool() { 0x78 } else { 0 },
        ],
        _ => {
            let (sources, mask) = (
                if rng.bool() { 0x78 } else { 0 },
                rng.choice([0x60, 0x60, 0x67, 0xe7, 0xf7]).unwrap(),
            );
            vec![
                0x62,
                rng.u8(..) & 0xf0 | rng.u8(1..4),
                rng.u8(..) | sources | 4,
                rng.u8(..) & mask | 8,
            ]
        }
    };
    bytes.extend([rng.u8(..), rng.u8(..) | if rng.bool() { 0xc0 } else { 0 }]);
    bytes.extend((0..10).map(|_| word(rng) as u8));
    bytes
}

/// Straight-line instructions by form, with any memory operand at `rbx`.
pub fn forms(rng: &mut Rng) -> BTreeMap<Code, Vec<Instruction>> {
    let mut forms = BTreeMap::<Code, Vec<_>>::new();
    for _ in 0..1_500_000 {
        let mut instruction =
            Decoder::with_ip(64, &random_encoding(rng), TEXT, DecoderOptions::NONE).decode();
        if instruction.flow_control() != FlowControl::Next || instruction.is_vsib() {
            continue;
        }
        if instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
            instruction.set_segment_prefix(Register::None);
            instruction.set_memory_base(Register::RBX);
            instruction.set_memory_index(Register::None);
            instruction.set_memory_index_scale(1);
            instruction.set_memory_displacement64(0);
            instruction.set_memory_displ_size(0);
        }
        let known = forms.entry(instruction.code()).or_default();
        if known.len() < ENCODINGS {
            known.push(instruction);
        }
    }
    forms
}

/// The registers, then the words of memory.
type State = Vec<Word>;

pub fn random_state(rng: &mut Rng) -> State {
    let mut last = 0;
    let mut value = |cell: Cell| {
        // Equal neighbours make comparisons come out both ways.
        last = if rng.u8(..4) == 0 { last } else { word(rng) };
        match cell {
            RBX => DATA + 64,
            DF | FS => 0,
            CF..DF => rng.u64(..2),
            _ => last,
        }
    };
    (0..X87 + DATA_WORDS as Cell).map(|cell| Word::plain(value(cell))).collect()
}

pub fn load(machine: &mut Machine, instruction: &Instruction) -> Option<Instruction> {
    let mut encoder = Encoder::new(64);
    encoder.encode(instruction, TEXT).ok()?;
    let bytes = [encoder.take_buffer(), vec![0xcc]].concat();
    let memory = machine.memory_mut();
    memory.bytes_mut(Plane::Data, TEXT, bytes.len() as u64)?.copy_from_slice(&bytes);
    machine.forget_code(true);
    Some(machine.instruction(TEXT).ok()?.decoded)
}

pub fn run(machine: &mut Machine, state: &State) -> Result<State, Stop> {
    machine.reset(Tracking::Coloured);
    machine.write_bytes(DATA, &[0; 4096], Colours::NONE)?;
    let (registers, memory) = state.split_at(X87.into());
    (0..).zip(registers).for_each(|(cell, word)| machine.set(cell, *word));
    (DATA..).step_by(8).zip(memory).try_for_each(|(at, word)| machine.write(at, 8, *word))?;
    // What a masked store of the CPU's leaves alone.
    (MIRROR + STAGE..)
        .zip(&memory[8..16])
        .for_each(|(cell, word)| machine.set(cell, Word::plain(word.value)));
    machine.set_pc(TEXT);
    machine.step()?;
    let mut after: State = (0..X87).map(|cell| machine.get(cell)).collect();
    after.extend((DATA..).step_by(8).take(DATA_WORDS).map(|at| machine.read(at, 8).unwrap()));
    Ok(after)
}

pub fn machine() -> Machine {
    let mut machine = Machine::new().unwrap();
    machine.memory_mut().map(TEXT..TEXT + 4096, Rights(7), None).unwrap();
    machine.memory_mut().map(DATA..DATA + 4096, Rights::READ_WRITE, None).unwrap();
    machine
}

/// Whether the manuals leave a result open, or it is about the operand's address, which the CPU's copy changes.
fn is_beyond_comparison(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::*;
    let in_memory = instruction.op0_kind() == OpKind::Memory;
    match instruction.mnemonic() {
        Bt | Btc | Btr | Bts => in_memory && instruction.op1_kind() == OpKind::Register,
        Shld | Shrd | Bswap => {
            instruction.memory_size().size() == 2 || instruction.op0_register().is_gpr16()
        }
        mnemonic => matches!(mnemonic, Lea | Rdpid | Stmxcsr | Vstmxcsr | Xlatb),
    }
}

#[test]
fn each_lifted_form_agrees_with_the_cpu() {
    let (mut rng, mut machine, mut builder) = (Rng::with_seed(6), machine(), Builder::default());
    let (mut compared, mut wrong) = (0, Vec::new());
    'forms: for instructions in forms(&mut rng).into_values() {
        let mut agreed = false;
        for instruction in
            instructions.iter().filter(|instruction| !is_beyond_comparison(instruction))
        {
            let Some(decoded) = load(&mut machine, instruction) else { continue };
            let by_cpu = lift_opaque(&mut builder, &decoded, STATUS);
            let lifted = machine.instruction(TEXT).unwrap();
            if lifted.opaque.is_some() || lifted.flow != Flow::Next || by_cpu.2.is_none() {
                continue;
            }
            let text = lifted.text();
            let states = [(); 6].map(|()| random_state(&mut rng));
            let ours = states.each_ref().map(|state| run(&mut machine, state));
            machine.replace_ops(TEXT, by_cpu.1, by_cpu.2);
            for (state, ours) in states.iter().zip(ours) {
                let theirs = run(&mut machine, state);
                if theirs == Err(Stop::Fault(Fault::Illegal)) {
                    // This CPU lacks it.
                    continue 'forms;
                }
                let undefined = |at: usize| {
                    FLAGS.iter().any(|flag| {
                        usize::from(flag.cell) == at && flag.bit & decoded.rflags_undefined() != 0
                    })
                };
                let difference = match (&ours, &theirs) {
                    (Ok(ours), Ok(theirs)) => (0..ours.len())
                        .find(|at| ours[*at].value != theirs[*at].value && !undefined(*at))
                        .map(|at| {
                            format!(
                                "cell {at}: {:x} became {:x}, not {:x}",
                                state[at].value, ours[at].value, theirs[at].value
                            )
                        }),
                    _ => (ours.as_ref().err() != theirs.as_ref().err())
                        .then(|| format!("{:?}, not {:?}", ours.err(), theirs.err())),
                };
                if let Some(difference) = difference {
                    wrong.push(format!("{text}: {difference}"));
                    continue 'forms;
                }
                agreed = true;
            }
        }
        compared += usize::from(agreed);
    }
    assert!(wrong.is_empty(), "{} forms differ:\n{}", wrong.len(), wrong.join("\n"));
    assert!(compared > 700, "only {compared} forms were compared");
    println!("{compared} forms agree");
}

#[test]
fn a_bit_without_colour_never_changes() {
    let (mut rng, mut machine) = (Rng::with_seed(7), machine());
    let (mut compared, mut wrong) = (0, Vec::new());
    'forms: for instructions in forms(&mut rng).into_values() {
        for instruction in instructions.iter().take(4) {
            if load(&mut machine, instruction).is_none() {
                continue;
            }
            for density in [2, 2, 6, 6, 20, 20] {
                let mut first = random_state(&mut rng);
                for (cell, value) in
                    (0..).zip(&mut first).filter(|(cell, _)| ![RBX, DF, FS].contains(cell))
                {
                    let bits = if (CF..DF).contains(&cell) { 1 } else { word(&mut rng) };
                    value.secret = if rng.u8(..density) == 0 { bits } else { 0 };
                }
                let second = first
                    .iter()
                    .map(|word| Word::plain(word.value ^ word.secret & rng.u64(..)))
                    .collect();
                let Ok(one) = run(&mut machine, &first) else { continue };
                if machine.events().iter().any(|event| event.sight.steers()) {
                    continue;
                }
                let leaked = run(&mut machine, &second).map(|two| {
                    (0..one.len())
                        .find(|at| (one[*at].value ^ two[*at].value) & !one[*at].secret != 0)
                });
                if leaked != Ok(None) {
                    wrong.push(format!("{}: {leaked:?}", machine.last_instruction().text()));
                    continue 'forms;
                }
                compared += 1;
            }
        }
    }
    assert!(wrong.is_empty(), "{} forms are unsound:\n{}", wrong.len(), wrong.join("\n"));
    assert!(compared > 20_000, "only {compared} runs were compared");
}
