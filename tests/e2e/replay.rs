//! `cargo leak replay`.

use leak_e2e::Fixture;

const SOURCE: &str = "
#[cfg(test)]
#[leak_test::contract]
fn look(#[secret] s: u8) -> u8 {
    std::hint::black_box(&[1; 256])[usize::from(s)]
}
";

#[test]
fn a_witness_leaks_until_the_code_is_fixed() {
    let fixture = Fixture::package("replayed", SOURCE);
    let name = "replayed::look::constant-time";
    fixture.leak("test").exits(101).says(&format!("cargo leak replay {name}"));
    fixture.leak(&format!("replay {name}")).exits(101).says("src/lib.rs:5");
    fixture.leak("replay replayed::look --finding 1").exits(101);
    fixture.leak("replay replayed::look --finding 2").exits(2).says("there is no finding 2");
    fixture.leak("replay nothing-like-it").exits(2).says("no stored witness matches");

    fixture.edit("src/lib.rs", "[usize::from(s)]", "[0] ^ s");
    fixture.leak(&format!("replay {name}")).exits(0).says("no longer differ");
    fixture.edit("src/lib.rs", "fn look", "fn renamed");
    fixture.leak(&format!("replay {name}")).exits(2).says("no longer has the check");
}

#[test]
fn a_damaged_file_of_witnesses_is_refused() {
    let fixture = Fixture::scratch();
    for (text, cause) in [("{\"version\": 1, \"che", "truncated"), ("{\"version\": 9}", "newer")] {
        fixture.write("witness.json", text);
        fixture.leak("replay witness.json").exits(2).says(cause);
    }
}
