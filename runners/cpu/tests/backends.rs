//! The two back ends give equal traces on random programs, under every clause.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use std::ops::Range;

use leak_check::Backend;
use leak_contract::clauses::{EXECUTION, OBSERVATION};
use leak_contract::trace::{TraceError, Tracer};
use leak_contract::{Contract, Declaration};
use leak_cpu::generator::{Fault, Generator, Settings};
use leak_machine::assembly::layout::INPUT_BYTES;
use leak_machine::assembly::{Assembly, FaultyPage};
use leak_machine::ir::Exception;

fn contract(observe: &[&str], speculate: &[&str], nesting: u32) -> Contract {
    let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let (observe, speculate) = (owned(observe), owned(speculate));
    Contract::declared(&Declaration { observe, speculate, window: None, nesting: Some(nesting) })
        .unwrap()
}

/// Each observation clause; each execution clause with all that can be observed; and all of those at once.
fn contracts() -> Vec<Contract> {
    let seen = Vec::from_iter(OBSERVATION.iter().map(|clause| clause.name));
    let guessed = Vec::from_iter(EXECUTION.iter().map(|clause| clause.name));
    let observing = seen.iter().map(|name| contract(&[name], &["cond"], 1));
    let executing = guessed.iter().map(|name| contract(&seen, &[name], 1));
    observing.chain(executing).chain([contract(&seen, &guessed, 2)]).collect()
}

/// The program, with part of it behind a call or an indirect jump, which the generator does not make.
fn with_transfers(program: &str) -> String {
    let detour = "call .function; call .function; lea r8, [rip + .there]; jmp r8\n\
        .function: lea r8, [rip + .back]; jmp r8\n.back: ret\n.there:";
    let (head, rest) = program.split_at(program.find("\n.exit_0:").expect("it has an exit block"));
    // The program may have moved the stack, or may go on to read what the calls leave on it.
    format!("{head}\nmov r9, rsp; lea rsp, [r14 - 8]\n{detour}\nmov rsp, r9{rest}")
}

fn compare(seeds: Range<u64>) {
    let faults = vec![Fault::DivByZero, Fault::DivOverflow, Fault::NonCanonicalAccess];
    let generators = [Settings::portable(), Settings { faults, ..Settings::portable() }]
        .map(|settings| Generator::new(&settings).unwrap());
    let contracts = contracts();
    let mut tracers = [Backend::Native, Backend::Unicorn]
        .map(|backend| Tracer::new(&contracts[0], backend).unwrap());
    // How many programs each execution clause gave another trace than `seq` does.
    let mut exercised = vec![0; EXECUTION.len()];
    let mut untraced = Vec::new();
    for seed in seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let program = generators[usize::from(seed % 4 == 1)].program(seed);
        let program = if seed % 8 == 0 { with_transfers(&program) } else { program };
        let assembly = Assembly::new(&program, None).unwrap();
        let mut input = [0; INPUT_BYTES];
        rng.fill(&mut input);
        // Small values make zero divisors, equal operands and short strings likely.
        if rng.bool() {
            input.as_chunks_mut::<8>().0.iter_mut().for_each(|word| {
                *word = (u64::from_le_bytes(*word) & 0x41).to_le_bytes();
            });
        }
        let pages = [FaultyPage::ReadOnly, FaultyPage::NoAccess];
        let page = if seed % 4 == 2 { pages[rng.usize(..2)] } else { FaultyPage::ReadWrite };
        for tracer in &mut tracers {
            tracer.load(&assembly).unwrap();
            tracer.sandbox.faulty_page = page;
            tracer.limits.expected = vec![Exception::Divide, Exception::Protection];
        }
        let hashes = contracts.iter().map(|contract| {
            let [native, unicorn] = tracers.each_mut().map(|tracer| {
                tracer.set_contract(contract);
                tracer.trace(&input)
            });
            let (native, unicorn) = (native?, unicorn?);
            assert_eq!(native, unicorn, "seed {seed}, {contract:?}:\n{program}");
            Ok::<_, TraceError>(native.hash())
        });
        let hashes: Result<Vec<_>, _> = hashes.collect();
        let Ok(hashes) = hashes.map_err(|error| untraced.push(format!("seed {seed}: {error}")))
        else {
            continue;
        };
        let executing = &hashes[OBSERVATION.len()..];
        for (count, hash) in exercised.iter_mut().zip(executing) {
            *count += usize::from(*hash != executing[0]);
        }
    }
    assert!(untraced.is_empty(), "{untraced:#?}");
    for (clause, count) in EXECUTION.iter().zip(exercised).skip(1) {
        assert!(count > 0, "no program exercises `{}`", clause.name);
    }
}

#[test]
fn a_sample_of_programs() {
    compare(0..300);
}

mod soak {
    #[test]
    #[ignore = "soak"]
    fn ten_thousand_programs() {
        super::compare(0..10_000);
    }
}
