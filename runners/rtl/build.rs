//! Compiles the C++ half of the bridge to models.

fn main() {
    // `cc` is used again at run time, where Cargo no longer says what the target is.
    println!(
        "cargo::rustc-env=LEAK_RTL_TARGET={}",
        std::env::var("TARGET").expect("Cargo sets TARGET")
    );
    cxx_build::bridge("src/sim/model.rs")
        .file("src/sim/loader.cc")
        .include("templates")
        .include("src/sim")
        .std("c++17")
        .compile("leak-rtl-bridge");
    for file in ["src/sim/model.rs", "src/sim/loader.cc", "src/sim/loader.h", "templates/model.h"] {
        println!("cargo::rerun-if-changed={file}");
    }
}
