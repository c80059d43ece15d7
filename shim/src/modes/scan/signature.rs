//! What a kernel's name says of the memory behind its parameters.

use cudatrace_trace::event::{Dtype, Kernel};

use crate::sys::guard::on_large_stack;

pub struct Signature {
    /// Of the elements, for each parameter.
    pub dtypes: Vec<Option<Dtype>>,
    /// For each parameter, whether it is an array of pointers. Any other struct may have stale ones in its padding.
    pub pointer_arrays: Vec<bool>,
    /// It is one of PyTorch's own, which write through no pointer that lies in memory.
    pub is_direct: bool,
    /// It is one of those that give each element of their result a value.
    pub is_elementwise: bool,
}

impl Signature {
    pub fn of(kernel: &Kernel) -> Self {
        let symbol = kernel.facts.symbol.as_deref().unwrap_or_default();
        let types = on_large_stack(|| kernel.types());
        let declared = types.iter().map(|ty| pointee(&ty.as_ref()?.name));
        // CuPy names a kernel after its arguments' types: `cupy_add__float32_float32_float32`.
        let suffix = symbol.strip_prefix("cupy_").and_then(|name| name.rsplit_once("__"));
        let mut words = suffix.into_iter().flat_map(|(_, types)| types.split('_'));
        Self {
            dtypes: declared.map(|declared| declared.or(words.next().and_then(of_numpy))).collect(),
            pointer_arrays: types.iter().map(|ty| ty.as_ref().is_some_and(|ty| ty.is_pointer_array())).collect(),
            is_direct: symbol.starts_with("_ZN2at6native") || symbol.starts_with("triton_"),
            is_elementwise: symbol.starts_with("_ZN2at6native")
                && ["ed_elementwise_kernel", "18elementwise_kernel", "distribution_elementwise", "13reduce_kernel"]
                    .iter()
                    .any(|it| symbol.contains(it)),
        }
    }
}

fn of_numpy(name: &str) -> Option<Dtype> {
    match name {
        "float16" => Some(Dtype::HALF),
        "float32" => Some(Dtype::FLOAT),
        "float64" => Some(Dtype::DOUBLE),
        // These are Python's scalars.
        "float" | "int" => None,
        _ => Dtype::named(name),
    }
}

/// A pointer to bytes says nothing, since that is how memory of any type is passed.
fn pointee(parameter: &str) -> Option<Dtype> {
    let (element, _) = parameter.split_once('*').filter(|(_, rest)| !rest.contains('*'))?;
    Dtype::named(match element.trim_end_matches(" volatile").trim_end_matches(" const") {
        "__half" | "__half2" | "_Float16" | "c10::Half" | "cutlass::half_t" | "Eigen::half" => "half",
        "__nv_bfloat16" | "__nv_bfloat162" | "c10::BFloat16" | "cutlass::bfloat16_t" | "Eigen::bfloat16" => "bfloat16",
        "float" | "float2" | "float3" | "float4" => "float",
        "double" | "double2" | "double3" | "double4" => "double",
        "__nv_fp8_e4m3" | "__nv_fp8x2_e4m3" | "__nv_fp8x4_e4m3" | "c10::Float8_e4m3fn" => "float8_e4m3fn",
        "__nv_fp8_e5m2" | "__nv_fp8x2_e5m2" | "__nv_fp8x4_e5m2" | "c10::Float8_e5m2" => "float8_e5m2",
        complex if complex.ends_with("complex<float>") => "complex64",
        complex if complex.ends_with("complex<double>") => "complex128",
        "bool" => "bool",
        "int" => "int32",
        "unsigned int" => "uint32",
        "long" | "long long" => "int64",
        "unsigned long" | "unsigned long long" => "uint64",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use cudatrace_trace::event::{ArgsFrom, KernelFacts, Layout, Param};

    use super::*;

    fn dtypes(symbol: &str, sizes: &[u32]) -> Vec<&'static str> {
        let params = sizes.iter().map(|&size| Param { offset: 0, size }).collect();
        let layout = Some(Layout { from: ArgsFrom::Cubin, params });
        let kernel = Kernel::new(0, KernelFacts { symbol: Some(symbol.to_owned()), layout, ..KernelFacts::default() });
        Signature::of(&kernel).dtypes.into_iter().map(|dtype| dtype.map_or("?", Dtype::name)).collect()
    }

    #[test]
    fn a_pointer_to_numbers_gives_their_type_and_no_other_parameter_does() {
        // f(float const*, __half2*, float**, void*, float, int*)
        assert_eq!(dtypes("_Z1fPKfP7__half2PPfPvfPi", &[8, 8, 8, 8, 4, 8]), ["float", "half", "?", "?", "?", "int32"]);
        assert_eq!(dtypes("cupy_multiply__float16_float_float64", &[32, 4, 32, 24]), ["half", "?", "double", "?"]);
    }
}
