// A range that wrapped around would check too few values.
#![allow(overflowing_literals)]

#[leak_test::contract]
fn too_wide(#[secret(0..=300)] _s: u8) {}

fn main() {}
