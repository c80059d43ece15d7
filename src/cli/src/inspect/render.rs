//! Kernels as text and as JSON Lines.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, RwLock};

use cudatrace_image::names::{ArgType, Filter, Names};
use cudatrace_image::{Arch, Kernel, KernelInfo, Module, Param, Table};
use cudatrace_trace::text::Escaped;
use serde::Serialize;

/// Remembered descriptions are dropped once they take about this much.
const MAX_CACHE_BYTES: usize = 64 << 20;

/// Where in the file a module is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    number: usize,
    member: Option<&'a [u8]>,
}

impl<'a> Place<'a> {
    pub fn of(number: usize, module: &Module<'a>) -> Self {
        let member = module.member;
        Place { number, member }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "module {}", self.number)?;
        match self.member {
            Some(member) => write!(f, " in {}", String::from_utf8_lossy(member)),
            None => Ok(()),
        }
    }
}

/// The part of a kernel's output that its symbol and layout decide.
struct Description {
    params: Option<Vec<Param>>,
    /// What goes before and after the part that differs between architectures; `None` if the
    /// filter rejects the kernel.
    text: Option<(String, String)>,
}

/// A library repeats each kernel for every architecture, and demangling is the costly part.
#[derive(Default)]
struct Cache {
    by_symbol: HashMap<String, Arc<Description>>,
    bytes: usize,
}

impl Cache {
    fn insert(&mut self, symbol: &str, description: Arc<Description>) {
        if self.bytes > MAX_CACHE_BYTES {
            *self = Cache::default();
        }
        let Description { params, text } = &*description;
        self.bytes += size_of::<(String, Description)>() + symbol.len();
        self.bytes += params.as_deref().map_or(0, size_of_val);
        self.bytes += text.as_ref().map_or(0, |(a, b)| a.len() + b.len());
        self.by_symbol.insert(symbol.to_owned(), description);
    }
}

pub struct Renderer {
    json: bool,
    filter: Option<Filter>,
    cache: RwLock<Cache>,
}

impl Renderer {
    pub fn new(json: bool, filter: Option<Filter>) -> Self {
        Renderer { json, filter, cache: RwLock::default() }
    }

    /// Does the slow part of [`Renderer::write`] ahead of it, on any thread.
    pub fn prepare(&self, table: &Table) {
        for kernel in &table.kernels {
            self.describe(kernel);
        }
    }

    /// Writes the kernels that pass the filter, and returns how many did.
    pub fn write(&self, out: &mut impl Write, place: Place, table: &Table) -> io::Result<usize> {
        let mut listed = 0;
        for kernel in &table.kernels {
            let description = self.describe(kernel);
            let Some((before, after)) = &description.text else {
                continue;
            };
            if !self.json && listed == 0 {
                write_heading(out, place, kernel.info.arch)?;
            }
            out.write_all(before.as_bytes())?;
            match self.json {
                true => write_json_build(out, place, &kernel.info)?,
                false => write_text_build(out, &kernel.info)?,
            }
            out.write_all(after.as_bytes())?;
            listed += 1;
        }
        Ok(listed)
    }

    fn describe(&self, kernel: &Kernel) -> Arc<Description> {
        let (symbol, params) = (&kernel.symbol, kernel.info.params.as_deref().ok());
        if let Ok(cache) = self.cache.read()
            && let Some(known) = cache.by_symbol.get(symbol)
            && known.params.as_deref() == params
        {
            return Arc::clone(known);
        }
        let names = Names::of(symbol);
        let text = match &self.filter {
            Some(filter) if !filter.matches(symbol, &names) => None,
            _ if self.json => Some(json_parts(symbol, &names, params)),
            _ => Some(text_parts(symbol, &names, params)),
        };
        let params = params.map(<[Param]>::to_vec);
        let description = Arc::new(Description { params, text });
        if let Ok(mut cache) = self.cache.write() {
            cache.insert(symbol, Arc::clone(&description));
        }
        description
    }
}

fn typed(names: &Names, params: &[Param]) -> Vec<(Param, Option<ArgType>)> {
    let sizes: Vec<_> = params.iter().map(|param| param.size).collect();
    std::iter::zip(params.iter().copied(), names.arg_types(&sizes)).collect()
}

fn write_heading(out: &mut impl Write, place: Place, arch: Arch) -> io::Result<()> {
    writeln!(out, "{}, {arch}", Escaped(&place.to_string()))
}

fn text_parts(symbol: &str, names: &Names, params: Option<&[Param]>) -> (String, String) {
    let arg = |(Param { size, .. }, known): (Param, Option<ArgType>)| match known {
        Some(known) => format!("{}:{size}", known.short),
        None => format!("?:{size}"),
    };
    let args = params.map_or_else(
        || vec!["layout unknown".to_owned()],
        |params| typed(names, params).into_iter().map(arg).collect(),
    );
    let before = format!("  {}({})", Escaped(&names.short), Escaped(&args.join(", ")));
    let after = match symbol == names.short {
        true => "\n".to_owned(),
        false => format!("\n    {}\n", Escaped(symbol)),
    };
    (before, after)
}

fn write_text_build(out: &mut impl Write, info: &KernelInfo) -> io::Result<()> {
    let facts = [
        ("  registers=", info.registers),
        ("  shared=", info.static_shared_bytes),
        ("  max_threads=", info.max_threads),
    ];
    write_known(out, facts)
}

fn write_known<const N: usize>(out: &mut impl Write, facts: [(&str, Option<u32>); N]) -> io::Result<()> {
    for (label, value) in facts {
        if let Some(value) = value {
            write!(out, "{label}{value}")?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct JsonArg {
    size: u32,
    offset: u32,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_name: Option<String>,
}

fn json_parts(symbol: &str, names: &Names, params: Option<&[Param]>) -> (String, String) {
    let arg = |(Param { offset, size }, known): (Param, Option<ArgType>)| JsonArg {
        size,
        offset,
        type_name: known.map(|known| known.name),
    };
    let args: Option<Vec<_>> = params.map(|all| typed(names, all).into_iter().map(arg).collect());
    let (symbol, name, args) = (json(symbol), json(&names.full), json(args));
    let before = format!(r#"{{"symbol":{symbol},"name":{name}"#);
    (before, format!(",\"args\":{args}}}\n"))
}

fn json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("strings and numbers serialise")
}

fn write_json_build(out: &mut impl Write, place: Place, info: &KernelInfo) -> io::Result<()> {
    let (module, arch) = (place.number, info.arch);
    let from = match info.params {
        Ok(_) if arch.is_ptx() => r#""ptx""#,
        Ok(_) => r#""cubin""#,
        Err(_) => "null",
    };
    write!(out, r#","module":{module},"arch":"{arch}","args_from":{from}"#)?;
    let facts = [(r#","registers":"#, info.registers), (r#","static_shared_bytes":"#, info.static_shared_bytes)];
    write_known(out, facts)
}
