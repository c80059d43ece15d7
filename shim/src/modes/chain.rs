//! Makes one mode of several.

use cudatrace_trace::event::{self, Process, Transfer};

use super::mode::{
    Event, GraphUse, MemoryChange, Mode, PreparedLaunch, Services, Splice, Subject, Submission, WarmHooks,
};
use crate::config::Config;
use crate::knowledge::Stream;
use crate::output::Annotations;

/// The type of the mode that is all of these.
macro_rules! chain {
    ($last:ty) => { $last };
    ($first:ty, $($rest:ty),+) => { $crate::modes::chain::Chain<$first, chain![$($rest),+]> };
}
pub(super) use chain;

/// The outer mode's `before` comes first, and its `after` last. Without the box, making them all would take much of a
/// small stack.
pub struct Chain<Outer, Inner>(Option<Outer>, Option<Box<Inner>>);

impl<Outer, Inner> Chain<Outer, Inner> {
    pub fn outer(&self) -> Option<&Outer> {
        self.0.as_ref()
    }

    pub fn inner(&self) -> Option<&Inner> {
        self.1.as_deref()
    }
}

impl<Outer: Mode, Inner: Mode> Mode for Chain<Outer, Inner> {
    type PerThread = (Outer::PerThread, Inner::PerThread);
    type Pending = (Option<Outer::Pending>, Option<Inner::Pending>);
    const SEES_CAPTURES: bool = Outer::SEES_CAPTURES || Inner::SEES_CAPTURES;

    fn prepare_environment(config: &Config) {
        Outer::prepare_environment(config);
        Inner::prepare_environment(config);
    }

    fn describe(process: &mut Process) {
        Outer::describe(process);
        Inner::describe(process);
    }

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let (outer, inner) = (Outer::new(settings, services), Inner::new(settings, services).map(Box::new));
        (outer.is_some() || inner.is_some()).then_some(Self(outer, inner))
    }

    fn allows_warm_path(&'static self, launch: &PreparedLaunch, hooks: &mut WarmHooks) -> bool {
        self.0.as_ref().is_none_or(|outer| outer.allows_warm_path(launch, hooks))
            && self.1.as_ref().is_none_or(|inner| inner.allows_warm_path(launch, hooks))
    }

    fn annotate(&self, thread: &mut Self::PerThread, subject: Subject, annotations: &mut Annotations) {
        if let Some(outer) = &self.0 {
            outer.annotate(&mut thread.0, subject, annotations);
        }
        if let Some(inner) = &self.1 {
            inner.annotate(&mut thread.1, subject, annotations);
        }
    }

    fn before(&self, submission: &Submission<'_>) -> Option<Self::Pending> {
        fn before<M: Mode>(mode: Option<&M>, submission: &Submission<'_>) -> Option<M::Pending> {
            mode.filter(|_| M::SEES_CAPTURES || !submission.work.is_captured())?.before(submission)
        }
        Some((before(self.outer(), submission), before(self.inner(), submission)))
    }

    fn after(&self, submission: &Submission<'_>, pending: Self::Pending, succeeded: bool) {
        if let (Some(inner), Some(pending)) = (&self.1, pending.1) {
            inner.after(submission, pending, succeeded);
        }
        if let (Some(outer), Some(pending)) = (&self.0, pending.0) {
            outer.after(submission, pending, succeeded);
        }
    }

    fn before_copy(&self, stream: &Stream, parts: &mut [Transfer]) {
        if let Some(outer) = &self.0 {
            outer.before_copy(stream, parts);
        }
        if let Some(inner) = &self.1 {
            inner.before_copy(stream, parts);
        }
    }

    fn change_memory(&self, change: MemoryChange<'_>) {
        self.0.iter().for_each(|outer| outer.change_memory(change));
        self.1.iter().for_each(|inner| inner.change_memory(change));
    }

    fn splice(&'static self, graph: usize, purpose: GraphUse) -> Option<Splice> {
        self.0
            .as_ref()
            .and_then(|outer| outer.splice(graph, purpose))
            .or_else(|| self.1.as_ref()?.splice(graph, purpose))
    }

    fn notify(&'static self, event: Event) {
        if let Some(outer) = &self.0 {
            outer.notify(event);
        }
        if let Some(inner) = &self.1 {
            inner.notify(event);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::knowledge::kernels::{Image, KernelQuery, Symbol, with_registry};
    use crate::knowledge::request::{Arguments, Request};
    use crate::knowledge::{Ancestry, Cuda, Driver, StreamHandle, ThreadStreams};
    use crate::modes::mode::Work;
    use crate::output::{Api, LaunchShape, Trace};
    use crate::sys::leak;

    /// Writes down what it is given.
    struct Spy<const CAPTURES: bool>(&'static str, &'static Mutex<Vec<String>>);

    impl<const CAPTURES: bool> Mode for Spy<CAPTURES> {
        type PerThread = ();
        type Pending = u32;
        const SEES_CAPTURES: bool = CAPTURES;

        fn new(_: &event::Modes, _: Services) -> Option<Self> {
            None
        }

        fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut WarmHooks) -> bool {
            !CAPTURES
        }

        fn before(&self, submission: &Submission<'_>) -> Option<u32> {
            let Work::Kernel { launch, arguments, .. } = submission.work else { return None };
            let mut packed = [0; 4];
            // SAFETY: they are the kernel's own parameters.
            assert!(unsafe { arguments.pack(launch.kernel.kernel.params(), &mut packed) });
            let image = launch.kernel.image()?.object.clone()?;
            self.1.lock().unwrap().push(format!("{} before {}", self.0, image.rsplit('/').next()?));
            Some(u32::from_ne_bytes(packed))
        }

        fn after(&self, _: &Submission<'_>, argument: u32, _: bool) {
            self.1.lock().unwrap().push(format!("{} after {argument}", self.0));
        }
    }

    /// What two spies see of a launch of a kernel in a PTX file, and whether they allow the warm path.
    fn spied_on(captured: bool) -> (Vec<String>, bool) {
        let folder = tempfile::tempdir().unwrap();
        let (path, function) = (folder.path().join("fill.ptx"), folder.path().as_os_str().as_encoded_bytes().as_ptr());
        std::fs::write(&path, ".version 8.0\n.target sm_90\n.entry fill(.param .u32 n) { ret; }\n").unwrap();
        let (owner, function) = (function as usize, function as usize + 1);
        with_registry(|registry| {
            registry.driver.add_owner(owner, Arc::new(Image::in_file(&path)), 0);
            registry.driver.set_handle(owner, function, Symbol::copied(Some("fill".to_owned())));
        });
        let config = leak(Config::with_output(folder.path().join("trace.log")));
        let cuda = Cuda::new(config, leak(Trace::new(config, Vec::new(), Box::new(|_| {}))), Ancestry::default());
        let kernel =
            cuda.kernels.resolve(KernelQuery { key: function, is_handle: true, capability: None, declared: None });
        let (api, shape) = (Api { number: 1, name: "cuLaunchKernel" }, Request::default().shape(&kernel));
        let record = LaunchShape { api, kernel: 1, shape, stream: 1, device: None, captured, has_values: false };
        let stream = cuda.streams.get(&mut ThreadStreams::default(), StreamHandle(1), 0);
        let launch = PreparedLaunch { record, kernel, stream };

        let (log, argument) = (leak(Mutex::default()), 42_u32.to_ne_bytes());
        let spies = leak(Chain(Some(Spy::<false>("outer", log)), Some(Box::new(Spy::<true>("inner", log)))));
        let work = Work::Kernel { launch: &launch, arguments: Arguments::of_block(Some(&argument)), op: None };
        let submission = Submission { ids: 1..=1, stream: &launch.stream, driver: leak(Driver::default()), work };
        spies.after(&submission, spies.before(&submission).unwrap(), true);
        (log.lock().unwrap().clone(), spies.allows_warm_path(&launch, &mut Vec::new()))
    }

    #[test]
    fn modes_nest_around_a_launch_and_get_its_arguments_and_image() {
        let (seen, is_warm) = spied_on(false);
        assert_eq!(seen, ["outer before fill.ptx", "inner before fill.ptx", "inner after 42", "outer after 42"]);
        assert!(!is_warm, "one mode's refusal is enough");
    }

    #[test]
    fn only_a_mode_that_asks_sees_a_capture() {
        assert_eq!(spied_on(true).0, ["inner before fill.ptx", "inner after 42"]);
    }
}
