//! Side-channel checks. `cargo leak test` runs them, and so does `cargo test`.

/// The tool chooses the arguments, and fails the check if a secret steers a branch, an address or
/// a division. Call your own code here. To see a failure, make the loop `break` once `difference`
/// is not zero.
#[leak_test::contract]
fn compare(#[secret] tag: [u8; 16], guess: [u8; 16]) -> u8 {
    let mut difference = 0;
    for (a, b) in tag.iter().zip(&guess) {
        difference |= a ^ b;
    }
    difference
}
