//! Cuts long names down to what tells them apart.
//!
//! A name is parsed into a tree without namespaces, which is pruned a step at a time, the least
//! telling parts first, until it fits.

use std::fmt;

use super::syntax::{Outline, unqualified};

/// The most characters in a kernel's short name, not counting its tag.
const KERNEL_WIDTH: usize = 76;
const TYPE_WIDTH: usize = 32;
/// Template arguments nested deeper than this could never fit.
const MAX_DEPTH: usize = 6;
const ANONYMOUS: &str = "(anonymous namespace)::";

/// Types that carry data to a kernel in PyTorch, CUB and Thrust, and say nothing of what it does.
const PLUMBING: [&str; 13] = [
    "array",
    "Array",
    "OffsetCalculator",
    "TrivialOffsetCalculator",
    "LoadWithCast",
    "LoadWithoutCast",
    "StoreWithCast",
    "StoreWithoutCast",
    "TensorListMetadata",
    "TensorListScalarListMetadata",
    "policy_hub",
    "NullType",
    "use_default",
];
/// Parts of the names of PyTorch's adapters, which only wrap the operation of interest.
const ADAPTERS: [&str; 6] =
    ["Functor", "ReduceOp", "func_wrapper_t", "gpu_kernel_impl", "gpu_index_kernel", "_and_transform"];
const NUMBER_TYPES: [&str; 16] = [
    "bool",
    "char",
    "short",
    "int",
    "long",
    "long long",
    "float",
    "double",
    "complex",
    "Half",
    "BFloat16",
    "half_t",
    "bfloat16_t",
    "__half",
    "__nv_bfloat16",
    "void",
];

/// The short form of a demangled kernel name that has no return type or parameters.
pub(super) fn kernel(name: &str, tag: &str) -> String {
    let name = name.replace(ANONYMOUS, "");
    if fits(&name, KERNEL_WIDTH) {
        return name;
    }
    format!("{}#{tag}", shorten(&name, KERNEL_WIDTH))
}

/// The short form of a name that is not C++.
pub(super) fn plain(name: &str, tag: &str) -> String {
    if fits(name, KERNEL_WIDTH) {
        return name.to_owned();
    }
    // In cuBLAS and cuDNN the operation, types and tile come first, and these make room for them.
    let name = name.replace("_implicit_gemm", "").replace("_tilesize", "_");
    format!("{}#{tag}", clip(&name, KERNEL_WIDTH))
}

/// The short form of a parameter's type.
pub(super) fn type_name(name: &str) -> String {
    let name = name.replace(ANONYMOUS, "");
    if fits(&name, TYPE_WIDTH) && !name.contains("{lambda(") {
        return name;
    }
    let pointee = name.trim_end_matches(['*', '&']);
    let stars = clip(&name[pointee.len()..], 3);
    shorten(pointee, TYPE_WIDTH - stars.chars().count()) + &stars
}

fn fits(text: &str, width: usize) -> bool {
    text.chars().nth(width).is_none()
}

fn clip(text: &str, width: usize) -> String {
    if fits(text, width) {
        return text.to_owned();
    }
    text.chars().take(width - 1).chain(['…']).collect()
}

fn shorten(name: &str, width: usize) -> String {
    const STEPS: [fn(&mut Node); 8] = [
        Node::merge_repeats,
        Node::unwrap_adapters,
        Node::keep_first_constant,
        |node| node.flatten_below(2),
        Node::keep_first_inner_args,
        |node| node.prune(&Node::is_constant),
        Node::unwrap_traits,
        |node| node.flatten_below(1),
    ];
    let mut node = Node::parse(name, MAX_DEPTH);
    node.prune(&|arg| PLUMBING.contains(&arg.name.as_str()));
    let mut steps = STEPS.iter();
    loop {
        let text = node.to_string();
        if fits(&text, width) {
            return text;
        }
        match steps.next() {
            Some(step) => step(&mut node),
            None if node.args.len() > 1 => node.args.truncate((node.args.len() - 1).min(width)),
            None => return clip(&text, width),
        }
    }
}

/// A name without its namespaces.
#[derive(Clone, PartialEq)]
struct Node {
    name: String,
    /// Template arguments. A lambda goes by the function around it; if that is no template, these
    /// are the lambda's parameter types, which is where PyTorch's dtype shows.
    args: Vec<Node>,
    /// Whether `args` are a lambda's parameter types.
    lambda_params: bool,
    /// `::λ`, `*`, or the member of a template.
    suffix: String,
}

impl Node {
    fn leaf(name: &str) -> Node {
        Node { name: name.to_owned(), args: Vec::new(), lambda_params: false, suffix: String::new() }
    }

    fn parse(text: &str, depth: usize) -> Node {
        Node::try_parse(text, depth).unwrap_or_else(|| Node::leaf(text))
    }

    fn try_parse(text: &str, depth: usize) -> Option<Node> {
        let text = unqualified(text);
        let pointee = unqualified(text.trim_end_matches(['*', '&', ' ']));
        let outline = Outline::of(pointee)?;
        if pointee.starts_with(['(', '&']) {
            return Node::parse_value(&outline, depth);
        }

        let scopes = outline.split("::").into_iter().map(Outline::of);
        let scopes: Vec<_> = scopes.collect::<Option<_>>()?;
        let last = scopes.last()?;
        let lambda = last.text.strip_prefix("{lambda");
        let telling = telling_scope(&scopes, lambda.is_some());
        let mut args = telling.inside('<');
        let lambda_params = lambda.is_some() && args.is_none();
        let mut suffix = String::new();
        if let Some(signature) = lambda {
            args = args.or_else(|| Outline::of(signature.strip_suffix('}')?)?.inside('('));
            suffix += "::λ";
        } else if !std::ptr::eq(telling, last) {
            suffix = format!("::{}", identifier(last));
        }
        if text.ends_with('*') {
            suffix.push('*');
        }
        let args = match args {
            Some(args) if depth > 0 => Outline::of(args)?.split(","),
            _ => Vec::new(),
        };
        Some(Node {
            name: identifier(telling).to_owned(),
            args: args.iter().map(|a| Node::parse(a, depth - 1)).collect(),
            lambda_params,
            suffix,
        })
    }

    /// `(Mode)2` is `2`, and `&void f<int>(int)` is `f<int>`.
    fn parse_value(outline: &Outline, depth: usize) -> Option<Node> {
        let inner = match outline.text.strip_prefix('&') {
            Some(address) => address,
            None => match &outline.text[outline.top.find(')')? + 1..] {
                "" => outline.inside('(')?,
                value => return Some(Node::leaf(value)),
            },
        };
        Node::try_parse(inner, depth.checked_sub(1)?)
    }

    fn is_constant(&self) -> bool {
        let number = |first: char| first.is_ascii_digit() || first == '-';
        self.name.starts_with(number) || self.name == "true" || self.name == "false"
    }

    fn is_operation(&self) -> bool {
        let name = self.name.trim_start_matches("unsigned ");
        !self.is_constant() && !NUMBER_TYPES.contains(&name.trim_start_matches("signed "))
    }

    fn prune(&mut self, unwanted: &dyn Fn(&Node) -> bool) {
        self.args.retain(|arg| !unwanted(arg));
        self.args.iter_mut().for_each(|arg| arg.prune(unwanted));
    }

    /// `F<float, float, float>` becomes `F<float>`.
    fn merge_repeats(&mut self) {
        self.args.iter_mut().for_each(Node::merge_repeats);
        self.args.dedup_by(|a, b| a == b && !a.is_constant());
    }

    /// `BinaryFunctor<float, MulFunctor<float>>` becomes `MulFunctor<float>`.
    fn unwrap_adapters(&mut self) {
        for arg in &mut self.args {
            arg.unwrap_adapters();
            if ADAPTERS.iter().any(|adapter| arg.name.contains(adapter))
                && let Some(operation) = arg.args.iter().rfind(|inner| inner.is_operation())
            {
                *arg = operation.clone();
            }
        }
    }

    /// A leading number is usually the size that a kernel was built for.
    fn keep_first_constant(&mut self) {
        let first = self.args.first().filter(|arg| arg.is_constant()).cloned();
        self.prune(&Node::is_constant);
        self.args.splice(..0, first);
    }

    /// `Flash_kernel_traits<half_t>` becomes `half_t`.
    fn unwrap_traits(&mut self) {
        for arg in &mut self.args {
            if arg.name.ends_with("_traits") && !arg.args.is_empty() {
                *arg = arg.args.remove(0);
            }
        }
    }

    fn keep_first_inner_args(&mut self) {
        self.args.iter_mut().for_each(|arg| arg.args.truncate(1));
    }

    /// Drops the arguments nested more than `depth` deep.
    fn flatten_below(&mut self, depth: usize) {
        match depth.checked_sub(1) {
            Some(depth) => self.args.iter_mut().for_each(|a| a.flatten_below(depth)),
            None => self.args.clear(),
        }
    }
}

/// The part of a qualified name to keep: for a lambda the function or functor that holds it, for
/// a template's member the template, and otherwise the last.
fn telling_scope<'a, 'b>(scopes: &'a [Outline<'b>], is_lambda: bool) -> &'a Outline<'b> {
    let position = if is_lambda {
        let function = scopes.iter().position(|s| s.top.contains(['(', '{']));
        function.map(|at| {
            // `main` is written without parentheses, so the first found may be a lambda.
            let text = scopes[at].text;
            let nameless = text.starts_with("operator()") || text.starts_with('{');
            at.saturating_sub(usize::from(nameless))
        })
    } else {
        scopes.iter().rposition(|scope| scope.top.contains('<'))
    };
    &scopes[position.unwrap_or(scopes.len() - 1)]
}

/// A scope's own name, without arguments or, for a function, its return type.
fn identifier<'a>(scope: &Outline<'a>) -> &'a str {
    let end = scope.top.find(['<', '(']).unwrap_or(scope.top.len());
    match scope.top[..end].rfind(' ') {
        Some(space) if scope.top.contains('(') && space + 1 == end => scope.text,
        Some(space) if scope.top.contains('(') => &scope.text[space + 1..end],
        _ => &scope.text[..end],
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Node { name, suffix, .. } = self;
        let args: Vec<_> = self.args.iter().map(Node::to_string).collect();
        match args.join(", ") {
            args if args.is_empty() => write!(f, "{name}{suffix}"),
            args if self.lambda_params => write!(f, "{name}{suffix}({args})"),
            args => write!(f, "{name}<{args}>{suffix}"),
        }
    }
}
