//! Which kernel a host pointer or handle stands for.
//!
//! A kernel is an image and a symbol, never a name alone. Keys belong to an owner (a registered
//! fatbin, a module or a library) and are forgotten with it. The registry survives `fork`, so it is
//! used only inside the fork gate.

mod image;
mod resolve;

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub use image::Image;
pub use resolve::{Known, Resolver, Subject};

use crate::cuda::Context;
use crate::sys::memory::Pointer;
use crate::{SharedMap, fork, shared_map};

static REGISTRY: AtomicPtr<Registry> = AtomicPtr::new(null_mut());

pub struct Registry {
    /// Host stubs and `cudaKernel_t`s, by the handle of their fatbin.
    pub runtime: Table,
    /// `CUfunction`s and `CUkernel`s, by their module or library.
    pub driver: Table,
    /// Registered images by their fatbin's address, so that both layers give one the same number.
    pub registered: SharedMap<usize, Arc<Image>>,
}

pub fn with<R>(work: impl FnOnce(&Registry) -> R) -> R {
    fork::gated(|| {
        if REGISTRY.load(Acquire).is_null() {
            let fresh = Registry { runtime: Table::new(), driver: Table::new(), registered: shared_map() };
            // The loser of a race leaks three empty maps.
            let _ = REGISTRY.compare_exchange(null_mut(), Box::into_raw(Box::new(fresh)), AcqRel, Acquire);
        }
        // SAFETY: it is a leaked registry, and becomes null only in a child that has no other thread.
        work(unsafe { &*REGISTRY.load(Acquire) })
    })
}

/// In a child that was forked while the registry was in use, and may be locked for ever.
pub fn abandon() {
    REGISTRY.store(null_mut(), Release);
}

#[derive(Clone)]
pub struct Function {
    pub image: Arc<Image>,
    pub symbol: Symbol,
    pub host_fn: Option<u64>,
    owner: usize,
    /// The context that the handle dies with; 0 for none.
    context: Context,
}

#[derive(Clone, PartialEq)]
pub enum Symbol {
    /// In the object that registered it, which unregisters before it is unloaded. PyTorch registers
    /// megabytes of names, and launches few of them.
    InObject(Pointer),
    Copied(Arc<str>),
    /// The handle came from a list, so the driver has the name.
    Unasked,
}

impl Symbol {
    pub fn text(&self) -> Option<String> {
        match self {
            Self::InObject(name) => name.text(),
            Self::Copied(name) => Some(name.to_string()),
            Self::Unasked => None,
        }
    }
}

struct Owner {
    image: Arc<Image>,
    /// The context that it dies with; 0 for none.
    context: Context,
    keys: Vec<usize>,
    /// The modules that were got from a library.
    children: Vec<usize>,
}

pub struct Table {
    /// A template's stub can be registered by several images; the first is the one in force.
    functions: SharedMap<usize, Vec<Function>>,
    owners: SharedMap<usize, Owner>,
}

impl Table {
    fn new() -> Self {
        Self { functions: shared_map(), owners: shared_map() }
    }

    pub fn function(&self, key: usize) -> Option<Function> {
        self.functions.get(&key)?.first().cloned()
    }

    /// The `CUkernel`s of that name, each with its library.
    pub fn kernels_named(&self, symbol: &str) -> Vec<(usize, usize)> {
        let is_named = |function: &&Function| {
            function.context == 0 && matches!(&function.symbol, Symbol::Copied(name) if **name == *symbol)
        };
        let named =
            self.functions.iter().filter_map(|entry| Some((*entry.key(), entry.first().filter(is_named)?.owner)));
        named.collect()
    }

    pub fn image(&self, owner: usize) -> Option<Arc<Image>> {
        self.owners.get(&owner).map(|owner| owner.image.clone())
    }

    /// Returns whether the handle had been another's, whose end was not seen.
    pub fn add_owner(&self, handle: usize, image: Arc<Image>, context: Context) -> bool {
        let was_in_use = self.remove_owner(handle).is_some();
        self.owners.insert(handle, Owner { image, context, keys: Vec::new(), children: Vec::new() });
        was_in_use
    }

    /// Makes `module` a view of `library`. Asking again gives the same handle, and changes nothing.
    pub fn add_child(&self, library: usize, module: usize, context: Context) -> bool {
        let Some(image) = self.image(library) else {
            return false;
        };
        if self.image(module).is_some_and(|known| Arc::ptr_eq(&known, &image)) {
            return false;
        }
        self.owners.entry(library).and_modify(|owner| owner.children.push(module));
        self.add_owner(module, image, context)
    }

    /// Adds a stub behind any others at its address.
    pub fn add_stub(&self, owner: usize, stub: usize, symbol: impl FnOnce(&Image) -> Symbol) {
        let Some(mut known) = self.owners.get_mut(&owner) else {
            return;
        };
        known.keys.push(stub);
        let function = Function {
            symbol: symbol(&known.image),
            image: known.image.clone(),
            host_fn: Some(stub as u64),
            owner,
            context: 0,
        };
        drop(known);
        self.functions.entry(stub).or_insert_with(|| Vec::with_capacity(1)).push(function);
    }

    /// Returns whether the handle had stood for something else, as do the methods below.
    pub fn set_handle(&self, owner: usize, handle: usize, symbol: Symbol) -> bool {
        let known = self.owners.get(&owner).map(|known| (known.image.clone(), known.context));
        match known {
            Some((image, context)) => self.set(handle, Function { image, symbol, host_fn: None, owner, context }),
            None => self.functions.remove(&handle).is_some(),
        }
    }

    /// Makes `handle` stand for what `key` does, for as long as `context` lives if that is not 0.
    pub fn alias(&self, key: usize, handle: usize, context: Context) -> bool {
        match self.function(key) {
            Some(function) => self.set(handle, Function { context, ..function }),
            None => self.functions.remove(&handle).is_some(),
        }
    }

    fn set(&self, handle: usize, function: Function) -> bool {
        let previous = self.function(handle);
        let is_same = |known: &Function| {
            Arc::ptr_eq(&known.image, &function.image)
                && (known.symbol == function.symbol || function.symbol == Symbol::Unasked)
        };
        if previous.as_ref().is_some_and(is_same) {
            return false;
        }
        self.owners.entry(function.owner).and_modify(|owner| owner.keys.push(handle));
        self.functions.insert(handle, vec![function]);
        previous.is_some()
    }

    pub fn remove_owner(&self, handle: usize) -> Option<Arc<Image>> {
        let (_, owner) = self.owners.remove(&handle)?;
        for key in owner.keys {
            self.functions.remove_if_mut(&key, |_, functions| {
                functions.retain(|function| function.owner != handle);
                functions.is_empty()
            });
        }
        for child in owner.children {
            // The handle may be another's by now, if the child's context has gone.
            if self.image(child).is_some_and(|image| Arc::ptr_eq(&image, &owner.image)) {
                self.remove_owner(child);
            }
        }
        Some(owner.image)
    }

    pub fn remove_context(&self, context: Context) {
        self.functions.retain(|_, functions| functions.iter().all(|function| function.context != context));
        let doomed: Vec<usize> =
            self.owners.iter().filter(|owner| owner.context == context).map(|owner| *owner.key()).collect();
        for owner in doomed {
            self.remove_owner(owner);
        }
    }
}
