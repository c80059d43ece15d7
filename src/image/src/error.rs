use crate::MAX_PARAM_BYTES;

/// Why an image, or a part of one, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("not a fatbin, a cubin or PTX")]
    NotAnImage,
    #[error("not an executable, library, object, archive, fatbin, cubin or PTX")]
    UnknownFile,
    #[error("the {0} is cut short")]
    Truncated(&'static str),
    #[error("damaged {what}: {why}")]
    Damaged { what: &'static str, why: Box<str> },
    #[error("{0} cannot be read")]
    Unsupported(&'static str),
    #[error("the entry is {0} bytes once decompressed, over the limit of 1 GiB")]
    TooLarge(u64),
    #[error("no memory for the entry's {0} decompressed bytes")]
    OutOfMemory(usize),
    #[error("the kernels' names and layouts take more than 64 MiB")]
    TooManyKernels,
    #[error("the parameters take more than CUDA's limit of {MAX_PARAM_BYTES} bytes")]
    ParamsTooLarge,
    #[error("the cubin has no attributes for this kernel")]
    NoAttributes,
    #[error("the image does not hold this kernel")]
    NoSuchKernel,
}

impl Error {
    pub(crate) fn damaged(what: &'static str, why: impl ToString) -> Error {
        let why = why.to_string().into();
        Error::Damaged { what, why }
    }

    /// Whether the bytes are at fault, rather than beyond this reader or its limits.
    pub fn is_damage(&self) -> bool {
        matches!(
            self,
            Error::NotAnImage | Error::UnknownFile | Error::NoAttributes | Error::Truncated(_) | Error::Damaged { .. }
        )
    }
}
