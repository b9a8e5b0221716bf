#![allow(unused_variables)]

use leak_test::contract;

#[contract]
fn no_input(#[secret] s: Vec<u8>) {}

#[contract]
fn range_of_a_bool(#[secret(0..2)] s: bool) {}

#[contract]
fn slice_of_tuples(#[secret(len = 2)] s: &[(u8, u8)]) {}

fn main() {}
