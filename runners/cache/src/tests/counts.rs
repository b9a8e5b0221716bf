//! The 240 counts of `cache-counts.json`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::binary::{Argument, Binary, Function, measure};
use crate::count::Count;
use crate::problem::Methods;
use crate::setting::{Accesses, Layout, Setting};

#[derive(Deserialize)]
struct File {
    programs: Vec<Expected>,
}

#[derive(Deserialize)]
struct Expected {
    name: String,
    secrets: BTreeMap<String, u64>,
    counts: BTreeMap<String, BTreeMap<String, u64>>,
}

/// A program's accesses, with its secrets in alphabetical order.
fn body(name: &str) -> String {
    let load = |size: &str, address: &str| format!("cmp {size} ptr [memory + {address}], 0\n");
    let byte = |address: &str| load("byte", address);
    let each = |count: u64, line: &dyn Fn(u64) -> String| String::from_iter((0..count).map(line));
    let cube = "mov ecx, eax\nimul eax, ecx\nimul eax, ecx\nxor edx, edx\nmov ecx, 251\ndiv ecx\nmov eax, edx\n";
    let preloaded = load("word", "2*r8") + &load("word", "2*r9");
    match name {
        "sbox-aligned" => byte("r8"),
        "sbox-misaligned" => byte("40 + r8"),
        "straddling-words" => load("dword", "2 + 4*r8"),
        "related-indices" => load("dword", "4*r8") + "add r8d, r9d\n" + &load("dword", "4*r8"),
        "dependent-look-up" => {
            format!("mov eax, r8d\n{0}{cube}{0}{cube}{0}", load("dword", "4*rax"))
        }
        "preload-fits" => each(32, &|i| byte(&format!("{}", 16 * i))) + &preloaded,
        "preload-conflicts" => {
            each(8, &|i| byte(&format!("{}", 64 * i))) + &load("qword", "1024") + &preloaded
        }
        "square-and-multiply" => each(8, &|i| {
            format!("touch48 0\ntest r8d, {}\njz 1f\ntouch48 {}\n1:\n", 1 << i, 512 + 48 * (i % 3))
        }),
        "early-exit-compare" => {
            let round = |i| {
                let loads = load("qword", &format!("{}", 24 * i))
                    + &load("qword", &format!("{}", 512 + 24 * i));
                format!("test r8d, {}\njnz 1f\n{loads}", (1 << (2 * i)) - 1)
            };
            format!("xor r8d, 0x9c27\n{}1:", each(8, &round))
        }
        "full-scan" => {
            "and r8d, 15\n".to_owned() + &each(16, &|i| byte(&format!("{} + r8", 64 * i)))
        }
        "fits-yet-plru-evicts" => {
            let indexed = |i| {
                format!("mov eax, r8d\nshr eax, {}\nand eax, 7\nshl eax, 6\n{}", 3 * i, byte("rax"))
            };
            each(5, &indexed) + &each(8, &|i| byte(&format!("{}", 64 * i)))
        }
        "fifo-is-not-lru" => {
            let lines = ["0", "128", "256", "384", "r8", "512", "r9", "0", "r10", "128", "256"];
            "shl r8d, 7\nshl r9d, 7\nshl r10d, 7\n".to_owned() + &String::from_iter(lines.map(byte))
        }
        _ => panic!("there is no program for {name}"),
    }
}

/// No instruction reads 48 bytes, so one load stands for each line that they lie in.
fn with_long_accesses(body: &str, line: u64) -> String {
    let expand = |text: &str| match text
        .strip_prefix("touch48 ")
        .map(|address| address.parse::<u64>().unwrap())
    {
        Some(at) => (at / line..=(at + 47) / line)
            .map(|n| format!("cmp byte ptr [memory + {}], 0\n", at.max(n * line)))
            .collect(),
        None => format!("{text}\n"),
    };
    body.lines().map(expand).collect()
}

#[test]
#[ignore = "reads ../shared/data"]
fn every_count_is_met_from_both_sides() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/cache-counts.json");
    let file: File = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let mut checked = 0;
    for program in &file.programs {
        let arguments = Vec::from_iter(
            program.secrets.values().map(|&values| Argument { secret: true, values }),
        );
        for (cache, counts) in &program.counts {
            let cache: crate::Cache = cache.parse().unwrap();
            let body = with_long_accesses(&body(&program.name), cache.line);
            let binary = Binary::new(&[Function { arguments: arguments.clone(), body }]);
            for (observer, count) in counts {
                let (observer, accesses, layout) =
                    (observer.parse().unwrap(), Accesses::Data, Layout::Linked);
                let setting = Setting { observer, cache, accesses, layout, ..Setting::default() };
                let analysis = measure(&binary.subject(0), &setting, Methods::ALL).unwrap();
                assert!(analysis.gap.is_none());
                assert_eq!(
                    [analysis.lower(), analysis.upper],
                    [Count::from(*count); 2],
                    "{} {cache} {observer}",
                    program.name
                );
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 240);
}
