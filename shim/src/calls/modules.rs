//! The driver's modules and libraries, and the handles that are got from them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cudatrace_image::abi::ask;
use cudatrace_trace::event::{self, Body};

use super::call::{Call, Status};
use super::observe::{before_call, observe, record_failure, site_of};
use crate::knowledge::kernels::{Image, Symbol, Table, with_registry};
use crate::session::ThreadState;
use crate::sys::foreign;
use crate::sys::guard::on_large_stack;

/// What holds loaded code. A module belongs to a context, and a library to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Module,
    Library,
}

/// Each writes a handle through its first argument, or with `Enumerate` a list of them.
#[derive(Clone, Copy, Debug)]
pub enum ModuleStep {
    LoadData(Owner),
    LoadFile(Owner),
    Unload,
    /// A function of a module, or a kernel of a library, by name.
    GetFunction,
    Enumerate(Owner),
    LibraryModule,
    KernelFunction,
}

pub fn handle(call: &Call, step: ModuleStep) -> Status {
    match step {
        ModuleStep::LoadData(owner) => load(call, owner, image_in_memory),
        ModuleStep::LoadFile(owner) => load(call, owner, image_in_file),
        // Before the call: once it has run, another thread may be given the same handles.
        ModuleStep::Unload => before_call(call, |thread| {
            with_registry(|registry| registry.driver.remove_owner(call.word(0)));
            thread.epoch.advance();
        }),
        _ => observe(
            call,
            |_| (),
            |thread, (), status| {
                if status.is_ok() {
                    found(thread, call, step);
                } else {
                    note_device(thread);
                    record_failure(thread, call, status, || not_found(call, step));
                }
            },
        ),
    }
}

fn image_in_memory(call: &Call) -> Arc<Image> {
    let address = Image::address_behind(call.word(1));
    let registered = with_registry(|registry| registry.registered.get(&address).map(|image| image.clone()));
    registered.unwrap_or_else(|| Arc::new(Image::in_memory(call.word(1))))
}

fn image_in_file(call: &Call) -> Arc<Image> {
    // SAFETY: the second argument is the path.
    let path = unsafe { foreign::c_str(call.pointer(1)) }.unwrap_or_default();
    Arc::new(Image::in_file(OsStr::from_bytes(path.to_bytes()).as_ref()))
}

fn load(call: &Call, owner: Owner, read_image: fn(&Call) -> Arc<Image>) -> Status {
    let begin = |thread: &mut ThreadState| {
        let site = site_of(thread, call);
        (thread.writer.get().begin_call(&site, &Body::Load(Default::default())), site)
    };
    observe(call, begin, |thread, (pending, site), status| {
        // The load's own time ends here, before the image is copied.
        let ended = thread.writer.get().now();
        let image = read_image(call);
        let body = Body::Load(describe(&image, !status.is_ok()));
        thread.writer.get().withdraw(pending);
        thread.writer.get().write(pending.began, ended, Some((&site, status.code())), body);
        if !status.is_ok() {
            return note_device(thread);
        }
        let context = if owner == Owner::Library { 0 } else { thread.cuda.driver.current_context() };
        // SAFETY: the handle is written through the first argument.
        let handle = unsafe { call.output(0) };
        if with_registry(|registry| registry.driver.add_owner(handle, image, context)) {
            thread.epoch.advance();
        }
    })
}

fn found(thread: &mut ThreadState, call: &Call, step: ModuleStep) {
    let context = thread.cuda.driver.current_context();
    // SAFETY: it is used only for the steps that write one handle through the first argument.
    let handle = || unsafe { call.output(0) };
    let update = |change: &dyn Fn(&Table) -> bool| with_registry(|registry| change(&registry.driver));
    let is_news = match step {
        ModuleStep::GetFunction => {
            // SAFETY: the third argument is the name.
            update(&|table| table.set_handle(call.word(1), handle(), Symbol::copied(unsafe { call.text(2) })))
        }
        ModuleStep::Enumerate(owner) => {
            let handles = enumerated(thread, call, owner);
            let set = |table: &Table, handle| table.set_handle(call.word(2), handle, Symbol::Unasked);
            update(&|table| handles.iter().fold(false, |is_news, &handle| set(table, handle) | is_news))
        }
        ModuleStep::LibraryModule => update(&|table| table.add_child(call.word(1), handle(), context)),
        ModuleStep::KernelFunction => {
            thread.aliases.insert([call.word(1), handle(), context])
                && update(&|table| table.alias(call.word(1), handle(), context))
        }
        ModuleStep::LoadData(_) | ModuleStep::LoadFile(_) | ModuleStep::Unload => false,
    };
    if is_news {
        thread.epoch.advance();
    }
}

/// The program's list may be longer than what was written to it.
fn enumerated(thread: &ThreadState, call: &Call, owner: Owner) -> Vec<usize> {
    let count = thread.cuda.driver.get().and_then(|driver| match owner {
        Owner::Library => ask(|count| driver.call.kernel_count(count, call.word(2))),
        Owner::Module => ask(|count| driver.call.function_count(count, call.word(2))),
    });
    let written = 0..call.u32(1).min(count.unwrap_or(u32::MAX)) as usize;
    // SAFETY: the first argument is the list, and the second its length.
    written.map_while(|index| unsafe { foreign::read_at(call.pointer(0), index) }).collect()
}

fn not_found(call: &Call, step: ModuleStep) -> event::Image {
    let (image, symbol) = with_registry(|registry| match step {
        // SAFETY: the third argument is the name.
        ModuleStep::GetFunction => (registry.driver.image(call.word(1)), unsafe { call.text(2) }),
        ModuleStep::Enumerate(_) => (registry.driver.image(call.word(2)), None),
        ModuleStep::LibraryModule => (registry.driver.image(call.word(1)), None),
        _ => registry
            .driver
            .function(call.word(1))
            .map_or((None, None), |kernel| (Some(kernel.image), kernel.symbol.text())),
    });
    event::Image { symbol, ..image.map(|image| describe(&image, true)).unwrap_or_default() }
}

fn describe(image: &Image, with_architectures: bool) -> event::Image {
    event::Image {
        module: Some(image.module),
        object: image.object.as_deref().map(str::to_owned),
        symbol: None,
        architectures: if with_architectures { on_large_stack(|| image.architectures()) } else { Vec::new() },
    }
}

/// "No code for this GPU" can come before any launch, and means little without the GPU.
fn note_device(thread: &ThreadState) {
    // A library's kernels are looked up without a context.
    if thread.cuda.devices.current().is_none() {
        thread.cuda.devices.record_all();
    }
    thread.cuda.libraries.record_new();
}
