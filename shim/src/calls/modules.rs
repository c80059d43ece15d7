//! The driver's modules and libraries, and the handles that are got from them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use cudatrace_trace::event::{self, Body};

use super::record_failure;
use crate::cuda::driver::ask;
use crate::hook::{Call, HookId, ModuleStep, Status, observe};
use crate::output::Began;
use crate::registry::{self, Image, Symbol, Table};
use crate::sys;
use crate::thread::Thread;

pub fn handle(call: &Call, step: ModuleStep) -> Status {
    match step {
        ModuleStep::LoadData | ModuleStep::LoadFile | ModuleStep::LoadLibraryData | ModuleStep::LoadLibraryFile => {
            let begin = |thread: &mut Thread| thread.pen.begin(call.id, &Body::Load(event::Image::default()));
            observe(call, begin, |thread, began, status| loaded(thread, call, step, began, status))
        }
        // Before the call: once it has run, another thread may be given the same handles.
        ModuleStep::Unload => {
            let forget = |thread: &mut Thread| {
                registry::with(|registry| registry.driver.remove_owner(call.word(0)));
                thread.session.invalidate();
            };
            observe(call, forget, |thread, (), status| record_failure(thread, call, status, Default::default))
        }
        _ => observe(
            call,
            |_| (),
            |thread, (), status| match status.is_ok() {
                true => found(thread, call, step),
                false => {
                    note_device(thread);
                    record_failure(thread, call, status, || not_found(call, step));
                }
            },
        ),
    }
}

fn loaded(thread: &mut Thread, call: &Call, step: ModuleStep, began: Began, status: Status) {
    let session = thread.session;
    // The load's own time ends here, before the image is copied.
    let ended = thread.pen.now();
    let image = match step {
        ModuleStep::LoadFile | ModuleStep::LoadLibraryFile => Arc::new(Image::in_file(Path::new(OsStr::from_bytes(
            call.pointer(1).c_str().unwrap_or_default().to_bytes(),
        )))),
        _ => {
            let address = Image::address_behind(call.word(1));
            let registered = registry::with(|registry| registry.registered.get(&address).map(|image| image.clone()));
            registered.unwrap_or_else(|| Arc::new(Image::in_memory(call.word(1))))
        }
    };
    thread.pen.write_between(began, ended, Some((call.id, status)), Body::Load(describe(&image, !status.is_ok())));
    if status.is_ok() {
        let is_library = matches!(step, ModuleStep::LoadLibraryData | ModuleStep::LoadLibraryFile);
        let context = if is_library { 0 } else { session.cuda.current_context() };
        if registry::with(|registry| registry.driver.add_owner(call.output(0), image, context)) {
            session.invalidate();
        }
    } else {
        note_device(thread);
    }
}

fn found(thread: &mut Thread, call: &Call, step: ModuleStep) {
    let context = thread.session.cuda.current_context();
    if matches!(step, ModuleStep::KernelFunction) && !thread.aliases.insert([call.word(1), call.output(0), context]) {
        return;
    }
    // The program's list may be longer than what was written to it.
    let driver = thread.session.cuda.driver().filter(|_| matches!(step, ModuleStep::Enumerate));
    let count = driver.and_then(|driver| match call.id {
        HookId::cuLibraryEnumerateKernels => ask(|count| driver.call.kernel_count(count, call.word(2))),
        _ => ask(|count| driver.call.function_count(count, call.word(2))),
    });
    let update = |table: &Table| match step {
        ModuleStep::GetFunction => {
            let symbol = call.pointer(2).text().map_or(Symbol::Unasked, |name| Symbol::Copied(name.into()));
            table.set_handle(call.word(1), call.output(0), symbol)
        }
        ModuleStep::Enumerate => {
            let handles = (0..call.u32(1).min(count.unwrap_or(u32::MAX)) as usize)
                .map_while(|index| call.pointer(0).at::<usize>(index));
            handles.fold(false, |was_other, handle| table.set_handle(call.word(2), handle, Symbol::Unasked) | was_other)
        }
        ModuleStep::LibraryModule => table.add_child(call.word(1), call.output(0), context),
        _ => table.alias(call.word(1), call.output(0), context),
    };
    if registry::with(|registry| update(&registry.driver)) {
        thread.session.invalidate();
    }
}

fn not_found(call: &Call, step: ModuleStep) -> event::Image {
    let (image, symbol) = registry::with(|registry| match step {
        ModuleStep::GetFunction => (registry.driver.image(call.word(1)), call.pointer(2).text()),
        ModuleStep::Enumerate => (registry.driver.image(call.word(2)), None),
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
        architectures: if with_architectures { sys::on_large_stack(|| image.architectures()) } else { Vec::new() },
    }
}

/// "No code for this GPU" can come before any launch, and means little without the GPU.
fn note_device(thread: &Thread) {
    let cuda = &thread.session.cuda;
    // A library's kernels are looked up without a context.
    if cuda.devices.of(thread.session, cuda.current_context()).is_none() {
        cuda.devices.record_all(thread.session);
    }
    cuda.notice_libraries(thread.session);
}
