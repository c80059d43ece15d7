//! The beginnings and ends of captures, streams and contexts.

use super::record_failure;
use crate::cuda::driver::ask;
use crate::cuda::{Context, StreamHandle};
use crate::hook::{Call, LifetimeStep, Status, observe};
use crate::registry;
use crate::session::Session;
use crate::thread::Thread;

pub fn handle(call: &Call, step: LifetimeStep) -> Status {
    let stream = StreamHandle::new(call, call.word(0));
    // A handle is forgotten before the call that frees it, since another thread may get it at once.
    let before = |thread: &mut Thread| {
        let (session, cuda) = (thread.session, &thread.session.cuda);
        match step {
            LifetimeStep::DestroyStream if cuda.streams.forget(stream) => session.invalidate(),
            LifetimeStep::DestroyContext => forget_context(session, call.word(0)),
            LifetimeStep::ResetPrimary => {
                cuda.devices.primary(call.u32(0)).into_iter().for_each(|context| forget_context(session, context))
            }
            // It may be the last release, after which no time can be collected.
            LifetimeStep::ReleasePrimary => session.gpu.pause(session),
            _ => {}
        }
    };
    observe(call, before, |thread, (), status| {
        const WRONG_THREAD: i32 = 908;
        let (session, cuda) = (thread.session, &thread.session.cuda);
        match step {
            LifetimeStep::BeginCapture if status.is_ok() => cuda.streams.set_capturing(stream, true),
            // A capture that had been invalidated ends with an error.
            LifetimeStep::EndCapture if status.code() != WRONG_THREAD => cuda.streams.set_capturing(stream, false),
            LifetimeStep::RetainPrimary if status.is_ok() => cuda.devices.set_primary(call.u32(1), call.output(0)),
            LifetimeStep::ReleasePrimary => {
                let is_active = cuda
                    .driver()
                    .and_then(|driver| ask(|active| driver.call.primary_state(call.u32(0), &mut 0, active)));
                let ended = cuda.devices.primary(call.u32(0)).filter(|_| is_active.is_none_or(|active| active == 0));
                ended.inspect(|&context| forget_context(session, context));
                session.gpu.resume();
            }
            _ => {}
        }
        record_failure(thread, call, status, Default::default);
    })
}

fn forget_context(session: &'static Session, context: Context) {
    if context != 0 {
        session.gpu.forget_context(session, context);
        registry::with(|registry| registry.driver.remove_context(context));
        session.cuda.streams.forget_context(context);
        session.cuda.devices.forget(context);
        session.invalidate();
    }
}
