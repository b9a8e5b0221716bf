//! Traces of assembly programs, on every back end.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod revizor;

use leak_check::Backend;

const BACKENDS: &[Backend] = &[
    Backend::Native,
    #[cfg(feature = "unicorn")]
    Backend::Unicorn,
];
