//! Spectre gadgets in Rust source: `fixtures/spectre`.

use leak_e2e::Fixture;

#[test]
fn each_gadget_is_found_and_each_repair_is_clean() {
    let fixture = Fixture::new("spectre");
    let (run, report) = fixture.test("--locked --show-output");
    run.exits(0);
    let leaky = |module: &str| {
        let prefix = format!("spectre::{module}::");
        Vec::from_iter(
            report
                .checks
                .iter()
                .filter(|check| check.name.starts_with(&prefix) && check.verdict == "violated"),
        )
    };
    assert!(leaky("bounds").len() >= 20 && leaky("stores").len() >= 6, "{run}");
    for (module, guess) in
        [("bounds", "guesses this branch wrongly"), ("stores", "bypass this store")]
    {
        for check in leaky(module) {
            assert!(check.findings.iter().all(|finding| finding.speculative), "{}", check.name);
            assert!(run.section(&check.name).contains(guess), "{}", run.section(&check.name));
        }
    }
    let section = run.section(&report.check("branch_and_store::ct-cond-bpas").name);
    assert!(
        ["guesses this branch wrongly", "bypass this store", "reads the secret"]
            .iter()
            .all(|text| section.contains(text)),
        "{section}"
    );
    fixture
        .leak("replay spectre::bounds::plain::leaky::ct-cond")
        .says("on a wrong path")
        .says("where the two runs part");
}
