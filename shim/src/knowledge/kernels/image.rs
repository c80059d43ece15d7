//! A module's device code: where its bytes are, kept or borrowed, and unparsed until a launch.

use std::ffi::CString;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_image::{Index, Wrapper};

use crate::arch::PAGE;
use crate::config;
use crate::loader::objects;
use crate::sys::foreign::read_unsure;
use crate::sys::fork::with_fork_lock;
use crate::sys::guard::{on_large_stack, without_cancellation};
use crate::sys::{self, Attachments};

/// The most that is copied for one image.
const MAX_COPY_LEN: usize = 1 << 30;
/// A library can be closed while the driver still has an image from it. The runtime unloads its
/// own first; any other is copied, unless it is so large that the driver's layouts are the better deal.
const MAX_PRECAUTION_LEN: usize = 1 << 20;
/// A separately compiled program has a part for each source file.
const MAX_PARTS: usize = 1 << 16;

pub struct Image {
    /// Its number in the process.
    pub module: u32,
    /// The file that it came from.
    pub object: Option<Arc<str>>,
    /// Its fatbin's address, or the address that it was loaded from.
    pub address: usize,
    /// The loaded object that holds it, and that object's addresses.
    home: Option<(CString, Range<usize>)>,
    parts: Mutex<Result<Arc<[Part]>, String>>,
    index: Mutex<Index>,
    /// Use them only with the fork lock held.
    pub attachments: Attachments,
}

enum Part {
    /// From its start to the end of its read-only segment, in the image's home.
    Borrowed(Range<usize>),
    Copied(Vec<u8>),
}

impl Image {
    /// The address of the code that a load or registration names, through a wrapper or not.
    pub fn address_behind(given: usize) -> usize {
        wrapper_at(given).map_or(given, |wrapper| wrapper.fatbin as usize)
    }

    /// `given` is a wrapper, a fatbin, a cubin or PTX. Bytes that the program can free or overwrite
    /// are copied now, still compressed.
    pub fn in_memory(given: usize) -> Self {
        let wrapper = wrapper_at(given);
        let address = wrapper.as_ref().map_or(given, |wrapper| wrapper.fatbin as usize);
        let is_runtimes = wrapper.is_some();
        let list = wrapper.map_or(0, |wrapper| wrapper.list as usize);
        let listed = (0..MAX_PARTS).map_while(|index| word_at(list + 8 * index).filter(|&part| list != 0 && part != 0));
        let found = objects::at(address, |object| {
            let constant = object
                .headers()
                .iter()
                .filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R);
            let segments: Vec<_> = constant.map(|header| object.range_of(header)).collect();
            (object.path(), (object.name().to_owned(), object.span()), segments)
        });
        let (path, home, segments) =
            found.map_or_else(Default::default, |(path, home, segments)| (Some(path), Some(home), segments));
        let part = |start: usize| match segments.iter().find(|segment| segment.contains(&start)) {
            Some(segment) if is_runtimes => Ok(Part::Borrowed(start..segment.end)),
            Some(segment) => {
                Ok(copy(start, MAX_PRECAUTION_LEN).map_or(Part::Borrowed(start..segment.end), Part::Copied))
            }
            None => copy(start, MAX_COPY_LEN).map(Part::Copied),
        };
        let parts = std::iter::once(address).chain(listed).map(part).collect();
        Self::new(path.as_deref(), address, home, parts)
    }

    /// Read now, since compilers delete and rewrite the files that they load.
    pub fn in_file(path: &Path) -> Self {
        let read = || match path.metadata() {
            Ok(metadata) if !metadata.is_file() => Err("it is not a regular file".to_owned()),
            Ok(metadata) if metadata.len() > MAX_COPY_LEN as u64 => Err(too_large(metadata.len() as usize)),
            _ => std::fs::read(path).map_err(|error| error.to_string()),
        };
        let parts = without_cancellation(read).map(|bytes| vec![Part::Copied(bytes)]);
        Self::new(Some(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned())), 0, None, parts)
    }

    fn new(
        path: Option<&Path>,
        address: usize,
        home: Option<(CString, Range<usize>)>,
        parts: Result<Vec<Part>, String>,
    ) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let object = path.map(|path| path.to_string_lossy().into());
        Self {
            module: COUNT.fetch_add(1, Relaxed) + 1,
            object,
            address,
            home,
            parts: Mutex::new(parts.map(Arc::from)),
            index: Mutex::default(),
            attachments: Attachments::default(),
        }
    }

    /// Whether `address` is in the object that holds the image.
    pub fn is_beside(&self, address: usize) -> bool {
        self.home.as_ref().is_some_and(|(_, span)| span.contains(&address))
    }

    /// Gives `work` the image's index and bytes, or says why they cannot be had. It asks the loader,
    /// so hold no lock.
    pub fn with_index<R>(&self, work: impl FnOnce(&mut Index, &[&[u8]]) -> R) -> Result<R, String> {
        let parts = with_fork_lock(|| sys::lock(&self.parts).clone())?;
        let is_home = |object: objects::Object<'_>| {
            self.home.as_ref().is_some_and(|(name, span)| object.name() == name.as_c_str() && object.span() == *span)
        };
        if parts.iter().any(|part| matches!(part, Part::Borrowed(_)))
            && objects::at(self.address, is_home) != Some(true)
        {
            return Err("the library that held it has been unloaded".to_owned());
        }
        let bytes = parts.iter().map(|part| match part {
            // SAFETY: it is a read-only segment of an object that is still loaded, and whose code is in use.
            Part::Borrowed(range) => unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) },
            Part::Copied(bytes) => bytes.as_slice(),
        });
        Ok(with_fork_lock(|| {
            let index = &mut *sys::lock(&self.index);
            let result = work(index, &bytes.collect::<Vec<_>>());
            // cuDNN loads single cubins of many megabytes, which only a snapshot needs again.
            if index.is_complete() && config::get().modes.snapshot.is_none() {
                *sys::lock(&self.parts) = Ok(Arc::default());
            }
            result
        }))
    }

    pub fn architectures(&self) -> Vec<String> {
        self.with_index(Index::architectures).unwrap_or_default().iter().map(ToString::to_string).collect()
    }
}

fn wrapper_at(address: usize) -> Option<Wrapper> {
    let mut bytes = [0; Wrapper::LEN];
    let len = read_unsure(address, &mut bytes);
    Wrapper::parse(&bytes[..len])
}

fn word_at(address: usize) -> Option<usize> {
    let mut bytes = [0; 8];
    (address >= PAGE && read_unsure(address, &mut bytes) == 8).then(|| usize::from_ne_bytes(bytes))
}

fn copy(address: usize, max_len: usize) -> Result<Vec<u8>, String> {
    let measure = || cudatrace_image::measure(&mut |offset, out| read_unsure(address.wrapping_add(offset), out));
    let len = on_large_stack(measure).map_err(|error| error.to_string())?;
    let mut bytes = Vec::new();
    if len > max_len || bytes.try_reserve_exact(len).is_err() {
        return Err(too_large(len));
    }
    // In steps, so that a wrong length costs no more memory than there is to read.
    while bytes.len() < len {
        let start = bytes.len();
        bytes.resize(len.min(start + (1 << 20)), 0);
        if read_unsure(address + start, &mut bytes[start..]) < bytes.len() - start {
            return Err(format!("it says that it is {len} bytes long, and runs into unreadable memory"));
        }
    }
    tracing::debug!("copied an image of {len} bytes");
    Ok(bytes)
}

fn too_large(len: usize) -> String {
    format!("at {len} bytes it is too large to keep")
}
