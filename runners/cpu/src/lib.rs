//! Tests the real CPU against a leakage contract.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod flags;
pub mod generator;
