//! `cargo leak trace`.

use std::fs::File;

use leak_e2e::{Fixture, Run, runner};

const INPUT: usize = 12 << 10;

/// A load behind a jump that is taken if `rbx` is 0.
const GADGET: &str = "\
.intel_syntax noprefix
.section .data.main
and rax, 0xfc0
test rbx, rbx
jz .skip
mov rcx, qword ptr [r14 + rax]
.skip:
.test_case_exit:
";

fn input(rax: u64) -> Vec<u8> {
    let mut input = vec![0; INPUT];
    input[0x2000..][..8].copy_from_slice(&rax.to_le_bytes());
    input
}

/// A folder with no Cargo project, `p.asm`, and one input in `in`.
fn folder(program: &str) -> Fixture {
    let folder = Fixture::scratch();
    folder.write("p.asm", program);
    folder.write("in", input(0x40));
    folder
}

/// An error that leaves nothing on standard output.
#[track_caller]
fn refuses(folder: &Fixture, flags: &str) -> Run {
    let run = folder.leak(&format!("trace p.asm {flags}"));
    assert_eq!(run.exits(2).stdout, "");
    run
}

#[test]
fn a_trace_is_one_observation_a_line() {
    let saved_on_windows = format!("\u{feff}{}", GADGET.replace('\n', "\r\n"));
    for (program, backend) in
        [(GADGET, "native"), (GADGET, "unicorn"), (&saved_on_windows, "native")]
    {
        let run = folder(program)
            .leak(&format!("trace p.asm --input in --contract ct-cond --backend {backend}"));
        let expected = "pc 0x8\npc 0xe\npc 0x11\npc 0x13\nload 0x1040\npc 0x17\npc 0x17\n";
        assert_eq!((&*run.exits(0).stdout, &*run.stderr), (expected, ""));
    }
}

#[test]
fn hashes_are_equal_for_equal_traces() {
    let folder = folder(GADGET);
    let addresses = Vec::from_iter((0..50).map(|index| [0x40, 0x80, 0x41][index % 3]));
    folder.write("batch", addresses.iter().flat_map(|rax| input(*rax)).collect::<Vec<_>>());
    let hashes = |run: Run| {
        let lines = run.exits(0).stdout.lines().enumerate();
        Vec::from_iter(
            lines.map(|(at, line)| line.strip_prefix(&format!("{at} ")).unwrap().to_owned()),
        )
    };
    let seq = hashes(folder.leak("trace p.asm --input batch --contract ct-seq --hash"));
    assert_eq!(seq, vec![seq[0].clone(); 50]);
    let cond = hashes(folder.leak("trace p.asm --input batch --contract ct-cond --hash"));
    assert!((0..50).all(|index| (cond[index] == cond[0]) == (index % 3 != 1)), "{cond:?}");

    let mut piped = folder.command(runner(), "trace p.asm --input - --contract ct-cond --hash");
    assert_eq!(hashes(Run::of(piped.stdin(File::open(folder.path("batch")).unwrap()))), cond);
    refuses(&folder, "--input batch --contract ct-seq").says("several inputs; `--hash`");
}

#[test]
fn contracts_come_from_the_folders_leak_toml() {
    let folder = folder(GADGET);
    let declare = |keys: &str| folder.write("leak.toml", format!("[contract.mine]\n{keys}\n"));
    declare("observe = [\"memory\"]\nspeculate = [\"cond\", \"bpas\"]\nwindow = 1");
    let run = folder.leak("trace p.asm --input in --contract mine");
    assert_eq!(run.exits(0).stdout, "load 0x1040\n");
    refuses(&folder, "--input in --contract mien").says("`mine`");
    refuses(&folder, "--input in --contract ct-cnod").says("`ct-cond`");

    for (keys, message) in [
        ("observe = [\"memroy\"]", "clause `memroy`; the nearest is `memory`"),
        ("observe = [\"ct\"]\nspeculate = [\"meltdwn\"]", "the nearest is `meltdown`"),
        ("observe = [\"ct\"]\nwindow = 4000000000", "must be from 1 to 10000"),
        ("observe = [\"ct\"]\nnesting = 101", "must be from 1 to 100"),
    ] {
        declare(keys);
        refuses(&folder, "--input in --contract mine").says(message).says("leak.toml:1");
    }
}

#[test]
fn the_faulty_page_takes_its_rights_from_a_flag() {
    let folder = folder("mov rax, [r14 + 0x1000]\nmov rax, [r14 + rax]\n.test_case_exit:");
    let loads = |flags: &str| {
        folder.leak(&format!("trace p.asm --input in {flags}")).exits(0).stdout.clone()
    };
    assert_eq!(loads("--contract memory-seq"), "load 0x2000\nload 0x1000\n");
    assert_eq!(loads("--contract memory-seq --faulty-page no-access"), "load 0x2000\n");
    assert_eq!(
        loads("--contract memory-meltdown --faulty-page no-access"),
        "load 0x2000\nload 0x2000\nload 0x1000\n"
    );
}

#[test]
fn a_bad_input_file_gives_no_trace() {
    let folder = folder(GADGET);
    folder.write("cut", vec![0; 2 * INPUT + 100]);
    folder.write("empty", "");
    for hash in ["", "--hash"] {
        let refused = |file| refuses(&folder, &format!("--input {file} --contract ct-seq {hash}"));
        refused("cut").says("`cut` is truncated: input 2 has 100 of its 12288 bytes");
        refused("empty").says("`empty` is empty");
        refused("absent").says("cannot read `absent`");
        refused(".").says("cannot read `.`");
    }
}

#[test]
fn a_bad_program_gives_its_line_and_no_trace() {
    for (statement, backend, message) in [
        ("mvo rax, 1", "native", "no such instruction"),
        ("jmp .nowhere", "native", "`.nowhere` is not defined"),
        ("jmp .", "native", "endless loop"),
        ("jmp .", "unicorn", "endless loop"),
        ("mov [r14 + 0x3000], al", "native", "leaves its sandbox"),
        ("jmp rax", "unicorn", "leaves its code"),
        ("syscall", "native", "system call"),
        ("div rbx", "native", "division by zero"),
        ("vpaddd xmm0, xmm1, xmm2", "unicorn", "`vpaddd xmm0, xmm1, xmm2`, which needs AVX"),
    ] {
        let folder = folder(&GADGET.replace("test rbx, rbx", statement));
        let flags =
            format!("--input in --contract ct-cond --backend {backend} --max-instructions 9999");
        refuses(&folder, &flags).says(message).says("p.asm:4").says(statement);
    }
}
