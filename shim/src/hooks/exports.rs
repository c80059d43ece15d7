//! Ties the table to machine code: an export for each row that has one, and the way in that all hooks share.

use super::entry::dispatch;
use super::table::{COUNT, HookId, for_each_row};
use crate::arch::entry::{Dispatcher, define_enter, define_export};

// Thunks too jump to it, by name: they are handed out by the very hooks that it leads to.
define_enter!("cudatrace_enter" => DISPATCHERS);

macro_rules! define_hooks {
    (
        exported { $($_library:ident { $($($name:ident)+ : $_since:literal, $_words:literal => $_action:expr;)* })* }
        handed_out { $($_own_library:ident { $($own:ident: $_own_since:literal, $_own_words:literal => $_own_action:expr;)* })* }
    ) => {
        static DISPATCHERS: [Dispatcher; COUNT] =
            [$($($(dispatch::<{ HookId::$name as usize }>,)+)*)* $($(dispatch::<{ HookId::$own as usize }>,)*)*];

        $($($(define_export!($name, HookId::$name as usize, "cudatrace_enter");)+)*)*
    };
}
for_each_row!(define_hooks);
