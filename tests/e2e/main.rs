//! End-to-end tests, in one binary. A module named `soak` holds what only `make soak` runs.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod backends;
mod bad_days;
mod baseline;
mod cache;
mod config;
mod cpu;
mod harnesses;
mod init;
mod install;
mod outputs;
mod replay;
mod rtl;
mod select;
mod settings;
mod tiny;
mod trace;
