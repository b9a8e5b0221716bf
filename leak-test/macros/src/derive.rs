//! `#[derive(Input)]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Result, parse_quote};

use crate::compilation::{private, runtime};
use crate::marks::Marks;

pub fn input(mut item: DeriveInput) -> Result<TokenStream> {
    let (runtime, name) = (runtime(Span::call_site()), &item.ident);
    let mut evaluation = None;
    let body = match &item.data {
        Data::Struct(data) => fields(&data.fields)?,
        Data::Enum(data) => {
            // Gaps are refused where the enum is defined, and not where it is first used.
            evaluation = item
                .generics
                .params
                .is_empty()
                .then(|| quote!(const _: () = { <#name as #runtime::Input>::RUN; };));
            variants(data)?
        }
        Data::Union(data) => {
            return Err(Error::new(data.union_token.span, "a union cannot be an input"));
        }
    };
    for parameter in item.generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(#runtime::Input));
    }
    let (parameters, arguments, bounds) = item.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters #runtime::Input for #name #arguments #bounds { #body }
        #evaluation
    })
}

fn fields(fields: &Fields) -> Result<TokenStream> {
    let private = private();
    let mut declarations = TokenStream::new();
    for (field, member) in fields.iter().zip(fields.members()) {
        let marks = match Marks::find(&field.attrs)? {
            Some(Marks { length: Some(length), .. }) => {
                return Err(Error::new(length.span, "`len` goes on a slice argument"));
            }
            Some(marks) => marks.generate(&field.ty),
            None => quote!(__marks),
        };
        let suffix = format!(".{}", member.to_token_stream().to_string().trim_start_matches("r#"));
        let (ty, offset) = (&field.ty, quote!(::core::mem::offset_of!(Self, #member)));
        declarations
            .extend(quote!(#private::field::<#ty>(__place, #offset, __name, #suffix, #marks);));
    }
    Ok(quote! {
        fn declare(__place: *mut u8, __name: &mut #private::String, __marks: #private::Marks) {
            #declarations
        }
    })
}

fn variants(data: &DataEnum) -> Result<TokenStream> {
    if data.variants.is_empty() {
        return Err(Error::new(data.enum_token.span, "an enum without variants has no values"));
    }
    if let Some(variant) = data.variants.iter().find(|v| !matches!(v.fields, Fields::Unit)) {
        let message =
            "an enum that is an input cannot have fields; build it in the function's body";
        return Err(Error::new_spanned(&variant.fields, message));
    }
    let (private, names) = (private(), data.variants.iter().map(|variant| &variant.ident));
    Ok(quote! {
        const RUN: ::core::option::Option<#private::Run> =
            #private::Run::discriminants(::core::mem::size_of::<Self>(), &[#(Self::#names as i128),*]);
    })
}
