"""usage: variety.py FAMILY. Trains many kinds of healthy layers and models, in blocks that are full of stale NaN.

Each result and gradient is checked to be finite, and printed exactly.
"""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator

import torch
from litter import litter
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Forward = Callable[[], torch.Tensor]
# A forward pass, and what it gives gradients.
Trials = Iterator[tuple[Forward, list[torch.Tensor]]]


def of_input(function: Callable[[torch.Tensor], torch.Tensor], *shape: int, dtype: torch.dtype = torch.float) -> Trials:
    x = torch.randn(shape, dtype=dtype, requires_grad=True)
    parameters = function.parameters() if isinstance(function, nn.Module) else ()
    yield lambda: function(x), [x, *parameters]


def attend(backend: SDPBackend, x: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def attention() -> Trials:
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        for length in (37, 100):
            yield from of_input(lambda x, way=backend: attend(way, x), 2, 4, length, 64, dtype=torch.bfloat16)
    model, padding = nn.Transformer(64, 4, 1, 1, 128, batch_first=True), torch.arange(21) >= torch.tensor([[9], [21]])
    yield from of_input(lambda x: model(x, x, src_key_padding_mask=padding), 2, 21, 64)


def layers() -> Trials:
    for layer in (
        nn.Conv2d(6, 10, 3, groups=2),
        nn.Conv2d(6, 6, 5, groups=6, padding_mode="reflect", padding=2),
        nn.ConvTranspose2d(6, 5, 3, 2),
        nn.Conv3d(3, 5, 3),
        nn.BatchNorm2d(6),
        nn.GroupNorm(2, 6),
        nn.InstanceNorm2d(6, affine=True),
        nn.RMSNorm(19),
        nn.AdaptiveMaxPool2d(5),
        nn.Upsample(scale_factor=2, mode="bicubic"),
        nn.Unfold(3),
        nn.PReLU(6),
        nn.Dropout2d(),
        nn.utils.parametrizations.spectral_norm(nn.Linear(19, 7)),
        nn.utils.parametrizations.weight_norm(nn.Linear(19, 7)),
    ):
        yield from of_input(layer, 3, 6, 17, 19)
    for recurrent in (nn.LSTM(19, 13, 2, bidirectional=True), nn.GRU(19, 13), nn.LSTMCell(19, 13)):
        yield from of_input(lambda x, layer=recurrent: layer(x)[0], 7, 19)
    ids = torch.randint(1, 19, (3, 5))
    for function in (
        lambda x: functional.embedding(ids, x, padding_idx=2),
        lambda x: functional.embedding_bag(ids, x, mode="max"),
        lambda x: functional.ctc_loss(x.view(11, 3, 19).log_softmax(2), ids, (11, 9, 11), (5, 3, 4)),
        lambda x: functional.cross_entropy(x[:15], ids.flatten(), label_smoothing=0.1, ignore_index=3),
        lambda x: functional.binary_cross_entropy_with_logits(x, x.detach().sigmoid()),
        lambda x: functional.kl_div(x.log_softmax(1), x.detach().relu(), reduction="batchmean"),
        lambda x: functional.grid_sample(x[None, None], x[None, :, None, :2].tanh(), align_corners=False),
    ):
        yield from of_input(function, 33, 19)


def functions() -> Trials:
    ids = torch.randint(33, (50,))
    for function in (
        lambda x: torch.linalg.solve(x.mT @ x + torch.eye(19), x.mT),
        lambda x: torch.linalg.cholesky(x.mT @ x + torch.eye(19)),
        lambda x: torch.linalg.eigh(x.mT @ x)[0],
        lambda x: torch.linalg.qr(x)[0],
        lambda x: torch.linalg.svd(x, full_matrices=False)[1],
        lambda x: torch.linalg.slogdet(x[:19])[1],
        lambda x: torch.linalg.matrix_exp(x[:19] / 9),
        lambda x: torch.fft.irfft2(torch.fft.rfft2(x)),
        lambda x: torch.cdist(x, x),
        lambda x: x.norm(dim=1) + x.std(1) + x.logsumexp(1) + x.median(1)[0] + x.prod(1) + x.quantile(0.3, 1),
        lambda x: x.sort()[0].cumsum(1) + x.cummax(0)[0] + x.logcumsumexp(1) + x.cumprod(1),
        lambda x: x.topk(3)[0].repeat_interleave(2, 0),
        lambda x: x[ids].index_add(0, ids[:33], x) * x[x > 0].sum(),
        lambda x: x.scatter_reduce(0, ids[:19].expand(5, 19), x[:5], "amax"),
        lambda x: x.to_sparse() @ x.mT,
        lambda x: functional.normalize(x.relu()) * functional.cosine_similarity(x, x.flip(0))[:, None],
        lambda x: (
            torch.distributions.Categorical(logits=x).entropy() + torch.distributions.Dirichlet(x.exp()).rsample().mT
        ),
        lambda x: torch.einsum("ij,kj,kl->il", x, x, x.double().float()),
    ):
        yield from of_input(function, 33, 19)


def vision() -> Trials:
    from torchvision import models

    for make in (models.mobilenet_v3_small, models.convnext_tiny, models.swin_t, models.shufflenet_v2_x0_5):
        yield from of_input(make(num_classes=10).to(memory_format=torch.channels_last), 3, 3, 64, 64)


def language() -> Trials:
    import transformers

    ids, mask = torch.randint(3, 99, (2, 23)), (torch.arange(23) < torch.tensor([[15], [23]])).long()
    sizes = {"vocab_size": 99, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "pad_token_id": 0}
    small_t5 = {"vocab_size": 99, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2}
    for model in (
        transformers.BertForMaskedLM(transformers.BertConfig(**sizes, intermediate_size=96)),
        transformers.MixtralForCausalLM(
            transformers.MixtralConfig(**sizes, intermediate_size=96, num_key_value_heads=2)
        ),
        transformers.T5ForConditionalGeneration(transformers.T5Config(**small_t5, decoder_start_token_id=0)),
    ):
        yield lambda model=model: model(ids, attention_mask=mask, labels=ids).loss, list(model.parameters())


torch.manual_seed(0)
torch.set_default_device("cuda")
for forward, tensors in globals()[sys.argv[1]]():
    for is_mixed in (False, True) if sys.argv[1] != "functions" else (False,):
        litter()
        with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed):
            result = forward()
        gradients = torch.autograd.grad(result.sum(), tensors, allow_unused=True)
        values = torch.cat([it.detach().float().flatten() for it in (result, *gradients) if it is not None]).cpu()
        assert values.isfinite().all(), "the job is not healthy"
        print(json.dumps({"result": hashlib.sha256(values.numpy().tobytes()).hexdigest()}))
