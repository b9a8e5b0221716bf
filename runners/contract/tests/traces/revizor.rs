//! The traces that Revizor's own model gave.

use std::collections::BTreeMap;

use leak_contract::trace::Tracer;
use leak_contract::{Contract, Declaration};
use leak_machine::assembly::layout::{INPUT_BYTES, USED};
use leak_machine::assembly::{Assembly, Input};
use serde::Deserialize;

#[derive(Deserialize)]
struct Data {
    contracts: BTreeMap<String, Declaration>,
    #[serde(alias = "cases")]
    programs: Vec<Program>,
}

#[derive(Deserialize)]
struct Program {
    name: String,
    asm: String,
    code: String,
    seeds: Vec<u64>,
    traces: BTreeMap<String, Vec<String>>,
}

/// Words of SplitMix64, then zeros.
fn input(mut state: u64) -> Input {
    let mut input = [0; INPUT_BYTES];
    for word in input[..USED].as_chunks_mut().0 {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        *word = (z ^ z >> 31).to_le_bytes();
    }
    input
}

#[test]
#[ignore = "reads ../shared/data"]
fn every_trace_is_equal_line_for_line() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/revizor-traces.json");
    let data: Data = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    for backend in crate::BACKENDS {
        let mut tracer = Tracer::new(&Contract::named("ct-seq").unwrap(), *backend).unwrap();
        let mut compared = 0;
        for Program { name, asm, code, seeds, traces } in &data.programs {
            let assembly = Assembly::new(asm, None).unwrap();
            let hex: String = assembly.code[..assembly.exit as usize]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            assert_eq!(&hex, code, "{name}");
            tracer.load(&assembly).unwrap();
            for (contract, texts) in traces {
                tracer.set_contract(&Contract::declared(&data.contracts[contract]).unwrap());
                for (seed, text) in seeds.iter().zip(texts) {
                    let trace = tracer.trace(&input(*seed)).map(ToString::to_string);
                    assert_eq!(trace.as_ref(), Ok(text), "{name} {contract} {seed} {backend:?}");
                    compared += 1;
                }
            }
        }
        assert_eq!(compared, (23 * 10 + 2 * 4) * 4);
    }
}
