//! Why two launches of one kernel gave different results, as far as their arguments show.

use cudatrace_trace::event::{Argument, Buffer, Value};

use super::super::address::{bits_of, is_user_mapping};
use super::super::structs::{Field, LARGEST_STRUCT, may_be_pointers, read_alike, read_bare};
use super::found::Found;
use crate::fields;
use crate::findings::OwnedLaunch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// A scalar, or a number in a small struct.
    Value,
    /// A pointer, to other contents or to another place in the same.
    Input,
    /// Bytes that may as well be padding.
    Doubtful,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub weight: Weight,
    pub argument: usize,
    /// `argument 1, bytes 4 to 7: 0.5 -> 0.75`
    pub text: String,
}

/// The weightiest first.
pub fn changes([a, b]: [(&OwnedLaunch, &Found); 2]) -> Vec<Change> {
    let [own, other] = [a.0, b.0].map(|launch| launch.shape.kernel.arguments(launch.args.as_deref()));
    let mut all = Vec::new();
    for (argument, (own, other)) in own.zip(other).enumerate() {
        let mut add =
            |weight, what: String| all.push(Change { weight, argument, text: format!("argument {argument}{what}") });
        let [known, other_known] = [a.0, b.0].map(|launch| fields::of(&launch.shape.kernel, argument));
        match own.bytes.zip(other.bytes).filter(|_| !known.is_empty() && known == other_known) {
            Some((own, other)) => known.iter().for_each(|field| {
                let mut add = |weight, what| add(weight, format!(", field {}{what}", field.name));
                compare([field.of(own), field.of(other)], [a.1, b.1], &mut add);
            }),
            None => compare([own, other], [a.1, b.1], &mut add),
        }
    }
    all.sort_by_key(|change| change.weight);
    all
}

fn compare(arguments: [Argument<'_>; 2], found: [&Found; 2], add: &mut impl FnMut(Weight, String)) {
    let [Some(own), Some(other)] = arguments.map(|it| it.bytes) else { return };
    let is_bare = own.len() <= 8 && (arguments[0].ty.is_none() || arguments[0].value().is_some());
    let skipped = arguments[0].param.offset.wrapping_neg() as usize % 8 * usize::from(own.len() > 8);
    let starts = (skipped > 0).then_some(0).into_iter().chain((skipped..own.len().min(other.len())).step_by(8));
    for start in starts {
        let end = if start < skipped { skipped } else { start + 8 }.min(own.len()).min(other.len());
        let words = [own, other].map(|bytes| &bytes[start..end]);
        let bits = words.map(bits_of);
        let place =
            |from: usize, to: usize| if is_bare { String::new() } else { format!(", bytes {from} to {}", to - 1) };
        match [0, 1].map(|side| found[side].buffer_at(bits[side])) {
            [Some(own), Some(other)] => {
                let what = pointers([(own, bits[0]), (other, bits[1])], found[0]);
                what.into_iter().for_each(|what| add(Weight::Input, format!("{}: {what}", place(start, end))));
            }
            [None, None] if bits[0] != bits[1] && !bits.into_iter().any(is_user_mapping) => {
                if is_bare {
                    let [own, other] = [0, 1].map(|side| spell(arguments[side], words[side]));
                    add(Weight::Value, format!(": {own} -> {other}"));
                } else if !may_be_pointers(bits) && words[0].len() >= 4 {
                    let is_small = own.len() <= LARGEST_STRUCT;
                    match halves(words) {
                        Some((at, [own, other])) => add(
                            if is_small { Weight::Value } else { Weight::Doubtful },
                            format!("{}: {own} -> {other}", place(start + at, start + at + 4)),
                        ),
                        None if is_small => {
                            add(Weight::Doubtful, format!("{}: {:#x} -> {:#x}", place(start, end), bits[0], bits[1]))
                        }
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }
}

/// The first half of a word that is an ordinary number on both sides, and not the same one.
fn halves(words: [&[u8]; 2]) -> Option<(usize, [Field; 2])> {
    let mut pairs = (0..).step_by(4).zip(words[0].chunks_exact(4).zip(words[1].chunks_exact(4)));
    pairs.find_map(|(at, (own, other))| {
        Some((at, read_alike([own, other].map(|it| bits_of(it) as u32))?.map(Field::whole)))
    })
}

fn spell(argument: Argument<'_>, bytes: &[u8]) -> String {
    match argument.value() {
        Some(Value::Signed(value)) => value.to_string(),
        Some(Value::Unsigned(value)) => value.to_string(),
        Some(Value::Bool(value)) => value.to_string(),
        Some(Value::F32(value)) => format!("{value:?}"),
        Some(Value::F64(value)) => format!("{value:?}"),
        Some(Value::Pointer(address)) => format!("{address:#x}"),
        None => Field::whole(read_bare(bytes)).to_string(),
    }
}

/// Results, workspaces and what only padding points to are left out.
fn pointers([(own, own_address), (other, other_address)]: [(&Buffer, u64); 2], found: &Found) -> Option<String> {
    let is_alike = (own.bytes, own.dtype) == (other.bytes, other.dtype) && (own.dtype.is_some() || !own.tensor);
    let hashes = [own, other].map(|it| it.before.filter(|_| !(it.new && it.is_changed())).map(|it| it.hash));
    let offsets = [own_address - own.address, other_address - other.address];
    let name = found.name_of(own);
    match hashes {
        _ if !is_alike => None,
        [Some(own), Some(other)] if own != other => Some(format!("its input, {name}, holds other values")),
        // An allocator of the program's own may put the same array anywhere in its pool.
        _ if offsets[0] != offsets[1] && own.tensor => {
            Some(format!("it points into {name} at byte {} -> {}", offsets[0], offsets[1]))
        }
        _ => None,
    }
}
