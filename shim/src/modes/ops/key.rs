//! An operator as words, which are cheap to write at its start and to look up at a launch.
//!
//! They are its parent's number, its name, the name of its forward operator, and then each input.

use std::sync::Arc;

use cudatrace_trace::event::{Dtype, Operator, TensorType};
use zerocopy::IntoBytes;

use crate::knowledge::torch::Input;

const MAX_NAME_BYTES: usize = 1024;
const IS_TENSOR: u64 = 1 << 63;

pub fn push_names(words: &mut Vec<u64>, name: &[u8], forward: &[u8]) {
    words.push(0);
    push_text(words, name);
    push_text(words, forward);
}

fn push_text(words: &mut Vec<u64>, text: &[u8]) {
    let text = &text[..text.len().min(MAX_NAME_BYTES)];
    words.push(text.len() as u64);
    let start = words.len();
    words.resize(start + text.len().div_ceil(8), 0);
    words[start..].as_mut_bytes()[..text.len()].copy_from_slice(text);
}

pub fn push_input(words: &mut Vec<u64>, input: Option<Input<'_>>) {
    let Some(Input { dtype, shape }) = input else { return words.push(0) };
    words.push(IS_TENSOR | (shape.len() as u64) << 8 | u64::from(dtype.0));
    shape.iter().for_each(|&size| words.push(size));
}

pub fn set_parent(key: &mut [u64], parent: Option<&Arc<Operator>>) {
    key[0] = parent.map_or(0, |parent| parent.id.into());
}

/// The text at the start of `words`, and the words after it.
fn text(words: &[u64]) -> (&[u8], &[u64]) {
    let len = words[0] as usize;
    let (text, rest) = words[1..].split_at(len.div_ceil(8));
    (&text.as_bytes()[..len], rest)
}

pub fn name(key: &[u64]) -> &[u8] {
    text(&key[1..]).0
}

pub fn without_inputs(key: &[u64]) -> &[u64] {
    &key[..key.len() - text(text(&key[1..]).1).1.len()]
}

pub fn operator(key: &[u64], id: u32, parent: Option<&Arc<Operator>>) -> Operator {
    let (name, rest) = text(&key[1..]);
    let (forward, mut rest) = text(rest);
    let mut inputs = Vec::new();
    while let Some(&head) = rest.split_off_first() {
        let shape = rest.split_off(..usize::from((head >> 8) as u8)).unwrap_or_default();
        inputs.push((head != 0).then(|| TensorType { dtype: Dtype(head as u8), shape: shape.to_vec() }));
    }
    let forward = (!forward.is_empty()).then(|| String::from_utf8_lossy(forward).into());
    Operator { id, name: String::from_utf8_lossy(name).into(), parent: parent.cloned(), inputs, forward }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_holds_all_of_its_operator() {
        let mut key = Vec::new();
        push_names(&mut key, b"aten::addmm", b"linear");
        for shape in [Some(&[8, 128][..]), None, Some(&[])] {
            push_input(&mut key, shape.map(|shape| Input { dtype: Dtype(0), shape }));
        }
        let whole = operator(&key, 3, None);
        assert_eq!(whole.to_string(), "aten::addmm(uint8[8, 128], uint8[])");
        assert_eq!((whole.inputs.len(), whole.forward.as_deref()), (3, Some("linear")));
        assert_eq!(operator(without_inputs(&key), 3, None), Operator { inputs: Vec::new(), ..whole });
    }

    #[test]
    fn a_long_name_is_cut() {
        let mut key = Vec::new();
        push_names(&mut key, &[b'x'; 5000], b"");
        assert_eq!(name(&key), [b'x'; MAX_NAME_BYTES]);
    }
}
