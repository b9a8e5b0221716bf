//! Unicorn against the lifter, form by form.

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::Code;
use leak_check::Backend;

use crate::Stop;
use crate::x86::Flow;
use crate::x86::lift::tests::{forms, load, machine, random_state, run};

/// Whether Unicorn gets a form wrong for some operands, and is then refused.
fn is_flawed(code: Code) -> bool {
    use iced_x86::Mnemonic::*;
    // It lacks the second encoding of `test`.
    let is_odd = format!("{code:?}").ends_with("r1") && code.mnemonic() == Test;
    // With one register as both operands, it overwrites a source before reading it.
    let is_horizontal =
        matches!(code.mnemonic(), Phaddw | Phaddsw | Phaddd | Phsubw | Phsubsw | Phsubd);
    is_odd || is_horizontal || matches!(code.mnemonic(), Pcmpistri | Pcmpistrm | Dpps | Dppd)
}

#[test]
fn each_form_agrees_or_is_known_not_to() {
    let (mut rng, mut machine) = (Rng::with_seed(8), machine());
    machine.set_backend(Backend::Unicorn).unwrap();
    let (mut agreed, mut wrong) = (0, BTreeMap::new());
    for (code, instructions) in forms(&mut rng) {
        let mut has_run = false;
        for instruction in &instructions {
            if load(&mut machine, instruction).is_none() {
                continue;
            }
            for _ in 0..12 {
                let state = random_state(&mut rng);
                let result = run(&mut machine, &state);
                has_run |= result.is_ok();
                if result == Err(Stop::Unsupported) {
                    let is_run = machine.last_instruction().flow != Flow::Unsupported;
                    if is_run && machine.refusal().contains("differs") {
                        wrong.insert(code, machine.refusal());
                    }
                    break;
                }
            }
        }
        agreed += usize::from(has_run && !wrong.contains_key(&code));
    }
    wrong.retain(|code, _| !is_flawed(*code));
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(agreed > 700, "only {agreed} forms agree");
}
