//! What the compiler that runs these macros was told. Its command line is the one place where a
//! macro can learn the crate's features, and the name under which the user depends on `leak-test`.

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

static ARGUMENTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    // Cargo moves a long command line into an `@file`.
    let expand = |argument: String| match argument.strip_prefix('@').map(fs::read_to_string) {
        Some(Ok(text)) => text.lines().map(String::from).collect(),
        _ => vec![argument],
    };
    arguments.flat_map(expand).collect()
});

fn values(flag: &'static str) -> impl Iterator<Item = &'static str> {
    ARGUMENTS.array_windows().filter(move |[name, _]| name == flag).map(|[_, value]| value.as_str())
}

/// The crate's active features, sorted.
pub fn features() -> Vec<&'static str> {
    let mut features: Vec<_> =
        values("--cfg").filter_map(|cfg| cfg.strip_circumfix("feature=\"", '"')).collect();
    features.sort_unstable();
    features
}

/// The path of `leak-test`, whose tokens have this span.
pub fn runtime(span: Span) -> TokenStream {
    let name = values("--extern").find_map(|library| {
        let (name, path) = library.split_once('=')?;
        let file = Path::new(path).file_stem()?.to_str()?;
        (file.split('-').next() == Some("libleak_test")).then(|| name.rsplit(':').next())?
    });
    let name = Ident::new(name.unwrap_or("leak_test"), span);
    quote::quote_spanned!(span=> ::#name)
}

/// The path of what generated code calls.
pub fn private() -> TokenStream {
    let runtime = runtime(Span::call_site());
    quote!(#runtime::__private)
}

/// A reference to the `Origin` of the crate.
pub fn origin() -> TokenStream {
    let private = private();
    let features = features().join(",");
    // Cargo sets the first for binaries and examples, and the second for tests and benchmarks.
    let target = match ["CARGO_BIN_NAME", "CARGO_TARGET_TMPDIR"].map(env::var_os) {
        [Some(_), _] => "bin",
        [_, Some(_)] => "test",
        _ => "lib",
    };
    let krate = values("--crate-name").next().unwrap_or_default();
    quote! {
        &#private::Origin {
            manifest: ::core::option_env!("CARGO_MANIFEST_PATH"),
            krate: #krate,
            target: #target,
            features: #features,
        }
    }
}
