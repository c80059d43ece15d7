//! Demangles a kernel's symbol within fixed bounds, and finds its parameters.

use std::fmt;
use std::ops::Range;

use cpp_demangle::{DemangleNodeType, DemangleOptions, DemangleWrite, ParseOptions, Symbol};

use super::stable::portable_symbol;
use super::syntax::Outline;

const MAX_SYMBOL_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 256 << 10;
/// PyTorch and CUTLASS need under 100 of each. A level of parsing can take 5 KiB of stack, and
/// everything has to fit in 1 MiB.
const MAX_PARSE_DEPTH: u32 = 150;
const MAX_PRINT_DEPTH: u32 = 256;

/// A demangled function.
pub(super) struct Signature {
    pub text: String,
    /// The parameters' types; `None` if they could not be told apart for certain.
    pub params: Option<Vec<String>>,
    name: Range<usize>,
}

impl Signature {
    /// The qualified name with its template arguments, without return type or parameters.
    pub fn name(&self) -> &str {
        &self.text[self.name.clone()]
    }
}

/// `None` if the symbol is not mangled, or is past the limits.
pub(super) fn signature(symbol: &str) -> Option<Signature> {
    let Printed { mut text, substituted, .. } = print(symbol)?;
    let Some((name, list)) = name_and_list(&text) else {
        return Some(Signature { name: 0..text.len(), params: None, text });
    };
    let params = parameters(&text, list.clone(), &substituted, symbol);
    if let Some(params) = &params {
        text.replace_range(list, &params.join(", "));
    }
    (text.len() <= MAX_NAME_BYTES).then_some(Signature { text, params, name })
}

fn print(symbol: &str) -> Option<Printed> {
    if symbol.len() > MAX_SYMBOL_BYTES {
        return None;
    }
    // The demangler also takes bare types, and would turn a kernel named `f` into `float`.
    let symbol = Some(portable_symbol(symbol)).filter(|symbol| symbol.starts_with("_Z"))?;
    let options = ParseOptions::default().recursion_limit(MAX_PARSE_DEPTH);
    let parsed = Symbol::new_with_options(symbol.as_bytes(), &options).ok()?;
    let mut printed = Printed::default();
    let options = DemangleOptions::new().recursion_limit(MAX_PRINT_DEPTH);
    parsed.structured_demangle(&mut printed, &options).ok()?;
    Some(printed)
}

/// The demangler's output, with the places where it filled in a template parameter.
#[derive(Default)]
struct Printed {
    text: String,
    /// The outermost filled-in template parameters, in order.
    substituted: Vec<Range<usize>>,
    depth: usize,
    /// The depth and offset at which the template parameter being printed began.
    open: Option<(usize, usize)>,
}

impl DemangleWrite for Printed {
    fn push_demangle_node(&mut self, node: DemangleNodeType) {
        self.depth += 1;
        if node == DemangleNodeType::TemplateParam {
            self.open.get_or_insert((self.depth, self.text.len()));
        }
    }

    fn pop_demangle_node(&mut self) {
        if let Some((_, start)) = self.open.take_if(|(depth, _)| *depth == self.depth) {
            self.substituted.push(start..self.text.len());
        }
        self.depth = self.depth.saturating_sub(1);
    }

    fn write_string(&mut self, text: &str) -> fmt::Result {
        if self.text.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.text.push_str(text);
        Ok(())
    }
}

/// The extents of a function's name and of what its parentheses enclose.
fn name_and_list(text: &str) -> Option<(Range<usize>, Range<usize>)> {
    let outline = Outline::of(text)?;
    let open = outline.top.strip_suffix(')')?.rfind('(')?;
    // A space ends the return type, unless it leads to the `const` of an enclosing method.
    let start = outline.top[..open]
        .rmatch_indices(' ')
        .map(|(space, _)| space + 1)
        .find(|&start| !text[start..].starts_with("const::"))
        .unwrap_or(0);
    Some((start..open, open + 1..text.len() - 1))
}

/// Splits the parameter list `text[list]`, expanding packs.
///
/// The demangler prints `Ts*...` as `int, float*`: the pattern is applied once, to the whole
/// pack. Taken at face value that would make a pointer a number.
fn parameters(text: &str, list: Range<usize>, substituted: &[Range<usize>], symbol: &str) -> Option<Vec<String>> {
    let mut outline = Outline::of(&text[list.clone()])?;
    let substituted: Vec<_> = substituted
        .iter()
        .filter(|span| span.start >= list.start && span.end <= list.end)
        .map(|span| span.start - list.start..span.end - list.start)
        .collect();
    for span in &substituted {
        let blank = "_".repeat(span.len());
        outline.top.replace_range(span.clone(), &blank);
    }

    let mut params = Vec::new();
    let mut bytes = 0;
    for param in outline.spans(",") {
        let first = substituted.partition_point(|span| span.start < param.start);
        let leading = substituted.get(first).filter(|s| s.start == param.start);
        let split = leading.map_or(param.end, |span| span.end.min(param.end));
        let types = Outline::of(&outline.text[param.start..split])?.split(",");
        let pattern = &outline.text[split..param.end];
        // A function or array type swallows the pattern's `*`, and its neighbours lose theirs.
        let swallows = |name: &&str| name.ends_with([')', ']']);
        if types.len() > 1 && symbol.contains("DpP") && types.iter().any(swallows) {
            return None;
        }
        for name in types {
            bytes += name.len() + pattern.len();
            if bytes > MAX_NAME_BYTES {
                return None;
            }
            params.push(format!("{name}{pattern}"));
        }
    }
    Some(params)
}
