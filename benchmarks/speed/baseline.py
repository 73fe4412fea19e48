"""The baseline for ingestion: a loop that decodes, resizes to 224 px, and runs DINOv2-small and CLIP in fp32."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike.encoders.loader import ModelCache
from lookalike.imaging.arrays import Pixels
from lookalike.settings import load_settings

INPUT_SIZE = (224, 224)


class EmbeddingBaseline:
    """Embeds one image per thread with one thread per core, so that no core is idle during decoding."""

    def __init__(self) -> None:
        model_cache = ModelCache(load_settings(), precision="fp32")
        self.dinov2_encoder, self.clip_encoder = map(model_cache.get_image_encoder, ("dinov2-small", "clip"))
        self.run_models(np.zeros((*INPUT_SIZE, 3), np.uint8))

    def run_models(self, pixels: Pixels) -> None:
        """Run both models on `pixels`, of `INPUT_SIZE`, and discard their outputs."""
        self.dinov2_encoder.encode_tokens(pixels)
        self.clip_encoder.encode_image(pixels)

    def measure_images_per_s(self, paths: list[Path], *, reduced_decoding: bool = False) -> float:
        """Return the throughput on `paths`. With `reduced_decoding`, JPEGs are downscaled while they are decoded."""

        def embed_image(path: Path) -> None:
            with Image.open(path) as image:
                if reduced_decoding:
                    image.draft("RGB", INPUT_SIZE)
                rgb_image = image if image.mode == "RGB" else image.convert("RGB")
                self.run_models(np.asarray(rgb_image.resize(INPUT_SIZE, Image.Resampling.BICUBIC)))

        start_time = time.perf_counter()
        with ThreadPoolExecutor(os.process_cpu_count()) as executor:
            list(executor.map(embed_image, paths))
        return len(paths) / (time.perf_counter() - start_time)
