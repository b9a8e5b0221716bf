//! Annotated functions give the same verdicts and findings on both back ends.

use leak_e2e::{Check, Fixture};

/// Runs a fixture at the highest level that Unicorn has, and gives how many checks it compared.
fn compare(fixture: &str, flags: &str) -> usize {
    let fixture = Fixture::new(fixture);
    let [native, unicorn] = ["native", "unicorn"].map(|backend| {
        fixture.test(&format!("--locked --cpu x86-64-v2 --backend {backend} {flags}")).1.checks
    });
    let gist = |check: &Check| (check.name.clone(), check.result().to_owned(), check.sites());
    assert_eq!(native.len(), unicorn.len());
    let pairs = native.iter().zip(&unicorn).filter(|(a, b)| gist(a) != gist(b));
    let differences = Vec::from_iter(pairs.map(|(a, b)| (gist(a), gist(b), &b.json["reason"])));
    assert!(differences.is_empty(), "{differences:#?}");
    native.len()
}

#[test]
fn the_tiny_programs() {
    assert!(compare("tiny", "--opt-level 3 --max-instructions 1000000") > 50);
}

#[test]
fn the_spectre_gadgets() {
    assert!(compare("spectre", "--opt-level 3") > 40);
}

#[test]
fn a_level_past_unicorns_is_skipped_by_name() {
    let flags = "--locked --opt-level 3 --cpu x86-64-v3 --backend unicorn ::look_up::";
    Fixture::new("tiny").leak(&format!("test {flags}")).exits(2).says("Unicorn cannot run avx");
}
