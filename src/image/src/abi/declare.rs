//! The macros that declare a C interface, and what they note down for the test against the headers.

#[derive(Debug)]
pub struct StructFacts {
    /// Every C type that has this layout.
    pub c_names: &'static [&'static str],
    pub size: usize,
    /// The C type may go on after the fields that are declared.
    pub is_prefix: bool,
    pub fields: &'static [FieldFacts],
}

#[derive(Debug)]
pub struct FieldFacts {
    /// Of the first, where an array stands for several.
    pub c_name: &'static str,
    pub offset: usize,
    pub size: usize,
}

#[derive(Debug)]
pub struct ConstantFacts {
    pub c_name: &'static str,
    pub value: u64,
}

#[derive(Debug)]
pub struct FunctionFacts {
    pub symbols: &'static [&'static str],
    pub parameter_sizes: &'static [usize],
}

/// Where a table of functions gets their addresses.
pub trait FunctionSource {
    /// `F` is the function pointer type that the headers give `symbol`.
    fn function<F: Copy>(&self, symbol: &str) -> Option<F>;
}

/// The value that a query wrote, if it succeeded.
#[inline]
pub fn ask<T: Default>(query: impl FnOnce(&mut T) -> Result<(), i32>) -> Option<T> {
    let mut value = T::default();
    query(&mut value).ok().map(|()| value)
}

/// Declares structs, and `STRUCTS`. `..` after the C names marks one of which only the start is declared.
macro_rules! c_structs {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident = $($c_name:literal)|+ $(, $prefix:tt)? {
            $($(#[$field_attribute:meta])* $field:ident: $type:ty = $c_field:literal,)*
        }
    )*) => {
        $(
            $(#[$attribute])*
            #[derive(Clone, Copy, Debug, Default)]
            #[repr(C)]
            pub struct $name {
                $($(#[$field_attribute])* pub $field: $type,)*
            }
        )*

        pub const STRUCTS: &[super::declare::StructFacts] = &[$(super::declare::StructFacts {
            c_names: &[$($c_name),+],
            size: size_of::<$name>(),
            is_prefix: !stringify!($($prefix)?).is_empty(),
            fields: &[$(super::declare::FieldFacts {
                c_name: $c_field,
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            }),*],
        }),*];
    };
}
pub(super) use c_structs;

/// Declares modules of constants, and `CONSTANTS`.
macro_rules! c_constants {
    ($(
        $(#[$attribute:meta])*
        pub mod $module:ident: $type:ty { $($name:ident = $value:literal, $c_name:literal;)* }
    )*) => {
        $(
            $(#[$attribute])*
            pub mod $module {
                $(pub const $name: $type = $value;)*
            }
        )*

        pub const CONSTANTS: &[super::declare::ConstantFacts] =
            &[$($(super::declare::ConstantFacts { c_name: $c_name, value: $value },)*)*];
    };
}
pub(super) use c_constants;

/// Declares `Functions`, a table of a library's functions, and `FUNCTIONS`. Each becomes a method that
/// gives `Err` with the function's status, or with -1 if the library lacks it. Handles are `usize`, and
/// output parameters references, so the methods are as safe as the handles that they are given.
macro_rules! c_functions {
    ($($method:ident = $($symbol:literal)|+ ($($parameter:ident: $type:ty),*);)*) => {
        #[derive(Debug, Default)]
        pub struct Functions {
            $($method: Option<extern "C" fn($($type),*) -> i32>,)*
        }

        impl Functions {
            pub fn find(source: &impl super::declare::FunctionSource) -> Self {
                Self { $($method: None$(.or_else(|| source.function($symbol)))+,)* }
            }

            $(
                #[inline]
                #[allow(clippy::too_many_arguments, reason = "they are the C function's")]
                pub fn $method(&self, $($parameter: $type),*) -> Result<(), i32> {
                    match self.$method.ok_or(-1)?($($parameter),*) {
                        0 => Ok(()),
                        status => Err(status),
                    }
                }
            )*
        }

        pub const FUNCTIONS: &[super::declare::FunctionFacts] = &[$(super::declare::FunctionFacts {
            symbols: &[$($symbol),+],
            parameter_sizes: &[$(size_of::<$type>()),*],
        }),*];
    };
}
pub(super) use c_functions;
