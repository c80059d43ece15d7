//! One piece of evidence against a launch.

use std::fmt::{self, Display};

use cudatrace_trace::event::{Field, Kernel};

use crate::fields;

/// How much a sign counts. Only the order matters, and these are its landmarks.
pub type Weight = u32;
/// Enough alone to explain the error: a pointer into freed memory.
pub const DAMNING: Weight = 100;
/// Seldom true of a sound launch, so it outranks how recent a launch is.
pub const STRONG: Weight = 85;
/// A bad address in what may not be a pointer.
pub const LIKELY: Weight = 75;
/// A value that had never changed has changed.
pub const CHANGED: Weight = 50;
/// It makes the error possible.
pub const FITTING: Weight = 35;
/// True of many sound launches too.
pub const SLIGHT: Weight = 12;

/// An argument, or a word inside one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub argument: usize,
    pub offset: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Sign {
    pub weight: Weight,
    pub text: String,
    /// Only the strongest sign about one place is given.
    pub place: Option<Place>,
    /// It only lets the wrong data do harm, so an earlier launch with the same sign may well have passed.
    pub needs_bad_data: bool,
}

impl Sign {
    pub fn new(weight: Weight, text: impl Into<String>) -> Self {
        Self { weight, text: text.into(), place: None, needs_bad_data: false }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    pub fn given_bad_data(self) -> Self {
        Self { needs_bad_data: true, ..self }
    }
}

impl Place {
    pub fn field(self, kernel: &Kernel) -> Option<&Field> {
        let offset = self.offset?;
        fields::of(kernel, self.argument).iter().find(|field| field.place.offset == offset)
    }

    /// Its bytes are one value, and not a word that may be padding.
    pub fn is_exact(self, kernel: &Kernel) -> bool {
        self.offset.is_none() || self.field(kernel).is_some()
    }

    pub fn in_words(self, kernel: &Kernel) -> String {
        let named = |field: &Field| format!("the field {} of argument {}", field.name, self.argument);
        self.field(kernel).map_or_else(|| self.to_string(), named)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            Some(offset) => write!(f, "the word at byte {offset} of argument {}", self.argument),
            None => write!(f, "argument {}", self.argument),
        }
    }
}
