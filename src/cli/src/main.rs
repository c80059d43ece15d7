//! The `cudatrace` command.

fn main() {}
