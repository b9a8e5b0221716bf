//! An annotated function, parsed and validated.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{
    Attribute, Error, Expr, ExprLit, Generics, Ident, Lit, Result, Token, Type, Visibility,
    parenthesized,
};

use crate::compilation::private;
use crate::marks::{Marks, is_mark};
use crate::options::{self, Check, Kind, separator};

pub struct Annotated {
    pub function: Function,
    pub checks: Vec<Check>,
    /// The `#[ignore]` attribute, with its reason.
    pub ignore: Option<(Attribute, String)>,
    pub inputs: Vec<Input>,
}

/// The parts of a function item. Its body is left as tokens.
pub struct Function {
    pub attributes: Vec<Attribute>,
    visibility: Visibility,
    /// `const`, `extern "C"` and the like, then `fn`.
    qualifiers: Vec<TokenTree>,
    pub name: Ident,
    generics: Generics,
    parameters: Vec<Parameter>,
    /// The return type and any `where` clause.
    tail: Vec<TokenTree>,
    body: Group,
}

struct Parameter {
    attributes: Vec<Attribute>,
    pattern: TokenStream,
    ty: Type,
}

/// An argument that the tool chooses.
pub struct Input {
    pub name: String,
    pub marks: Marks,
    /// The type of the value, or of the slice's elements.
    pub ty: Type,
    /// `&` or `&mut`, if it is passed by reference.
    pub borrow: Option<TokenStream>,
}

/// Hands an attribute's options to `finish`, which is put after all other attributes. So stacked
/// attributes make one harness, under whatever names they were imported.
pub fn defer(kind: &str, options: TokenStream, item: TokenStream) -> TokenStream {
    let split = |input: ParseStream| Ok((Attribute::parse_outer(input)?, input.parse()?));
    let (mut attributes, rest): (_, TokenStream) = match split.parse2(item.clone()) {
        Ok(parts) => parts,
        Err(error) => return error.into_compile_error(),
    };
    // It would expand before `finish`, and complain of the arguments.
    if let Some(test) = attributes.iter().find(|attribute| attribute.path().is_ident("test")) {
        let message = "remove `#[test]`: each of leak-test's attributes is a test";
        return with_error(item, Error::new_spanned(test, message));
    }
    let is_finish = |attribute: &mut Attribute| {
        let segments = attribute.path().segments.iter().skip(1);
        segments.map(|segment| &segment.ident).eq(["__private", "finish"].iter())
    };
    let earlier = attributes.pop_if(is_finish);
    let earlier = earlier.and_then(|finish| Some(finish.meta.require_list().ok()?.tokens.clone()));
    let (private, kind) = (private(), Ident::new(kind, Span::call_site()));
    quote!(#(#attributes)* #[#private::finish(#earlier #kind(#options))] #rest)
}

/// The error, and the function without our marks, so that no other error follows from it.
pub fn with_error(item: TokenStream, error: Error) -> TokenStream {
    let error = error.into_compile_error();
    match Function::parse.parse2(item) {
        Ok(function) => {
            let function = function.generate(TokenStream::new());
            quote!(#error #[allow(unused)] #function)
        }
        Err(_) => error,
    }
}

impl Annotated {
    pub fn parse(attributes: TokenStream, item: TokenStream) -> Result<Self> {
        let mut function = Function::parse.parse2(item)?;
        function.validate()?;
        let checks = checks.parse2(attributes)?;
        let is_ignore = |attribute: &mut Attribute| attribute.path().is_ident("ignore");
        let ignore = function.attributes.extract_if(.., is_ignore).last().map(|attribute| {
            let reason = match attribute.meta.require_name_value().map(|pair| &pair.value) {
                Ok(Expr::Lit(ExprLit { lit: Lit::Str(reason), .. })) => reason.value(),
                _ => String::new(),
            };
            (attribute, reason)
        });
        let parameters = function.parameters.iter().enumerate();
        let inputs = parameters.map(|(index, p)| p.input(index)).collect::<Result<_>>()?;
        Ok(Self { function, checks, ignore, inputs })
    }
}

/// `contract(...) cache_bound(...) subject()`, as `defer` wrote them.
fn checks(input: ParseStream) -> Result<Vec<Check>> {
    let mut checks: Vec<Check> = Vec::new();
    let mut bounds = Vec::new();
    while !input.is_empty() {
        let attribute: Ident = input.parse()?;
        let (span, tokens) = (attribute.span(), input.parse::<Group>()?.stream());
        if attribute == "contract" {
            let check = options::parse(Kind::Contract, span, tokens)?;
            let variants = check.variants();
            let mut namesakes = checks.iter().filter(|other| other.name == check.name);
            if namesakes.any(|other| other.variants().iter().any(|v| variants.contains(v))) {
                let name = &check.name;
                let message = format!(
                    "two checks of this function are named `{name}`; \
                     list their opt-levels and CPUs in one attribute"
                );
                return Err(Error::new(check.span, message));
            }
            checks.push(check);
        } else if attribute == "cache_bound" {
            let mut check = options::parse(Kind::Cache, span, tokens)?;
            check.record_max_bits()?;
            bounds.push(check.name.clone());
            if let count @ 2.. = bounds.iter().filter(|name| **name == check.name).count() {
                check.name = format!("{}-{count}", check.name);
            }
            checks.push(check);
        } else if !tokens.is_empty() {
            let message = "`#[subject]` takes no options; give them to the assertion";
            return Err(Error::new_spanned(tokens, message));
        }
    }
    Ok(checks)
}

impl Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let (attributes, visibility) = (Attribute::parse_outer(input)?, input.parse()?);
        let not_one =
            || Error::new(Span::call_site(), "this attribute goes on a function with a body");
        let mut qualifiers = Vec::new();
        while !input.peek(Token![fn]) {
            qualifiers.push(input.parse().map_err(|_| not_one())?);
        }
        qualifiers.push(input.parse()?);
        let (name, generics) = (input.parse().map_err(|_| not_one())?, input.parse()?);
        let content;
        parenthesized!(content in input);
        let mut parameters = Vec::new();
        while !content.is_empty() {
            parameters.push(Parameter::parse(&content)?);
            separator(&content)?;
        }
        let mut tail = Vec::from_iter(input.parse::<TokenStream>()?);
        let Some(TokenTree::Group(body)) = tail.pop() else { return Err(not_one()) };
        Ok(Self { attributes, visibility, qualifiers, name, generics, parameters, tail, body })
    }

    fn qualifier(&self, word: &str) -> Option<&TokenTree> {
        self.qualifiers.iter().find(|token| matches!(token, TokenTree::Ident(name) if name == word))
    }

    pub fn is_const(&self) -> bool {
        self.qualifier("const").is_some()
    }

    fn validate(&self) -> Result<()> {
        for word in ["async", "unsafe", "extern"] {
            if let Some(token) = self.qualifier(word) {
                let message = format!("an annotated function cannot be `{word}`; call it from one");
                return Err(Error::new(token.span(), message));
            }
        }
        if self.generics.params.len() > self.generics.lifetimes().count() {
            let message = "an annotated function cannot be generic; call it from one that is not";
            return Err(Error::new_spanned(&self.generics, message));
        }
        for attribute in &self.attributes {
            let name = attribute.path().segments.last().map(|last| last.ident.to_string());
            let message = match name.as_deref() {
                Some("should_panic") => "for a check that must leak, use `expect = \"leak\"`",
                Some("track_caller") => "an annotated function cannot have `#[track_caller]`",
                _ => continue,
            };
            return Err(Error::new_spanned(attribute, message));
        }
        Ok(())
    }

    /// The function as it is compiled, with `prologue` before its body.
    pub fn generate(&self, prologue: TokenStream) -> TokenStream {
        let Self { visibility, qualifiers, name, generics, tail, .. } = self;
        let ours =
            |a: &&Attribute| ["inline", "test", "ignore"].iter().any(|n| a.path().is_ident(n));
        let attributes = self.attributes.iter().filter(|attribute| !ours(attribute));
        let parameters = self.parameters.iter().map(|Parameter { attributes, pattern, ty }| {
            let attributes = attributes.iter().filter(|attribute| !is_mark(attribute));
            quote!(#(#attributes)* #pattern: #ty)
        });
        // A body that a `macro_rules!` passed as `$body:block` is wrapped in an invisible group.
        let mut braces = self.body.clone();
        while braces.delimiter() == proc_macro2::Delimiter::None
            && let Some(TokenTree::Group(inner)) = braces.stream().into_iter().next()
        {
            braces = inner;
        }
        let split = |input: ParseStream| Ok((Attribute::parse_inner(input)?, input.parse()?));
        let (inner, statements) =
            split.parse2(braces.stream()).unwrap_or_else(|_| (Vec::new(), braces.stream()));
        let mut body = Group::new(braces.delimiter(), quote!(#(#inner)* #prologue #statements));
        body.set_span(braces.span());
        quote! {
            #(#attributes)*
            #[inline(never)]
            #visibility #(#qualifiers)* #name #generics (#(#parameters),*) #(#tail)* #body
        }
    }
}

impl Parameter {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = Attribute::parse_outer(input)?;
        let mut pattern = TokenStream::new();
        loop {
            if input.peek(Token![self]) {
                return Err(
                    input.error("an annotated function cannot be a method; call it from one")
                );
            } else if let Some(colons) = input.parse::<Option<Token![::]>>()? {
                colons.to_tokens(&mut pattern);
            } else if input.parse::<Option<Token![:]>>()?.is_some() {
                return Ok(Self { attributes, pattern, ty: input.parse()? });
            } else {
                pattern.extend([input.parse::<TokenTree>()?]);
            }
        }
    }

    fn input(&self, index: usize) -> Result<Input> {
        if let Some(cfg) = self.attributes.iter().find(|a| a.path().is_ident("cfg")) {
            return Err(Error::new_spanned(
                cfg,
                "put `#[cfg]` on the function, not on an argument",
            ));
        }
        let marks = Marks::find(&self.attributes)?.unwrap_or(Marks::PUBLIC);
        let binding = |input: ParseStream| {
            input.parse::<Option<Token![mut]>>()?;
            input.parse::<Ident>()
        };
        let name = match binding.parse2(self.pattern.clone()) {
            Ok(name) => name.unraw().to_string(),
            Err(_) => format!("arg{index}"),
        };
        let (ty, borrow) = match bare(&self.ty) {
            Type::Reference(to) => {
                let mutability = to.mutability;
                (bare(&to.elem), Some(quote!(&#mutability)))
            }
            ty => (ty, None),
        };
        let ty = match (ty, &marks.length) {
            (Type::Slice(_), Some(length)) if length.is_unbounded() => {
                return Err(Error::new(
                    length.span,
                    "`len` needs an end, as every length is tried",
                ));
            }
            (Type::Slice(slice), Some(_)) => &slice.elem,
            (Type::Slice(_), None) => {
                let message = "a slice needs its lengths, as in `#[secret(len = 0..=64)]` \
                               or `#[public(len = 16)]`";
                return Err(Error::new_spanned(&self.ty, message));
            }
            (_, Some(length)) => {
                return Err(Error::new(length.span, "`len` goes on a slice, such as `&[u8]`"));
            }
            (Type::ImplTrait(_), None) => {
                return Err(Error::new_spanned(ty, "an annotated function cannot be generic"));
            }
            (ty, None) => ty,
        };
        Ok(Input { name, marks, ty: ty.clone(), borrow })
    }
}

/// A type without the parentheses, or the invisible group of a `macro_rules!`, around it.
fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}
