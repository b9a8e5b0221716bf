//! `assert_contract!`, `assert_leak!` and `measure!`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Path, Result};

use crate::compilation::{origin, private};
use crate::options::{Check, Kind, separator};

fn parse(kind: Kind, tokens: TokenStream) -> Result<(Path, Check)> {
    let parser = |input: ParseStream| {
        let function = Path::parse_mod_style(input).map_err(|error| {
            Error::new(error.span(), "expected the name of an annotated function")
        })?;
        separator(input)?;
        Ok((function, Check::parse(kind, Span::call_site(), input)?))
    };
    parser.parse2(tokens)
}

pub fn assert(kind: Kind, tokens: TokenStream) -> Result<TokenStream> {
    let (function, check) = parse(kind, tokens)?;
    let (private, origin, json) = (private(), origin(), check.json());
    let max_bits = match kind {
        Kind::Cache => {
            let bits = check.required_max_bits()?;
            quote!(Some((#bits) as f64))
        }
        Kind::Contract => quote!(None),
    };
    Ok(quote!(#private::assert(#origin, &#function, #json, ::core::option::Option::#max_bits)))
}

pub fn measure(tokens: TokenStream) -> Result<TokenStream> {
    let (function, check) = parse(Kind::Cache, tokens)?;
    if let Some(bits) = &check.max_bits {
        return Err(Error::new_spanned(
            bits,
            "`measure!` takes no `max_bits`; `assert_leak!` does",
        ));
    }
    if let Some(expect) = &check.expect {
        return Err(Error::new(
            expect.span(),
            "`measure!` takes no `expect`; assert on its result",
        ));
    }
    let (private, origin, json) = (private(), origin(), check.json());
    Ok(quote! {
        (match #private::measure(#origin, &#function, #json) {
            ::core::option::Option::Some(leak) => leak,
            ::core::option::Option::None => return #private::skip(),
        })
    })
}
