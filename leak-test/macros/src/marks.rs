//! `#[secret]` and `#[public]`, with their ranges and lengths.

use proc_macro2::{Literal, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Ident, LitInt, Meta, Result, Token, Type};

use crate::compilation::private;
use crate::options::separator;

pub struct Marks {
    secret: bool,
    range: Option<Range>,
    pub length: Option<Range>,
}

/// `a..b`, `a..=b`, either with an end left out, or one value.
pub struct Range {
    pub span: Span,
    start: TokenStream,
    end: TokenStream,
    inclusive: bool,
}

pub fn is_mark(attribute: &Attribute) -> bool {
    attribute.path().is_ident("secret") || attribute.path().is_ident("public")
}

impl Marks {
    pub const PUBLIC: Self = Self { secret: false, range: None, length: None };

    /// The marks among an argument's or a field's attributes.
    pub fn find(attributes: &[Attribute]) -> Result<Option<Self>> {
        let mut marks = attributes.iter().filter(|attribute| is_mark(attribute));
        let Some(attribute) = marks.next() else { return Ok(None) };
        if let Some(second) = marks.next() {
            return Err(Error::new_spanned(second, "give only one `#[secret]` or `#[public]`"));
        }
        let mut marks = Self { secret: attribute.path().is_ident("secret"), ..Self::PUBLIC };
        if !matches!(attribute.meta, Meta::Path(_)) {
            attribute.parse_args_with(|input: ParseStream| marks.restrict(input))?;
        }
        Ok(Some(marks))
    }

    fn restrict(&mut self, input: ParseStream) -> Result<()> {
        while !input.is_empty() {
            let slot = if input.peek(Ident) && input.peek2(Token![=]) {
                let key: Ident = input.parse()?;
                if key != "len" {
                    return Err(Error::new(key.span(), "expected a range, or `len = RANGE`"));
                }
                input.parse::<Token![=]>()?;
                &mut self.length
            } else {
                &mut self.range
            };
            let range = Range::parse(input)?;
            if slot.is_some() {
                return Err(Error::new(range.span, "give only one range, and one `len`"));
            }
            *slot = Some(range);
            separator(input)?;
        }
        Ok(())
    }

    /// An expression for the runtime's `Marks`, on a value or on a slice's elements of this type.
    pub fn generate(&self, ty: &Type) -> TokenStream {
        let (private, secret) = (private(), self.secret);
        let range = self.range.as_ref().map_or(quote!(None), |range| {
            let bounds = range.bounds(quote!(<#ty as #private::Ranged>::Integer));
            quote!(Some({
                let (low, high) = #bounds;
                (low as u128, high as u128)
            }))
        });
        quote!(#private::Marks { secret: #secret, range: ::core::option::Option::#range })
    }
}

impl Range {
    fn parse(input: ParseStream) -> Result<Self> {
        let span = input.span();
        let operand = || {
            let mut tokens = TokenStream::new();
            while !input.is_empty() && !input.peek(Token![,]) && !input.peek(Token![..]) {
                tokens.extend([input.parse::<TokenTree>()?]);
            }
            Result::Ok(tokens)
        };
        let start = operand()?;
        if !input.peek(Token![..]) {
            if start.is_empty() {
                return Err(input.error("expected a range, such as `0..16`"));
            }
            return Ok(Self { span, end: start.clone(), start, inclusive: true });
        }
        let mut inclusive = input.parse::<Option<Token![..=]>>()?.is_some();
        if !inclusive {
            input.parse::<Token![..]>()?;
        }
        let mut end = operand()?;
        // So that `0..256` fits a `u8`.
        if !inclusive
            && let Ok(literal) = syn::parse2::<LitInt>(end.clone())
            && literal.suffix().is_empty()
            && let Ok(past @ 1..) = literal.base10_parse::<u128>()
        {
            let mut last = Literal::u128_unsuffixed(past - 1);
            last.set_span(literal.span());
            (end, inclusive) = (last.into_token_stream(), true);
        }
        Ok(Self { span, inclusive: inclusive || end.is_empty(), start, end })
    }

    pub fn is_unbounded(&self) -> bool {
        self.end.is_empty()
    }

    /// A constant expression for the least and the greatest value.
    pub fn bounds(&self, integer: TokenStream) -> TokenStream {
        let or = |tokens: &TokenStream, limit| match tokens.is_empty() {
            true => quote!(<#integer>::#limit),
            false => tokens.clone(),
        };
        let (start, end) = (or(&self.start, quote!(MIN)), or(&self.end, quote!(MAX)));
        let (order, last) = match self.inclusive {
            true => (quote!(<=), quote!(end)),
            false => (quote!(<), quote!(end - 1)),
        };
        let span = self.span.join(end.span()).unwrap_or(self.span);
        let empty = quote_spanned!(span=> ::core::panic!("this range is empty"));
        quote!(const {
            #[deny(overflowing_literals)]
            let (start, end): (#integer, #integer) = (#start, #end);
            if start #order end { (start, #last) } else { #empty }
        })
    }
}
