//! Annotate a function, and `cargo leak test` checks its compiled code for side-channel leaks.
//!
//! ```
//! #[leak_test::contract]
//! fn compare(#[secret] tag: [u8; 16], guess: [u8; 16]) -> u8 {
//!     tag.iter().zip(guess).fold(0, |differ, (a, b)| differ | (a ^ b))
//! }
//! ```
//!
//! Annotated functions live in `#[cfg(test)]` modules or in `tests/*.rs`. Under plain `cargo test`
//! each attribute is an ordinary test, which calls the runner named by `CARGO_LEAK`, or else
//! `cargo-leak` on the `PATH`. `CARGO_LEAK=off` skips them.
//!
//! With `default-features = false` only the markers remain ([`classify`], [`declassify`],
//! [`assume`], [`observe`]). They are `no_std`, and do nothing outside a check.

#![cfg_attr(not(feature = "std"), no_std)]

mod markers;
mod owned;
mod request;

#[cfg(feature = "std")]
mod harness;
#[cfg(feature = "std")]
mod input;
#[cfg(feature = "std")]
mod record;
#[cfg(feature = "std")]
mod runner;

#[cfg(feature = "std")]
pub use input::Input;
#[cfg(feature = "std")]
pub use leak_test_macros::{
    Input, assert_contract, assert_leak, cache_bound, contract, measure, subject,
};
pub use markers::{assume, classify, declassify, observe};
#[cfg(feature = "std")]
pub use runner::Leak;

/// The `main` of a `harness = false` test target that runs the checks in `leak.toml`, so that
/// `cargo test` and `cargo nextest run` cover RTL and CPU checks too.
#[cfg(feature = "std")]
#[macro_export]
macro_rules! main {
    () => {
        fn main() -> ::std::process::ExitCode {
            $crate::__private::declared(::core::env!("CARGO_MANIFEST_PATH"))
        }
    };
}

/// What generated code calls. It changes with any release.
#[cfg(feature = "std")]
#[doc(hidden)]
pub mod __private {
    pub use std::string::String;

    pub use leak_test_macros::finish;

    pub use crate::harness::{prepare, slice, slot, start};
    pub use crate::input::{Marks, Ranged, Run, Scalar, field};
    pub use crate::record::Record;
    pub use crate::runner::{Origin, assert, declared, measure, skip, test};
    pub use crate::{__distinct as distinct, __record as record};
}
