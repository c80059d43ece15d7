//! The few instructions that tie a kernel to its process. From sm_70 on each takes 16 bytes, and begins with its opcode.

use crate::bytes::u16_at;

/// Without the three bits that say where the operands are: `TEX`, `TLD4`, `TLD`, `TXD`, `SULD` and `SUST`.
const TEXTURE_OPCODES: [u16; 12] = [0x160, 0x161, 0x163, 0x164, 0x166, 0x167, 0x16c, 0x16d, 0x199, 0x19a, 0x19d, 0x19e];
/// `CALL.REL` by a register. One by an offset is 0x944.
const CALL_WITHIN_BY_REGISTER: u16 = 0x344;
/// `CALL.ABS`, by a register or not.
const CALL_OUTSIDE: u16 = 0x143;
const OPERANDS: u16 = 0xe00;

#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub textures: bool,
    /// Of the functions that were compiled into its own section.
    pub pointer_calls: bool,
    /// To another section's function, or the driver's.
    pub outside_calls: bool,
}

impl Uses {
    pub fn add(&mut self, code: &[u8]) {
        for opcode in code.chunks_exact(16).filter_map(|instruction| Some(u16_at(instruction, 0)? & 0xfff)) {
            self.textures |= TEXTURE_OPCODES.contains(&(opcode & !OPERANDS));
            self.pointer_calls |= opcode == CALL_WITHIN_BY_REGISTER;
            self.outside_calls |= opcode & !OPERANDS == CALL_OUTSIDE;
        }
    }
}
