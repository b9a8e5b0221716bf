use leak_test::contract;

#[contract]
fn both(#[secret] #[public] s: u8) {}

#[contract]
fn slice_without_length(#[secret] s: &[u8]) {}

#[contract]
fn endless_length(#[secret(len = 1..)] s: &[u8]) {}

#[contract]
fn length_of_an_array(#[secret(len = 4)] s: [u8; 4]) {}

#[contract]
fn unknown_key(#[secret(size = 4)] s: &[u8]) {}

#[contract]
fn two_ranges(#[secret(0..4, 8..12)] s: u8) {}

fn main() {}
