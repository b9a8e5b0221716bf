//! `fixtures/tiny`: one behaviour a program, with the message that users see stored beside it.
//! `BLESS=1` stores today's messages.

use std::collections::BTreeMap;
use std::fs;

use leak_e2e::{Fixture, difference};
use regex_lite::Regex;

/// What varies with the link, the CPU or the solver's choice of witness, and what stands for it.
const VARYING: &[(&str, &str)] = &[
    (r"rustc \d[^;]*", "rustc VERSION"),
    (r"(library/\S+\.rs):\d+", "$1"),
    (r"(the instruction is `(?:rep )?\w+) [^`]*`", "$1 …`"),
    (r"(?m)(note: (?:first run:|second run:|both runs:|with) +\S+ =) .*$", "$1 …"),
    (r"\d+ bytes? apart", "… bytes apart"),
    (r"\d+ inputs? did not", "… inputs did not"),
    (
        r"(?m)(\^) [^^\n]* in the first run, .* in the second$",
        "$1 … in the first run, … in the second",
    ),
    (r"(?m)^to see where the two runs part: .*$", ""),
];

#[test]
fn each_program_gives_its_stored_message() {
    let fixture = Fixture::new("tiny");
    let (run, report) = fixture.test("--locked --show-output");
    let varying = Vec::from_iter(VARYING.iter().map(|(from, to)| (Regex::new(from).unwrap(), *to)));

    let files = fs::read_dir(fixture.path("src")).unwrap().map(|entry| entry.unwrap().path());
    let programs = files.map(|path| path.file_stem().unwrap().to_string_lossy().into_owned());
    let mut messages = BTreeMap::from_iter(programs.map(|program| (program, String::new())));
    messages.remove("lib");
    for check in &report.checks {
        let (_, name) = check.name.split_once("::").unwrap();
        let (program, _) = name.split_once("::").unwrap();
        if check.verdict == "skipped" {
            // It needs a feature that this CPU lacks.
            messages.remove(program);
        } else if let Some(message) = messages.get_mut(program) {
            let text =
                varying.iter().fold(run.section(&check.name).to_owned(), |text, (from, to)| {
                    from.replace_all(&text, *to).into_owned()
                });
            let result = if check.ok { "ok" } else { "FAILED" };
            *message += &format!("---- {name} ... {result}\n{}\n\n", text.trim_end());
        }
    }
    assert!(!messages.is_empty(), "{run}");
    let differences = messages.iter().filter_map(|(program, message)| {
        assert!(!message.is_empty(), "`{program}` has no check; is it in lib.rs?");
        difference(
            &fixture.path(&format!("src/{program}.txt")),
            &format!("{}\n", message.trim_end()),
        )
    });
    let differences = Vec::from_iter(differences);
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}
