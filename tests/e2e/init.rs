//! `cargo leak init`, `doctor`, and the help.

use std::fs;

use leak_e2e::{Fixture, Run, repository};

fn empty_package(name: &str, manifest: &str) -> Fixture {
    let fixture = Fixture::scratch();
    fixture.write("Cargo.toml", format!("[package]\nname = \"{name}\"\n{manifest}"));
    fixture.write("src/lib.rs", "");
    fs::copy(repository("Cargo.lock"), fixture.path("Cargo.lock")).unwrap();
    fixture
}

#[test]
fn the_example_passes_and_its_suggested_leak_fails() {
    let fixture = empty_package("initialised", "edition = \"2024\"  # A comment.\n");
    fixture.leak("init").exits(0).says("Created tests/leak.rs");
    let manifest = fixture.read("Cargo.toml");
    assert!(manifest.contains("  # A comment.\n\n[dev-dependencies]\nleak-test = { path"));
    fixture.leak("test").exits(0).says("initialised::leak::compare::constant-time ... ok");

    fixture.edit("tests/leak.rs", "a ^ b;", "a ^ b; if difference != 0 { break }");
    let example = fixture.read("tests/leak.rs");
    fixture.leak("init").exits(0).says("Kept tests/leak.rs");
    assert_eq!([fixture.read("Cargo.toml"), fixture.read("tests/leak.rs")], [manifest, example]);
    fixture.leak("test").exits(101).says("tests/leak.rs");
}

#[test]
fn a_published_manifest_of_the_first_edition_works() {
    let fixture = empty_package("published", "autotests = false\n");
    fixture.write("Cargo.toml", fixture.read("Cargo.toml").replace('\n', "\r\n"));
    fixture.leak("init").exits(0);
    fixture.leak("init").exits(0);
    let manifest = fixture.read("Cargo.toml");
    assert_eq!(manifest.matches('\n').count(), manifest.matches("\r\n").count());
    fixture.leak("test").exits(0).says("1 passed");
}

#[test]
fn a_workspace_needs_a_choice_of_package() {
    let fixture = Fixture::scratch();
    let leak_test = serde_json::json!(repository("leak-test"));
    fixture.write(
        "Cargo.toml",
        format!(
            "[workspace]\nresolver = \"3\"\nmembers = [\"a\", \"b\"]\n[workspace.dependencies]\n\
             leak-test = {{ path = {leak_test}, default-features = false }}\n"
        ),
    );
    for name in ["a", "b"] {
        fixture.write(&format!("{name}/Cargo.toml"), format!("[package]\nname = \"{name}\"\n"));
        fixture.write(&format!("{name}/src/lib.rs"), "");
    }
    fixture.leak("init").exits(2).says("cargo leak init -p a");
    fixture.leak("init -p b").exits(0).says("cargo leak test -p b");
    assert!(fixture.read("b/Cargo.toml").contains("{ workspace = true, features = [\"std\"] }"));
    assert!(!fixture.path("a/tests").exists());
}

#[test]
fn hardware_gets_a_config_and_a_valid_workflow() {
    let repository = Fixture::scratch();
    repository.write(".git/HEAD", "");
    repository.leak("init --rtl").exits(2).says("no Verilog");
    repository.write("hw/ip/a/rtl/a.sv", "");
    repository.leak("init --rtl").exits(2).says("no register spec");
    repository.write("hw/ip/b/data/b.rdl", "");
    repository.write("target/copy.sv", "");
    repository.leak("init --rtl --ci").exits(0);
    assert!(repository.read("leak.toml").ends_with("[[rtl]]\ntree = \"hw/ip\"\n"));
    assert!(repository.read(".github/workflows/leak.yml").contains("verilator"));
    Run::of(&mut repository.command("actionlint", ".github/workflows/leak.yml")).exits(0);
}

#[test]
fn the_workflow_is_at_the_top_of_the_repository() {
    let repository = Fixture::scratch();
    repository.write(".git/HEAD", "");
    repository.add_package("the \"code\"", "nested", "");
    repository.leak("init --ci -m 'the \"code\"/Cargo.toml'").exits(0);
    let workflow = repository.read(".github/workflows/leak.yml");
    assert!(workflow.contains(r#"PROJECT: "./the \"code\"/""#) && !workflow.contains("verilator"));
    Run::of(&mut repository.command("actionlint", ".github/workflows/leak.yml")).exits(0);
}

#[test]
fn the_doctor_says_what_is_missing_and_how_to_get_it() {
    let fixture = Fixture::scratch();
    fixture.leak("doctor").exits(0).says("yes  Rust code").says("up to x86-64");
    let run = fixture.with("PATH", "/nowhere").with("CARGO_LEAK", "").leak("doctor");
    run.exits(0).says(" no  RTL").says("verilator=5.052").says("export CARGO_LEAK=");
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let fixture = Fixture::scratch();
    for command in ["", "test", "init", "accept", "replay", "merge"] {
        fixture.leak(&format!("{command} --help")).exits(0).says("Examples:");
    }
    for shell in ["bash", "zsh", "fish"] {
        fixture
            .leak(&format!("completions {shell}"))
            .exits(0)
            .says("deny-skipped")
            .omits("__worker");
    }
}
