//! `cargo leak accept`, and the gate that it leaves.

use leak_e2e::Fixture;

const FILE: &str = "leak-baseline.toml";
const SOURCE: &str = "#![cfg(test)]
use std::hint::black_box;

#[leak_test::contract]
fn look(#[secret] s: u8, #[secret] t: u8) -> u8 {
    let first = black_box(black_box(&[1; 256])[usize::from(s)]);
    let second = t;
    first ^ second
}
";

#[test]
fn only_new_findings_fail() {
    let fixture = Fixture::package("gated", SOURCE);
    fixture.leak("test").exits(101);
    fixture.leak("accept --dry-run").exits(0).says("+[check.\"gated::look::constant-time\"]");
    assert!(!fixture.path(FILE).exists());
    fixture.leak("accept").exits(0).says("Wrote");
    let accepted = fixture.read(FILE);
    fixture.leak("accept").exits(0).says("Unchanged");

    // Lines move, and the baseline comes back from a Windows checkout.
    fixture.edit("src/lib.rs", "use std", "\n\n// A comment.\nuse std");
    fixture.write(FILE, format!("\u{feff}{}", accepted.replace('\n', "\r\n")));
    let (run, report) = fixture.test("");
    run.exits(0).says("accepted: gated::look::constant-time (1 finding)");
    let check = report.check("look");
    assert_eq!(
        (check.result(), check.ok, &check.json["accepted"]),
        ("violated", true, &true.into())
    );
    fixture.cargo("test --lib").exits(0).says("1 passed");
    fixture.write(FILE, &accepted);

    fixture.edit(
        "src/lib.rs",
        "second = t",
        "second = black_box(black_box(&[2; 256])[usize::from(t)])",
    );
    fixture.leak("test").exits(101).says("+    { subject = \"gated::look\"").says("[2; 256]");
    fixture.cargo("test --lib").exits(101);

    // With both fixed, the entry is stale.
    fixture.edit("src/lib.rs", "[usize::from(s)]", "[0] ^ s");
    fixture.edit("src/lib.rs", "[usize::from(t)]", "[0] ^ t");
    fixture.leak("test").exits(101).says("its entry in the baseline is out of date");
    assert_eq!(fixture.read(FILE), accepted);
    fixture.leak("accept").exits(0);
    assert!(!fixture.read(FILE).contains("look"));
    fixture.leak("test").exits(0);
}

#[test]
fn an_error_cannot_be_accepted_and_a_lost_check_is_noticed() {
    let fixture = Fixture::package("unacceptable", SOURCE);
    fixture.leak("accept").exits(0);
    let accepted = fixture.read(FILE);
    fixture.edit("src/lib.rs", "    let first", "    assert!(black_box(false));\n    let first");
    fixture.leak("accept").exits(101).says("cannot be accepted");
    assert_eq!(fixture.read(FILE), accepted);
    fixture.leak("test").exits(101);

    fixture.write(
        "src/lib.rs",
        SOURCE.replace("fn look", "fn other").replace("[usize::from(s)]", "[0] ^ s"),
    );
    fixture.leak("test").exits(101).says("which no longer exists");
    fixture.leak("accept").exits(0);
    fixture.leak("test").exits(0);
}

#[test]
fn a_damaged_baseline_is_refused_and_left_alone() {
    let fixture = Fixture::scratch();
    fixture.write("leak.toml", "");
    for (text, cause) in [
        ("version = 1\n<<<<<<< HEAD\n=======\n>>>>>>> main\n", "merge-conflict markers"),
        ("version = 2\nnew = true\n", "from a newer cargo-leak"),
        ("[check.a]\nfindings = []\n", "no version number"),
        ("version = 1\n[check.a]\nfindings = [\n  { subject = \"f", "leak-baseline.toml:4:"),
        ("version = 1\n[check.a]\nfinding = []\n", "did you mean `findings`?"),
    ] {
        fixture.write(FILE, text);
        fixture.leak("test").exits(2).says(cause);
        fixture.leak("accept").exits(2).says(cause);
        assert_eq!(fixture.read(FILE), text);
    }
}
