//! What surrounds the checks: building, listing, other harnesses, outputs, and a large workspace.

use std::fs;

use leak_e2e::{Cost, Fixture, repository, runner};
use serde_json::Value;

const CARGO: &str = env!("CARGO");

fn row(work: &str, Cost { wall, cpu, memory, .. }: Cost) {
    println!("| {work} | {wall:.0} | {cpu:.0} | {memory:.0} |");
}

fn main() {
    println!("| work | wall, ms | CPU, ms | MB |\n|---|--:|--:|--:|");
    first_build();
    harnesses();
    outputs();
    for packages in [5, 50] {
        let fixture = Fixture::with_many_checks("many", packages, 40);
        fixture.leak("test --no-run").exits(0);
        let work = format!("{} checks in {packages} crates, already built", packages * 40);
        row(&work, Cost::of(&mut fixture.command(runner(), "test"), 3).passing());
    }
    println!();
}

fn first_build() {
    let fixture = Fixture::package("first", "").with("CARGO_TARGET_DIR", "target");
    fixture.cargo("fetch").exits(0);
    let cost = Cost::of(&mut fixture.command(CARGO, "build --package leak-test"), 1);
    row("building leak-test and its dependencies", cost.passing());
}

fn harnesses() {
    let fixture = Fixture::with_many_checks("short", 1, 100);
    let cost = |program: &std::path::Path, arguments| {
        Cost::of(&mut fixture.command(program, arguments), 6).passing()
    };
    row(
        "`cargo test --release --no-run`, nothing changed",
        cost(CARGO.as_ref(), "test --release --no-run"),
    );
    row("`cargo leak test --list`, nothing changed", cost(&runner(), "test --list"));
    row("100 short checks, `cargo leak test`", cost(&runner(), "test"));
    row("100 short checks, `cargo test`", cost(CARGO.as_ref(), "test --lib"));
    row("100 short checks, `cargo nextest run`", cost(CARGO.as_ref(), "nextest run"));
    let skipping = fixture.with("CARGO_LEAK", "off");
    let cost = Cost::of(&mut skipping.command(CARGO, "nextest run"), 3).passing();
    row("100 skipped checks, `cargo nextest run`", cost);
}

fn outputs() {
    let sample = fs::read_to_string(repository("tests/web/sample.json")).unwrap();
    let mut report: Value = serde_json::from_str(&sample).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().cycle().cloned();
    let checks = (0..5000).zip(checks).map(|(index, mut check)| {
        check["name"] = format!("many::check_{index:04}").into();
        check
    });
    report["checks"] = checks.collect();
    let scratch = Fixture::scratch();
    scratch.write("all.json", report.to_string());
    let flags = "merge all.json --report a --html b --junit c --sarif d --markdown e --github";
    let cost = Cost::of(&mut scratch.command(runner(), flags), 3);
    assert_eq!(cost.code, 101);
    row("reading 5,000 checks, over half of them failed, and writing every output", cost);
}
