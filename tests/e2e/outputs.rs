//! Reports: shards, and what CI reads. `tests/web` has the page, JUnit and SARIF.

use std::fs;

use leak_e2e::{Fixture, Report, Run, repository};

use crate::select::timeless;

#[test]
fn three_shards_merged_equal_one_run() {
    let (workspace, scratch) = (Fixture::new("workspace"), Fixture::scratch());
    let shard = |name: &str, flags: &str| {
        let (_, report) = workspace.test(&format!("--workspace {flags}"));
        scratch.write(name, report.json.to_string());
        report
    };
    let whole = shard("whole", "");
    for index in 1..=3 {
        let part = shard(&index.to_string(), &format!("--partition hash:{index}/3"));
        assert!(part.checks.len() < whole.checks.len());
    }
    scratch.leak("merge 3 1 2 --report merged").exits(101).says("12 checks; 5 failed");
    assert_eq!(timeless(Report::parse(&scratch.read("merged")).json), timeless(whole.json));

    shard("seeded", "--partition hash:3/3 --seed 1");
    shard("filtered", "--partition hash:3/3 --skip mix");
    scratch.write("truncated", &scratch.read("3")[..100]);
    scratch.write("newer", scratch.read("3").replace("\"schema\":1", "\"schema\":2"));
    for (reports, cause) in [
        ("1 2", "no report is given for shard hash:3/3"),
        ("1", "no report is given for shard hash:2/3, hash:3/3"),
        ("1 2 2", "are both shard hash:2/3"),
        ("1 2 whole", "is a whole run"),
        ("1 2 seeded", "their seed differs"),
        ("1 2 filtered", "their set of checks differs"),
        ("1 2 truncated", "it is truncated"),
        ("1 2 newer", "from a newer cargo-leak"),
        ("1 2 absent", "cannot read `absent`"),
    ] {
        let before = scratch.read("merged");
        scratch.leak(&format!("merge {reports} --report merged")).exits(2).says(cause);
        assert_eq!(scratch.read("merged"), before);
    }
}

#[test]
fn markup_stays_text_in_annotations_and_markdown() {
    let scratch = Fixture::scratch().with("GITHUB_STEP_SUMMARY", "step.md");
    fs::copy(repository("tests/web/sample.json"), scratch.path("sample.json")).unwrap();
    scratch.write("step.md", "An earlier step.\n");
    let run = scratch.leak("merge sample.json --github --markdown summary.md");
    run.exits(101).omits("\x1b");
    let lines = run.stdout.lines().chain(run.stderr.lines());
    let commands = Vec::from_iter(lines.filter(|line| line.trim_start().starts_with("::")));
    assert!(commands.iter().all(|command| command.starts_with("::error title=")), "{run}");
    assert_eq!(commands.len(), 5);
    run.says(",file=crypto/src/tag.rs,line=12,col=12::branch in `aead::verify`");
    run.says("file=crypto/src/<b>\"%250A%0A.rs,line=2::");

    let summary = scratch.read("summary.md");
    assert_eq!(scratch.read("step.md"), format!("An earlier step.\n{summary}"));
    assert!(summary.starts_with("## cargo-leak: 5 of 9 checks failed\n"));
    let text = summary.replace("<code>", "").replace("</code>", "");
    assert!(!text.contains(['<', '[', '*', '`']) && !text.contains("\n::"), "{summary}");
    assert!(text.contains("&#60;script&#62;") && text.contains("&#96;t&#96;"), "{summary}");
}

#[test]
fn nothing_of_the_environment_reaches_an_output() {
    let source = "#![cfg(test)]
#[leak_test::contract]
fn look(#[secret] s: u8) -> u8 {
    std::hint::black_box(&[1; 256])[usize::from(s)]
}

#[leak_test::contract]
fn tell(#[secret] s: u8) -> u8 {
    panic!(\"{:?}\", std::env::vars().collect::<Vec<_>>())
}
";
    let fixture = Fixture::package("discreet", source).with("API_TOKEN", "canary-7f3a");
    let formats = ["report", "html", "junit", "sarif", "markdown"];
    let flags = formats.map(|format| format!("--{format} {format}.out")).join(" ");
    fixture.leak(&format!("test {flags}")).exits(101).omits("canary-7f3a");
    let witnesses = fs::read_dir(repository("target/fixtures/leak/witnesses")).unwrap();
    let witnesses = witnesses.map(|entry| entry.unwrap().path());
    let witness = witnesses.filter(|path| path.to_string_lossy().contains("/discreet.look"));
    let paths = Vec::from_iter(witness.chain(formats.map(|f| fixture.path(&format!("{f}.out")))));
    assert_eq!(paths.len(), 6);
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        for private in ["canary-7f3a", "prójèct", repository("").to_str().unwrap(), "/.cargo/"] {
            assert!(!text.contains(private), "{} has {private}:\n{text}", path.display());
        }
    }
}

#[test]
fn the_page_and_the_schemas_pass_their_tests() {
    let mut node = Fixture::scratch().command("node", "--test --test-concurrency=1");
    Run::of(node.current_dir(repository("tests/web"))).exits(0);
}
