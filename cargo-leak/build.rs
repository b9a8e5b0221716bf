//! Sets `cfg(engine)` on the targets where code and CPU checks can run, and there names a missing
//! system library before the linker trips over it.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(engine)");
    let is = |name, value| env::var(name).is_ok_and(|actual| actual == value);
    if is("CARGO_CFG_TARGET_ARCH", "x86_64") && is("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-cfg=engine");
        if env::var_os("CARGO_FEATURE_VENDORED").is_none() && !has_z3() {
            println!(
                "cargo::error=Z3 is not installed. Run `sudo apt-get install libz3-dev pkg-config` \
                 (Fedora: `z3-devel`; in a checkout: `make setup`), or build with `--features vendored`."
            );
        }
    }
}

/// Looks where `z3-sys` and then the linker will.
fn has_z3() -> bool {
    let succeeds = |command: &mut Command| command.output().ok().filter(|o| o.status.success());
    let pkg_config = env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into());
    env::var_os("Z3_LIBRARY_PATH_OVERRIDE").is_some()
        || env::var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("-L"))
        || succeeds(Command::new(pkg_config).args(["--exists", "z3"])).is_some()
        || ["libz3.so", "libz3.a"].iter().any(|library| {
            let found = succeeds(Command::new("cc").arg(format!("-print-file-name={library}")));
            // Without a `cc`, the linker is another one, and may know better.
            found.is_none_or(|found| {
                Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_absolute()
            })
        })
}
