//! The hooked functions: their table, the one wrapper that each call goes through, and the ways in which
//! a program comes by them.

mod action;
mod dlsym;
mod entry;
mod exports;
#[cfg(test)]
mod header_tests;
#[cfg(test)]
mod left_out;
mod nvtx;
mod proc_address;
mod route;
mod table;
mod thunks;
