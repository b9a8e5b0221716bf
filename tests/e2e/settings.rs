//! Real projects' settings, and changes to them: no old build or verdict is ever reused.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use leak_e2e::Fixture;

const LIBRARY: &str = "#![cfg(test)]
use std::hint::black_box;

#[leak_test::contract]
fn leaky(#[secret] s: u8) -> u8 {
    black_box(&[1; 256])[usize::from(s)]
}

#[leak_test::contract]
fn clean(#[secret] s: [u8; 40], #[secret] t: u8) -> Vec<u8> {
    s.iter().map(|byte| byte ^ t).collect()
}
";

/// Asserts that `LIBRARY`'s leak is found at its line, and that its other function is proved.
#[track_caller]
fn works(fixture: &Fixture, flags: &str) {
    let (run, report) = fixture.test(flags);
    assert_eq!(report.check("::leaky::").sites(), ["address src/lib.rs:6"], "{run}");
    assert_eq!(report.check("::clean::").result(), "all-inputs", "{run}");
}

#[test]
fn a_profile_for_shipping_works() {
    let fixture = Fixture::package("shipped", LIBRARY);
    fixture.append(
        "Cargo.toml",
        "[profile.release]\nlto = \"fat\"\ncodegen-units = 1\npanic = \"abort\"\nstrip = true\n\
         debug = false\nsplit-debuginfo = \"packed\"\n",
    );
    works(&fixture, "");
}

#[test]
fn each_change_is_seen() {
    let source = "#![cfg(test)]
#[leak_test::contract]
fn f(#[secret] s: u8, #[secret] t: u8) -> u8 {
    let leaks = include!(\"choice.rs\") || cfg!(leaky) || option_env!(\"LEAKY\").is_some();
    std::hint::black_box(&[1; 256])[usize::from(if leaks { s } else { 0 })] ^ (s + t)
}
";
    let new = || {
        let fixture = Fixture::package("changing", source);
        fixture.write("src/choice.rs", "false");
        fixture
    };
    let fixture = new();
    fixture.leak("test").exits(0);
    fixture.cargo("test --lib").exits(0);
    fixture.write("src/choice.rs", "true ");
    fixture.leak("test").exits(101);
    fixture.cargo("test --lib").exits(101);
    fixture.write("src/choice.rs", "false");
    fixture.leak("test").exits(0);

    fixture.append(
        "Cargo.toml",
        "[profile.checked]\ninherits = \"release\"\noverflow-checks = true\n",
    );
    fixture.leak("test --profile checked").exits(101);
    fixture.write("leak.toml", "[defaults]\nprofile = \"checked\"\n");
    fixture.leak("test").exits(101);
    fixture.leak("test --release").exits(0);

    new().with("LEAKY", "").leak("test").exits(101);
    // The user's flags stay, wherever they are set, and ours are added to them.
    let leaks = |fixture: Fixture| _ = fixture.leak("test").exits(101).says("src/lib.rs:5");
    leaks(new().with("RUSTFLAGS", "--cfg leaky"));
    for table in ["build", "target.'cfg(unix)'"] {
        let fixture = new();
        fixture
            .write(".cargo/config.toml", format!("[{table}]\nrustflags = [\"--cfg\", \"leaky\"]"));
        leaks(fixture);
    }
    new().leak("test").exits(0);
}

#[test]
fn a_global_allocator_works() {
    let allocator = "
use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering};

struct Bump(AtomicUsize);
static mut ARENA: [u8; 1 << 24] = [0; _];
#[global_allocator]
static BUMP: Bump = Bump(AtomicUsize::new(0));

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = self.0.fetch_add(layout.size() + layout.align(), Ordering::Relaxed);
        let block = (&raw mut ARENA).cast::<u8>().wrapping_add(start);
        block.wrapping_add(block.align_offset(layout.align()))
    }
    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
";
    works(&Fixture::package("allocating", &format!("{LIBRARY}{allocator}")), "");
}

#[test]
fn a_wrapper_and_a_build_folder_work() {
    let fixture = Fixture::package("wrapped", LIBRARY);
    fixture.write("wrapper", "#!/bin/sh\necho \"$@\" >>\"$0.log\"\nexec \"$@\"\n");
    fs::set_permissions(fixture.path("wrapper"), fs::Permissions::from_mode(0o755)).unwrap();
    fixture.write(
        ".cargo/config.toml",
        "[build]\nrustc-wrapper = \"./wrapper\"\nbuild-dir = \"elsewhere\"\n\
         target = \"thumbv7em-none-eabi\"\n",
    );
    works(&fixture, "--target-dir out");
    assert!(fixture.read("wrapper.log").contains("--crate-name wrapped"));
    assert!(fixture.path("out/leak").exists() && !fixture.path("target").exists());
}

#[test]
fn other_linkers_and_code_models_work() {
    for flags in [
        "-Ctarget-cpu=native -Clinker-features=-lld",
        "-Crelocation-model=static -Clinker-features=-lld -Clink-arg=-fuse-ld=gold",
        "-Ctarget-feature=+crt-static",
        "-Cprefer-dynamic -Clink-arg=-Wl,-z,pack-relative-relocs",
    ] {
        works(&Fixture::package("linked", LIBRARY).with("RUSTFLAGS", flags), "");
    }
}
