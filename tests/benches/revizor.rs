//! `cargo leak trace` beside Revizor's model: the same programs and inputs, on one core each.
//!
//! The programs are generated, unless arguments name `.asm` files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Command;

use leak_cpu::generator::{Generator, Settings};
use leak_e2e::{Cost, Fixture, Run, repository, runner};

const INPUT: usize = 12 << 10;
const PROGRAMS: u64 = 16;
const CONTRACTS: [&str; 3] = ["ct-seq", "ct-cond", "ct-bpas"];
/// Each back end, how many inputs it is timed on, and its target.
const BACKENDS: [(&str, usize, f64); 2] = [("native", 40_000, 200.0), ("unicorn", 2_000, 10.0)];
const REVIZOR_INPUTS: usize = 50;

/// Writes the first of a fixed sequence of inputs.
fn write_inputs(mut to: impl Write, count: usize) {
    let (mut rng, mut input) = (fastrand::Rng::with_seed(1), [0; INPUT]);
    for _ in 0..count {
        rng.fill(&mut input);
        to.write_all(&input).unwrap();
    }
}

fn programs() -> Vec<String> {
    let files = Vec::from_iter(std::env::args().filter(|word| word.ends_with(".asm")));
    if !files.is_empty() {
        return files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    }
    // Revizor's `bpas` cannot run wide stores or repeated ones.
    let names = ["BINARY", "BITBYTE", "CMOV", "COND_BR", "DATAXFER", "LOGICAL", "SETCC"];
    let categories = names.map(|name| format!("BASE-{name}").parse().unwrap()).into();
    let generator = Generator::new(&Settings { categories, ..Settings::default() }).unwrap();
    (0..PROGRAMS).map(|seed| generator.program(seed)).collect()
}

/// The seconds that the check of X25519 under `ct-cond` takes.
fn x25519() -> f64 {
    let source = "#[cfg(test)]\n#[leak_test::contract(\"ct-cond\")]\n\
        fn dh(#[secret] k: [u8; 32], peer: [u8; 32]) -> [u8; 32] { x25519_dalek::x25519(k, peer) }";
    let package = Fixture::package("speculative-x25519", source);
    package.append("Cargo.toml", "x25519-dalek = \"3\"\n");
    let (run, report) = package.test("");
    run.exits(0);
    report.check("dh").seconds
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

fn met(is_met: bool) -> &'static str {
    if is_met { "met" } else { "NOT MET" }
}

fn main() {
    let scratch = Fixture::scratch().with("PYTHONPATH", repository(".tools/revizor"));
    for (name, count) in
        BACKENDS.map(|(name, count, _)| (name, count)).into_iter().chain([("one", 1)])
    {
        write_inputs(File::create(scratch.path(name)).unwrap(), count);
    }
    let trace = |arguments: &str| -> Command {
        let mut command = scratch.command("taskset", "--cpu-list 0");
        command.arg(runner()).args(["trace", "program.asm"]).args(arguments.split(' '));
        command
    };

    // For each contract and program: Revizor's traces a second, then each back end's.
    let mut rates = BTreeMap::<_, Vec<[f64; 3]>>::new();
    let mut slowest_start = [0.0f64; 2];
    for program in programs() {
        scratch.write("program.asm", &program);
        let mut python = scratch.command("taskset", "--cpu-list 0 python3");
        python.arg(repository("tests/benches/revizor.py"));
        let run = Run::of(python.args(["native", &REVIZOR_INPUTS.to_string(), "program.asm"]));
        if run.code != Some(0) {
            println!(
                "left out, as Revizor fails: {}",
                run.stderr.lines().last().unwrap_or(&run.stdout)
            );
            continue;
        }
        let theirs: BTreeMap<String, (f64, usize)> = serde_json::from_str(&run.stdout).unwrap();
        for contract in CONTRACTS {
            let (rate, length) = theirs[contract];
            let ours = Run::of(&mut trace(&format!("--input one --contract {contract}")));
            let lines = ours.exits(0).stdout.lines().count();
            if lines != length {
                // Revizor never mispredicts a jump to the next instruction, for one.
                println!(
                    "left out under {contract}: {lines} observations, and {length} in Revizor"
                );
                continue;
            }
            let [native, unicorn] = BACKENDS.map(|(backend, count, _)| {
                let flags =
                    format!("--hash --input {backend} --contract {contract} --backend {backend}");
                count as f64 * 1e3 / Cost::of(&mut trace(&flags), 3).passing().cpu
            });
            rates.entry(contract).or_default().push([rate, native, unicorn]);
        }
        for (slowest, (backend, ..)) in slowest_start.iter_mut().zip(BACKENDS) {
            let flags = format!("--input one --contract ct-cond --backend {backend}");
            // On one core, this is also the time by the clock of a machine with nothing else to do.
            *slowest = slowest.max(Cost::of(&mut trace(&flags), 10).passing().cpu);
        }
    }

    println!(
        "| contract | back end | Revizor, traces/s | cargo-leak, traces/s | ratio | target | |"
    );
    println!("|---|---|--:|--:|--:|--:|---|");
    for (column, (backend, _, target)) in (1..).zip(BACKENDS) {
        for contract in CONTRACTS {
            let [theirs, ours] =
                [0, column].map(|at| geometric_mean(rates[contract].iter().map(|row| row[at])));
            let (ratio, met) = (ours / theirs, met(ours / theirs >= target));
            println!(
                "| `{contract}` | {backend} | {theirs:.0} | {ours:.0} | {ratio:.0} | {target} | {met} |"
            );
        }
    }

    let [small, large] = [1_000, 1_000_000].map(|count| {
        let (reader, writer) = io::pipe().unwrap();
        let feeder = std::thread::spawn(move || write_inputs(writer, count));
        let cost = Cost::of(trace("--hash --input - --contract ct-cond").stdin(reader), 1);
        feeder.join().unwrap();
        cost.passing().memory
    });
    let [native, unicorn] = slowest_start;
    println!("\n| work | measured | target | |\n|---|--:|--:|---|");
    println!("| one input, whole process, ms | {native:.1} | under 20 | {} |", met(native < 20.0));
    println!("| the same on Unicorn | {unicorn:.1} | under 20 | {} |", met(unicorn < 20.0));
    let seconds = x25519();
    println!("| X25519 under `ct-cond`, s | {seconds:.2} | under 5 | {} |", met(seconds < 5.0));
    let met = met(large < small + 1.0);
    println!("| a million inputs, MB | {large:.1} | {small:.1}, as for a thousand | {met} |");
}
