//! The functions of `fixtures/real`, under valgrind's memcheck and under cargo-leak: one binary,
//! one core, one CPU level, and a fresh process for each. Arguments select functions by name.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use leak_e2e::{Cost, Fixture, Report, Run, runner};
use serde_json::Value;

/// What valgrind's CPU offers.
const FLAGS: &str = "--opt-level 3 --cpu x86-64-v3+aes+pclmulqdq+rdrand+rdseed --include-ignored";

/// Stands in for Cargo, and repeats its first answers, so that all time but Cargo's own is counted.
const CARGO: &str =
    "#!/bin/sh\n[ -f \"$0.$1\" ] || \"$REAL_CARGO\" \"$@\" >\"$0.$1\"\nexec cat \"$0.$1\"\n";

struct Row {
    function: String,
    leaks: bool,
    ratio: f64,
    memory: f64,
}

fn main() {
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let scratch = Fixture::scratch();
    scratch.write("cargo", CARGO);
    fs::set_permissions(scratch.path("cargo"), fs::Permissions::from_mode(0o755)).unwrap();
    let fixture =
        Fixture::new("real").with("CARGO", scratch.path("cargo")).with("REAL_CARGO", env!("CARGO"));
    let listing =
        fixture.leak(&format!("test --list {FLAGS} --skip ::speculation:: {}", filters.join(" ")));
    let names = listing.listed();
    let messages = scratch.read("cargo.test");
    let mut messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let binary = messages.find(|message| message["profile"]["test"] == true).unwrap();
    let binary = binary["executable"].as_str().unwrap();
    let on_one_core = |program: &std::path::Path| {
        let mut command = fixture.command("taskset", "--cpu-list 0");
        command.arg(program);
        command
    };

    println!("| function | result | memcheck, ms | cargo-leak, ms | MB | ratio |");
    println!("|---|---|--:|--:|--:|--:|");
    let rows = Vec::from_iter(names.into_iter().map(|name| {
        let function = name.strip_circumfix("real::", "::constant-time").unwrap();
        let runs = if function.starts_with("long::") { 1 } else { 3 };
        let twin = ["--ignored", "--exact", &format!("memcheck::{function}")].map(String::from);
        Run::of(fixture.command(binary, "").args(&twin)).exits(0).says("1 passed");
        let mut memcheck = on_one_core("valgrind".as_ref());
        let theirs = Cost::of(memcheck.args(["--quiet", binary]).args(&twin), runs).passing();

        let mut leak = on_one_core(&runner());
        leak.args(["test", "--exact", name, "--report"]).arg(scratch.path("report"));
        let ours = Cost::of(leak.args(FLAGS.split(' ')), runs);
        let report = Report::parse(&scratch.read("report"));
        let check = report.check(name);
        let (ratio, memory, result) = (theirs.cpu / ours.cpu, ours.memory, check.result());
        println!(
            "| {function} | {result} | {:.0} | {:.0} | {memory:.0} | {ratio:.1} |",
            theirs.cpu, ours.cpu
        );
        // An answer that settles nothing is no faster than any other.
        let settled = ["holds", "violated"].contains(&check.verdict.as_str());
        let ratio = if settled { ratio } else { 0.0 };
        Row { function: function.into(), leaks: check.verdict == "violated", ratio, memory }
    }));

    let ratios = |belongs: fn(&Row) -> bool| {
        let mut ratios =
            Vec::from_iter(rows.iter().filter(|row| belongs(row)).map(|row| row.ratio));
        ratios.sort_by(f64::total_cmp);
        ratios
    };
    let median = |ratios: Vec<f64>| ratios.get(ratios.len().saturating_sub(1) / 2).copied();
    println!("\n| work | ratio | target | |\n|---|--:|--:|---|");
    for (work, ratio, target) in [
        ("clean functions, median", median(ratios(|row| !row.is_long() && !row.leaks)), 10.0),
        ("leaky functions, median", median(ratios(|row| !row.is_long() && row.leaks)), 5.0),
        ("the worst function", ratios(|row| !row.is_long()).first().copied(), 2.0),
        ("the worse long run", ratios(Row::is_long).first().copied(), 2.0),
    ] {
        if let Some(ratio) = ratio {
            let met = if ratio >= target { "met" } else { "NOT MET" };
            println!("| {work} | {ratio:.1} | {target} | {met} |");
        }
    }
    if let Some(most) =
        rows.iter().filter(|row| row.is_long()).map(|row| row.memory).reduce(f64::max)
    {
        let met = if most < 500.0 { "met" } else { "NOT MET" };
        println!("| a long run's memory, MB | {most:.0} | under 500 | {met} |");
    }
}

impl Row {
    fn is_long(&self) -> bool {
        self.function.starts_with("long::")
    }
}
