//! What the words in kernels' names say about how the kernels are related.

use std::collections::BTreeSet;

const ANONYMOUS: &str = "(anonymous namespace)::";
/// Words that come and go with the precision of a template's instance.
const NUMBER_WORDS: [&str; 12] =
    ["bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "half", "Half", "nv"];

/// A demangled name without its parameter list.
pub fn title(name: &str) -> &str {
    let mut depth = 0usize;
    for (at, byte) in name.bytes().enumerate().rev() {
        match byte {
            b')' => depth += 1,
            b'(' if depth == 1 => return &name[..at],
            _ if depth == 0 => break,
            b'(' => depth -= 1,
            _ => {}
        }
    }
    name
}

fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn words(title: &str) -> BTreeSet<String> {
    let title = title.replace(ANONYMOUS, "");
    split(&title).filter(|&word| word != "void").map(str::to_owned).collect()
}

/// What stays of a name when only its types and tile sizes change.
pub fn family(title: &str) -> String {
    let (base, arguments) = title.split_once('<').unwrap_or((title, ""));
    let is_plain = |word: &&str| !word.contains(|c: char| c.is_ascii_digit());
    // cuBLAS and cuDNN spell types and tiles in words like `f32f32`; a bare number tells kernels apart.
    let base = split(base).filter(|word| is_plain(word) || word.parse::<u64>().is_ok());
    let arguments = split(arguments).filter(|word| is_plain(word) && !NUMBER_WORDS.contains(word));
    let family = base.chain(arguments).collect::<Vec<_>>().join(" ");
    if family.is_empty() { title.to_owned() } else { family }
}

/// The share of words in common, in percent.
pub fn likeness(a: &BTreeSet<String>, b: &BTreeSet<String>) -> u32 {
    (200 * a.intersection(b).count() / (a.len() + b.len()).max(1)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_outlasts_a_change_of_precision() {
        let of = |name| family(title(name));
        assert_eq!(title("void k<(Op)1>(void (*)(int), float)"), "void k<(Op)1>");
        assert_eq!(of("void map<4, Add<float> >(float*)"), of("void map<8, Add<c10::BFloat16> >(int)"));
        assert_eq!(of("sm80_xmma_fprop_f32f32_128x32"), of("sm90_xmma_fprop_bf16f32_64x64"));
        assert_ne!(of("void map<4, Add<float> >(float*)"), of("void map<4, Mul<float> >(float*)"));
        assert_ne!(of("fusion_1"), of("fusion_2"));
        assert_ne!(of("k1"), of("k2"));
    }
}
