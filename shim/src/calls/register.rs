//! The runtime's registration calls, which give the table from host stubs to kernels. Nothing is
//! parsed or written here: a program registers far more than it launches.

use std::sync::Arc;

use cudatrace_trace::settings::Milestone;

use super::record_failure;
use crate::hook::{Call, HookId, RegisterStep, Status, observe};
use crate::milestone;
use crate::registry::{self, Image, Symbol};
use crate::thread::Thread;

pub fn handle(call: &Call, step: RegisterStep) -> Status {
    let before = |thread: &mut Thread| {
        if matches!(step, RegisterStep::Unregister) {
            registry::with(|registry| {
                let image = registry.runtime.remove_owner(call.word(0))?;
                registry.registered.remove_if(&image.address, |_, known| Arc::ptr_eq(known, &image))
            });
            thread.session.invalidate();
        }
    };
    observe(call, before, |thread, (), status| {
        // A stub's own look-up needs no note: the launch that follows fails the same way.
        if call.id == HookId::cudaGetKernel {
            record_failure(thread, call, status, Default::default);
        }
        let is_news = match step {
            RegisterStep::FatBinary => register_image(call.word(0), status.0),
            RegisterStep::Function => register_stub(call),
            // Even when it fails it writes a handle, which the stub then launches with.
            RegisterStep::GetKernel => {
                call.output(0) != 0
                    && thread.aliases.insert([call.word(1), call.output(0), 0])
                    && registry::with(|registry| registry.runtime.alias(call.word(1), call.output(0), 0))
            }
            RegisterStep::Unregister => false,
        };
        if is_news {
            thread.session.invalidate();
        }
    })
}

/// Each of these returns whether a thread may have cached something that is now wrong.
fn register_image(wrapper: usize, handle: usize) -> bool {
    milestone::reach(Milestone::Runtime);
    let image = Arc::new(Image::in_memory(wrapper));
    registry::with(|registry| {
        registry.registered.insert(image.address, image.clone());
        registry.runtime.add_owner(handle, image, 0);
    });
    // Its stubs may have been launched before, as unknown pointers.
    true
}

fn register_stub(call: &Call) -> bool {
    let name = call.pointer(3);
    let symbol = |image: &Image| match image.is_beside(name.address()) {
        true => Symbol::InObject(name),
        false => name.text().map_or(Symbol::Unasked, |name| Symbol::Copied(name.into())),
    };
    registry::with(|registry| registry.runtime.add_stub(call.word(0), call.word(1), symbol));
    false
}
