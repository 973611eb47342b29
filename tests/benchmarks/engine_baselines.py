"""Baseline implementations of the workloads, using only transformers and PEFT."""

import copy
from itertools import takewhile

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, GenerationConfig


def pad_tokens(sequences, device, side="right", value=0):
    rows = [torch.tensor(tokens) for tokens in sequences]
    return pad_sequence(rows, batch_first=True, padding_side=side, padding_value=value).to(device)


def build_mask(sequences, device, side="right"):
    return pad_tokens([[1] * len(tokens) for tokens in sequences], device, side)


def iter_sorted_batches(lengths, max_tokens):
    """Yield batches of indices, longest first, with at most `max_tokens` padded tokens in each."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        size = max(1, max_tokens // lengths[order[0]])
        yield order[:size]
        order = order[size:]


def find_common_prefix(group):
    """Return the tokens that all requests share before the first position that is read."""
    prefixes = [request.tokens[: min(request.positions)] for request in group]
    return [
        token
        for token, _ in takewhile(
            lambda pair: pair[0] == pair[1], zip(min(prefixes), max(prefixes), strict=False)
        )
    ]


def truncate_decoder(model, blocks):
    """Return the decoder without its later blocks and its final norm. It shares the model's weights."""
    decoder = copy.copy(model.model)
    decoder._modules = {**decoder._modules, "layers": decoder.layers[:blocks], "norm": torch.nn.Identity()}
    return decoder


def extract_results(model, hidden, requests, offsets):
    """Return each request's hidden states, or its log-probabilities with the head applied at one position."""
    if requests[0].targets:
        last = [request.positions[0] - offset for request, offset in zip(requests, offsets, strict=True)]
        log_probs = model.lm_head(hidden[range(len(requests)), last]).float().log_softmax(-1)
        return (
            log_probs.gather(1, torch.tensor([request.targets for request in requests], device=hidden.device))
            .cpu()
            .numpy()
        )
    rows = np.repeat(range(len(requests)), [len(request.positions) for request in requests])
    columns = np.concatenate(
        [np.array(request.positions) - offset for request, offset in zip(requests, offsets, strict=True)]
    )
    return np.split(hidden[rows, columns].float().cpu().numpy(), np.flatnonzero(np.diff(rows)) + 1)


@torch.inference_mode()
def read_with_transformers(model, requests, max_tokens, blocks=None):
    """Read in sorted batches. Right padding needs no mask, so attention can use its fastest kernel."""
    decoder, results = truncate_decoder(model, blocks) if blocks else model.model, {}
    for batch in iter_sorted_batches([len(request.tokens) for request in requests], max_tokens):
        batch_requests = [requests[index] for index in batch]
        hidden = decoder(
            pad_tokens([request.tokens for request in batch_requests], model.device), use_cache=False
        ).last_hidden_state
        results.update(
            zip(batch, extract_results(model, hidden, batch_requests, [0] * len(batch)), strict=True)
        )
    return [results[index] for index in range(len(requests))]


@torch.inference_mode()
def read_with_prefix_cache(model, groups, token_limits, blocks=None):
    """Run each group's prefix once, then reuse its key-value cache for sorted batches of suffixes."""
    (prefix_tokens, suffix_tokens), device = token_limits, model.device
    decoder, results = truncate_decoder(model, blocks) if blocks else model.model, {}
    prefixes = [find_common_prefix(group) for group in groups]
    for batch in iter_sorted_batches([len(prefix) for prefix in prefixes], prefix_tokens):
        batch_prefixes = [prefixes[group] for group in batch]
        cache = decoder(pad_tokens(batch_prefixes, device), use_cache=True).past_key_values
        prefix_mask = build_mask(batch_prefixes, device)
        members = [
            (row, group, member) for row, group in enumerate(batch) for member in range(len(groups[group]))
        ]
        suffixes = [groups[group][member].tokens[len(prefixes[group]) :] for _, group, member in members]
        for suffix_batch in iter_sorted_batches([len(suffix) for suffix in suffixes], suffix_tokens):
            rows = torch.tensor([members[index][0] for index in suffix_batch], device=device)
            keys = [members[index][1:] for index in suffix_batch]
            offsets = [len(prefixes[group]) for group, _ in keys]
            tokens = pad_tokens([suffixes[index] for index in suffix_batch], device)
            batch_cache = DynamicCache(config=model.config)
            for layer, prefix_layer in zip(
                batch_cache.layers, cache.layers[: len(decoder.layers)], strict=False
            ):
                # Assign directly, because `update` would copy the tensors again.
                layer.lazy_initialization(prefix_layer.keys, prefix_layer.values)
                layer.keys, layer.values = prefix_layer.keys[rows], prefix_layer.values[rows]
            hidden = decoder(
                tokens,
                attention_mask=torch.cat([prefix_mask[rows], torch.ones_like(tokens)], dim=1),
                position_ids=prefix_mask[rows].sum(1, keepdim=True)
                + torch.arange(tokens.shape[1], device=device),
                past_key_values=batch_cache,
            ).last_hidden_state
            batch_requests = [groups[group][member] for group, member in keys]
            results.update(zip(keys, extract_results(model, hidden, batch_requests, offsets), strict=True))
    return [results[key] for key in sorted(results)]


@torch.inference_mode()
def generate_with_transformers(model, requests, batch_size):
    settings = GenerationConfig(max_new_tokens=requests[0].max_tokens, do_sample=False, pad_token_id=0)
    prompts, token_count = sorted((request.tokens for request in requests), key=len), 0
    for start in range(0, len(prompts), batch_size):
        batch = prompts[start : start + batch_size]
        tokens = pad_tokens(batch, model.device, "left")
        attention_mask = build_mask(batch, model.device, "left")
        output = model.generate(tokens, attention_mask=attention_mask, generation_config=settings)
        token_count += output[:, tokens.shape[1] :].numel()
    return token_count


class PeftTrainer:
    """Trains PEFT's LoRA in sorted micro-batches, and applies the head only at tokens with loss."""

    def __init__(self, model, settings):
        config = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            use_rslora=settings.rslora,
            target_modules="all-linear",
        )
        self.model, self.peft, self.settings = model, get_peft_model(model, config), settings
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(weights, lr=settings.learning_rate, weight_decay=0, fused=True)

    def train_examples(self, examples, setting):
        micro_batch_size, autocast = setting
        device, batch_size = self.model.device, self.settings.batch_size
        for start in range(0, len(examples), batch_size):
            step = sorted(examples[start : start + batch_size], key=lambda example: len(example.tokens))
            target_count = sum(len(example.tokens) - example.loss_from for example in step)
            for batch in (
                step[first : first + micro_batch_size] for first in range(0, len(step), micro_batch_size)
            ):
                labels = [
                    [-1] * (example.loss_from - 1) + example.tokens[example.loss_from :] for example in batch
                ]
                labels = pad_tokens(labels, device, value=-1)
                with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
                    hidden = self.model.model(
                        pad_tokens([example.tokens[:-1] for example in batch], device), use_cache=False
                    )[0]
                    logits = self.model.lm_head(hidden[labels >= 0]).float()
                loss = torch.nn.functional.cross_entropy(logits, labels[labels >= 0], reduction="sum")
                (loss / target_count).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def close(self):
        self.peft.unload()
        vars(self.model).pop("peft_config", None)
