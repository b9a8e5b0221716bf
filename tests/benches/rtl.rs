//! RTL checks on a small block, and on the OpenTitan tree in `.tools/opentitan` or `OPENTITAN`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use leak_e2e::{Cost, Fixture, Run, repository, runner};
use serde_json::json;

/// Hashes one block, and encrypts one.
fn entries(tree: &Path) -> String {
    let tree = json!(tree);
    let spec = |name: &str| {
        fs::read_to_string(
            Path::new(tree.as_str().unwrap()).join(format!("ip/{name}/data/{name}.hjson")),
        )
        .unwrap()
    };
    let mut hmac = vec!["write CFG.sha_en 1".to_owned()];
    hmac.extend(spec("hmac").contains("digest_size").then(|| "write CFG.digest_size 1".into()));
    hmac.push("write CMD.hash_start 1".into());
    hmac.extend((1..=8).map(|word| format!("write MSG_FIFO {}", word * 0x1234_5677)));
    hmac.extend(
        ["write CMD.hash_process 1", "poll INTR_STATE.hmac_done 1", "read DIGEST_0"]
            .map(String::from),
    );
    let mut aes = vec![
        "poll STATUS.IDLE 1".to_owned(),
        "write CTRL_SHADOWED.MODE 1".into(),
        "poll STATUS.IDLE 1".into(),
    ];
    aes.extend((0..16).map(|word| format!("write KEY_SHARE{}_{} secret", word / 8, word % 8)));
    aes.push("poll STATUS.IDLE 1".into());
    aes.extend((0..4).map(|word| format!("write DATA_IN_{word} {word}")));
    aes.extend(["poll STATUS.OUTPUT_VALID 1", "read DATA_OUT_0"].map(String::from));
    let entry = |top: &str, name: &str, workload| {
        format!("[[rtl]]\ntree = {tree}\ntop = '{top}'\nname = '{name}'\nworkload = {workload}\n")
    };
    entry("hmac", "hmac", json!(hmac))
        + &entry("aes", "aes", json!(aes))
        + &entry("hmac", "idle", json!(["wait 20000"]))
}

fn cost(fixture: &Fixture, arguments: &str, runs: usize) -> Cost {
    Cost::of(&mut fixture.command(runner(), arguments), runs)
}

fn row(work: &str, Cost { wall, cpu, memory, .. }: Cost) {
    println!("| {work} | {:.2} | {:.2} | {memory:.0} |", wall / 1e3, cpu / 1e3);
}

/// Faults in a second of processor time, and of wall time, without the start.
fn rate(fixture: &Fixture, arguments: &str, faults: u32) -> (f64, f64) {
    let [start, whole] = [1, faults].map(|budget| {
        cost(fixture, &format!("rtl campaign {arguments} --restart --budget {budget}"), 1).passing()
    });
    (
        f64::from(faults) * 1e3 / (whole.cpu - start.cpu),
        f64::from(faults) * 1e3 / (whole.wall - start.wall),
    )
}

const BARE_LOOP: &str = r#"
#include <dlfcn.h>
#include <cstdlib>
#include "model.h"
int main(int, char** arguments) {
  leak::Model* model = reinterpret_cast<leak::Model* (*)()>(dlsym(dlopen(arguments[1], RTLD_NOW), "leak_model"))();
  // The block's second port is its reset, which is active low.
  std::uint8_t *clock = model->state() + model->find("", "clk"), *reset = model->state() + model->find("", "p1");
  for (long edge = 0, edges = 2 * std::atol(arguments[2]); edge < edges; ++edge) {
    *reset = edge > 20;
    *clock = edge & 1;
    model->eval();
  }
}"#;

fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut entries = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    entries.find_map(|path| if path.ends_with(name) { Some(path) } else { find(&path, name) })
}

/// The same model, with an idle bus, under our bench and under a bare loop.
fn driver(fixture: &Fixture) {
    // Each fault is a run of its control and one of its own, and this flop's faults stay latent.
    let ours =
        rate(fixture, "idle --jobs 1 --from-reset --signal secret_key", 50).0 * 2.0 * 20_030.0;
    let mut folders = fixture.path("target/leak/rtl").read_dir().unwrap().flatten();
    let model = folders
        .find(|folder| folder.file_name().to_string_lossy().starts_with("hmac-"))
        .and_then(|folder| find(&folder.path(), "model.so"));
    fixture.write("bare.cpp", BARE_LOOP);
    Run::of(
        fixture.command("c++", "-O2 bare.cpp -o bare -ldl -I").arg(repository("templates/rtl")),
    )
    .exits(0);
    let bare =
        Cost::of(fixture.command(fixture.path("bare"), "").arg(model.unwrap()).arg("2000000"), 1)
            .passing();
    let bare = 2e9 / bare.cpu;
    println!(
        "hmac: {ours:.0} cycles a second, which is {:.0}% of a bare loop's {bare:.0}\n",
        100.0 * ours / bare
    );
}

fn main() {
    let tree = env::var_os("OPENTITAN").map_or(repository(".tools/opentitan/hw"), PathBuf::from);
    println!("| work | wall, s | CPU, s | MB |\n|---|--:|--:|--:|");
    let (small, scratch) = (Fixture::new("rtl"), Fixture::scratch());
    let arguments =
        format!("test rtl::vault_apb:: --target-dir '{}'", scratch.path("small").display());
    row("a small block, from nothing", cost(&small, &arguments, 1).passing());
    row("the same, unchanged", cost(&small, &arguments, 3).passing());

    scratch.write("leak.toml", format!("[[rtl]]\ntree = {}\n", json!(tree)));
    row("`rtl surface` on OpenTitan", cost(&scratch, "rtl surface", 3));
    row("`rtl audit` on OpenTitan, from nothing", cost(&scratch, "rtl audit", 1));
    row("the same, unchanged", cost(&scratch, "rtl audit", 2));
    row("building hmac", cost(&scratch, "test rtl::hmac:: --no-run", 1).passing());
    row("hmac's tests", cost(&scratch, "test rtl::hmac::", 2));
    row("building aes", cost(&scratch, "test rtl::aes:: --no-run", 1).passing());
    scratch.write("leak.toml", entries(&tree));
    row(
        "a million faults in hmac",
        cost(&scratch, "rtl campaign hmac --restart --budget 1000000", 1).passing(),
    );

    println!(
        "\n| faults a second | from reset | one core | ratio | two cores | ratio |\n|---|--:|--:|--:|--:|--:|"
    );
    for (block, faults) in [("hmac", 100_000), ("aes", 45_000)] {
        let plain = rate(&scratch, &format!("{block} --jobs 1 --from-reset"), faults).0;
        let [one, two] =
            [1, 2].map(|jobs| rate(&scratch, &format!("{block} --jobs {jobs}"), faults));
        println!(
            "| {block} | {plain:.0} | {:.0} | {:.1} | {:.0} | {:.2} |",
            one.0,
            one.0 / plain,
            two.1,
            two.1 / one.1
        );
    }
    println!();
    driver(&scratch);
}
