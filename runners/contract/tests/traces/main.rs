//! Traces of assembly programs, on every back end.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod endings;
mod faults;
mod guesses;
mod observation;
mod revizor;

use leak_check::Backend;
use leak_contract::clauses::{EXECUTION, OBSERVATION};
use leak_contract::trace::{Kind, Trace, TraceError, Tracer};
use leak_contract::{Contract, Declaration};
use leak_machine::assembly::layout::{INPUT_BYTES, REGISTERS};
use leak_machine::assembly::{Assembly, FaultyPage, Input};

const BACKENDS: &[Backend] = &[
    Backend::Native,
    #[cfg(feature = "unicorn")]
    Backend::Unicorn,
];

/// A program, and an input that is zeros but for some words.
#[derive(Clone)]
struct Case {
    assembly: Assembly,
    /// The line of `.test_case_exit`.
    last_line: usize,
    input: Input,
    page: FaultyPage,
}

/// A built-in contract, with its limits changed.
fn limited(name: &str, window: u32, nesting: u32) -> Contract {
    let declaration = Declaration::from(Contract::named(name).unwrap());
    let (window, nesting) = (Some(window), Some(nesting));
    Contract::declared(&Declaration { window, nesting, ..declaration }).unwrap()
}

impl Case {
    fn new(lines: &[&str]) -> Self {
        let assembly = Assembly::new(&(lines.join("\n") + "\n.test_case_exit:"), None).unwrap();
        let page = FaultyPage::ReadWrite;
        Self { assembly, last_line: lines.len() + 1, input: [0; INPUT_BYTES], page }
    }

    /// With a word at this distance from `r14`.
    fn memory(mut self, offset: usize, value: u64) -> Self {
        self.input[offset..][..8].copy_from_slice(&value.to_le_bytes());
        self
    }

    fn register(self, name: &str, value: u64) -> Self {
        let index = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi"].iter().position(|it| *it == name);
        self.memory(REGISTERS + 8 * index.unwrap(), value)
    }

    fn page(self, page: FaultyPage) -> Self {
        Self { page, ..self }
    }

    /// The trace that every back end gives, with colours and without.
    #[track_caller]
    fn under(&self, contract: &Contract) -> Result<Trace, TraceError> {
        let mut traces = Vec::new();
        for backend in BACKENDS {
            let mut tracer = Tracer::new(contract, *backend).unwrap();
            tracer.load(&self.assembly).unwrap();
            tracer.sandbox.faulty_page = self.page;
            tracer.limits.instructions = 20_000;
            traces.push(tracer.trace(&self.input).cloned());
            tracer.sandbox.start_coloured(&self.input, &[0xff; INPUT_BYTES]);
            traces.push(tracer.trace_started(&self.input, |_, _| {}).cloned());
        }
        assert!(traces.iter().all(|trace| *trace == traces[0]), "{traces:#?}");
        traces.swap_remove(0)
    }

    #[track_caller]
    fn trace(&self, contract: &str) -> Trace {
        self.under(&Contract::named(contract).unwrap()).unwrap()
    }

    /// A trace in short: each instruction as its line or `end`, `L` and `S` before the offset of
    /// a load or store, `=` before data, and `?` for a digest.
    #[track_caller]
    fn brief_under(&self, contract: &Contract) -> String {
        let word = |(kind, value)| match kind {
            Kind::Pc | Kind::Source | Kind::Target => match self.assembly.line(value) {
                Some(line) if line == self.last_line => "end".into(),
                Some(line) => line.to_string(),
                None => "outside".into(),
            },
            Kind::Load => format!("L{value:x}"),
            Kind::Store => format!("S{value:x}"),
            Kind::Digest => "?".into(),
            _ => format!("={value:x}"),
        };
        self.under(contract).unwrap().observations().map(word).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn brief(&self, contract: &str) -> String {
        self.brief_under(&Contract::named(contract).unwrap())
    }
}

#[test]
fn the_manual_has_every_clause() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/contracts.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let rows = Vec::from_iter(manual.lines().filter_map(|line| line.split('|').nth(1)));
    let observing = OBSERVATION.iter().map(|clause| clause.name);
    for name in observing.chain(EXECUTION.iter().map(|clause| clause.name)) {
        assert!(rows.iter().any(|row| row.contains(&format!("`{name}`"))), "{name}");
    }
}
