//! The same verdicts under plain `cargo test` and nextest.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use leak_e2e::{Fixture, Run, runner};

use crate::select::CHECKS;

/// Whether each function's test passed, from lines such as `test a::f__constant_time ... ok`.
fn passes<'a>(output: &'a str, [pass, fail]: [&str; 2]) -> BTreeMap<&'a str, bool> {
    let lines = output.lines().filter(|line| line.contains(pass) || line.contains(fail));
    let results = lines.filter_map(|line| {
        let (path, _) = line.split_once("__constant_time")?;
        Some((path.rsplit([' ', ':']).next()?, line.contains(pass)))
    });
    results.collect()
}

/// Asserts that both harnesses give the verdicts of `cargo leak test` on `fixtures/workspace`.
pub fn assert_same_verdicts(fixture: &Fixture) {
    let expected = CHECKS.iter().filter(|(_, verdict, _)| *verdict != "skipped").map(|check| {
        let (path, _) = check.0.split_once("::constant-time").unwrap();
        (path.rsplit(':').next().unwrap(), check.2)
    });
    let expected = BTreeMap::from_iter(expected);
    let run = fixture.cargo("test --workspace --tests --no-fail-fast");
    assert_eq!(passes(&run.stdout, ["... ok", "... FAILED"]), expected, "{run}");
    run.exits(101).says("later__constant_time ... ignored, not yet").says("alpha/src/lib.rs:12");
    run.says("an_assertion_that_holds ... ok")
        .says("an_assertion_that_fails - should panic ... ok");

    let run = fixture.cargo("nextest run --workspace --no-fail-fast");
    assert_eq!(passes(&run.stderr, ["PASS [", "FAIL ["]), expected, "{run}");
    run.exits(100).says("8 passed, 4 failed, 1 skipped");
}

#[test]
fn each_attribute_is_an_ordinary_test() {
    assert_same_verdicts(&Fixture::new("workspace"));
}

#[test]
fn the_check_has_the_tests_features() {
    let run = |flags| Fixture::new("workspace").cargo(&format!("test --lib mix__ {flags}"));
    run("").exits(0).says("1 passed");
    run("--no-default-features").exits(101).says("alpha/src/lib.rs:12");
}

#[test]
fn the_runner_is_found_through_the_variable_and_then_the_path() {
    let run = |fixture: Fixture, filter| fixture.cargo(&format!("test --lib {filter}"));
    let with = |runner| Fixture::new("workspace").with("CARGO_LEAK", runner);
    run(with("off"), "substitute__").exits(0);
    run(with("/no/such/file"), "mix__").exits(101).says("cargo install cargo-leak");
    // A program that is not the runner has checked nothing.
    run(with("/bin/true"), "mix__").exits(101).says("gave no verdict");

    let tools = Fixture::scratch();
    symlink(runner(), tools.path("cargo-leak")).unwrap();
    let path = format!("{}:{}", tools.root.display(), std::env::var("PATH").unwrap());
    run(with("").with("PATH", &path), "mix__").exits(0).says("1 passed");
    with("").with("PATH", &path).cargo("leak test --lib mix").exits(0).says("1 passed");
}

#[test]
fn another_release_of_the_protocol_is_refused() {
    let mut command = Fixture::new("workspace").command(runner(), "__declared --protocol 0");
    Run::of(&mut command).exits(2).says("use the same release of both");
}

#[test]
fn the_markers_alone_need_no_macros() {
    let run = Fixture::new("workspace").cargo("tree --edges normal --package alpha-lib");
    run.exits(0).says("leak-test v").omits("leak-test-macros");
}
