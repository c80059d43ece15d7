//! Works out what a kernel is, at its first launch, and puts it in the dictionary.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_image::{ComputeCapability, Index, KernelInfo};
use cudatrace_trace::event::{ArgsFrom, Kernel, KernelFacts, Layout, LossKind, MAX_ARGUMENT_BYTES, Param};
use cudatrace_trace::format::Entry;

use super::Image;
use crate::cuda::Driver;
use crate::cuda::driver::ask;
use crate::output::Output;
use crate::session::Session;
use crate::{Map, fork, registry, sys};

/// A kernel that the trace knows.
#[derive(Debug)]
pub struct Known {
    /// Its number in the dictionary.
    pub id: u32,
    pub kernel: Arc<Kernel>,
    /// The kernel filter leaves it out.
    pub is_hidden: bool,
    /// To match it with CUPTI's records.
    pub symbol_hash: u64,
}

/// What a launch gave as its function.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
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

/// What has been learned of one image.
#[derive(Default)]
pub(super) struct Parsed {
    pub index: Index,
    /// The session whose dictionary `kernels` are in.
    generation: u32,
    kernels: Map<Variant, Arc<Known>>,
}

#[derive(Default)]
pub struct Resolver {
    count: AtomicU32,
    /// Kernels of no known image, by all that is known of them.
    strays: Mutex<Map<KernelFacts, Arc<Known>>>,
}

impl Resolver {
    pub fn resolve(&self, session: &'static Session, subject: Subject<'_>) -> Arc<Known> {
        let driver = session.cuda.driver();
        let (function, is_handle) = registry::with(|registry| {
            let stub = (!subject.is_handle).then(|| registry.runtime.function(subject.key)).flatten();
            // The runtime takes the driver's kernel handles too.
            let handle = registry.driver.function(subject.key);
            let is_handle = subject.is_handle || stub.is_none() && handle.is_some();
            (stub.or(handle), is_handle)
        });
        let driver = driver.filter(|_| is_handle && subject.key != 0);
        let symbol =
            function.as_ref().and_then(|function| function.symbol.text()).or_else(|| driver?.symbol(subject.key));
        let image = function
            .as_ref()
            .map(|function| function.image.clone())
            .or_else(|| image_of(driver?, subject.key, symbol.as_deref()));
        let ask_layout = || Some(Layout { from: ArgsFrom::Driver, params: driver?.params(subject.key)? });
        let host_fn =
            if is_handle { None } else { function.map_or(Some(subject.key as u64), |function| function.host_fn) };
        let declared = subject.declared.map(<[Param]>::to_vec);
        let mut variant = Variant { symbol, host_fn, capability: subject.capability, declared, asked_driver: false };

        let Some(image) = image else {
            let layout = variant.layout_from_call().or_else(ask_layout);
            let facts = KernelFacts { symbol: variant.symbol, host_fn, layout, ..KernelFacts::default() };
            let known = sys::lock(&self.strays).get(&facts).cloned();
            return known.unwrap_or_else(|| {
                let known = sys::on_large_stack(|| self.define(session, facts.clone()));
                sys::lock(&self.strays).entry(facts).or_insert(known).clone()
            });
        };
        let mut known = self.remembered(session, &image, &variant, None);
        if known.kernel.facts.layout.is_none() && driver.is_some() {
            variant.asked_driver = true;
            known = self.remembered(session, &image, &variant, Some(&ask_layout));
        }
        known
    }

    /// `ask_layout` gives the layout where the image does not.
    fn remembered(
        &self,
        session: &'static Session,
        image: &Image,
        variant: &Variant,
        ask_layout: Option<&dyn Fn() -> Option<Layout>>,
    ) -> Arc<Known> {
        if let Some(known) = with_kernels(session, image, |kernels| kernels.get(variant).cloned()) {
            return known;
        }
        let from_driver = ask_layout.and_then(|ask| ask());
        let known = sys::on_large_stack(|| {
            let mut facts = read(session, image, variant);
            facts.layout = facts.layout.or(from_driver);
            self.define(session, facts)
        });
        with_kernels(session, image, |kernels| kernels.entry(variant.clone()).or_insert(known).clone())
    }

    /// Needs a large stack.
    fn define(&self, session: &'static Session, mut facts: KernelFacts) -> Arc<Known> {
        session.cuda.notice_libraries(session);
        facts.layout.take_if(|layout| layout.packed_len() > MAX_ARGUMENT_BYTES);
        let id = self.count.fetch_add(1, Relaxed) + 1;
        tracing::debug!("kernel {id} is {facts:?}");
        let symbol_hash = twox_hash::XxHash3_64::oneshot(facts.symbol.as_deref().unwrap_or_default().as_bytes());
        let kernel = Arc::new(Kernel::new(id as usize, facts));
        let is_hidden = session.filter.as_ref().is_some_and(|filter| !kernel.matches(filter));
        match session.output() {
            _ if is_hidden => {}
            // Demangled here, so that the program's stack does not have to hold it.
            Output::Live(_) => drop((kernel.names(), kernel.types())),
            output => output.define(|| Entry::Kernel { id, facts: kernel.facts.clone() }),
        }
        Arc::new(Known { id, kernel, is_hidden, symbol_hash })
    }
}

impl Variant {
    fn layout_from_call(&self) -> Option<Layout> {
        self.declared.clone().map(|params| Layout { from: ArgsFrom::Call, params })
    }
}

/// The image of a handle that no hook has seen.
fn image_of(driver: &Driver, handle: usize, symbol: Option<&str>) -> Option<Arc<Image>> {
    let owner = driver.owner(handle)?;
    let known = || registry::with(|registry| registry.driver.image(owner));
    known().or_else(|| {
        // A graph's node gives a function even if a library's kernel was launched into it. The name
        // only narrows the search; the driver says which kernel is that function.
        let is_it = |&(kernel, _): &(usize, usize)| {
            ask(|function| driver.call.kernel_function(function, kernel)) == Some(handle)
        };
        let (_, library) =
            registry::with(|registry| Some(registry.driver.kernels_named(symbol?)))?.into_iter().find(is_it)?;
        let context = driver.current_context();
        registry::with(|registry| registry.driver.add_child(library, owner, context));
        known()
    })
}

/// The image's kernels that this session's dictionary has.
fn with_kernels<R>(session: &Session, image: &Image, work: impl FnOnce(&mut Map<Variant, Arc<Known>>) -> R) -> R {
    fork::gated(|| {
        let mut parsed = sys::lock(&image.parsed);
        if std::mem::replace(&mut parsed.generation, session.generation) != session.generation {
            parsed.kernels.clear();
        }
        work(&mut parsed.kernels)
    })
}

/// What the image says of the kernel. Needs a large stack.
fn read(session: &'static Session, image: &Image, variant: &Variant) -> KernelFacts {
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
        session.warn_once(&format!(
            "cannot read argument layouts from {}: {reason}; its launches are still traced",
            place()
        ));
    }
    let info = found.ok();
    if info.as_ref().is_some_and(|info| info.may_launch_from_device) {
        let reason = format!("a kernel of {} can launch kernels from the device, which the host cannot see", place());
        session.declare_loss(LossKind::Unseen, reason);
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
        can_assert: None,
    }
}
