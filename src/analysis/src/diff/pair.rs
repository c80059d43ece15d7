//! What differs between two launches of one kernel.

use cudatrace_trace::event::{ArgsFrom, Dim3, Kernel, Value};
use cudatrace_trace::names::ArgClass;
use cudatrace_trace::text::{self, Dims, Escaped};

use super::address::ADDRESS;
use super::catalog::{Build, Dimensions, Scalar};
use super::changes::{ChangeKey, Kind, Location, Tally};
use super::structs::Field;
use crate::fields;
use crate::fmt::exact_bytes;

/// Two launches that are being compared.
pub struct Pair<'a> {
    pub tally: &'a mut Tally,
    pub key: ChangeKey,
    pub location: Location,
    pub has_changed: bool,
}

impl Pair<'_> {
    /// Counts a change, if there is one.
    pub fn compare<T: PartialEq + std::hash::Hash>(
        &mut self,
        kind: Kind,
        a: T,
        b: T,
        spell: impl Fn(&T) -> String,
    ) -> bool {
        let differs = a != b;
        if differs {
            self.tally.add_values(ChangeKey { kind, ..self.key }, self.location, a, b, spell);
            self.has_changed = true;
        }
        differs
    }

    /// What only one side knows is no change.
    fn compare_known<T: PartialEq + std::hash::Hash>(
        &mut self,
        kind: Kind,
        a: Option<T>,
        b: Option<T>,
        spell: impl Fn(&T) -> String,
    ) {
        if let Some((a, b)) = a.zip(b) {
            self.compare(kind, a, b, spell);
        }
    }

    pub fn dimensions(&mut self, a: &Dimensions, b: &Dimensions) {
        let volume = |dims: Dim3| dims.into_iter().map(f64::from).product();
        for (kind, a, b) in [(Kind::Grid, a.grid, b.grid), (Kind::Block, a.block, b.block)] {
            if self.compare(kind, a, b, |&dims| Dims(dims).to_string()) {
                self.tally.add_ratio(kind, volume(a), volume(b));
            }
        }
        self.compare(Kind::Shared, a.shared_bytes, b.shared_bytes, |&bytes| exact_bytes(bytes));
        let attributes = |of: &Dimensions| (of.cluster, of.cooperative);
        self.compare(Kind::Attributes, attributes(a), attributes(b), |&(cluster, cooperative)| {
            let cluster = cluster.map_or("no cluster".to_owned(), |dims| format!("cluster {}", Dims(dims)));
            cluster + if cooperative { ", cooperative" } else { "" }
        });
    }

    pub fn scalars(&mut self, [old, new]: [&Build; 2], a: &[u64], b: &[u64]) {
        // A layout that no longer fits the name's types leaves some of them untyped.
        let is_alike = |(a, b): (&Scalar, &Scalar)| a.index == b.index;
        if !old.scalars.iter().zip(&new.scalars).all(is_alike) {
            return;
        }
        for ((&scalar, &a), &b) in old.scalars.iter().zip(a).zip(b) {
            self.key.argument = Some(scalar.index);
            if self.compare(Kind::Scalar, a, b, |&bits| spell_scalar(old, scalar, bits)) {
                let [a, b] = [a, b].map(|bits| magnitude(old.value(scalar, bits)));
                self.tally.add_ratio(Kind::Scalar, a, b);
            }
        }
        self.key.argument = None;
    }

    /// `a` and `b` are each launch's opaque arguments, end to end.
    pub fn opaques(&mut self, [old, new]: [&Build; 2], mut a: &[u8], mut b: &[u8]) {
        if a.len() != b.len() || old.kernel.params() != new.kernel.params() {
            return;
        }
        for opaque in &old.opaques {
            let Some((own, other)) = a.split_off(..opaque.size).zip(b.split_off(..opaque.size)) else { break };
            self.key.argument = Some(opaque.index);
            let [known, other_known] = [old, new].map(|build| fields::of(&build.kernel, opaque.index));
            if !known.is_empty() && known == other_known {
                let mut numbers =
                    known.iter().filter(|field| !matches!(field.ty.class, ArgClass::Pointer | ArgClass::Opaque));
                if let Some(field) = numbers.find(|field| field.of(own).bytes != field.of(other).bytes) {
                    let spell = |bytes| format!("{}={}", Escaped(&field.name), text::value(&field.of(bytes)));
                    self.compare(Kind::Struct, spell(own), spell(other), String::clone);
                }
            } else if let Some([own, other]) = opaque.difference(own, other) {
                self.compare(Kind::Struct, own, other, Field::to_string);
            }
        }
        self.key.argument = None;
    }

    pub fn builds(&mut self, a: &Kernel, b: &Kernel) {
        if let (Some(old), Some(new), None) = (&a.facts.layout, &b.facts.layout, self.key.by) {
            let sizes = |kernel| Kernel::params(kernel).iter().map(|param| param.size);
            // Offsets that were worked out from PTX or from the calls can be off for aligned structs.
            let are_exact = [old, new].iter().all(|layout| matches!(layout.from, ArgsFrom::Cubin | ArgsFrom::Driver));
            let with_offsets = sizes(a).eq(sizes(b));
            if are_exact || !with_offsets {
                self.compare(Kind::Layout, a.params(), b.params(), |params| {
                    let each = params.iter().map(|param| match with_offsets {
                        true => format!("{} at {}", param.size, param.offset),
                        false => param.size.to_string(),
                    });
                    format!("({})", each.collect::<Vec<_>>().join(", "))
                });
            }
        }
        let (a, b) = (&a.facts, &b.facts);
        let spell_static = |&bytes: &u32| format!("{} static", exact_bytes(bytes.into()));
        self.compare_known(Kind::Shared, a.static_shared_bytes, b.static_shared_bytes, spell_static);
        self.compare_known(Kind::Registers, a.registers, b.registers, u32::to_string);
        self.compare_known(Kind::Code, a.code_hash, b.code_hash, |hash| format!("{hash:016x}"));
    }
}

fn spell_scalar(build: &Build, scalar: Scalar, bits: u64) -> String {
    match build.value(scalar, bits) {
        _ if bits == ADDRESS => "an address".to_owned(),
        Some(Value::Signed(value)) => value.to_string(),
        Some(Value::Unsigned(value)) => value.to_string(),
        Some(Value::Bool(value)) if bits <= 1 => value.to_string(),
        Some(Value::F32(value)) if !value.is_nan() => format!("{value:?}"),
        Some(Value::F64(value)) if !value.is_nan() => format!("{value:?}"),
        _ => format!("{bits:#x}"),
    }
}

fn magnitude(value: Option<Value>) -> f64 {
    match value {
        Some(Value::Signed(value)) => value as f64,
        Some(Value::Unsigned(value)) => value as f64,
        Some(Value::F32(value)) => value.into(),
        Some(Value::F64(value)) => value,
        _ => f64::NAN,
    }
}
