"""Published models with their trained weights, which are downloaded from Hugging Face on first use."""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from safetensors.numpy import load_file
from suite import Suite, normal

WORKLOADS = Suite()
workload = WORKLOADS.add


def checkpoint(model):
    tensors = load_file(hf_hub_download(model, "model.safetensors"))
    return {name: tensor for name, tensor in tensors.items() if tensor.dtype == np.float32}


def linear(p, name, x):
    return x @ p[f"{name}.weight"].T + p.get(f"{name}.bias", 0)


def layer_norm(p, name, x, epsilon=1e-5):
    return jax.nn.standardize(x, epsilon=epsilon) * p[f"{name}.weight"] + p[f"{name}.bias"]


def attend(q, k, v, heads, mask=None):
    split = [x.reshape(*x.shape[:-1], heads, -1) for x in (q, k, v)]
    return jax.nn.dot_product_attention(*split, mask=mask).reshape(q.shape)


@workload(tolerance=1e-3)
def resnet_50(rng):
    def unit(p, name, x, stride=1):
        w = p[f"{name}.convolution.weight"]
        x = lax.conv_general_dilated(x, w, (stride, stride), [(w.shape[2] // 2,) * 2] * 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, shift = (p[f"{name}.normalization.{part}"][:, None, None] for part in parts)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + shift

    def classify(p, x):
        x = jax.nn.relu(unit(p, "resnet.embedder.embedder", x, 2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
        for stage, depth in enumerate((3, 4, 6, 3)):
            for block in range(depth):
                name, stride = f"resnet.encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
                y = jax.nn.relu(unit(p, f"{name}.layer.0", x))
                y = jax.nn.relu(unit(p, f"{name}.layer.1", y, stride))
                x = jax.nn.relu(
                    unit(p, f"{name}.layer.2", y) + (x if block else unit(p, f"{name}.shortcut", x, stride))
                )
        return linear(p, "classifier.1", x.mean((2, 3)))

    return classify, (checkpoint("microsoft/resnet-50"), normal(rng, 1, 3, 224, 224))


def embed_with_minilm(p, tokens, present, linear=linear):
    x = p["embeddings.word_embeddings.weight"][tokens] + p["embeddings.token_type_embeddings.weight"][0]
    x += p["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x = layer_norm(p, "embeddings.LayerNorm", x, 1e-12)
    for name in (f"encoder.layer.{layer}" for layer in range(6)):
        q, k, v = (linear(p, f"{name}.attention.self.{part}", x) for part in ("query", "key", "value"))
        x += linear(p, f"{name}.attention.output.dense", attend(q, k, v, 12, present[:, None, None]))
        x = layer_norm(p, f"{name}.attention.output.LayerNorm", x, 1e-12)
        hidden = jax.nn.gelu(linear(p, f"{name}.intermediate.dense", x), approximate=False)
        x = layer_norm(p, f"{name}.output.LayerNorm", x + linear(p, f"{name}.output.dense", hidden), 1e-12)
    mean = x.mean(1, where=present[..., None])
    return mean / jnp.linalg.norm(mean, axis=1, keepdims=True)


@workload(tolerance=1e-3)
def minilm(rng):
    tokens, lengths = rng.integers(1000, 30000, (6, 43), np.int32), rng.integers(9, 44, (6, 1))
    return embed_with_minilm, (checkpoint("sentence-transformers/all-MiniLM-L6-v2"), tokens, np.arange(43) < lengths)


@workload(tolerance=2e-3)
def whisper_tiny(rng):
    """Encodes thirty seconds of sound, and decodes twenty tokens greedily."""
    length, start_of_transcript = 20, 50258

    def feed_forward(p, name, x):
        hidden = linear(p, f"{name}.fc1", layer_norm(p, f"{name}.final_layer_norm", x))
        return x + linear(p, f"{name}.fc2", jax.nn.gelu(hidden, approximate=False))

    def encode(p, x):
        for name, stride in (("model.encoder.conv1", 1), ("model.encoder.conv2", 2)):
            x = lax.conv_general_dilated(x, p[f"{name}.weight"], (stride,), [(1, 1)]) + p[f"{name}.bias"][:, None]
            x = jax.nn.gelu(x, approximate=False)
        x = x[0].T + p["model.encoder.embed_positions.weight"]
        for name in (f"model.encoder.layers.{layer}" for layer in range(4)):
            y = layer_norm(p, f"{name}.self_attn_layer_norm", x)
            y = attend(*(linear(p, f"{name}.self_attn.{part}_proj", y) for part in "qkv"), 6)
            x = feed_forward(p, name, x + linear(p, f"{name}.self_attn.out_proj", y))
        return layer_norm(p, "model.encoder.layer_norm", x)

    def transcribe(p, spectrogram):
        sound, names = encode(p, spectrogram), [f"model.decoder.layers.{layer}" for layer in range(4)]
        heard = [[linear(p, f"{name}.encoder_attn.{part}_proj", sound) for part in "kv"] for name in names]
        words = p["model.decoder.embed_tokens.weight"]

        def step(state, position):
            token, cache = state
            x = (words[token] + p["model.decoder.embed_positions.weight"][position])[None]
            for layer, name in enumerate(names):
                y = layer_norm(p, f"{name}.self_attn_layer_norm", x)
                q, k, v = (linear(p, f"{name}.self_attn.{part}_proj", y) for part in "qkv")
                cache = cache.at[layer, :, position].set(jnp.concatenate([k, v]))
                y = attend(q, *cache[layer], 6, (jnp.arange(length) <= position)[None, None])
                x += linear(p, f"{name}.self_attn.out_proj", y)
                q = linear(p, f"{name}.encoder_attn.q_proj", layer_norm(p, f"{name}.encoder_attn_layer_norm", x))
                x = feed_forward(p, name, x + linear(p, f"{name}.encoder_attn.out_proj", attend(q, *heard[layer], 6)))
            scores = jax.nn.log_softmax(words @ layer_norm(p, "model.decoder.layer_norm", x)[0])
            return (scores.argmax(), cache), (scores.argmax(), scores.max())

        return lax.scan(step, (start_of_transcript, jnp.zeros((4, 2, length, 384))), jnp.arange(length))[1]

    return transcribe, (checkpoint("openai/whisper-tiny"), normal(rng, 1, 80, 3000, scale=0.3))
