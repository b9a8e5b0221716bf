#[leak_test::contract]
fn empty(#[secret(4..4)] _s: u8) {}

fn main() {}
