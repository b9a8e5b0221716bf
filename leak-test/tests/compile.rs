//! A misuse is a compile error at the user's token. `TRYBUILD=overwrite` accepts new messages.

#[test]
fn misuse_is_refused_and_the_rest_compiles() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/fail/*.rs");
    cases.pass("tests/pass/*.rs");
}
