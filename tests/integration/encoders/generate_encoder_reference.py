"""Regenerates the encoder tests' fixtures: Transformers' outputs for scikit-image's photographs and fixed texts.

Run it in a separate environment that has torch, torchvision, transformers, scikit-image and this project.
The DINOv2 fixture stores its pixels, so that its test does not depend on how a library resizes. `astronaut` is NASA's,
`coffee` Rachel Michetti's and `chelsea` Stefan van der Walt's; all are in the public domain or CC0.
"""

from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from lookalike.encoders.registry import DINOV2_SMALL, MODELS

DINOV2_FIXTURE_PATH = Path(__file__).parents[2] / "unit" / "encoders" / "model_reference.npz"
DINOV2_IMAGE_SIZES = {"astronaut": (224, 224), "coffee": (238, 154), "chelsea": (126, 84)}
DINOV2_PATCH_STEP = 5
IMAGE_NAMES = ["astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry"]
TEXTS = [
    "An astronaut in an orange suit smiles in front of a flag.",
    "A tabby cat with green eyes",
    "A cup of espresso on a red saucer",
    "A rocket on its launch pad at dusk",
    "galaxies",
    "stained tissue under a microscope",
    "Café No. 42 🐕",
    "harbour from above",
]


def compute_dinov2_reference(model):
    """Return the pixels, the class token and a subsample of the patch tokens for each of `DINOV2_IMAGE_SIZES`."""
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    arrays = {}
    for name, (width, height) in DINOV2_IMAGE_SIZES.items():
        pixels = np.array(Image.fromarray(getattr(skimage.data, name)()).resize((width, height)))
        tokens = model(((torch.tensor(pixels) / 255 - mean) / std).permute(2, 0, 1)[None]).last_hidden_state[0]
        patches = tokens[1:].reshape(height // 14, width // 14, -1)[::DINOV2_PATCH_STEP, ::DINOV2_PATCH_STEP]
        arrays |= {
            f"{name}.pixels": pixels,
            f"{name}.class_token": tokens[0].numpy(),
            f"{name}.patches": patches.half().numpy(),
        }
    return arrays


def compute_image_text_reference(spec, model, images):
    """Return the vectors of `images` and `TEXTS` from the published processor, resizing instead of cropping."""
    processor = AutoProcessor.from_pretrained(spec.repository, revision=spec.revision)
    size = spec.preprocessing.input_size
    image_inputs = processor.image_processor(
        images, size={"height": size, "width": size}, do_center_crop=False, return_tensors="pt"
    )
    text_inputs = processor.tokenizer(
        [text.lower() for text in TEXTS],
        padding="max_length",
        max_length=model.config.text_config.max_position_embeddings,
        return_tensors="pt",
    )
    return {
        "image": model.get_image_features(**image_inputs).pooler_output,
        "text": model.get_text_features(text_inputs["input_ids"]).pooler_output,
    }


@torch.inference_mode()
def write_reference():
    images = [getattr(skimage.data, name)() for name in IMAGE_NAMES]
    arrays = {"image_names": IMAGE_NAMES, "texts": TEXTS}
    for spec in MODELS.values():
        model = AutoModel.from_pretrained(spec.repository, revision=spec.revision)
        if spec is DINOV2_SMALL:
            np.savez_compressed(DINOV2_FIXTURE_PATH, **compute_dinov2_reference(model))
        else:
            outputs = compute_image_text_reference(spec, model, images)
            arrays |= {f"{spec.id}.{name}": vectors.half().numpy() for name, vectors in outputs.items()}
    np.savez_compressed(Path(__file__).with_name("encoder_reference.npz"), **arrays)


if __name__ == "__main__":
    write_reference()
