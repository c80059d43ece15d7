//! PTX: GPU assembly text, which the driver compiles at load.

mod lexer;
mod params;

use std::collections::HashMap;

use memchr::{memchr, memmem};

use crate::Error;
use crate::arch::{Arch, ComputeCapability, Form, Reach};
use crate::calls::{CallGraph, Callee, Target};
use crate::kernel::{Budget, Depth, Kernel, KernelInfo, Needs, Param};
use lexer::{Lexer, damaged, is_word_byte};
use params::{Class, Declared};

/// The architecture that a text's `.target` names.
pub fn arch(text: &[u8]) -> Result<Arch, Error> {
    let mut lexer = Lexer::new(text);
    if !lexer.eat(".version") {
        return Err(Error::NotAnImage);
    }
    // The version and `.target`'s options are all that can come first.
    let target = lexer.take(16).find_map(|token| {
        let token = str::from_utf8(token).ok()?;
        let name = token.strip_prefix("sm_");
        let name = name.or_else(|| token.strip_prefix("compute_"))?;
        let reach = match name.as_bytes().last()? {
            b'a' => Reach::Exact,
            b'f' => Reach::Family,
            _ => Reach::Usual,
        };
        Some(Arch { form: Form::Ptx, number: name.trim_end_matches(['a', 'f']).parse().ok()?, reach })
    });
    target.ok_or_else(|| damaged("it has no .target"))
}

/// Adds the kernels that `text` defines to `kernels`, up to any damage.
pub fn read(
    text: &[u8],
    arch: Arch,
    depth: Depth,
    budget: &mut Budget,
    kernels: &mut Vec<Kernel>,
) -> Result<(), Error> {
    let text = &text[..memchr(0, text).unwrap_or(text.len())];
    let outcome = read_entries(text, arch, budget, kernels);
    if depth == Depth::Code {
        let reachable = if mentions_target(text) { call_graph(text) } else { CallGraph::new() }.solve();
        for Kernel { symbol, info, .. } in kernels {
            reachable.describe(symbol.as_bytes(), info);
        }
    }
    outcome
}

/// `kernel` as the driver would lay it out when compiling it for `device`.
pub fn for_device(kernel: &Kernel, device: ComputeCapability) -> KernelInfo {
    let mut info = kernel.info.clone();
    info.params = info.params.and_then(|params| {
        let declared = std::iter::zip(params, &kernel.alignments);
        let declared =
            declared.map(|(Param { size, .. }, &alignment)| Declared { size, alignment, class: Class::Other });
        params::lay_out(&declared.collect::<Vec<_>>(), device.number())
    });
    info
}

/// Gives a cubin's kernels the types of their parameters, from the PTX that it was made of.
pub fn give_types(text: &[u8], arch: Arch, budget: &mut Budget, kernels: &mut [Kernel]) {
    let mut declared = Vec::new();
    let _ = read_entries(text, arch, budget, &mut declared);
    let mut types: HashMap<String, _> = declared.into_iter().map(|it| (it.symbol, it.info.param_types)).collect();
    for Kernel { symbol, info, .. } in kernels {
        let fits = |types: &Vec<_>| info.params.as_ref().is_ok_and(|params| params.len() == types.len());
        info.param_types = types.remove(symbol).filter(fits).unwrap_or_default();
    }
}

/// Of any kernel in the text.
pub fn needs(text: &[u8]) -> Needs {
    let (mut needs, mut depth, mut is_variable) = (Needs::default(), 0_usize, false);
    for token in Lexer::new(&text[..memchr(0, text).unwrap_or(text.len())]) {
        match token {
            b"{" | b"(" => depth += 1,
            b"}" | b")" => depth = depth.saturating_sub(1),
            b".global" | b".const" if depth == 0 => is_variable = true,
            b".callprototype" | b".calltargets" => needs.function_pointers = true,
            [b'.' | b'0'..=b'9', ..] => {}
            name if std::mem::take(&mut is_variable) => {
                needs.variables.push(String::from_utf8_lossy(name).into_owned())
            }
            word => needs.textures |= matches!(word, b"tex" | b"tld4" | b"suld" | b"sust"),
        }
    }
    needs
}

fn read_entries(text: &[u8], arch: Arch, budget: &mut Budget, kernels: &mut Vec<Kernel>) -> Result<(), Error> {
    let mut lexer = Lexer::new(text);
    if !lexer.eat(".version") {
        return Err(damaged("it does not start with .version"));
    }
    let entry = memmem::Finder::new(".entry");
    let mut last_body = None;
    while lexer.skip_past(&entry) {
        let name = lexer.next().filter(|name| is_word_byte(name[0]));
        let name = name.ok_or_else(|| damaged("an .entry has no name"))?;
        let mut kernel = Kernel::new(name, arch, budget)?;
        if lexer.eat("(") {
            kernel.info.params = params::read(&mut lexer).and_then(|declared| {
                kernel.alignments = declared.iter().map(|param| param.alignment).collect();
                if kernel.is_unmangled() {
                    kernel.info.param_types = params::c_types(&declared);
                }
                params::lay_out(&declared, arch.number)
            });
            budget.spend(
                kernel.alignments.len() * (size_of::<Param>() + size_of::<u32>())
                    + size_of_val(&kernel.info.param_types[..]),
            )?;
        }
        if read_directives(&mut lexer, &mut kernel.info)? {
            kernels.push(kernel);
            last_body = Some(lexer.clone());
        }
    }
    match last_body.is_none_or(body_is_closed) {
        true => Ok(()),
        false => Err(Error::Truncated("PTX")),
    }
}

/// Reads what lies between a kernel's parameters and its body. False if it is only declared.
fn read_directives(lexer: &mut Lexer, info: &mut KernelInfo) -> Result<bool, Error> {
    loop {
        match lexer.next().ok_or(Error::Truncated("PTX"))? {
            b"{" => return Ok(true),
            b";" => return Ok(false),
            b".pragma" => _ = lexer.find(|token| token == b";"),
            b".maxntid" | b".reqntid" => {
                info.max_threads = lexer.number();
                while lexer.eat(",") {
                    let sides = info.max_threads.zip(lexer.number());
                    info.max_threads = sides.and_then(|(count, side)| count.checked_mul(side));
                }
            }
            _ => {}
        }
    }
}

fn body_is_closed(mut body: Lexer) -> bool {
    let mut depth = 1_usize;
    body.any(|token| {
        depth = depth + usize::from(token == b"{") - usize::from(token == b"}");
        depth == 0
    })
}

/// A quick test that spares most texts the call graph.
fn mentions_target(text: &[u8]) -> bool {
    let mut names = ["LaunchDevice", "cudaGraphLaunch", "__assertfail", ".extern .func"].iter();
    names.any(|name| memmem::find(text, name.as_bytes()).is_some())
}

/// Takes every `.func` for a possible target of calls through pointers.
fn call_graph(text: &[u8]) -> CallGraph<&[u8]> {
    let mut graph = CallGraph::new();
    let mut lexer = Lexer::new(text);
    let mut current: &[u8] = &[];
    let mut previous: &[u8] = &[];
    while let Some(token) = lexer.next() {
        let is_extern = std::mem::replace(&mut previous, token) == b".extern";
        match token {
            b".entry" => current = function_name(&mut lexer),
            b".func" => {
                current = function_name(&mut lexer);
                // A target that is merely declared has not had its address taken.
                match Target::of(current, !is_extern) {
                    Some(target) => graph.add_target(current, target),
                    None => graph.add_pointee(current),
                }
            }
            b"call" => match function_name(&mut lexer) {
                [b'%', ..] => graph.add_call(current, Callee::Pointer),
                callee => graph.add_call(current, Callee::Function(callee)),
            },
            _ => {}
        }
    }
    graph
}

/// The name in a declaration or a call, which follows any modifiers and the bracketed result.
fn function_name<'a>(lexer: &mut Lexer<'a>) -> &'a [u8] {
    let mut depth = 0;
    let name = lexer.find(|token| {
        depth += isize::from(token == b"(") - isize::from(token == b")");
        depth <= 0 && is_word_byte(token[0])
    });
    name.unwrap_or_default()
}
