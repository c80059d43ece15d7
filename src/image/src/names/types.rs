//! What a parameter's type says about its bytes.

use super::short;
use super::syntax::{Outline, unqualified};

/// How to read an argument's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ArgClass {
    Signed,
    Unsigned,
    Bool,
    /// IEEE 754, of 4 or 8 bytes.
    Float,
    Half,
    BFloat16,
    Pointer,
    /// Structs, enums, lambdas, and types that the name leaves unresolved.
    Opaque,
}

/// A parameter's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArgType {
    /// As C++ spells it: `float*`, `unsigned int`.
    pub name: String,
    /// At most 32 characters, for text.
    pub short: String,
    pub class: ArgClass,
}

impl ArgType {
    /// Such as `std::array<char*, 3ul>`, in which PyTorch's elementwise kernels take their tensors. It has no padding.
    pub fn is_pointer_array(&self) -> bool {
        let elements = self.name.strip_prefix("std::array<").or_else(|| self.name.strip_prefix("at::detail::Array<"));
        let parts = elements.and_then(|rest| rest.strip_suffix('>')?.rsplit_once(", "));
        parts.is_some_and(|(element, len)| element.ends_with('*') && !len.contains('>'))
    }

    /// The type spelled `name`, unless it cannot be `size` bytes long.
    pub fn parse(name: &str, size: u32) -> Option<ArgType> {
        let (class, expected) = classify(unqualified(name))?;
        (expected.unwrap_or(size) == size).then(|| ArgType {
            name: name.to_owned(),
            short: short::type_name(name),
            class,
        })
    }
}

/// The class of a type and its size on 64-bit Linux, where the name fixes one.
fn classify(name: &str) -> Option<(ArgClass, Option<u32>)> {
    use ArgClass::*;
    let (class, size) = match name {
        "" | "void" | "..." => return None,
        "bool" => (Bool, 1),
        "char" if cfg!(target_arch = "aarch64") => (Unsigned, 1),
        "char" | "signed char" => (Signed, 1),
        "short" => (Signed, 2),
        "int" | "wchar_t" => (Signed, 4),
        "long" | "long long" => (Signed, 8),
        "unsigned char" | "char8_t" => (Unsigned, 1),
        "unsigned short" | "char16_t" => (Unsigned, 2),
        "unsigned" | "unsigned int" | "char32_t" => (Unsigned, 4),
        "unsigned long" | "unsigned long long" => (Unsigned, 8),
        "float" => (Float, 4),
        "double" => (Float, 8),
        "__half" | "_Float16" | "c10::Half" | "cutlass::half_t" | "Eigen::half" => (Half, 2),
        "__nv_bfloat16" | "std::bfloat16_t" | "c10::BFloat16" | "cutlass::bfloat16_t" | "Eigen::bfloat16" => {
            (BFloat16, 2)
        }
        "__int128" | "unsigned __int128" => (Opaque, 16),
        _ if is_pointer(name) => (Pointer, 8),
        _ => return Some((Opaque, None)),
    };
    Some((class, Some(size)))
}

/// True of pointers and references to data, arrays and functions; not of pointers to members.
fn is_pointer(name: &str) -> bool {
    let ends_in_pointer = |text: &str| text.ends_with(['*', '&']) && !text.ends_with("::*");
    // `void (*)(int)` and `float (*) [4]` keep their declarator in parentheses.
    let declarator = || {
        let outline = Outline::of(name)?;
        let open = outline.top.find(" (");
        let open = open.filter(|&open| !name[..open].ends_with("decltype"))?;
        Outline::of(&name[open..])?.inside('(').map(unqualified)
    };
    ends_in_pointer(name) || name.ends_with([')', ']']) && declarator().is_some_and(ends_in_pointer)
}
