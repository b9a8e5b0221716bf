//! `[[cpu]]`, `fuzz` and `minimize`, on this machine's CPU. Outside `soak`, no test needs it to speculate.

use leak_e2e::{Fixture, Report, Run};

/// A scratch copy of `fixtures/cpu`.
fn project() -> Fixture {
    let scratch = Fixture::scratch();
    for file in std::fs::read_dir(leak_e2e::repository("fixtures/cpu")).unwrap().flatten() {
        if let Ok(contents) = std::fs::read(file.path()) {
            scratch.write(file.file_name().to_str().unwrap(), contents);
        }
    }
    scratch
}

/// The same, with other tables in `leak.toml`.
fn with_tables(tables: &str) -> Fixture {
    let project = project();
    project.write("leak.toml", tables);
    project
}

fn table(name: &str, contract: &str, keys: &str) -> String {
    format!("[[cpu]]\nname = '{name}'\ncontract = '{contract}'\n{keys}\n")
}

fn written(name: &str, contract: &str) -> String {
    table(name, contract, &format!("program = '{name}.asm'\nprograms = 3"))
}

/// The report, unless this machine cannot measure, which the checks must then say.
fn measured(project: &Fixture, arguments: &str) -> Option<(Run, Report)> {
    let (run, report) = project.test(arguments);
    let skipped = report.checks.iter().find(|check| check.verdict == "skipped");
    if let Some(reason) = skipped.map(|check| check.json["reason"].as_str().unwrap()) {
        assert!(reason.starts_with("this "), "{reason}");
        return None;
    }
    Some((run, report))
}

#[test]
fn a_violation_is_reported_stored_replayed_and_minimised() {
    let project = with_tables(&written("footprint", "pc-seq"));
    project.edit("footprint.asm", "    and rax", "    add rbx, rcx\n    not rdx\n    and rax");
    let Some((run, report)) = measured(&project, "") else { return };
    run.exits(101).says("the weakest built-in contract that explains it is `ct-seq`");
    let check = report.check("cpu::footprint");
    assert_eq!(
        (check.kind.as_str(), check.sites()),
        ("cpu", vec!["address footprint.asm:8".into()])
    );
    assert!(!check.findings[0].speculative);
    for key in ["cpu", "microcode", "mitigations", "contract"] {
        assert!(check.json["setting"][key].is_string(), "{key}");
    }

    project.leak("replay footprint").exits(101);
    project.leak("minimize cpu::footprint").exits(0).says("4 to 2 instructions").says(" rax: 0x");
    let minimised = "target/leak/cpu/footprint/minimized";
    project.leak(&format!("replay {minimised}")).exits(101).says("differ only in");
    project
        .leak(&format!(
            "trace {minimised}/program.asm --input {minimised}/inputs.bin --contract pc-seq --hash"
        ))
        .exits(0);

    project.edit("footprint.asm", "[r14 + rax]", "[r14]");
    project.leak("replay footprint").exits(0);

    project.write(&format!("{minimised}/inputs.bin"), [0; 100]);
    project.leak(&format!("replay {minimised}")).exits(2).says("inputs of 12 KiB each");
    project.leak("minimize nothing").exits(2).says("no stored violation");
}

#[test]
fn what_the_contract_allows_holds() {
    let tables = [("footprint", "ct-seq"), ("v1", "ct-cond"), ("v1-fenced", "ct-seq")];
    let project = with_tables(&tables.map(|(name, contract)| written(name, contract)).concat());
    let Some((run, report)) = measured(&project, "") else { return };
    run.exits(0);
    assert!(report.checks.iter().all(|check| check.result() == "sampled"));
}

#[test]
fn spectre_v1_is_explained_wherever_it_shows() {
    let Some((run, report)) = measured(&with_tables(&written("v1", "ct-seq")), "") else { return };
    let check = report.check("v1");
    if check.result() != "sampled" {
        run.exits(101).says("`ct-cond`");
        assert!(check.findings[0].speculative);
    }
}

#[test]
fn only_what_lies_between_the_macros_is_measured() {
    let project = with_tables(&written("footprint", "ct-seq"));
    let program = "and rax, 0xfc0\nand rbx, 0xfc0\nmov rcx, [r14 + rax]\n.macro.measurement_start:\n\
                   mov rcx, [r14]\n.macro.measurement_end:\nmov rcx, [r14 + rbx]\n.test_case_exit:\n";
    project.write("footprint.asm", program);
    if let Some((run, _)) = measured(&project, "") {
        run.exits(0);
    }
}

#[test]
fn a_bad_program_is_an_error_for_its_own_test() {
    let cases = [
        ("faults", "ud2", "it faults"),
        ("loops", ".a: inc rax; jmp .a", "endless loop"),
        ("calls", "syscall", "system call"),
        ("leaves", "mov [r14 + 0x5000], al", "leaves its sandbox"),
        ("misspelt", "mvo rax, 1", "no such instruction"),
    ];
    let tables = cases.map(|(name, ..)| written(name, "ct-seq")).concat();
    let project = with_tables(&(tables + &written("footprint", "ct-seq")));
    for (name, body, _) in cases {
        project.write(&format!("{name}.asm"), format!("nop\n{body}\n.test_case_exit:\n"));
    }
    let Some((run, report)) = measured(&project, "") else { return };
    for (name, _, cause) in cases {
        assert_eq!(report.check(name).verdict, "error");
        run.exits(101).says(cause).says(&format!("{name}.asm:2"));
    }
    assert_eq!(report.check("footprint").result(), "sampled");
}

#[test]
fn a_bad_table_stops_the_run() {
    for (keys, cause) in [
        ("instructions = ['BASE-CONDBR']", "did you mean `BASE-COND_BR`?"),
        ("instructions = ['BASE-COND_BR']", "nothing on this CPU to fill a program with"),
        ("program = 'gone.asm'", "gone.asm"),
        ("program = 'v1.asm'\nsize = 3", "no meaning beside `program`"),
        ("size = 501", "1 to 500 instructions"),
        ("inputs = 2", "from 32 to 1024"),
        ("programs = 0", "nonzero"),
        ("revizor = 'v1.asm'", "v1.asm"),
    ] {
        with_tables(&table("t", "ct-seq", keys))
            .leak("test")
            .exits(2)
            .says(cause)
            .says("leak.toml:");
    }
    with_tables(&table("t", "ct-cnod", "")).leak("test").exits(2).says("`ct-cond`");
    project().leak("fuzz v2").exits(2).says("did you mean `v1`?");
}

#[test]
fn fuzzing_needs_no_project_and_keeps_to_its_budget() {
    let scratch = Fixture::scratch();
    let run = scratch
        .leak("fuzz --contract pc-seq --instructions BASE-LOGICAL --programs 2 --keep-going");
    if run.has("this machine is too noisy") || run.has("this CPU lacks") {
        run.exits(2);
        return;
    }
    run.exits(101).says("2 programs").says("2 violations");
    scratch.leak("replay target/leak/fuzz/seed-0-round-1").exits(101);
    scratch
        .leak("fuzz --contract ct-seq --instructions BASE-NOP --time 1s")
        .exits(0)
        .says("0 violations");
}

/// These need a CPU that has Spectre V1.
mod soak {
    use super::*;

    #[test]
    #[ignore = "soak"]
    fn the_fixture_gets_its_verdicts() {
        let Some((_, report)) = measured(&project(), "") else { return };
        for check in &report.checks {
            let excused = check.json["notes"].to_string().contains("Spectre V4 cannot show here");
            assert!(check.ok || excused && check.name.ends_with("v4"), "{}", check.name);
        }
    }

    /// For ten seeds, finds a violation that `explanation` explains, and cuts it down.
    fn found_and_minimised(name: &str, explanation: &str) {
        for seed in 1..=10 {
            let project = project();
            let Some((run, report)) = measured(&project, &format!("{name} --seed {seed}")) else {
                return;
            };
            if report.check(name).json["notes"].to_string().contains("cannot show here")
                && name.ends_with("v4")
            {
                return;
            }
            run.exits(0);
            project.leak(&format!("minimize {name}")).exits(0).says(explanation);
            let program = project.read(&format!("target/leak/cpu/{name}/minimized/program.asm"));
            let instructions = program.lines().filter(|line| line.starts_with(char::is_alphabetic));
            assert!(instructions.count() <= 10, "{program}");
        }
    }

    #[test]
    #[ignore = "soak"]
    fn random_programs_show_v1() {
        found_and_minimised("random-v1", "`ct-cond`");
    }

    #[test]
    #[ignore = "soak"]
    fn random_programs_show_v4() {
        found_and_minimised("random-v4", "`ct-bpas`");
    }

    #[test]
    #[ignore = "soak"]
    fn ten_thousand_programs_without_branches_raise_no_alarm() {
        let project = with_tables(&table("straight", "ct-bpas", "blocks = 1\nprograms = 10000"));
        let done = std::sync::atomic::AtomicBool::new(false);
        let ordering = std::sync::atomic::Ordering::Relaxed;
        let result = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut memory = vec![0u8; 64 << 20];
                while !done.load(ordering) {
                    std::hint::black_box(&mut memory).fill(1);
                }
            });
            let run = project.leak("test");
            done.store(true, ordering);
            run
        });
        result.exits(0);
    }
}
