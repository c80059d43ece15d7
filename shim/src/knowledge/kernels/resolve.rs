//! Works out what a kernel is, at its first launch, and puts it in the dictionary.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use cudatrace_image::abi::ask;
use cudatrace_image::{ComputeCapability, KernelInfo};
use cudatrace_trace::event::{ArgsFrom, Kernel, KernelFacts, Layout, LossKind, MAX_ARGUMENT_BYTES, Modes, Param};
use cudatrace_trace::names::Filter;
use cudatrace_trace::settings::ArgMode;

use super::image::Image;
use super::registry::with_registry;
use crate::knowledge::driver::{Driver, DriverSlot};
use crate::knowledge::libraries::Libraries;
use crate::output::{Definition, Lease, Trace};
use crate::sys::fork::with_fork_lock;
use crate::sys::guard::on_large_stack;
use crate::sys::{self, Attachments, Map};

/// A kernel that the trace knows.
#[derive(Debug)]
pub struct ResolvedKernel {
    /// Its number in the dictionary.
    pub id: u32,
    pub kernel: Arc<Kernel>,
    /// The kernel filter leaves it out.
    pub is_hidden: bool,
    /// Its layout is known, and the user wants the arguments' values.
    pub has_values: bool,
    pub symbol_hash: u64,
    pub attachments: Attachments,
    image: Weak<Image>,
    _lease: Option<Lease>,
}

impl ResolvedKernel {
    /// `None` if it is not known which image the kernel is in, or that has been unloaded.
    pub fn image(&self) -> Option<Arc<Image>> {
        self.image.upgrade()
    }
}

/// What a launch gave as its function.
#[derive(Clone, Copy, Debug)]
pub struct KernelQuery<'a> {
    pub key: usize,
    /// It is the driver's handle, so the driver can be asked about it. A host pointer would crash it.
    pub is_handle: bool,
    pub capability: Option<ComputeCapability>,
    /// The layout that the legacy calls gave.
    pub declared: Option<&'a [Param]>,
}

/// The ways in which one symbol of an image can be known differently.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Variant {
    symbol: Option<String>,
    host_fn: Option<u64>,
    capability: Option<ComputeCapability>,
    declared: Option<Vec<Param>>,
    /// Set only where the image gave no layout, and the driver could be asked for one.
    asked_driver: bool,
}

impl Variant {
    fn layout_from_call(&self) -> Option<Layout> {
        self.declared.clone().map(|params| Layout { from: ArgsFrom::Call, params })
    }
}

/// The kernels of one image that have been resolved. It is attached to the image.
#[derive(Default)]
struct ImageKernels {
    /// The process whose dictionary they are in.
    generation: u32,
    kernels: Map<Variant, Arc<ResolvedKernel>>,
}

pub struct Kernels {
    trace: &'static Trace,
    driver: &'static DriverSlot,
    libraries: &'static Libraries,
    filter: Option<Filter>,
    args: ArgMode,
    generation: u32,
    count: AtomicU32,
    /// Kernels of no known image, by all that is known of them.
    strays: Mutex<Map<KernelFacts, Arc<ResolvedKernel>>>,
}

impl Kernels {
    pub fn new(
        trace: &'static Trace,
        driver: &'static DriverSlot,
        libraries: &'static Libraries,
        modes: &Modes,
        generation: u32,
    ) -> Self {
        let (filter, args) = (modes.kernel.as_deref().and_then(Filter::parse), modes.args);
        Self { trace, driver, libraries, filter, args, generation, count: AtomicU32::new(0), strays: Mutex::default() }
    }

    pub fn resolve(&self, query: KernelQuery<'_>) -> Arc<ResolvedKernel> {
        let (function, is_handle) = with_registry(|registry| {
            let stub = (!query.is_handle).then(|| registry.runtime.function(query.key)).flatten();
            // The runtime takes the driver's kernel handles too.
            let handle = registry.driver.function(query.key);
            let is_handle = query.is_handle || stub.is_none() && handle.is_some();
            (stub.or(handle), is_handle)
        });
        let driver = self.driver.get().filter(|_| is_handle && query.key != 0);
        let symbol =
            function.as_ref().and_then(|function| function.symbol.text()).or_else(|| driver?.symbol(query.key));
        let image = function
            .as_ref()
            .map(|function| function.image.clone())
            .or_else(|| image_of(driver?, query.key, symbol.as_deref()));
        let ask_layout = || Some(Layout { from: ArgsFrom::Driver, params: driver?.params(query.key)? });
        let host_fn =
            if is_handle { None } else { function.map_or(Some(query.key as u64), |function| function.host_fn) };
        let declared = query.declared.map(<[Param]>::to_vec);
        let mut variant = Variant { symbol, host_fn, capability: query.capability, declared, asked_driver: false };

        let Some(image) = image else {
            let layout = variant.layout_from_call().or_else(ask_layout);
            let facts = KernelFacts { symbol: variant.symbol, host_fn, layout, ..KernelFacts::default() };
            let resolved = sys::lock(&self.strays).get(&facts).cloned();
            return resolved.unwrap_or_else(|| {
                let resolved = on_large_stack(|| self.define(facts.clone(), Weak::new()));
                sys::lock(&self.strays).entry(facts).or_insert(resolved).clone()
            });
        };
        let mut resolved = self.remembered(&image, &variant, None);
        if resolved.kernel.facts.layout.is_none() && driver.is_some() {
            variant.asked_driver = true;
            resolved = self.remembered(&image, &variant, Some(&ask_layout));
        }
        resolved
    }

    /// `ask_layout` gives the layout where the image does not.
    fn remembered(
        &self,
        image: &Arc<Image>,
        variant: &Variant,
        ask_layout: Option<&dyn Fn() -> Option<Layout>>,
    ) -> Arc<ResolvedKernel> {
        if let Some(resolved) = self.with_kernels_of(image, |kernels| kernels.get(variant).cloned()) {
            return resolved;
        }
        let from_driver = ask_layout.and_then(|ask| ask());
        let resolved = on_large_stack(|| {
            let mut facts = read(self.trace, image, variant);
            facts.layout = facts.layout.or(from_driver);
            self.define(facts, Arc::downgrade(image))
        });
        self.with_kernels_of(image, |kernels| kernels.entry(variant.clone()).or_insert(resolved).clone())
    }

    /// The image's kernels that this process's dictionary has.
    fn with_kernels_of<R>(&self, image: &Image, work: impl FnOnce(&mut Map<Variant, Arc<ResolvedKernel>>) -> R) -> R {
        with_fork_lock(|| {
            let attached = image.attachments.get_or_init(Mutex::<ImageKernels>::default);
            let mut attached = sys::lock(&attached);
            if std::mem::replace(&mut attached.generation, self.generation) != self.generation {
                attached.kernels.clear();
            }
            work(&mut attached.kernels)
        })
    }

    /// Needs a large stack.
    fn define(&self, mut facts: KernelFacts, image: Weak<Image>) -> Arc<ResolvedKernel> {
        // A trace says that its process launched, even if the filter leaves every kernel out.
        self.trace.process();
        self.libraries.record_new();
        facts.layout.take_if(|layout| layout.packed_len() > MAX_ARGUMENT_BYTES);
        let id = self.count.fetch_add(1, Relaxed) + 1;
        tracing::debug!("kernel {id} is {facts:?}");
        let symbol_hash = symbol_hash(facts.symbol.as_deref().unwrap_or_default().as_bytes());
        let has_values = facts.layout.is_some() && self.args == ArgMode::Values;
        let kernel = Arc::new(Kernel::new(id as usize, facts));
        let is_hidden = self.filter.as_ref().is_some_and(|filter| !kernel.matches(filter));
        let _lease = (!is_hidden).then(|| self.trace.lease(Definition::Kernel(id, &kernel)));
        let attachments = Attachments::default();
        Arc::new(ResolvedKernel { id, kernel, is_hidden, has_values, symbol_hash, attachments, image, _lease })
    }
}

pub fn symbol_hash(symbol: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(symbol)
}

/// The image of a handle that no hook has seen.
fn image_of(driver: &Driver, handle: usize, symbol: Option<&str>) -> Option<Arc<Image>> {
    let owner = driver.owner(handle)?;
    let known = || with_registry(|registry| registry.driver.image(owner));
    known().or_else(|| {
        // A graph's node gives a function even if a library's kernel was launched into it. The name
        // only narrows the search; the driver says which kernel is that function.
        let is_it = |&(kernel, _): &(usize, usize)| {
            ask(|function| driver.call.kernel_function(function, kernel)) == Some(handle)
        };
        let (_, library) =
            with_registry(|registry| Some(registry.driver.kernels_named(symbol?)))?.into_iter().find(is_it)?;
        let context = driver.current_context();
        with_registry(|registry| registry.driver.add_child(library, owner, context));
        known()
    })
}

/// What the image says of the kernel. Needs a large stack.
fn read(trace: &'static Trace, image: &Image, variant: &Variant) -> KernelFacts {
    let began = std::time::Instant::now();
    let symbol = variant.symbol.as_deref().ok_or_else(|| "the driver did not give the kernel's name".to_owned());
    let found: Result<KernelInfo, String> = symbol.and_then(|symbol| {
        image
            .with_index(|index, parts| index.find(parts, symbol, variant.capability))?
            .map_err(|error| error.to_string())
    });
    tracing::debug!("searched module {} in {} us", image.module, began.elapsed().as_micros());
    let layout = found.as_ref().map_err(String::clone).and_then(|info| {
        let params = info.params.as_ref().map_err(ToString::to_string)?;
        let from = if info.arch.is_ptx() { ArgsFrom::Ptx } else { ArgsFrom::Cubin };
        Ok(Layout {
            from,
            params: params.iter().map(|param| Param { offset: param.offset, size: param.size }).collect(),
        })
    });
    let place = || {
        format!("module {}{}", image.module, image.object.iter().map(|path| format!(" ({path})")).collect::<String>())
    };
    if let (Err(reason), None) = (&layout, &variant.declared) {
        trace.warn_once(&format!(
            "cannot read argument layouts from {}: {reason}; its launches are still traced",
            place()
        ));
    }
    let info = found.ok();
    if info.as_ref().is_some_and(|info| info.may_launch_from_device) {
        let reason = format!("a kernel of {} can launch kernels from the device, which the host cannot see", place());
        trace.declare_loss(LossKind::Unseen, reason);
    }
    KernelFacts {
        symbol: variant.symbol.clone(),
        module: Some(image.module),
        object: image.object.as_deref().map(str::to_owned),
        host_fn: variant.host_fn,
        layout: variant.layout_from_call().or(layout.ok()),
        registers: info.as_ref().and_then(|info| info.registers),
        static_shared_bytes: info.as_ref().and_then(|info| info.static_shared_bytes),
        max_threads: info.as_ref().and_then(|info| info.max_threads),
        code_hash: info.as_ref().and_then(|info| info.code_hash),
        architectures: image.architectures(),
        can_assert: info.as_ref().and_then(|info| info.can_assert),
        param_types: info.iter().flat_map(|info| &info.param_types).map(|name| name.map(str::to_owned)).collect(),
    }
}
