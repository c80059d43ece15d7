//! Finds the function that a caller of one of our exports would have reached without the shim.

use std::ffi::CString;
use std::ops::Range;

use super::{dlsym, objects};
use crate::hook::{Hook, HookId};

/// One thread's answers, by hook and by the object that called.
#[derive(Default)]
pub struct Routes {
    by_hook: Vec<Vec<Route>>,
}

struct Route {
    callers: Range<usize>,
    /// `None` where the call came through code that does not import the name, as after a tail call.
    real: Option<usize>,
}

impl Routes {
    pub fn clear(&mut self) {
        self.by_hook.iter_mut().for_each(Vec::clear);
    }

    /// The span of callers that share `caller`'s answer, and that answer, if it is remembered.
    pub fn remembered(&self, hook: HookId, caller: usize) -> Option<(&Range<usize>, usize)> {
        self.route(hook, caller).and_then(|route| Some((&route.callers, route.real?)))
    }

    fn route(&self, hook: HookId, caller: usize) -> Option<&Route> {
        self.by_hook.get(hook as usize)?.iter().find(|route| route.callers.contains(&caller))
    }

    /// `caller` is the return address. `subject` is an address in the image that the call is about,
    /// if there is one, and decides where the caller cannot.
    pub fn find(&mut self, hook: HookId, caller: usize, subject: usize) -> Option<usize> {
        let by_caller = self.find_for(hook, caller).or_else(|| self.find_for(hook, subject));
        by_caller.or_else(|| {
            let name = CString::new(hook.row().name).ok()?;
            let providers = providers(hook.row());
            let global = providers.first().and_then(|_| dlsym::after_shim(&name));
            global
                .filter(|&found| providers.iter().any(|p| p.address == found))
                .or(providers.first().map(|p| p.address))
        })
    }

    fn find_for(&mut self, hook: HookId, address: usize) -> Option<usize> {
        if let Some(route) = self.route(hook, address) {
            return route.real;
        }
        let providers = providers(hook.row());
        let caller = objects::at(address, |object| {
            let import = (providers.len() > 1).then(|| object.symbols()?.import(hook.row().name)).flatten();
            (object.span(), object.name().to_owned(), import.map(|version| version.map(ToOwned::to_owned)))
        });
        let real = match (&providers[..], &caller) {
            // The library may still be loaded later, so this is not remembered.
            ([], _) => return None,
            ([only], _) => Some(only.address),
            (_, Some((_, name, Some(version)))) => choose(hook.row(), providers, name, version.as_ref()),
            _ => None,
        };
        let callers = caller.map_or(address..address + 1, |(span, ..)| span);
        self.by_hook.resize_with(self.by_hook.len().max(hook as usize + 1), Vec::new);
        self.by_hook[hook as usize].push(Route { callers, real });
        real
    }
}

struct Provider {
    address: usize,
    version: Option<CString>,
}

/// The definitions behind the shim, in load order.
fn providers(hook: &Hook) -> Vec<Provider> {
    // A definition ahead of us, in the executable or an earlier preload, is what called us.
    let mut is_behind = false;
    let found = objects::collect(|object| {
        let definition = object.symbols()?.definition(hook.name)?;
        let is_shim = object.is_shim();
        is_behind |= is_shim;
        let provider = Provider { address: definition.address, version: definition.version.map(ToOwned::to_owned) };
        (is_behind && !is_shim).then_some((provider, definition.is_indirect))
    });
    let resolve = |(mut provider, is_indirect): (Provider, bool)| {
        if is_indirect {
            // SAFETY: the symbol's type says that it is a function that returns the real one's address.
            provider.address = unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(provider.address)() };
        }
        provider
    };
    found.into_iter().map(resolve).collect()
}

/// Does as the loader would: skips other versions, then searches the global scope, then the caller's
/// own dependencies.
fn choose(hook: &Hook, mut providers: Vec<Provider>, caller: &CString, version: Option<&CString>) -> Option<usize> {
    providers
        .retain(|provider| version.is_none() || provider.version.is_none() || provider.version.as_ref() == version);
    if let [only] = &providers[..] {
        return Some(only.address);
    }
    let name = CString::new(hook.name).ok()?;
    let fits = |found: &usize| providers.iter().any(|provider| provider.address == *found);
    let search = |scope| {
        let plain = dlsym::look_up(scope, &name, None).filter(fits);
        plain.or_else(|| dlsym::look_up(scope, &name, Some(version?)).filter(fits))
    };
    let found = search(libc::RTLD_NEXT).or_else(|| dlsym::in_dependencies_of(caller, search));
    dlsym::clear_error();
    found.or(providers.first().map(|provider| provider.address))
}
