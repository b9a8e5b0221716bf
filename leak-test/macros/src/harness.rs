//! Generates an annotated function's harness, its record, and a test for each attribute.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

use crate::compilation::{features, origin, private};
use crate::function::{Annotated, Input};
use crate::options::{array, json, object};

pub fn generate(annotated: &Annotated) -> TokenStream {
    let Annotated { function, checks, ignore, inputs } = annotated;
    let (private, ident) = (private(), &function.name);
    let name = ident.unraw().to_string();

    let prologue = (!function.is_const()).then(|| quote!(#private::distinct!(#name);));
    let item = function.generate(prologue.unwrap_or_default());
    let record = object([
        ("function", json(&name)),
        ("ignored", ignore.as_ref().map_or("null".into(), |(_, reason)| json(reason))),
        ("features", array(features().into_iter().map(json))),
        ("checks", array(checks.iter().map(|check| check.json()))),
    ]);

    let local = |name: String| Ident::new(&name, Span::mixed_site());
    let slots: Vec<_> = (0..inputs.len()).map(|index| local(format!("__slot{index}"))).collect();
    let call = local("__call".into());
    let declarations = inputs.iter().map(declaration);
    let holes = inputs.iter().map(|_| quote!(_));
    let arguments = inputs.iter().zip(&slots).map(|(input, slot)| match &input.borrow {
        Some(borrow) => quote!(#borrow *#slot.place()),
        None => quote!(#slot.place().read()),
    });
    let tests = tests(annotated, &name);
    quote! {
        #item
        const _: () = {
            extern "C" fn __leak_harness() {
                #private::prepare();
                #(let #slots = #declarations;)*
                let #call: unsafe fn(#(#holes),*) -> _ = #ident;
                // SAFETY: only the engine calls this, and it writes each argument at `start`.
                unsafe {
                    let #call = #private::start(#call);
                    ::core::hint::black_box(&::core::mem::ManuallyDrop::new(#call(#(#arguments),*)));
                }
            }
            #private::record!(__leak_harness, #record);
        };
        #tests
    }
}

fn declaration(Input { name, marks, ty, .. }: &Input) -> TokenStream {
    let (private, generated) = (private(), marks.generate(ty));
    match &marks.length {
        Some(length) => {
            let lengths = length.bounds(quote!(usize));
            quote!(#private::slice::<#ty>(#name, #generated, #lengths))
        }
        None => quote!(#private::slot::<#ty>(#name, #generated)),
    }
}

/// `FUNCTION__CHECK`, for each attribute. A module named after the function would hide a crate of
/// that name, as in `fn base64`.
fn tests(annotated: &Annotated, function: &str) -> TokenStream {
    let (private, origin) = (private(), origin());
    let ignore = match &annotated.ignore {
        Some((attribute, _)) => quote!(#attribute),
        None => quote! {
            #[cfg_attr(
                not(all(target_arch = "x86_64", target_os = "linux", not(miri))),
                ignore = "code checks need x86-64 Linux"
            )]
        },
    };
    let mut taken = Vec::new();
    let tests = annotated.checks.iter().enumerate().map(|(index, check)| {
        let mut name = check.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if taken.contains(&name) {
            name = format!("{name}_{index}");
        }
        let test = format_ident!("{function}__{name}");
        taken.push(name);
        quote! {
            #[::core::prelude::v1::test]
            #ignore
            fn #test() {
                let function = ::core::concat!(::core::module_path!(), "::", #function);
                #private::test(#origin, function, #index);
            }
        }
    });
    tests.collect()
}
