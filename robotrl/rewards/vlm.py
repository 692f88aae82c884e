"""A vision-language model on this machine, from Hugging Face or a folder. None of its own code is run."""

import zlib
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from robotrl.core.errors import UserError
from robotrl.core.signals import Stop
from robotrl.core.specs import Array
from robotrl.learning.devices import choose_device
from robotrl.rewards.vlm_server import question

# VLM-RM's neutral sentence, and the share of it that is taken from the goal's.
BASELINE, BASELINE_WEIGHT = "a robot", 0.5


def open_model(name: str, description: str) -> "Embedder | Chat":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safe: dict[str, Any] = {"trust_remote_code": False}
    try:
        chats = transformers.AutoConfig.from_pretrained(name, **safe).model_type in (
            MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        )
        kind = (
            transformers.AutoModelForImageTextToText
            if chats
            else transformers.AutoModelForZeroShotImageClassification
        )
        model = kind.from_pretrained(name, use_safetensors=True, dtype=torch.float32, **safe)
        processor = transformers.AutoProcessor.from_pretrained(name, **safe)
    except Exception as error:  # the library's checks have no common error type
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} does not load as a vision-language model: {cause} Give --model a Hugging Face id or a "
            "folder with safetensors weights, such as google/siglip-base-patch16-224."
        ) from None
    return (Chat if chats else Embedder)(model.to(choose_device("auto")).eval(), processor, description)


class Embedder:
    """Scores each picture by its similarity to the sentence, as CLIP and SigLIP can (VLM-RM)."""

    def __init__(self, model: Any, processor: Any, description: str) -> None:
        self._model, self._processor = model, processor
        text = processor(
            text=[description, BASELINE], padding="max_length", truncation=True, return_tensors="pt"
        )
        with torch.inference_mode():
            goal, baseline = _unit(model.get_text_features(**text.to(model.device)))
        self._direction = goal - BASELINE_WEIGHT * baseline
        self._scores: dict[int, torch.Tensor] = {}

    @torch.inference_mode()
    def compare(self, first: Array, second: Array, stop: Stop) -> float:
        return float((self._model.logit_scale.exp() * (self._score(first) - self._score(second))).sigmoid())

    def _score(self, picture: Array) -> torch.Tensor:
        if (key := zlib.crc32(picture.tobytes())) not in self._scores:
            pixels = self._processor(images=[Image.fromarray(picture)], return_tensors="pt")
            features = self._model.get_image_features(**pixels.to(self._model.device))
            self._scores[key] = _unit(features)[0] @ self._direction
        return self._scores[key]


class Chat:
    """Is shown both pictures. A small model seldom keeps to a format, so its next token is read instead."""

    def __init__(self, model: Any, processor: Any, description: str) -> None:
        self._model, self._processor = model, processor
        text = question(description) + "Answer with 1 or 2."
        content = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": text}]
        chat = [{"role": "user", "content": content}]
        self._prompt = processor.apply_chat_template(chat, add_generation_prompt=True) + " Image "
        self._choices = processor.tokenizer.convert_tokens_to_ids(["1", "2"])
        # A camera's frame is small, and cutting it into tiles would only multiply the work.
        processor.image_processor.do_image_splitting = False

    @torch.inference_mode()
    def compare(self, first: Array, second: Array, stop: Stop) -> float:
        images = [Image.fromarray(first), Image.fromarray(second)]
        inputs = self._processor(text=self._prompt, images=images, return_tensors="pt")
        return float(self._model(**inputs.to(self._model.device)).logits[0, -1, self._choices].softmax(0)[0])


def _unit(output: Any) -> torch.Tensor:
    return torch.nn.functional.normalize(output.pooler_output, dim=-1)
