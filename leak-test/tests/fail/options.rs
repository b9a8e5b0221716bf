use leak_test::{cache_bound, contract, subject};

#[contract(opt_level = [3])]
fn unknown_option(#[secret] s: u8) {}

#[contract(opt_levels = [3, 4])]
fn unknown_level(#[secret] s: u8) {}

#[contract(opt_levels = [])]
fn no_level(#[secret] s: u8) {}

#[contract(cpus = ["x86_64"])]
fn unknown_cpu(#[secret] s: u8) {}

#[contract(cpus = ["native"], cpus = ["x86-64"])]
fn option_twice(#[secret] s: u8) {}

#[contract(expect = "clean")]
fn unknown_expectation(#[secret] s: u8) {}

#[contract(allow(jump, within = "f", reason = "r"))]
fn unknown_kind(#[secret] s: u8) {}

#[contract(allow(branch, within = "f"))]
fn no_reason(#[secret] s: u8) {}

#[contract(allow(branch, within = "f", under = "g", reason = "r"))]
fn two_scopes(#[secret] s: u8) {}

#[contract]
#[contract("constant-time")]
fn one_name_twice(#[secret] s: u8) {}

#[contract(max_bits = 1)]
fn option_of_the_other_attribute(#[secret] s: u8) {}

#[cache_bound(observer = "misses")]
fn no_bound(#[secret] s: u8) {}

#[cache_bound(max_bits = -1)]
fn negative_bound(#[secret] s: u8) {}

#[cache_bound(max_bits = 1, observer = "miss")]
fn unknown_observer(#[secret] s: u8) {}

#[subject(opt_levels = [3])]
fn subject_with_options(#[secret] s: u8) {}

fn main() {}
