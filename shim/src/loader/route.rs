//! Finds the function that a caller of one of our exports would have reached without the shim.

use std::ffi::CString;
use std::ops::Range;

use super::symbols::Definition;
use super::{lookup, objects};

/// One of the shim's exports.
#[derive(Clone, Copy)]
pub struct Export {
    /// Small, and different for each.
    pub number: usize,
    pub name: &'static str,
}

/// One thread's answers, by export and by the object that called.
#[derive(Default)]
pub struct Routes {
    by_export: Vec<Vec<Route>>,
}

struct Route {
    callers: Range<usize>,
    /// `None` where the call came through code that does not import the name, as after a tail call.
    real: Option<usize>,
}

impl Routes {
    pub fn clear(&mut self) {
        self.by_export.iter_mut().for_each(Vec::clear);
    }

    /// The span of callers that share `caller`'s answer, and that answer, if it is remembered.
    pub fn remembered(&self, export: Export, caller: usize) -> Option<(&Range<usize>, usize)> {
        self.route(export, caller).and_then(|route| Some((&route.callers, route.real?)))
    }

    fn route(&self, export: Export, caller: usize) -> Option<&Route> {
        self.by_export.get(export.number)?.iter().find(|route| route.callers.contains(&caller))
    }

    /// `caller` is the return address. `subject` is an address in the image that the call is about,
    /// if there is one, and decides where the caller cannot.
    pub fn find(&mut self, export: Export, caller: usize, subject: usize) -> Option<usize> {
        let by_caller = self.find_for(export, caller).or_else(|| self.find_for(export, subject));
        by_caller.or_else(|| {
            let name = CString::new(export.name).ok()?;
            let providers = providers(export);
            let global = providers.first().and_then(|_| lookup::after_shim(&name));
            global
                .filter(|&found| providers.iter().any(|p| p.address == found))
                .or(providers.first().map(|p| p.address))
        })
    }

    /// The same with nothing remembered, for a signal handler that may have interrupted `malloc`. It allocates only
    /// if several libraries define the function.
    pub fn find_unaided(export: Export, caller: usize, subject: usize) -> Option<usize> {
        let (mut count, mut first) = (0, None);
        for_each_definition(export, |definition| {
            count += 1;
            first.get_or_insert((definition.address, definition.is_indirect));
        });
        if count > 1 { Self::default().find(export, caller, subject) } else { first.map(resolved) }
    }

    fn find_for(&mut self, export: Export, address: usize) -> Option<usize> {
        if let Some(route) = self.route(export, address) {
            return route.real;
        }
        let providers = providers(export);
        let caller = objects::at(address, |object| {
            // A C++ library also calls its own functions through the loader.
            let import = object.symbols().filter(|_| providers.len() > 1).and_then(|symbols| {
                symbols.import(export.name).or_else(|| Some(symbols.definition(export.name)?.version))
            });
            (object.span(), object.name().to_owned(), import.map(|version| version.map(ToOwned::to_owned)))
        });
        let real = match (&providers[..], &caller) {
            // The library may still be loaded later, so this is not remembered.
            ([], _) => return None,
            ([only], _) => Some(only.address),
            (_, Some((_, name, Some(version)))) => choose(export, providers, name, version.as_ref()),
            _ => None,
        };
        let callers = caller.map_or(address..address + 1, |(span, ..)| span);
        self.by_export.resize_with(self.by_export.len().max(export.number + 1), Vec::new);
        self.by_export[export.number].push(Route { callers, real });
        real
    }
}

struct Provider {
    address: usize,
    version: Option<CString>,
}

/// Visits the definitions behind the shim, in load order.
fn for_each_definition(export: Export, mut visit: impl FnMut(Definition<'_>)) {
    // A definition ahead of us, in the executable or an earlier preload, is what called us.
    let mut is_behind = false;
    objects::find_map(|object| {
        let definition = object.symbols()?.definition(export.name)?;
        if object.is_shim() {
            is_behind = true;
        } else if is_behind {
            visit(definition);
        }
        None::<()>
    });
}

fn providers(export: Export) -> Vec<Provider> {
    let mut found = Vec::new();
    for_each_definition(export, |it| found.push(((it.address, it.is_indirect), it.version.map(ToOwned::to_owned))));
    found.into_iter().map(|(symbol, version)| Provider { address: resolved(symbol), version }).collect()
}

fn resolved((address, is_indirect): (usize, bool)) -> usize {
    if !is_indirect {
        return address;
    }
    // SAFETY: the symbol's type says that it is a function that returns the real one's address.
    unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(address)() }
}

/// Does as the loader would: skips other versions, then searches the global scope, then the caller's
/// own dependencies.
fn choose(export: Export, mut providers: Vec<Provider>, caller: &CString, version: Option<&CString>) -> Option<usize> {
    providers
        .retain(|provider| version.is_none() || provider.version.is_none() || provider.version.as_ref() == version);
    if let [only] = &providers[..] {
        return Some(only.address);
    }
    let name = CString::new(export.name).ok()?;
    let fits = |found: &usize| providers.iter().any(|provider| provider.address == *found);
    let search = |scope| {
        let plain = lookup::look_up(scope, &name, None).filter(fits);
        plain.or_else(|| lookup::look_up(scope, &name, Some(version?)).filter(fits))
    };
    let found = search(libc::RTLD_NEXT).or_else(|| lookup::in_dependencies_of(caller, search));
    lookup::clear_error();
    found.or(providers.first().map(|provider| provider.address))
}
