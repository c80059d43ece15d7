//! Numbers for kernels and launch shapes that mean the same in both traces.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudatrace_trace::event::{Argument, Dim3, Kernel, KernelFacts, Launch, Value};
use cudatrace_trace::names::{ArgClass, stable_symbol};
use foldhash::HashMap;

use super::digest::digest;
use super::kernel_names;
use super::origin::Origins;
use super::structs::{LARGEST_STRUCT, Opaque};

pub type NameId = u32;
pub type BuildId = u32;
pub type ConfigId = u32;

/// A kernel's identity across rebuilds.
#[derive(Debug)]
pub struct Name {
    /// The first kernel seen under it.
    pub kernel: Arc<Kernel>,
    pub title: String,
    pub words: BTreeSet<String>,
    pub family: u32,
}

/// One compilation of a kernel.
#[derive(Debug)]
pub struct Build {
    pub name: NameId,
    pub kernel: Arc<Kernel>,
    pub scalars: Vec<Scalar>,
    pub opaques: Vec<Opaque>,
    /// It has a struct that is too large to be among the `opaques`.
    pub has_large_struct: bool,
}

/// A parameter whose value is compared.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    pub index: usize,
    /// Its place among the packed arguments.
    pub at: usize,
    pub size: usize,
}

/// All of a launch that is compared, but for its scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub build: BuildId,
    pub name: NameId,
    pub dimensions: Dimensions,
    pub status: Option<i32>,
    pub has_values: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub cluster: Option<Dim3>,
    pub cooperative: bool,
}

impl Dimensions {
    pub fn of(launch: &Launch<'_>) -> Self {
        let shape = launch.shape;
        Self {
            grid: shape.grid,
            block: shape.block,
            shared_bytes: shape.shared_bytes,
            cluster: shape.cluster,
            cooperative: shape.cooperative,
        }
    }
}

/// Whole words, since this is hashed for every launch and arrays are hashed as slices.
impl std::hash::Hash for Dimensions {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let word = |[x, y, z]: Dim3| u128::from(x) | u128::from(y) << 32 | u128::from(z) << 64;
        (word(self.grid), word(self.block), self.shared_bytes, self.cluster, self.cooperative).hash(state);
    }
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub names: Vec<Name>,
    pub origins: Origins,
    builds: Vec<Build>,
    /// Each with a digest that leaves out how its kernel was compiled.
    configs: Vec<(Config, u64)>,
    name_ids: HashMap<Option<String>, NameId>,
    family_ids: HashMap<String, u32>,
    build_ids: HashMap<(NameId, KernelFacts), BuildId>,
    config_ids: HashMap<Config, ConfigId>,
}

impl Catalog {
    pub fn name(&self, id: NameId) -> &Name {
        &self.names[id as usize]
    }

    pub fn build(&self, id: BuildId) -> &Build {
        &self.builds[id as usize]
    }

    pub fn config(&self, id: ConfigId) -> &Config {
        &self.configs[id as usize].0
    }

    pub fn config_digest(&self, id: ConfigId) -> u64 {
        self.configs[id as usize].1
    }

    #[inline]
    pub fn add_config(&mut self, config: Config) -> ConfigId {
        *self.config_ids.entry(config).or_insert_with(|| {
            self.configs.push((config, digest((config.name, config.dimensions))));
            self.configs.len() as ConfigId - 1
        })
    }

    pub fn add_kernel(&mut self, kernel: &Arc<Kernel>) -> BuildId {
        let name = self.add_name(kernel);
        let compared = KernelFacts {
            layout: kernel.facts.layout.clone(),
            registers: kernel.facts.registers,
            static_shared_bytes: kernel.facts.static_shared_bytes,
            code_hash: kernel.facts.code_hash,
            ..KernelFacts::default()
        };
        *self.build_ids.entry((name, compared)).or_insert_with(|| {
            self.builds.push(Build::new(name, kernel));
            self.builds.len() as BuildId - 1
        })
    }

    fn add_name(&mut self, kernel: &Arc<Kernel>) -> NameId {
        let symbol = kernel.facts.symbol.as_deref().map(stable_symbol);
        *self.name_ids.entry(symbol).or_insert_with(|| {
            let title = kernel_names::title(kernel.names().map_or("", |names| &names.full));
            let unused = self.family_ids.len() as u32;
            self.names.push(Name {
                kernel: kernel.clone(),
                title: title.to_owned(),
                words: kernel_names::words(title),
                family: *self.family_ids.entry(kernel_names::family(title)).or_insert(unused),
            });
            self.names.len() as NameId - 1
        })
    }
}

impl Build {
    fn new(name: NameId, kernel: &Arc<Kernel>) -> Self {
        let (mut scalars, mut opaques, mut has_large_struct, mut at) = (Vec::new(), Vec::new(), false, 0);
        for (index, argument) in kernel.arguments(None).enumerate() {
            let size = argument.param.size as usize;
            match argument.ty.map(|ty| ty.class) {
                Some(ArgClass::Pointer) => {}
                // An empty struct, such as a functor, takes one byte.
                Some(ArgClass::Opaque) if size == 1 => {}
                Some(ArgClass::Opaque) | None if size > LARGEST_STRUCT => has_large_struct = true,
                Some(ArgClass::Opaque) => opaques.push(Opaque { index, at, size, is_bare: false }),
                None => opaques.push(Opaque { index, at, size, is_bare: size <= 8 }),
                Some(_) => scalars.push(Scalar { index, at, size }),
            }
            at += size;
        }
        Self { name, kernel: kernel.clone(), scalars, opaques, has_large_struct }
    }

    /// What `bits` mean as this scalar.
    pub fn value(&self, scalar: Scalar, bits: u64) -> Option<Value> {
        let argument = Argument {
            param: self.kernel.params()[scalar.index],
            ty: self.kernel.types()[scalar.index].as_ref(),
            bytes: Some(&bits.to_le_bytes()[..scalar.size]),
        };
        argument.value()
    }
}
