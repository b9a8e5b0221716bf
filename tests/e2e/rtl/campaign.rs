//! `rtl rank` and `rtl campaign`.

use std::process::Stdio;
use std::time::Duration;

use leak_e2e::{Fixture, runner};
use serde_json::Value;

fn json(fixture: &Fixture, arguments: &str) -> Value {
    serde_json::from_str(&fixture.leak(&format!("rtl {arguments} --json")).exits(0).stdout).unwrap()
}

fn signal<'a>(result: &'a Value, name: &str) -> &'a Value {
    result["signals"].as_array().unwrap().iter().find(|signal| signal["name"] == name).unwrap()
}

#[test]
fn checkpoints_and_threads_change_no_outcome() {
    let fixture = Fixture::new("rtl");
    for arguments in [
        "vault_axi --seed 1",
        "vault_ahb --seed 2",
        "vault_apb --hold 1",
        "sequencer",
        "sequencer --nets",
    ] {
        let quick = json(&fixture, &format!("campaign {arguments} --budget 8000 --jobs 2"));
        let plain =
            json(&fixture, &format!("campaign {arguments} --budget 8000 --jobs 1 --from-reset"));
        // A signal's digest covers each fault's outcome, and its first differing output and cycle.
        assert_eq!(quick["signals"], plain["signals"], "{arguments}");
        assert_eq!(quick["addressable"], quick["targets"], "{arguments}");
        assert!(quick["total"]["detected"] != 0, "{arguments}");
    }
}

#[test]
fn each_outcome_has_its_flop() {
    let fixture = Fixture::new("rtl");
    let result = json(&fixture, "campaign vault_apb");
    let only = |name: &str, outcome: &str| {
        let outcomes = ["silent", "latent", "detected", "masked", "no-op"].into_iter();
        assert_eq!(
            Vec::from_iter(outcomes.filter(|outcome| signal(&result, name)[outcome] != 0)),
            [outcome],
            "{name}"
        );
    };
    only("core.state_q", "detected");
    only("core.trace_q", "silent");
    only("core.once_q", "latent");
    only("core.err_late_q", "masked");
    assert_eq!(signal(&result, "core.trace_q")["first-silent"]["output"], "trace_en_o");
    // These flips trip the block's own checks of the protocol, and the campaign goes on.
    assert_ne!(signal(&result, "open_q")["stopped"], 0);
    let held = json(&fixture, "campaign vault_apb --signal core.trace_q --hold 0");
    assert!(held["total"]["no-op"] != 0 && held["total"]["masked"] == 0);
    fixture.leak("rtl campaign vault_apb --signal trace").exits(2).says("nearest");
    fixture.leak("rtl campaign").exits(2).says("name one block");
}

#[test]
fn what_reaches_a_privilege_unwatched_ranks_first() {
    let result = json(&Fixture::new("rtl"), "rank vault_apb");
    assert_eq!(result["signals"][0]["name"], "core.trace_q");
    assert_eq!(result["signals"][1]["name"], "core.lock_q");
    assert!(
        signal(&result, "core.trace_q")["score"].as_f64()
            > signal(&result, "core.once_q")["score"].as_f64()
    );
    assert!(
        signal(&result, "core.trace_q")["watched"].is_null()
            && signal(&result, "core.err_q")["watched"] == 0
    );
}

#[test]
fn an_interrupted_campaign_resumes() {
    let (fixture, arguments) =
        (Fixture::new("rtl"), "campaign vault_tlul --from-reset --budget 30000 --seed 77");
    let whole = json(&fixture, &format!("{arguments} --restart"));
    let journal_has_lines = || {
        let mut pending = vec![fixture.path("target/leak/rtl")];
        std::iter::from_fn(|| {
            let path = pending.pop()?;
            pending
                .extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            Some(path)
        })
        .any(|path| {
            path.ends_with("journal")
                && path.to_string_lossy().contains("vault_tlul")
                && std::fs::read(path).is_ok_and(|text| text.ends_with(b"\n"))
        })
    };
    // It may end before it is caught, so it is tried until it is.
    let resumed = std::iter::repeat_n((), 20).find_map(|()| {
        let mut child = fixture
            .command(runner(), &format!("rtl {arguments} --jobs 1"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while !journal_has_lines() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(2));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        Some(json(&fixture, arguments)).filter(|result| result["resumed"] != 0)
    });
    assert_eq!(resumed.unwrap()["signals"], whole["signals"]);
}

#[test]
fn the_harness_is_written_only_into_a_new_folder() {
    let (fixture, scratch) = (Fixture::new("rtl"), Fixture::scratch());
    let command =
        format!("rtl campaign vault_tlul --write-harness '{}'", scratch.path("out").display());
    fixture.leak(&command).exits(0);
    assert!(scratch.read("out/harness.sv").contains("tlul_pkg::get_cmd_intg"));
    assert!(scratch.path("out/generated/Vharness.h").exists());
    fixture.leak(&command).exits(2).says("is not empty");
}
