//! What sets a launch apart from every earlier launch of its kernel.
//!
//! The earlier launches that are not known to have finished count too. Had one of them been given the
//! same bad value, it would have been the first to fail, and the sign is then its own.

use cudatrace_trace::event::{Argument, Kernel, Launch, Value};
use cudatrace_trace::names::ArgClass;
use foldhash::HashMap;

use super::sign::{CHANGED, FITTING, LIKELY, Place, SLIGHT, STRONG, Sign, Weight};
use super::symptom::Symptom;
use crate::fields;
use crate::fmt::{counted, number};
use crate::model::ProcessModel;

/// Over all kernels, which comes to 64 MiB. A kernel that finds no room has no history.
const MAX_SLOTS: usize = 1 << 20;
/// The widest load takes 16 bytes, so more alignment than that makes no difference.
const FULL_ALIGNMENT: i64 = 16;
/// The alignment that stands for a null pointer.
const NULL: i64 = 0;
/// A value this many times any before it is a jump.
const JUMP: u64 = 16;
/// After this many finished launches, a job is past its start, and a new kernel is news.
const SETTLED: u64 = 50;

/// One number that can be read from each launch of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Feature {
    Grid(usize),
    Block(usize),
    SharedBytes,
    Number(Place),
    Alignment(Place),
}

/// The values that one feature has had.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    least: i64,
    most: i64,
    count: u64,
    /// A Bloom filter of them. It can take a new value for an old one, and never the reverse.
    filter: u128,
    /// How many were new, and the place among them of the last that was.
    distinct: u64,
    last_new: u64,
}

#[derive(Debug, Default)]
struct KernelHistory {
    launches: u64,
    finished: u64,
    slots: Vec<Slot>,
}

#[derive(Debug, Default)]
pub struct History {
    kernels: HashMap<usize, KernelHistory>,
    slots: usize,
    finished: u64,
    /// It has been given only the latest launches of a long trace.
    pub is_partial: bool,
}

impl History {
    pub fn add(&mut self, model: &ProcessModel, launch: &Launch<'_>, has_finished: bool) {
        let kernel = self.kernels.entry(launch.kernel().index).or_insert_with(|| {
            let mut wanted = 0;
            for_each_feature(model, launch, |_, _| wanted += 1);
            let granted = if self.slots + wanted <= MAX_SLOTS { wanted } else { 0 };
            self.slots += granted;
            KernelHistory { slots: vec![Slot::default(); granted], ..KernelHistory::default() }
        });
        kernel.launches += 1;
        kernel.finished += u64::from(has_finished);
        self.finished += u64::from(has_finished);
        let mut slots = kernel.slots.iter_mut();
        for_each_feature(model, launch, |_, value| {
            if let (Some(slot), Some(value)) = (slots.next(), value) {
                slot.add(value);
            }
        });
    }

    /// Ask before the launch is added.
    pub fn signs(&self, model: &ProcessModel, launch: &Launch<'_>, symptom: Symptom) -> Vec<Sign> {
        let Some(kernel) = self.kernels.get(&launch.kernel().index) else {
            let finished = counted(self.finished, "launch");
            let (how, which) = if self.is_partial { ("rare", "last ") } else { ("new", "") };
            let text = format!("this kernel is {how}: it is in none of the {which}{finished} known to have finished");
            return match self.finished {
                0 | 1 => Vec::new(),
                2..SETTLED => vec![Sign::new(SLIGHT, text)],
                SETTLED.. => vec![Sign::new(FITTING - 5, text)],
            };
        };
        let (mut slots, mut signs) = (kernel.slots.iter(), Vec::new());
        for_each_feature(model, launch, |feature, value| {
            if let (Some(slot), Some(value)) = (slots.next(), value)
                && slot.count == kernel.launches
                && slot.is_new(value)
            {
                signs.extend(slot.sign(launch.kernel(), feature, value, &kernel.in_words(self.is_partial), symptom));
            }
        });
        keep_one_word_a_struct(launch.kernel(), signs)
    }
}

impl Slot {
    fn add(&mut self, value: i64) {
        if self.count == 0 {
            (self.least, self.most) = (value, value);
        }
        self.count += 1;
        if self.is_new(value) {
            (self.distinct, self.last_new) = (self.distinct + 1, self.count);
            (self.least, self.most) = (self.least.min(value), self.most.max(value));
            self.filter |= Self::bits_of(value);
        }
    }

    fn bits_of(value: i64) -> u128 {
        // The multiplier is 2^64 over the golden ratio, which spreads neighbouring numbers over the top bits.
        let hash = value.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        1 << (hash >> 57) | 1 << (hash >> 50 & 127)
    }

    fn is_new(&self, value: i64) -> bool {
        !(self.least..=self.most).contains(&value) || !self.filter & Self::bits_of(value) != 0
    }

    fn is_jump(&self, value: i64) -> bool {
        let largest = self.least.unsigned_abs().max(self.most.unsigned_abs());
        value < 0 && self.least >= 0 || value.unsigned_abs() / JUMP >= largest.max(JUMP)
    }

    /// How much a new number counts; `None` where new ones come all the time.
    fn weight_of(&self, value: i64) -> Option<Weight> {
        let usual = match self.count {
            // One launch sets no rule, so a small step from it says nothing.
            1 if value.abs_diff(self.most) <= self.most.unsigned_abs().min(value.unsigned_abs()) => return None,
            1 => CHANGED - 30,
            _ if self.least == self.most => CHANGED,
            _ if self.last_new * 2 <= self.count => CHANGED - 5,
            _ if self.is_jump(value) => return Some(CHANGED - 10),
            // A counter or a seed.
            _ if self.distinct * 2 > self.count => return None,
            _ => CHANGED - 25,
        };
        // Too much reaches out of bounds more often than too little does.
        Some(match self.is_jump(value) {
            true => usual + 20,
            false if value > self.most => usual,
            false => usual - 10,
        })
    }

    /// Whether these words and `value` all read as everyday floats, which steer no address.
    fn holds_floats(&self, value: i64) -> bool {
        let is_float = |bits: i64| i32::try_from(bits).is_ok_and(|it| (0x30..0x50).contains(&(it >> 24 & 0x7f)));
        [self.least, self.most].into_iter().all(is_float) && (value == 0 || is_float(value))
    }

    /// Whether `value` reads as the same one-byte field, with something else now in the padding behind it.
    fn is_padded_byte(&self, value: i64) -> bool {
        let [field, padding @ ..] = (value as u32).to_le_bytes();
        (self.least..=self.most).contains(&field.into())
            && self.most < 256
            && padding.iter().filter(|&&it| it != 0).count() > 1
    }

    fn in_words(&self, value: i64) -> String {
        let (least, most) = (signed(self.least), signed(self.most));
        match self.least < value && value < self.most {
            _ if self.least == self.most => least,
            true => format!("other values, from {least} to {most}"),
            false => format!("from {least} to {most}"),
        }
    }

    /// `earlier` names the launches whose values these are.
    fn sign(&self, kernel: &Kernel, feature: Feature, value: i64, earlier: &str, symptom: Symptom) -> Option<Sign> {
        let differs = |what: &dyn std::fmt::Display, weight| {
            let (value, had) = (signed(value), self.in_words(value));
            Sign::new(weight, format!("{what} differs: it is {value} where {earlier} had {had}"))
        };
        let axis = |at: usize| ["x", "y", "z"][at];
        Some(match feature {
            Feature::Grid(at) => differs(&format_args!("its grid's {}", axis(at)), self.weight_of(value)?),
            Feature::Block(at) => differs(&format_args!("its block's {}", axis(at)), self.weight_of(value)?),
            Feature::SharedBytes if value < self.least => differs(&"its shared memory", self.weight_of(value)? + 20),
            Feature::SharedBytes => differs(&"its shared memory", SLIGHT),
            Feature::Number(_) if self.holds_floats(value) => return None,
            Feature::Number(place) if place.is_exact(kernel) => {
                differs(&place.in_words(kernel), self.weight_of(value)?).at(place)
            }
            // Padding holds whatever was on the stack, so a word counts only once it has been seen to hold still.
            Feature::Number(_) if self.count < 2 || self.distinct > 2 && !self.is_jump(value) => return None,
            Feature::Number(_) if self.is_padded_byte(value) => return None,
            Feature::Number(place) => differs(&place.in_words(kernel), self.weight_of(value)? - 10).at(place),
            Feature::Alignment(_) if value >= self.least => return None,
            Feature::Alignment(place) if value == NULL => {
                let weight = match (place.is_exact(kernel), self.count) {
                    _ if !symptom.may_be_an_address() => return None,
                    (true, 2..) => STRONG,
                    (true, _) => CHANGED,
                    (false, _) => FITTING - 10,
                };
                Sign::new(weight, format!("{} is null, where {earlier} had a pointer", place.in_words(kernel)))
                    .at(place)
            }
            Feature::Alignment(place) => {
                let weight = match (symptom, place.is_exact(kernel)) {
                    (Symptom::Misaligned, true) => STRONG,
                    (Symptom::Misaligned, false) => LIKELY,
                    // A tensor copy that is given such an address fails in these ways.
                    (Symptom::IllegalInstruction | Symptom::Unspecified, true) => FITTING,
                    _ => return None,
                };
                let (what, own, least) = (place.in_words(kernel), counted(value.unsigned_abs(), "byte"), self.least);
                let text = format!("{what} is aligned to only {own}, where {earlier} had {least} or more");
                Sign::new(weight, text).at(place)
            }
        })
    }
}

impl KernelHistory {
    fn in_words(&self, is_partial: bool) -> String {
        let which = if is_partial { "recent" } else { "earlier" };
        match (self.launches, self.finished == self.launches) {
            (1, true) => format!("the one {which} launch of this kernel, which finished,"),
            (1, false) => format!("the one {which} launch of this kernel"),
            (count, true) => format!("the {} {which} launches of this kernel, which all finished,", number(count)),
            (count, false) => format!("the {} {which} launches of this kernel", number(count)),
        }
    }
}

/// A struct in which many words change at once is more likely laid over other stack contents than wrong.
fn keep_one_word_a_struct(kernel: &Kernel, mut signs: Vec<Sign>) -> Vec<Sign> {
    const MANY: usize = 4;
    const TOO_MANY: usize = 16;
    let struct_of = |sign: &Sign| sign.place.filter(|place| !place.is_exact(kernel)).map(|place| place.argument);
    signs.sort_by_key(|sign| (struct_of(sign), std::cmp::Reverse(sign.weight)));
    let groups = signs.chunk_by(|a, b| struct_of(a).is_some() && struct_of(a) == struct_of(b));
    let strongest = |group: &[Sign]| {
        let mut sign = group[0].clone();
        if group.len() > 1 {
            sign.text += &format!("; {} of it changed too", counted(group.len() as u64 - 1, "other word"));
        }
        if group.len() > MANY {
            sign.weight = sign.weight * 2 / 3;
        }
        sign
    };
    groups.filter(|group| group.len() < TOO_MANY).map(strongest).collect()
}

fn signed(value: i64) -> String {
    format!("{}{}", if value < 0 { "-" } else { "" }, number(value.unsigned_abs()))
}

/// Visits the same features, in the same order, for every launch of one kernel.
fn for_each_feature(model: &ProcessModel, launch: &Launch<'_>, mut visit: impl FnMut(Feature, Option<i64>)) {
    for axis in 0..3 {
        visit(Feature::Grid(axis), Some(launch.shape.grid[axis].into()));
        visit(Feature::Block(axis), Some(launch.shape.block[axis].into()));
    }
    visit(Feature::SharedBytes, Some(launch.shape.shared_bytes.cast_signed()));
    for (index, argument) in launch.arguments().enumerate() {
        let fields = fields::of(launch.kernel(), index);
        // Of a union's fields, the first stands for all.
        let distinct = fields.iter().scan(0, |end, field| {
            let is_new = field.place.offset >= *end;
            *end = (*end).max(field.place.offset + field.place.size);
            Some(is_new.then_some(field))
        });
        for field in distinct.flatten().filter(|field| field.ty.class != ArgClass::Opaque) {
            let place = Place { argument: index, offset: Some(field.place.offset) };
            visit_argument(model, place, &field.of(argument.bytes.unwrap_or_default()), &mut visit);
        }
        if fields.is_empty() {
            visit_argument(model, Place { argument: index, offset: None }, &argument, &mut visit);
        }
    }
}

fn visit_argument(
    model: &ProcessModel,
    whole: Place,
    argument: &Argument<'_>,
    visit: &mut impl FnMut(Feature, Option<i64>),
) {
    let size = argument.param.size;
    let long_at = |at: u32| Some(u64::from_le_bytes(*argument.bytes?.get(at as usize..)?.first_chunk()?));
    let int_at = |at: u32| Some(i64::from(i32::from_le_bytes(*argument.bytes?.get(at as usize..)?.first_chunk()?)));
    // An address is on the host's heap or stack, which is where most of the GPU's are too, or in an allocation.
    let is_address = |word: u64| (0x50..0x80).contains(&(word >> 40)) || model.memory.number_at(word).is_some();
    let as_pointer = |word: u64| (word == 0 || is_address(word)).then(|| alignment(word));
    match (argument.ty.map(|ty| ty.class), size) {
        (Some(ArgClass::Pointer), _) => visit(Feature::Alignment(whole), long_at(0).map(alignment)),
        (Some(ArgClass::Float | ArgClass::Half | ArgClass::BFloat16), _) => {}
        (Some(ArgClass::Signed | ArgClass::Unsigned | ArgClass::Bool), _) => {
            let value = match argument.value() {
                Some(Value::Signed(value)) => Some(value),
                Some(Value::Unsigned(value)) => Some(value.cast_signed()),
                Some(Value::Bool(value)) => Some(value.into()),
                _ => None,
            };
            visit(Feature::Number(whole), value);
        }
        (None, 4) => visit(Feature::Number(whole), int_at(0)),
        (None, 8) => {
            visit(Feature::Alignment(whole), long_at(0).and_then(as_pointer));
            visit(Feature::Number(whole), long_at(0).filter(|&word| !is_address(word)).map(u64::cast_signed));
        }
        (None | Some(ArgClass::Opaque), _) => {
            for at in (0..size / 4).map(|word| 4 * word) {
                let (place, pair) = (Place { offset: Some(at), ..whole }, long_at(at & !7));
                if at.is_multiple_of(8) {
                    visit(Feature::Alignment(place), pair.and_then(as_pointer));
                }
                visit(Feature::Number(place), int_at(at).filter(|_| !pair.is_some_and(is_address)));
            }
        }
    }
}

fn alignment(address: u64) -> i64 {
    if address == 0 { NULL } else { 1 << address.trailing_zeros().min(FULL_ALIGNMENT.ilog2()) }
}
