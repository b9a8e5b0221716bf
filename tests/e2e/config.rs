//! Mistakes in `leak.toml` and on the command line.

use leak_e2e::Fixture;

fn with_config(text: impl AsRef<[u8]>) -> Fixture {
    let fixture = Fixture::scratch();
    fixture.write("leak.toml", text);
    fixture
}

#[test]
fn a_mistake_shows_its_line_and_the_nearest_name() {
    for (text, line, message) in [
        ("[defaults]\n\nopt_levels = [3]\n", 3, "did you mean `opt-levels`?"),
        ("# é\n[defualts]\n", 2, "did you mean `defaults`?"),
        ("[defaults]\nopt-levels = [3, \"y\"]\n", 2, "unknown opt-level `y`"),
        ("[defaults]\nopt-levels = []\n", 2, "an empty list would check nothing"),
        ("[defaults]\nopt-levels = [3, \"3\"]\n", 2, "`3` is listed twice"),
        ("[defaults]\ncpus = [\"x86_64-v3\"]\n", 2, "did you mean `x86-64-v3`?"),
        ("[defaults]\nmax-instructions = 0\n", 2, "nonzero"),
        ("[contract.a]\nobserve = [\"ct\"]\nwindwo = 3\n", 3, "did you mean `window`?"),
        ("\n[contract.constant-time]\nobserve = [\"ct\"]\n", 2, "is a built-in contract"),
        ("[defaults]\ncpus = [\"native\"\n", 2, "unclosed array"),
    ] {
        let saved_on_windows = format!("\u{feff}{}", text.replace('\n', " \t\r\n"));
        for text in [text, &saved_on_windows] {
            let run = with_config(text).leak("test");
            run.exits(2).says(message).says(&format!("leak.toml:{line}:"));
        }
    }
}

#[test]
fn another_encoding_is_named() {
    with_config(b"[defaults]\n# caf\xe9\n").leak("test").exits(2).says("line 2 is not UTF-8");
}

#[test]
fn input_past_a_limit_is_refused() {
    with_config("#".repeat(17 << 20)).leak("test").exits(2).says("over the limit of 16 MiB");
    with_config(format!("a = {}", "[".repeat(100_000))).leak("test").exits(2).says("leak.toml:1:");
}

#[test]
fn checking_nothing_is_no_pass() {
    with_config("").leak("test").exits(2).says("no check is declared");
    Fixture::scratch().leak("test").exits(2).says("no `Cargo.toml` or `leak.toml`");
}

#[test]
fn a_bad_flag_is_a_usage_error() {
    let fixture = with_config("");
    for (flags, message) in [
        ("--opt-level 4", "unknown opt-level `4`"),
        ("--cpu x86-64+ase", "did you mean `aes`?"),
        ("--backend qemu", "possible values: native, unicorn"),
        ("--partition hash:3/2", "M from 1 to N"),
        ("--test-threads 0", "--test-threads"),
        ("--seed x", "--seed"),
        ("-- --frobnicate", "unexpected argument"),
        ("-p nobody", "has no package `nobody`"),
    ] {
        fixture.leak(&format!("test {flags}")).exits(2).says(message);
    }
}
