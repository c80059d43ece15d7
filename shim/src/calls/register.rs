//! The runtime's registration calls, which give the table from host stubs to kernels. Nothing is
//! parsed or written here: a program registers far more than it launches.

use std::sync::Arc;

use cudatrace_trace::settings::Milestone;

use super::call::{Call, Status};
use super::observe::{observe, record_failure};
use crate::knowledge::kernels::{Image, Symbol, with_registry};
use crate::milestone;
use crate::session::ThreadState;

#[derive(Clone, Copy, Debug)]
pub enum RegisterStep {
    FatBinary,
    Function,
    Unregister,
    /// A stub's own look-up needs no note if it fails: the launch that follows fails the same way.
    GetKernel {
        is_stubs: bool,
    },
}

pub fn handle(call: &Call, step: RegisterStep) -> Status {
    let before = |thread: &mut ThreadState| {
        if matches!(step, RegisterStep::Unregister) {
            with_registry(|registry| {
                let image = registry.runtime.remove_owner(call.word(0))?;
                registry.registered.remove_if(&image.address, |_, known| Arc::ptr_eq(known, &image))
            });
            thread.epoch.advance();
        }
    };
    observe(call, before, |thread, (), status| match step {
        RegisterStep::FatBinary => {
            register_image(call.word(0), status.0);
            // Its stubs may have been launched before, as unknown pointers.
            thread.epoch.advance();
        }
        RegisterStep::Function => {
            // SAFETY: the fourth argument is the name, which the runtime too keeps until the image goes.
            let symbol = |image: &Image| unsafe { Symbol::registered(call.pointer(3), image) };
            with_registry(|registry| registry.runtime.add_stub(call.word(0), call.word(1), symbol));
        }
        RegisterStep::GetKernel { is_stubs } => {
            if !is_stubs {
                record_failure(thread, call, status, Default::default);
            }
            // SAFETY: even when it fails it writes a handle through the first argument, which the stub launches with.
            let (handle, stub) = (unsafe { call.output(0) }, call.word(1));
            if handle != 0
                && thread.aliases.insert([stub, handle, 0])
                && with_registry(|registry| registry.runtime.alias(stub, handle, 0))
            {
                thread.epoch.advance();
            }
        }
        RegisterStep::Unregister => {}
    })
}

fn register_image(wrapper: usize, handle: usize) {
    milestone::reach(Milestone::Runtime);
    let image = Arc::new(Image::in_memory(wrapper));
    with_registry(|registry| {
        registry.registered.insert(image.address, image.clone());
        registry.runtime.add_owner(handle, image, 0);
    });
}
