//! End-to-end tests, in one binary. A module named `soak` holds what only `make soak` runs.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod config;
