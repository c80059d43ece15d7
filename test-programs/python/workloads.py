"""PyTorch work that several programs share. Each maker returns a function that does one step."""

from collections.abc import Callable

import torch

DEVICE = "cuda"
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Step = Callable[[], torch.Tensor]


def training(batch_size: int = 32, precision: str = "fp32") -> Step:
    """An eager ResNet-18 step: convolutions in cuDNN, the last layer in cuBLAS."""
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=100).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.randn(batch_size, 3, 224, 224, device=DEVICE)
    labels = torch.randint(100, (batch_size,), device=DEVICE)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, PRECISIONS[precision], enabled=precision != "fp32"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def llama(width: int = 256, length: int = 64) -> Step:
    """An eager step of a Llama with random weights. A narrow one is bound by its launches."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 8000, "hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 4}
    with torch.device(DEVICE):
        model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=width // 64, use_cache=False))
    optimizer = torch.optim.AdamW(model.parameters())
    ids = torch.randint(8000, (8, length), device=DEVICE)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def generation(tokens: int = 8) -> Step:
    """Greedy decoding by a small GPT-2 with random weights: many tiny kernels."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=6, n_embd=256, n_head=4)).to(DEVICE).eval()
    prompt = torch.arange(16, device=DEVICE).unsqueeze(0)
    mask = torch.ones_like(prompt)
    length = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    return lambda: model.generate(prompt, attention_mask=mask, do_sample=False, pad_token_id=0, **length)


def replay(rows: int = 64) -> Step:
    """A replay of a captured stack of linear layers. Few rows make the kernels short."""
    torch.manual_seed(0)
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).to(DEVICE).requires_grad_(False)
    inputs = torch.randn(rows, 1024, device=DEVICE)
    # cuBLAS must have set itself up before a capture.
    model(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model(inputs)

    # The graph holds only the addresses of the weights and inputs, so the step keeps them alive.
    def step(_alive: object = (model, inputs)) -> torch.Tensor:
        graph.replay()
        return outputs

    return step
