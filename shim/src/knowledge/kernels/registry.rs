//! The host pointers and handles that stand for kernels.
//!
//! Keys belong to an owner (a registered fatbin, a module or a library) and are forgotten with it. The
//! registry survives `fork`, so it is used only with the fork lock held.

use std::ffi::c_char;
use std::sync::Arc;

use super::image::Image;
use crate::knowledge::driver::Context;
use crate::sys::fork::with_fork_lock;
use crate::sys::{Leaked, SharedMap, foreign, shared_map};

static REGISTRY: Leaked<Registry> = Leaked::none();

pub struct Registry {
    /// Host stubs and `cudaKernel_t`s, by the handle of their fatbin.
    pub runtime: Table,
    /// `CUfunction`s and `CUkernel`s, by their module or library.
    pub driver: Table,
    /// Registered images by their fatbin's address, so that both layers give one the same number.
    pub registered: SharedMap<usize, Arc<Image>>,
}

pub fn with_registry<R>(work: impl FnOnce(&Registry) -> R) -> R {
    let empty = || Registry { runtime: Table::new(), driver: Table::new(), registered: shared_map() };
    with_fork_lock(|| work(REGISTRY.get_or_init(empty)))
}

/// In a child that was forked while the registry was in use, and may be locked for ever.
pub fn abandon_registry() {
    REGISTRY.set(None);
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
    InObject(BorrowedName),
    Copied(Arc<str>),
    /// The handle came from a list, so the driver has the name.
    Unasked,
}

/// The address of a C string in the object that registered it, which unregisters before it is unloaded.
/// PyTorch registers megabytes of names, and launches few of them.
#[derive(Clone, PartialEq)]
pub struct BorrowedName(usize);

impl Symbol {
    /// # Safety
    /// `name` is null or a C string. If it lies beside `image`, it lasts as long as the image is registered.
    pub unsafe fn registered(name: *const c_char, image: &Image) -> Self {
        if image.is_beside(name as usize) {
            return Self::InObject(BorrowedName(name as usize));
        }
        // SAFETY: the caller's promise.
        Self::copied(unsafe { foreign::text(name) })
    }

    pub fn copied(name: Option<String>) -> Self {
        name.map_or(Self::Unasked, |name| Self::Copied(name.into()))
    }

    pub fn text(&self) -> Option<String> {
        match self {
            // SAFETY: the promise that `registered` was given.
            Self::InObject(name) => unsafe { foreign::text(name.0 as *const c_char) },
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

    /// The modules of `context` that hold an image, then the libraries; each with whether it is a library.
    pub fn owners_of(&self, image: &Arc<Image>, context: Context) -> Vec<(usize, bool)> {
        let owners = self
            .owners
            .iter()
            .filter(|owner| Arc::ptr_eq(&owner.image, image) && [0, context].contains(&owner.context));
        let mut owners = Vec::from_iter(owners.map(|owner| (*owner.key(), owner.context == 0)));
        owners.sort_by_key(|&(_, is_library)| is_library);
        owners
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

#[cfg(test)]
mod tests {
    use super::*;

    fn with_owner(handle: usize, context: Context, table: &Table) -> u32 {
        let image = Arc::new(Image::in_file("".as_ref()));
        table.add_owner(handle, image.clone(), context);
        image.module
    }

    fn module_of(table: &Table, key: usize) -> Option<u32> {
        table.function(key).map(|function| function.image.module)
    }

    #[test]
    fn a_stub_that_two_images_register_is_the_first_ones_until_that_goes() {
        let table = Table::new();
        let (first, second) = (with_owner(1, 0, &table), with_owner(2, 0, &table));
        table.add_stub(1, 100, |_| Symbol::Unasked);
        table.add_stub(2, 100, |_| Symbol::Unasked);
        assert_eq!(module_of(&table, 100), Some(first));
        table.remove_owner(1);
        assert_eq!(module_of(&table, 100), Some(second));
    }

    #[test]
    fn a_librarys_kernel_outlives_the_context_that_its_function_dies_with() {
        let table = Table::new();
        let library = with_owner(1, 0, &table);
        table.set_handle(1, 100, Symbol::copied(Some("saxpy".to_owned())));
        table.alias(100, 200, 7);
        assert_eq!(module_of(&table, 200), Some(library));
        table.remove_context(7);
        assert_eq!((module_of(&table, 100), module_of(&table, 200)), (Some(library), None));
    }

    #[test]
    fn a_handle_that_is_given_out_again_is_news() {
        let table = Table::new();
        with_owner(1, 0, &table);
        let name = |name: &str| Symbol::copied(Some(name.to_owned()));
        let news = ["a", "a", "b"].map(|symbol| table.set_handle(1, 100, name(symbol)));
        assert_eq!(news, [false, false, true]);
    }
}
