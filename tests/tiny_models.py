"""A tiny random model of each family, saved by transformers as a real one would be."""

import io
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image

from same_train.chat import Picture

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

# Like LLaVA-1.5's, it takes only lists of parts and gives an answer no end token.
LLAVA_TEMPLATE = (
    "{% for m in messages %}{% if m.role != 'system' %}{{ m.role | upper }}: {% endif %}"
    "{% for c in m.content if c.type == 'image' %}{{ '<image>\n' }}{% endfor %}"
    "{% for c in m.content if c.type == 'text' %}{{ c.text }} {% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
# Sizes that fill no vector, panel or block exactly.
TEXT = dict(
    model_type="llama",
    hidden_size=96,
    intermediate_size=200,
    num_hidden_layers=2,
    max_position_embeddings=512,
    initializer_range=0.1,
)
VISION = dict(hidden_size=40, intermediate_size=72, num_hidden_layers=2, num_attention_heads=2)


def llava(folder: Path) -> Path:
    vocab = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    letters = [chr(code) for code in range(33, 127)]
    merges = [("▁", letter) for letter in letters if letter.isalpha()]
    vocab += letters + ["".join(pair) for pair in merges]
    tokenizer = hf.LlamaTokenizer(
        vocab={token: number for number, token in enumerate(vocab)},
        merges=merges,
        add_bos_token=True,
        extra_special_tokens={"image_token": "<image>"},
    )
    pictures = hf.CLIPImageProcessorPil(size={"shortest_edge": 56}, crop_size=56)
    hf.LlavaProcessor(
        pictures,
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=LLAVA_TEMPLATE,
    ).save_pretrained(folder)
    config = hf.LlavaConfig(
        vision_config=VISION | dict(model_type="clip_vision_model", image_size=56, patch_size=14),
        text_config=TEXT | dict(vocab_size=len(tokenizer) + 5, num_attention_heads=3),
        image_token_index=tokenizer.image_token_id,
    )
    return _save(hf.LlavaForConditionalGeneration, config, folder)


def smolvlm(folder: Path) -> Path:
    processor = hf.AutoProcessor.from_pretrained(SMOLVLM)
    processor.image_seq_len = 4
    processor.image_processor.max_image_size = {"longest_edge": 64}
    processor.image_processor.do_image_splitting = processor.image_processor.do_resize = False
    processor.save_pretrained(folder)
    config = hf.Idefics3Config(
        vision_config=VISION | dict(image_size=64, patch_size=16),
        text_config=TEXT | dict(vocab_size=49280, num_attention_heads=6, num_key_value_heads=2),
        image_token_id=processor.image_token_id,
        scale_factor=2,
        pad_token_id=2,
    )
    return _save(hf.Idefics3ForConditionalGeneration, config, folder)


def _save(kind, config, folder):
    torch.manual_seed(0)
    model = kind(config)
    with torch.no_grad():
        model.lm_head.weight.normal_(std=0.2)
        for parameter in model.parameters():
            if parameter.ndim == 1:  # at one or zero, a misplaced norm or bias would not show
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def picture(seed: int, size=(80, 60), colour=None) -> Picture:
    """Blotches of any colour, or of shades of `colour`."""
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 8, 3))
    if colour is not None:
        blotches = 0.2 * blotches + 0.8 * np.array(colour)
    file = io.BytesIO()
    Image.fromarray(blotches.astype(np.uint8)).resize(size).save(file, "PNG")
    return Picture(file.getvalue())
