//! The procedural macros of `leak-test`. Use them through that crate.

mod assertion;
mod compilation;
mod derive;
mod function;
mod harness;
mod marks;
mod options;

use proc_macro::TokenStream;

use crate::options::Kind;

/// Checks a function against a leakage contract, `"constant-time"` unless one is named.
///
/// ```text
/// #[leak_test::contract(
///     "ct-cond",
///     opt_levels = [3, "z"],
///     cpus = ["x86-64", "native"],
///     allow(branch, within = "aead::*::decrypt", reason = "the tag verdict is public"),
///     expect = "leak",
/// )]
/// fn lookup(#[secret] key: [u8; 32], #[public(0..16)] i: usize, #[secret(len = 0..=64)] text: &[u8]) {}
/// ```
///
/// The tool chooses the arguments. One without `#[secret]` is public. The result is kept alive,
/// and is not revealed. Attributes stack, and each is one test.
#[proc_macro_attribute]
pub fn contract(options: TokenStream, item: TokenStream) -> TokenStream {
    function::defer("contract", options.into(), item.into()).into()
}

/// Bounds the bits that a cache observer can learn from a function's secrets.
///
/// `max_bits` is required. `observer` (`"line-trace"`), `cache` (`"64:64:8:lru"`), `accesses`
/// (`"all"`) and `layout` (`"any-offset"`) say what is observed. `opt_levels`, `cpus`, `allow` and
/// `expect` are those of [`macro@contract`].
#[proc_macro_attribute]
pub fn cache_bound(options: TokenStream, item: TokenStream) -> TokenStream {
    function::defer("cache_bound", options.into(), item.into()).into()
}

/// Gives a function a harness and no test, for [`assert_contract!`], [`assert_leak!`] and [`measure!`].
#[proc_macro_attribute]
pub fn subject(options: TokenStream, item: TokenStream) -> TokenStream {
    function::defer("subject", options.into(), item.into()).into()
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn finish(attributes: TokenStream, item: TokenStream) -> TokenStream {
    let annotated = function::Annotated::parse(attributes.into(), item.clone().into());
    match annotated {
        Ok(annotated) => harness::generate(&annotated).into(),
        Err(error) => function::with_error(item.into(), error).into(),
    }
}

/// Lets the tool choose values of a struct, or of an enum without fields.
///
/// A field can have `#[secret]` or `#[public]`, with a range, which overrides the argument's.
#[proc_macro_derive(Input, attributes(secret, public))]
pub fn input(item: TokenStream) -> TokenStream {
    expand(syn::parse(item).and_then(derive::input))
}

/// Panics unless an annotated function keeps a contract: `assert_contract!(sbox, "pc-seq")`.
/// It takes the options of [`macro@contract`].
#[proc_macro]
pub fn assert_contract(input: TokenStream) -> TokenStream {
    expand(assertion::assert(Kind::Contract, input.into()))
}

/// Panics unless an annotated function's cache leak is within a bound:
/// `assert_leak!(sbox, max_bits = 2.4)`. It takes the options of [`macro@cache_bound`].
#[proc_macro]
pub fn assert_leak(input: TokenStream) -> TokenStream {
    expand(assertion::assert(Kind::Cache, input.into()))
}

/// Bounds an annotated function's cache leak: `measure!(sbox, observer = "misses").upper_bits()`.
/// It takes the options of [`macro@cache_bound`] but `max_bits` and `expect`.
///
/// Where checks are skipped, it returns from the test.
#[proc_macro]
pub fn measure(input: TokenStream) -> TokenStream {
    expand(assertion::measure(input.into()))
}

fn expand(result: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    result.unwrap_or_else(syn::Error::into_compile_error).into()
}
