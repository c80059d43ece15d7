//! What a launch does with NaN, as far as its operator or its kernel's name tells.

use cudatrace_trace::event::Launch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Computes,
    /// It moves values and looks at none.
    Moves,
    /// It writes a constant.
    Fills,
    /// It fills a tensor that counts as empty, as deterministic mode does with NaN.
    Poisons,
    /// It is what programs use to put something else in the place of NaN.
    Replaces,
    /// It selects elements, which leaves NaN behind or moves it.
    Selects,
    /// It brings other ranks' values.
    Exchanges,
    /// Loss scaling looks at the gradients.
    ChecksGradients,
    /// Loss scaling ends its step.
    UpdatesScale,
}

impl Role {
    pub fn of(launch: &Launch<'_>) -> Self {
        let symbol = launch.kernel().facts.symbol.as_deref().unwrap_or_default();
        let cupy = symbol.strip_prefix("cupy_").and_then(|name| name.split("__").next());
        let mut names =
            launch.op.into_iter().flat_map(|op| op.outwards()).filter_map(|op| op.name.strip_prefix("aten::"));
        let Some(name) =
            names.next().or(cupy).filter(|_| !symbol.contains("ncclDevKernel") && !symbol.contains("ncclKernel"))
        else {
            return if symbol.contains("nccl") { Self::Exchanges } else { Self::Computes };
        };
        match name.trim_end_matches('_') {
            "fill" if names.any(|outer| outer.starts_with("empty") || outer == "resize_") => Self::Poisons,
            "fill" => Self::Fills,
            "copy" | "_foreach_copy" | "cat" | "concatenate" | "constant_pad_nd" | "flip" | "roll" | "index_copy" => {
                Self::Moves
            }
            "index" | "index_select" | "gather" | "masked_select" | "take" | "_index_put_impl" => Self::Selects,
            "where" | "nan_to_num" | "masked_fill" | "nansum" | "nanmean" | "nanmedian" | "fmax" | "fmin"
            | "nanmax" | "nanmin" | "triu" | "tril" => Self::Replaces,
            "_amp_foreach_non_finite_check_and_unscale" => Self::ChecksGradients,
            "_amp_update_scale" => Self::UpdatesScale,
            _ => Self::Computes,
        }
    }

    /// NaN that comes out of it has been used, and not just carried along.
    pub fn computes(self) -> bool {
        matches!(self, Self::Computes | Self::Exchanges)
    }

    pub fn can_replace(self) -> bool {
        matches!(self, Self::Replaces | Self::Selects)
    }
}
