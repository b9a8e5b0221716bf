//! End-to-end tests, in one binary. A module named `soak` holds what only `make soak` runs.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod backends;
mod bad_days;
mod baseline;
mod cache;
mod config;
mod cpu;
mod docs;
mod harnesses;
mod init;
mod install;
mod outputs;
mod real;
mod replay;
mod rtl;
mod select;
mod settings;
mod spectre;
mod tiny;
mod trace;
